"""Devices: choosing one, waiting for it, and asking about its memory."""

from paddle_dist.device import cuda
from paddle_dist.device.flags import get_flags, set_flags
from paddle_dist.device.places import (
    CPUPlace,
    CUDAPlace,
    Place,
    PlaceLike,
    current,
    get_device,
    is_compiled_with_cuda,
    resolve,
    set_device,
    synchronize,
)
from paddle_dist.version import get_cudnn_version

__all__ = [
    "CPUPlace", "CUDAPlace", "Place", "PlaceLike", "cuda", "current", "get_cudnn_version", "get_device",
    "get_flags", "is_compiled_with_cuda", "resolve", "set_device", "set_flags", "synchronize",
]  # fmt: skip
