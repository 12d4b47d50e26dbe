"""Comparing tensors with NumPy, and gradients with finite differences."""

import numpy as np

import paddle_dist as paddle

INTEGERS = ["uint8", "int8", "int16", "int32", "int64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
DTYPES = ["bool", *INTEGERS, *FLOATS, *COMPLEX]
TOLERANCE = {
    "float16": 3e-3,
    "bfloat16": 2e-2,
    "float32": 2e-5,
    "complex64": 2e-5,
    "float64": 1e-11,
    "complex128": 1e-11,
}


def sample(rng, shape, dtype="float64", low=-2.0, high=2.0):
    """A random tensor, and exactly its values as an array of the widest type of its kind."""
    if dtype == "bool":
        values = rng.random(shape) < 0.5
    elif dtype in INTEGERS:
        values = rng.integers(max(int(3 * low), 0) if dtype == "uint8" else int(3 * low), int(3 * high) + 1, shape)
    else:
        values = rng.uniform(low, high, shape) + (1j * rng.uniform(-1, 1, shape) if dtype in COMPLEX else 0)
    x = paddle.to_tensor(np.asarray(values), dtype)
    return x, x.numpy().astype(np.asarray(values).dtype)


def assert_close(x, expected, dtype=None, scale=1.0):
    """Compares to the precision of `dtype`, which is x's own unless given."""
    tolerance = scale * TOLERANCE.get(dtype or x.dtype.label, 0)
    expected = expected.numpy() if paddle.is_tensor(expected) else np.asarray(expected)
    assert x.shape == list(expected.shape)
    if tolerance:
        np.testing.assert_allclose(x.numpy(), expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(x.numpy(), expected)


def leaves(arrays):
    return [paddle.to_tensor(array, stop_gradient=False) for array in arrays]


def _weighted(outputs):
    """A real number that depends differently on every element."""
    rng = np.random.default_rng(1)
    outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
    return sum((y * sample(rng, y.shape, y.dtype.label)[0]).real().sum() for y in outputs)


def _gradients(function, inputs, create_graph):
    loss = _weighted(function(*inputs))
    grads = [None] * len(inputs)
    if not loss.stop_gradient:
        grads = paddle.grad(loss, inputs, create_graph=create_graph, allow_unused=True)
    return [paddle.zeros_like(x) if grad is None else grad for x, grad in zip(inputs, grads, strict=True)]


def check_gradients(function, arrays, order=2, step=1e-6):
    """Checks the gradient along random directions, and its composite twin against it, and so on up to `order`."""
    rng = np.random.default_rng(2)
    grads = _gradients(function, leaves(arrays), create_graph=False)
    for index, (array, grad) in enumerate(zip(arrays, grads, strict=True)):
        assert (grad.shape, grad.dtype.label) == (list(array.shape), array.dtype.name)
        for _ in range(2):
            direction = sample(rng, array.shape, array.dtype.name)[1]
            ahead, behind = (
                float(
                    _weighted(
                        function(*leaves([*arrays[:index], np.asarray(array + h * direction), *arrays[index + 1 :]]))
                    )
                )
                for h in (step, -step)
            )
            slope = (grad.numpy().conj() * direction).real.sum()
            np.testing.assert_allclose(
                slope, (ahead - behind) / (2 * step), rtol=2e-6, atol=2e-6, err_msg=f"input {index}"
            )
    if order > 1:
        for twin, fused in zip(_gradients(function, leaves(arrays), create_graph=True), grads, strict=True):
            assert_close(twin, fused)
        check_gradients(lambda *inputs: _gradients(function, inputs, create_graph=True), arrays, order - 1, step)
