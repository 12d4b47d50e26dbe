"""A plain Layer that is split by a plan computes what it did before, and stays in parts wherever that is right."""

import copy
import warnings

import numpy as np
import pytest
from ranks import on_ranks

import paddle_dist as paddle
import paddle_dist.distributed as dist
import paddle_dist.nn.functional as F
from paddle_dist import nn
from paddle_dist.distributed.gathering import gather_whole
from paddle_dist.distributed.mesh import Mesh
from paddle_dist.distributed.recompute import recompute, recompute_layer
from paddle_dist.distributed.sharding import shard
from paddle_dist.distributed.tensor_parallel import (
    ColWiseParallel,
    PlanWarning,
    PrepareLayerInput,
    PrepareLayerOutput,
    RowWiseParallel,
    SequenceParallelBegin,
    SequenceParallelDisable,
    SequenceParallelEnable,
    SequenceParallelEnd,
    apply_plan,
)

WIDTH, HEADS, VOCABULARY = 24, 6, 13
Col, Row = ColWiseParallel, RowWiseParallel


class Attention(nn.Layer):
    """`style` picks one of the ways in which people write it."""

    def __init__(self, style):
        super().__init__()
        self.style, self.heads, self.head_dim, self.width = style, HEADS, WIDTH // HEADS, WIDTH
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.norm = nn.RMSNorm(self.head_dim)

    def mix(self, qkv):
        batch, length, _ = qkv.shape
        heads = HEADS if self.style == "constant heads" else self.heads
        if self.style == "widths":
            q, k, v = (x.reshape([0, 0, heads, self.head_dim]) for x in qkv.split([self.width] * 3, -1))
        else:
            q, k, v = qkv.reshape([batch, length, 3, heads, -1]).unbind(2)
        if self.style == "norm in each head":
            q = self.norm(q)
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).flatten(2)

    def forward(self, x):
        mixed = recompute(self.mix, self.qkv(x)) if self.style == "recomputed" else self.mix(self.qkv(x))
        if self.style == "input's shape":
            mixed = mixed.reshape(x.shape)
        if self.style == "adds the input":
            mixed = mixed + x
        if self.style == "norm over heads":
            mixed = mixed / mixed.square().mean(-1, keepdim=True).sqrt()
        if self.style == "gated by the input":
            mixed = mixed * x.mean(-1, keepdim=True)
        if self.style == "cache":
            self.cache = mixed.detach()
        return self.out(mixed)


class Mlp(nn.Layer):
    def __init__(self):
        super().__init__()
        self.gate_up, self.down = nn.Linear(WIDTH, 2 * 17), nn.Linear(17, WIDTH)

    def forward(self, x):
        gate, up = self.gate_up(x).chunk(2, -1)
        return self.down(F.silu(gate) * up).tanh_()


class Block(nn.Layer):
    def __init__(self, style):
        super().__init__()
        self.norm1, self.attention, self.norm2, self.mlp = (
            nn.LayerNorm(WIDTH),
            Attention(style),
            nn.RMSNorm(WIDTH),
            Mlp(),
        )

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Head(nn.Layer):
    def __init__(self, weight):
        super().__init__()
        self.weight = weight

    def forward(self, x):
        return paddle.matmul(x, self.weight, transpose_y=True)


class Gpt(nn.Layer):
    def __init__(self, style="plain"):
        super().__init__()
        self.style = style
        self.tokens = nn.Embedding(VOCABULARY, WIDTH, padding_idx=-2)
        self.blocks = nn.LayerList([Block(style), Block(style)])
        self.listed = list(self.blocks)
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY) if style == "untied" else Head(self.tokens.weight)

    def forward(self, ids):
        x = self.tokens(ids)
        for block in self.listed:
            x = block(x)
        x = self.norm(x)
        return x @ self.tokens.weight.T if self.style == "parent reads" else self.head(x)


PLAN = {
    "tokens": Row(),
    "blocks.*.qkv": Col(parts=3),
    "blocks.*.out": Row(),
    "blocks.*.gate_up": Col(parts=[17, 17]),
    "blocks.*.down": Row(),
}
SEQUENCE = {
    "tokens": [Col(), SequenceParallelBegin()],
    "blocks.*.attention": SequenceParallelDisable(),
    "blocks.*.mlp": SequenceParallelDisable(need_transpose=False),
    "head": SequenceParallelEnd(),
}


