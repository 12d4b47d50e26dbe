"""A captured program holds at every size of its dynamic dimensions, or its function is refused with the line."""

import math
import random

import numpy as np
import pytest

import paddle_dist as paddle
from paddle_dist import nn
from paddle_dist.program.capture import Input, capture
from paddle_dist.program.running import Paths
from paddle_dist.program.tracing import TraceError

NORM, OWN = nn.LayerNorm(2), np.random.RandomState(0)


def captured(function, *shapes):
    inputs = [Input(f"x{at}", shape, paddle.float32) for at, shape in enumerate(shapes)]
    runner = Paths(capture(function, inputs))
    return lambda *given: runner(given, given[0]._device)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.reshape([-1, len(x)]),
        lambda x: x.reshape([int(x.shape[1]), int(x.shape[0])]),
        lambda x: x / float(x.shape[1]),
        lambda x: x[: int(x.shape[0] / 2)],
        lambda x: x * min(int(x.shape[0]), 10),
        lambda x: x + 1 if int(x.shape[0]) == 1 else x - 1,
        lambda x: x.reshape([-1, np.array(x.shape)[0]]),
        lambda x: x + 1 if x.shape[0] > 4 else x - 1,
        lambda x: x + 1 if x.shape[1] > 1 else x - 1,
        lambda x: x + 1 if len(x) == 1 else x - 1,
        lambda x: x + 1 if x.shape[1] == 20 else x - 1,
        lambda x: x.clone().unsqueeze_(0).transpose_([2, 0, 1]).detach_() * 2,
        lambda x: NORM(x[x > 0].reshape([-1, 1]) * paddle.arange(2.0)),
    ],
)
def test_sizes_that_python_made_plain_are_followed(function):
    run = captured(function, (-1, -1))
    for shape in ([1, 2], [3, 1], [1, 1], [11, 20]):
        x = paddle.randn(shape)
        np.testing.assert_array_equal(run(x).numpy(), function(x).numpy())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sum(x[i] for i in range(x.shape[0])),
        lambda x: paddle.stack(x.unbind()[::-1]),
        lambda x: x / math.sqrt(x.shape[0]),
        lambda x: x + paddle.to_tensor(np.arange(x.shape[0], dtype="float32"))[:, None],
        lambda x: x * np.random.rand(),
        lambda x: x + 1 if random.random() < 1e-6 else x,
        lambda x: x + 1 if np.random.uniform(0, 2) > 1.99999 else x,
        lambda x: x + 1 if OWN.rand() < 1e-6 else x,
        lambda x: x + 1 if np.array(x.shape)[0] == 100 else x - 1,
        lambda x: x * {16: 2.0, 32: 3.0}.get(x.shape[0], 1.0),
        lambda x: x / float(x[x > 0].shape[0]),
        lambda x: x * sum(range(x[x > 0].shape[0])),
        lambda x: sum(x[x > 5], x),
        lambda x: (paddle.seed(0), x + paddle.rand([4]))[1],
    ],
)
def test_what_cannot_be_followed_is_refused_with_its_line(function):
    with pytest.raises(TraceError, match=f"test_capture.py:{function.__code__.co_firstlineno}:"):
        captured(function, (-1, 4))


def test_an_object_among_the_outputs_is_refused_at_the_function():
    def function(x):
        return x, object()

    with pytest.raises(TraceError, match=f"test_capture.py:{function.__code__.co_firstlineno}:.*return tensors in"):
        captured(function, (2,))


def test_a_refusal_that_the_function_catches_still_counts():
    def function(x):
        try:
            return x / float(x.max())
        except ValueError:
            return x

    with pytest.raises(TraceError, match=f"test_capture.py:{function.__code__.co_firstlineno + 2}:"):
        captured(function, (-1,))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x: x.exp() if x.size else x.sum(), [[2, 0, 3], [9, 9, 0], [0, 1, 2]]),
        (lambda x: x + x.mT if x.shape[1] == x.shape[2] else x, [[2, 11, 11], [2, 11, 12]]),
        (lambda x: x + bool(x.shape[1] % 7) + 2 * bool(x.shape[2] % 7), [[1, 14, 7], [2, 7, 9], [2, 9, 70]]),
        (lambda x: x if x.shape[1] // 16 * 16 == x.shape[1] else -x, [[1, 48, 3], [1, 47, 3]]),
        (lambda x: x.reshape([0, side := int(x.shape[1] ** 0.5), side, -1]) + x[:, 0, None, None], [[2, 100, 9]]),
    ],
)
def test_empty_equal_round_and_square_sizes_are_found(function, shapes):
    run = captured(function, (-1, -1, -1))
    for x in map(paddle.randn, shapes):
        np.testing.assert_array_equal(run(x).numpy(), function(x).numpy(), strict=True)


