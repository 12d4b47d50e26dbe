"""Linear systems and inverses."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from paddle_dist import _core
from paddle_dist.tensor.arguments import written
from paddle_dist.tensor.forms import op
from paddle_dist.tensor.linalg import kernels
from paddle_dist.tensor.linalg.common import (
    adjoint,
    check_inexact,
    compute,
    identity,
    in_batch,
    precise,
    squares,
    system,
)

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor

__all__ = ["cholesky_inverse", "cholesky_solve", "inv", "inverse", "solve", "triangular_solve"]


def _broadcast(call: str, solver: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """`a` is known to be square."""
    a, b, batch = system(call, a, b)
    if not batch:
        return solver(a, b)
    if a.ndim > 2:
        return solver(in_batch(a, batch), in_batch(b, batch))
    # One matrix is factorized once, with all right-hand sides as its columns.
    sides = b.moveaxis(-2, 0)
    columns = _core.reshape(sides, [len(a), math.prod(sides.shape[1:])])
    return _core.reshape(solver(a, columns), sides.shape).moveaxis(0, -2)


def _solved(a: Tensor, b: Tensor) -> Tensor:
    def gradient(grads: list[Tensor], inputs: list[Tensor], results: list[Tensor]) -> list[Tensor | None]:
        side = _solved(adjoint(inputs[0]), grads[0])
        return [-side @ adjoint(results[0]) if wanted else None, side]

    wanted = not a.stop_gradient
    return compute("solve", kernels.solve, [a, b], [(b.shape, b.dtype)], gradient)[0]


def substituted(call: str, a: Tensor, b: Tensor, upper: bool, unit: bool = False) -> Tensor:
    """The solution of `a @ x = b`, where only one triangle of `a` is read, and with `unit` not its diagonal."""

    def gradient(grads: list[Tensor], inputs: list[Tensor], results: list[Tensor]) -> list[Tensor | None]:
        side = substituted(call, adjoint(inputs[0]), grads[0], not upper, unit)
        return [_core.triangle(-side @ adjoint(results[0]), unit if upper else -unit, upper) if wanted else None, side]

    def solver(a: Tensor, b: Tensor) -> Tensor:
        return compute(call, kernels.SUBSTITUTES[upper, unit], [a, b], [(b.shape, b.dtype)], gradient)[0]

    squares(call, a)
    wanted = not a.stop_gradient
    return _broadcast(call, solver, a, b)


def over_adjoint(call: str, b: Tensor, a: Tensor, upper: bool) -> Tensor:
    """`b` times the inverse of the adjoint of the triangular `a`."""
    return adjoint(substituted(call, a, adjoint(b), upper))


def inverted(call: str, x: Tensor) -> Tensor:
    def gradient(grads: list[Tensor], _: list[Tensor], results: list[Tensor]) -> list[Tensor]:
        back = adjoint(results[0])
        return [-(back @ grads[0] @ back)]

    squares(call, x)
    return compute(call, kernels.inverse, [x], [(x.shape, x.dtype)], gradient)[0]


@op(A="x")
@precise
def inverse(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The inverse of each square matrix. A singular one is an error."""
    return written(inverted("inverse", x), out)


inv = inverse


@op(A="x", B="y")
@precise
def solve(x: Tensor, y: Tensor, left: bool = True, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The solution of `x @ result = y`, or without `left` of `result @ x = y`. Batches broadcast.

    `y` holds vectors if it has one axis, or the shape of `x` less its last axis. A singular matrix is an error.
    """
    squares("solve", x)
    check_inexact("solve", y)
    if not left:
        if y.ndim < 2 or y.shape[-1] != x.shape[-1]:
            raise ValueError(f"solve: with left=False, y needs {x.shape[-1]} columns, and has shape {y.shape}")
        return written(_broadcast("solve", _solved, x.mT, y.mT).mT, out)
    if y.ndim == 1 or y.shape == x.shape[:-1]:
        return written(_broadcast("solve", _solved, x, y.unsqueeze(-1)).squeeze(-1), out)
    return written(_broadcast("solve", _solved, x, y), out)


@op
@precise
def triangular_solve(
    x: Tensor,
    y: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    name: str | None = None,
) -> Tensor:
    """The solution of `x @ result = y`, or with `transpose` of `x.mT @ result = y`. Batches broadcast.

    Only the upper or the lower triangle of `x` is read, and with `unitriangular` its diagonal counts as ones.
    """
    if transpose:
        squares("triangular_solve", x)
        x, upper = x.mT, not upper
    return substituted("triangular_solve", x, y, bool(upper), bool(unitriangular))


def _through_factor(call: str, factor: Tensor, b: Tensor, upper: bool) -> Tensor:
    lower = adjoint(factor) if upper else factor
    return substituted(call, adjoint(lower), substituted(call, lower, b, False), True)


@op
@precise
def cholesky_solve(x: Tensor, y: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """The solution of `a @ result = x`, where `y` is cholesky(a, upper). Batches broadcast."""
    squares("cholesky_solve", y)
    return _through_factor("cholesky_solve", y, x, upper)


@op
@precise
def cholesky_inverse(x: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """The inverse of `a`, where `x` is cholesky(a, upper)."""
    return _through_factor("cholesky_inverse", x, identity(x, squares("cholesky_inverse", x)[1]), upper)
