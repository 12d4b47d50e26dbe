"""Ops that NumPy computes on the CPU and CuPy on a GPU, in our memory and on our stream."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from paddle_dist import _core
from paddle_dist.device.places import CPU
from paddle_dist.tensor.creation import shape_only
from paddle_dist.tensor.dtypes import DTypeLike
from paddle_dist.tensor.lazy_numpy import np

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor


def compute(
    call: str, x: Tensor, shape: Sequence[int], dtype: DTypeLike, kernel: Callable[[Any, Any, Any], object]
) -> Tensor:
    """A new tensor, with no history, that `kernel(xp, input, output)` fills. It can be recorded, and be shape-only.

    `xp` is NumPy or CuPy. Neither has bfloat16, so the caller casts that.
    """
    x = _core.contiguous(x.detach())
    with shape_only() if x._shape_only else contextlib.nullcontext():
        result = _core.empty(shape, dtype, x._device)

    def run() -> None:
        with _on_cpu() if x._device == CPU else _on_gpu(call, x._device) as (xp, view):
            kernel(xp, view(x), view(result))

    if result.size:
        _core.host_call(call, run, [x], [result])
    return result


_Library = tuple[Any, Callable[["Tensor"], Any]]


@contextlib.contextmanager
def _on_cpu() -> Iterator[_Library]:
    # Not through DLPack, which would mark the memory as shared for good.
    def view(x: Tensor) -> Any:
        layout = {"data": (_core.data_ptr(x), False), "shape": tuple(x.shape), "typestr": np.dtype(x.dtype.label).str}
        return np.asarray(SimpleNamespace(__array_interface__=layout | {"version": 3}))

    with np.errstate(all="ignore"):
        yield np, view


@contextlib.contextmanager
def _on_gpu(call: str, device: int) -> Iterator[_Library]:
    try:
        import cupy
    except ImportError as error:
        raise ImportError(f"{call} on a GPU needs CuPy ({error}); install the `cuda` extra.") from error

    def pointer(x: Tensor) -> Any:
        memory = cupy.cuda.UnownedMemory(_core.data_ptr(x), x.size * x.dtype.itemsize, x, device)
        return cupy.cuda.MemoryPointer(memory, 0)

    def allocate(size: int) -> Any:
        return pointer(_core.empty([max(size, 1)], "uint8", device))

    ours = SimpleNamespace(__cuda_stream__=lambda: (0, _core.stream(device)))
    with cupy.cuda.Device(device), cupy.cuda.Stream.from_external(ours), cupy.cuda.using_allocator(allocate):
        yield cupy, lambda x: cupy.ndarray(tuple(x.shape), x.dtype.label, pointer(x))
