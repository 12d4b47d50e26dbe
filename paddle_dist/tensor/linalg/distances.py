"""Distances between points."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from paddle_dist import _core
from paddle_dist.tensor import library
from paddle_dist.tensor.arguments import common_shape, named
from paddle_dist.tensor.forms import op
from paddle_dist.tensor.linalg.common import alike, check_inexact, compute, in_batch, matrices, needs_grad, precise
from paddle_dist.tensor.linalg.norms import measured, order_of, slope, vector_norms

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor

__all__ = ["cdist", "dist", "pdist"]

_MODES = ("use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist")
# Differences that are held at a time.
_CPU_BLOCK, _GPU_BLOCK = 1 << 18, 1 << 24
# Below this many differences, forming them is quicker than a matrix product with its repairs.
_FEW = 1 << 16
_FEW_COORDINATES = 6


@op(fused=True)
@precise
def dist(x: Tensor, y: Tensor, p: float = 2, name: str | None = None) -> Tensor:
    """The p-norm of all of `x - y`."""
    check_inexact("dist", x)
    return vector_norms("dist", named("dist", _core.subtract, x, y), order_of("dist", p), None, False)


def _euclidean(call: str, x: Tensor, y: Tensor) -> Tensor:
    """From |x|^2 + |y|^2 - 2 x.y, about the centre of `y`."""
    centre = y.mean(-2, keepdim=True)
    first, second = x - centre, y - centre
    lengths, others = (_core.reduce("norm", each, [-1], True).square_() for each in (first, second))
    squares = _core.matmul(first, second.multiply_(-2), False, True).add_(lengths).add_(others.mT)
    return library.compute(call, _roots, [x, y, lengths, squares], [(squares.shape, x.dtype)], fills=True)[0]


def _roots(xp: Any, x: Any, y: Any, lengths: Any, squares: Any, out: Any) -> None:
    """That sum cancels for near points, so those pairs are computed again, directly."""
    xp.sqrt(squares, out=out)
    near = xp.flatnonzero(~(squares > lengths / 16))
    step = max((_GPU_BLOCK if library.is_cupy(xp) else _CPU_BLOCK) // x.shape[-1], 1)
    for start in range(0, len(near), step):
        *batch, row, column = at = xp.unravel_index(near[start : start + step], squares.shape)
        differences = x[*batch, row] - y[*batch, column]
        out[at] = xp.sqrt((differences * differences).sum(-1))


def _by_coordinate(x: Tensor, y: Tensor) -> Tensor:
    """Euclidean distances in few dimensions, where many pairs are near."""
    first, second = _core.unbind(x.unsqueeze(-2), -1), _core.unbind(y.mT.contiguous().unsqueeze(-2), -3)
    total = (first[0] - second[0]).square_()
    for a, b in zip(first[1:], second[1:], strict=True):
        total.add_((a - b).square_())
    return total.sqrt_()


def _blocks(x: Tensor, y: Tensor) -> list[slice]:
    """The rows of `x`, as many at a time as have differences that can be held."""
    step = max((_CPU_BLOCK if x._device < 0 else _GPU_BLOCK) // (y.size or 1), 1)
    return [slice(start, start + step) for start in range(0, x.shape[-2] or 1, step)]


def _differences(x: Tensor, y: Tensor, rows: slice) -> Tensor:
    return x[..., rows, None, :] - _core.unsqueeze(y, -3)


def _pulls(first: Any, second: Any, weights: Any) -> list[Any]:
    """The Euclidean distances' gradients, as matrix products of tensors or of arrays. Near points cancel in them."""
    sides = (first, second, weights), (second, first, weights.swapaxes(-1, -2))
    return [a * w.sum(-1)[..., None] - w @ b for a, b, w in sides]


def _quick_pulls(xp: Any, x: Any, y: Any, distances: Any, grad: Any) -> list[Any]:
    """In float64 only if some points are near, for their distance from the centre."""
    centre, spans = y.mean(-2, keepdims=True), xp.where(distances == 0, math.inf, distances)
    first = x - centre
    far = (spans.min(-1) ** 2 * 64 > (first * first).sum(-1)).all()
    weights = xp.divide(grad, spans, out=spans)
    if far:
        return _pulls(first, y - centre, weights)
    return _pulls(x.astype("float64") - centre, y.astype("float64") - centre, weights.astype("float64"))


