"""Norms of vectors and matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from paddle_dist import _core
from paddle_dist.tensor import library
from paddle_dist.tensor.arguments import Integers, axes_of, axis_in, integers, named, number, written
from paddle_dist.tensor.dtypes import DTypeLike, to_dtype
from paddle_dist.tensor.dtypes import dtype as DType
from paddle_dist.tensor.forms import in_place, op
from paddle_dist.tensor.linalg.common import NARROW, check_inexact, matrices, nonzero, precise
from paddle_dist.tensor.linalg.solving import inverted
from paddle_dist.tensor.linalg.spectra import singular_values

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor

__all__ = ["cond", "matrix_norm", "norm", "renorm", "renorm_", "vector_norm"]

_FLOATS = frozenset([*NARROW, DType.FLOAT32, DType.FLOAT64])


def order_of(call: str, p: float | Tensor) -> float:
    p = number(p)
    if not isinstance(p, int | float) or p != p:
        raise ValueError(f"{call}: p must be a number or an infinity, not {p!r}")
    return p


def measured(x: Tensor, p: float, axes: Sequence[int] | None, keepdim: bool) -> Tensor:
    """The p-norms of an `x` that has no history."""
    if p == 2:
        return _core.reduce("norm", x.abs() if x.dtype.is_complex else x, axes, keepdim)
    sizes = x.abs()
    if p == 1 or not x.size:
        return _core.reduce("sum", sizes, axes, keepdim)
    if p == 0:
        return _core.reduce("sum", sizes != 0, axes, keepdim).astype(sizes.dtype)
    extreme = _core.reduce("max" if p > 0 else "min", sizes, axes, keepdim or not math.isinf(p))
    if math.isinf(p):
        return extreme
    # Relative to the element that weighs most, no power overflows.
    total = _core.reduce("sum", (sizes / extreme) ** p, axes, True)
    result = _core.where(_core.isfinite(total), extreme * total ** (1 / p), extreme)
    return result if keepdim else _core.reduce("sum", result, axes, False)


def slope(x: Tensor, p: float, norms: Tensor, grad: Tensor) -> Tensor:
    """The gradient of the p-norms, which is zero at zero. `norms` and their `grad` have kept their axes."""
    if p == 2:
        return x * (grad / _core.where(norms == 0, math.inf, norms))
    if p == 0:
        return _core.filled_like("norm", x, 0)
    direction = x / nonzero(x.abs()) if x.dtype.is_complex else _core.sign(x)
    if p == 1:
        return direction * grad
    if math.isinf(p):
        return direction * _core.where(x.abs() == norms, grad, 0.0)
    flat = (x == 0) | (norms == 0)
    return direction * _core.where(flat, 0.0, grad) * _core.where(flat, 1.0, x.abs() / nonzero(norms)) ** (p - 1)


def vector_norms(call: str, x: Tensor, p: float, axes: Sequence[int] | None, keepdim: bool) -> Tensor:
    check_inexact(call, x)
    if p == 2 and not x.dtype.is_complex:
        return named(call, _core.reduce, "norm", x, axes, keepdim)
    if x.dtype in NARROW:
        return _core.cast(vector_norms(call, _core.cast(x, DType.FLOAT32), p, axes, keepdim), x.dtype)
    before = _core.set_autocast(None)
    try:
        if x.stop_gradient:
            return named(call, measured, x, p, axes, keepdim)
        result = named(call, measured, x.detach(), p, axes, keepdim)
    finally:
        _core.set_autocast(before)

    def gradient(grads: list[Tensor], inputs: list[Tensor], results: list[Tensor]) -> list[Tensor]:
        x, norms, grad = inputs[0], results[0], grads[0]
        if norms.ndim and not keepdim:
            ordered = sorted(axis % x.ndim for axis in axes or ())
            norms, grad = _core.unsqueeze(norms, ordered), _core.unsqueeze(grad, ordered)
        return [slope(x, p, norms, grad)]

    return library.with_history(call, gradient, [x], [result])[0] if _core.is_grad_enabled() else result


def _as_dtype(call: str, x: Tensor, dtype: DTypeLike | None) -> Tensor:
    if dtype is None:
        return x
    if x.dtype.is_complex and not to_dtype(dtype).is_complex:
        raise TypeError(f"{call}: dtype={to_dtype(dtype).label} would drop the imaginary parts; give a complex dtype")
    return x.astype(dtype)


@op(fused=True, ord="p", A="x")
def vector_norm(
    x: Tensor,
    p: float = 2.0,
    axis: Integers | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`sum(abs(x) ** p) ** (1 / p)` over the axes, or over all. `x` is first cast to `dtype`, if that is given.

    p=0 counts the elements that are not zero, and inf and -inf give the largest and the smallest magnitude.
    """
    x = _as_dtype("vector_norm", x, dtype)
    return written(vector_norms("vector_norm", x, order_of("vector_norm", p), axes_of(axis), keepdim), out)


