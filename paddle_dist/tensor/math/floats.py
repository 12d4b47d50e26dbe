"""Rounding, and what concerns the way that floats are stored."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from paddle_dist import _core
from paddle_dist.tensor import library
from paddle_dist.tensor.arguments import Operand, checked, is_tensor, number, written
from paddle_dist.tensor.dtypes import dtype
from paddle_dist.tensor.forms import in_place, op
from paddle_dist.tensor.widths import as_dtype, floated, is_inexact, matched, wide

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor

__all__ = ["frexp", "ldexp", "ldexp_", "nan_to_num", "nan_to_num_", "nextafter", "round", "round_"]

_LARGEST = {
    dtype.FLOAT16: 65504.0,
    dtype.BFLOAT16: (2 - 2**-7) * 2**127,
    dtype.FLOAT32: (2 - 2**-23) * 2**127,
    dtype.FLOAT64: (2 - 2**-52) * 2**1023,
}


@op(fused=True)
def round(x: Tensor, decimals: int = 0, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """Rounds to a number of decimal places, with halves going to the even neighbour."""
    decimals = operator.index(decimals)
    if checked("round", x).dtype.is_complex:
        return written(round(x.as_real(), decimals).as_complex(), out)
    if decimals == 0 or (decimals > 0 and not is_inexact(x)):
        return _core.rint(x, out=out)
    if not is_inexact(x):
        return written(as_dtype(_round_integers(as_dtype(x, dtype.INT64), -decimals), x.dtype), out)
    unit = 10.0 ** min(abs(decimals), 308)
    exact = wide(x) if unit < _LARGEST[dtype.FLOAT32] else as_dtype(x, dtype.FLOAT64)
    if decimals < 0:
        return written(as_dtype(_core.rint(exact / unit) * unit, x.dtype), out)
    scaled = exact * unit
    rounded = _core.where(_core.isinf(scaled), exact.detach(), _core.rint(scaled) / unit)
    return written(as_dtype(rounded, x.dtype), out)


def _round_integers(x: Tensor, zeros: int) -> Tensor:
    if zeros > 18:
        return x * 0
    unit: int = 10**zeros
    whole = x // unit
    return (whole + (x % unit + (whole & 1) > unit // 2)) * unit


@op
def nan_to_num(
    x: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None, name: str | None = None
) -> Tensor:
    """Replaces NaN and the infinities; those, by default, with the dtype's largest and smallest finite numbers."""
    if checked("nan_to_num", x).dtype.is_complex:
        return nan_to_num(x.as_real(), nan, posinf, neginf).as_complex()
    if x.dtype.only_stores:
        raise TypeError(f"nan_to_num: {x.dtype.label} only stores values; use astype() first")
    if not is_inexact(x):
        return _core.cast(x, x.dtype)
    high = _LARGEST[x.dtype] if posinf is None else number(posinf)
    low = -_LARGEST[x.dtype] if neginf is None else number(neginf)
    result = _core.nan_to_num(x, number(nan), high)
    return result if low == -high else _core.where(x == -float("inf"), low, result)


@op
def frexp(x: Tensor, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The mantissa, of size from 0.5 to under 1, and the exponent, such that x = mantissa * 2 ** exponent."""
    x = floated("frexp", x)
    mantissa, exponent = library.compute(
        "frexp",
        lambda xp, values: xp.frexp(values),
        [x],
        [(x.shape, x.dtype)] * 2,
        lambda grads, _, results: [ldexp(grads[0], -results[1].detach())],
    )
    return mantissa, exponent.detach()


@op(fused=True)
def ldexp(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """x * 2 ** y, in float32 or wider."""
    x = wide(floated("ldexp", x, or_complex=True))
    double = x.dtype in (dtype.FLOAT64, dtype.COMPLEX128) or (is_tensor(y) and y.dtype is dtype.FLOAT64)
    kind = dtype.FLOAT64 if double else dtype.FLOAT32
    y = (
        as_dtype(floated("ldexp", y) if y.dtype.is_complex else y, kind)
        if is_tensor(y)
        else _core.full([], y, kind, -1)
    )
    # In two steps, since 2 ** y may be out of range where the result is not.
    first = _core.nan_to_num(_core.trunc(y.detach() / 2), 0.0, 0.0)
    return (as_dtype(x, kind) if not x.dtype.is_complex else x) * 2.0**first * 2.0 ** (y - first)


@op(fused=True)
def nextafter(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The next number of x's dtype after x, on the way to y. It has no gradient."""
    x, y = (each.detach() for each in matched("nextafter", x, y))
    # Floats of one sign are ordered as their bits are. From zero, the step is outwards on y's side.
    start = _core.where(x == 0, _core.copysign(x, y), x)
    bits = _core.reinterpret(start, f"int{8 * x.dtype.itemsize}")
    moved = _core.reinterpret(_core.where((y > x) != _core.signbit(start), bits + 1, bits - 1), x.dtype)
    return _core.where((x < y) | (x > y), moved, _core.where(_core.isnan(x), x, y))


ldexp_ = in_place(ldexp)
nan_to_num_ = in_place(nan_to_num)
round_ = in_place(round)
