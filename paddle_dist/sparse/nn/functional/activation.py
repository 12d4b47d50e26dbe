"""Activations of the stored values."""

import math

from paddle_dist import _core
from paddle_dist.sparse.operands import mapped, require_floats, sparse
from paddle_dist.sparse.unary import of_values
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import axis_in
from paddle_dist.tensor.keys import grouped, summed
from paddle_dist.tensor.sparse import on
from paddle_dist.tensor.widths import wide_kind

__all__ = ["leaky_relu", "relu", "relu6", "softmax"]

relu = of_values(_core.relu, __name__)
relu6 = of_values(_core.relu6, __name__)


def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    """Each stored value, times `negative_slope` if it is negative."""
    return mapped("leaky_relu", _core.leaky_relu, x, negative_slope)


def softmax_by(values: Tensor, slots: Tensor, count: int) -> Tensor:
    """The softmax among the rows of `values` that share a slot, of which there are `count`."""
    wide = values.astype(wide_kind(values.dtype))
    greatest = _core.gather_reduce("sparse.softmax", wide.detach(), None, slots, count, None, "max")
    weights = _core.exp(wide - _core.take(greatest, slots, 0))
    return (weights / _core.take(summed(weights, slots, count), slots, 0)).astype(values.dtype)


def softmax(x: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """The softmax among the stored values along an axis. The other elements count as minus infinity, and stay zero."""
    x = sparse("softmax", x)._distinct()
    require_floats("softmax", x)
    pattern, axis = x._pattern, axis_in("sparse.softmax", axis, x.ndim)
    if axis >= len(pattern.sizes):
        return on(pattern, _core.softmax(x._values, axis - len(pattern.sizes) + 1, False))
    others, sizes = [*range(len(pattern.sizes))], [*pattern.sizes]
    del others[axis], sizes[axis]
    slots, count = pattern.keys(others), math.prod(sizes)
    if count > 4 * len(slots):
        keys, slots = grouped(slots, count)
        count = len(keys)
    return on(pattern, softmax_by(x._values, slots, count))
