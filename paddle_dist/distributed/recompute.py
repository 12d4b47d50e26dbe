"""Trading time for memory: what a function saves for backward is dropped, and made again when backward asks for it.

The function's ops go on the tape as always, and only their saved tensors are missing. So there is one backward pass,
in which every hook runs once, and whatever works without recompute works with it.
"""

import contextvars
import functools
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from paddle_dist import _core
from paddle_dist.autograd import enable_grad, saved_tensors_hooks
from paddle_dist.distributed import differentiable
from paddle_dist.distributed.groups import Group
from paddle_dist.distributed.mesh import even_part
from paddle_dist.distributed.rng import RandomState
from paddle_dist.nn import Layer
from paddle_dist.nn.forwards import wrap_forward
from paddle_dist.nn.parameter import Parameter
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.nesting import map_tensors, tensors_in

Function = Callable[..., Any]


class _Storing(NamedTuple):
    """How inputs wait for backward: those in `offloaded` on the CPU, and activations cut over `group`."""

    offloaded: Collection[int] = ()
    group: Group | None = None


class _Input:
    """It is saved as an op would save it, so that an enclosing recompute drops it too."""

    def __init__(self, x: Tensor, storing: _Storing) -> None:
        offloaded, self.wrapping, x = id(x) in storing.offloaded, x._wrapping, x._carrier
        self.stop_gradient, self.device, self.shape = x.stop_gradient, x._device, x.shape
        self.split = None
        value = x.detach()
        if storing.group and not x.stop_gradient and x.size >= storing.group.nranks > 1:
            self.split, self.checksum = differentiable.Split(storing.group, (x.size,)), _checksum(value)
            value = self.split.part_of(value.flatten(), 0)
        self.saved = _core.Saved(value.cpu() if offloaded else value)
        _core.attach_function("recompute", list, [], [], [self.saved])  # Until then, a Saved holds its tensor too.

    def get(self) -> Tensor:
        x = _core.transfer(self.saved.get(), self.device).detach()
        if self.split:
            x = differentiable.gather(x, self.split, 0).reshape(self.shape)
            if not _checksum(x).allclose(self.checksum, equal_nan=True):
                raise ValueError(
                    "recompute_hybrid: partition=True needs inputs that are the same on all ranks of mp_group, and "
                    f"one of shape {self.shape} is not. Under sequence parallelism, leave partition off."
                )
        x.stop_gradient = self.stop_gradient
        return self.wrapping.around(x)


def _checksum(x: Tensor) -> Tensor:
    return _core.reduce("sum", _core.abs(_core.contiguous(x)), None, False, "float32")


class _Dropped:
    """Stands on the tape for a saved tensor. Once made again, the tensor lives until its op's gradient is done."""

    __slots__ = ("__weakref__", "call", "value", "version")

    def __init__(self, call: "_Call") -> None:
        self.call = call
        self.value: Tensor | None = None
        self.version = 0

    def get(self) -> Tensor:
        if self.value is None:
            self.call.repeat()
        assert self.value is not None
        if self.value.inplace_version != self.version:
            raise RuntimeError(
                f"recompute: a tensor that {self.call.name} saved for its gradient was modified in place afterwards; "
                "use the out-of-place form, or clone() it first."
            )
        return self.value


class _Call:
    """All that is needed to run a function again."""

    def __init__(self, function: Function, arguments: Any, preserve_rng_state: bool, storing: _Storing) -> None:
        self.function = function
        self.name = getattr(function, "__name__", type(function).__name__)
        inputs = {id(x): x if isinstance(x, Parameter) else _Input(x, storing) for x in tensors_in(arguments)}
        self.arguments = map_tensors(arguments, lambda x: inputs[id(x)])
        self.random = RandomState() if preserve_rng_state else None
        self.context = contextvars.copy_context()
        self.autocast = _core.set_autocast(None)
        _core.set_autocast(self.autocast)
        self.dropped: list[tuple[weakref.ref[_Dropped], object]] = []

    def drop(self, x: Tensor) -> _Dropped:
        dropped = _Dropped(self)
        self.dropped.append((weakref.ref(dropped), (x.shape, x.dtype)))
        return dropped

    def repeat(self) -> None:
        try:
            args, kwargs = map_tensors(self.arguments, functools.cache(_Input.get), _Input)
        except RuntimeError as error:
            error.add_note(f"recompute was reading the inputs of {self.name}, which must not change before backward.")
            raise
        made: list[tuple[Tensor, int]] = []

        def keep(x: Tensor) -> int:
            made.append((x, x.inplace_version))
            return len(made) - 1

        now, autocast = RandomState(), _core.set_autocast(self.autocast)
        try:
            if self.random:
                self.random.restore()
            with enable_grad(), saved_tensors_hooks(keep, lambda index: made[index][0]):
                self.context.copy().run(self.function, *args, **kwargs)
        finally:
            _core.set_autocast(autocast)
            if self.random:
                now.restore()
        if [(x.shape, x.dtype) for x, _ in made] != [form for _, form in self.dropped]:
            raise RuntimeError(
                f"recompute: {self.name} did not repeat itself: it saved {len(self.dropped)} tensors for backward, and "
                f"then {len(made)}, or ones of other shapes. What it depends on, such as train() or eval(), must stay "
                "as it is until backward."
            )
        for (reference, _), (x, version) in zip(self.dropped, made, strict=True):
            if dropped := reference():
                dropped.value, dropped.version = x, version


