"""Putting values in order. NaN counts as the largest, and ties keep their order."""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING

from paddle_dist import _core
from paddle_dist.tensor.arguments import axis_in, require_tensors, written
from paddle_dist.tensor.forms import op
from paddle_dist.tensor.search.extremes import Found

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor

__all__ = ["argsort", "kthvalue", "mode", "msort", "sort", "topk"]

# Found(...) runs Python, which would cost a small topk a fifth of its time.
_found = functools.partial(tuple.__new__, Found)


@op
def argsort(
    x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False, name: str | None = None
) -> Tensor:
    """The indices that sort `x` along `axis`. It is always stable, and NaN counts as the largest."""
    return _core.argsort("argsort", x, axis, descending)


# With `dim`, PyTorch's sort gives a pair, which this result would unpack as. So it does not take its keywords.
def sort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False, name: str | None = None) -> Tensor:
    """The values in order along `axis`."""
    return _core.sort("sort", x, axis, None, descending)[0]


@op
def msort(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The values in ascending order along the first axis."""
    return written(_core.sort("msort", input, 0, None, False)[0], out)


@op
def topk(
    x: Tensor,
    k: int | Tensor,
    axis: int | None = None,
    largest: bool = True,
    sorted: bool = True,
    name: str | None = None,
    *,
    out: tuple[Tensor, Tensor] | None = None,
) -> Found:
    """The `k` largest or smallest values along `axis`, by default the last, and their indices. They come sorted."""
    found = _core.sort("topk", x, -1 if axis is None else axis, operator.index(k), largest)
    return _found(found if out is None else map(written, found, out))


@op
def kthvalue(x: Tensor, k: int, axis: int | None = None, keepdim: bool = False, name: str | None = None) -> Found:
    """The `k`-th smallest value along `axis`, by default the last, and its index. `k` counts from 1."""
    require_tensors("kthvalue", x)
    axis, k = axis_in("kthvalue", -1 if axis is None else axis, x.ndim or 1), operator.index(k)
    size = x.shape[axis] if x.ndim else 1
    if not 1 <= k <= size:
        raise ValueError(f"kthvalue: k={k} must be from 1 to {size}, the size of axis {axis} of shape {x.shape}")
    if found := _core.pick_ranked("kthvalue", x, axis, "given", k - 1, 1 if keepdim else 0):
        return _found(found)
    last = (*(slice(None),) * axis, slice(-1, None) if keepdim else -1) if x.ndim else ()
    return _found(_core.cast(each[last], each.dtype) for each in _core.sort("kthvalue", x, axis, k, False))


@op
def mode(x: Tensor, axis: int = -1, keepdim: bool = False, name: str | None = None) -> Found:
    """The commonest value along `axis`, or the smallest of several, and the last index at which it stands."""
    require_tensors("mode", x)
    axis = axis_in("mode", axis, x.ndim or 1)
    if not x.ndim:
        return _found(_core.sort("mode", x, 0, None, False))
    if not x.shape[axis]:
        raise ValueError(f"mode: axis {axis} of shape {x.shape} is empty")
    lines = _core.transpose(x, [*range(axis), *range(axis + 1, x.ndim), axis])
    values, indices = _core.sort("mode", lines, -1, None, False)
    # How many equal values come before each. A NaN equals none.
    places = _core.generate("position", lines.shape[-1:], "int64", x._device)
    repeats = _core.where(_core.isnan(values), 0, places - _core.search(values, values, False))
    last = _core.reduce("argmax", repeats, [-1], True)
    shape = [*x.shape[:axis], *([1] if keepdim else []), *x.shape[axis + 1 :]]
    return _found(_core.reshape(each.take_along_axis(last, -1), shape) for each in (values, indices))
