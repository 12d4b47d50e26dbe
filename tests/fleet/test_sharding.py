"""Sharded training gives one process's result."""

import contextlib

import numpy as np
import pytest
from ranks import on_ranks

import paddle_dist as paddle
from paddle_dist import _core, nn
from paddle_dist.distributed import get_rank
from paddle_dist.distributed.gathering import gather_whole
from paddle_dist.distributed.mesh import DATA_AXES, Mesh
from paddle_dist.distributed.recompute import recompute
from paddle_dist.distributed.sharding import shard
from paddle_dist.nn import lazy
from paddle_dist.nn.layout import stepped

STAGES = pytest.mark.parametrize("stage", [1, 2, 3])
WIDTH, VOCABULARY = 7, 11


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 10), nn.Linear(10, WIDTH)
        self.gate = self.create_parameter([], default_initializer=nn.initializer.Constant(0.7))
        self.never_used = self.create_parameter([2, 2])

    def forward(self, x):
        return x + self.gate * self.down(self.up(self.norm(x)).tanh())


class Model(nn.Layer):
    """No size divides by 2 or 3, and it has every awkward kind of parameter."""

    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.one_row = self.create_parameter([1, 5, WIDTH])
        self.blocks = nn.LayerList([Block() for _ in range(3)])
        self.one_element = self.create_parameter([1])
        self.nothing = self.create_parameter([0, 3], default_initializer=nn.initializer.Constant())
        self.blocks[1].norm.weight.stop_gradient = True
        self.blocks[2].up.weight = self.blocks[0].up.weight

    def forward(self, ids, path=(0, 1, 2), call=lambda block, x: block(x)):
        x = self.tokens(ids) + self.one_row
        for index in path:
            x = call(self.blocks[index], x)
        return paddle.matmul(x * self.one_element, self.tokens.weight, transpose_y=True)


def build(guarded=False):
    paddle.seed(5)
    with paddle.LazyGuard() if guarded else contextlib.nullcontext():
        return Model()


def loss_of(model, *seed, **options):
    ids = paddle.to_tensor(np.random.default_rng(seed).integers(0, VOCABULARY, (2, 6)))
    return nn.functional.cross_entropy(
        model(ids[:, :-1], **options).flatten(0, 1).astype("float32"), ids[:, 1:].flatten()
    )


def make_optimizer(kind, model, **options):
    clip = nn.ClipGradByGlobalNorm(0.3)
    if kind == "sgd":
        return paddle.optimizer.SGD(0.5, model.parameters(), grad_clip=clip, **options)
    decayed = {p.name for p in model.parameters() if p.ndim > 1}
    options |= {"weight_decay": 0.1, "apply_decay_param_fun": decayed.__contains__, "epsilon": 1e-4}
    return paddle.optimizer.AdamW(0.02, parameters=model.parameters(), grad_clip=clip, **options)


class Run:
    """Some ranks' training; or, without a stage, one process that takes all their batches."""

    def __init__(self, degrees, stage, kind="sgd", guarded=False, dtype=None, **options):
        self.model = build(guarded and stage).to(dtype=dtype)
        self.optimizer = make_optimizer(kind, self.model, multi_precision=bool(dtype))
        self.mesh = Mesh(degrees if stage else {})
        self.shares = range(degrees.get("dp", 1) * degrees["sharding"])
        if stage:
            shard(self.model, self.mesh, stage, **{"bucket_size": 200} | options)
            self.shares = [self.mesh.index(*DATA_AXES)]

    def losses(self, *seed, options=lambda share: {}):
        return [loss_of(self.model, share, *seed, **options(share)) / len(self.shares) for share in self.shares]

    def backward(self, *seed, **options):
        for loss in self.losses(*seed, **options):
            loss.backward()

    def step(self):
        self.optimizer.step()
        self.optimizer.clear_grad()

    def whole(self, tensors):
        return {name: value.numpy() for name, value in gather_whole(tensors, self.mesh).items()}

    def weights(self):
        return self.whole(self.model.state_dict())

    def gradients(self):
        found = {}
        for name, parameter in self.model.named_parameters():
            if (grad := stepped(parameter)._precise_grad) is not None:
                found[name] = grad.detach()
                vars(found[name])["layout"] = stepped(parameter).layout
        return self.whole(found)


