"""Each primitive that is not elementwise, against NumPy and finite differences."""

import numpy as np
import pytest
from checks import COMPLEX, DTYPES, FLOATS, assert_close, check_gradients, sample
from scipy import special

import paddle_dist as paddle
from paddle_dist import _core

INDEX = np.array([[2, 0], [-1, 2]])
MASK = np.array([[True, False, True, True], [False, False, True, False], [True, True, False, False]])
LABELS = np.array([[1, 4, -100], [0, 0, 3]])
NUMBERS = ["int64", *FLOATS, *COMPLEX]


def assigned(x, key, value):
    x = x * 1
    x[key] = value
    return x


def added_at(x, values):
    x = x.copy()
    np.add.at(x, (slice(None), INDEX), values)
    return x


def norm(x, weight=1, bias=0, axes=(-1,), centre=True):
    x = x - x.mean(axes, keepdims=True) * centre
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + 1e-5) * weight + bias


def attention(q, k, v, mask=0, causal=False):
    k, v = (np.repeat(x, q.shape[2] // k.shape[2], 2) for x in (k, v))
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(q.shape[-1]) + mask
    if causal:
        scores = np.where(np.tri(*scores.shape[2:], dtype=bool), scores, -np.inf)
    with np.errstate(invalid="ignore"):
        return np.einsum("bhqk,bkhd->bqhd", np.nan_to_num(special.softmax(scores, -1)), v)


def losses(logits):
    picked = np.take_along_axis(special.log_softmax(logits, -1), np.maximum(LABELS, 0)[..., None], -1)[..., 0]
    return -picked * (LABELS != -100)


SEEN = np.random.default_rng(0).random((5, 6)) < 0.6
SEEN[2] = False


def case(ours, shapes, theirs=None, dtypes=NUMBERS):
    return ours, theirs or ours, shapes, dtypes


T = paddle.to_tensor
CASES = {
    "slice": case(lambda x: x[1:, ::-2, None, -1], [(3, 5, 2)], dtypes=DTYPES),
    "empty slice": case(lambda x: x[..., 3:1], [(3, 5)]),
    "reshape": case(lambda x: x.reshape([4, -1]), [(2, 3, 4)]),
    "reshape by copy": case(lambda x: x.T.reshape([-1]), [(3, 4)]),
    "transpose": case(lambda x: x.transpose([2, 0, 1]), [(2, 3, 4)]),
    "expand": case(lambda x: x.expand([2, 3, 4]), [(3, 1)], lambda x: np.broadcast_to(x, (2, 3, 4))),
    "tile": case(lambda x: x.tile([2, 1, 3]), [(3, 2)], lambda x: np.tile(x, (2, 1, 3))),
    "flip": case(lambda x: x.flip([0, -1]), [(2, 3, 4)], lambda x: np.flip(x, (0, 2))),
    "unbind": case(lambda x: x.unbind(1)[2], [(2, 3, 4)], lambda x: x[:, 2]),
    "split": case(lambda x: x.split([1, -1, 2], -1)[1], [(2, 6)], lambda x: x[:, 1:4]),
    "concat": case(lambda *x: paddle.concat(x, 1), [(2, 1), (2, 0), (2, 3)], lambda *x: np.concatenate(x, 1), DTYPES),
    "stack": case(lambda *x: paddle.stack(x, -1), [(2, 3), (2, 3)], lambda *x: np.stack(x, -1)),
    "tril": case(lambda x: x.tril(-1), [(2, 3, 4)], lambda x: np.tril(x, -1), DTYPES),
    "where": case(lambda x, y: paddle.where(T(MASK), x, y), [(3, 4), (4,)], lambda x, y: np.where(MASK, x, y)),
    "real": case(paddle.real, [(3, 2)], np.real, COMPLEX),
    "imag": case(paddle.imag, [(3, 2)], np.imag, COMPLEX),
    "modulus": case(abs, [(3, 2)], dtypes=COMPLEX),
    "as_complex": case(paddle.as_complex, [(3, 2)], lambda x: x[:, 0] + 1j * x[:, 1], ["float32", "float64"]),
    "take": case(lambda x: x[:, INDEX], [(2, 3, 4)], dtypes=DTYPES),
    "two index arrays": case(lambda x: x[INDEX, :, [1, -2]], [(3, 2, 4)]),
    "mask": case(lambda x: x[..., MASK], [(2, 3, 4)]),
    "take_along_axis": case(
        lambda x: x.take_along_axis(T(INDEX), 1), [(2, 3)], lambda x: np.take_along_axis(x, INDEX, 1)
    ),
    "assign a slice": case(lambda x, y: assigned(x, np.s_[1:, ::2], y), [(3, 4), (2,)]),
    "assign by mask": case(lambda x, y: assigned(x, MASK, y), [(3, 4), ()]),
    "assign with repeats": case(lambda x, y: assigned(x, np.s_[:, INDEX], y), [(2, 3), (2, 2, 2)]),
    "put and add": case(lambda x, y: _core.put(x, T(INDEX), 1, y, True), [(2, 3), (2, 2, 2)], added_at),
    "sum": case(lambda x: x.sum(), [(3, 700)]),
    "sum over parted axes": case(lambda x: x.sum((0, 2)), [(2, 3, 4, 5)]),
    "sum of nothing": case(lambda x: x.sum(1), [(2, 0)]),
    "mean": case(lambda x: x.T.mean(1, keepdim=True), [(5, 3)], lambda x: x.T.mean(1, keepdims=True), FLOATS + COMPLEX),
    "prod": case(lambda x: x.prod(0), [(3, 4)]),
    "max": case(lambda x: x.max((0, 2)), [(3, 4, 5)], dtypes=["bool", "int8", *FLOATS]),
    "min": case(lambda x: x.min(-1), [(3, 40)], dtypes=["int64", *FLOATS]),
    "argmax": case(lambda x: x.argmax(1), [(3, 40, 2)], dtypes=["int8", "bfloat16", "float32"]),
    "argmin": case(lambda x: x.argmin(), [(3, 40)], dtypes=["int8", "bfloat16", "float32"]),
    "any": case(lambda x: x.any(0), [(2, 9)], dtypes=["bool", "int32"]),
    "all": case(lambda x: x.all(0), [(2, 9)], dtypes=["bool", "int32"]),
    "var": case(lambda x: x.var(1), [(3, 5)], lambda x: x.var(1, ddof=1), FLOATS),
    "logsumexp": case(lambda x: x.logsumexp(0), [(3, 5)], lambda x: special.logsumexp(x, 0), FLOATS),
    "matmul": case(lambda x, y: x @ y, [(3, 4), (4, 5)], dtypes=["int32", *NUMBERS]),
    "stack by matrix": case(lambda x, y: x @ y, [(2, 3, 4), (4, 5)]),
    "matrix by stack": case(lambda x, y: x @ y, [(3, 4), (2, 4, 5)]),
    "stacks that broadcast": case(lambda x, y: x @ y, [(2, 1, 3, 4), (3, 4, 2)]),
    "strided matmul": case(lambda x, y: x[:, ::2, ::-1] @ y[1:, 1:].T, [(2, 5, 4), (4, 5)]),
    "transposed left": case(lambda x, y: x.matmul(y, True), [(2, 4, 3), (4, 5)], lambda x, y: x.mT @ y),
    "transposed both": case(lambda x, y: x.matmul(y, True, True), [(2, 4, 3), (2, 5, 4)], lambda x, y: x.mT @ y.mT),
    "vector by vector": case(lambda x, y: x @ y, [(4,), (4,)]),
    "vector by stack": case(lambda x, y: x @ y, [(4,), (2, 4, 3)]),
    "stack by vector": case(lambda x, y: x @ y, [(2, 3, 4), (4,)]),
    "outer product": case(lambda x, y: x @ y, [(3, 1), (1, 4)]),
    "empty product": case(lambda x, y: x @ y, [(3, 0), (0, 4)]),
    "linear": case(_core.linear, [(2, 3, 4), (4, 5), (5,)], lambda x, w, b: x @ w + b),
    "softmax": case(lambda x: _core.softmax(x, -1, False), [(3, 37)], lambda x: special.softmax(x, -1), FLOATS),
    "log_softmax": case(lambda x: _core.softmax(x, 0, True), [(3, 4, 2)], lambda x: special.log_softmax(x, 0), FLOATS),
    "layer_norm": case(lambda x, w, b: _core.norm(x, 1, w, b, 1e-5, True), [(2, 3, 19), (19,), (19,)], norm, FLOATS),
    "bare norm": case(
        lambda x: _core.norm(x, 2, None, None, 1e-5, True), [(2, 3, 4)], lambda x: norm(x, axes=(1, 2)), FLOATS
    ),
    "rms_norm": case(
        lambda x, w: _core.norm(x.T, 1, w, None, 1e-5, False),
        [(8, 3), (8,)],
        lambda x, w: norm(x.T, w, centre=False),
        FLOATS,
    ),
    "packed causal attention": case(
        lambda x: _core.attention(*x.unbind(2), None, None, True),
        [(2, 70, 3, 2, 16)],
        lambda x: attention(x[:, :, 0], x[:, :, 1], x[:, :, 2], causal=True),
        FLOATS,
    ),
    "grouped attention": case(
        lambda q, k, v: _core.attention(q, k, v, None, None, True),
        [(2, 5, 4, 8), (2, 7, 2, 8), (2, 7, 2, 3)],
        lambda q, k, v: attention(q, k, v, causal=True),
        FLOATS,
    ),
    "attention with a learnt mask": case(
        lambda q, k, v, mask: _core.attention(q, k, v, mask, None, False),
        [(2, 5, 2, 8), (2, 6, 2, 8), (2, 6, 2, 8), (2, 1, 6)],
        attention,
        FLOATS,
    ),
    "attention with a blind query": case(
        lambda q, k, v: _core.attention(q, k, v, T(SEEN), None, False),
        [(2, 5, 2, 8), (2, 6, 2, 8), (2, 6, 2, 8)],
        lambda q, k, v: attention(q, k, v, np.where(SEEN, 0, -np.inf)),
        FLOATS,
    ),
    "cross_entropy": case(lambda x: _core.cross_entropy(x, T(LABELS), -100, "none"), [(2, 3, 21)], losses, FLOATS),
    "mean cross_entropy": case(
        lambda x: _core.cross_entropy(x, T(LABELS), -100, "mean"), [(2, 3, 5)], lambda x: losses(x).sum() / 5, FLOATS
    ),
}


def operands(shapes, dtype):
    rng = np.random.default_rng(0)
    return zip(*(sample(rng, shape, dtype) for shape in shapes), strict=True)


@pytest.mark.parametrize("name", CASES)
def test_values_agree_with_numpy(name, device):
    ours, theirs, shapes, dtypes = CASES[name]
    for dtype in dtypes:
        tensors, arrays = operands(shapes, dtype)
        assert_close(ours(*tensors), theirs(*arrays))


DIFFERENTIABLE = [name for name in CASES if {"float64", "complex128"} & set(CASES[name][3])]


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_agree_with_finite_differences_and_with_their_twins(name, device):
    ours, _, shapes, dtypes = CASES[name]
    for dtype in sorted({"float64", "complex128"} & set(dtypes)):
        _, arrays = operands(shapes, dtype)
        check_gradients(ours, list(arrays))


@pytest.mark.parametrize("name", [name for name in CASES if "float16" in CASES[name][3] and name not in ("max", "min")])
def test_narrow_gradients_agree_with_float64(name, device):
    ours, _, shapes, _ = CASES[name]

    def gradients(tensors):
        for x in tensors:
            x.stop_gradient = False
        result = ours(*tensors)
        weight = sample(np.random.default_rng(1), result.shape, "bfloat16")[0]
        return paddle.grad(result, tensors, weight.cast(result.dtype))

    for dtype in ["float16", "bfloat16", "float32"]:
        tensors, arrays = operands(shapes, dtype)
        for narrow, wide in zip(gradients(tensors), gradients([T(array) for array in arrays]), strict=True):
            assert narrow.dtype.label == dtype
            assert_close(narrow, wide, scale=3)


@pytest.mark.parametrize("name", CASES)
def test_shape_only_inputs_give_the_same_shape_and_dtype(name):
    ours, _, shapes, dtypes = CASES[name]
    real = ours(*next(operands(shapes, dtypes[-1])))
    before = _core.set_shape_only(True)
    tensors = [paddle.empty(shape, dtypes[-1]) for shape in shapes]
    _core.set_shape_only(before)
    result = ours(*tensors)
    assert (result.shape, result.dtype, result._shape_only) == (real.shape, real.dtype, True)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_a_recording_gives_the_eager_result_bitwise(name, device):
    ours, _, shapes, dtypes = CASES[name]

    def run(tensors):
        for x in tensors:
            x.stop_gradient = False
        result = ours(*tensors)
        return [result, *paddle.grad(result, tensors)]

    eager = run(next(operands(shapes, dtypes[-1])))
    tensors = next(operands(shapes, dtypes[-1]))
    with _core.Graph() as graph:
        recorded = run(tensors)
    assert graph.pending()
    for x, y in zip(recorded, eager, strict=True):
        np.testing.assert_array_equal(x.numpy(), y.numpy())


@pytest.mark.parametrize("zeros", [1, 2, 3])
def test_the_gradient_of_a_product_is_right_at_zeros(zeros, device):
    check_gradients(paddle.prod, [np.array([0.0] * zeros + [1.5, -2.0])])


def test_ties_share_the_gradient_of_max(device):
    x = T([1.0, 3.0, 3.0], stop_gradient=False)
    assert paddle.grad(x.max(), x)[0].tolist() == [0, 0.5, 0.5]


def test_long_sums_keep_their_precision(device):
    assert float(paddle.full([3_000_000], 0.1).sum()) == pytest.approx(300_000, rel=1e-5)
    assert float(paddle.ones([4096], "bfloat16").sum()) == 4096
