"""What variables show while a program is built, and what runs make of them."""

import math
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import paddle_dist as paddle
from paddle_dist import nn, static
from paddle_dist.base.dygraph import guard as dynamic
from paddle_dist.decomposition import decompose
from paddle_dist.nn import functional as F


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def test_the_mode_belongs_to_a_thread():
    seen = []
    (thread := threading.Thread(target=lambda: seen.append(paddle.in_dynamic_mode()))).start()
    thread.join()
    assert seen == [True] and not paddle.in_dynamic_mode()
    paddle.disable_static()
    assert paddle.in_dynamic_mode() and float(paddle.rand([]) * 0) == 0
    with pytest.raises(RuntimeError, match="enable_static"):
        static.data("x", [1])


def test_dynamic_sizes_show_as_minus_one_and_stand_for_the_real_ones(exe):
    x = static.data("x", [None, 3, None, 8])
    y = F.max_pool2d(x, 2).transpose([1, 0, 2, 3])
    assert y.shape == [3, -1, -1, 4] and str(x.shape[0]) == "-1" and x.shape[0] < 0
    assert paddle.nonzero(static.data("fixed", [4, 2])).shape == [-1, 2]
    flat = x.reshape([x.shape[0], -1]) / x.shape[2] + paddle.zeros([paddle.shape(x)[0], 1])
    for given in normal(1, 3, 2, 8), normal(7, 3, 5, 8):
        found = exe.run(feed={"x": given}, fetch_list=[flat, paddle.shape(x), paddle.full([], x.size)])
        assert_allclose(found[0], given.reshape(len(given), -1) / given.shape[2], rtol=1e-6)
        assert list(found[1]) == list(given.shape) and found[2] == given.size
    paddle.disable_static()
    assert y.shape == [3, -1, -1, 4]


def test_int_and_numpys_product_stand_for_dynamic_sizes_too(exe):
    x = static.data("x", [None, 3, None])
    n, c, w = map(int, x.shape)
    assert (n, c, w) == (-1, 3, -1) and isinstance(n, int) and f"{n:d} " + "%d" % w == "-1 -1"  # noqa: UP031
    np.testing.assert_array_equal(x.shape, [-1, 3, -1])
    np.testing.assert_array_equal(tuple(x.shape), [-1, 3, -1])
    channels = [x[:, at] for at in range(paddle.shape(x)[1])]
    fetched = [
        x.reshape([n, -1]) / int(w / 2),
        x.sum() / np.prod(x.shape),
        x.reshape([np.prod(x.shape[:2]), -1]),
    ]
    given = normal(2, 3, 5)
    found = exe.run(feed={"x": given}, fetch_list=[*fetched, channels[-1]])
    for each, wanted in zip(
        found, [given.reshape(2, 15) / 2, given.mean(), given.reshape(6, 5), given[:, 2]], strict=True
    ):
        assert_allclose(each, wanted, rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    "test",
    [lambda n: n % 2 == 0, lambda n: n % 4 > 0, lambda n: n - 7 < 0, lambda n: max(n - 4, 0) > 0, lambda n: n == 0],
)
def test_a_branch_on_arithmetic_with_a_dynamic_size_is_right_or_an_error(exe, test):
    x = static.data("x", [None])
    y, refused = paddle.full([], int(test(x.shape[0]))) + x.sum(), 0
    for size in range(9):
        try:
            assert exe.run(feed={"x": np.zeros(size, "float32")}, fetch_list=[y]) == [test(size)]
        except ValueError as error:
            refused += "test_building.py" in str(error)
    assert 0 < refused < 9


@pytest.mark.parametrize("shape_of", [paddle.shape, lambda x: x.shape])
def test_a_range_over_a_size_that_only_seemed_fixed_is_checked(exe, shape_of):
    x = static.data("x", [None])[:3]
    y = x.sum() + len(range(shape_of(x)[0]))
    assert exe.run(feed={"x": np.zeros(5, "float32")}, fetch_list=[y]) == [3]
    with pytest.raises(ValueError, match=r"test_building\.py"):
        exe.run(feed={"x": np.zeros(2, "float32")}, fetch_list=[y])