def _run(function: Function, args: Any, kwargs: Any, preserve_rng_state: bool, storing: _Storing) -> Any:
    if not callable(function):
        raise TypeError(f"recompute: function must be a Layer or a function, not a {type(function).__name__}.")
    if not _core.is_grad_enabled():
        return function(*args, **kwargs)
    call = _Call(function, (args, kwargs), preserve_rng_state, storing)
    with saved_tensors_hooks(call.drop, _Dropped.get):
        return function(*args, **kwargs)


def recompute(function: Function, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, keeping only the inputs for backward, which runs it again.

    Three keywords are not passed on. With `preserve_rng_state=False` the second run draws other random numbers.
    `offload_indices` names the positional arguments that wait on the CPU. `use_reentrant` changes nothing.
    """
    kwargs.pop("use_reentrant", None)
    preserve_rng_state, indices = kwargs.pop("preserve_rng_state", True), kwargs.pop("offload_indices", None) or ()
    if not all(0 <= index < len(args) for index in indices):
        raise ValueError(f"recompute: offload_indices={indices} must name some of the {len(args)} arguments.")
    offloaded = {id(x) for index in indices for x in tensors_in(args[index])}
    return _run(function, args, kwargs, preserve_rng_state, _Storing(offloaded))


def _options(call: str, ctx: Mapping[str, Any], **defaults: Any) -> list[Any]:
    if not isinstance(ctx, Mapping) or set(ctx) - set(defaults):
        raise ValueError(f"{call}: ctx={ctx!r} must be a dict with some of the keys {', '.join(defaults)}.")
    return [ctx.get(key, default) for key, default in defaults.items()]


def _in_turn(functions: list[Function], /, *args: Any, **kwargs: Any) -> Any:
    result = functions[0](*args, **kwargs)
    for function in functions[1:]:
        result = function(result)
    return result


def recompute_sequential(ctx: Mapping[str, Any], functions: Iterable[Function], *args: Any, **kwargs: Any) -> Any:
    """Runs `functions` in turn, as a Sequential does, keeping only the input of each of `ctx["segments"]` stretches."""
    segments, preserve_rng_state = _options("recompute_sequential", ctx, segments=1, preserve_rng_state=True)
    steps = list(functions)
    if not isinstance(segments, int) or not 1 <= segments <= len(steps):
        raise ValueError(f"recompute_sequential: segments={segments!r} must be from 1 to the {len(steps)} functions.")
    preserve_rng_state = kwargs.pop("preserve_rng_state", preserve_rng_state)
    for index in range(segments):
        stretch = functools.partial(_in_turn, [steps[at] for at in even_part(len(steps), segments, index)])
        args, kwargs = (recompute(stretch, *args, preserve_rng_state=preserve_rng_state, **kwargs),), {}
    return args[0]


def recompute_hybrid(ctx: Mapping[str, Any], function: Function, *args: Any, **kwargs: Any) -> Any:
    """recompute, with smaller inputs: `ctx["offload"]` keeps them on the CPU, and with `ctx["partition"]` each rank of
    `ctx["mp_group"]` keeps only its part of those that need a gradient."""
    group, offload, partition = _options("recompute_hybrid", ctx, mp_group=None, offload=False, partition=False)
    if partition and not isinstance(group, Group):
        raise ValueError(f"recompute_hybrid: partition=True needs a Group as ctx['mp_group'], not {group!r}.")
    kwargs.pop("use_reentrant", None)
    preserve_rng_state = kwargs.pop("preserve_rng_state", True)
    offloaded = {id(x) for x in tensors_in((args, kwargs))} if offload else ()
    return _run(function, args, kwargs, preserve_rng_state, _Storing(offloaded, group if partition else None))


def _recomputed(layer: Layer, forward: Function, /, *args: Any, **kwargs: Any) -> Any:
    return _run(forward, args, kwargs, True, _Storing())


def recompute_layer(layer: Layer) -> Layer:
    """Makes the layer recompute its forward from now on, and returns it."""
    if not isinstance(layer, Layer):
        raise TypeError(f"recompute_layer: it takes a Layer, not a {type(layer).__name__}.")
    if not vars(layer).get("_recomputes"):
        vars(layer)["_recomputes"] = True
        wrap_forward(layer, _recomputed)
    return layer
