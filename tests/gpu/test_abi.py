"""What the backend declares of NVIDIA's libraries, against their own headers and compiler."""

import ctypes
import subprocess

import pytest
from gpu_simulator import ROOT, needs_wheel, wheel_file

CSRC = ROOT / "csrc"
HEADERS = {
    "driver": "cu13/include/cuda.h",
    "nvrtc": "cu13/include/nvrtc.h",
    "cublas": "cu13/include/cublasLt.h",
    "cudnn": "cudnn/include/cudnn.h",
}


def compile_check(library, declarations):
    folders = [CSRC, wheel_file(HEADERS["driver"]).parent, wheel_file(HEADERS[library]).parent]
    # The runtime's headers lean on a few of the compiler's, which come in a wheel of their own or with the toolkit.
    folders.append("/usr/local/cuda/include")
    macros = [f'-DHEADER="{wheel_file(HEADERS[library])}"', f'-DDECLARATIONS="{declarations}"']
    command = ["c++", "-std=c++20", "-fsyntax-only", *(f"-I{folder}" for folder in folders), *macros]
    return subprocess.run([*command, ROOT / "tests/gpu/abi_check.cpp"], capture_output=True, text=True)


@pytest.mark.parametrize("library", [pytest.param(name, marks=needs_wheel(path)) for name, path in HEADERS.items()])
def test_declarations_agree_with_the_real_header(library):
    done = compile_check(library, CSRC / "cuda/abi" / f"{library}.def")
    assert done.returncode == 0, done.stderr


@needs_wheel(HEADERS["driver"])
@pytest.mark.parametrize(
    "wrong",
    [
        "CONSTANT(CUDA_ERROR_NOT_READY, 601)",
        "FUNCTION(int, cuMemAlloc, void**, size_t)",
        "FUNCTION(int, cuMemAlloc_v2, void**, int)",
        "FUNCTION(int, cuMemGetInfo_v2, size_t*, int*)",
    ],
)
def test_a_wrong_declaration_is_caught(wrong, tmp_path):
    (tmp_path / "wrong.def").write_text(wrong)
    assert "static assertion failed" in compile_check("driver", tmp_path / "wrong.def").stderr


EVERY_ROW = b"""
#include "cuda/kernels/prelude.cuh"
#include "math/rows.h"
using namespace pd;
enum Kind { Any, Real, Inexact, Floats, Integers, Choice, Test, RealTest };

template <Row row, int part, class T>
void use(void* data) {
  T* x = static_cast<T*>(data);
  x[0] = convert<T>(math::RowFunction<row>::template apply<part>(x[0], x[1], x[2], x[3], x[4]));
}

template <Row row, Kind kind>
void use_all(void* data) {
  if constexpr (kind != Integers) {
    use<row, 0, float>(data), use<row, 1, float>(data), use<row, 2, float>(data), use<row, 3, float>(data);
    use<row, 0, double>(data), use<row, 1, double>(data), use<row, 2, double>(data), use<row, 3, double>(data);
  }
  if constexpr (kind != Inexact && kind != Floats) use<row, 0, i32>(data), use<row, 0, i64>(data);
  if constexpr (kind == Any || kind == Inexact || kind == Choice || kind == Test) use<row, 0, Complex<float>>(data);
}

#define ROW(name, inputs, kind, ...) __global__ void name##_kernel(void* data) { use_all<Row::name, kind>(data); }
#include "math/elementwise.def"
"""


@needs_wheel("cu13/lib/libnvrtc.so.13")
def test_nvrtc_compiles_every_row_of_the_elementwise_table():
    path = wheel_file("cu13/lib/libnvrtc.so.13")
    ctypes.CDLL(next(path.parent.glob("libnvrtc-builtins.so.*")))
    nvrtc, program, log = ctypes.CDLL(path), ctypes.c_void_p(), ctypes.create_string_buffer(1 << 22)
    words = [b"-arch=compute_80", b"-std=c++20", b"-default-device", b"-no-cache", b"-I" + bytes(CSRC)]
    options = (ctypes.c_char_p * len(words))(*words)
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), EVERY_ROW, b"rows.cu", 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, len(options), options)
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == 0, log.value.decode()
