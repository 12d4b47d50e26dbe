"""Hand-written tensor and sequence parallelism equals plain layers in one process."""

import contextlib
import math

import numpy as np
import pytest
from checks import assert_close
from ranks import on_ranks

import paddle_dist as paddle
import paddle_dist.distributed as dist
import paddle_dist.nn.functional as F
from paddle_dist import nn
from paddle_dist.distributed import differentiable
from paddle_dist.distributed.gathering import gather_whole
from paddle_dist.distributed.mesh import Mesh, even_part
from paddle_dist.distributed.recompute import recompute
from paddle_dist.distributed.rng import get_rng_state_tracker, model_parallel_random_seed
from paddle_dist.distributed.sharding import shard
from paddle_dist.distributed.tensor_parallel import (
    ColumnParallelLinear,
    ParallelCrossEntropy,
    RowParallelLinear,
    VocabParallelEmbedding,
    apply_plan,
    mp_ops,
)
from paddle_dist.distributed.tensor_parallel import sequence as sp

WIDTH, HIDDEN, VOCABULARY = 8, 14, 11


def mp_mesh():
    return Mesh({"mp": dist.get_world_size()}).activate()


class Model(nn.Layer):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        if kind == "plain":
            self.tokens = nn.Embedding(VOCABULARY, WIDTH)
            self.up, self.down = nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH)
        else:
            column, row = ColumnParallelLinear, RowParallelLinear
            if "sequence" in kind:
                column, row = sp.ColumnSequenceParallelLinear, sp.RowSequenceParallelLinear
            self.tokens = VocabParallelEmbedding(VOCABULARY, WIDTH)
            self.up = column(WIDTH, HIDDEN, has_bias=True, gather_output=kind == "gathered")
            self.down = row(HIDDEN, WIDTH, input_is_parallel=kind != "gathered")
        self.before, self.after = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.gain = self.create_parameter([WIDTH])
        if kind == "marked sequence":
            for parameter in (*self.before.parameters(), self.down.bias):
                sp.mark_as_sequence_parallel_parameter(parameter)
            sp.register_sequence_parallel_allreduce_hooks(self, 2, False)

    def block(self, x):
        return self.after(self.down(self.up(self.before(x) * (1 + self.gain)).tanh_()).add_(x))

    def forward(self, ids, labels):
        x = self.tokens(ids).scale_(2.0)
        x = (
            sp.GatherOp.apply(recompute(self.block, sp.ScatterOp.apply(x)))
            if "sequence" in self.kind
            else self.block(x)
        )
        if self.kind == "plain":
            return F.cross_entropy(x @ self.tokens.weight.T, labels[..., None], reduction="none")
        return ParallelCrossEntropy()(mp_ops._c_identity(x) @ self.tokens.weight.T, labels)


def train(kind, lazy=False, stage=0):
    mesh = Mesh({"sharding": 2, "mp": 2}).activate() if stage else mp_mesh()
    paddle.seed(4)
    with paddle.LazyGuard() if lazy else contextlib.nullcontext():
        model = Model(kind)
    if stage:
        shard(model, mesh, stage, small_size=0)
    for parameter in model.parameters():
        parameter.initialize()
    optimizer = paddle.optimizer.SGD(0.5, model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0))
    rng = np.random.default_rng(0)
    for _ in range(2):
        for _ in range(2):
            ids, labels = paddle.to_tensor(rng.integers(0, VOCABULARY, (2, 6, 4)))
            labels[0, 1] = -100
            ids, labels = (x.chunk(mesh.degree("sharding"), 1)[mesh.index("sharding")] for x in (ids, labels))
            losses = model(ids, labels)
            losses.mean().backward()
        optimizer.step()
        optimizer.clear_grad()
    own = {name: p.numpy() for name, p in model.named_parameters() if not (stage or p.is_distributed)}
    return {name: x.numpy() for name, x in gather_whole(model.state_dict() | {"losses": losses}, mesh).items()}, own


@pytest.mark.parametrize(
    ("kind", "ranks", "lazy"),
    [("parallel", 2, False), ("gathered", 3, True), ("sequence", 3, False), ("marked sequence", 2, True)],
)
def test_parallel_layers_train_like_plain_ones(kind, ranks, lazy, device):
    expected = train("plain")[0]
    results = on_ranks(ranks, train, kind, lazy)
    for state, own in [train(kind), *results]:
        for name, array in (state | own).items():
            np.testing.assert_allclose(array, expected[name], rtol=1e-4, atol=1e-5, err_msg=name)
    np.testing.assert_equal(results[0][1], results[-1][1])


@pytest.mark.parametrize("stage", [1, 3])
def test_norms_between_sequence_parallel_layers_are_right_under_sharding(stage, device):
    expected = train("plain")[0]
    del expected["losses"]
    for state, _ in on_ranks(4, train, "sequence", True, stage):
        for name, array in expected.items():
            np.testing.assert_allclose(state[name], array, rtol=1e-4, atol=1e-5, err_msg=name)


def stage_without_gather(split):
    mesh = mp_mesh()
    paddle.seed(0)
    model = nn.Sequential(sp.RowSequenceParallelLinear(4, 3), nn.LayerNorm(3))
    apply_plan(model, mesh, {})
    weights = paddle.randn([4, 3])
    (model(paddle.randn([4, 4])) * (sp.scatter(weights) if split else weights)).sum().backward()
    return model[1].weight.grad.numpy()


def test_a_norm_that_no_gather_follows_gets_the_whole_gradient(device):
    for grad in on_ranks(2, stage_without_gather, True):
        np.testing.assert_allclose(grad, stage_without_gather(False), atol=1e-5)


