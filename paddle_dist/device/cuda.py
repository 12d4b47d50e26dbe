"""GPUs and their memory."""

from paddle_dist import _core
from paddle_dist.device.places import CPU, PlaceLike, current, resolve


def _gpu(device: PlaceLike) -> int:
    index = resolve("gpu" if device is None and current() == CPU else device)
    if index == CPU:
        raise ValueError(f"{device!r} is not a GPU")
    return index


def device_count() -> int:
    """How many GPUs this process sees."""
    return _core.gpu_count()


def synchronize(device: PlaceLike = None) -> None:
    """Waits until the GPU has done all the work queued on it."""
    _core.synchronize(_gpu(device))


def memory_allocated(device: PlaceLike = None) -> int:
    """The bytes that tensors hold now."""
    return _core.memory_stats(_gpu(device))["allocated"]


def max_memory_allocated(device: PlaceLike = None) -> int:
    """The most bytes that tensors have held at once."""
    return _core.memory_stats(_gpu(device))["peak_allocated"]


def memory_reserved(device: PlaceLike = None) -> int:
    """The bytes taken from the driver, the cache included."""
    return _core.memory_stats(_gpu(device))["reserved"]


def max_memory_reserved(device: PlaceLike = None) -> int:
    """The most bytes that have been taken from the driver at once."""
    return _core.memory_stats(_gpu(device))["peak_reserved"]


def reset_max_memory_allocated(device: PlaceLike = None) -> None:
    """Starts both peaks again from the present figures."""
    _core.reset_peak_memory(_gpu(device))


def empty_cache() -> None:
    """Gives cached memory back to the driver. It does nothing without a GPU."""
    if device_count():
        _core.empty_cache(_gpu(None))
