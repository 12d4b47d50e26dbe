"""Counting values into bins. Nothing here has a gradient."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from paddle_dist import _core
from paddle_dist.tensor.arguments import checked, is_tensor, require_tensors
from paddle_dist.tensor.dtypes import DTypeLike
from paddle_dist.tensor.forms import op
from paddle_dist.tensor.manipulation.shapes import astype

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor

__all__ = ["bincount", "histogram", "histogram_bin_edges", "histogramdd"]


def _tally(bins: Tensor, count: int, weights: Tensor | None) -> Tensor:
    """How often each number below `count` occurs, in int64, or the sum of its weights, in float64."""
    if weights is None and bins._device < 0:
        return _core.tally(bins, count, None)
    if weights is None:
        each = _core.full([], 1, "int64", bins._device)
    else:
        each = _core.reshape(astype(weights.detach(), "float64"), bins.shape)
    return _core.put(_core.full([count], 0, each.dtype, bins._device), bins, 0, each, True)


def _check(call: str, x: Tensor, weights: Tensor | None, shape: Sequence[int]) -> None:
    require_tensors(call, x, x if weights is None else weights)
    if x.dtype.is_complex or (weights is not None and weights.dtype.is_complex):
        raise TypeError(f"{call}: it is not defined for complex numbers")
    if weights is not None and weights.shape != list(shape):
        raise ValueError(f"{call}: the weights have shape {weights.shape}, and must have shape {list(shape)}")


def _span(call: str, x: Tensor, bins: int, given: Sequence[float] | None, margin: float) -> tuple[float, float]:
    """The given range, or that of the values. One without width is widened by the margin on each side."""
    if operator.index(bins) < 1:
        raise ValueError(f"{call}: bins={bins} must be 1 or more")
    low, high = map(float, (0, 0) if given is None else given)
    if given is None and x.size and not x._shape_only:
        low, high = float(x.min()), float(x.max())
        if math.isnan(low):
            unknown = _core.isnan(x)
            low, high = float(_core.where(unknown, math.inf, x).min()), float(_core.where(unknown, -math.inf, x).max())
    if not (math.isfinite(high - low) and low <= high):
        raise ValueError(f"{call}: the range from {low} to {high} must be finite and ascending; give one that is")
    return (low, high) if low < high else (low - max(margin, math.ulp(low)), high + max(margin, math.ulp(high)))


def _edges(bins: int, low: float, high: float, dtype: DTypeLike, device: int) -> Tensor:
    steps = _core.cast(_core.generate("position", [bins + 1], "int64", device), "float64")
    return astype(_core.where(steps == bins, high, steps * ((high - low) / bins) + low), dtype)


@op
def histogram(
    input: Tensor,
    bins: int = 100,
    min: float = 0.0,
    max: float = 0.0,
    weight: Tensor | None = None,
    density: bool = False,
    name: str | None = None,
) -> Tensor:
    """Counts the values in bins of equal width from `min` to `max`, or over their own range if those are equal.

    The last bin includes its upper edge. With `weight` or `density` the result is float32, and otherwise int64.
    """
    require_tensors("histogram", input)
    _check("histogram", input, weight, input.shape)
    low, high = _span("histogram", input.detach(), bins, None if min == max else (min, max), 1.0)
    # In float32, 0.7 falls on the edge that is written 0.7. But a range may be too wide for float32, or too narrow.
    narrow = 1e-5 * abs(low) + 1e-30 < high - low < 1e30 / bins and bins < 2**20
    kind = "float32" if narrow and input.dtype.label == "float32" else "float64"
    if weight is None and input._device < 0:
        counts = _core.tally(input, operator.index(bins), (low, high, kind))
    else:
        x = astype(input.detach(), kind)
        places = _core.where((x >= low) & (x <= high), _core.minimum((x - low) * bins / (high - low), bins - 1), bins)
        counts = _tally(_core.cast(places, "int64"), bins + 1, weight)[:-1]
    if density:
        counts = astype(counts, "float64") / counts.sum() * (bins / (high - low))
    return _core.cast(counts, "float32") if density or weight is not None else counts


@op
def histogram_bin_edges(
    input: Tensor, bins: int = 100, min: float = 0.0, max: float = 0.0, name: str | None = None
) -> Tensor:
    """The float32 edges of bins of equal width from `min` to `max`, or over the values' range if those are both 0."""
    _check("histogram_bin_edges", input, None, [])
    low, high = _span("histogram_bin_edges", input.detach(), bins, None if min == max == 0 else (min, max), 0.5)
    return _edges(bins, low, high, "float32", input._device)