@precise
def _matrix_norms(call: str, x: Tensor, p: float | str, axes: list[int], keepdim: bool) -> Tensor:
    matrices(call, x)
    axes = [axis_in(call, axis, x.ndim) for axis in axes]
    if len(axes) != 2 or axes[0] == axes[1]:
        raise ValueError(f"{call}: a matrix norm needs two different axes, and got {axes}")
    if p == "fro":
        return vector_norms(call, x, 2, axes, keepdim)
    x = x.moveaxis(axes, [-2, -1])
    if p in ("nuc", 2, -2):
        parts = singular_values(call, x)
    elif p in (1, -1, math.inf, -math.inf):
        parts = vector_norms(call, x, 1, [-2 if p in (1, -1) else -1], False)
    else:
        raise ValueError(f"{call}: for a matrix, p must be 'fro', 'nuc', 1, 2, inf or their negatives, not {p!r}")
    result = parts.sum(-1) if isinstance(p, str) or not parts.shape[-1] else parts.max(-1) if p > 0 else parts.min(-1)
    return _core.unsqueeze(result, sorted(axes)) if keepdim else result


@op(ord="p", A="x")
def matrix_norm(
    x: Tensor,
    p: float | str = "fro",
    axis: Sequence[int] = [-2, -1],
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """A norm of the matrices whose rows and columns are numbered by the two axes.

    "fro" is the root of the sum of squares, "nuc" the sum of the singular values, and 2 the largest of those. 1 is the
    largest sum of magnitudes in a column, and inf in a row. -2, -1 and -inf give the smallest instead.
    """
    return _matrix_norms("matrix_norm", x, number(p), integers(axis), keepdim)


@op(fused=True, ord="p", A="x")
def norm(
    x: Tensor,
    p: float | str | None = None,
    axis: Integers | None = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """matrix_norm() over two axes, and otherwise vector_norm(). By default, the root of the sum of squares."""
    axes = axes_of(axis)
    if dtype is not None:
        x = _as_dtype("norm", x, dtype)
    euclidean = p is None or (type(p) in (int, float) and p == 2 and len(axes or ()) != 2)
    if euclidean and getattr(x, "dtype", None) in _FLOATS:
        result = _core.reduce("norm", x, axes, keepdim)
    elif p is None or (isinstance(p, str) and p == "fro"):
        result = vector_norms("norm", x, 2, axes, keepdim)
    elif (axes and len(axes) == 2) or (isinstance(p, str) and p == "nuc"):
        result = _matrix_norms("norm", x, number(p), axes or list(range(x.ndim)), keepdim)
    else:
        result = vector_norms("norm", x, order_of("norm", p), axes, keepdim)  # type: ignore[arg-type]
    return result if out is None else written(result, out)


@op(A="x")
@precise
def cond(x: Tensor, p: float | str | None = None, name: str | None = None) -> Tensor:
    """The condition number: matrix_norm() of `x` times that of its inverse.

    With the default, p=2, it is the largest singular value over the smallest, and the matrices need not be square.
    """
    if p not in (None, 2, -2):
        return _matrix_norms("cond", x, p, [-2, -1], False) * _matrix_norms(
            "cond", inverted("cond", x), p, [-2, -1], False
        )
    values = singular_values("cond", x)
    if not values.shape[-1]:
        return values.sum(-1)
    return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]


@op(maxnorm="max_norm")
@precise
def renorm(x: Tensor, p: float, axis: int, max_norm: float) -> Tensor:
    """`x`, with each slice along `axis` whose p-norm exceeds `max_norm` scaled down to that norm."""
    check_inexact("renorm", x)
    axis, p = axis_in("renorm", axis, x.ndim), order_of("renorm", p)
    if not max_norm >= 0:
        raise ValueError(f"renorm: max_norm must be at least 0, not {max_norm}")
    others = [other for other in range(x.ndim + 1) if other != axis]
    norms = vector_norms("renorm", x.unsqueeze(-1), p, others, True).squeeze(-1)
    over = norms > max_norm
    return x * (_core.where(over, _core.filled_like("renorm", norms, max_norm), 1.0) / _core.where(over, norms, 1.0))


renorm_ = in_place(renorm)
