"""An awkward model, and scripts that run on it both sharded and in one process."""

import contextlib
import functools

import numpy as np
import pytest
from ranks import on_ranks

import paddle_dist as paddle
from paddle_dist import nn
from paddle_dist.distributed.gathering import gather_whole
from paddle_dist.distributed.mesh import DATA_AXES, Mesh
from paddle_dist.distributed.sharding import shard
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


@functools.cache
def mesh_of(**degrees):
    """Meshes are reused because on a GPU each of their groups takes a while to connect."""
    return Mesh(degrees)


class Run:
    """Some ranks' training; or, without a stage, one process that takes all their batches."""

    def __init__(self, degrees, stage, kind="sgd", guarded=False, dtype=None, **options):
        self.model = build(guarded and stage).to(dtype=dtype)
        self.optimizer = make_optimizer(kind, self.model, multi_precision=bool(dtype))
        self.mesh = mesh_of(**degrees if stage else {})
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