def train(style, plan=None, lazy=False, recomputed=False, stage=0):
    """Weights after two clipped SGD steps of two backward passes each, the last logits, and the shapes seen inside."""
    mesh = Mesh({"sharding": 2, "mp": 2} if stage else {"mp": dist.get_world_size()})
    paddle.seed(1)
    with paddle.LazyGuard() if lazy else paddle.no_grad():
        model = Gpt(style)
    optimizer = paddle.optimizer.SGD(0.5, model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(0.5))
    if plan:
        apply_plan(model, mesh, plan)
    if stage:
        shard(model, mesh, stage, small_size=0)
    for parameter in model.parameters():
        parameter.initialize()
    seen_last, block = {}, model.blocks[1]
    for name, layer in {"out": block.attention.out, "down": block.mlp.down, "norm": block.norm2}.items():
        layer.register_forward_pre_hook(lambda _, inputs, name=name: seen_last.update({name: inputs[0].shape}))
    if recomputed:
        recompute_layer(model.blocks[0])
        recompute_layer(block.attention.out)
    rng = np.random.default_rng(0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PlanWarning)
        for _ in range(2):
            for length in (1, 7):
                ids = paddle.to_tensor(rng.integers(0, VOCABULARY, (2, length + 1)))
                own = ids.chunk(mesh.degree("sharding"))[mesh.index("sharding")]
                F.cross_entropy(model(own[:, :-1]), own[:, 1:]).backward()
            optimizer.step()
            optimizer.clear_grad()
        seen = dict(seen_last)
        with paddle.no_grad():
            logits = model(ids[:, :-1])
    state = gather_whole(model.state_dict() | {"logits": logits}, mesh)
    assert block.attention.heads == HEADS
    return {name: x.numpy() for name, x in state.items()}, seen, " ".join(str(each.message) for each in caught)


def check(style, plan, ranks=2, **options):
    expected = train(style)[0]
    results = on_ranks(ranks, train, style, plan, **options)
    for state, _, _ in results:
        for name, array in expected.items():
            np.testing.assert_allclose(state[name], array, rtol=1e-4, atol=2e-5, err_msg=name)
    return results[0][1:]


