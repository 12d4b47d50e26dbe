"""This build's version, and those of the libraries that it finds.

Libraries are looked for on first use. One that is absent reads as it does in Paddle, most often as "False".
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from paddle_dist import _build_info

__all__ = [
    "cuda",
    "cuda_archs",
    "cudnn",
    "hip",
    "mpi",
    "nccl",
    "show",
    "tensorrt",
    "xpu",
    "xpu_xccl",
    "xpu_xhpc",
    "xpu_xre",
]


def _number(text: str) -> str:
    return text[: len(text) - len(text.lstrip("0123456789"))] or "0"


full_version = _build_info.version
major, minor, patch = map(_number, full_version.split(".")[:3])
rc = _number(full_version.partition("rc")[2])
commit = _build_info.commit
is_tagged = _build_info.is_tagged

# What Paddle can be built with, and paddle_dist never is.
hip = hip_version = None
cinn_version = xpu_xccl_version = xpu_xhpc_version = xpu_xre_version = "False"
tensorrt_version = "None"
with_hml = ""
with_mkl = with_pip_tensorrt = "OFF"

with_pip_cuda_libraries = "ON"  # NVIDIA's wheels supply them


class CudaVersion(str):
    """A string that can also be called, since Paddle's users write both `cuda` and `cuda()`."""

    def __call__(self) -> str:
        return str(self)


@functools.cache
def _cuda_info() -> dict[str, Any]:
    from paddle_dist import _core

    return dict(_core.cuda_info())


def _cuda() -> str:
    return _cuda_info()["cuda"] or "False"


def cudnn() -> str:
    """The version of the cuDNN that was found, such as "9.19.0", or "False"."""
    return _cuda_info()["cudnn"] or "False"


def get_cudnn_version() -> int | None:
    """cuDNN's own number for the version that was found, such as 91900 for 9.19.0, or None."""
    if not _cuda_info()["cudnn"]:
        return None
    big, middle, small = map(int, cudnn().split("."))
    return big * 10000 + middle * 100 + small


def cuda_archs() -> list[int]:
    """The GPU architectures that kernels can be compiled for, such as 90."""
    return list(_cuda_info()["archs"])


@functools.cache
def nccl() -> str:
    """NCCL's own number for the version that CuPy loads, such as "22809" for 2.28.9, or "0"."""
    try:
        from cupy.cuda.nccl import get_version
    except ImportError:
        return "0"
    return str(get_version())


@functools.cache
def mpi() -> str:
    """The MPI library that mpi4py loads, such as "MPICH 5.0.2", or "False"."""
    import subprocess

    # In another process, because the first import of mpi4py.MPI settles for good whether MPI is initialised.
    ask = (
        "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; "
        "name, version = MPI.get_vendor(); print(name, '.'.join(map(str, version)))"
    )
    answer = subprocess.run([sys.executable, "-Pc", ask], capture_output=True, text=True)
    return answer.stdout.strip() if answer.returncode == 0 else "False"


def _always(value: str) -> Callable[[], str]:
    return lambda: value


cinn = _always(cinn_version)
hml = _always(with_hml)
mkl = _always(with_mkl)
tensorrt = _always(tensorrt_version)
xpu = xpu_xre = _always(xpu_xre_version)
xpu_xccl = _always(xpu_xccl_version)
xpu_xhpc = _always(xpu_xhpc_version)

cuda: CudaVersion
cuda_version: str
cudnn_version: str
nccl_version: str
mpi_version: str
compiled_cuda_archs: list[int]
_LAZY: dict[str, Callable[[], object]] = {
    "cuda": lambda: CudaVersion(_cuda()),
    "cuda_version": _cuda,
    "cudnn_version": cudnn,
    "nccl_version": nccl,
    "mpi_version": mpi,
    "compiled_cuda_archs": cuda_archs,
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _LAZY[name]()


def __dir__() -> list[str]:
    return [*globals(), *_LAZY]


def report() -> dict[str, object]:
    """What `show` prints, as a dictionary."""
    return {
        "full_version": full_version,
        "major": major,
        "minor": minor,
        "patch": patch,
        "rc": rc,
        "commit": commit,
        "is_tagged": is_tagged,
        "cuda": _cuda(),
        "cudnn": cudnn(),
        "hip": hip,
        "nccl": nccl(),
        "xpu_xre": xpu_xre(),
        "xpu_xccl": xpu_xccl(),
        "xpu_xhpc": xpu_xhpc(),
        "cinn": cinn(),
        "tensorrt_version": tensorrt(),
        "cuda_archs": cuda_archs(),
        "mpi": mpi(),
    }


def show() -> None:
    """Prints the version of this build and of each library, one to a line."""
    for name, value in report().items():
        print(f"{name}: {value}")
