"""The factorizations, on batches of NumPy's or CuPy's arrays.

On the CPU the core has most of them too, and common.py sends here only what needs SciPy's threads, or several steps.
NumPy loops over a batch in C, but computes float32 in float64. SciPy keeps float32, but takes one matrix a call. So
batches of small matrices go to NumPy, and large matrices to SciPy.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from paddle_dist import _core
from paddle_dist.tensor.lazy_numpy import np
from paddle_dist.tensor.library import is_cupy, scipy
from paddle_dist.tensor.linalg import series

# Elements of a matrix from which its arithmetic outweighs a call from Python. BLAS starts no threads below that.
_LARGE = 1024
# And from which threads repay their cost. They wait by spinning, so on shared cores they can be a hundred times slower.
THREADED = 1 << 18


class _NotFinite(Exception):
    pass


def run(call: str, kernel: Callable[..., Any], xp: Any, *arrays: Any) -> Any:
    """Runs a kernel on this process's share of the cores, and words its failures."""
    try:
        if is_cupy(xp):
            with importlib.import_module("cupyx").errstate(linalg="raise"):
                return kernel(xp, *arrays)
        for a in arrays:
            if _large(xp, a):
                size = sum(math.prod(each.shape[-2:]) for each in arrays)
                with _threads(_core.cpu_threads() if size >= THREADED else 1):
                    return kernel(xp, *arrays)
        return kernel(xp, *arrays)
    except _NotFinite:
        raise ValueError(f"{call}: the input holds NaN or infinity; find them with isfinite()") from None
    except np.linalg.LinAlgError:
        reason = FAILURES.get(getattr(kernel, "func", kernel), NO_CONVERGENCE)
        raise ValueError(f"{call}: for the input of shape {list(arrays[0].shape)}, {reason}") from None


@functools.cache
def _blas_libraries() -> list[Any]:
    scipy(np, "linalg")  # Only a library that is loaded can be found.
    controller = importlib.import_module("threadpoolctl").ThreadpoolController()
    return list(controller.select(user_api="blas").lib_controllers)


@contextlib.contextmanager
def _threads(share: int) -> Iterator[None]:
    greedy = [(blas, count) for blas in _blas_libraries() if (count := blas.num_threads) > share]
    for blas, _ in greedy:
        blas.set_num_threads(share)
    try:
        yield
    finally:
        for blas, count in greedy:
            blas.set_num_threads(count)


def _large(xp: Any, a: Any) -> bool:
    return a.size >= _LARGE and not is_cupy(xp) and math.prod(a.shape[-2:]) >= _LARGE


@functools.cache
def _lapack(name: str, kind: Any) -> Any:
    return scipy(np, "linalg").get_lapack_funcs(name, dtype=kind)


