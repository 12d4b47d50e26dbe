"""Sorting, running sums, and the random state."""

import io
import math

import numpy as np
import pytest
from checks import COMPLEX, FLOATS, INTEGERS, assert_close, check_gradients, sample

import paddle_dist as paddle
from paddle_dist import _core
from paddle_dist.tensor.creation import shape_only

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable_along_any_axis(dtype, descending):
    x, values = sample(np.random.default_rng(0), (3, 40, 4), dtype)
    x, values = x.T, values.T
    for axis in 0, 1, -1:
        order = np.argsort(values * (-1.0 if descending else 1.0), axis, kind="stable")
        assert_close(x.argsort(axis, descending), order)
        assert_close(x.sort(axis, descending), np.take_along_axis(values, order, axis))
        best, order = x.topk(2, axis, descending), order.take([0, 1], axis)
        assert_close(best.indices, order)
        assert_close(best.values, np.take_along_axis(values, order, axis))


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_is_the_largest_and_the_zeros_are_equal(dtype):
    x = paddle.to_tensor([0.0, -math.nan, -0.0, math.inf, math.nan, -math.inf, -1], dtype)
    assert x.argsort().tolist() == [5, 6, 0, 2, 3, 1, 4]
    assert x.topk(5)[1].tolist() == [1, 4, 3, 0, 2]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_the_extreme_integers_sort(dtype):
    x = paddle.to_tensor([0, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    assert (x.argsort().tolist(), x.argsort(descending=True).tolist()) == ([1, 0, 2], [2, 0, 1])


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS, *COMPLEX])
def test_cumsum_matches_numpy(dtype):
    x, values = sample(np.random.default_rng(0), (3, 50), dtype)
    for axis in None, 0, -1:
        result = x.T.cumsum(axis)
        assert result.dtype.label == (dtype if dtype in FLOATS + COMPLEX else "int64")
        assert_close(result, values.T.cumsum(axis))


def test_a_16_bit_running_sum_is_rounded_once():
    assert float(paddle.ones([512], "bfloat16").cumsum()[-1]) == 512


def test_gradients_match_finite_differences():
    def run(x):
        return [x.cumsum(0) ** 2, x.cumsum(), x.sort(0, True) ** 2, x.topk(2)[0], x[None].bmm(x.T[None])]

    check_gradients(run, [np.random.default_rng(0).normal(size=(3, 4))])


def test_scalars_and_empty_tensors_keep_their_shapes():
    one, none = paddle.to_tensor(3.0), paddle.zeros([2, 0])
    results = one.sort(), one.argsort(), one.topk(1)[0], one.cumsum(0), one.cumsum(), none.sort(), none.cumsum(0)
    assert [x.tolist() for x in results] == [3, 0, 3, 3, [3], [[], []], [[], []]]


def test_they_can_be_recorded_and_be_shape_only():
    x = paddle.to_tensor([3.0, 1, 2])
    with _core.Graph() as graph:
        y = (x * 2).sort().cumsum()
    assert {"sort", "cumsum"} <= set(graph.pending())
    assert y.tolist() == [2, 6, 12]
    with shape_only():
        x = paddle.empty([2, 5])
    assert [(y._shape_only, y.shape) for y in x.cumsum(1).topk(3)] == [(True, [2, 3])] * 2


def test_randperm_is_even_and_the_same_on_every_device():
    paddle.seed(1)
    orders = np.array([paddle.randperm(3).tolist() for _ in range(300)])
    assert (np.sort(orders) == [0, 1, 2]).all()
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 6 and counts.min() > 25
    paddle.seed(1)
    assert paddle.randperm(3, device="cpu").tolist() == orders[0].tolist()


def test_a_saved_random_state_repeats_every_series():
    def draws():
        dropped = paddle.nn.functional.dropout(paddle.ones([32]))
        return paddle.rand([2]).tolist(), dropped.tolist(), paddle.nn.Linear(2, 2).weight.tolist()

    draws()
    paddle.save(paddle.get_rng_state(), buffer := io.BytesIO())
    expected = draws()
    paddle.seed(9)
    paddle.set_rng_state(paddle.load(io.BytesIO(buffer.getvalue())))
    assert draws() == expected != draws()


def test_bad_arguments_are_described():
    x = paddle.ones([2, 3])
    for call, message in [
        (lambda: x.topk(4), "k=4 must be from 0 to 3"),
        (lambda: x.sort(2), "sort: axis 2"),
        (lambda: x.bmm(x), r"bmm: it needs shapes \[b, m, k\]"),
        (lambda: x.cumsum(out=x), r"out has shape \[2, 3\]"),
        (lambda: paddle.set_rng_state([1]), "the list that get_rng_state"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
