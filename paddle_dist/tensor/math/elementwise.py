"""Arithmetic on each element that needs more than a row of the core's table, and other names for the rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

from paddle_dist import _core
from paddle_dist.tensor.arguments import Operand, checked, is_tensor, number
from paddle_dist.tensor.dtypes import dtype
from paddle_dist.tensor.forms import in_place, op
from paddle_dist.tensor.math.complex_numbers import abs
from paddle_dist.tensor.widths import as_dtype, floated, is_inexact, lone, wide

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor

__all__ = [
    "add_n",
    "atan2",
    "clamp",
    "clamp_",
    "clip",
    "clip_",
    "deg2rad",
    "div",
    "div_",
    "floor_mod",
    "floor_mod_",
    "increment",
    "lerp",
    "lerp_",
    "logit",
    "logit_",
    "mod",
    "mod_",
    "mul",
    "mul_",
    "negative",
    "positive",
    "rad2deg",
    "scale",
    "scale_",
    "sinc",
    "sinc_",
    "stanh",
    "sub",
    "sub_",
    "true_divide",
]

sub, sub_ = _core.subtract, _core.subtract_
mul, mul_ = _core.multiply, _core.multiply_
div, div_ = _core.divide, _core.divide_
mod = floor_mod = _core.remainder
mod_ = floor_mod_ = _core.remainder_

_NUMBERS = (float, int)
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": _core.gelu,
    "relu": _core.relu,
    "sigmoid": _core.sigmoid,
    "silu": _core.silu,
    "softmax": lambda x: _core.softmax(x, -1, False),
    "tanh": _core.tanh,
}


@op
def true_divide(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The quotient, never rounded."""
    return _core.divide(input, other, out=out)


@op
def positive(x: Tensor, name: str | None = None) -> Tensor:
    """`x` itself, which must not be bool."""
    if checked("positive", x).dtype is dtype.BOOL:
        raise TypeError("positive: it is not defined for bool")
    return x


@op
def negative(x: Tensor, name: str | None = None) -> Tensor:
    """The negative of each element."""
    if checked("negative", x).dtype is dtype.BOOL:
        raise TypeError("negative: it is not defined for bool; use logical_not()")
    return -x


