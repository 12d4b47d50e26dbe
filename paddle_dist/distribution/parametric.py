"""What the built-in distributions share: parameters that become tensors, and the precision of their formulas.

Parameters are kept as they were given and nothing is derived from them in advance, so a distribution follows an
optimizer's updates. A formula runs with autocast off, on a copy of the distribution if it needs wider parameters, and
its result is rounded once.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, TypeVar, cast

from paddle_dist import _core
from paddle_dist.device.places import current
from paddle_dist.distribution.checks import NOT_NEGATIVE, Parameter, Range, require
from paddle_dist.distribution.distribution import Distribution
from paddle_dist.distribution.numerics import expanded
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import common_shape, is_tensor
from paddle_dist.tensor.dtypes import dtype as DType
from paddle_dist.tensor.dtypes import or_default
from paddle_dist.tensor.exchange import to_tensor
from paddle_dist.tensor.lazy_numpy import np
from paddle_dist.tensor.linalg.common import complex_dtype
from paddle_dist.tensor.widths import as_dtype, real_kind, wide_kind

Method = TypeVar("Method", bound=Callable[..., Tensor])


def _joined(kind: DType | None, other: DType) -> DType | None:
    """The float dtype that holds both. Integers have no say."""
    if other is kind or not (other := real_kind(other)).is_floating_point:
        return kind
    if kind is None or other is kind:
        return other
    return DType.FLOAT64 if DType.FLOAT64 in (kind, other) else DType.FLOAT32


def _in_kind(x: Tensor, kind: DType) -> Tensor:
    return x if x.dtype is kind else as_dtype(x, complex_dtype(kind) if x.dtype.is_complex else kind)


def as_float64(call: str, name: str, value: Any, device: int) -> Tensor:
    """Data with all of its digits. Complex numbers stay complex."""
    if is_tensor(value):
        return _in_kind(value, DType.FLOAT64)
    if isinstance(value, int | float):
        return _core.full([], value, DType.FLOAT64, device)
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{call}: {name} must be a Tensor, a number or an array of numbers, and got {value!r:.60}")
    return _core.transfer(to_tensor(array.astype("complex128" if array.dtype.kind == "c" else "float64")), device)


def as_tensors(call: str, given: dict[str, Any]) -> tuple[list[Tensor], DType]:
    """In the widest float dtype of the tensors and arrays among them, or else in the default one."""
    kind, device = None, None
    for value in given.values():
        if is_tensor(value):
            kind, device = _joined(kind, value.dtype), value._device
        elif isinstance(value, np.ndarray) and value.dtype.kind in "fc":
            kind = _joined(kind, or_default(value.dtype))
    kind, device = kind or or_default(None), current() if device is None else device
    return [_in_kind(x if is_tensor(x) else as_float64(call, name, x, device), kind) for name, x in given.items()], kind


class Parametric(Distribution):
    """A distribution whose formulas are marked with this module's decorators."""

    _RANGES: ClassVar[dict[str, Range]] = {}
    _COMPLEX: ClassVar[tuple[str, ...]] = ()

    dtype: DType
    _kind: DType  # As `dtype`, except in a widened copy.

    def _bind(self, event_rank: int = 0, /, **given: Parameter) -> None:
        """Makes the parameters attributes. The last `event_rank` axes of their common shape are the event's."""
        call = type(self).__name__
        tensors, self.dtype = as_tensors(call, given)
        self._kind, self._device, self._names = self.dtype, tensors[0]._device, tuple(given)
        shape: Sequence[int] = tensors[0].shape
        for (name, value), x in zip(given.items(), tensors, strict=True):
            if x.dtype.is_complex and name not in self._COMPLEX:
                raise TypeError(f"{call}: {name} must be real, and is {x.dtype.label}")
            if allowed := self._RANGES.get(name):
                require(call, name, value if isinstance(value, int | float) else x, allowed)
            if x is not tensors[0] and x.ndim and x.shape != shape:
                shape = common_shape(call, [each.shape for each in tensors])
            setattr(self, name, x)
        if event_rank and not (len(shape) >= event_rank and shape[-1]):
            raise ValueError(f"{call}: the last axis of {self._names[0]} must hold the outcomes, and got shape {shape}")
        cut, shape = len(shape) - event_rank, tuple(shape)
        Distribution.__init__(self, shape[:cut], shape[cut:])

    def _widened(self, kind: DType) -> Self:
        if kind is self._kind:
            return self
        wider = object.__new__(type(self))
        wider.__dict__ = vars(self).copy()
        wider._kind = kind
        for name in self._names:
            setattr(wider, name, _in_kind(getattr(self, name), kind))
        return wider

    def _check_event(self, shape: Sequence[int]) -> None:
        if tuple(shape)[-len(self._event_shape) :] != self._event_shape:
            raise ValueError(f"a value's shape must end in {list(self._event_shape)}, and is {shape}")

    def _each(self, x: Tensor) -> Tensor:
        """A statistic that does not depend on every parameter, for each member of the batch."""
        return expanded(x, self._batch_shape)

    def sample(self, shape: Sequence[int] = []) -> Tensor:
        """Independent draws, with no gradient."""
        taping = _core.set_grad_enabled(False)  # no_grad() would cost as much as a small draw.
        try:
            return self.rsample(shape)
        finally:
            _core.set_grad_enabled(taping)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={self._batch_shape}, event_shape={self._event_shape})"