def assert_alike(got, expected, tolerance=2e-5):
    if isinstance(expected, dict):
        assert got.keys() == expected.keys()
        for name in expected:
            np.testing.assert_allclose(got[name], expected[name], rtol=tolerance, atol=tolerance, err_msg=name)
    elif isinstance(expected, list | tuple):
        for own, theirs in zip(got, expected, strict=True):
            assert_alike(own, theirs, tolerance)
    else:
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)


def run_script(script, *args, **options):
    return script(Run(*args, **options))


def check(script, stage, degrees=None, tolerance=2e-5, **options):
    degrees = degrees or {"sharding": 2}
    expected = run_script(script, degrees, 0, **options)
    for got in on_ranks(np.prod(list(degrees.values())), run_script, script, degrees, stage, **options):
        assert_alike(got, expected, tolerance)


def plain_steps(run):
    run.backward(0)
    first = run.gradients()
    for step in (1, 2):
        run.step()
        run.backward(step)
    run.step()
    return first, run.weights(), {name: p.numpy() for name, p in run.model.state_dict().items()}


@STAGES
@pytest.mark.parametrize(
    ("degrees", "options"),
    [
        ({"sharding": 2}, {"kind": "sgd", "overlap": False}),
        ({"sharding": 3}, {"kind": "adamw", "guarded": True}),
        ({"dp": 2, "sharding": 2}, {"kind": "sgd"}),
    ],
    ids=str,
)
def test_gradients_and_weights_are_one_processs(stage, degrees, options, device):
    check(plain_steps, stage, degrees, **options)


@STAGES
def test_a_world_of_one_can_be_sharded(stage, device):
    assert_alike(plain_steps(Run({"sharding": 1}, stage)), plain_steps(Run({"sharding": 1}, 0)))


def several_backward_calls(run):
    for step in range(2):
        for micro in range(3):
            run.backward(step, micro)
        run.step()
    for hinted in (False, True):
        run.backward(7)
        with run.mesh.step.accumulating():
            first, second = run.losses(8), run.losses(9)
            sum(first).backward()
            third = run.losses(10)
            sum(second).backward()
            if hinted:
                run.mesh.step.last_backward_begins()
            sum(third).backward()
        run.step()
    return run.weights()


@STAGES
def test_all_backward_calls_before_a_step_count(stage, device):
    check(several_backward_calls, stage, {"dp": 2, "sharding": 2})


def different_paths(run):
    rng = np.random.default_rng(0)
    for step in range(4):
        with run.mesh.step.accumulating() if step % 2 else contextlib.nullcontext():
            for micro in range(2):
                paths = [rng.integers(0, 3, rng.integers(0, 5)).tolist() for _ in range(4)]
                run.backward(step, micro, options=lambda share, paths=paths: {"path": paths[share]})
        run.optimizer.step()
        run.optimizer.clear_grad(False)
    run.backward(9, options=lambda share: {"path": [1] if share == 1 else []})
    return run.gradients(), {name: p.numpy() for name, p in run.model.state_dict().items()}


@STAGES
@pytest.mark.parametrize("degrees", [{"sharding": 3}, {"dp": 2, "sharding": 2}], ids=str)
def test_ranks_may_skip_repeat_and_reorder_blocks(stage, degrees, device):
    check(different_paths, stage, degrees, kind="adamw")


def clearing(run):
    def by_parameter():
        for parameter in run.model.blocks[0].parameters():
            parameter.clear_grad()
        run.model.tokens.weight.grad = None
        run.model.one_row.clear_gradient(False)

    for step, clear in enumerate([run.optimizer.clear_grad, run.model.clear_gradients, by_parameter]):
        run.backward(step, 0)
        clear()
        with run.mesh.step.accumulating():
            run.backward(step, 1)
            clear()
            run.backward(step, 2, options=lambda share: {"path": [0]})
        run.step()
    return run.weights()


@STAGES
def test_gradients_are_cleared_through_the_optimizer_the_layer_or_the_parameter(stage, device):
    check(clearing, stage)


class Nested(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, block, x):
        ctx.block, ctx.x = block, x.detach()
        return block(x)

    @staticmethod
    def backward(ctx, grad):
        ctx.x.stop_gradient = False
        with paddle.enable_grad():
            ctx.block(ctx.x).backward(grad)
        return ctx.x.grad


def recomputing(run):
    for step, call in enumerate([recompute, Nested.apply, recompute]):
        run.backward(step, options=lambda share, call=call: {"call": call, "path": [0, 1, 2, 1]})
        run.step()
    return run.weights()


@STAGES
def test_blocks_can_be_recomputed_with_or_without_a_nested_backward(stage, device):
    check(recomputing, stage)


