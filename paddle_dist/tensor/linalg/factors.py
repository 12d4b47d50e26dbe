"""The Cholesky, QR and LU factorizations."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from paddle_dist import _core
from paddle_dist.tensor.arguments import is_tensor, written
from paddle_dist.tensor.forms import op
from paddle_dist.tensor.linalg import kernels
from paddle_dist.tensor.linalg.common import (
    adjoint,
    alike,
    check_inexact,
    compute,
    diagonal_of,
    identity,
    in_batch,
    matrices,
    needs_grad,
    precise,
    squares,
    system,
)
from paddle_dist.tensor.linalg.solving import over_adjoint, substituted

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor

__all__ = ["cholesky", "householder_product", "lu", "lu_solve", "lu_unpack", "ormqr", "qr"]


def _cholesky_gradient(grads: list[Tensor], _: list[Tensor], results: list[Tensor]) -> list[Tensor]:
    back = adjoint(results[0])
    inner = back @ grads[0]
    half = over_adjoint("cholesky", substituted("cholesky", back, inner.tril() + inner.tril(-1), True), back, True)
    return [(half + adjoint(half)) * 0.25]


@op
@precise
def cholesky(x: Tensor, upper: bool = False, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The lower triangular `l` with `l @ l.conj().mT == x`, or with `upper` its adjoint.

    Only that triangle of `x` is read. A matrix that is not positive definite is an error.
    """
    squares("cholesky", x)
    lower = compute(
        "cholesky", kernels.cholesky, [adjoint(x) if upper else x], [(x.shape, x.dtype)], _cholesky_gradient
    )
    return written(adjoint(lower[0]) if upper else lower[0], out)


def determined(call: str, grad: Tensor, count: int, way_out: str) -> Tensor:
    """The gradient of a basis's first columns. The others merely complete it, in any of many ways, and have none."""
    if grad.shape[-1] > count and not grad._shape_only and bool((grad[..., count:] != 0).any()):
        raise RuntimeError(
            f"{call}: the vectors past the first {count} are not unique, and have no gradient; {way_out}"
        )
    return grad[..., :count]


def _qr_gradient(grads: list[Tensor], inputs: list[Tensor], results: list[Tensor]) -> list[Tensor]:
    x = inputs[0]
    k = min(x.shape[-2:])
    q, r = results[0][..., :k], results[1][..., :k, :k]
    for_q, for_r = determined("qr", grads[0], k, "use mode='reduced'"), grads[1][..., :k, :].triu()
    rest = for_r[..., k:]
    if wide := x.shape[-1] > k:
        for_q = for_q + x[..., k:] @ adjoint(rest)
    inner = r @ adjoint(for_r[..., :k]) - adjoint(for_q) @ q
    mirrored = inner.tril(-1) + adjoint(inner.tril(-1)) + diagonal_of(inner).real().diag_embed()
    square = over_adjoint("qr", for_q + q @ mirrored, r, True)
    return [_core.concat([square, q @ rest], -1) if wide else square]


@op(A="x")
@precise
def qr(x: Tensor, mode: str = "reduced", name: str | None = None) -> Any:
    """`q` with orthonormal columns and an upper triangular `r`, whose product is `x`.

    `q` has min(rows, columns) columns in mode "reduced", and is square in mode "complete". Mode "r" gives `r` alone.
    """
    batch, rows, columns = matrices("qr", x)
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr: mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    if mode == "r" and needs_grad(x):
        return qr(x)[1]
    k = rows if mode == "complete" else min(rows, columns)
    blanks = [([*batch, rows, k], x.dtype), ([*batch, k, columns], x.dtype)][mode == "r" :]
    results = compute("qr", partial(kernels.qr, mode=mode), [x], blanks, _qr_gradient)
    return results[0] if mode == "r" else tuple(results)


def _reflected(call: str, x: Tensor, tau: Tensor) -> Tensor:
    batch, rows, columns = matrices(call, x)
    check_inexact(call, tau)
    if not tau.ndim or tau.shape[:-1] != batch or not rows >= columns >= tau.shape[-1]:
        raise ValueError(
            f"{call}: it needs shapes [*, m, n] and [*, k] with m >= n >= k, and got {x.shape} and {tau.shape}"
        )
    x, tau = alike(x, tau.unsqueeze(-1))
    vectors = x[..., : tau.shape[-2]].tril(-1) + identity(x, rows, tau.shape[-2])
    # The product of all reflections is I - V T V^H, where one triangular solve applies T.
    scaled = tau * adjoint(vectors)
    return identity(x, rows, columns) - vectors @ substituted(call, scaled @ vectors, scaled[..., :columns], True, True)


@op
@precise
def householder_product(x: Tensor, tau: Tensor, name: str | None = None) -> Tensor:
    """The first columns of a product of reflections `I - tau[i] v v^H`, as many as `x` has.

    The i-th `v` has a one at position i, and then what column i of `x` holds below the diagonal.
    """
    return _reflected("householder_product", x, tau)


