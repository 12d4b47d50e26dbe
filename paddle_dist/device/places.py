"""Places, and the default device. Inside the package a device is an integer: -1 for the CPU, or a GPU's index."""

import os
import re
import warnings
from typing import TypeAlias

from paddle_dist import _core

CPU = -1


class Place:
    """Where a tensor's memory is."""

    def __init__(self, device: int = CPU) -> None:
        self._device = device

    def is_cpu_place(self) -> bool:
        return self._device == CPU

    def is_gpu_place(self) -> bool:
        return self._device != CPU

    def gpu_device_id(self) -> int:
        if self._device == CPU:
            raise ValueError("gpu_device_id: this place is the CPU")
        return self._device

    get_device_id = gpu_device_id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and other._device == self._device

    def __hash__(self) -> int:
        return hash(self._device)

    def __repr__(self) -> str:
        return f"Place({name_of(self._device)})"


class CPUPlace(Place):
    def __init__(self) -> None:
        super().__init__(CPU)


class CUDAPlace(Place):
    def __init__(self, id: int) -> None:
        super().__init__(_existing_gpu(id))


PlaceLike: TypeAlias = Place | str | int | None

_default: int | None = None


def name_of(device: int) -> str:
    return "cpu" if device == CPU else f"gpu:{device}"


def place_of(device: int) -> Place:
    return CPUPlace() if device == CPU else CUDAPlace(device)


def is_compiled_with_cuda() -> bool:
    """Whether there is a GPU that can be used: a card, its driver, and the libraries of the `cuda` extra."""
    return _core.gpu_count() > 0 and _core.cuda_info()["cuda"] is not None


def _existing_gpu(index: int) -> int:
    count = _core.gpu_count()
    if not 0 <= index < count:
        raise ValueError(f"there is no gpu:{index}: this process sees {count} GPU{'s' * (count != 1)}")
    return index


def _own_gpu() -> int:
    """The card that the launcher gave this rank."""
    return _existing_gpu(int(os.environ.get("FLAGS_selected_gpus", "0").split(",")[0]))  # noqa: SIM112


def current() -> int:
    """Where new tensors go: what set_device() chose, else this rank's GPU if there is one, else the CPU."""
    global _default
    if _default is None:
        _default = _own_gpu() if is_compiled_with_cuda() else CPU
        if _default == CPU and _core.gpu_count():
            warnings.warn(
                "There is a GPU, but NVIDIA's libraries were not found, so tensors go to the CPU. Install paddle-dist "
                "with its `cuda` extra, or call set_device('cpu').",
                stacklevel=2,
            )
    return _default


def resolve(place: PlaceLike) -> int:
    """The device meant by a Place, 'cpu', 'gpu', 'gpu:N', a GPU's index, or None for the default."""
    if place is None:
        return current()
    if isinstance(place, Place):
        return place._device
    if isinstance(place, int):
        return _existing_gpu(place)
    if place == "cpu":
        return CPU
    match = re.fullmatch(r"(?:gpu|cuda)(?::(\d+))?", place) if isinstance(place, str) else None
    if not match:
        raise ValueError(f"{place!r} is not a device; use 'cpu', 'gpu' or 'gpu:N'")
    return _existing_gpu(int(match[1])) if match[1] else _own_gpu()


def set_device(device: PlaceLike) -> Place:
    """Chooses where new tensors go. 'gpu' is this rank's own card."""
    global _default
    _default = resolve(device)
    return place_of(_default)


def get_device() -> str:
    """The default device, as 'cpu' or 'gpu:N'."""
    return name_of(current())


def synchronize(device: PlaceLike = None) -> None:
    """Waits until the device has done all the work queued on it."""
    _core.synchronize(resolve(device))