def split_backward(run):
    found = []
    for step in range(2):
        with run.mesh.step.accumulating():
            passes = []
            for micro in range(2):
                for share in run.shares:
                    x = paddle.to_tensor(np.random.default_rng([step, micro, share]).random((3, WIDTH), "float32"))
                    x.stop_gradient = False
                    y = x
                    for block in run.model.blocks:
                        y = block(y)
                    loss = y.square().mean() / len(run.shares)
                    passes.append(_core.Backward([loss], [None], [x], [], False, False, True))
                    passes[-1].input_grads()
            for late in passes:
                late.finish()
        found.append(run.gradients())
        run.step()
    return found


@STAGES
def test_weight_gradients_can_be_left_for_later(stage, device):
    check(split_backward, stage)


def evaluating_and_editing(run):
    found = []
    for step in range(2):
        with paddle.no_grad():
            found += [loss_of(run.model, 50, batch).item() for batch in range(2)]
            run.model.blocks[1].up.weight.scale_(0.5)
            run.model.tokens.weight[3] = 0.25
        run.model.blocks[0].down.bias.set_value(np.arange(WIDTH, dtype="float32") / 9)
        run.backward(step)
        run.model.one_row.fill_(0.1 * step)
        run.step()
        run.model.blocks[1].norm.weight.stop_gradient = False
        run.model.blocks[0].down.weight.stop_gradient = True
    (slope,) = paddle.grad(loss_of(run.model, 51), [run.model.blocks[0].gate])
    return found, slope.numpy(), run.weights()


@STAGES
def test_weights_can_be_evaluated_edited_frozen_and_thawed_between_steps(stage, device):
    check(evaluating_and_editing, stage, kind="adamw")


def recorded_steps(run):
    for step in range(2):
        with _core.Graph():
            run.backward(step)
            run.step()
    return run.weights()


@STAGES
def test_a_step_can_be_recorded(stage, device):
    check(recorded_steps, stage)


def masters(run):
    for step in range(2):
        run.backward(step)
        run.step()
    return run.whole({key: value for key, value in run.optimizer.state_dict().items() if "master" in key})


@STAGES
def test_sixteen_bit_weights_have_float32_masters(stage, device):
    check(masters, stage, dtype="bfloat16", tolerance=2e-3)


def sum_of_small_gradients(stage):
    mesh = Mesh({"sharding": 2})
    layer = shard(nn.Linear(3, 1, bias_attr=False).to(dtype="bfloat16"), mesh, stage)
    with mesh.step.accumulating():
        for value in [512 if get_rank() == 0 else 0, *[1] * 7]:
            layer(paddle.full([1, 3], value, "bfloat16")).backward()
    return stepped(layer.weight)._precise_grad.flatten().tolist()


@STAGES
def test_sixteen_bit_gradients_are_summed_in_float32(stage, device):
    assert on_ranks(2, sum_of_small_gradients, stage) == [[263, 263], [263]]


def after_other_strategies(stage):
    """Along mp, each rank has some columns of one weight, and all of the other."""
    mesh = Mesh({"sharding": 2, "mp": 2} if stage else {})
    paddle.seed(1)
    with paddle.LazyGuard():
        model = nn.LayerList([nn.Linear(1, 7, bias_attr=False), nn.Linear(3, 5)])
    cut, whole = model[0].weight, model[1].weight
    columns = [[range(0, 2), range(5, 7)], [range(2, 5)]][mesh.index("mp")] if stage else [range(7)]
    lazy.restrict(cut, mesh.layout(cut).cut(1, columns, "mp"))
    if stage:
        shard(model, mesh, stage)
    for parameter in model.parameters():
        parameter.initialize()
    optimizer = make_optimizer("adamw", model)
    for step in range(2):
        shares = [mesh.index("sharding")] if stage else [0, 1]
        for share in shares:
            aim = cut.layout.part_of(paddle.arange(7, dtype="float32").reshape([1, 7]) * (share + step))
            (((cut - aim).square().sum() + (whole - share).square().sum()) / len(shares)).backward()
        optimizer.step()
        optimizer.clear_grad()
    return {name: value.numpy() for name, value in gather_whole(model.state_dict(), mesh).items()}


@STAGES
def test_parameters_that_are_cut_already_are_cut_again(stage, device):
    for got in on_ranks(4, after_other_strategies, stage):
        assert_alike(got, after_other_strategies(0))
