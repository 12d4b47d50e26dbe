"""NumPy values in CPU or GPU memory, for tests of the Communicator, which knows no Tensor."""

import numpy as np

import paddle_dist as paddle
from paddle_dist.collectives import Buffer, ReduceOp

DTYPES = [
    *("bool", "uint8", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
]


def numpy_dtype(name):
    if name != "bfloat16":
        return np.dtype(name)
    import ml_dtypes  # Here, since it would double the time that each rank takes to start.

    return np.dtype(ml_dtypes.bfloat16)


def values(seed, shape, dtype="float32"):
    """Values that differ by seed and by element."""
    rng = np.random.default_rng(seed)
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if "int" in dtype:
        return np.asarray(rng.integers(0 if dtype == "uint8" else -100, 100, shape)).astype(dtype)
    real = np.asarray(rng.standard_normal(shape))
    return np.asarray(real + 1j * rng.standard_normal(shape) if "complex" in dtype else real).astype(numpy_dtype(dtype))


def ops_for(dtype):
    refused = {"bool": [ReduceOp.AVG], "complex": [ReduceOp.MAX, ReduceOp.MIN]}.get(dtype.rstrip("12468"), [])
    return [op for op in ReduceOp if op not in refused]


def reduced(arrays, op):
    """The arrays folded in order. 16-bit floats are folded in float32, and an average of integers is truncated."""
    dtype = arrays[0].dtype
    integer_average = op == ReduceOp.AVG and dtype.kind in "iu"
    wide = np.float32 if "float16" in dtype.name else np.int64 if integer_average else dtype
    fold = {ReduceOp.MAX: np.maximum, ReduceOp.MIN: np.minimum, ReduceOp.PROD: np.multiply}.get(op, np.add)
    total = arrays[0].astype(wide)
    for array in arrays[1:]:
        total = fold(total, array.astype(wide))
    return np.asarray(total / len(arrays) if op == ReduceOp.AVG else total).astype(dtype)


def assert_same(got, expected, exact=True):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), f"{got.dtype}{got.shape}"
    if "float16" in got.dtype.name:
        got, expected = got.astype(np.float32), expected.astype(np.float32)
    elif got.dtype.kind in "fc" and not exact:
        tolerance = 50 * np.finfo(got.dtype).eps
        return np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)
    np.testing.assert_array_equal(got, expected)


def put(array, device):
    """A buffer that holds a copy of `array`."""
    array = np.array(array, order="C")
    if device == "cpu":
        return Buffer.of(array)
    import cupy

    cupy.cuda.Device(paddle.device.resolve("gpu")).use()
    memory = cupy.asarray(array.reshape(-1).view(np.uint8))
    stream = cupy.cuda.get_current_stream().ptr
    return Buffer(memory.data.ptr, list(array.shape), array.dtype.name, memory, memory.device.id, stream)


def blank(shape, dtype, device):
    return put(np.zeros(shape, numpy_dtype(dtype)), device)


def get(buffer):
    if isinstance(buffer.owner, np.ndarray):
        return buffer.owner
    return buffer.owner.get().view(numpy_dtype(buffer.dtype)).reshape(buffer.shape)
