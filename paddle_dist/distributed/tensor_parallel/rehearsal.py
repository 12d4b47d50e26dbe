"""Finding out whether a layer's code is right when it is given parts of tensors, by running it.

A stand-in for the layer, with random whole weights, runs once as one process would. It then runs as this rank would:
tensors are cut where the plan cuts them, and where the plan puts them together again, this rank's part must equal that
part of the first run's tensor. The tape of the second run shows whose gradients come out partial. The real layer, its
arguments and the random state are not touched.
"""

import contextlib
import contextvars
import copy
import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from paddle_dist import _core
from paddle_dist.amp import auto_cast, is_autocast_enabled
from paddle_dist.autograd import enable_grad, saved_tensors_hooks
from paddle_dist.distributed.differentiable import Split
from paddle_dist.distributed.objects import all_gather_object
from paddle_dist.distributed.rng import RandomState
from paddle_dist.distributed.tensor_parallel.scope import Attribute, Mode, note_of, planned
from paddle_dist.nn import Layer
from paddle_dist.nn.layer.states import untrained
from paddle_dist.nn.layout import layout_of
from paddle_dist.nn.lazy import shape_only
from paddle_dist.tensor import Tensor, philox
from paddle_dist.tensor.creation import positions
from paddle_dist.tensor.manipulation.shapes import feature_parts
from paddle_dist.tensor.nesting import map_tensors, tensors_in

# Relative to a tensor's largest element. Work on a part does the same arithmetic, so little rounding is expected.
_TOLERANCE, _HALF_TOLERANCE = 1e-4, 2e-2


class Unfit(Exception):
    """The code does not work on parts."""


def _noise(shape: list[int], like: Tensor, stream: int, scale: float = 1.0, shift: float = 0.0) -> Tensor:
    """It grows along the last axis, so that a part's statistics are not those of the whole."""
    values = _core.generate("normal", shape, "float32", like._device, 0, stream, scale, shift)
    width = shape[-1] if shape else 0
    if width:
        values = values * (positions(width, like._device).astype("float32") / width + 0.5)
    return _core.cast(values, like.dtype)


def stirred(x: Tensor) -> Tensor:
    """Integer arguments are kept, and may all be one token. Equal positions would hide code that mixes them up."""
    return x + _noise(x.shape, x, 1 << 33)


def _same(x: Tensor, expected: Tensor, half: bool) -> bool:
    if x.shape != expected.shape or not x.size or x._shape_only:
        return x.shape == expected.shape
    with auto_cast(enable=False):
        x, expected = (each.detach().astype("float32") for each in (x, expected))
        largest = _core.where(expected.isfinite(), expected.abs(), 0).max()
        return bool(
            ((x == expected) | ((x - expected).abs() <= largest * (_HALF_TOLERANCE if half else _TOLERANCE))).all()
        )