def test_a_function_that_needs_a_long_input_is_given_one():
    run, x = captured(lambda x: x.unfold(1, 1024, 256).sum(-1), (-1, -1)), paddle.randn([1, 5000])
    np.testing.assert_array_equal(run(x).numpy(), x.unfold(1, 1024, 256).sum(-1).numpy())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if len(x) * 3 != 300 else x - 1,
        lambda x: x + 1 if int(x.shape[0]) * 3 != 300 else x - 1,
        lambda x: x + 1 if float(x.shape[0]) * 3 != 300 else x - 1,
        lambda x: x + 1 if next(map(int, paddle.shape(x))) * 3 != 300 else x - 1,
        lambda x: sum((1 for _ in range(0, x.shape[0], 99)), x),
        lambda x: sum((1 for _ in range(99, x.shape[0])), x + 1),
    ],
)
def test_a_path_that_no_trace_took_is_an_error_when_it_runs(function):
    run = captured(function, (-1,))
    assert run(paddle.zeros([99])).tolist() == [1] * 99
    with pytest.raises(ValueError, match="another path"):
        run(paddle.zeros([100]))


def test_draws_that_change_nothing_are_allowed_with_a_warning():
    with pytest.warns(UserWarning, match="test_capture.py.*random numbers"):
        run = captured(lambda x: x + 1 if random.uniform(0, 1) < 0.0 else x * 2, (2,))
    assert run(paddle.ones([2])).tolist() == [2, 2]
    assert 1e-7 < random.random() < 1 - 1e-7
    captured(lambda x: x * np.random.RandomState(1).rand(), (2,))


def test_python_converts_all_other_values_as_it_did():
    captured(lambda x: x * int(x.shape[0]), (-1,))
    assert [int(), int("7"), int(2.9), int("11", 2), int("11", base=3), float("1.5")] == [0, 7, 2, 3, 4, 1.5]  # noqa: UP018
    assert type(int(True)) is int and list(range(1, 6, 2)) == [1, 3, 5]
    with pytest.raises(ValueError, match="invalid literal"):
        int("x")


def test_a_path_that_proves_wrong_leaves_no_write_behind():
    count = paddle.zeros([])
    run = captured(lambda x: x + count.add_(1) * (2 if len(x) > 1 else 3), (-1,))
    assert [run(paddle.zeros([size]))[0].item() for size in (2, 1, 2)] == [2, 6, 6]


def test_dimensions_that_must_agree_or_be_large_are_found():
    attend = nn.MultiHeadAttention(8, 2)
    query, keys = paddle.randn([2, 9, 8]), paddle.randn([2, 4, 8])
    run = captured(lambda q, k: attend(q, k, k), (-1, -1, 8), (-1, -1, 8))
    np.testing.assert_array_equal(run(query, keys).numpy(), attend(query, keys, keys).numpy())

    shrink, x = nn.Sequential(nn.Conv2D(1, 2, 11, stride=4), nn.Conv2D(2, 2, 9)), paddle.randn([1, 1, 50, 61])
    np.testing.assert_array_equal(captured(shrink, (-1, 1, -1, -1))(x).numpy(), shrink(x).numpy())


def test_capturing_leaves_the_state_and_the_random_series_as_they_were():
    model, counts = nn.Sequential(nn.BatchNorm1D(4), nn.Dropout()), paddle.zeros([2])

    def step(x):
        counts[0:1].add_(x.sum())
        counts[1:2].add_(x.sum())
        return model(x)

    before, random = {name: x.numpy() for name, x in model.state_dict().items()}, paddle.get_rng_state()
    captured(step, (-1, 4))
    np.testing.assert_equal({name: x.numpy() for name, x in model.state_dict().items()}, before)
    assert counts.tolist() == [0, 0]
    assert paddle.get_rng_state() == random


def test_a_tensor_that_python_carries_from_call_to_call_is_refused():
    class Carrying(nn.Layer):
        last = paddle.zeros([4])

        def forward(self, x):
            self.last = self.last + x.sum(0)
            return self.last

    with pytest.raises(TraceError, match="replaced from call to call"):
        captured(Carrying(), (2, 4))