def _euclidean_gradient(call: str, x: Tensor, y: Tensor, distances: Tensor, grad: Tensor) -> list[Tensor]:
    if x._device < 0 and not _core.is_grad_enabled():  # A GPU would have to be waited for.
        return compute(call, _quick_pulls, [x, y, distances, grad], [(x.shape, x.dtype), (y.shape, y.dtype)])
    weights = (grad / _core.where(distances == 0, math.inf, distances)).astype("float64")
    centre = y.detach().astype("float64").mean(-2, keepdim=True)
    pulls = _pulls(x.astype("float64") - centre, y.astype("float64") - centre, weights)
    return [pull.astype(x.dtype) for pull in pulls]


def _distances(call: str, x: Tensor, y: Tensor, p: float, mode: str) -> Tensor:
    (first, _, depth), (second, others, other_depth) = matrices(call, x), matrices(call, y)
    if x.dtype.is_complex or y.dtype.is_complex:
        raise TypeError(f"{call}: the points must be real; as_real() gives the parts of complex numbers")
    if depth != other_depth:
        raise ValueError(
            f"{call}: the points must have equally many coordinates, and got shapes {x.shape} and {y.shape}"
        )
    if (p := order_of(call, p)) < 0:
        raise ValueError(f"{call}: p must be at least 0, not {p}")
    x, y = alike(x, y)
    if first != second:
        batch = common_shape(call, [first, second])
        x, y = in_batch(x, batch), in_batch(y, batch)
    by_product = p == 2 and mode != _MODES[2] and x.size * others > (_FEW if mode == _MODES[0] else 0)

    def gradient(grads: list[Tensor], inputs: list[Tensor], results: list[Tensor]) -> list[Tensor]:
        x, y = inputs
        if by_product:
            return _euclidean_gradient(call, x, y, results[0], grads[0])
        for_x, for_y = [], _core.filled_like(call, y, 0)
        for rows in _blocks(x, y):
            part = slope(_differences(x, y, rows), p, results[0][..., rows, :, None], grads[0][..., rows, :, None])
            for_x.append(part.sum(-2))
            for_y = for_y - part.sum(-3)
        return [_core.concat(for_x, -2), for_y]

    taped = needs_grad(x) or needs_grad(y)
    a, b = (x.detach(), y.detach()) if taped else (x, y)
    if by_product:
        result = _euclidean(call, a, b) if depth > _FEW_COORDINATES or mode == _MODES[1] else _by_coordinate(a, b)
    elif x.size * others <= _FEW:
        result = measured(_core.unsqueeze(a, -2) - _core.unsqueeze(b, -3), p, [-1], False)
    else:
        result = _core.concat([measured(_differences(a, b, rows), p, [-1], False) for rows in _blocks(x, y)], -2)
    return library.with_history(call, gradient, [x, y], [result])[0] if taped else result


@op(x1="x", x2="y")
@precise
def cdist(
    x: Tensor,
    y: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
    name: str | None = None,
) -> Tensor:
    """The p-norm distance from each row of `x` to each row of `y`. Batches broadcast.

    For p=2, `compute_mode` says whether a matrix product does most of the work: for large inputs, always
    ("use_mm_for_euclid_dist") or never ("donot_use_mm_for_euclid_dist"). Near points keep their accuracy in each mode.
    """
    if compute_mode not in _MODES:
        raise ValueError(f"cdist: compute_mode must be one of {', '.join(map(repr, _MODES))}, not {compute_mode!r}")
    return _distances("cdist", x, y, p, compute_mode)


@op
@precise
def pdist(x: Tensor, p: float = 2.0, name: str | None = None) -> Tensor:
    """The p-norm distances between the rows of a matrix: from the first to each later one, then from the second..."""
    batch, count, _ = matrices("pdist", x)
    if batch:
        raise ValueError(f"pdist: it needs one matrix, and got shape {x.shape}; cdist() takes batches")
    # Pair i lies in the flattened square after the elements of the lower triangle, up to its row, that are skipped.
    skipped = _core.generate("position", [count], "int64", x._device, first=1)
    pairs = count * (count - 1) // 2
    offsets = skipped.cumsum(0).repeat_interleave(count - skipped, output_size=pairs) if pairs else skipped[:0]
    positions = offsets + _core.generate("position", [pairs], "int64", x._device)
    return _core.take(_distances("pdist", x, x, p, _MODES[0]).flatten(), positions, 0)
