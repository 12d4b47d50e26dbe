"""The three Fourier transforms that all others are made of. The gradient of each is one of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from paddle_dist import _core
from paddle_dist.tensor import library
from paddle_dist.tensor.arguments import Integers, axis_in, checked, integers
from paddle_dist.tensor.dtypes import dtype
from paddle_dist.tensor.lazy_numpy import np

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor

# The name under which the other direction has the same scale.
_OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
# The power of the length that scales the forward transform, and the inverse.
_POWERS = {"backward": (0, -1), "ortho": (-0.5, -0.5), "forward": (-1, 0)}
# Elements from which threads, and sparing a copy, repay their cost.
_LARGE = 1 << 15
# Multiplications that take about as long as a call to SciPy does.
_PRODUCTS = 1 << 17
# CuPy keeps 16 plans, each with a work area of about its input's size, which empty_cache() cannot give back.
_PLAN_BYTES = 1 << 30
# The real and the complex dtype of each one's precision.
_KINDS = {kind: pair for pair in ((dtype.FLOAT32, dtype.COMPLEX64), (dtype.FLOAT64, dtype.COMPLEX128)) for kind in pair}


def resized(x: Tensor, axis: int, size: int) -> Tensor:
    """Cut, or padded with zeros, at the end of an axis."""
    shape = x.shape
    if size <= shape[axis]:
        return x if size == shape[axis] else x.narrow(axis, 0, size)
    shape[axis] = size - shape[axis]
    return _core.concat([x, _core.full(shape, 0, x.dtype, x._device)], axis)


def _prepared(
    call: str, x: Tensor, s: Integers | None, axes: Integers | None, norm: str, halved: bool = False
) -> tuple[Tensor, list[int], list[int]]:
    """The input at the signal's size, in 32 bits or more; the axes; and the signal's length along each."""
    shape = checked(call, x).shape
    if norm not in _OPPOSITE:
        raise ValueError(f"{call}: norm={norm!r} must be 'backward', 'ortho' or 'forward'")
    if s is None and type(axes) is int and x.dtype in _KINDS:  # The usual call, in fewer steps.
        axis = axis_in(call, axes, len(shape))
        if (size := 2 * (shape[axis] - 1) if halved else shape[axis]) > 0:
            return x, [axis], [size]
    given = None if s is None else integers(s)
    named = range(-len(shape if given is None else given), 0) if axes is None else integers(axes)
    chosen, sizes = [], []
    for each in named:
        chosen.append(axis := axis_in(call, each, len(shape)))
        sizes.append(shape[axis])
    if len(chosen) != 1 and (not chosen or len(set(chosen)) < len(chosen)):
        raise ValueError(f"{call}: it needs one or more different axes of shape {shape}, and got {list(named)}")
    if given is not None:
        sizes = given
    elif halved:
        sizes[-1] = 2 * (sizes[-1] - 1)
    if len(sizes) != len(chosen) or min(sizes) < 1:
        raise ValueError(f"{call}: the lengths {sizes} must be 1 or more, and one for each of the axes {list(named)}")
    if x.dtype not in _KINDS:
        x = x.astype("float32")
    if given is not None:
        for axis, size in zip(chosen, sizes, strict=True):
            x = resized(x, axis, size // 2 + 1 if halved and axis == chosen[-1] else size)
    return x, chosen, sizes


def _is_short(x: Tensor, sizes: list[int]) -> bool:
    """Whether a product with the transform's matrix is quicker than SciPy. Its cost grows with the length."""
    longest = max(sizes)
    return x._device < 0 and (longest <= 32 or (longest <= 128 and x.size * longest <= _PRODUCTS))


def _by_matrices(call: str, function: str, x: Tensor, axes: list[int], sizes: list[int], norm: str) -> Tensor:
    inverse = function[0] == "i"
    power, last = _POWERS[norm][inverse], len(axes) - 1
    # Real values come in before the other axes are done, and go out after them.
    for at in range(last + 1) if function == "irfftn" else range(last, -1, -1):
        kind = function if at == last else "ifftn" if inverse else "fftn"
        x = _core.short_fourier(call, kind, x, axes[at], sizes[at], sizes[at] ** power)
    return x


def _by_scipy(fft: Any, function: str, values: Any, out: Any, axes: Sequence[int], norm: str) -> Any:
    """An axis at a time, which takes less checking than fftn(), and after the first in place. It may give `out`."""
    workers = _core.cpu_threads() if values.size > _LARGE else None
    step, (*others, last) = fft.ifft if function[0] == "i" else fft.fft, axes
    if function == "irfftn":
        for axis in others:
            values = step(values, None, axis, norm, axis != others[0], workers)
        return fft.irfft(values, out.shape[last], last, norm, False, workers)
    if function == "rfftn":
        values = fft.rfft(values, None, last, norm, False, workers)
    elif not workers or values.dtype.kind == "c":
        values = step(values, None, last, norm, False, workers)
    elif others:  # It uses a real signal's symmetry along all axes.
        return getattr(fft, function)(values, None, axes, norm, False, workers)
    else:
        half = (fft.ihfft if function == "ifftn" else fft.rfft)(values, None, last, norm, False, workers)
        half, whole = half.swapaxes(0, last), out.swapaxes(0, last)
        whole[: len(half)] = half
        np.conjugate(half[len(whole) - len(half) : 0 : -1], whole[len(half) :])
        values = out
    for axis in others:
        values = step(values, None, axis, norm, True, workers)
    return values


