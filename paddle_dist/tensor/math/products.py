"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from paddle_dist import _core
from paddle_dist.tensor.arguments import axis_in, integers, is_tensor, named, written
from paddle_dist.tensor.contraction import contract
from paddle_dist.tensor.forms import in_place, op

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor

__all__ = [
    "addmm", "addmm_", "baddbmm", "baddbmm_", "bmm", "dot", "ger", "inner", "kron", "matmul", "mm", "mv", "outer",
    "tensordot", "vecdot",
]  # fmt: skip


@op
def matmul(
    x: Tensor,
    y: Tensor,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The matrix product over the last two axes, with the others broadcast. Vectors are taken too."""
    result = _core.matmul(x, y, transpose_x, transpose_y)
    return result if out is None else written(result, out)


@op
def mm(input: Tensor, mat2: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """matmul(), with no transposition."""
    return written(named("mm", _core.matmul, input, mat2), out)


@op(mat2="y")
def bmm(x: Tensor, y: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The products of two equally long batches of matrices."""
    left, right = x.shape, y.shape
    if not (len(left) == len(right) == 3 and left[0] == right[0] and left[2] == right[1]):
        raise ValueError(f"bmm: it needs shapes [b, m, k] and [b, k, n], and got {left} and {right}")
    return written(_core.matmul(x, y), out)


@op
def mv(x: Tensor, vec: Tensor, name: str | None = None) -> Tensor:
    """The product of a matrix and a vector."""
    if x.ndim != 2 or vec.shape != x.shape[1:]:
        raise ValueError(f"mv: it needs shapes [m, n] and [n], and got {x.shape} and {vec.shape}")
    return _core.matmul(x, vec)


def _sum_of_products(x: Tensor, y: Tensor, axis: int) -> Tensor:
    products = _core.multiply(x, y)
    return _core.reduce("sum", products, [axis], False, products.dtype)


@op(fused=True, tensor="y")
def dot(x: Tensor, y: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The sum of the products of two vectors, or of each pair of rows. Nothing is conjugated."""
    if x.ndim not in (1, 2) or x.shape != y.shape:
        raise ValueError(f"dot: it needs two vectors, or two matrices of one shape, and got {x.shape} and {y.shape}")
    return written(_sum_of_products(x, y, -1), out)


@op(fused=True)
def vecdot(x: Tensor, y: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """The sum of conj(x) * y along an axis of their broadcast shape."""
    return named("vecdot", _sum_of_products, _core.conj(x) if x.dtype.is_complex else x, y, axis)


@op
def inner(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The dot product of each vector along x's last axis with each along y's. A single number just multiplies."""
    if x.ndim and y.ndim and x.shape[-1] == y.shape[-1]:
        return _contracted("inner", x, y, [-1], [-1])
    if 1 not in (x.size, y.size):
        raise ValueError(f"inner: the last axes of shapes {x.shape} and {y.shape} differ")
    return x * y


@op(vec2="y")
def outer(x: Tensor, y: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The matrix of each element of `x` times each of `y`. Both are flattened first."""
    return written(_core.reshape(x, [x.size, 1]) * _core.reshape(y, [y.size]), out)


ger = outer


@op
def kron(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The Kronecker product: a block for each element of `x`, which is that element times `y`."""
    left, right = [1] * (y.ndim - x.ndim) + x.shape, [1] * (x.ndim - y.ndim) + y.shape
    first, second, shape = [], [], []
    for a, b in zip(left, right, strict=True):
        # Axes of size one are left out, so that twice as many axes still fit in a tensor.
        apart = a != 1 and b != 1
        first += [a, 1] if apart else [a]
        second += [1, b] if apart else [b]
        shape.append(a * b)
    return _core.reshape(_core.reshape(x, first) * _core.reshape(y, second), shape)


def _added(call: str, input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    term = named(call, _core.broadcast_to, input, product.shape).astype(product.dtype)
    if product.dtype.is_integer:
        if beta % 1 or alpha % 1:
            raise ValueError(f"{call}: beta={beta} and alpha={alpha} must be whole numbers for integer tensors")
        beta, alpha = int(beta), int(alpha)
    if beta == 0:  # As in BLAS, a NaN in the input is then not passed on.
        term = _core.where(_core.full([], False, "bool", term._device), term, 0)
    return _core.muladd(product, alpha, term if beta in (0, 1) else term * beta)


@op(mat1="x", mat2="y")
def addmm(
    input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0, name: str | None = None
) -> Tensor:
    """beta * input + alpha * (x @ y), for two matrices."""
    if not x.ndim == y.ndim == 2:
        raise ValueError(f"addmm: it needs two matrices, and got shapes {x.shape} and {y.shape}")
    return _added("addmm", input, named("addmm", _core.matmul, x, y), beta, alpha)


@op(batch1="x", batch2="y")
def baddbmm(
    input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0, name: str | None = None
) -> Tensor:
    """beta * input + alpha * bmm(x, y)."""
    return _added("baddbmm", input, named("baddbmm", bmm, x, y), beta, alpha)


addmm_ = in_place(addmm)
baddbmm_ = in_place(baddbmm)


@op(dims="axes")
def tensordot(x: Tensor, y: Tensor, axes: Any = 2, name: str | None = None) -> Tensor:
    """The sums of products over pairs of axes. The result has x's other axes, and then y's.

    `axes` is a count, for x's last axes and y's first; one list, for the same axes of both; or a list for each, of
    which the shorter goes on as the longer does. An axis of size one is broadcast.
    """
    axes = axes.tolist() if is_tensor(axes) else axes
    if not isinstance(axes, Sequence):
        if not 0 <= (count := operator.index(axes)) <= min(x.ndim, y.ndim):
            raise ValueError(f"tensordot: it cannot sum over {count} axes of shapes {x.shape} and {y.shape}")
        return _contracted("tensordot", x, y, range(-count, 0), range(count))
    if not axes or not (isinstance(axes[0], Sequence) or getattr(axes[0], "ndim", None)):
        axes = [axes]
    left, right = integers(axes[0]), integers(axes[1]) if len(axes) > 1 else []
    return _contracted("tensordot", x, y, left + right[len(left) :], right + left[len(right) :])


def _contracted(call: str, x: Tensor, y: Tensor, left: Sequence[int], right: Sequence[int]) -> Tensor:
    left, right = [axis_in(call, at, x.ndim) for at in left], [axis_in(call, at, y.ndim) for at in right]
    if len(set(left)) < len(left) or len(set(right)) < len(right):
        raise ValueError(f"{call}: the axes {left} and {right} name one twice")
    shared = dict(zip(right, left, strict=True))
    labels = tuple(range(x.ndim)), tuple(shared.get(at, x.ndim + at) for at in range(y.ndim))
    return contract(call, [x, y], labels, tuple(label for each in labels for label in each if label not in left))