@op(range="ranges", weight="weights")
def histogramdd(
    x: Tensor,
    bins: int | Sequence[int] | Sequence[Tensor] = 10,
    ranges: Sequence[float] | None = None,
    density: bool = False,
    weights: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """Counts points, whose coordinates lie along the last axis, in a grid of bins. It gives each axis's edges too.

    `bins` is a count for all axes, or for each a count or the edges. `ranges` lists each axis's low and high end in
    turn, and is by default the points' own range.
    """
    require_tensors("histogramdd", x)
    if x.ndim < 2 or not 1 <= x.shape[-1] <= 12:
        raise ValueError(f"histogramdd: x must be [..., points, 1 to 12 coordinates], and has shape {x.shape}")
    _check("histogramdd", x, weights, x.shape[:-1])
    axes, kind = x.shape[-1], "float64" if x.dtype.label == "float64" else "float32"
    wanted: list[Any] = list(bins) if isinstance(bins, list | tuple) else [bins] * axes
    if len(wanted) != axes or (ranges is not None and len(ranges) != 2 * axes):
        raise ValueError(f"histogramdd: {axes} coordinates need {axes} entries in `bins`, and {2 * axes} in `ranges`")
    grid, inside = [], _core.full([], True, "bool", x._device)
    cells = _core.full([], 0, "int64", x._device)
    volumes = _core.full([], 1, "float64", x._device)
    for axis, (values, each) in enumerate(zip(_core.unbind(astype(x.detach(), kind), -1), wanted, strict=True)):
        if is_tensor(each) and each.ndim:
            edges = _core.cast(each.detach(), kind)
            if edges.ndim > 1 or len(edges) < 2 or not (edges._shape_only or (edges[1:] >= edges[:-1]).all()):
                raise ValueError(f"histogramdd: the edges of axis {axis} must be a list of two or more that ascend")
        else:
            ends = _span("histogramdd", values, each, None if ranges is None else ranges[2 * axis : 2 * axis + 2], 0.5)
            edges = _edges(operator.index(each), *ends, kind, x._device)
        grid.append(edges)
        inside = inside & (values >= edges[0]) & (values <= edges[-1])
        cells = cells * (len(edges) - 1) + _core.search(edges[1:-1], values, True)
        if density:
            volumes = volumes[..., None] * (edges[1:] - edges[:-1])
    shape = [len(edges) - 1 for edges in grid]
    count = math.prod(shape)
    counts = _core.reshape(_tally(_core.where(inside, cells, count), count + 1, weights)[:-1], shape)
    return _core.cast(counts / volumes / counts.sum() if density else counts, kind), grid


@op
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0, name: str | None = None) -> Tensor:
    """How often each integer from 0 up occurs in a vector, or the sum of its weights, for at least `minlength`."""
    if not checked("bincount", x).dtype.is_integer:
        raise TypeError(f"bincount: it counts integers, and got {x.dtype.label}")
    if x.ndim != 1 or minlength < 0:
        raise ValueError(f"bincount: it needs one axis and a minlength of 0 or more, and got {x.shape} and {minlength}")
    if weights is not None:
        _check("bincount", x, weights, x.shape)
    if x.size and (least := _core.item(_core.reduce("min", x, None, False))) < 0:
        raise ValueError(f"bincount: it counts from 0 up, and found {least}")
    needed = _core.item(_core.reduce("max", x, None, False)) + 1 if x.size else 0
    counts = _tally(
        x if x.dtype.itemsize >= 4 else _core.cast(x, "int64"), max(needed, operator.index(minlength)), weights
    )
    return astype(counts, "float32") if weights is not None and weights.dtype.label == "float32" else counts
