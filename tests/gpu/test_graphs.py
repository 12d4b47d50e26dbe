"""Compiled steps become CUDA graphs, which never hold anything stale."""

import threading

import numpy as np
import pytest
from checks import assert_close
from gpu_simulator import SIMULATED

import paddle_dist as paddle
from paddle_dist import _core
from paddle_dist.jit import to_static

pytestmark = pytest.mark.skipif(not _core.gpu_count(), reason="there is no GPU")


@pytest.fixture(autouse=True)
def on_the_gpu():
    with paddle.device_guard("gpu:0"):
        yield


def counted(run):
    before = _core.graph_counts(0)
    result = run()
    return result, {name: count - before[name] for name, count in _core.graph_counts(0).items()}


def train(compile, rows, steps=12):
    paddle.seed(0)
    weight, bias = (paddle.create_parameter(shape, "float32") for shape in ([8, 8], [8]))
    rates = paddle.optimizer.lr.ExponentialDecay(0.01, 0.8)
    optimizer = paddle.optimizer.SGD(rates, parameters=[weight, bias])

    @compile
    def step(x):
        y = paddle.nn.functional.linear(x + paddle.rand(x.shape), weight, bias) @ weight
        loss = (y * y).sum()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        rates.step()
        return loss

    batches = [paddle.rand([rows, 8]) for _ in range(steps)]
    return [*map(step, batches), weight, bias]


def assert_all_close(got, wanted):
    for x, y in zip(got, wanted, strict=True):
        assert_close(x, y, scale=10)


@pytest.mark.parametrize("full_graph", [False, True])
def test_a_training_step_is_one_graph_with_fresh_inputs_rates_and_draws(full_graph):
    rows = 3 + full_graph
    got, counts = counted(lambda: train(to_static(full_graph=full_graph), rows))
    assert_all_close(got, train(lambda step: step, rows))
    assert counts["captured"] == 1 and 7 <= counts["launched"] <= 10


@pytest.mark.skipif(not SIMULATED, reason="needs a driver that refuses")
def test_work_that_cannot_be_captured_is_launched_as_it_is(monkeypatch):
    monkeypatch.setenv("SIMULATOR_REFUSES_GRAPHS", "1")
    got, counts = counted(lambda: train(to_static, 5))
    assert_all_close(got, train(lambda step: step, 5))
    assert (counts["refused"], counts["launched"]) == (1, 0)


def test_a_graph_holds_convolutions():
    def body(x):
        for _ in range(4):
            x = paddle.nn.functional.conv2d(x * 0.1, weight, padding=1)
        return x.sum()

    weight, compiled = paddle.rand([4, 4, 3, 3]), to_static(body)
    images = [paddle.rand([1, 4, 5, 5]) for _ in range(6)]
    got, counts = counted(lambda: [compiled(x) for x in images])
    assert_all_close(got, map(body, images))
    assert counts["launched"] > 1


def powers(x, weight):
    for _ in range(5):
        x = x @ weight
    return x.sum()


def test_a_product_of_other_tensors_is_another_graph():
    x, compiled = paddle.ones([2, 2]), to_static(powers)
    weights = [paddle.full([2, 2], value) for value in (0.5, 1.0)]
    results, counts = counted(lambda: [compiled(x, weights[i % 2]).item() for i in range(12)])
    assert results == [4, 128] * 6
    assert counts["captured"] == 2


@pytest.mark.parametrize(("steps", "captured"), [(4, 3), (1, 0)])
def test_no_graph_outlives_the_memory_that_it_was_made_on(steps, captured):
    x, weight, compiled = paddle.ones([3, 3]), paddle.ones([3, 3]), to_static(powers)
    compiled(x, weight)

    def run():
        for _ in range(3):
            paddle.device.cuda.empty_cache()
            assert [compiled(x, weight).item() for _ in range(steps)] == [9 * 3**5] * steps

    assert counted(run)[1]["captured"] == captured


@pytest.mark.skipif(not SIMULATED, reason="fills the GPU's memory")
def test_a_plan_uses_the_gaps_between_tensors_before_it_runs_out_of_memory():
    compiled, x = to_static(lambda x: (x.cumsum(0) + 1).sum()), paddle.ones([4])
    compiled(x)
    paddle.device.cuda.empty_cache()
    blocks = []
    with pytest.raises(MemoryError):
        while True:
            blocks.append(paddle.empty([1 << 20], "uint8"))
    del blocks[::2]
    try:
        assert compiled(x).item() == 14
    finally:
        blocks.clear()
        paddle.device.cuda.empty_cache()
        paddle.device.cuda.reset_max_memory_allocated()  # After such a peak, no step would keep 16-bit weights.


def test_host_calls_and_copies_see_the_work_before_them():
    seen = []

    @to_static
    def f(x, weight):
        y = powers(x, weight)
        _core.host_call("look", lambda: seen.append(y.item()), [y], [])
        return (powers(x, weight).cpu() + y.cpu()).cuda() + powers(x, weight)

    x, weight = paddle.ones([1, 1]), paddle.ones([1, 1])
    for i in range(6):
        assert f(x.fill_(i), weight).item() == 3 * i
    assert seen == list(range(6))


def test_threads_share_the_gpu_with_a_compiled_step():
    compiled, results = to_static(powers), {}

    def work(value, function):
        weight = paddle.eye(4)
        results[value] = [function(paddle.full([4, 4], value), weight) for _ in range(30)]

    threads = [threading.Thread(target=work, args=pair) for pair in enumerate([compiled, compiled, powers], 1)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert {value: np.unique([x.item() for x in each]).tolist() for value, each in results.items()} == {
        value: [16 * value] for value in (1, 2, 3)
    }