@op
@precise
def ormqr(
    x: Tensor, tau: Tensor, y: Tensor, left: bool = True, transpose: bool = False, name: str | None = None
) -> Tensor:
    """`q @ y`, or without `left` `y @ q`, where `q` is householder_product(x, tau), or with `transpose` its adjoint."""
    q = _reflected("ormqr", x, tau)
    matrices("ormqr", y)
    q, y = alike(adjoint(q) if transpose else q, y)
    first, second = (q, y) if left else (y, q)
    if first.shape[-1] != second.shape[-2]:
        raise ValueError(
            f"ormqr: y has shape {y.shape}, which does not fit the reflections' product of shape {q.shape}"
        )
    return first @ second


def _row_order(call: str, packed: Tensor, pivots: Tensor) -> Tensor:
    batch, rows, columns = matrices(call, packed)
    if not is_tensor(pivots) or not pivots.dtype.is_integer:
        raise TypeError(f"{call}: the pivots must be a Tensor of integers, as lu() gives them")
    if pivots.shape != [*batch, min(rows, columns)]:
        raise ValueError(f"{call}: pivots of shape {pivots.shape} do not belong to factors of shape {packed.shape}")
    return compute(call, partial(kernels.row_order, call=call, rows=rows), [pivots], [([*batch, rows], "int64")])[0]


def _rows(x: Tensor, order: Tensor) -> Tensor:
    return x.take_along_axis(_core.broadcast_to(order.unsqueeze(-1), x.shape), -2) if x.size else x


def _triangles(packed: Tensor) -> tuple[Tensor, Tensor]:
    k = min(packed.shape[-2:])
    return packed[..., :k].tril(-1) + identity(packed, packed.shape[-2], k), packed[..., :k, :].triu()


def _lu_gradient(grads: list[Tensor], _: list[Tensor], results: list[Tensor]) -> list[Tensor]:
    grad, packed = grads[0], results[0]
    k = min(packed.shape[-2:])
    lower, upper = _triangles(packed[..., :k, :k])
    for_lower = for_upper = grad[..., :k, :k]
    if wide := packed.shape[-1] > k:
        rest = substituted("lu", adjoint(lower), grad[..., k:], True, True)
        for_lower = for_lower - rest @ adjoint(packed[..., k:])
    else:
        rest = over_adjoint("lu", grad[..., k:, :], upper, True)
        for_upper = for_upper - adjoint(packed[..., k:, :]) @ rest
    inner = (adjoint(lower) @ for_lower.tril(-1)).tril(-1) + (for_upper.triu() @ adjoint(upper)).triu()
    square = over_adjoint("lu", substituted("lu", adjoint(lower), inner, True, True), upper, True)
    return [_rows(_core.concat([square, rest], -1 if wide else -2), _row_order("lu", packed, results[1]).argsort(-1))]


@op(A="x")
@precise
def lu(x: Tensor, pivot: bool = True, get_infos: bool = False, name: str | None = None) -> tuple[Tensor, ...]:
    """The factors L and U packed into one matrix, and the rows that were swapped in turn, counted from 1.

    With `get_infos`, a third result holds the position, from 1, of the first zero on U's diagonal, or 0 for none.
    """
    batch, rows, columns = matrices("lu", x)
    k = min(rows, columns)
    blanks = [(x.shape, x.dtype.label), ([*batch, k], "int32")]
    packed, pivots = compute("lu", kernels.lu if pivot else kernels.unpivoted_lu, [x], blanks, _lu_gradient)
    if not get_infos:
        return packed, pivots
    leading = ((diagonal_of(packed) == 0).cumsum(-1) == 0).sum(-1)
    return packed, pivots, ((leading + 1) % (k + 1)).astype("int32")


@op
@precise
def lu_unpack(
    x: Tensor, y: Tensor, unpack_ludata: bool = True, unpack_pivots: bool = True, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """From lu()'s two results, P, L and U, whose product is the matrix. Those that are not asked for are empty."""
    rows = matrices("lu_unpack", x)[1]
    permutation, lower, upper = (_core.empty([0], x.dtype, x._device) for _ in range(3))
    if unpack_pivots:
        positions = _core.generate("position", [rows, 1], "int64", x._device)
        permutation = (positions == _row_order("lu_unpack", x, y).unsqueeze(-2)).astype(x.dtype)
    if unpack_ludata:
        lower, upper = _triangles(x)
    return permutation, lower, upper


@op
@precise
def lu_solve(b: Tensor, lu: Tensor, pivots: Tensor, trans: str = "N", name: str | None = None) -> Tensor:
    """The solution of `a @ result = b`, from lu(a). `trans` "T" transposes `a`, and "C" conjugates it too."""
    if trans not in ("N", "T", "C"):
        raise ValueError(f"lu_solve: trans must be 'N', 'T' or 'C', not {trans!r}")
    squares("lu_solve", lu)
    lu, b, batch = system("lu_solve", lu, b)
    order = _row_order("lu_solve", lu, pivots)
    if trans == "N":
        return substituted(
            "lu_solve", lu, substituted("lu_solve", lu, _rows(in_batch(b, batch), order), False, True), True
        )
    lu = adjoint(lu) if trans == "C" else lu.mT
    return _rows(substituted("lu_solve", lu, substituted("lu_solve", lu, b, False), True, True), order.argsort(-1))
