"""Each way that the CUDA backend can plan a launch, against the CPU backend in float64.

The tests of ops run small tensors on every device. These have the sizes and layouts that reach the other kernels.
"""

import numpy as np
import pytest
from gpu_simulator import SIMULATED

import paddle_dist as paddle
from paddle_dist import _core
from paddle_dist.optimizer.fused import Numbers

pytestmark = pytest.mark.skipif(not _core.gpu_count(), reason="there is no GPU")
on_real_gpu = pytest.mark.skipif(SIMULATED, reason="too large for the simulator, or it needs cuDNN")

CPU, GPU = -1, 0
TOLERANCE = {"float16": 2e-3, "bfloat16": 1.5e-2, "float32": 1e-5, "float64": 1e-12}


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def put_on(device, array, dtype=None):
    return _core.from_host(np.asarray(array), dtype, device)


def values(x):
    return (x.astype("float64") if x.dtype == paddle.bfloat16 else x).numpy()


def assert_close(actual, expected, dtype):
    scale = np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE[dtype] * scale, strict=False)


def check(function, arrays, dtype):
    """Compares a result and the gradient of every input, from inputs that `dtype` holds exactly."""
    rounded = [values(put_on(CPU, array, dtype)) for array in arrays]
    outcomes = []
    for device, precision in (GPU, dtype), (CPU, "float64"):
        inputs = [put_on(device, array, precision) for array in rounded]
        for x in inputs:
            x.stop_gradient = False
        out = function(*inputs)
        out.backward(put_on(device, values(put_on(CPU, noise(*out.shape, seed=9), dtype)), out.dtype))
        outcomes.append([values(x) for x in (out, *(x.grad for x in inputs))])
    for actual, expected in zip(*outcomes, strict=True):
        assert_close(actual, expected, dtype)


LAYOUTS = {
    "packed, with elements left over": lambda x: (x.reshape([-1])[:20003], x.reshape([-1])[8:20011]),
    "misaligned": lambda x: (x.reshape([-1])[1:20001], x.reshape([-1])[:20000]),
    "a row for all rows": lambda x: (x, x[3]),
    "a column for all columns": lambda x: (x, x[:, 5:6]),
    "rows with gaps": lambda x: (x[:, 8:136], x[:, :128]),
    "transposed": lambda x: (x[:144, :160], x[:160, :144].transpose([1, 0])),
    "permuted": lambda x: (x.reshape([6, 32, 176]), x.reshape([176, 6, 32]).transpose([1, 2, 0])),
    "reversed": lambda x: (x[::-1, ::-1], x),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["bfloat16", "int64"])
def test_elementwise_ops_read_any_layout(layout, dtype):
    array = np.random.default_rng(0).integers(-100, 100, (192, 176))
    x, y = LAYOUTS[layout](put_on(GPU, array, dtype))
    np.testing.assert_array_equal(values(x - y), np.subtract(*LAYOUTS[layout](array)))


@pytest.mark.parametrize(
    ("source", "target"),
    [("float32", "bfloat16"), ("float32", "float16"), ("float16", "float64"), ("int8", "bool"), ("complex64", "int16")],
)
def test_packed_casts_give_the_cpus_bits(source, target):
    x = put_on(CPU, (20 * noise(16387)).astype("float32")).astype(source)
    np.testing.assert_array_equal(values(_core.transfer(x, GPU).astype(target)), values(x.astype(target)))


def test_an_op_in_place_on_mixed_dtypes_writes_each_element_once():
    x, y = noise(20001).astype("float32"), np.arange(20001) % 7
    target = put_on(GPU, x)
    target.add_(put_on(GPU, y, "bfloat16"))
    np.testing.assert_array_equal(values(target), x + y.astype("float32"))


def test_gelu_and_its_gradient_in_16_bits():
    check(lambda x: _core.gelu_tanh(x), [3 * noise(128, 128)], "bfloat16")


@pytest.mark.parametrize(("sequence", "dtype"), [("position", "int64"), ("uniform", "float32"), ("normal", "float64")])
@pytest.mark.parametrize(("first", "steps"), [(2**33 + 1, [1000, 50, 1]), (8, None)])
def test_a_shard_of_a_sequence_is_the_cpus(sequence, dtype, first, steps):
    gpu, cpu = (
        values(_core.generate(sequence, [5, 8, 33], dtype, device, 3, 4, first=first, steps=steps))
        for device in (GPU, CPU)
    )
    np.testing.assert_allclose(gpu, cpu, rtol=0, atol=1e-14)