def _each(xp: Any, function: Callable[..., Any], *arrays: Any) -> list[Any]:
    """The results of `function` on each matrix, as batches."""
    if not (batch := arrays[0].shape[:-2]):
        return list(function(*arrays))
    results: list[Any] = []
    for at in np.ndindex(batch):
        parts = function(*(a[at] for a in arrays))
        results = results or [xp.empty(batch + part.shape, part.dtype) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result[at] = part
    return results


def _checked(*results: Any) -> Any:
    """What a LAPACK routine gave, less its status."""
    if results[-1]:
        raise np.linalg.LinAlgError
    return results[:-1]


def _finite(xp: Any, a: Any) -> Any:
    """LAPACK's iterations print, hang or return nonsense on anything else."""
    if not _all_finite(xp, a):
        raise _NotFinite
    return a


def _all_finite(xp: Any, a: Any) -> bool:
    return bool(xp.count_nonzero(xp.isfinite(a)) == a.size)  # Quicker to call than all().


def _many_small(xp: Any, a: Any) -> bool:
    """Whether a step for each row, on the whole batch, beats a call for each matrix."""
    return not _large(xp, a) and math.prod(a.shape[:-2]) > (1 if is_cupy(xp) else 16) * a.shape[-1]


def cholesky(xp: Any, a: Any) -> Any:
    if not _large(xp, a):
        return xp.linalg.cholesky(a)
    return _each(xp, lambda one: _checked(*_lapack("potrf", a.dtype)(one.T, lower=False)), a)[0].swapaxes(-1, -2)


def solve(xp: Any, a: Any, b: Any) -> Any:
    def single(one: Any, side: Any) -> Any:
        return _checked(*_lapack("getrs", a.dtype)(*_checked(*_lapack("getrf", a.dtype)(one)), side))

    return _each(xp, single, a, b)[0] if _large(xp, a) else xp.linalg.solve(a, b)


def inverse(xp: Any, a: Any) -> Any:
    if a.ndim == 2 and 0 < a.size < _LARGE and not is_cupy(xp):  # NumPy's checks take longer than the work.
        return _checked(*_lapack("gesv", a.dtype)(a, np.eye(len(a))))[2]
    if not _large(xp, a):
        return xp.linalg.inv(a)
    ones = xp.broadcast_to(xp.eye(a.shape[-1], dtype=a.dtype).T, a.shape)
    # LAPACK reads by columns, so the transposes spare two reordering copies.
    return solve(xp, a.swapaxes(-1, -2), ones).swapaxes(-1, -2)


def substitute(xp: Any, a: Any, b: Any, *, upper: bool, unit: bool) -> Any:
    """Solves triangular systems. A zero on the diagonal gives infinities."""
    if is_cupy(xp):
        return scipy(xp, "linalg").solve_triangular(a, b, lower=not upper, unit_diagonal=unit, check_finite=False)
    if not _many_small(xp, a):
        trsm = scipy(xp, "linalg").get_blas_funcs("trsm", dtype=a.dtype)
        return _each(xp, lambda one, side: [trsm(1, one.T, side.T, side=1, lower=upper, diag=unit).T], a, b)[0]
    return _batch_first(xp, _substitute_rows(_batch_last(xp, a), _batch_last(xp, b), upper, unit), b.shape)


# By whether the triangle is the upper, and whether its diagonal counts as ones.
SUBSTITUTES = {
    (upper, unit): functools.partial(substitute, upper=upper, unit=unit)
    for upper in (False, True)
    for unit in (False, True)
}


def _substitute_rows(a: Any, x: Any, upper: bool, unit: bool) -> Any:
    for row in reversed(range(len(x))) if upper else range(len(x)):
        rest = slice(row) if upper else slice(row + 1, None)
        if not unit:
            x[row] /= a[row, row]
        x[rest] -= a[rest, row, None] * x[row]
    return x


def _batch_last(xp: Any, a: Any) -> Any:
    """A copy of shape [rows, columns, batch], on which the innermost loops are long."""
    return xp.moveaxis(a.reshape(math.prod(a.shape[:-2]), *a.shape[-2:]), 0, -1).copy()


def _batch_first(xp: Any, a: Any, shape: tuple[int, ...]) -> Any:
    return xp.moveaxis(a, -1, 0).reshape(shape)


def lu(xp: Any, a: Any, *, pivot: bool = True) -> tuple[Any, Any]:
    """The packed factors, and the pivots counted from 1."""
    if not pivot or _many_small(xp, a):
        work = _batch_last(xp, a)
        pivots = _eliminate(xp, work, pivot).T.reshape(*a.shape[:-2], -1)
        packed = _batch_first(xp, work, a.shape)
    elif is_cupy(xp):
        with warnings.catch_warnings(action="ignore"):  # It warns of a singular matrix, which has factors too.
            packed, pivots = _each(xp, lambda one: scipy(xp, "linalg").lu_factor(one, check_finite=False), a)
    else:
        getrf = _lapack("getrf", a.dtype)
        packed, pivots = _each(xp, lambda one: getrf(one)[:2], a)
    return packed, pivots + 1


def unpivoted_lu(xp: Any, a: Any) -> tuple[Any, Any]:
    return lu(xp, a, pivot=False)


def _eliminate(xp: Any, work: Any, pivot: bool) -> Any:
    """Turns matrices whose batch is last into their packed factors, and gives the pivots."""
    _, columns, count = work.shape
    pivots = xp.empty((min(work.shape[:2]), count), "int32")
    flat, first_row = work.reshape(-1), xp.arange(columns * count).reshape(columns, count)
    for at, best in enumerate(pivots):
        best[...] = at
        if pivot and at + 1 < len(work):
            column = work[at:, at]
            sizes = abs(column.real) + abs(column.imag) if work.dtype.kind == "c" else abs(column)  # As LAPACK's.
            best += sizes.argmax(0)
            positions = first_row + best.astype("int64") * first_row.size
            chosen = flat.take(positions)
            flat[positions] = work[at].copy()
            work[at] = chosen
        below, head = work[at + 1 :, at], work[at, at]
        below /= xp.where(head == 0, 1, head) if pivot else head
        work[at + 1 :, at + 1 :] -= below[:, None] * work[at, at + 1 :]
    return pivots


def row_order(xp: Any, pivots: Any, *, call: str, rows: int) -> Any:
    """For each row of L U, the row of the matrix that it equals."""
    if ((pivots < 1) | (pivots > rows)).any():
        raise ValueError(f"{call}: the pivots must be from 1 to {rows}, as lu() gives them")
    swaps = pivots.reshape(math.prod(pivots.shape[:-1]), pivots.shape[-1]) - 1
    every, order = xp.arange(len(swaps)), xp.tile(xp.arange(rows), (len(swaps), 1))
    for at, other in enumerate(swaps.T):
        chosen = order[every, other]
        order[every, other] = order[:, at].copy()
        order[:, at] = chosen
    return order.reshape(*pivots.shape[:-1], rows)


def slogdet(xp: Any, a: Any) -> tuple[Any, Any]:
    if not _large(xp, a):
        return tuple(xp.linalg.slogdet(a))
    packed, pivots = lu(xp, a.swapaxes(-1, -2))
    diagonal = packed.diagonal(0, -2, -1).astype(xp.promote_types(a.dtype, "float64"))
    swaps = (pivots != xp.arange(1, a.shape[-1] + 1)).sum(-1)
    return xp.sign(diagonal).prod(-1) * (1 - swaps % 2 * 2), xp.log(abs(diagonal)).sum(-1)


def det(xp: Any, a: Any) -> Any:
    if not _large(xp, a):
        return xp.linalg.det(a)
    sign, logarithm = slogdet(xp, a)
    return sign * xp.exp(logarithm)


def cofactors(xp: Any, a: Any) -> Any:
    """Their conjugates, which are the determinant's gradient."""
    with contextlib.suppress(np.linalg.LinAlgError):
        volume = det(xp, a)[..., None, None]
        result = (volume * inverse(xp, a).swapaxes(-1, -2)).conj()
        if (xp.isfinite(result) & (volume != 0)).all():
            return result
    finite = xp.isfinite(a).all((-2, -1), keepdims=True)
    u, s, vh = svd(xp, xp.where(finite, a, 0))
    # The product of all singular values but one. They descend, so a zero before the last makes every product zero.
    others = s[..., :-1].prod(-1, keepdims=True) * xp.where(s > 0, s[..., -1:] / s, 1)
    phase = (det(xp, u) * det(xp, vh)).conj()[..., None, None]
    return xp.where(finite, phase * (u * others[..., None, :]) @ vh, math.nan)


def qr(xp: Any, a: Any, *, mode: str) -> Any:
    if not _large(xp, a):
        return xp.linalg.qr(a, mode)
    form = {"reduced": "economic", "complete": "full", "r": "raw"}[mode]
    first = int(mode == "r")
    results = _each(xp, lambda one: scipy(xp, "linalg").qr(one, mode=form, check_finite=False)[first:], a)
    return results[0] if first else results


def svd(xp: Any, a: Any, *, full: bool = False) -> Any:
    if not _large(xp, _finite(xp, a)):
        return xp.linalg.svd(a, full)
    return _each(xp, lambda one: scipy(xp, "linalg").svd(one, full, check_finite=False), a)


def svdvals(xp: Any, a: Any) -> Any:
    if not _large(xp, _finite(xp, a)):
        return xp.linalg.svd(a, compute_uv=False)
    return _each(xp, lambda one: [scipy(xp, "linalg").svdvals(one, check_finite=False)], a)[0]


def eigh(xp: Any, a: Any, *, vectors: bool) -> Any:
    """Reads the lower triangle."""
    if not _all_finite(xp, a):
        _finite(xp, xp.tril(a))
    if not _large(xp, a):
        return (xp.linalg.eigh if vectors else xp.linalg.eigvalsh)(a)
    solver = functools.partial(scipy(xp, "linalg").eigh, check_finite=False, driver="evd")
    return _each(xp, solver, a) if vectors else _each(xp, lambda one: [solver(one, eigvals_only=True)], a)[0]


def eig(xp: Any, a: Any, *, vectors: bool) -> Any:
    if not _large(xp, _finite(xp, a)):
        return (xp.linalg.eig if vectors else xp.linalg.eigvals)(a)

    def single(one: Any) -> list[Any]:
        found = scipy(xp, "linalg").eig(one, right=vectors, check_finite=False)
        return [part.astype(xp.promote_types(a.dtype, "complex64")) for part in (found if vectors else [found])]

    results = _each(xp, single, a)
    return results if vectors else results[0]


def pseudo_inverse(xp: Any, a: Any, bounds: Any = None, *, rcond: float, hermitian: bool) -> tuple[Any, Any]:
    """It, and the rank. `bounds`, with a last axis of one, stand for `rcond`."""
    if not a.size:
        return 0, 0
    if not (hermitian or is_cupy(xp)):
        with contextlib.suppress(np.linalg.LinAlgError):
            result = _of_full_rank(a)
            # This product is at least the ratio of the singular values, so if it is modest, none is to be dropped.
            ratio = math.sqrt((_squared_norms(a) * _squared_norms(result)).max())
            noise = max(a.shape[-2:]) * np.finfo(a.dtype).eps
            if ratio * max(rcond if bounds is None else bounds.max(), noise) < 0.1:
                return result, min(a.shape[-2:])
    if hermitian:
        s, u = eigh(xp, a, vectors=True)
        vh = _adjoint(u)
    else:
        u, s, vh = svd(xp, a)
    sizes = abs(s)
    dropped = sizes <= (rcond if bounds is None else bounds) * sizes.max(-1, keepdims=True)
    return (_adjoint(vh) * xp.where(dropped, 0, 1 / s)[..., None, :]) @ _adjoint(u), (~dropped).sum(-1)


def _adjoint(a: Any) -> Any:
    return a.swapaxes(-1, -2).conj()


def _squared_norms(a: Any) -> Any:
    return np.vecdot(a, a).real.sum(-1)


def _of_full_rank(a: Any) -> Any:
    """The pseudo-inverse if no singular value is near zero, at a small part of the cost of finding them."""
    rows, columns = a.shape[-2:]
    if rows == columns:
        return inverse(np, a)
    if rows < columns:
        return _adjoint(_of_full_rank(_adjoint(a)))
    q, r = qr(np, a, mode="reduced")
    return inverse(np, r) @ _adjoint(q)


def exponential(xp: Any, a: Any, *direction: Any) -> Any:
    """Or, given a direction, its derivative along that."""
    kind = a.dtype if _large(xp, a) else xp.promote_types(a.dtype, "float64")
    return series.exponential(xp, [a, *direction], kind)


_SINGULAR = "a matrix is singular, and has no inverse; pinv() and lstsq() take such matrices"
NO_CONVERGENCE = "the iteration did not converge; try float64"
FAILURES: dict[object, str] = {
    cholesky: "a matrix is not positive definite; if rounding made it so, add a little to its diagonal",
    inverse: _SINGULAR,
    solve: _SINGULAR,
}
