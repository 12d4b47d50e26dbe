"""Statistics: the spread of values, and their quantiles."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from paddle_dist import _core
from paddle_dist.tensor.arguments import Integers, number, written
from paddle_dist.tensor.exchange import to_tensor
from paddle_dist.tensor.forms import Function, op
from paddle_dist.tensor.manipulation.shapes import astype
from paddle_dist.tensor.math.reductions import in_wide_floats, reduced_axes, rounded_like
from paddle_dist.tensor.math.reductions import mean as mean
from paddle_dist.tensor.search.extremes import Found

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor

__all__ = ["median", "nanmedian", "nanquantile", "quantile", "std", "var"]

_INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")
_MIDDLES = ("middle", "middle_of_rest")


def _variance(
    call: str, x: Tensor, axis: Integers | None, unbiased: bool | None, keepdim: bool, correction: float
) -> Tensor:
    axes, wide = reduced_axes(call, x, axis), in_wide_floats(call, x)
    if unbiased is not None and correction != 1:
        raise ValueError(f"{call}: give unbiased={unbiased} or correction={correction}, and not both")
    total = _core.reduce("sum", _core.squared_error(wide, _core.reduce("mean", wide, axes, True)), axes, keepdim)
    return total / max(x.size // (total.size or 1) - (correction if unbiased is None else bool(unbiased)), 0)


@op(fused=True)
def var(
    x: Tensor,
    axis: Integers | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    correction: float = 1,
    out: Tensor | None = None,
) -> Tensor:
    """The variance over the given axes, or all. It divides by n - `correction`, or by n if `unbiased` is False."""
    return written(rounded_like(_variance("var", x, axis, unbiased, keepdim, correction), x), out)


@op(fused=True)
def std(
    x: Tensor,
    axis: Integers | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    name: str | None = None,
    *,
    correction: float = 1,
    out: Tensor | None = None,
) -> Tensor:
    """The square root of var(). Where it is zero, so is its gradient."""
    variance = _variance("std", x, axis, None if unbiased else unbiased, keepdim, correction)
    if not variance.stop_gradient:
        variance = _core.where(variance == 0, 0, variance)
    return written(rounded_like(_core.sqrt(variance), x), out)


def _lines(call: str, x: Tensor, axis: Integers | None, keepdim: bool) -> tuple[Tensor, list[int]]:
    """A matrix with the reduced axes along its rows, and the result's shape. An empty line stands as one NaN."""
    axes, sizes = reduced_axes(call, x, axis), x.shape
    if axes == [1] and len(sizes) == 2:
        lines, shape = x, [sizes[0], 1] if keepdim else [sizes[0]]
    else:
        axes = sorted(range(x.ndim) if axes is None else axes)
        others = [at for at in range(x.ndim) if at not in axes]
        rest, size = [sizes[at] for at in others], math.prod([sizes[at] for at in axes])
        shape = [1 if at in axes else sizes[at] for at in range(x.ndim)] if keepdim else rest
        lines = _core.reshape(_core.transpose(x, others + axes), [math.prod(rest), size])
    return lines if lines.shape[1] else in_wide_floats(call, lines).mean(1, True), shape


class _Ordered:
    """The rows of a matrix, sorted."""

    def __init__(self, call: str, lines: Tensor, skips_nan: bool) -> None:
        self.values, self.indices = _core.sort(call, lines, 1, None, False)
        self.count = _core.reduce("sum", self.values == self.values, [1], True)  # Of those that are not NaN.
        self.size = self.count if skips_nan else self.values.shape[1]  # Of those that are ranked, if none is NaN.
        self._spoilt = self.count == 0 if skips_nan else self.count < self.size

    def rank(self, wanted: Tensor | int) -> Tensor:
        """`wanted`, or the rank of the first NaN where the result is to be NaN."""
        return _core.where(self._spoilt, self.count, wanted)

    def at(self, rank: Tensor) -> Tensor:
        return _core.gather("take_along_axis", "broadcast", self.values, rank, 1)