REDUCED = [(1, 70000, 1), (3, 70001, 1), (700, 3, 1), (1, 1100, 72), (2, 2100, 5), (9, 2, 1000), (300, 40, 3)]


@pytest.mark.parametrize("shape", REDUCED, ids=str)
@pytest.mark.parametrize(("kind", "dtype"), [("sum", "bfloat16"), ("argmax", "float32"), ("min", "int32")])
def test_reductions_of_any_proportions(shape, kind, dtype):
    array = np.random.default_rng(0).integers(-50, 50, shape)
    result = _core.reduce(kind, put_on(GPU, array, dtype), [1], False, "float32" if kind == "sum" else None)
    np.testing.assert_array_equal(values(result), getattr(np, kind)(array, 1))


@pytest.mark.parametrize("shape", REDUCED[1:5], ids=str)
def test_norms_of_any_proportions(shape):
    array = np.random.default_rng(0).integers(-50, 50, shape)
    result = put_on(GPU, array, "float32").norm(2, 1)
    np.testing.assert_allclose(values(result), np.linalg.norm(array, axis=1), rtol=1e-5)


@pytest.mark.parametrize(
    ("shape", "first", "groups", "dtype", "activation", "with_residual"),
    [
        ([3, 210, 136], False, None, "bfloat16", "relu", True),
        ([2, 300, 136], False, 17, "bfloat16", "relu", True),
        ([700, 3], False, None, "float32", "hardswish", False),
        ([5, 3, 2056], True, None, "float32", None, False),
        ([3, 12, 49], True, 2, "float16", "silu", False),
    ],
)
def test_batch_and_group_norm_take_any_geometry(shape, first, groups, dtype, activation, with_residual):
    def run(x, weight, bias, residual=None):
        if groups:
            return _core.group_norm(x, first, groups, weight, bias, 1e-5, residual, activation)
        return _core.batch_norm(x, first, None, None, 0.9, weight, bias, 1e-5, residual, activation)

    channels = shape[1 if first else -1]
    arrays = [noise(*shape) + 5, noise(channels), noise(channels, seed=1), noise(*shape, seed=1)]
    check(run, arrays[: 3 + with_residual], dtype)


@pytest.mark.parametrize("shape", [(1, 20001, 1), (70, 30, 1), (2, 5000, 3), (1, 600, 40), (3, 5, 300)], ids=str)
def test_scans_of_any_proportions(shape):
    check(lambda x: x.cumsum(1), [noise(*shape)], "bfloat16")
    check(lambda x: x.cumprod(1), [1 + noise(*shape) / 100], "float64")
    steps = np.floor(noise(*shape) * 3)
    on_gpu, on_cpu = (put_on(device, steps, "int32").cummax(1) for device in (GPU, CPU))
    assert [x.tolist() for x in on_gpu] == [x.tolist() for x in on_cpu]


def test_logcumsumexp_neither_overflows_nor_minds_masked_scores():
    array = noise(2, 3000) * 300
    array[:, :20] = -np.inf
    assert_close(values(put_on(GPU, array, "float32").logcumsumexp(1)), np.logaddexp.accumulate(array, 1), "float32")


@pytest.mark.parametrize(
    ("rows", "n", "k", "dtype"),
    [
        (130, 7, 2, "bfloat16"),
        (3, 1, 1, "bfloat16"),
        (3, 700, 700, "float64"),
        (2, 4100, 50, "float64"),
        (1, 9000, 9000, "float64"),
        (2, 6200, 3000, "float64"),
    ],
)
def test_sorting_is_stable_within_tiles_and_across_them(rows, n, k, dtype):
    array = np.round(noise(rows, n) * 20)
    array[array == 3] = np.nan
    for largest in (True, False):
        on_gpu, on_cpu = (put_on(device, array, dtype).topk(k, largest=largest) for device in (GPU, CPU))
        for actual, expected in zip(on_gpu, on_cpu, strict=True):
            np.testing.assert_array_equal(values(actual), values(expected))


