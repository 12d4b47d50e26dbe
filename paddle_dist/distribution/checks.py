"""The ranges of parameters. A tensor's values are checked only where reading them holds nothing up."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from numpy.typing import ArrayLike

from paddle_dist import _core
from paddle_dist.device.places import CPU
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import is_tensor

Parameter: TypeAlias = Tensor | ArrayLike


class Range(NamedTuple):
    words: str
    allows_zero: bool
    high: float | None = None


POSITIVE = Range("above 0", False)
NOT_NEGATIVE = Range("0 or more", True)
FRACTION = Range("from 0 to 1", True, 1.0)


def is_traced() -> bool:
    """Whether calls are being written into a program, for export or static mode."""
    _core.set_interceptor(tracer := _core.set_interceptor(None))
    return tracer is not None


def is_eager() -> bool:
    return not (is_traced() or _core.is_recording())


def readable(x: Tensor) -> bool:
    """Whether `x` has values that can be read without waiting for a GPU or breaking a graph."""
    return x._device == CPU and is_eager() and not x._shape_only and x.size > 0


def require(call: str, name: str, value: Tensor | float, allowed: Range) -> None:
    """NaN passes, and gives NaN as in any op."""
    if not is_tensor(value):
        low = high = value
    elif readable(value):
        value = value.detach()
        low = _core.item(_core.reduce("min", value, None, False))
        high = low if allowed.high is None else _core.item(_core.reduce("max", value, None, False))
    else:
        return
    too_low = low < 0 if allowed.allows_zero else low <= 0
    if too_low or (allowed.high is not None and high > allowed.high):
        raise ValueError(f"{call}: {name} must be {allowed.words}, and got {low if too_low else high:g}")
