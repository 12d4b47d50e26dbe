"""Recompute gives the gradients that plain backward gives, and holds less."""

import copy
import random

import numpy as np
import pytest
from checks import assert_close, check_gradients
from ranks import on_ranks

import paddle_dist as paddle
import paddle_dist.distributed as dist
import paddle_dist.nn.functional as F
from paddle_dist import _core, nn
from paddle_dist.distributed.gathering import gather_whole
from paddle_dist.distributed.mesh import Mesh
from paddle_dist.distributed.recompute import recompute, recompute_hybrid, recompute_layer, recompute_sequential
from paddle_dist.distributed.rng import get_rng_state_tracker, model_parallel_random_seed
from paddle_dist.distributed.sharding import shard


class Block(nn.Layer):
    def __init__(self, width=8):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.runs = 0

    def forward(self, x, scale=1.0, extra=None):
        self.runs += 1
        hidden = F.dropout(F.gelu(self.up(self.norm(x))), 0.3)
        with get_rng_state_tracker().rng_state():
            hidden = F.dropout(hidden, 0.2) * (1 + random.random() + np.random.rand() + paddle.rand([]))
        x = x + self.down(hidden) * scale
        return x if extra is None else x * extra["gain"][0]


@pytest.fixture(autouse=True)
def _no_named_series():
    yield
    get_rng_state_tracker().reset()


def start(seed=0):
    model_parallel_random_seed(1)
    random.seed(2)
    np.random.seed(3)
    model = nn.Sequential(Block(), Block(), Block())
    return model, paddle.to_tensor(np.random.default_rng(seed).standard_normal((5, 8), "float32"), stop_gradient=False)


def outcome(run, seed=0):
    """The result, the gradients, and what each random series gives next."""
    model, x = start(seed)
    y = run(model, x)
    y.astype("float32").square().sum().backward()
    grads = [p._precise_grad for p in (x, *model.parameters()) if p.grad is not None]
    return [each.numpy() for each in (y, *grads, model(x.astype(model[0].up.weight.dtype)))]


def plain(model, x):
    return model(x)


def each_layer(model, x):
    for block in model:
        recompute_layer(recompute_layer(block))
    return model(x)


def nested(model, x):
    return recompute(lambda x: model[2](recompute(model[1], recompute(model[0], x))), x)


WAYS = {
    "whole": lambda model, x: recompute(model, x),
    "not reentrant": lambda model, x: recompute(model, x, use_reentrant=False),
    "offloaded": lambda model, x: recompute(model, x, offload_indices=[0]),
    "layers": each_layer,
    "nested": nested,
    "sequential": lambda model, x: recompute_sequential({"segments": 2}, model, x),
    "hybrid": lambda model, x: recompute_hybrid({"mp_group": None, "offload": True}, model, x),
}


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_gradients_and_random_numbers_are_those_without_recompute(way, autocast, device):
    cast = paddle.amp.auto_cast(autocast, dtype="bfloat16")
    np.testing.assert_equal(outcome(cast(WAYS[way])), outcome(cast(plain)))


def test_arguments_may_be_keywords_containers_and_tensors_without_gradient(device):
    def run(call):
        return outcome(lambda model, x: call(model[0], x.detach(), 0.5, extra={"gain": [x * 2], "name": "a"}))

    np.testing.assert_equal(run(recompute), run(lambda layer, *args, **kwargs: layer(*args, **kwargs)))
    np.testing.assert_equal(outcome(lambda m, x: recompute(m, x.detach())), outcome(lambda m, x: m(x.detach())))


def test_it_works_inside_a_named_random_series(device):
    inside = get_rng_state_tracker().rng_state
    np.testing.assert_equal(outcome(inside()(nested)), outcome(inside()(plain)))


def test_paddle_grad_works_to_second_order():
    rng = np.random.default_rng(0)
    check_gradients(lambda x, w: recompute(lambda x: (x @ w).tanh().exp(), x), [rng.random((2, 3)), rng.random((3, 3))])