def test_places_are_found_in_sorted_rows_and_in_masks():
    bounds, array = np.sort(np.round(noise(40) * 9)), np.round(noise(3, 50, 130) * 9)
    for side in ("left", "right"):
        found = paddle.searchsorted(put_on(GPU, bounds), put_on(GPU, array), side=side)
        np.testing.assert_array_equal(values(found), np.searchsorted(bounds, array, side))
    for limit in (5, 99):
        np.testing.assert_array_equal(values(put_on(GPU, array > limit).nonzero()), np.argwhere(array > limit))


def test_the_first_nan_wins_across_blocks():
    array = noise(70000).astype("float32")
    array[[100, 40000, 69000]] = np.inf, np.nan, np.nan
    assert int(_core.reduce("argmax", put_on(GPU, array), None, False)) == 40000


@pytest.mark.parametrize(
    ("dtype", "add", "count"),
    [("int64", True, 300), ("bfloat16", True, 5000), ("uint8", False, 9001), ("float32", False, 1)],
)
def test_repeated_indices_add_up_or_the_last_wins(dtype, add, count):
    rng = np.random.default_rng(0)
    index, rows, expected = rng.integers(-90, 90, count), rng.integers(0, 3, (2, count, 2)), np.ones((2, 100, 2))
    result = _core.put(put_on(GPU, expected, dtype), put_on(GPU, index), 1, put_on(GPU, rows, dtype), add)
    for j, slot in enumerate(index):
        expected[:, slot] = rows[:, j] + add * expected[:, slot]
    np.testing.assert_array_equal(values(result), expected)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("combine", ["assign", "add", "multiply", "amax", "amin"])
def test_indices_pick_from_any_layout(combine, dtype):
    rng = np.random.default_rng(0)
    array = rng.integers(0, 9, (6, 5, 8))
    for view in [lambda x: x, lambda x: x[::-1, 1:, 2:], lambda x: x.transpose([2, 1, 0])]:
        for form, axis, shape in [("vector", 1, [9]), ("rows", 0, [3, 7, 2]), ("along", 2, [4, 3, 9])]:
            index, outcomes = rng.integers(-4, 4, shape), []
            for device in GPU, CPU:
                x, at = put_on(device, array, dtype), put_on(device, index)
                taken = _core.gather("gather", form, view(x), at, axis)
                for given in put_on(device, noise(*taken.shape) > -1, dtype) + 1, 2:
                    _core.scatter("scatter", form, view(x), at, axis, given, combine, True)
                    outcomes.append([values(taken), values(x)])
            np.testing.assert_equal(outcomes[:2], outcomes[2:])


@pytest.mark.parametrize("width", [3, 64])
def test_embedding_and_its_gradient(width):
    index = np.random.default_rng(0).integers(0, 20, 100)
    check(lambda table: _core.take(table, put_on(table._device, index), 0), [noise(20, width)], "float32")


ROWS = [(37, 24, "float32"), (70, 776, "float32"), (11, 2056, "bfloat16"), (19, 77, "float64"), (10, 8196, "float32")]


@pytest.mark.parametrize(("rows", "n", "dtype"), ROWS)
def test_layer_norm_of_any_width(rows, n, dtype):
    arrays = [noise(rows, n) + 3, noise(n), noise(n, seed=1)]
    check(lambda x, weight, bias: _core.norm(x, 1, weight, bias, 1e-5, True), arrays, dtype)


def test_norms_without_some_of_their_parts():
    x, parameter = noise(37, 24), noise(24)
    check(lambda x, weight: _core.norm(x, 1, weight, None, 1e-5, False), [x, parameter], "float32")
    check(lambda x: _core.norm(x, 1, None, None, 1e-5, True), [x], "float32")
    check(lambda b: _core.norm(put_on(b._device, x, b.dtype), 1, None, b, 1e-5, True), [parameter], "float32")


@pytest.mark.parametrize(("rows", "n", "dtype"), ROWS[1:4])
def test_softmax_of_any_width(rows, n, dtype):
    check(lambda x: _core.softmax(x, -1, dtype == "float64"), [3 * noise(rows, n)], dtype)