class Run:
    """One call of a stand-in: in `mode` or, without a `first` run to compare with, as one process."""

    def __init__(self, mode: Mode, first: "Run | None") -> None:
        self.mode, self.first = mode, first
        self.calls: list[Layer] = []
        self.wholes: dict[tuple[int, int], Tensor] = {}
        self.results: list[Tensor] = []
        self.masks: list[tuple[int, bool]] = []  # The size of each dropout mask, and whether ranks would draw it apart.
        self.apart = False
        self.half = is_autocast_enabled()
        self.leaves: dict[int, list[Attribute]] = {}  # The attributes that hold each whole parameter.
        self.on_parts: set[int] = set()
        self.on_wholes: set[int] = set()
        self.weights: set[int] = set()
        self._visits: Counter[int] = Counter()

    def cut(self, whole: Tensor, split: Split, axis: int) -> Tensor:
        self.on_wholes.update(_core.leaves_behind(whole, True)[0])
        self.apart = True
        return split.part_of(whole.detach(), axis)

    def remember(self, layer: Layer, whole: Tensor) -> None:
        self.wholes[self._visit(layer)] = whole.detach().clone()

    def recall(self, layer: Layer) -> Tensor:
        assert self.first
        return self.first.wholes[self._visit(layer)].clone()

    def join(self, layer: Layer, part: Tensor, whole: Tensor, split: Split, axis: int) -> Tensor:
        if not _same(part, split.part_of(whole, axis), self.half):
            raise Unfit(f"what reaches {note_of(layer).path} is not its part of what one process computes")
        self.on_parts.update(_core.leaves_behind(part, True)[0])
        self.apart = False
        return whole

    def _visit(self, layer: Layer) -> tuple[int, int]:
        key = note_of(layer).key
        self._visits[key] += 1
        return key, self._visits[key]

    def draw(
        self, sequence: str, shape: list[int], dtype: str, device: int, scale: float = 1, shift: float = 0
    ) -> Tensor:
        """Stands in for dropout's generator, and gives the same for every element."""
        self.masks.append((math.prod(shape), self.apart))
        return _core.full(shape, scale * 0.999 + shift, dtype, device)

    def drop(self, x: Tensor, p: float, scale: float) -> Tensor:
        """Stands in for dropout, and keeps every element."""
        self.masks.append((x.size, self.apart))
        return x * scale

    def for_attention(self, query: Tensor, p: float) -> None:
        """The same for attention's weights, which are in parts where its queries are."""
        self.masks.append((query.size, self.apart))

    def shared(self) -> frozenset[Attribute]:
        """Checks what is left to check, and gives the parameters that were used on parts."""
        first = self.first
        assert first
        if len(self.results) != len(first.results) or not all(
            _same(x, expected, self.half) for x, expected in zip(self.results, first.results, strict=True)
        ):
            raise Unfit("what it returns or stores is not what one process does")
        if [apart for _, apart in self.masks] != [
            a != b for (a, _), (b, _) in zip(self.masks, first.masks, strict=True)
        ]:
            raise Unfit("it drops out elements of a whole tensor while it works on parts")
        for result in self.results:
            self.on_wholes.update(_core.leaves_behind(result, True)[0])
        if self.on_parts & self.on_wholes or self.on_parts - self.leaves.keys():
            raise Unfit("it combines parts with a whole tensor, whose gradient would be incomplete")
        return frozenset(attribute for leaf in self.on_parts for attribute in self.leaves[leaf])


