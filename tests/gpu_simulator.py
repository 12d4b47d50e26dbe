"""Runs a command with a simulated GPU, on which the CUDA backend's own kernels execute on the CPU.

    python tests/gpu_simulator.py pytest tests/gpu/test_kernels.py

It finds wrong indices, misaligned accesses, missing barriers and kernels that NVRTC refuses. It has no NCCL, its
cuDNN only convolves, and it says nothing of speed or of the order of work on streams.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SIMULATED = "SIMULATOR_ARCHS" in os.environ
LIBRARIES = {
    "driver.cpp": "libcuda.so.1",
    "nvrtc.cpp": "libnvrtc.so.13",
    "cublas.cpp": "libcublasLt.so.13",
    "cudnn.cpp": "libcudnn.so.9",
}


def wheel_file(name):
    """A file of NVIDIA's wheels, or None if its wheel is not installed."""
    return next((path for folder in sys.path if (path := Path(folder, "nvidia", name)).exists()), None)


def needs_wheel(name):
    return pytest.mark.skipif(not wheel_file(name), reason=f"no installed wheel has nvidia/{name}")


def environment(folder, archs="sm_80 sm_90"):
    """Builds the simulator in `folder`, and returns the variables that make a process use it."""
    folder.mkdir(parents=True, exist_ok=True)
    sources, nvrtc = ROOT / "tests/gpu/simulator", wheel_file("cu13/lib/libnvrtc.so.13")
    newest = max(path.stat().st_mtime for path in sources.iterdir())
    flags = ["-std=c++20", "-O1", "-shared", "-fPIC", "-Wl,-Bsymbolic-functions"]
    flags += [f"-I{ROOT / 'csrc'}", f"-I{wheel_file('cu13/include/cuda.h').parent}"]
    flags += [f'-DREAL_NVRTC="{nvrtc}"', f'-DBUILTINS="{sources / "builtins.h"}"', f'-DHEADERS="{folder / "headers"}"']
    builds = [
        subprocess.Popen(["c++", *flags, sources / source, f"-Wl,-soname,{name}", "-o", folder / name])
        for source, name in LIBRARIES.items()
        if not (folder / name).exists() or (folder / name).stat().st_mtime < newest
    ]
    if any([build.wait() for build in builds]):
        raise RuntimeError("the simulator did not build")
    # The backend takes a library that is loaded already before any other.
    libraries = [*os.environ.get("LD_PRELOAD", "").split(), *LIBRARIES.values()]
    preload = {"LD_PRELOAD": " ".join(libraries), "LD_LIBRARY_PATH": f"{folder}:{nvrtc.parent}"}
    return {"SIMULATOR_ARCHS": archs} | os.environ | preload | {"XDG_CACHE_HOME": str(folder)}


if __name__ == "__main__":
    os.execvpe(sys.argv[1], sys.argv[1:], environment(ROOT / "build" / "simulator"))