@pytest.mark.parametrize(("classes", "dtype"), [(10, "float64"), (131, "float32"), (9001, "bfloat16")])
def test_cross_entropy_with_rows_that_start_anywhere(classes, dtype):
    logits, labels = 3 * noise(11, classes), np.linspace(0, classes - 1, 11).astype("int64")
    logits[0, 1:9], labels[4] = -np.inf, -100
    check(lambda x: _core.cross_entropy(x, put_on(x._device, labels), -100, "none"), [logits], dtype)


def test_nll_loss_reads_each_label_through_any_strides():
    labels = np.random.default_rng(0).integers(-1, 5, (3, 100))
    check(lambda x: _core.nll_loss(x.mT, put_on(x._device, labels), -1, "none"), [noise(3, 100, 5)], "bfloat16")


def test_an_optimizer_step_on_more_tensors_than_one_launch_takes():
    sizes = [9001, 1, 4096, *range(2, 170)]
    outcomes = []
    for device in GPU, CPU:
        # Pieces of one buffer are aligned in every way.
        weights, grads, first, second = (
            put_on(device, np.abs(noise(sum(sizes), seed=seed)), "float32") for seed in range(4)
        )
        mirrors = _core.empty([sum(sizes)], "bfloat16", device)
        w, g, m, v, copies = (_core.split(x, sizes, 0) for x in (weights, grads, first, second, mirrors))
        scale = _core.sum_squares(g) ** -0.5
        numbers = Numbers(0.4, 0.99, beta1=0.9, beta2=0.99, unbias2=5.8, epsilon=1e-8)
        _core.update("adam", w, g, [m, v], copies, scale, numbers)
        outcomes.append([values(x) for x in (scale, weights, first, second)])
        np.testing.assert_array_equal(values(mirrors), values(weights.astype("bfloat16")))
    for actual, expected in zip(*outcomes, strict=True):
        assert_close(actual, expected, "float32")


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize("start", [0, 1])
def test_linear_at_any_alignment(dtype, start):
    arrays = [noise(3, 11, 24 + start), noise(24, 16 + start), noise(16 + start)]
    check(lambda x, w, b: _core.linear(x[..., start:], w[:, start:], b[start:]), arrays, dtype)


@pytest.mark.parametrize("dtype", ["int32", "int64", "complex64", "complex128", "float16"])
def test_stacks_of_products_in_any_dtype(dtype):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape) * (1 + 2j if "complex" in dtype else 1) for shape in [(2, 19, 70), (2, 19, 67)])
    x, y = put_on(GPU, a, dtype), put_on(GPU, b, dtype)
    np.testing.assert_array_equal(values(_core.matmul(x, y, True, False)), a.swapaxes(1, 2) @ b)
    np.testing.assert_array_equal(values(_core.matmul(x[0], y, True, False)), a[0].T @ b)


@on_real_gpu
def test_a_large_product_is_right_with_each_algorithm_that_is_timed_and_never_in_tf32():
    a, b = noise(2048, 1024).astype("float32"), noise(1024, 2048).astype("float32")
    expected = a.astype("float64") @ b
    for _ in range(16):
        assert_close(values(put_on(GPU, a) @ put_on(GPU, b)), expected, "float32")


def check_attention(dtype, queries, keys, heads, key_heads, depth, value_depth, causal, mask_shape=None):
    mask = None
    if mask_shape:
        mask = np.where(noise(*mask_shape) > 1, -np.inf, np.round(noise(*mask_shape, seed=1)))
        mask[-1, -1, -1] = -np.inf

    def attend(q, k, v):
        return _core.attention(q, k, v, mask if mask is None else put_on(q._device, mask, q.dtype), None, causal)

    shapes = (queries, heads, depth), (keys, key_heads, depth), (keys, key_heads, value_depth)
    check(attend, [noise(2, *shape, seed=seed) for seed, shape in enumerate(shapes)], dtype)


@pytest.mark.parametrize(
    "case",
    [
        ("bfloat16", 70, 70, 1, 1, 32, 32, True),
        ("float32", 66, 9, 4, 2, 40, 20, True, (2, 1, 66, 9)),
        ("float64", 5, 37, 1, 1, 7, 70, False, (2, 1, 1, 37)),
        pytest.param(("float32", 200, 300, 4, 4, 160, 160, True), marks=on_real_gpu),
    ],
    ids=str,
)
def test_tiled_attention(case):
    check_attention(*case)