def test_a_dynamic_size_can_meet_a_fixed_one(exe):
    x, image = static.data("x", [None, None]), static.data("image", [None, 1, None, None])
    y = paddle.concat([x @ paddle.ones([7, 2]), paddle.ones([3, 1])], 1)
    scores = nn.Linear(169, 2)(F.max_pool2d(nn.Conv2D(1, 1, 3)(image), 2).flatten(1))
    assert scores.shape == [-1, 2]
    found = exe.run(feed={"x": np.ones([3, 7], np.float32), "image": normal(2, 1, 28, 28)}, fetch_list=[y, scores])
    assert found[0].tolist() == [[7, 7, 1]] * 3 and found[1].shape == (2, 2)
    with pytest.raises(ValueError, match="matmul"):
        y @ paddle.ones([4, 4])


def test_only_persistable_tensors_last_from_run_to_run(exe):
    x, scratch, layer = static.data("x", [2]), paddle.zeros([2, 2]), nn.Layer()
    counter = static.create_global_var([1], 0, "int64", persistable=True, name="counter")
    layer.register_buffer("total", paddle.zeros([2]))
    x.scale_(2), paddle.increment(counter), layer.total.add_(x)
    scratch[0] += x
    noise, given = paddle.rand([2]), paddle.ones([2])
    assert counter.item() == 0
    runs = [exe.run(feed={"x": given}, fetch_list=[scratch * 1, "counter", layer.total, noise]) for _ in range(5)]
    assert [each.tolist() for each in runs[-1][:3]] == [[[2, 2], [0, 0]], [5], [10, 10]]
    assert len({float(run[3][0]) for run in runs}) == 5 and given.tolist() == [1, 1]
    exe.run(static.default_startup_program())
    assert counter.item() == 0 and layer.total.tolist() == [0, 0]


def test_results_are_not_overwritten_by_later_runs(exe):
    x = static.data("x", [1])
    fetched = [x, x + 1, paddle.ones([1])]
    runs = [exe.run(feed={"x": [n]}, fetch_list=fetched, return_numpy=False) for n in range(5)]
    assert [[float(each) for each in run] for run in runs] == [[n, n + 1, 1] for n in range(5)]


def test_autocast_is_part_of_the_program(exe):
    x = static.data("x", [2, 2])
    with paddle.amp.auto_cast(dtype="bfloat16"):
        y = x @ x
    assert y.dtype == exe.run(feed={"x": normal(2, 2)}, fetch_list=y, return_numpy=False)[0].dtype == paddle.bfloat16


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda x: bool(x.sum() > 0), "fetch it with Executor.run"),
        (lambda x: x.numpy(), "fetch it with Executor.run"),
        (lambda x: len(x), r"use its shape\[0\]"),
        (lambda x: list(x), "fixed size"),
        (lambda x: x.unbind(), "fixed size"),
        (lambda x: math.sqrt(x.shape[0]), "dynamic size"),
        (lambda x: float(x.shape[0]), "dynamic size"),
        (lambda x: range(x.shape[0]), "range.*fixed size"),
        (lambda x: range(1, int(x.shape[0] / 2)), "range.*fixed size"),
        (lambda x: range(paddle.shape(x)[0]), "range.*fixed size"),
        (lambda x: [0] * x.shape[0], "repeated by a dynamic size"),
        (lambda x: np.array([x.shape[0], 2]), "dynamic size"),
        (lambda x: x.sum().backward(), "minimize"),
    ],
)
def test_what_a_program_cannot_hold_is_refused_with_its_line(misuse, words):
    with pytest.raises(ValueError, match=rf"test_building.py:\d+: .*{words}"):
        misuse(static.data("x", [None, 2]))


def test_wrong_feeds_and_fetches_are_named(exe):
    y = static.data("x", [None, 2]) * 2
    for feed in {}, {"x": np.ones([1, 2])}, {"x": normal(1, 3)}, {"x": normal(2)}:
        with pytest.raises(ValueError, match="input 'x'"):
            exe.run(feed=feed, fetch_list=y)
    with pytest.warns(UserWarning, match="'z'"):
        exe.run(static.CompiledProgram(static.default_main_program()), {"x": normal(1, 2), "z": 0}, y.name)
    with pytest.raises(ValueError, match="no variable named 'z'"):
        exe.run(fetch_list="z")
    with pytest.raises(ValueError, match="another program"):
        exe.run(static.Program(), fetch_list=y)
    with static.program_guard(static.Program()), pytest.raises(ValueError, match="another program"):
        y + 1


