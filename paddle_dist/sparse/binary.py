"""Arithmetic between the matching elements of two tensors."""

from collections.abc import Callable
from numbers import Number

from paddle_dist import _core
from paddle_dist.sparse.operands import dense, mapped, sparse
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import Operand, common_shape, named, require_tensors
from paddle_dist.tensor.keys import grouped, places_among, summed, where_true
from paddle_dist.tensor.sparse import SparseTensor, on, same_places, values_for

__all__ = ["add", "divide", "is_same_shape", "mask_as", "multiply", "subtract"]

_Function = Callable[[Tensor, Tensor], Tensor]


def _aligned(call: str, x: SparseTensor, y: SparseTensor) -> tuple[SparseTensor, SparseTensor]:
    """Both with the same sparse axes."""
    if x.shape != y.shape or x._device != y._device:
        raise ValueError(
            f"sparse.{call}: two sparse tensors need one shape and place, and have {x.shape} on {x.place} and "
            f"{y.shape} on {y.place}"
        )
    if x._values.ndim == y._values.ndim:
        return x, y
    axes = max(len(x._pattern.sizes), len(y._pattern.sizes))
    return x._indexed(axes), y._indexed(axes)


def _on_union(call: str, function: _Function, x: SparseTensor, y: SparseTensor) -> Tensor:
    x, y = _aligned(call, x, y)
    pattern, left, right = x._pattern, x._values, y._values
    if not (same_places(x, y) and pattern.is_distinct()):
        keys, slots = grouped(_core.concat([pattern.keys(), y._pattern.keys()], 0), pattern.total)
        left, right = summed(left, slots[: len(left)], len(keys)), summed(right, slots[len(left) :], len(keys))
        pattern = pattern.alike(keys, pattern.sizes)
    return on(pattern, named(f"sparse.{call}", function, left, right))


def _on_intersection(call: str, function: _Function, x: SparseTensor, y: SparseTensor) -> Tensor:
    x, y = _aligned(call, x, y)
    x, y = x._ordered(), y._ordered()
    pattern, left, right = x._pattern, x._values, y._values
    if pattern.places is not y._pattern.places:
        keys = pattern.keys()
        at = places_among(y._pattern.keys(), keys, pattern.total, rising=True)
        kept = where_true(at >= 0)
        if len(kept) < len(keys):
            pattern, left = pattern.alike(_core.take(keys, kept, 0), pattern.sizes), _core.take(left, kept, 0)
        right = _core.take(right, _core.take(at, kept, 0), 0)
    return on(pattern, named(f"sparse.{call}", function, left, right))


def _shifted(call: str, function: _Function, x: Tensor, y: Tensor) -> Tensor:
    x = sparse(call, x)
    if isinstance(y, SparseTensor):
        return _on_union(call, function, x, y)
    if isinstance(y, Tensor) and y.ndim and y.shape == x._values.shape[1:]:
        return mapped(call, function, x, y)
    given = f"a dense tensor of shape {y.shape}" if isinstance(y, Tensor) else type(y).__name__
    raise TypeError(f"sparse.{call}: y is {given}, so the result would not be sparse; use x.to_dense()")


def _scaled(call: str, function: _Function, x: Tensor, y: Operand) -> Tensor:
    x = sparse(call, x)
    if isinstance(y, SparseTensor):
        return (_on_intersection if call == "multiply" else _on_union)(call, function, x, y)
    if not isinstance(y, Number):
        y = dense(call, y, "y")
        if common_shape(f"sparse.{call}", [x.shape, y.shape]) != x.shape:
            raise ValueError(f"sparse.{call}: y has shape {y.shape}, which must broadcast to x's {x.shape}")
        if y.ndim >= x._values.ndim:
            y = _core.reshape(y, [1] * (x.ndim - y.ndim) + y.shape)
            # Not by broadcasting y, whose gradient would then be as large as a dense x.
            y = y[tuple(0 if size == 1 else at for at, size in zip(x._pattern.coordinates, y.shape, strict=False))]
    return on(x._pattern, named(f"sparse.{call}", function, x._values, y))


def add(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """x + y, in x's layout, stored wherever either stores a value.

    `y` is sparse. Or it is a dense bias, shaped as one value of a hybrid `x`, which only the stored values get.
    """
    return _shifted("add", _core.add, x, y)


def subtract(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """x - y; see add()."""
    return _shifted("subtract", _core.subtract, x, y)


def multiply(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """x * y, in x's layout, stored wherever both store a value. `y` may also be a number, or dense and broadcast."""
    return _scaled("multiply", _core.multiply, x, y)


def divide(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """x / y, for `y` as in multiply(). Where neither stores a value, the result stores none, and is zero."""
    return _scaled("divide", _core.divide, x, y)


def mask_as(x: Tensor, mask: Tensor, name: str | None = None) -> Tensor:
    """The elements of `x` at the places that `mask` stores, in its layout. The mask's values do not matter."""
    pattern = sparse("mask_as", mask, "mask")._distinct()._pattern
    if not is_same_shape(x, mask):
        raise ValueError(f"sparse.mask_as: x has shape {x.shape}, and the mask {mask.shape}")
    return on(pattern, values_for(pattern, x))


def is_same_shape(x: Tensor, y: Tensor) -> bool:
    """Whether two tensors, in any layouts, have one shape."""
    require_tensors("sparse.is_same_shape", x, y)
    return x.shape == y.shape
