"""Loss scaling and saving when parameters are split over ranks."""

import io

import numpy as np
import pytest
from ranks import on_ranks

import paddle_dist as paddle
import paddle_dist.distributed as dist
from paddle_dist import nn
from paddle_dist.distributed.mesh import Mesh, even_part
from paddle_dist.distributed.sharding import shard
from paddle_dist.nn import lazy


def saved(obj, **options):
    paddle.save(obj, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def loaded(data):
    return paddle.load(io.BytesIO(data))


def split_model(axis):
    """Two layers, cut along their outputs or placed on two stages, and a step in which elements do not interact."""
    paddle.seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(3, 4))
    mesh = axis and Mesh({axis: 2})
    for stage, layer in enumerate(model if axis else ()):
        for parameter in layer.parameters():
            layout = mesh.layout(parameter)
            if axis == "pp":
                layout = type(layout)(mesh, layout.whole, layout.spans, stages=(stage,))
            else:
                layout = layout.cut(parameter.ndim - 1, [even_part(4, 2, mesh.position[axis])], axis)
            lazy.restrict(parameter, layout)
    return model, paddle.optimizer.AdamW(0.1, parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(0.5))


def step(model, optimizer, scaler, factor=1.0):
    loss = sum((p - 1).square().sum() for p in model.parameters() if not p._shape_only)
    scaler.scale(loss * factor).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.clear_grad()


def whole_state(model, optimizer):
    state = dist.gather_state_dict(model.state_dict()) | dist.gather_state_dict(optimizer.state_dict())
    return {key: x.numpy() for key, x in state.items()}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_allclose(found[key], value, rtol=1e-5, atol=1e-7, err_msg=key)


def overflow_on_rank_one(axis):
    (model, optimizer), scaler = split_model(axis), paddle.amp.GradScaler(init_loss_scaling=64)
    for factor in 1.0, (np.inf if dist.get_rank() == 1 else 1.0), 1.0:
        step(model, optimizer, scaler, factor)
    return float(scaler._scale), whole_state(model, optimizer)


def two_steps_in_one_process():
    model, optimizer = split_model(None)
    for _ in range(2):
        step(model, optimizer, paddle.amp.GradScaler(False))
    return {key: x.numpy() for key, x in (model.state_dict() | optimizer.state_dict()).items()}


@pytest.mark.parametrize("axis", ["mp", "pp"])
def test_an_overflow_on_one_rank_makes_all_skip_the_step(device, axis):
    for scale, state in on_ranks(2, overflow_on_rank_one, axis):
        assert scale == 32
        assert_same(state, two_steps_in_one_process())


def overflow_in_a_ranks_own_parameter():
    model, scaler = nn.Linear(1, 1, nn.initializer.Constant(0)), paddle.amp.GradScaler(init_loss_scaling=64)
    model.bias.no_sync = True
    optimizer = paddle.optimizer.SGD(1.0, parameters=model.parameters())
    loss = paddle.DataParallel(model)(paddle.ones([1, 1])) + model.bias * [0, np.inf][dist.get_rank()]
    scaler.scale(loss).backward()
    scaler.minimize(optimizer)
    return float(scaler._scale), float(model.weight)


def test_replicas_skip_together_when_a_gradient_that_is_not_averaged_overflows(device):
    assert on_ranks(2, overflow_in_a_ranks_own_parameter) == [(32, 0)] * 2


def save_and_resume(axis, gathered):
    scaler, owners = paddle.amp.GradScaler(False), split_model(axis)
    step(*owners, scaler)
    for owner in owners:
        with pytest.raises(ValueError, match=r"would lack the rest.*gather_state_dict"):
            saved(owner.state_dict())
    if gathered:
        files = [saved(dist.gather_state_dict(owner.state_dict())) for owner in owners]
    else:
        files = [saved(owner.state_dict(), allow_parts=True) for owner in owners]
    owners = split_model({"mp": "pp", "pp": "mp"}[axis] if gathered else axis)
    for owner, file in zip(owners, files, strict=True):
        owner.set_state_dict(loaded(file))
    step(*owners, scaler)
    return files[0], whole_state(*owners)


@pytest.mark.parametrize("gathered", [True, False])
@pytest.mark.parametrize("axis", ["mp", "pp"])
def test_a_split_model_is_saved_whole_or_in_parts_but_never_by_accident(device, axis, gathered):
    for _, state in on_ranks(2, save_and_resume, axis, gathered):
        assert_same(state, two_steps_in_one_process())


def load_the_others_part():
    model, _ = split_model("mp")
    dist.all_gather_object(files := [], saved(model.state_dict(), allow_parts=True))
    with pytest.raises(ValueError) as caught:
        model.set_state_dict(loaded(files[1 - dist.get_rank()]))
    return str(caught.value)


def test_another_ranks_part_is_refused_although_its_shape_fits():
    assert "part [0:3, 2:4] of [3, 4], but [0:3, 0:2] of [3, 4] is needed" in on_ranks(2, load_the_others_part)[0]


def train_sharded(stage, dtype, early):
    """Three steps with a batch norm, of which the second overflows in one shard. Stage 0 is one process."""
    paddle.seed(0)
    with paddle.LazyGuard() if stage else paddle.no_grad():
        model = nn.Sequential(nn.Linear(3, 7), nn.Tanh(), nn.SyncBatchNorm(7), nn.Linear(7, 2))
    optimizer = paddle.optimizer.Momentum(0.1, parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(0.2))
    if dtype != "float32":
        paddle.amp.decorate(model, optimizer, "O2", dtype, save_dtype="float32")
    if stage:
        shard(model, Mesh({"sharding": 2}), stage, small_size=0)
    scaler, rng = paddle.amp.GradScaler(init_loss_scaling=64), np.random.default_rng(0)
    for number in range(3):
        x, target = (paddle.to_tensor(rng.normal(size=(8, size)), "float32") for size in (3, 2))
        rows = slice(dist.get_rank(), None, 2 if stage else 1)
        scaler.scale((model(x[rows].astype(dtype)) - target[rows]).square().mean()).backward()
        if number == 1 and dist.get_rank() == 0:
            optimizer.stepped()[0]._precise_grad.fill_(np.inf)
        if early:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
    if stage:
        with pytest.raises(ValueError, match="would lack the rest"):
            saved(optimizer.state_dict())
        for owner in model, optimizer:
            owner.set_state_dict(loaded(saved(owner.state_dict(), allow_parts=True)))
    return float(scaler._scale), whole_state(model, optimizer)


@pytest.mark.parametrize(
    ("stage", "dtype", "early"),
    [(1, "float32", True), (2, "float16", False), (3, "float32", False), (3, "float16", True)],
)
def test_scaling_batch_norm_and_saving_hold_under_sharding(device, stage, dtype, early):
    _, expected = train_sharded(0, dtype, early)
    for scale, state in on_ranks(2, train_sharded, stage, dtype, early):
        assert scale == 32 and state.keys() == expected.keys() and state["param_0.step"] == 2
        for key, value in expected.items():
            np.testing.assert_allclose(state[key], value, atol=1e-5 if dtype == "float32" else 2e-3, err_msg=key)