def _by_cufft(fft: Any, function: str, values: Any, sizes: tuple[int, ...], axes: tuple[int, ...], norm: str) -> Any:
    if function != "irfftn":
        # cuFFT reads real values in pairs, and a slice of a tensor can start in the middle of one.
        split = function == "rfftn" and values.data.ptr % (2 * values.itemsize)
        return getattr(fft, function)(values.copy() if split else values, sizes, axes, norm)
    # Its result is undefined unless the spectrum is that of a real signal, where SciPy ignores what does not fit one.
    values = fft.ifftn(values, sizes[:-1], axes[:-1], norm) if len(axes) > 1 else values.copy()
    imaginary = values.swapaxes(0, axes[-1]).imag
    imaginary[0] = 0
    if sizes[-1] % 2 == 0:
        imaginary[-1] = 0
    return fft.irfft(values, sizes[-1], axes[-1], norm, overwrite_x=True)


def _kernel(function: str, axes: list[int], sizes: list[int], norm: str, xp: Any, values: Any, out: Any) -> None:
    fft = library.scipy(xp, "fft")
    if not library.is_cupy(xp):
        out[...] = _by_scipy(fft, function, values, out, axes, norm)  # NumPy does not copy an array onto itself.
        return
    out[...] = _by_cufft(fft, function, values, tuple(sizes), tuple(axes), norm)
    if (plans := xp.fft.config.get_plan_cache()).get_curr_memsize() > _PLAN_BYTES:
        plans.clear()


def _transform(
    call: str,
    function: str,
    x: Tensor,
    axes: list[int],
    sizes: list[int],
    norm: str,
    gradient: Callable[[Tensor], Tensor],
) -> Tensor:
    if _is_short(x, sizes):
        return _by_matrices(call, function, x, axes, sizes, norm)
    shape = x.shape
    shape[axes[-1]] = sizes[-1] // 2 + 1 if function == "rfftn" else sizes[-1]
    blanks = [(shape, _KINDS[x.dtype][function != "irfftn"])]
    kernel = functools.partial(_kernel, function, axes, sizes, norm)
    return library.compute(call, kernel, [x], blanks, lambda g, *_: [gradient(g[0])], fills=True, saves=False)[0]


def _mirrored_times(spectrum: Tensor, axis: int, size: int, factor: float) -> Tensor:
    """Scales the frequencies that also stand for their mirror images, which are all but zero and the highest."""
    shape = [size // 2 + 1, *[1] * (spectrum.ndim - 1 - axis)]
    weights = _core.full(shape, 1, _KINDS[spectrum.dtype][0], spectrum._device)
    weights[1 : (size + 1) // 2] = factor
    return spectrum * weights


def complex_transform(
    call: str, x: Tensor, s: Integers | None, axes: Integers | None, norm: str, inverse: bool
) -> Tensor:
    x, chosen, sizes = _prepared(call, x, s, axes, norm)
    is_complex = x.dtype.is_complex

    def gradient(grad: Tensor) -> Tensor:
        result = complex_transform(call, grad, None, chosen, _OPPOSITE[norm], not inverse)
        return result if is_complex else result.real()

    return _transform(call, "ifftn" if inverse else "fftn", x, chosen, sizes, norm, gradient)


def from_real(call: str, x: Tensor, s: Integers | None, axes: Integers | None, norm: str, hermitian: bool) -> Tensor:
    x, chosen, sizes = _prepared(call, x, s, axes, norm)
    if x.dtype.is_complex:
        raise TypeError(f"{call}: it needs real values, and got {x.dtype.label}; take their real(), or use fft()")
    if hermitian:
        return _core.conj(from_real(call, x, None, chosen, _OPPOSITE[norm], False))

    def gradient(grad: Tensor) -> Tensor:
        return to_real(call, _mirrored_times(grad, chosen[-1], sizes[-1], 0.5), sizes, chosen, _OPPOSITE[norm], False)

    return _transform(call, "rfftn", x, chosen, sizes, norm, gradient)


def to_real(call: str, x: Tensor, s: Integers | None, axes: Integers | None, norm: str, hermitian: bool) -> Tensor:
    x, chosen, sizes = _prepared(call, x, s, axes, norm, halved=True)
    if not x.dtype.is_complex:
        x = x.astype(_KINDS[x.dtype][1])
    if hermitian:
        x, norm = _core.conj(x), _OPPOSITE[norm]

    def gradient(grad: Tensor) -> Tensor:
        return _mirrored_times(from_real(call, grad, None, chosen, _OPPOSITE[norm], False), chosen[-1], sizes[-1], 2)

    return _transform(call, "irfftn", x, chosen, sizes, norm, gradient)