def composite(x):
    return paddle.logsumexp(F.softmax(x) * F.normalize(x), 1) + F.layer_norm(x, 4).var() + F.dropout(x, 0.0).mean()


def test_decomposition_keeps_values_and_gradients(exe):
    x, program = static.data("x", [None, 4]), static.default_main_program()
    x.stop_gradient = False
    (y,) = decompose(program, [composite(x)], blacklist={"pd_op.softmax"})
    names = {op.type for op in program.global_block().ops if not op.name().startswith("core.")}
    assert {"softmax", "dropout"} <= names and not names & {"logsumexp", "normalize", "layer_norm"}
    fetched = [y, *static.gradients(y, x)]
    for given in normal(1, 4), normal(5, 4):
        with dynamic():
            eager = paddle.to_tensor(given, stop_gradient=False)
            expected = [(result := composite(eager)).numpy(), paddle.grad(result, eager)[0].numpy()]
        for found, wanted in zip(exe.run(feed={"x": given}, fetch_list=fetched), expected, strict=True):
            assert_allclose(found, wanted, atol=1e-6)


def test_a_clone_goes_its_own_way(exe):
    x = static.data("x", [1])
    twin = static.default_main_program().clone()
    with static.program_guard(twin):
        y = x + 1
    assert_array_equal(exe.run(twin, {"x": [1]}, y), [[2]])
    assert static.default_main_program().num_ops() == 0 and "core.add(%0, 1)" in str(twin)


def test_what_is_no_step_acts_at_once(exe, tmp_path):
    layer = nn.Linear(2, 2, nn.initializer.Assign(paddle.rand([2, 2]))).to(dtype="bfloat16")
    paddle.save({"weight": layer.weight, "bias": paddle.ones([2], "bfloat16")}, tmp_path / "weights")
    layer.weight.set_value(layer.weight * 0)
    assert not layer.weight.numpy().any() and "bfloat16" in repr(layer.weight)
    layer.set_state_dict(paddle.load(tmp_path / "weights"))
    (found,) = exe.run(feed={"x": np.zeros([1, 2])}, fetch_list=layer(static.data("x", [None, 2], "bfloat16")))
    assert layer.weight.numpy().all() and found.tolist() == [[1, 1]]


def test_a_function_that_reads_values_sees_the_real_ones_after_decomposition(exe):
    (counts,) = decompose(static.default_main_program(), [paddle.histogram(static.data("x", [None]), 3)])
    assert_array_equal(exe.run(feed={"x": normal(9)}, fetch_list=counts)[0], np.histogram(normal(9), 3)[0])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("cell", [nn.SimpleRNNCell, nn.LSTMCell])
def test_a_cell_runs_over_a_dynamic_length_with_padding(exe, cell, reverse):
    layer = nn.RNN(cell(3, 3), reverse)

    def results(x, lengths):
        first = x[:, 0] if cell is nn.SimpleRNNCell else (x[:, 0], x[:, -1])
        outputs, last = layer(x, first, lengths)
        return [outputs, last[-1], *paddle.grad((outputs**2).sum() + last[-1].sum(), layer.cell.weight_hh)]

    fetched = results(static.data("x", [None, None, 3]), static.data("n", [None], "int64"))
    for x, n in (normal(1, 1, 3), [1]), (normal(3, 5, 3), [5, 0, 2]):
        with dynamic():
            expected = results(paddle.to_tensor(x), paddle.to_tensor(n))
            for found, wanted in zip(exe.run(feed={"x": x, "n": n}, fetch_list=fetched), expected, strict=True):
                assert_allclose(found, wanted.numpy(), atol=1e-5)


def test_setitem_changes_a_copy(exe):
    x = static.data("x", [1])
    assert np.hstack(exe.run(feed={"x": 2}, fetch_list=[static.setitem(x, 0, 5), x])).tolist() == [5, 2]