@on_real_gpu
@pytest.mark.parametrize(
    "case",
    [
        ("bfloat16", 512, 512, 4, 4, 64, 64, True),
        ("float16", 333, 517, 4, 2, 128, 128, False),
        ("bfloat16", 517, 333, 6, 1, 40, 72, True),
        ("bfloat16", 333, 517, 4, 4, 256, 256, True),
        ("bfloat16", 512, 512, 4, 4, 64, 64, False, (2, 1, 1, 512)),
        ("bfloat16", 400, 512, 4, 2, 64, 64, True, (2, 4, 1, 512)),
        ("float16", 384, 520, 4, 4, 64, 64, True, (1, 4, 384, 520)),
    ],
    ids=str,
)
def test_attention_that_is_large_enough_for_cudnn(case):
    check_attention(*case)


@pytest.mark.parametrize("size", [16, pytest.param(512, marks=on_real_gpu)])
@pytest.mark.parametrize("hidden", [-1e9, -3e38])
def test_a_query_under_a_huge_finite_mask_spreads_its_gradient_evenly(size, hidden):
    mask = np.zeros((2, 1, size, size))
    mask[1, 0, 3] = hidden
    q, k, v = (put_on(GPU, noise(2, size, 4, 32, seed=seed), "bfloat16") for seed in range(3))
    v.stop_gradient = False
    out = _core.attention(q / 4, k, v, put_on(GPU, mask, "bfloat16"), None, False)
    out[1, 3].sum().backward()
    assert_close(values(out[1, 3]), values(v[1]).mean(0), "bfloat16")
    np.testing.assert_allclose(values(v.grad), np.reshape([0, 1 / size], (2, 1, 1, 1)) + 0 * values(v), rtol=1e-2)


@on_real_gpu
@pytest.mark.parametrize("deterministic", [False, True])
def test_attention_on_one_packed_projection(deterministic):
    before = _core.set_deterministic(deterministic)
    try:
        check(lambda x: _core.attention(*x.unbind(2), None, None, True), [noise(2, 512, 3, 4, 64)], "bfloat16")
    finally:
        _core.set_deterministic(before)


@pytest.mark.parametrize(
    ("cell", "gates", "width", "dtype"),
    [("relu", 1, 70, "float32"), ("gru", 3, 70, "float64"), ("lstm", 4, 70, "float32"), ("lstm", 4, 9, "float32")],
)
def test_a_time_loop_over_several_blocks_of_threads(cell, gates, width, dtype):
    hidden, lengths = 70, [3, 0, 1, 2, 3]

    def run(x, weight, bias, start):
        projection, state = (None, start) if width == hidden else (start, None)
        out, last = _core.recur(cell, True, x, weight, bias, projection, state, None, put_on(x._device, lengths))
        return out if last is None else out + last

    start = noise(5 if width == hidden else hidden, width)
    check(run, [noise(3, 5, gates * hidden), noise(gates * hidden, width) / 8, noise(gates * hidden), start], dtype)


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_attention_drops_the_cpus_weights_and_skips_hidden_tiles(dtype):
    spans = np.random.default_rng(0).integers(0, 71, (1, 2, 75, 4), "int32")
    spans[0, 0, :64, :2] = 0, 64

    def run(q, k, v):
        return _core.attend(q, k, v, None, put_on(q._device, spans), None, False, (0.3, 1, 2), False)[0]

    check(run, [noise(2, 70, 4, 8), noise(2, 75, 2, 8), noise(2, 75, 2, 8, seed=1)], dtype)


@on_real_gpu
def test_tensors_of_over_2_to_the_31_elements():
    count = 2**31 + 4099
    x = _core.full([count], 1, "int8", GPU)
    x[-2] = 5
    y = x + x
    assert int(y.sum()) == 2 * count + 8
    assert int(y[1:].argmax()) == count - 3
    assert int((y[::-1] - x).argmax()) == 1
    assert values(_core.take(y, put_on(GPU, [0, count - 2]), 0)).tolist() == [2, 10]