class LocationScale(Parametric):
    """A distribution whose parameters are a location and a scale."""

    _RANGES: ClassVar = {"scale": NOT_NEGATIVE}
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Parameter, scale: Parameter) -> None:
        self._bind(loc=loc, scale=scale)


def _evaluated(method: Callable[..., Tensor], kind: DType, /, *args: Any, **keywords: Any) -> Tensor:
    before = _core.set_autocast(None)
    try:
        return _in_kind(method(*args, **keywords), kind)
    except (ValueError, IndexError, TypeError) as error:
        head, colon, rest = str(error).partition(": ")
        error.args = (f"{method.__qualname__}: {rest if colon and ' ' not in head else error}",)
        raise
    finally:
        _core.set_autocast(before)


def _formula(method: Method, least: DType) -> Method:
    names = method.__code__.co_varnames[1 : method.__code__.co_argcount]

    @functools.wraps(method)
    def call(self: Parametric, *args: Any, **keywords: Any) -> Tensor:
        if len(args) + len(keywords) != len(names) or (keywords and tuple(keywords) != names):
            raise TypeError(f"{method.__qualname__}: it takes {f'one argument, {names[0]}' if names else 'nothing'}")
        kind, operands = self._kind, [*args, *keywords.values()]
        for x in operands:
            kind = _joined(kind, x.dtype if is_tensor(x) else x._kind if isinstance(x, Parametric) else kind) or kind
        work = DType.FLOAT64 if least is DType.FLOAT64 else wide_kind(kind)
        for at, x in enumerate(operands):
            if isinstance(x, Parametric):
                operands[at] = x._widened(work)
            else:
                x = x if is_tensor(x) else as_float64(method.__qualname__, names[at], x, self._device)
                if x.dtype.is_complex and not self._COMPLEX:
                    raise TypeError(f"{method.__qualname__}: {names[at]} must be real, and is {x.dtype.label}")
                operands[at] = _in_kind(x, work)
        return _evaluated(method, kind, self._widened(work), *operands)

    return cast(Method, call)


def formula(method: Method) -> Method:
    """Marks a method of nothing, of a value or of another distribution, which is computed in float32 at least."""
    return _formula(method, DType.FLOAT32)


def exact_formula(method: Method) -> Method:
    """As formula(), but in float64, for terms that grow with the parameters and cancel."""
    return _formula(method, DType.FLOAT64)


def _sampler(method: Method, widen: Callable[[DType], DType]) -> Method:
    @functools.wraps(method)
    def call(self: Parametric, *args: Any, **keywords: Any) -> Tensor:
        return _evaluated(method, self._kind, self._widened(widen(self._kind)), *args, **keywords)

    return cast(Method, call)


def sampler(method: Method) -> Method:
    """Marks a method that draws in float32 at least."""
    return _sampler(method, wide_kind)


def exact_sampler(method: Method) -> Method:
    """Marks a method that draws in float64."""
    return _sampler(method, lambda _: DType.FLOAT64)
