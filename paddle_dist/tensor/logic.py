"""Questions about whole tensors or axes: whether, and where."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from paddle_dist import _core
from paddle_dist.tensor.arguments import Integers, axes_of
from paddle_dist.tensor.dtypes import DTypeLike, dtype
from paddle_dist.tensor.manipulation import astype
from paddle_dist.tensor.math import abs

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor


def any(x: Tensor, axis: Integers | None = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """Whether some element is true, over the given axes or all."""
    return _core.reduce("sum", astype(x, dtype.BOOL), axes_of(axis), keepdim, dtype.BOOL)


def all(x: Tensor, axis: Integers | None = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """Whether every element is true, over the given axes or all."""
    return _core.reduce("prod", astype(x, dtype.BOOL), axes_of(axis), keepdim)


def bitwise_not(x: Tensor, name: str | None = None) -> Tensor:
    """Each bit flipped; for bool, the negation."""
    return _core.bitwise_xor(x, True if x.dtype is dtype.BOOL else -1)


def isclose(
    x: Tensor, y: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False, name: str | None = None
) -> Tensor:
    """Whether |x - y| <= atol + rtol * |y|, for each element."""
    if y.dtype.is_integer:  # Their differences could wrap around.
        y = astype(y, dtype.FLOAT64)
    close = (x == y) | (_core.isfinite(y) & (abs(x - y) <= _core.muladd(abs(y), rtol, atol)))
    return close | (_core.isnan(x) & _core.isnan(y)) if equal_nan else close


def allclose(
    x: Tensor, y: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False, name: str | None = None
) -> Tensor:
    """Whether isclose() holds everywhere."""
    return all(isclose(x, y, rtol, atol, equal_nan))


def equal_all(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Whether the two have the same shape and values."""
    return all(x == y) if x.shape == y.shape else _core.full([], False, dtype.BOOL, x._device)


def _position(
    kind: Literal["argmax", "argmin"], x: Tensor, axis: int | None, keepdim: bool, dtype: DTypeLike
) -> Tensor:
    return astype(_core.reduce(kind, x, axes_of(axis), keepdim), dtype)


def argmax(
    x: Tensor, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64", name: str | None = None
) -> Tensor:
    """The index of the first largest value along an axis, or in the flattened tensor."""
    return _position("argmax", x, axis, keepdim, dtype)


def argmin(
    x: Tensor, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64", name: str | None = None
) -> Tensor:
    """The index of the first smallest value along an axis, or in the flattened tensor."""
    return _position("argmin", x, axis, keepdim, dtype)