@op
def scale(
    x: Tensor,
    scale: Operand = 1.0,
    bias: Operand = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """x * scale + bias, or (x + bias) * scale, and then the activation named by `act`.

    The result has x's dtype, so for integers `scale` and `bias` lose their fractions first.
    """
    if act is not None and act not in _ACTIVATIONS:
        raise ValueError(f"scale: act={act!r} is not one of {', '.join(_ACTIVATIONS)}")
    result = _affine(x, scale, bias, bias_after_scale, None)
    return result if act is None else _ACTIVATIONS[act](result)


@op
def scale_(
    x: Tensor,
    scale: Operand = 1.0,
    bias: Operand = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """As scale(), but the result is written over `x`, which is returned."""
    if act is None:
        return _affine(x, scale, bias, bias_after_scale, x)
    return _scale_and_write(x, scale, bias, bias_after_scale, act)


_scale_and_write = in_place(scale)


def _affine(x: Tensor, factor: Operand, bias: Operand, bias_last: bool, out: Tensor | None) -> Tensor:
    kind = checked("scale", x).dtype
    if not (kind.is_floating_point and type(factor) is float and type(bias) is float):
        factor, bias = _number_in(kind, factor), _number_in(kind, bias)
    if bias_last:
        return as_dtype(_core.muladd(x, factor, bias, out=out), kind)
    return as_dtype(_core.multiply(wide(x) + bias, factor, out=out), kind)


def _number_in(kind: dtype, value: Operand) -> Operand:
    """The value, such that it does not change the dtype of a tensor that it meets."""
    if is_tensor(value):
        return cast("Tensor", lone(value if kind.is_floating_point or kind.is_complex else as_dtype(value, kind)))
    plain: complex = number(value)
    return bool(plain) if kind is dtype.BOOL else int(plain.real) if kind.is_integer else plain


@op
def increment(x: Tensor, value: float = 1.0, name: str | None = None) -> Tensor:
    """Adds `value` to the only element of `x`, in place, and returns `x`."""
    if checked("increment", x).size != 1:
        raise ValueError(f"increment: x must have one element, and has shape {x.shape}; use add_()")
    _core.overwrite(x, x + _number_in(x.dtype, value))
    return x


@op
def clip(
    x: Tensor,
    min: Operand | None = None,
    max: Operand | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Keeps each element between the bounds that are given, which may be tensors."""
    if min is None or max is None:
        low, high = _open_bounds(checked("clip", x), max if min is None else min)
        return _core.clip(x, low if min is None else lone(min), high if max is None else lone(max), out=out)
    if not (isinstance(min, _NUMBERS) and isinstance(max, _NUMBERS)):
        return _core.clip(x, lone(min), lone(max), out=out)
    if min > max:
        raise ValueError(f"clip: min={min} is above max={max}")
    return _core.clip(x, min, max, out=out)


def _open_bounds(x: Tensor, other: Operand | None) -> tuple[float, float]:
    """Bounds that stop nothing, and leave the dtype as it is."""
    if x.dtype.is_floating_point or is_inexact(other if is_tensor(other) else number(other)):
        return -math.inf, math.inf
    return (False, True) if x.dtype is dtype.BOOL and other is None else (-(2**63), 2**63 - 1)


@op
def clip_(x: Tensor, min: Operand | None = None, max: Operand | None = None, name: str | None = None) -> Tensor:
    """As clip(), but the result is written over `x`, which is returned."""
    return clip(x, min, max, out=x)


clamp, clamp_ = clip, clip_


@op(end="y")
def lerp(x: Tensor, y: Tensor, weight: Operand, name: str | None = None) -> Tensor:
    """x + weight * (y - x), which is exactly y where the weight is 1."""
    return _core.lerp(x, y, weight)


@op(end="y")
def lerp_(x: Tensor, y: Tensor, weight: Operand, name: str | None = None) -> Tensor:
    """As lerp(), but the result is written over `x`, which is returned."""
    return _core.lerp(x, y, weight, out=x)


@op(fused=True)
def add_n(inputs: Tensor | Sequence[Tensor], name: str | None = None) -> Tensor:
    """The sum of tensors that have one shape."""
    terms = [inputs] if is_tensor(inputs) else [*inputs]
    if not terms:
        raise ValueError("add_n: it needs one or more tensors, and got none")
    first = checked("add_n", terms[0])
    shape, kind = first.shape, first.dtype
    total, alike = wide(first) if len(terms) > 2 else first, True
    for x in terms[1:]:
        if not is_tensor(x) or x.shape != shape:
            raise ValueError(
                f"add_n: the tensors must have one shape, and have {shape} and {checked('add_n', x).shape}"
            )
        total, alike = total + x, alike and x.dtype is kind
    return _core.cast(total, kind) if total is first or (alike and total.dtype is not kind) else total


@op
def atan2(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The angle, from -pi to pi, whose tangent is x / y. Two tensors of integers give float64."""
    if is_tensor(x) and is_tensor(y) and not is_inexact(x) and not is_inexact(y):
        x, y = _core.cast(x, dtype.FLOAT64), _core.cast(y, dtype.FLOAT64)
    return _core.atan2(x, y)


@op
def deg2rad(x: Tensor, name: str | None = None) -> Tensor:
    """Degrees as radians."""
    return checked("deg2rad", x) * (math.pi / 180)


@op
def rad2deg(x: Tensor, name: str | None = None) -> Tensor:
    """Radians as degrees."""
    return checked("rad2deg", x) * (180 / math.pi)


@op(fused=True)
def logit(x: Tensor, eps: float | None = None, name: str | None = None) -> Tensor:
    """log(x / (1 - x)), the inverse of sigmoid. With `eps`, x is first kept between eps and 1 - eps."""
    if not eps:
        return _core.logit(x)
    if not 0 < eps <= 0.5:
        raise ValueError(f"logit: eps must be from 0 to 0.5, and is {eps}")
    x = floated("logit", x)
    return as_dtype(_core.logit(_core.clip(wide(x), eps, 1 - eps)), x.dtype)


@op(fused=True)
def stanh(x: Tensor, scale_a: float = 0.67, scale_b: float = 1.7159, name: str | None = None) -> Tensor:
    """scale_b * tanh(scale_a * x)."""
    x = floated("stanh", x, or_complex=True)
    return as_dtype(_core.tanh(wide(x) * scale_a) * scale_b, x.dtype)


@op
def sinc(x: Tensor, name: str | None = None) -> Tensor:
    """sin(pi * x) / (pi * x), and 1 at 0."""
    if not checked("sinc", x).dtype.is_complex:
        return _core.sinc(x)
    turn = x * math.pi
    # Near zero the quotient's gradient cancels, so a series stands in.
    near = abs(turn.detach()) < 0.03
    square, far = _core.square(_core.where(near, turn, 0.0)), _core.where(near, 1.0, turn)
    series = _core.muladd(_core.muladd(_core.muladd(square, -1 / 5040, 1 / 120), square, -1 / 6), square, 1.0)
    return _core.where(near, series, _core.sin(far) / far)


logit_ = in_place(logit)
sinc_ = in_place(sinc)
