"""Sums, products and extremes over axes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from paddle_dist import _core
from paddle_dist.tensor.arguments import Integers, axes_of, axis_in, checked, require_tensors, written
from paddle_dist.tensor.dtypes import DTypeLike
from paddle_dist.tensor.forms import op
from paddle_dist.tensor.manipulation.shapes import astype

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor

__all__ = [
    "amax",
    "amin",
    "count_nonzero",
    "logsumexp",
    "max",
    "mean",
    "min",
    "nanmean",
    "nansum",
    "prod",
    "softmax",
    "sum",
    "trace",
]


@op
def sum(
    x: Tensor,
    axis: Integers | None = None,
    *rest: Any,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The sum over the given axes, or all. Integers and bool give int64. `keepdim` may come before `dtype`."""
    if rest:
        if len(rest) > 3:
            raise TypeError(f"sum: it takes at most 5 positional arguments, and got {len(rest) + 2}")
        given = dict(
            zip(("keepdim", "dtype") if isinstance(rest[0], bool) else ("dtype", "keepdim"), rest, strict=False)
        )
        dtype, keepdim = given.get("dtype", dtype), given.get("keepdim", keepdim)
    return written(_core.reduce("sum", x, axes_of(axis), keepdim, dtype), out)


# What help() shows.
vars(sum)["__wrapped__"].__text_signature__ = "(x, axis=None, dtype=None, keepdim=False, name=None, *, out=None)"


@op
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


@op
def prod(
    x: Tensor,
    axis: Integers | None = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """The product over the given axes, or all."""
    return written(_core.reduce("prod", x, axes_of(axis), keepdim, dtype), out)


# With `dim`, PyTorch's max and min give a pair, which these results would unpack as. So they do not take its keywords.
def max(x: Tensor, axis: Integers | None = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The largest value over the given axes, or all. Ties share the gradient."""
    return _core.reduce("max", x, axes_of(axis), keepdim)


def min(x: Tensor, axis: Integers | None = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The smallest value over the given axes, or all. Ties share the gradient."""
    return _core.reduce("min", x, axes_of(axis), keepdim)


@op
def amax(
    x: Tensor,
    axis: Integers | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The largest value over the given axes, or all. Ties share the gradient."""
    return written(_core.reduce("max", x, axes_of(axis), keepdim), out)


@op
def amin(
    x: Tensor,
    axis: Integers | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The smallest value over the given axes, or all. Ties share the gradient."""
    return written(_core.reduce("min", x, axes_of(axis), keepdim), out)


def reduced_axes(call: str, x: Tensor, axis: Integers | None) -> list[int] | None:
    """The axes, checked and counted from 0; None for all."""
    checked(call, x)
    if type(axis) is int and x.ndim:
        return [axis_in(call, axis, x.ndim)]
    if type(axis) is bool:
        raise TypeError(f"{call}: the axis cannot be {axis}; give that option by its keyword")
    if (given := axes_of(axis)) is None:
        return None
    axes = [axis_in(call, each, x.ndim or 1) for each in given]
    if len(axes) > 1 and len(set(axes)) < len(axes):
        raise ValueError(f"{call}: the axes {given} name one axis twice")
    return axes if x.ndim else None


def in_wide_floats(call: str, x: Tensor) -> Tensor:
    """`x` in float32 or float64."""
    kind = checked(call, x).dtype
    if kind.is_complex:
        raise TypeError(f"{call}: it is not defined for {kind.label}")
    return x if kind.is_floating_point and kind.itemsize >= 4 else _core.cast(x, "float32")


def rounded_like(result: Tensor, x: Tensor) -> Tensor:
    """The result in x's dtype, if that is a float."""
    return astype(result, x.dtype) if result.dtype is not x.dtype and x.dtype.is_floating_point else result


@op(fused=True)
def logsumexp(
    x: Tensor,
    axis: Integers | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    axes, wide = reduced_axes("logsumexp", x, axis), in_wide_floats("logsumexp", x)
    if x.size:
        peak = _core.reduce("max", wide.detach(), axes, True)
        peak = _core.where(_core.isfinite(peak), peak, 0)
        total = _core.log(_core.reduce("sum", _core.exp(wide - peak), axes, keepdim))
        total = total + _core.reshape(peak, total.shape)
    else:
        total = _core.log(_core.reduce("sum", wide, axes, keepdim))
    return written(rounded_like(total, x), out)


@op(fused=True)
def nansum(
    x: Tensor,
    axis: Integers | None = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """The sum in which NaN counts as zero."""
    axes = reduced_axes("nansum", x, axis)
    return _core.reduce("sum", _core.nan_to_zero(x), axes, keepdim, dtype)


@op(fused=True)
def nanmean(x: Tensor, axis: Integers | None = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The mean of the values that are not NaN, or NaN if there are none. Integers give float32."""
    axes = reduced_axes("nanmean", x, axis)
    wide = None if x.dtype.itemsize >= 4 and not x.dtype.is_integer else "float32"
    total = _core.reduce("sum", _core.nan_to_zero(x), axes, keepdim, wide)
    return rounded_like(total / _core.reduce("sum", x == x, axes, keepdim), x)


@op
def count_nonzero(x: Tensor, axis: Integers | None = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """How many elements are not zero, over the given axes or all."""
    axes = reduced_axes("count_nonzero", x, axis)
    return _core.reduce("sum", astype(x, "bool"), axes, keepdim)


@op
def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None) -> Tensor:
    """The sum of a diagonal of the matrices that the two axes span. A positive `offset` is above the main one."""
    reduced_axes("trace", x, [axis1, axis2])
    return sum(x.diagonal(offset, axis1, axis2), -1, None if x.dtype.label == "bool" else x.dtype)


@op
def softmax(
    input: Tensor, dim: int | None = None, dtype: DTypeLike | None = None, *, out: Tensor | None = None
) -> Tensor:
    """Turns scores along `dim` into probabilities. By default that is axis 0 of 0, 1 or 3 axes, and otherwise 1."""
    require_tensors("softmax", input)
    x = input if dtype is None else astype(input, dtype)
    return written(_core.softmax(x, int(x.ndim not in (0, 1, 3)) if dim is None else dim, False), out)