def _middles(call: str, lines: Tensor, count: int, skips_nan: bool) -> tuple[Tensor, Tensor]:
    """Each row's lower middle value, with a `count` of 2 the upper beside it, and their indices."""
    if found := _core.pick_ranked(call, lines, 1, _MIDDLES[skips_nan], 0, count):
        return found
    ordered = _Ordered(call, lines, skips_nan)
    ranks = _core.concat([ordered.rank((ordered.size - 1 + upper) // 2) for upper in range(count)], 1)
    return ordered.at(ranks), _core.gather(call, "broadcast", ordered.indices, ranks, 1)


def _shared(lines: Tensor, value: Tensor) -> Tensor:
    """A value from each row, whose gradient all elements of that value share."""
    if value.stop_gradient:
        return value
    tied = (lines == value) | (lines.isnan() & value.isnan())
    return _core.where(tied, lines, -math.inf).max(1, True)


def _median(call: str, x: Tensor, axis: Integers | None, keepdim: bool, mode: str, skips_nan: bool) -> Any:
    if mode not in ("avg", "min"):
        raise ValueError(f"{call}: mode={mode!r} must be 'avg' or 'min'")
    found = _core.pick_ranked(call, x, axis, _MIDDLES[skips_nan], 0, 1 if keepdim else 0) if mode == "min" else None
    if found is None:
        lines, shape = _lines(call, x, axis, keepdim)
        values, indices = _middles(call, lines, 2 if mode == "avg" else 1, skips_nan)
        if mode == "avg":
            low, high = (in_wide_floats(call, _shared(lines, each)) for each in _core.split(values, [1, 1], 1))
            return _core.reshape(low * 0.5 + high * 0.5, shape)
        if axis is None or isinstance(axis, list | tuple):
            return _core.reshape(_shared(lines, values), shape)
        found = _core.reshape(values, shape), _core.reshape(indices, shape)
    values, indices = found
    return Found(values, _core.where(values != values, -1, indices) if skips_nan or not x.size else indices)


def _lower_as_in_pytorch(function: Function) -> Function:
    """Makes "min" the mode of a call that uses PyTorch's keywords and names none."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) < 4 and ("input" in kwargs or "dim" in kwargs):
            kwargs.setdefault("mode", "min")
        return function(*args, **kwargs)

    return cast(Function, call)


@_lower_as_in_pytorch
@op
def median(
    x: Tensor,
    axis: int | None = None,
    keepdim: bool = False,
    mode: str = "avg",
    name: str | None = None,
    *,
    out: Tensor | tuple[Tensor, Tensor] | None = None,
) -> Any:
    """The middle value along `axis`, or of all; NaN if there is one.

    Of a middle pair, "avg" gives the mean, in float32 or float64. "min" gives the lower, and along an axis its index
    too; it is the default where the keywords `input` or `dim` are used.
    """
    result = _median("median", x, axis, keepdim, mode, False)
    if out is None:
        return result
    if isinstance(out, tuple | list) != isinstance(result, Found):
        raise TypeError("median: `out` must be a pair with mode='min' along an axis, and otherwise one tensor")
    return Found(*map(written, result, out)) if isinstance(out, tuple | list) else written(result, out)


@op
def nanmedian(
    x: Tensor, axis: Integers | None = None, keepdim: bool = False, mode: str = "avg", name: str | None = None
) -> Any:
    """As median(), of the values that are not NaN. Where there are none it is NaN, at index -1."""
    result = _median("nanmedian", x, axis, keepdim, mode, True)
    return rounded_like(result, x) if mode == "avg" else result


def _quantile(
    call: str, x: Tensor, q: Any, axis: Integers | None, keepdim: bool, interpolation: str, skips_nan: bool
) -> Tensor:
    if interpolation not in _INTERPOLATIONS:
        raise ValueError(f"{call}: interpolation={interpolation!r} must be one of {', '.join(_INTERPOLATIONS)}")
    given = q.tolist() if hasattr(q, "tolist") else q
    shares = [number(each) for each in given] if isinstance(given, list | tuple) else [given]
    if not shares or not all(isinstance(share, int | float) and 0 <= share <= 1 for share in shares):
        raise ValueError(f"{call}: q={given} must be a number from 0 to 1, or a list of those")
    lines, shape = _lines(call, x, axis, keepdim)
    ordered = _Ordered(call, lines, skips_nan)
    position = (ordered.count - 1) * to_tensor(shares, "float64", x.place)
    below, above = _core.floor(position), _core.ceil(position)
    if interpolation in ("linear", "midpoint"):
        low, high = (in_wide_floats(call, ordered.at(ordered.rank(astype(at, "int64")))) for at in (below, above))
        weight = astype(_core.where((below == above) | (interpolation == "midpoint"), 0.5, position - below), low.dtype)
        # The first form is exact between equal values, and the second is right between huge or infinite ones.
        gap = high - low
        result = _core.where(_core.isfinite(gap), low + weight * gap, low * (1 - weight) + high * weight)
    else:
        rank = {"lower": below, "higher": above, "nearest": _core.rint(position)}[interpolation]
        result = in_wide_floats(call, ordered.at(ordered.rank(astype(rank, "int64"))))
    shape = [len(shares), *shape] if len(shares) > 1 else shape
    return _core.reshape(_core.contiguous(_core.transpose(rounded_like(result, x), [1, 0])), shape)


@op
def quantile(
    x: Tensor,
    q: float | Sequence[float] | Tensor,
    axis: Integers | None = None,
    keepdim: bool = False,
    interpolation: str = "linear",
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The value that the share `q` of the others lies below, over the given axes or all; NaN if there is one.

    Several `q` add a first axis. Between two values it takes the "linear", "lower", "higher", "midpoint" or "nearest".
    """
    return written(_quantile("quantile", x, q, axis, keepdim, interpolation, False), out)


@op
def nanquantile(
    x: Tensor,
    q: float | Sequence[float] | Tensor,
    axis: Integers | None = None,
    keepdim: bool = False,
    interpolation: str = "linear",
) -> Tensor:
    """As quantile(), of the values that are not NaN."""
    return _quantile("nanquantile", x, q, axis, keepdim, interpolation, True)
