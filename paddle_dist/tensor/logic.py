"""Comparisons, and questions about whole tensors or axes."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any, cast

from paddle_dist import _core
from paddle_dist._core import (
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    equal,
    greater_equal,
    greater_than,
    less_equal,
    less_than,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
)
from paddle_dist.tensor.arguments import Integers, axes_of, checked, is_tensor, named, number, written
from paddle_dist.tensor.dtypes import dtype
from paddle_dist.tensor.forms import Function, op
from paddle_dist.tensor.math.complex_numbers import abs, imag
from paddle_dist.tensor.widths import as_dtype, floated, is_inexact, wide

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor

__all__ = [
    "all",
    "allclose",
    "any",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "eq",
    "equal",
    "equal_",
    "equal_all",
    "ge",
    "greater",
    "greater_equal",
    "greater_equal_",
    "greater_than",
    "greater_than_",
    "gt",
    "is_empty",
    "isclose",
    "isneginf",
    "isposinf",
    "isreal",
    "le",
    "less",
    "less_",
    "less_equal",
    "less_equal_",
    "less_than",
    "less_than_",
    "logical_and",
    "logical_and_",
    "logical_not",
    "logical_not_",
    "logical_or",
    "logical_or_",
    "logical_xor",
    "logical_xor_",
    "lt",
    "ne",
    "not_equal",
    "not_equal_",
]

eq, ne, le, ge = equal, not_equal, less_equal, greater_equal
lt = less = less_than
gt = greater = greater_than


def _in_place(test: Function) -> Function:
    """As in Paddle, a tensor that takes a test's result becomes bool, and so can serve as a mask."""
    name = f"{test.__name__}_"
    write = getattr(_core, name)

    @functools.wraps(write)
    def call(*args: Any, **kwargs: Any) -> Any:
        x = args[0] if args else kwargs.get("x", kwargs.get("input"))
        if not is_tensor(x) or x.dtype is dtype.BOOL or "out" in kwargs:
            return write(*args, **kwargs)
        result = test(*args, **kwargs)
        if result.shape != x.shape:
            raise ValueError(f"{name}: the result has shape {result.shape}, and cannot be written over shape {x.shape}")
        _core.become(name, x, lambda: result)
        return x

    call.__module__ = __name__
    call.__doc__ = f"As {test.__name__}(), but the first argument becomes the result, of dtype bool, and is returned."
    return cast(Function, call)


equal_ = _in_place(equal)
not_equal_ = _in_place(not_equal)
less_than_ = _in_place(less_than)
less_equal_ = _in_place(less_equal)
greater_than_ = _in_place(greater_than)
greater_equal_ = _in_place(greater_equal)
logical_and_ = _in_place(logical_and)
logical_or_ = _in_place(logical_or)
logical_xor_ = _in_place(logical_xor)
logical_not_ = _in_place(logical_not)
less_ = less_than_


@op
def any(
    x: Tensor,
    axis: Integers | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Whether some element is true, over the given axes or all."""
    truths = as_dtype(checked("any", x), dtype.BOOL)
    return written(named("any", _core.reduce, "sum", truths, axes_of(axis), keepdim, dtype.BOOL), out)


@op
def all(
    x: Tensor,
    axis: Integers | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Whether every element is true, over the given axes or all."""
    truths = as_dtype(checked("all", x), dtype.BOOL)
    return written(named("all", _core.reduce, "prod", truths, axes_of(axis), keepdim), out)


@op(fused=True)
def isclose(
    x: Tensor, y: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False, name: str | None = None
) -> Tensor:
    """Whether |x - y| <= atol + rtol * |y|, for each element."""
    x, y = checked("isclose", x).detach(), checked("isclose", y).detach()
    same = named("isclose", equal, x, y)
    y = wide(y) if is_inexact(y) else as_dtype(y, dtype.FLOAT64)  # A difference of integers could wrap around.
    close = same | (_core.isfinite(y) & (abs(wide(x) - y) <= _core.muladd(abs(y), number(rtol), number(atol))))
    return close | (_core.isnan(x) & _core.isnan(y)) if equal_nan else close


@op(fused=True)
def allclose(
    x: Tensor, y: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False, name: str | None = None
) -> Tensor:
    """Whether isclose() holds everywhere."""
    return all(named("allclose", isclose, x, y, rtol, atol, equal_nan))


@op
def equal_all(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Whether the two have the same shape and values."""
    if checked("equal_all", x).shape != checked("equal_all", y).shape:
        return _core.full([], False, dtype.BOOL, x._device)
    return all(x == y)


@op
def isposinf(x: Tensor, name: str | None = None) -> Tensor:
    """Whether each element is plus infinity."""
    return floated("isposinf", x) == math.inf


@op
def isneginf(x: Tensor, name: str | None = None) -> Tensor:
    """Whether each element is minus infinity."""
    return floated("isneginf", x) == -math.inf


@op
def isreal(x: Tensor, name: str | None = None) -> Tensor:
    """Whether each element has no imaginary part."""
    return imag(x) == 0 if checked("isreal", x).dtype.is_complex else _core.full(x.shape, True, dtype.BOOL, x._device)


@op
def is_empty(x: Tensor, name: str | None = None) -> Tensor:
    """Whether the tensor has no elements, as a 0-d tensor."""
    return _core.full([], checked("is_empty", x).size == 0, dtype.BOOL, x._device)