def test_a_split_backward_runs_the_function_again_only_once(device):
    expected = outcome(plain)
    model, x = start()
    backward = _core.Backward([each_layer(model, x).square().sum()], [None], [x], [], False, False, True)
    assert_close(backward.input_grads()[0], expected[1])
    backward.finish()
    assert [block.runs for block in model] == [2, 2, 2]
    for parameter, grad in zip(model.parameters(), expected[2:-1], strict=True):
        assert_close(parameter.grad, grad)


def test_only_the_inputs_are_held_between_forward_and_backward(device):
    def held(run):
        model, x = nn.Sequential(*(Block(64) for _ in range(3))), paddle.randn([1024, 64])
        before = _core.memory_stats(x._device)["allocated"]
        y = run(model, x)
        after_forward = _core.memory_stats(x._device)["allocated"] - before
        y.sum().backward()
        model.clear_gradients(False)
        return after_forward / (4 * x.size), (_core.memory_stats(x._device)["allocated"] - before) / (4 * x.size)

    assert held(plain)[0] > 30
    assert held(each_layer) == pytest.approx((3, 1), abs=0.1)
    assert held(nested) == pytest.approx((1, 1), abs=0.1)


def test_a_copy_of_a_recomputing_layer_uses_its_own_weights():
    layer = recompute_layer(nn.Linear(2, 2))
    twin = copy.deepcopy(layer)
    twin(paddle.ones([1, 2])).sum().backward()
    assert layer.weight.grad is None
    assert_close(twin.weight.grad, np.ones((2, 2)))


def test_what_would_give_a_wrong_gradient_is_an_error():
    x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    changed = x * 1
    y = recompute(paddle.sin, changed)
    changed.add_(1)
    with pytest.raises(RuntimeError, match="inputs of sin"):
        y.backward()
    with pytest.raises(RuntimeError, match="modified in place"):
        recompute(lambda x: x.exp().add_(1), x).backward()
    layer = nn.Sequential(nn.Tanh(), nn.Dropout())
    y = recompute(layer, x)
    layer.eval()
    with pytest.raises(RuntimeError, match="did not repeat itself"):
        y.backward()
    with pytest.raises(ValueError, match="segments, preserve_rng_state"):
        recompute_sequential({"segment": 2}, layer, x)
    with pytest.raises(ValueError, match="segments=3"):
        recompute_sequential({"segments": 3}, layer, x)


def trained(strategy, recomputed):
    """Weights after two steps of two backward passes each, on data that differs by rank."""
    mesh = Mesh({"sharding": 2})
    model, x = start(dist.get_rank())
    optimizer = paddle.optimizer.SGD(0.01, model.parameters())
    for block in model if recomputed else ():
        recompute_layer(block)
    if strategy.endswith("master"):
        model, optimizer = paddle.amp.decorate(model, optimizer, "O2", "bfloat16", master_grad=True)
    wrapped = shard(model, mesh, int(strategy[6]), small_size=0) if "stage" in strategy else paddle.DataParallel(model)
    for _ in range(2):
        for part in x[:2], x[2:]:
            with paddle.amp.auto_cast(strategy.endswith("master"), level="O2", dtype="bfloat16"):
                wrapped(part).astype("float32").square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
    return {name: value.numpy() for name, value in gather_whole(model.state_dict(), mesh).items()}


@pytest.mark.parametrize("strategy", ["data", "data, master", "stage 2", "stage 3", "stage 3, master"])
def test_it_changes_nothing_under_data_parallelism_sharding_and_master_gradients(strategy, device):
    expected = on_ranks(2, trained, strategy, False)[0]
    assert not np.array_equal(expected["0.up.weight"], start()[0][0].up.weight.astype("float32").numpy())
    for weights in on_ranks(2, trained, strategy, True):
        np.testing.assert_equal(weights, expected)


def partitioned():
    ctx = {"mp_group": dist.get_group(), "partition": True, "offload": True}
    np.testing.assert_equal(outcome(lambda model, x: recompute_hybrid(ctx, model, x)), outcome(plain))
    with pytest.raises(ValueError, match="same on all ranks"):
        outcome(lambda model, x: recompute_hybrid(ctx, model, x), dist.get_rank())


def test_ranks_can_each_keep_a_part_of_the_inputs(device):
    on_ranks(2, partitioned)
