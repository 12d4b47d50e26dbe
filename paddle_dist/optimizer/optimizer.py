"""What all optimizers share: clipping, weight decay, saved state, and a step made of a few fused updates."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

from paddle_dist import _core
from paddle_dist.autograd import no_grad
from paddle_dist.device import runtime, watching
from paddle_dist.device.spans import spanned
from paddle_dist.nn import Parameter, clip
from paddle_dist.nn.layout import is_held, keepers_of, mesh_of, stepped
from paddle_dist.optimizer import paddle_state, repetition, state
from paddle_dist.optimizer.accumulators import Accumulating, Pair
from paddle_dist.optimizer.fused import Cohort, Numbers, Plan, Renew, Traits, update
from paddle_dist.optimizer.groups import Clip, Decay, Options, Parameters, Rate, number, penalties
from paddle_dist.optimizer.lr import LRScheduler
from paddle_dist.optimizer.merge import Merge
from paddle_dist.precision import auto_cast
from paddle_dist.tensor import Tensor, repeats

# The parameters to update, by id, each with a gradient to use in place of its own, or None.
Chosen: TypeAlias = Mapping[int, Tensor | None]


class Optimizer(Accumulating):
    """The base of the optimizers.

    `parameters` is a list of tensors, or of groups: dicts with "params" and any options that differ from the
    constructor's. A group's "learning_rate" multiplies the optimizer's, and each group is clipped by its own norm.

    A subclass of your own defines `step`, or `_create_accumulators` and `_append_optimize_op`.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "step" in vars(cls):
            cls.step = repetition.never_skipped(cls.step)  # type: ignore[method-assign]

    def __init__(
        self,
        learning_rate: Rate,
        parameters: Parameters | None = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
        *,
        multi_precision: bool = False,
        **options: Any,
    ) -> None:
        self._name, self._multi_precision = name, multi_precision
        self._plans: dict[int, Plan] = {}  # By group.
        self._merge = Merge()
        # Set by fleet. It runs before gradients are read, and running it twice changes nothing.
        self._finish_gradients: Callable[[list[Tensor]], None] | None = None
        # Set by fleet in static mode, where no wrapper of the model makes the replicas equal.
        self._copy_from_first: Callable[[list[Tensor]], None] | None = None
        super().__init__(learning_rate, parameters, {"weight_decay": weight_decay, "grad_clip": grad_clip, **options})
        if watching.watcher:
            watching.watcher.optimizer_made(self)

    # What each kind of optimizer defines, along with _first_states().

    def _fused_rule(self, options: Options, rate: float, steps: int, traits: Traits) -> tuple[str, Numbers]:
        """The core's rule and its numbers for update number `steps`, which counts from 1."""
        raise NotImplementedError(f"{type(self).__name__} must define step() or _append_optimize_op().")

    def _adjusted(self, traits: Traits, param: Tensor, options: Options) -> Traits:
        return traits

    def _penalties(self, options: Options) -> tuple[float, float]:
        return penalties(options["weight_decay"])

    def _apply_rule(
        self, rule: str, cohort: Cohort, grads: list[Tensor], scale: Tensor | None, numbers: Numbers
    ) -> Renew:
        return update(rule, cohort.weights, grads, cohort.states, cohort.mirrors, scale, numbers)

    def _saved_betas(self, options: Options) -> tuple[float, ...]:
        """Those whose powers Paddle saves as `beta1_pow_acc` and `beta2_pow_acc`."""
        return ()

    def _from_paddle(self, saved: dict[str, Any], options: Options) -> dict[str, Any]:
        """One parameter's state, from Paddle's kinds to ours."""
        powers = {f"beta{index}_pow_acc": beta for index, beta in enumerate(self._saved_betas(options), 1)}
        return paddle_state.with_steps(saved, powers, ahead=1)

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Forgets the gradients. They then read as zeros, or without `set_to_zero` as None, which step() skips."""
        for param in () if self._merge.held else self._parameter_list:
            param.clear_grad(set_to_zero)

    clear_gradients = clear_grad

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.clear_grad(not set_to_none)

    def stepped(self) -> list[Tensor]:
        """What step() updates on this rank: each parameter that is here and not frozen, or its shard."""
        return [stepped(param) for param in self._parameter_list if not param.stop_gradient and is_held(param)]

    def step(self) -> None:
        """Updates every parameter that has a gradient and is not frozen."""
        self._advance(None)

    def _advance(self, chosen: Chosen | None) -> None:
        if runtime.thread.static:
            raise RuntimeError(f"{type(self).__name__}.step: it is for dynamic mode; in a program, use minimize(loss).")
        if self._takes_any_parameter and not self._parameter_list:
            raise RuntimeError(f"{type(self).__name__}.step: it has no parameters; pass parameters=model.parameters().")
        if self._merge.steps > 1:
            repeats.forbid("its optimizer merges gradients over several calls")
        if self._merge.waits():
            self._merge.hold(self._parameter_list)
        else:
            self._take_step(1.0, chosen)

    @spanned("optimizer", "Optimizer.step")
    def _take_step(self, loss_scale: float, chosen: Chosen | None = None) -> None:
        """The gradients are `loss_scale` times too large. The update divides by it as it reads them."""
        loss_scale *= self._merge.release(self._parameter_list)
        if self._finish_gradients:
            self._finish_gradients(self._parameter_list)
        recorded = repeats.current.notes is not None
        rate = number(repeats.unnoted(self.get_lr) if recorded else self.get_lr())
        keepers = keepers_of(self._parameter_list)
        for keeper in keepers:
            keeper.before_step()
        if watching.watcher:
            watching.watcher.before_update(self, rate, loss_scale, chosen)
        work = []
        for index, group in enumerate(self._param_groups):
            params = group["params"]
            targets = list(map(stepped, params)) if keepers else params
            grads = [
                None if p.stop_gradient or t._shape_only else t._precise_grad
                for p, t in zip(params, targets, strict=True)
            ]
            if chosen is not None:
                given = [None if p.stop_gradient else chosen.get(id(p)) for p in params]
                own = [grad if id(p) in chosen else None for p, grad in zip(params, grads, strict=True)]
                grads = [grad if other is None else other for grad, other in zip(own, given, strict=True)]
            # Whatever a plan is made from, and a user can change between steps.
            basis: list[object] = [
                None
                if grad is None
                else (p.dtype, p._device, p.optimize_attr["learning_rate"], p.regularizer, p.need_clip, id(t), p.size)
                if isinstance(p, Parameter)
                else (p.dtype, p._device)
                for p, t, grad in zip(params, targets, grads, strict=True)
            ]
            plan, options = self._plans.get(index), self._options_of(group)
            if plan is None or plan.basis != basis:
                plan = self._plans[index] = Plan(basis, self._cohorts(params, grads, options))
                if recorded and any(cohort.mirrors for cohort in plan.cohorts):
                    repeats.only_while(lambda: False)  # Later steps need not make the masters catch up again.
            work.append((plan.cohorts, grads, options))

        # Shards share memory, and with it their versions. So all versions are read before any update, or after all.
        cohorts = [cohort for group_cohorts, *_ in work for cohort in group_cohorts]
        for cohort in cohorts:
            cohort.follow_mirrors()
        fused = type(self)._append_optimize_op is Optimizer._append_optimize_op
        updates: list[repetition.Update] = []
        for group_cohorts, grads, options in work:
            if fused:
                updates += self._update_fused(group_cohorts, grads, options, rate, loss_scale)
            else:
                repeats.forbid(f"{type(self).__name__} has a rule that is written in Python")
                self._update_one_by_one(group_cohorts, grads, options, loss_scale)
        for cohort in cohorts if fused else ():  # A subclass's rule may have written the weights and not the masters.
            cohort.versions = cohort.mirror_versions()
        for keeper in keepers:
            keeper.after_step([slot.param for cohort in cohorts for slot in cohort.slots])
        if recorded:
            repetition.Repetition(self, updates).register()
        if watching.watcher:
            watching.watcher.after_update(self)

    def _drop_absent(self) -> None:
        """Forgets state from before a pipeline gave its parameter to another stage, where it has moved on since."""
        self._slots = {at: slot for at, slot in self._slots.items() if is_held(self._parameter_list[at])}

    def _cohorts(self, params: list[Tensor], grads: list[Tensor | None], options: Options) -> list[Cohort]:
        self._drop_absent()
        cohorts: dict[Traits, Cohort] = {}
        for place, param in enumerate(params):
            if grads[place] is not None:
                slot = self._slot_of(param)
                with auto_cast(enable=False):
                    slot.follow(stepped(param), self._multi_precision)
                traits = self._traits(param, slot, options)
                cohort = cohorts.setdefault(traits, Cohort(traits))
                cohort.places.append(place)
                cohort.slots.append(slot)
        for cohort in cohorts.values():
            cohort.gather()
        return list(cohorts.values())

    def _traits(self, param: Tensor, slot: state.Slot, options: Options) -> Traits:
        regularizer, clipped = getattr(param, "regularizer", None), getattr(param, "need_clip", True)
        traits = Traits(self._own_rate(param), regularizer, clipped, param._device, slot.master is not None, slot.steps)
        return self._adjusted(traits, param, options)

    def _update_fused(
        self,
        cohorts: list[Cohort],
        grads: list[Any],
        options: Options,
        rate: float,
        loss_scale: float,
        penalise: bool = True,
    ) -> list[repetition.Update]:
        clipper, prescale, factor = options["grad_clip"], options.get("rescale_grad", 1.0), None
        if clipper is not None and not clip.is_fused(clipper):
            repeats.forbid("its optimizer's grad_clip is written in Python")
            grads = self._call_clip(cohorts, grads, options, loss_scale)
            clipper, loss_scale = None, 1.0
        if isinstance(clipper, clip.ClipGradByGlobalNorm):
            clipped = [cohort for cohort in cohorts if cohort.traits.clipped]
            if (mesh := mesh_of(self._parameter_list)) or clipped:
                targets = [target for cohort in clipped for target in cohort.targets]
                theirs = [grads[place] for cohort in clipped for place in cohort.places]
                factor = clipper.factor(targets, theirs, mesh, prescale, loss_scale)
        updates = []
        for cohort in cohorts:
            traits = cohort.traits
            own = grads if len(cohort.places) == len(grads) else [grads[place] for place in cohort.places]
            scale, bounds = factor if traits.clipped else None, None
            if traits.clipped and isinstance(clipper, clip.ClipGradByNorm):
                scale = clipper.factors(cohort.targets, own, prescale, loss_scale)
            elif traits.clipped and isinstance(clipper, clip.ClipGradByValue):
                bounds = sorted([clipper.min * prescale, clipper.max * prescale])
            if scale is None and prescale != loss_scale:
                scale = _core.full([], prescale / loss_scale, "float64", traits.device)
            rule, numbers = self._coming_update(cohort, options, bounds, rate, penalise)
            if renew := self._apply_rule(rule, cohort, own, scale, numbers):
                updates.append(repetition.Update(cohort, options, bounds, renew))
            cohort.count_step()
            if ahead := repeats.current.ahead:
                ahead.unless_made(partial(cohort.count_step, -1))
        return updates

    def _coming_update(
        self, cohort: Cohort, options: Options, bounds: list[float] | None, rate: float, penalise: bool = True
    ) -> tuple[str, Numbers]:
        traits, rate = cohort.traits, rate * options.get("learning_rate", 1.0)
        rule, numbers = self._fused_rule(options, rate * traits.rate, cohort.slots[0].steps + 1, traits)
        l1, l2 = self._penalties(options) if traits.regularizer is None else traits.regularizer._terms()
        if penalise and (l1 or l2):
            numbers = numbers._replace(l1=l1 * options.get("rescale_grad", 1.0), l2=l2)
        return rule, numbers._replace(low=bounds[0], high=bounds[1]) if bounds else numbers

    def _call_clip(self, cohorts: list[Cohort], grads: list[Any], options: Options, loss_scale: float) -> list[Any]:
        """The gradients, unscaled and then put through a call of the group's `grad_clip`."""
        clipper, targets = options["grad_clip"], list(map(stepped, options["params"]))
        with no_grad(), auto_cast(enable=False):
            if loss_scale != 1:
                grads = [None if grad is None else grad.astype(state.wide(grad)) / loss_scale for grad in grads]
            if clipper is None:
                return grads
            if isinstance(clipper, clip.BUILT_IN):  # It needs the other stages' parameters too, to find the mesh.
                pairs = list(zip(targets, grads, strict=True))
            elif keepers_of(options["params"]):
                raise NotImplementedError(
                    f"{type(self).__name__}: grad_clip={clipper!r} would see only shards of the gradients. Under "
                    "sharding, use nn.ClipGradByGlobalNorm, ClipGradByNorm or ClipGradByValue."
                )
            else:
                pairs = [(target, grad) for target, grad in zip(targets, grads, strict=True) if grad is not None]
            clipped = {id(target): grad for target, grad in clipper(pairs)}
        if lost := [x.name for cohort in cohorts for x in cohort.targets if clipped.get(id(x)) is None]:
            raise ValueError(f"{type(self).__name__}: grad_clip={clipper!r} returned no gradient for {lost}.")
        return [clipped.get(id(target)) for target in targets]

    def _update_one_by_one(self, cohorts: list[Cohort], grads: list[Any], options: Options, loss_scale: float) -> None:
        grads = self._call_clip(cohorts, grads, options, loss_scale)
        slots = sorted((pair for c in cohorts for pair in zip(c.places, c.slots, strict=True)), key=lambda x: x[0])
        with no_grad(), auto_cast(enable=False):
            self._update_param_group(options)
            pairs = []
            for place, slot in slots:
                own = getattr(options["params"][place], "regularizer", None)
                l1, l2 = self._penalties(options) if own is None else own._terms()
                grad, steps = grads[place], slot.steps + 1
                pairs.append((slot.param, grad + l1 * slot.param.sign() + l2 * slot.param if l1 or l2 else grad))
                self._append_optimize_op(None, pairs[-1])
                slot.steps = steps
            self._finish_update(None, pairs)

    def _append_optimize_op(self, block: None, param_and_grad: Pair) -> Any:
        """Updates one parameter by a gradient that is already clipped and regularized. For subclasses to override."""
        position = self._position_of(param_and_grad[0])
        param, options = self._parameter_list[position], self._options_of(self._group_at[position])
        slot = self._slot_of(param)
        cohort = Cohort(self._traits(param, slot, options), [0], [slot])
        cohort.gather()
        self._update_fused([cohort], [param_and_grad[1]], options | {"grad_clip": None}, self.get_lr(), 1.0, False)

    def backward(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameters: Iterable[Tensor] | None = None,
        no_grad_set: Iterable[Tensor | str] | None = None,
        callbacks: None = None,
    ) -> list[Pair]:
        """The parameters that have gradients, or their shards, each with its gradient. Call `loss.backward()` first."""
        if runtime.thread.static and callbacks is None:
            return runtime.thread.static.backward(self, loss, parameters, no_grad_set)  # type: ignore[no-any-return]
        if startup_program is not None or callbacks is not None:
            raise NotImplementedError(
                f"{type(self).__name__}: startup_program is for static mode, and callbacks are unsupported."
            )
        left_out = {item if isinstance(item, str) else id(item) for item in no_grad_set or ()}
        params = self._parameter_list if parameters is None else list(parameters)
        targets = [stepped(p) for p in params if is_held(p) and not (p.stop_gradient or {p.name, id(p)} & left_out)]
        # The `grad` of a 16-bit weight is only a rounded copy.
        grads = [target._precise_grad if state.is_half(target) else target.grad for target in targets]
        return [(target, grad) for target, grad in zip(targets, grads, strict=True) if grad is not None]

    def apply_gradients(self, params_grads: Iterable[tuple[Tensor, Tensor | None]]) -> list[Any]:
        """A step of only these parameters, with these gradients. In static mode, each run makes it."""
        if runtime.thread.static:
            return runtime.thread.static.apply_gradients(self, params_grads)  # type: ignore[no-any-return]
        pairs = ((self._parameter_list[self._position_of(param)], grad) for param, grad in params_grads)
        self._advance({id(param): grad for param, grad in pairs if grad is not None})
        return []

    def _apply_optimize(self, loss: None, startup_program: None, params_grads: Any, param_group_idx: int = 0) -> Any:
        """What a step() written for Paddle ends with. For a group, the pairs come under "params"."""
        return self.apply_gradients(params_grads["params"] if isinstance(params_grads, Mapping) else params_grads)

    def minimize(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameters: Iterable[Tensor] | None = None,
        no_grad_set: Iterable[Tensor | str] | None = None,
    ) -> tuple[list[Any], list[Pair]]:
        """step(), of only `parameters` and without `no_grad_set` if they are given. Call `loss.backward()` first.

        In static mode it adds the backward pass and the step to the loss's program.
        """
        if static := runtime.thread.static:
            return static.minimize(self, loss, startup_program, parameters, no_grad_set)  # type: ignore[no-any-return]
        pairs = self.backward(loss, startup_program, parameters, no_grad_set)
        if parameters is None and no_grad_set is None:
            self.step()
        else:
            self._advance({id(self._parameter_list[self._position_of(param)]): None for param, _ in pairs})
        return [], pairs

    def state_dict(self) -> dict[str, Any]:
        """The state of each parameter that has been updated, by its position, and the schedule's. Tensors are live.

        The state of a parameter that is split over ranks is this rank's part, and fits no other rank.
        """
        self._drop_absent()
        saved = paddle_state.State(state.save(self._slots))
        saved.entries, saved.mesh = self._entries(), mesh_of(self._parameter_list)
        saved.owner = weakref.ref(self)
        if isinstance(self._learning_rate, LRScheduler):
            saved["LR_Scheduler"] = self._learning_rate.state_dict()
        return saved

    def _entries(self) -> list[paddle_state.Entry]:
        entries = []
        for group in self._param_groups:
            betas = self._saved_betas(self._options_of(group))
            entries += [paddle_state.Entry(p.name, betas, not p.stop_gradient, is_held(p)) for p in group["params"]]
        return entries

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Replaces all state with copies of the saved values: whole ones, this rank's own parts, or Paddle's.

        If they do not fit, nothing is changed.
        """
        call, schedule, saved = f"{type(self).__name__}.set_state_dict", self._learning_rate, dict(state_dict)
        if isinstance(schedule, LRScheduler) and "LR_Scheduler" not in saved:
            raise ValueError(f"{call}: the state lacks the key 'LR_Scheduler'; it was saved with a constant rate.")
        repeats.forbid("it loads an optimizer's state")
        progress = saved.pop("LR_Scheduler") if isinstance(schedule, LRScheduler) else None
        saved, theirs = paddle_state.from_paddle(call, saved, self._entries())
        for position, kinds in theirs.items():
            ours = self._from_paddle(kinds, self._options_of(self._group_at[position]))
            saved |= {f"param_{position}.{kind}": value for kind, value in ours.items()}
        slots = state.load(call, saved, self._parameter_list, self._new_slot, self._multi_precision)
        if isinstance(schedule, LRScheduler):
            schedule.set_state_dict(progress or {})
        self._slots, self._plans = slots, {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.set_state_dict(state_dict)
