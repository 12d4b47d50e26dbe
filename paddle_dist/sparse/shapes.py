"""Ops that move or merge a sparse tensor's places."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence

from paddle_dist import _core
from paddle_dist.sparse.operands import sparse
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import Integers, axes_of, axis_in, integers, named
from paddle_dist.tensor.dtypes import DTypeLike, to_dtype
from paddle_dist.tensor.keys import where_true, window_keys
from paddle_dist.tensor.patterns import Pattern
from paddle_dist.tensor.sparse import SparseTensor, alias, gathered, keeps_sums, on

__all__ = ["reshape", "slice", "sum", "transpose"]


def _axes(call: str, given: Sequence[int], ndim: int) -> list[int]:
    call = f"sparse.{call}"
    axes = [axis_in(call, axis, ndim) for axis in given]
    if len(set(axes)) < len(axes):
        raise ValueError(f"{call}: the axes {list(given)} name one twice")
    return axes


def reshape(x: Tensor, shape: Integers, name: str | None = None) -> Tensor:
    """The same elements, row by row, in another shape. A size of 0 copies x's, and one of -1 is what is left.

    A hybrid tensor keeps its blocks of values if the new shape ends in axes that hold just one block.
    """
    x = sparse("reshape", x)
    sizes = list(named("sparse.reshape", _core.reshape_loosely, "reshape", x, shape).shape)
    if not sizes or (x._pattern.compressed and len(sizes) not in (2, 3)):
        raise ValueError(f"sparse.reshape: shape={sizes} needs {'2 or 3 axes for CSR' if sizes else 'an axis'}")
    block = x._values.shape[1:]
    cut = len(sizes)
    if block:
        cuts = [at for at in range(1, len(sizes) + 1) if math.prod(sizes[at:]) == math.prod(block)]
        cut = min(cuts, key=lambda at: abs(len(sizes) - at - len(block)), default=cut)
        x = x if cuts else x._indexed(x.ndim)
    x = x._ordered() if x._pattern.compressed else x
    pattern = x._pattern
    moved = pattern.alike(pattern.keys(), sizes[:cut], pattern.notes.get("ordered", False))
    values = alias(x._values)
    return on(moved, _core.reshape(values, [len(values), *sizes[cut:]]) if block else values)


def transpose(x: Tensor, perm: Integers, name: str | None = None) -> Tensor:
    """Axis i of the result is axis perm[i] of `x`. A dense axis that moves before a sparse one becomes sparse."""
    x = sparse("transpose", x)
    axes = _axes("transpose", integers(perm), x.ndim)
    if len(axes) != x.ndim:
        raise ValueError(f"sparse.transpose: perm={axes} must name each of the {x.ndim} axes")
    cut = len(x._pattern.sizes)
    while max(axes[:cut]) >= cut:
        cut += 1
    x = x._indexed(cut)
    pattern, values = x._pattern, alias(x._values)
    sizes = [pattern.sizes[axis] for axis in axes[:cut]]
    if pattern.compressed:
        return gathered(pattern, pattern.keys(axes), sizes, values)
    if cut < x.ndim:
        values = _core.transpose(values, [0, *(axis - cut + 1 for axis in axes[cut:])])
    indices = _core.stack([pattern.places[0][axis] for axis in axes[:cut]], 0)
    return on(Pattern([indices], sizes, {"distinct": pattern.notes.get("distinct")}), values)


def slice(x: Tensor, axes: Integers, starts: Integers, ends: Integers, name: str | None = None) -> Tensor:
    """The part from starts[i] up to ends[i] along axes[i]. As in Python, they may count from the end or overshoot."""
    x = sparse("slice", x)
    along, firsts, lasts = _axes("slice", integers(axes), x.ndim), integers(starts), integers(ends)
    if not len(along) == len(firsts) == len(lasts):
        raise ValueError(f"sparse.slice: axes={along}, starts={firsts} and ends={lasts} must be of one length")
    pattern, values = x._pattern, x._values
    # Each place of the part is a window of one tap.
    sizes, windows = [*pattern.sizes], [(1, 1, 1, 0, size) for size in pattern.sizes]
    for axis, first, last in zip(along, firsts, lasts, strict=True):
        if axis >= len(sizes):
            values = values[(builtins.slice(None),) * (axis - len(sizes) + 1) + (builtins.slice(first, last),)]
        else:
            start, stop, _ = builtins.slice(first, last).indices(sizes[axis])
            sizes[axis] = size = stop - start if stop > start else 0
            windows[axis] = 1, 1, 1, -start, size
    if sizes == pattern.sizes:
        return on(pattern, values.clone())
    keys = window_keys(pattern.coordinates, windows)[0]
    kept = where_true(keys >= 0)
    part = pattern.alike(_core.take(keys, kept, 0), sizes, pattern.notes.get("ordered", False))
    return on(part, _core.take(values, kept, 0))


def _summed_over(x: SparseTensor, axes: list[int], values: Tensor, keepdim: bool) -> Tensor:
    """`values` are x's, already summed over their own axes."""
    pattern = x._pattern
    kept = [axis for axis in range(len(pattern.sizes)) if axis not in axes]
    sizes = [size if axis in kept else 1 for axis, size in enumerate(pattern.sizes)]
    if not keepdim:
        least = [pattern.sizes[axis] for axis in kept] or [1]
        sizes = least if len(least) > 1 or not pattern.compressed else sizes[-2:] if len(sizes) == 2 else [*least, 1]
    if kept:
        return gathered(pattern, pattern.keys(kept), sizes, values)
    origin = _core.full([1], 0, "int64", x._device)
    return on(pattern.alike(origin, sizes), _core.reduce("sum", values, [0], True, values.dtype))


def sum(
    x: Tensor,
    axis: Integers | None = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """The sums along some axes, or of everything, in x's layout. Integers and bool add up as int64.

    A COO result keeps at least one sparse axis, and a CSR result two, which are of size 1 if none is left.
    """
    x = sparse("sum", x)
    axes, cut = _axes("sum", axes_of(axis) or range(x.ndim), x.ndim), len(x._pattern.sizes)
    if dtype is None and not (x.dtype.is_floating_point or x.dtype.is_complex):
        dtype = "int64"
    if dtype is not None and not keeps_sums(x.dtype, to_dtype(dtype)):
        x = x._distinct()
    values = x._values if dtype is None else x._values.astype(dtype)
    if inner := [each - cut + 1 for each in axes if each >= cut]:
        values = _core.reduce("sum", values, inner, keepdim, values.dtype)
    return on(x._pattern, values) if min(axes) >= cut else _summed_over(x, axes, values, keepdim)
