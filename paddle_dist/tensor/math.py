"""Arithmetic that is more than one row of the core's elementwise table, reductions, and products."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING

from paddle_dist import _core
from paddle_dist.tensor.arguments import Integers, Operand, axes_of, written
from paddle_dist.tensor.creation import clone
from paddle_dist.tensor.dtypes import DTypeLike
from paddle_dist.tensor.manipulation import as_real, astype

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor


def real(x: Tensor, name: str | None = None) -> Tensor:
    """The real part."""
    return as_real(x)[..., 0] if x.dtype.is_complex else x


def imag(x: Tensor, name: str | None = None) -> Tensor:
    """The imaginary part of complex numbers."""
    return as_real(x)[..., 1]


def abs(x: Tensor, name: str | None = None) -> Tensor:
    """The absolute value of each element; for complex numbers, the modulus."""
    return _core.hypot(real(x), imag(x)) if x.dtype.is_complex else _core.abs(x)


def round(x: Tensor, decimals: int = 0, name: str | None = None) -> Tensor:
    """Rounds to a number of decimal places, with halves going to the even neighbour."""
    if decimals == 0 or (decimals > 0 and not x.dtype.is_floating_point):
        return _core.rint(x)
    unit = 10.0 ** builtins.abs(decimals)
    wide = astype(x, "float64")
    return astype(_core.rint(wide * unit) / unit if decimals > 0 else _core.rint(wide / unit) * unit, x.dtype)


def scale(
    x: Tensor,
    scale: Operand = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """x * scale + bias, or (x + bias) * scale, in x's dtype, and then the activation named by `act`."""
    if x.dtype.is_integer and isinstance(scale, float):
        scale = int(scale)
    offset = int(bias) if x.dtype.is_integer else bias
    result = astype(_core.muladd(x, scale, offset if bias_after_scale else offset * scale), x.dtype)
    activations = {"relu": _core.relu, "sigmoid": _core.sigmoid, "tanh": _core.tanh}
    if act is not None and act not in activations:
        raise ValueError(f"scale: act={act!r} is not one of {', '.join(activations)}")
    return result if act is None else activations[act](result)


def clip(x: Tensor, min: Operand | None = None, max: Operand | None = None, name: str | None = None) -> Tensor:
    """Keeps each element between the bounds that are given."""
    if isinstance(min, int | float) and isinstance(max, int | float) and min > max:
        raise ValueError(f"clip: min={min} is above max={max}")
    if min is None:
        return clone(x) if max is None else _core.where(x > max, max, x)
    return _core.where(x < min, min, x) if max is None else _core.clip(x, min, max)


def sum(
    x: Tensor,
    axis: Integers | None = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The sum over the given axes, or all. Integers and bool give int64."""
    return written(_core.reduce("sum", x, axes_of(axis), keepdim, dtype), out)


def mean(
    x: Tensor,
    axis: Integers | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The mean over the given axes, or all. For integers it is truncated."""
    return written(_core.reduce("mean", x, axes_of(axis), keepdim, dtype), out)


def prod(
    x: Tensor,
    axis: Integers | None = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """The product over the given axes, or all."""
    return _core.reduce("prod", x, axes_of(axis), keepdim, dtype)


def max(x: Tensor, axis: Integers | None = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The largest value over the given axes, or all. Ties share the gradient."""
    return _core.reduce("max", x, axes_of(axis), keepdim)


def min(x: Tensor, axis: Integers | None = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The smallest value over the given axes, or all. Ties share the gradient."""
    return _core.reduce("min", x, axes_of(axis), keepdim)


def logsumexp(x: Tensor, axis: Integers | None = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    if x.dtype.is_integer:
        x = astype(x, "float32")
    if not x.size:
        return _core.log(sum(x, axis, keepdim=keepdim))
    peak = max(x.detach(), axis, keepdim=True)
    peak = _core.where(_core.isfinite(peak), peak, 0)
    total = _core.log(sum(_core.exp(x - peak), axis, keepdim=keepdim))
    return total + _core.reshape(peak, total.shape)


def var(
    x: Tensor, axis: Integers | None = None, unbiased: bool = True, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """The variance over the given axes, or all; over n - 1 if `unbiased`."""
    if not x.dtype.is_floating_point:
        raise TypeError(f"var: it needs a floating-point tensor, and got {x.dtype.label}")
    wide = x if x.dtype.itemsize > 2 else astype(x, "float32")
    total = sum(_core.square(wide - mean(wide, axis, keepdim=True)), axis, keepdim=keepdim)
    return astype(total / builtins.max(x.size // builtins.max(total.size, 1) - unbiased, 0), x.dtype)


def std(
    x: Tensor, axis: Integers | None = None, unbiased: bool = True, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """The square root of the variance."""
    return _core.sqrt(var(x, axis, unbiased, keepdim))


def matmul(
    x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False, name: str | None = None
) -> Tensor:
    """The matrix product over the last two axes, with the others broadcast. Vectors are taken too."""
    return _core.matmul(x, y, transpose_x, transpose_y)


def bmm(x: Tensor, y: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The products of two equally long batches of matrices."""
    if not (x.ndim == y.ndim == 3 and x.shape[0] == y.shape[0] and x.shape[2] == y.shape[1]):
        raise ValueError(f"bmm: it needs shapes [b, m, k] and [b, k, n], and got {x.shape} and {y.shape}")
    return written(_core.matmul(x, y), out)