@pytest.mark.parametrize(
    "style", ["plain", "parent reads", "widths", "input's shape", "norm in each head", "recomputed"]
)
def test_unchanged_code_works_on_parts(style, device):
    seen, warned = check(style, PLAN)
    assert (seen["out"], seen["down"], warned) == ([2, 7, WIDTH // 2], [2, 7, 8], "")


def test_three_ranks_with_lazy_weights_recompute_and_a_head_of_its_own(device):
    seen, warned = check("untied", PLAN | {"head.weight": Col()}, 3, lazy=True, recomputed=True)
    assert (seen["out"], warned) == ([2, 7, WIDTH // 3], "")


@pytest.mark.parametrize(
    ("style", "changes", "reason"),
    [
        ("plain", {"blocks.*.qkv": Col()}, "is not its part"),
        ("plain", {"blocks.*.qkv": Col(parts=3, divide=["head_dim"])}, "is not its part"),
        ("constant heads", {}, "is not its part"),
        ("norm over heads", {}, "is not its part"),
        ("adds the input", {}, "raises ValueError"),
        ("gated by the input", {}, "gradient would be incomplete"),
        ("cache", {}, "returns or stores"),
    ],
)
def test_code_that_is_wrong_on_parts_gets_the_whole_and_a_warning(style, changes, reason):
    seen, warned = check(style, PLAN | changes)
    assert (seen["out"], seen["down"]) == ([2, 7, WIDTH], [2, 7, 8])
    assert "blocks.*.attention.qkv is gathered" in warned
    assert reason in warned


def test_gathering_that_was_asked_for_is_silent(device):
    plan = {"blocks.*.qkv": Col(gather_output=True), "blocks.*.out": Row(False), "*.down": Row(), "head": Col()}
    seen, warned = check("input's shape", plan)
    assert (seen["out"], warned) == ([2, 7, WIDTH], "")


@pytest.mark.parametrize("recomputed", [False, True])
def test_norms_see_a_part_of_the_sequence_and_get_whole_gradients(recomputed, device):
    seen, warned = check("plain", PLAN | SEQUENCE, recomputed=recomputed)
    assert (seen["norm"], seen["out"], warned) == ([3, 2, WIDTH], [2, 7, WIDTH // 2], "")


@pytest.mark.parametrize(("style", "stage"), [("parent reads", 3), ("norm in each head", 2)])
def test_sharding_stacks_on_a_plan(style, stage, device):
    plan = PLAN | SEQUENCE if stage == 2 else PLAN
    seen, warned = check(style, plan, 4, lazy=True, recomputed=True, stage=stage)
    assert (seen["out"], warned) == ([1, 7, WIDTH // 2], "")


def test_a_layer_may_be_split_and_end_a_range_but_no_tensor_is_cut_twice():
    each = SequenceParallelDisable(need_transpose=False)
    plan = PLAN | SEQUENCE | {"head": [Col(), SequenceParallelEnd()], "*.(gate_up|down)": each}
    del plan["blocks.*.mlp"]
    seen, warned = check("untied", plan)
    assert seen["norm"] == [3, 2, WIDTH]
    assert "needs all the features" in warned


def test_one_layer_can_take_a_part_of_the_sequence():
    assert check("plain", {"blocks.*.mlp": SequenceParallelEnable()})[0]["down"] == [2, 3, 17]


@pytest.mark.parametrize(
    "plan",
    [
        {"blocks.*.attention": SequenceParallelEnable()},
        SEQUENCE | {"blocks.*.attention": SequenceParallelDisable(need_transpose=False)},
        PLAN | {"tokens": SequenceParallelBegin(), "head": SequenceParallelEnd()},
        {"tokens": SequenceParallelBegin()},
        {"blocks.*.mlp": SequenceParallelEnable(), "blocks.*.attention.norm": SequenceParallelEnable()},
    ],
)
def test_a_sequence_plan_that_would_change_the_result_is_dropped_with_a_warning(plan):
    seen, warned = check("plain", plan)
    assert seen["norm"] == [2, 7, WIDTH]
    assert "the sequence stays whole" in warned


def dropout_masks():
    mesh = Mesh({"dp": 2, "mp": 2})
    paddle.seed(dist.get_rank())  # Ranks along mp must come to agree.
    model = nn.Sequential(nn.Linear(4, 64), nn.Dropout(), nn.Linear(64, 32), nn.Dropout())
    apply_plan(model, mesh, {"0": Col(), "2": Row()})
    masks = []
    for layer in model[1], model[3]:
        layer.register_forward_post_hook(lambda _, inputs, y: masks.append((y != 0).tolist()))
    y = recompute(model, paddle.ones([3, 4]))
    y.sum().backward()
    assert masks[:2] == masks[2:]
    return *masks[:2], y.tolist()


def test_dropout_differs_between_parts_and_replicas_and_agrees_on_wholes(device):
    inner, outer, results = zip(*on_ranks(4, dropout_masks), strict=True)
    assert len(set(map(str, inner))) == 4
    assert outer[0] == outer[1] != outer[2] == outer[3]
    assert results[0] == results[1]


def odds_and_ends():
    mesh = Mesh({"mp": 2})
    model, ids = Gpt(), paddle.to_tensor([[1, 2, 3]])
    expected = model(ids)
    twin = copy.deepcopy(apply_plan(model, mesh, PLAN))
    model.tokens.weight.zero_()
    np.testing.assert_allclose(twin(ids).numpy(), expected.numpy(), atol=1e-5)
    assert twin.tokens.weight.shape == [[6, 7][mesh.index("mp")], WIDTH]
    with paddle.amp.auto_cast(dtype="bfloat16"):
        assert twin.blocks[0].attention(paddle.ones([1, 2, WIDTH])).dtype == paddle.bfloat16
    with pytest.raises(ValueError, match="reshape"):  # Only code that is given parts may ask for the whole's shape.
        expected.reshape([1, 3, 2 * VOCABULARY])
    with pytest.raises(ValueError, match="has a plan already"):
        apply_plan(model, mesh, {"norm": SequenceParallelEnable()})

    # A first call with one token repeated must not hide that attention mixes positions.
    model = Gpt()
    expected = model(ids.tile([1, 2]))
    apply_plan(model, mesh, {"blocks.0.attention": SequenceParallelEnable()})
    with warnings.catch_warnings(action="ignore", category=PlanWarning):
        model(paddle.ones([1, 6], "int64"))
    np.testing.assert_allclose(model(ids.tile([1, 2])).numpy(), expected.numpy(), atol=1e-5)

    class Writes(Head):
        def forward(self, x):
            return self.weight.detach().zero_()

    with pytest.raises(RuntimeError, match="only changed a gathered copy"):
        apply_plan(nn.Sequential(Writes(nn.Linear(2, 2).weight)), mesh, {"0": Col()})(ids)
    with pytest.raises(ValueError, match="'style' is not one"):
        apply_plan(Gpt(), mesh, {"*.qkv": Col(divide=["style"])})


def test_copies_autocast_and_refusals_on_ranks():
    on_ranks(2, odds_and_ends)


def test_prepare_plans_add_hooks():
    model = nn.Sequential(nn.Identity())
    plans = [
        PrepareLayerInput(lambda mesh: lambda layer, inputs: inputs[0] + mesh),
        PrepareLayerOutput(lambda mesh: lambda layer, inputs, output: output * mesh),
    ]
    assert apply_plan(model, Mesh({}), {"0": plans}, process_mesh=3)(1) == 12


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        ({"blocks.*.qvk": Col()}, "names no layer"),
        ({"token": Col()}, "Did you mean 'tokens'"),
        ({"blocks.(": Col()}, "regular expression"),
        ({"tokens": Col}, "needs a plan"),
        ({"norm": Row()}, "no `weight` of two axes"),
        ({"*.qkv": Col(parts=5)}, "parts=5"),
        ({"*.qkv": [Col(), Row()]}, "two different ways"),
        ({"norm": PrepareLayerInput()}, "needs fn"),
    ],
)
def test_a_bad_plan_is_refused_even_on_one_rank(plan, words):
    with pytest.raises((ValueError, TypeError), match=words):
        apply_plan(Gpt(), Mesh({}), plan)
