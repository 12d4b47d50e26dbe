"""What the functions on matrices share: their checks, their precision, and the way to a kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

from paddle_dist import _core
from paddle_dist.tensor import library
from paddle_dist.tensor.arguments import checked, common_shape, is_tensor
from paddle_dist.tensor.dtypes import dtype
from paddle_dist.tensor.forms import Function
from paddle_dist.tensor.linalg import kernels
from paddle_dist.tensor.widths import real_kind

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor

NARROW = (dtype.FLOAT16, dtype.BFLOAT16)
_WIDE = (dtype.FLOAT32, dtype.FLOAT64)
# The kernels that the core has for the CPU, by its names.
_IN_CORE: dict[object, str] = {
    kernels.cholesky: "cholesky",
    kernels.cofactors: "cofactors",
    kernels.det: "det",
    kernels.eigh: "eigh",
    kernels.inverse: "solve",
    kernels.lu: "lu",
    kernels.qr: "qr",
    kernels.slogdet: "det",
    kernels.solve: "solve",
    kernels.svd: "svd",
    kernels.svdvals: "svd",
    kernels.SUBSTITUTES[False, False]: "lower",
    kernels.SUBSTITUTES[True, False]: "upper",
    kernels.SUBSTITUTES[False, True]: "unit_lower",
    kernels.SUBSTITUTES[True, True]: "unit_upper",
}
# Elements of a matrix from which LAPACK's work space may not fit its 32-bit integers, as SciPy knows to check.
_HUGE = 1 << 28


def precise(function: Function) -> Function:
    """Runs `function` with autocast off. 16-bit tensors reach it as float32, and its results are rounded once."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        before = _core.set_autocast(None)
        try:
            for x in (*args, *kwargs.values()) if kwargs else args:
                if isinstance(x, _core.TensorBase) and x.dtype in NARROW:
                    return _widened(function, args, kwargs)
            return function(*args, **kwargs)
        finally:
            _core.set_autocast(before)

    return cast(Function, call)


def _widened(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    keywords = {key: x if key == "out" else _recast(x, NARROW, dtype.FLOAT32) for key, x in kwargs.items()}
    result = function(*_recast(args, NARROW, dtype.FLOAT32), **keywords)
    kinds = {x.dtype for x in (*args, *kwargs.values()) if is_tensor(x) and x.dtype.is_floating_point}
    mixed = len(kinds) > 1 or kwargs.get("out") is not None
    return result if mixed else _recast(result, [dtype.FLOAT32], kinds.pop())


def _recast(value: Any, old: Sequence[dtype], new: dtype) -> Any:
    if type(value) is tuple:
        return tuple(_recast(each, old, new) for each in value)
    return _core.cast(value, new) if is_tensor(value) and value.dtype in old else value


def compute(
    call: str,
    kernel: Callable[..., Any],
    inputs: Sequence[Tensor],
    blanks: Sequence[library.Blank],
    gradient: library.Gradient | None = None,
) -> list[Tensor]:
    """library.compute(), for the functions of `kernels`. The core takes those that it does better."""
    kind = _IN_CORE.get(kernel) or _IN_CORE.get(getattr(kernel, "func", None))
    if kind is None or not _suits_core(kind, inputs[0]):
        return library.compute(call, functools.partial(kernels.run, call, kernel), inputs, blanks, gradient)
    results = _core.factorize(call, kind, inputs, blanks, kernels.FAILURES.get(kernel, kernels.NO_CONVERGENCE))
    if gradient and (needs_grad(inputs[0]) or needs_grad(inputs[-1])):
        return library.with_history(call, gradient, list(inputs), results)
    return results


def _suits_core(kind: str, x: Tensor) -> bool:
    size = x.size
    if x._device >= 0 or not size or x.dtype in NARROW:
        return False
    if kind == "cofactors":
        return x.shape[-1] <= _core.lane_rows and not x.dtype.is_complex
    if size < kernels.THREADED:
        return True
    # But for QR, the core gives each matrix one thread.
    each = x.shape[-1] * x.shape[-2]
    shared = size >= each * _core.cpu_threads() or (kind == "qr" and not x.dtype.is_complex)
    return each < kernels.THREADED or (shared and each < _HUGE)


def check_inexact(call: str, x: Tensor) -> None:
    kind = checked(call, x).dtype
    if not (kind.is_floating_point or kind.is_complex) or kind.only_stores:
        raise TypeError(f"{call}: it needs floats or complex numbers, and got {x.dtype.label}; use astype('float32')")


def matrices(call: str, x: Tensor) -> tuple[list[int], int, int]:
    """The shape of the batch, and the numbers of rows and columns."""
    if not isinstance(x, _core.TensorBase) or x.dtype not in _WIDE:
        check_inexact(call, x)
    if x.ndim < 2:
        raise ValueError(f"{call}: it needs a matrix or a batch of them, and got shape {x.shape}")
    *batch, rows, columns = x.shape
    return batch, rows, columns


def squares(call: str, x: Tensor) -> tuple[list[int], int]:
    """The shape of the batch, and the size of the matrices."""
    batch, rows, columns = matrices(call, x)
    if rows != columns:
        raise ValueError(f"{call}: the matrices must be square, and got shape {x.shape}")
    return batch, rows


def system(call: str, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, list[int]]:
    """The two sides of `a @ x = b` in one dtype, and the batch that they broadcast to."""
    (first, rows, _), (second, given, _) = matrices(call, a), matrices(call, b)
    if rows != given:
        raise ValueError(f"{call}: matrices of shape {a.shape} do not fit a right-hand side of shape {b.shape}")
    return *alike(a, b), first if first == second else common_shape(call, [first, second])


def alike(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Both in the wider of their dtypes."""
    if a.dtype is b.dtype:
        return a, b
    kind = dtype.FLOAT64 if dtype.FLOAT64 in (real_dtype(a), real_dtype(b)) else dtype.FLOAT32
    kind = complex_dtype(kind) if a.dtype.is_complex or b.dtype.is_complex else kind
    return a.astype(kind), b.astype(kind)


def in_batch(x: Tensor, batch: list[int]) -> Tensor:
    return x if x.shape[:-2] == batch else _core.broadcast_to(x, [*batch, *x.shape[-2:]])


def real_dtype(x: Tensor) -> dtype:
    return real_kind(x.dtype)


def complex_dtype(real: dtype) -> dtype:
    return dtype.COMPLEX128 if real is dtype.FLOAT64 else dtype.COMPLEX64


def epsilon(x: Tensor) -> float:
    return 2.0**-52 if real_dtype(x) is dtype.FLOAT64 else 2.0**-23


def needs_grad(x: Tensor) -> bool:
    return not x.stop_gradient and _core.is_grad_enabled()


def conjugate(x: Tensor) -> Tensor:
    return _core.conj(x) if x.dtype.is_complex else x


def adjoint(x: Tensor) -> Tensor:
    return conjugate(_core.swap_axes(x, -1, -2))


def diagonal_of(x: Tensor) -> Tensor:
    return _core.diagonal(x, 0, -2, -1)


def identity(like: Tensor, rows: int, columns: int | None = None) -> Tensor:
    result = _core.full([rows, rows if columns is None else columns], 0, like.dtype, like._device)
    _core.assign(diagonal_of(result), 1)
    return result


def nonzero(x: Tensor) -> Tensor:
    """A divisor: `x` with ones for its zeros."""
    return _core.where(x == 0, 1.0, x)
