"""Fleet's calls in the orders and mixes in which Paddle's trainers make them."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from ranks import on_ranks

import paddle_dist as paddle
import paddle_dist.distributed as dist
from paddle_dist import nn
from paddle_dist.distributed import fleet
from paddle_dist.distributed.fleet import meta_parallel
from paddle_dist.distributed.fleet.utils import hybrid_parallel_util, mix_precision_utils
from paddle_dist.distributed.sharding import group_sharded_parallel

RNG = np.random.default_rng(0)
INPUTS, LABELS = RNG.normal(size=(8, 4)).astype("float32"), RNG.integers(0, 6, (8, 1))
HEAD = RNG.normal(size=(4, 6)).astype("float32")


def start(**degrees):
    strategy = fleet.DistributedStrategy()
    strategy.hybrid_configs = {f"{axis}_degree": degree for axis, degree in degrees.items()}
    fleet.init(is_collective=True, strategy=strategy)
    paddle.seed(1)
    return fleet.get_hybrid_communicate_group()


class Head(nn.Layer):
    """Split by hand."""

    def __init__(self, groups, sliced=True):
        super().__init__()
        self.group = groups.get_model_parallel_group()
        own = np.split(HEAD, self.group.nranks, 1)[self.group.rank]
        self.weight = self.create_parameter(own.shape, nn.initializer.Assign(own) if sliced else None)
        self.weight.is_distributed, self.weight.split_axis = self.group.nranks > 1, 1

    def forward(self, x):
        return dist.collective._c_identity(x, group=self.group) @ self.weight


def loss_fn(logits, labels):
    return meta_parallel.ParallelCrossEntropy()(logits, labels).mean()


def parts(groups):
    """Layers, an optimizer for them, and this rank's data."""
    layers = [meta_parallel.ColumnParallelLinear(4, 4, has_bias=True), nn.Tanh(), Head(groups)]
    parameters = [parameter for layer in layers for parameter in layer.parameters()]
    optimizer = paddle.optimizer.SGD(0.5, parameters=parameters, grad_clip=nn.ClipGradByGlobalNorm(0.1))
    rows = next(iter(paddle.io.DistributedBatchSampler(INPUTS, 8 // groups.mesh.degree("dp", "sharding"))))
    return layers, optimizer, [paddle.to_tensor(INPUTS[rows]), paddle.to_tensor(LABELS[rows])]


def weights(model):
    return np.concatenate([x.numpy().ravel() for x in dist.gather_state_dict(model.state_dict()).values()])


def trained(calls, **degrees):
    groups = start(**degrees)
    layers, optimizer, (x, y) = parts(groups)
    model = nn.Sequential(*layers)
    for call in calls.split():
        if call == "TensorParallel":
            model = meta_parallel.TensorParallel(model, groups, strategy=None)
        elif call == "distributed_model":
            model = fleet.distributed_model(model)
        elif call == "DataParallel":
            model = paddle.DataParallel(model)
        elif call == "distributed_optimizer":
            optimizer = fleet.distributed_optimizer(optimizer)
        else:
            ranks = {"group": groups.get_sharding_parallel_group(), "dp_group": groups.get_data_parallel_group()}
            with pytest.warns(UserWarning, match="exclude_layer has 'GroupNorm'"):
                model, *_ = group_sharded_parallel(model, optimizer, call, exclude_layer=["GroupNorm"], **ranks)
    for _ in range(2):
        loss_fn(model(x), y).backward()
        optimizer.step()
        optimizer.clear_grad()
    return weights(model)


@pytest.mark.parametrize(
    ("calls", "degrees"),
    [
        ("p_g_os", {"sharding": 2, "mp": 2}),
        ("TensorParallel os_g", {"sharding": 2, "mp": 2}),
        ("TensorParallel distributed_model", {"sharding": 2, "mp": 2}),
        ("distributed_model p_g_os", {"sharding": 2, "dp": 2}),
        ("distributed_model os", {"mp": 2, "dp": 2}),
        ("p_g_os distributed_model", {"sharding": 2, "mp": 2}),
        ("DataParallel", {"dp": 2, "mp": 2}),
        ("distributed_optimizer", {"sharding": 2, "mp": 2}),
    ],
    ids=str,
)
def test_wrappers_stack_in_any_order_over_a_weight_that_is_split_by_hand(calls, degrees, device):
    assert_allclose(on_ranks(4, trained, calls, **degrees)[3], trained(""), atol=1e-6)


def test_the_optimizer_alone_clips_a_weight_that_is_split_by_hand(device):
    assert_allclose(on_ranks(2, trained, "distributed_optimizer", mp=2)[1], trained(""), atol=1e-6)


def pipelined():
    layers, optimizer, batch = parts(start(pp=2, mp=2))
    model = meta_parallel.PipelineLayer(layers, loss_fn=loss_fn)
    trainer = fleet.distributed_model(mix_precision_utils.MixPrecisionLayer(model))
    for _ in range(2):
        trainer.train_batch(batch, optimizer)
    return weights(model)


def test_a_stage_keeps_the_parts_of_a_weight_that_is_split_by_hand(device):
    assert_allclose(on_ranks(4, pipelined)[3], trained(""), atol=1e-6)


def averaged_late():
    layers, optimizer, (x, y) = parts(start(mp=2))
    model = fleet.distributed_model(nn.Sequential(*layers))
    for _ in range(2):
        with model.no_sync():
            loss_fn(model(x), y).backward()
        hybrid_parallel_util.fused_allreduce_gradients(model.parameters(), None)
        optimizer.step()
        optimizer.clear_grad()
    return weights(model)


def test_averaging_by_hand_never_mixes_different_parts(device):
    assert_allclose(on_ranks(2, averaged_late)[1], trained(""), atol=1e-6)


def copied():
    groups = start(mp=2)
    model = nn.Sequential(nn.Linear(1, 1, bias_attr=False), Head(groups))
    model[0].weight.fill_(dist.get_rank() + 1)
    hybrid_parallel_util.broadcast_mp_parameters(model, groups)
    return model[0].weight.item(), model[1].weight.numpy()


def test_copying_along_mp_leaves_the_parts_alone(device):
    whole, part = on_ranks(2, copied)[1]
    assert whole == 1 and (part == HEAD[:, 3:]).all()


def assigned(lazy):
    groups = start(mp=2)
    own = np.split(HEAD, 2, 1)[groups.get_model_parallel_rank()]
    with paddle.LazyGuard() if lazy else paddle.no_grad():
        attrs = [paddle.ParamAttr(initializer=nn.initializer.Assign(value)) for value in (own, HEAD)]
        layers = [meta_parallel.ColumnParallelLinear(4, 6, attr) for attr in (*attrs, None)]
        nn.initializer.Assign(own)(layers[2].weight)
    return weights(fleet.distributed_model(nn.LayerList(layers)))


@pytest.mark.parametrize("lazy", [False, True])
def test_a_parallel_layer_can_be_assigned_its_part_or_the_whole(lazy, device):
    assert (on_ranks(2, assigned, lazy)[0].reshape(3, 4, 6) == HEAD).all()


def with_a_stray(**degrees):
    """The loss has a parameter of its own, whose first gradient overflows on one rank."""
    layers, _, (x, y) = parts(start(**degrees))
    model = fleet.distributed_model(nn.Sequential(*layers))
    heat = paddle.create_parameter([1], "float32", default_initializer=nn.initializer.Constant(1))
    optimizer = fleet.distributed_optimizer(paddle.optimizer.SGD(0.5, parameters=[*model.parameters(), heat]))
    scaler = paddle.amp.GradScaler(init_loss_scaling=4)
    for factor in 0 if dist.get_rank() else np.inf, 0:
        scaler.scale(loss_fn(model(x) * heat, y) + (factor * heat).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
    return [*weights(model), heat.item()]


@pytest.mark.parametrize("axis", ["dp", "sharding"])
def test_a_parameter_outside_the_model_is_averaged_by_the_optimizer(axis, device):
    for result in on_ranks(2, with_a_stray, **{axis: 2}):
        assert_allclose(result, with_a_stray(), atol=1e-6)


def with_a_learnt_loss(scheduled, **degrees):
    layers, _, batch = parts(start(**degrees))
    heat = paddle.create_parameter([1], "float32", default_initializer=nn.initializer.Constant(1))

    def heated(outputs, labels):
        return loss_fn(outputs * heat, labels)

    model = fleet.distributed_model(nn.Sequential(*layers), loss_fn=heated)
    optimizer = paddle.optimizer.SGD(0.5, [*model.parameters(), heat], grad_clip=nn.ClipGradByGlobalNorm(0.1))
    fleet.distributed_optimizer(optimizer)
    for _ in range(3):
        if scheduled:
            model.train_batch(batch, optimizer)
        else:
            heated(model(batch[0]), batch[1]).backward()
            optimizer.step()
            optimizer.clear_grad()
    return [*weights(model), heat.item()]


@pytest.mark.parametrize("scheduled", [False, True])
def test_a_parameter_of_the_loss_is_trained_and_clipped_on_every_stage(scheduled, device):
    for result in on_ranks(4, with_a_learnt_loss, scheduled, dp=2, pp=2):
        assert_allclose(result, with_a_learnt_loss(scheduled), atol=1e-6)


def resumed_before_the_cut(**degrees):
    start(**degrees)
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), paddle.to_tensor(INPUTS)
    optimizer = paddle.optimizer.Momentum(0.1, parameters=model.parameters())
    for wrap in fleet.distributed_model, None:
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        model = wrap(model) if wrap else model
    return {key: x.numpy() for key, x in dist.gather_state_dict(optimizer.state_dict()).items()}


def test_optimizer_state_from_before_a_cut_is_not_saved_in_place_of_the_present_one(device):
    found = on_ranks(2, resumed_before_the_cut, pp=2)[0]
    for key, value in resumed_before_the_cut().items():
        assert_allclose(found[key], value, atol=1e-6)


def sampler_older_than_the_mesh():
    sampler = paddle.io.DistributedBatchSampler(range(8), 2)
    start(pp=2)
    return len(sampler), list(sampler)


def test_a_sampler_follows_a_mesh_that_is_made_after_it():
    assert on_ranks(4, sampler_older_than_the_mesh) == [(2, [[0, 1], [4, 5]])] * 2 + [(2, [[2, 3], [6, 7]])] * 2


def warnings_about_batches(style, differ):
    start(pp=2)
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    model = fleet.distributed_model(model) if style == "fleet" else dist.parallelize(model)[0]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model(paddle.to_tensor(INPUTS) + differ * dist.get_rank())
    return sum("Ranks 0 and 1 hold parts of one model" in str(each.message) for each in caught)


@pytest.mark.parametrize("differ", [0, 1])
@pytest.mark.parametrize("style", ["fleet", "parallelize"])
def test_stages_that_are_given_different_values_are_reported(style, differ, device):
    assert on_ranks(2, warnings_about_batches, style, differ) == [differ, 0]


def misused():
    head = Head(start(mp=2), sliced=False)
    with pytest.warns(UserWarning, match="parts start as copies") if dist.get_rank() else paddle.no_grad():
        fleet.distributed_model(head)

    layers, optimizer, (x, y) = parts(start(sharding=2))
    model = fleet.distributed_model(nn.Sequential(*layers))
    with pytest.raises(ValueError, match="DataParallel: this model is sharded"):
        paddle.DataParallel(model)
    loss_fn(model(x), y).backward()
    with pytest.raises(ValueError, match="fleet has sharded this model at stage 1 already"):
        group_sharded_parallel(model, optimizer, "p_g_os")


def test_what_would_train_badly_is_reported(device):
    on_ranks(2, misused)


def test_the_wrapper_has_the_models_attributes():
    head = Head(start())
    assert fleet.distributed_model(head).weight is head.weight
    assert not hasattr(fleet.distributed_model(nn.Tanh()), "weight")