class Rehearsal:
    """Of one call of `layer`. `stage(run, stand_in)` puts a run's cuts and joins into each layer of the stand-in."""

    def __init__(self, layer: Layer, arguments: Any, stage: Callable[[Run, Layer], None]) -> None:
        self._layer, self._arguments, self._stage = layer, arguments, stage
        self._mesh = note_of(layer).mesh
        self._values: dict[object, Tensor] = {}
        self._random = RandomState()
        self.first = Run(Mode(), None)

    def begin(self) -> str | None:
        """Runs as one process. Returns why that failed, if it did."""
        return self._agreed(lambda: self._play(self.first))

    def attempt(self, mode: Mode) -> Mode | str:
        """The mode, with the parameters that it must share; or why it is wrong on some rank."""
        run, shared = Run(mode, self.first), set[Attribute]()

        def play() -> None:
            self._play(run)
            shared.update(run.shared())

        return self._agreed(play) or mode._replace(shared=frozenset(shared))

    def _agreed(self, play: Callable[[], None]) -> str | None:
        problems: list[str | None] = []
        with shape_only(self._mesh.imagined), contextlib.ExitStack() as modes:
            # A stand-in belongs to no pipeline stage: every rank computes it.
            modes.callback(_core.set_segment, _core.set_segment(None))
            try:
                contextvars.Context().run(play)
                problem = None
            except Unfit as error:
                problem = str(error)
            except Exception as error:  # The code is the user's, and may refuse a part in any way.
                problem = f"it raises {type(error).__name__}: {str(error).rstrip('.')}"
            if self._mesh.imagined:
                return problem
            all_gather_object(problems, problem, self._mesh.group("mp"))
        return next(filter(None, problems), None)

    @contextlib.contextmanager
    def _isolated(self, run: Run) -> Iterator[None]:
        stand_ins = {"draw": run.draw, "drop": run.drop, "for_attention": run.for_attention}
        vars(philox.masks).update(stand_ins)
        try:
            with enable_grad(), saved_tensors_hooks(lambda x: None, lambda x: x):
                yield
        finally:
            for name in stand_ins:
                del vars(philox.masks)[name]
            self._random.restore()

    def _play(self, run: Run) -> None:
        with self._isolated(run), contextlib.ExitStack() as staging:
            memo: dict[int, Any] = {}
            stand_in = self._stand_in(self._layer, run, memo)
            # The run and the layers that it has staged refer to each other, and would keep a whole block's tensors.
            for each in planned(stand_in):
                staging.callback(vars(each).pop, "forward", None)
            for stream, x in enumerate(tensors_in(self._arguments)):
                run.half |= x.dtype.is_floating_point and x.dtype.itemsize == 2
                memo.setdefault(id(x), self._input(x, stream))
            args, kwargs = copy.deepcopy(self._arguments, memo)
            feature_parts.set(self._mesh.degrees["mp"] if run.mode.parts else 0)
            result = type(stand_in).forward(stand_in, *args, **kwargs)
            # A cache that is filled with parts would outlive the call.
            stored = [_attributes(each) for each in (*planned(stand_in), result, *args, *kwargs.values())]
            run.results = [x for x in tensors_in([result, args, kwargs, stored]) if id(x) not in run.weights]

    def _input(self, x: Tensor, stream: int) -> Tensor:
        if not x.dtype.is_floating_point:
            return _core.full(x.shape, 1, x.dtype, x._device) if x._shape_only else x.clone()
        leaf = _noise(x.shape, x, stream)
        leaf.stop_gradient = x.stop_gradient
        return leaf.clone()

    def _weight(self, parameter: Tensor) -> Tensor:
        """Parameters of one shape share their values, so a whole model's stand-in is about as large as one block."""
        layout = layout_of(parameter)
        shape = list(layout.whole) if layout else parameter.shape
        key = tuple(shape), parameter.dtype, parameter._device
        if key not in self._values:
            scale, shift = (max(math.prod(shape[:-1]), 1) ** -0.5, 0.0) if len(shape) > 1 else (0.1, 1.0)
            self._values[key] = _noise(shape, parameter, 1 << 32 | len(self._values), scale, shift)
        weight = self._values[key].detach()
        weight.stop_gradient = not weight.dtype.is_floating_point
        return weight

    def _stand_in(self, layer: Layer, run: Run, memo: dict[int, Any]) -> Layer:
        if id(layer) in memo:
            known: Layer = memo[id(layer)]
            return known
        twin = memo[id(layer)] = copy.copy(layer)
        note, attributes = note_of(layer), vars(twin)
        if note.has_own_forward:
            raise Unfit(f"{note.path} has a forward that is not its class's")
        attributes.pop("forward", None)
        attributes |= map_tensors(attributes, lambda other: self._stand_in(other, run, memo), Layer)
        attributes["_forward_pre_hooks"], attributes["_forward_post_hooks"] = map(dict, note.hooks)
        for name, child in layer._sub_layers.items():
            twin._sub_layers[name] = child if child is None else self._stand_in(child, run, memo)
        for name, buffer in (written := untrained(layer)).items():
            twin._parameters.pop(name, None)
            twin._buffers[name] = self._input(buffer, 0) if buffer._shape_only else buffer.detach().clone()
        for name, parameter in layer._parameters.items():
            if parameter is not None and name not in written:
                run.half |= parameter.dtype.itemsize == 2
                # Only a parameter that is read as an attribute can be shared, so the table gets another leaf.
                listed, weight = self._weight(parameter), memo.setdefault(id(parameter), self._weight(parameter))
                twin._parameters[name], attributes[name] = listed, weight  # type: ignore[assignment]
                run.weights.add(id(weight))
                if name not in note.weights:
                    run.leaves.setdefault(_core.leaf_id(weight), []).append((note.key, name))
        for key, name in run.mode.divided:
            if key == note.key:
                attributes[name] //= self._mesh.degree("mp")
        self._stage(run, twin)
        return twin


def _attributes(value: Any) -> dict[str, Any]:
    return {} if isinstance(value, Tensor) else dict(getattr(value, "__dict__", {}))


def kind_of_call(layer: Layer, arguments: Any, degree: int) -> str:
    """Calls that are alike in this take the same path through the code, as far as can be told from outside."""

    def described(value: Any) -> object:
        if isinstance(value, Tensor):  # An axis of one element hides most mistakes, and a short one cannot be cut.
            return value.stop_gradient, [(size > 1) + (size >= degree) for size in value.shape]
        if isinstance(value, list | tuple):
            return list(map(described, value))
        if isinstance(value, dict):
            return [(key, described(item)) for key, item in value.items()]
        return value if isinstance(value, bool | None) else type(value)

    return f"{layer.training}{described(arguments)}"
