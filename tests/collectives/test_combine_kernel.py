"""The GPU's reduction kernel compiles, even where no GPU can run it."""

import ctypes
from importlib.resources import files

from gpu_simulator import needs_wheel, wheel_file
from memory import DTYPES, ops_for

NVRTC = "cu13/lib/libnvrtc.so.13"


@needs_wheel(NVRTC)
def test_nvrtc_compiles_every_dtype_and_reduction():
    ctypes.CDLL(next(wheel_file("cu13/lib").glob("libnvrtc-builtins.so*")))
    nvrtc = ctypes.CDLL(wheel_file(NVRTC))
    source = (files("paddle_dist.collectives") / "combine.cu").read_bytes()
    for dtype in DTYPES:
        for op in ops_for(dtype):
            program, log = ctypes.c_void_p(), ctypes.create_string_buffer(1 << 20)
            options = [b"--std=c++17", f"-DDTYPE={dtype.capitalize()}".encode(), f"-DOP={op.name}".encode()]
            assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"combine.cu", 0, None, None) == 0
            status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
            nvrtc.nvrtcGetProgramLog(program, log)
            nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
            assert status == 0, log.value.decode()
