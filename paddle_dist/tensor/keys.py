"""Places in a grid as keys, which count through it row by row. Time and memory follow the keys, not the grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from paddle_dist import _core
from paddle_dist.device.places import CPU

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor


def _in_bits(total: int, keys: Tensor) -> bool:
    """Whether there are enough keys, on the CPU, to repay a bit for each of `total` in place of a sort."""
    return keys._device == CPU and total <= 256 * keys.size + 16384


def keys_of(coordinates: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
    """The keys of int64 coordinates along one or more axes."""
    keys = coordinates[0]
    for axis in range(1, len(sizes)):
        keys = _core.muladd(keys, sizes[axis], coordinates[axis])
    return keys


def coordinates_of(keys: Tensor, sizes: Sequence[int]) -> Tensor:
    """[axes, keys]."""
    if keys._device == CPU:
        return _core.split_keys(keys, sizes)
    coordinates = []
    for size in sizes[:0:-1]:
        rest = _core.trunc_divide(keys, size or 1)
        coordinates.append(_core.muladd(rest, -size, keys))
        keys = rest
    return _core.stack([keys, *reversed(coordinates)], 0)


def compressed_rows(keys: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
    """CSR's crows and cols, from keys whose rows are in order."""
    if keys._device == CPU:
        return _core.compress_keys(keys, sizes)
    *rows, cols = coordinates_of(keys, sizes)
    padded = [*sizes[:-2], sizes[-2] + 1]
    lengths = summed(_core.filled_like("ones", keys, 1), keys_of(rows, padded) + 1, math.prod(padded))
    return _core.flatten(_core.scan("sum", _core.reshape(lengths, padded), -1), 0, -1), cols.clone()


class Axis(NamedTuple):
    """Tap t of window w is at `w * stride + t * dilation - before`, and there are `windows` of them."""

    taps: int
    stride: int
    dilation: int
    before: int
    windows: int


def window_keys(coordinates: Sequence[Tensor], axes: Sequence[tuple[int, int, int, int, int]]) -> Tensor:
    """[tap, place]: the key, in the grid of windows, of the one that has the place at that tap, or -1. See Axis."""
    if (device := coordinates[0]._device) == CPU:
        return _core.window_keys(coordinates, axes)
    keys = _core.full([1, 1], 0, "int64", device)
    for at, (taps, stride, dilation, before, windows) in zip(coordinates, axes, strict=True):
        starts = at - _core.ramp(taps, -before, dilation, None, "int64", device)[:, None]
        window, outer = _core.trunc_divide(starts, stride), keys[:, None]
        inside = (window * stride == starts) & (window >= 0) & (window < windows) & (outer >= 0)
        keys = _core.flatten(_core.where(inside, outer * windows + window, -1), 0, 1)
    return keys


def where_true(mask: Tensor) -> Tensor:
    """The keys of the true elements."""
    return _core.flatten(_core.nonzero(mask if mask.ndim == 1 else _core.flatten(mask, 0, -1)), 0, 1)


def summed(values: Tensor, slots: Tensor, count: int) -> Tensor:
    """`count` rows, each the sum of the rows of `values` that have its number as their slot."""
    if values.dtype.is_floating_point:
        return _core.gather_reduce("sparse", values, None, slots, count, None, "sum")
    return _core.put(_core.full([count, *values.shape[1:]], 0, values.dtype, values._device), slots, 0, values, True)


def owners(ends: Tensor, count: int) -> Tensor:
    """For each of `count` items in runs, the number of its run. `ends` says where each run ends."""
    ended = summed(_core.filled_like("ones", ends, 1), ends, count + 1)
    return _core.scan("sum", ended[:-1], 0)


def places_among(keys: Tensor, wanted: Tensor, total: int, rising: bool = False) -> Tensor:
    """Where each of `wanted` stands among distinct `keys`, or -1. No key is negative, but one that is wanted may be."""
    if not len(keys):
        return _core.full(wanted.shape, -1, "int64", keys._device)
    if _in_bits(total, wanted):
        return _core.find_keys(keys, wanted, total)
    keys, order = (keys, None) if rising else _core.sort("sort", keys, 0, None, False)
    at = _core.search(keys[:-1], wanted, False)
    return _core.where(_core.take(keys, at, 0) == wanted, at if order is None else _core.take(order, at, 0), -1)


def with_zero_row(values: Tensor) -> Tensor:
    """`values`, in which the place -1 reads as zeros."""
    return _core.concat([values, _core.full([1, *values.shape[1:]], 0, values.dtype, values._device)], 0)


def grouped(keys: Tensor, total: int) -> tuple[Tensor, Tensor]:
    """The distinct ones of keys below `total`, in rising order, and each given key's slot among them."""
    if _in_bits(total, keys):
        return _core.group_keys(keys, total)
    if not len(keys):
        return keys, keys
    rising, order = _core.sort("sort", keys, 0, None, False)
    opens = _core.concat([_core.full([1], True, "bool", keys._device), rising[1:] != rising[:-1]], 0)
    return _core.masked_select(rising, opens), _core.put(order, order, 0, _core.scan("sum", opens, 0) - 1, False)