def collectives():
    """Each collective is a linear map of all ranks' inputs, so NumPy gives its values and its gradients."""
    group = mp_mesh().group("mp")
    rank, split = group.rank, differentiable.Split(group, (3, 4))
    own = [[0, 3, 4], [1, 2, 5, 6]][rank]
    a, b = np.random.default_rng(0).standard_normal((2, 2, 2, 7))
    whole, other = a[0], b[0]
    cases = {  # The input, the result, the result's gradient, and the input's.
        "share": (whole, whole, b[rank], b.sum(0)),
        "add_up": (a[rank], a.sum(0), other, other),
        "scatter": (whole, whole[:, own], other[:, own], other),
        "gather": (whole[:, own], whole, other, other[:, own]),
        "all_gather": (whole[:, own], whole, b[rank], b.sum(0)[:, own]),
        "reduce_scatter": (a[rank], a.sum(0)[:, own], other[:, own], other),
    }
    for name, (given, result, grad, expected) in cases.items():
        x, g = paddle.to_tensor(given, stop_gradient=False), paddle.to_tensor(grad, stop_gradient=False)
        y = getattr(differentiable, name)(x, *([group] if name in ("share", "add_up") else [split, 1]))
        assert_close(y.scale_(2.0), 2 * result)
        assert_close(x, given)
        (first,) = paddle.grad(y, x, g, create_graph=True)
        assert_close(first, 2 * expected)
        assert_close(paddle.grad(first, g, x.detach())[0], 2 * result)


def test_collectives_differentiate_twice_and_their_results_can_be_overwritten(device):
    on_ranks(2, collectives)


def extreme_losses(dtype):
    mesh = mp_mesh()
    whole = paddle.to_tensor([[1e4, -1e4, 0, 3, 1e4], [1, 2, -math.inf, -math.inf, -math.inf], [1, 2, 3, 4, 5]], dtype)
    whole.stop_gradient, labels = False, paddle.to_tensor([[4], [0], [7]])
    expected = F.cross_entropy(whole, labels, reduction="none", ignore_index=7)
    own = even_part(5, 2, mesh.index("mp"))
    for logits in (mp_ops._c_split(whole), mp_ops._c_concat(mp_ops._c_split(whole))):
        losses = ParallelCrossEntropy(ignore_index=7)(logits, labels)
        assert losses.dtype == whole.dtype
        assert_close(losses, expected, scale=50 if dtype == "float32" else 1)
        assert_close(*(paddle.grad(each, whole, retain_graph=True)[0] for each in (losses, expected)), scale=50)
    _, softmax = mp_ops._c_softmax_with_cross_entropy(mp_ops._c_split(whole), labels, None, True, 7)
    assert_close(softmax, F.softmax(whole)[:, own.start : own.stop])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_loss_takes_large_masked_and_gathered_logits(dtype, device):
    on_ranks(2, extreme_losses, dtype)


def bad_input():
    mp_mesh()
    for bad in (-1, 5):
        with pytest.raises(IndexError, match=str(bad)):
            VocabParallelEmbedding(5, 2)(paddle.to_tensor([0, bad]))
        with pytest.raises(IndexError, match=str(bad)):
            ParallelCrossEntropy()(paddle.ones([1, 2]), paddle.to_tensor([bad]))
    with pytest.raises(ValueError, match="does not fit"):
        ParallelCrossEntropy()(paddle.ones([3, 2]), paddle.to_tensor([0]))
    with pytest.raises(ValueError, match="input_is_parallel=False"):
        RowParallelLinear(4, 2)(paddle.ones([1, 2]))
    with pytest.raises(ValueError, match="out_features=1 is too few"):
        ColumnParallelLinear(4, 1)
    with pytest.raises(ValueError, match="pad it to 4"):
        sp.ScatterOp.apply(paddle.ones([3, 2]))
    norm, x = nn.LayerNorm(2), paddle.ones([4, 2])
    with pytest.raises(RuntimeError, match="used before ScatterOp and after"):
        sp.GatherOp.apply(norm(sp.ScatterOp.apply(norm(x))))
    with pytest.raises(RuntimeError, match="whole output of a parallel layer"):
        sp.GatherOp.apply(sp.ScatterOp.apply(x) * RowParallelLinear(2, 2)(x[0]))
    Mesh({"dp": 2}).activate()
    with pytest.raises(ValueError, match="not those along mp"):
        ColumnParallelLinear(4, 4, mp_group=dist.get_group())


def test_bad_input_raises_on_every_rank():
    on_ranks(2, bad_input)


def masks(seeded):
    Mesh({"dp": 2, "mp": 2}).activate()
    tracker = get_rng_state_tracker()
    tracker.reset()
    if seeded:
        model_parallel_random_seed(5)

    def draw():
        return str(F.dropout(paddle.ones([64])).tolist())

    drawn = []
    for _ in range(2):
        with tracker.rng_state():
            drawn.append(draw())
        drawn.append(draw())
    with pytest.raises(ValueError, match="add"), tracker.rng_state("other"):
        pass
    tracker.reset()
    return drawn


@pytest.mark.parametrize("seeded", [False, True])
def test_masks_differ_between_shards_and_replicas_and_agree_on_copies(seeded, device):
    results = on_ranks(4, masks, seeded)
    assert len({mask for drawn in results for mask in drawn}) == 4 * 2 + 2 * 2
    assert results[0][1::2] == results[1][1::2] != results[2][1::2] == results[3][1::2]
    assert on_ranks(4, masks, seeded) == results
