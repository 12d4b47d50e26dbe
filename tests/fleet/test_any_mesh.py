"""The promise: any layout gives one process's result, to rounding.

Set MESH_SEEDS=A:B to draw other layouts than the usual ones.
"""

import contextlib
import math
import os
import random
import warnings
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pytest
from ranks import on_ranks

import paddle_dist as paddle
import paddle_dist.distributed as dist
import paddle_dist.nn.functional as F
from paddle_dist import nn
from paddle_dist.distributed import fleet
from paddle_dist.distributed.fleet import meta_parallel as mp
from paddle_dist.nn.layout import is_held, stepped

VOCABULARY, WIDTH, HEADS, CONTEXT, BATCH, STEPS = 20, 8, 4, 6, 32, 3
CLIP = 0.05  # Well under the gradients' norm.


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.heads = HEADS
        self.norm, self.qkv, self.out = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 12), nn.Linear(12, WIDTH)

    def forward(self, x, mask):
        q, k, v = self.qkv(self.norm(x)).reshape([0, 0, 3, self.heads, -1]).unbind(2)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, mask).flatten(2))
        return x + self.down(F.gelu(self.up(x)))


class PlainGpt(nn.Layer):
    """Written for one process: tied weights, a fused projection, a mask for every block and a skip over them all."""

    def __init__(self, blocks):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(CONTEXT + 1, WIDTH)
        self.blocks = nn.LayerList([Block() for _ in range(blocks)])
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, ids):
        mask = paddle.ones([CONTEXT, CONTEXT], "bool").tril() & (ids != 0)[:, None, None, :]
        x = skip = self.tokens(ids) + self.positions.weight[:CONTEXT]
        for block in self.blocks:
            x = block(x, mask)
        return paddle.matmul(self.norm(x + skip), self.tokens.weight, transpose_y=True)


SPLITS = {
    "mp_config": {
        "parallelize_plan": {
            "tokens": dist.RowWiseParallel(),
            "blocks.*.qkv": dist.ColWiseParallel(parts=3),
            "blocks.*.out": dist.RowWiseParallel(),
            "blocks.*.up": dist.ColWiseParallel(),
            "blocks.*.down": dist.RowWiseParallel(),
        }
    },
    "pp_config": {"split_spec": "blocks"},
}


class ParallelBlock(nn.Layer):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = mp.ColumnParallelLinear(WIDTH, 3 * WIDTH, has_bias=True, gather_output=False)
        self.out = mp.RowParallelLinear(WIDTH, WIDTH, input_is_parallel=True)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).reshape([0, 0, -1, 3, WIDTH // HEADS]).unbind(3)
        return x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).flatten(2))


def tied_head(embedding, x):
    return paddle.matmul(fleet.layers.mpu.mp_ops._c_identity(x), embedding.weight, transpose_y=True)


def fleet_gpt(blocks, chunks):
    """Written as Paddle's users write for fleet."""
    table = mp.VocabParallelEmbedding, None, "weight", VOCABULARY, WIDTH
    layers = [
        mp.SharedLayerDesc("tokens", *table),
        *(mp.LayerDesc(ParallelBlock) for _ in range(blocks)),
        mp.LayerDesc(nn.LayerNorm, WIDTH),
        mp.SharedLayerDesc("tokens", table[0], tied_head, *table[2:]),
    ]
    loss = mp.ParallelCrossEntropy()
    return mp.PipelineLayer(
        layers,
        loss_fn=lambda logits, labels: loss(logits, labels).mean(),
        seg_method="layer:ParallelBlock",
        num_virtual_pipeline_stages=chunks,
    )


@dataclass(frozen=True)
class Layout:
    style: str  # "parallelize", "plain" (a plain Layer through fleet) or "fleet".
    dp: int = 1
    sharding: int = 1
    pp: int = 1
    mp: int = 1
    stage: int = 1
    schedule: str = "1F1B"
    chunks: int = 1
    blocks: int = 4
    micro_batches: int = 1
    recompute: bool = False
    lazy: bool = False
    compiled: str = ""  # The "step", the model "before" or "after" it is split, its "blocks", or by the "option".
    fused: bool = True  # If not, recordings run as they are, as small ones do outside the tests.
    peeks: bool = False  # Whether ranks read values, each at points of its own.

    @property
    def ranks(self):
        return self.dp * self.sharding * self.pp * self.mp


def draw(seed):
    rng = random.Random(seed)
    degrees = dict.fromkeys(["dp", "sharding", "pp", "mp"], 1)
    for _ in range([2, 3, 2, 1][seed // 3 % 4]):
        degrees[rng.choice([axis for axis in degrees if degrees[axis] < 4])] *= 2
    style = ["plain", "fleet", "parallelize"][seed % 3]
    layout = Layout(style, **degrees, stage=rng.choice([1, 2, 3]), lazy=rng.random() < 0.5)
    if style == "parallelize":
        return layout
    schedule = rng.choice(["gpipe", "1F1B", "interleaved", "zero-bubble"])
    chunks = 2 if schedule == "interleaved" and layout.pp > 1 else 1
    layout = replace(layout, schedule=schedule, chunks=chunks, blocks=max(layout.blocks, layout.pp * chunks))
    return replace(layout, micro_batches=rng.choice([1, 2, 4]), recompute=rng.random() < 0.5)


def draw_compiled(seed):
    layout, ways = draw(seed), ["step", "option", "before", "step", "after", "option", "blocks"]
    way = ways[seed % len(ways)]
    return replace(
        layout,
        compiled="step" if (way, layout.style) == ("option", "parallelize") else way,
        peeks=seed % 4 > 0,
        fused=seed % 5 > 0,
    )


def peek(chance, layer, inputs, output):
    def read(_=None):
        if chance.random() < 0.3:
            paddle.ones([]).item()

    read()
    if not output.stop_gradient:
        output.register_hook(read)


def prepare(layout, make_optimizer):
    """The model, and a function that takes one step on this rank's share of a batch."""
    strategy = fleet.DistributedStrategy()
    strategy.hybrid_configs = {f"{axis}_degree": getattr(layout, axis) for axis in ("dp", "sharding", "pp", "mp")}
    strategy.pipeline_configs = {
        "accumulate_steps": layout.micro_batches,
        "schedule_mode": layout.schedule,
        "vpp_degree": layout.chunks,
    }
    strategy.sharding_configs, strategy.recompute = {"stage": layout.stage}, layout.recompute
    strategy.compile = layout.compiled == "option"
    if layout.style != "parallelize":
        fleet.init(is_collective=True, strategy=strategy)
    paddle.seed(5)
    with paddle.LazyGuard() if layout.lazy else contextlib.nullcontext():
        model = fleet_gpt(layout.blocks, layout.chunks) if layout.style == "fleet" else PlainGpt(layout.blocks)
    optimizer = make_optimizer(parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(CLIP))

    def compiled(way, function):
        return paddle.jit.to_static(function) if layout.compiled == way else function

    chance = random.Random(dist.get_rank())
    for layer in model.sublayers():
        if isinstance(layer, Block | ParallelBlock):
            compiled("blocks", layer)
        if layout.peeks and isinstance(layer, nn.LayerNorm):
            layer.register_forward_post_hook(partial(peek, chance))
    compiled("before", model)

    if layout.style != "parallelize":
        extras = {"loss_fn": F.cross_entropy, "config": SPLITS} if layout.style == "plain" else {}
        trainer, optimizer = fleet.distributed_model(model, **extras), fleet.distributed_optimizer(optimizer)
        return compiled("after", model), compiled("step", lambda batch: trainer.train_batch(batch, optimizer))

    grid = np.arange(layout.ranks).reshape(layout.dp, layout.pp, layout.sharding, layout.mp)
    config = SPLITS | {"dp_config": {"sharding_level": layout.stage}}
    model, optimizer = dist.parallelize(
        model, optimizer, dist.ProcessMesh(grid, ["dp", "pp", "sharding", "mp"]), config
    )

    def step(batch):
        loss = F.cross_entropy(model(batch[0]), batch[1])
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return compiled("after", model), compiled("step", step)


def whole(model):
    return {name: x.numpy() for name, x in dist.gather_state_dict(model.state_dict()).items()}


@contextlib.contextmanager
def in_float64_and_really_split():
    paddle.set_default_dtype("float64")
    try:
        with warnings.catch_warnings(action="error", category=dist.tensor_parallel.PlanWarning):
            yield
    finally:
        paddle.set_default_dtype("float32")


def train(layout):
    """For each optimizer: the first and last weights, the losses, and this rank's own parts by where they belong."""
    tokens = np.random.default_rng(0).integers(0, VOCABULARY, (STEPS, BATCH, CONTEXT + 1))
    results = []
    paddle._core.set_least_compiled(0 if layout.fused else 1 << 40)
    with in_float64_and_really_split():
        for kind, rate in (paddle.optimizer.SGD, 2.0), (paddle.optimizer.AdamW, 0.01):
            model, step = prepare(layout, lambda **options: kind(rate, **options))  # noqa: B023
            first, losses = whole(model), []
            share = next(iter(paddle.io.DistributedBatchSampler(range(BATCH), BATCH // layout.dp // layout.sharding)))
            for batch in tokens[:, share]:
                losses.append(float(step([paddle.to_tensor(batch[:, :-1]), paddle.to_tensor(batch[:, 1:])])))
            held = {name: stepped(p) for name, p in model.named_parameters() if is_held(p)}
            parts = {
                (name, str(getattr(getattr(x, "layout", None), "spans", ""))): x.numpy() for name, x in held.items()
            }
            results.append((first, whole(model), losses, parts))
    return results


@cache
def alone(style, blocks, device):
    return train(Layout(style, blocks=blocks))


SEEDS = range(*map(int, os.environ.get("MESH_SEEDS", "0:24").split(":")))
EVERYTHING = [
    Layout(
        "plain", sharding=2, pp=2, mp=2, stage=3, schedule="zero-bubble", micro_batches=4, recompute=True, lazy=True
    ),
    Layout("fleet", dp=2, pp=2, mp=2, schedule="interleaved", chunks=2, micro_batches=4),
]
EVERYTHING += [replace(layout, compiled="option", peeks=True) for layout in EVERYTHING]
LAYOUTS = [*map(draw, SEEDS), *(draw_compiled(seed + 1000) for seed in SEEDS), *EVERYTHING]


@pytest.mark.parametrize("layout", sorted(LAYOUTS, key=lambda layout: layout.ranks), ids=str)
def test_any_layout_trains_like_one_process(layout, device):
    expected = alone("fleet" if layout.style == "fleet" else "plain", layout.blocks, device)
    for (start, end, losses, _), ranks in zip(
        expected, zip(*on_ranks(layout.ranks, train, layout), strict=True), strict=True
    ):
        first, last, _, _ = ranks[0]
        np.testing.assert_equal(first, start)
        assert last.keys() == end.keys()
        for name, value in end.items():
            np.testing.assert_allclose(last[name], value, rtol=0, atol=1e-8, err_msg=name)
        np.testing.assert_allclose(np.mean([own for _, _, own, _ in ranks], 0), losses, rtol=1e-9)
        copies = {}
        for *_, parts in ranks:
            for place, part in parts.items():
                np.testing.assert_array_equal(part, copies.setdefault(place, part), err_msg=f"copies of {place}")


@pytest.mark.parametrize("style", ["plain", "fleet"])
def test_clipping_is_active_in_these_tests(style):
    (start, end, _, _), _ = train(Layout(style))
    distance = math.sqrt(sum(np.square(end[name] - start[name]).sum() for name in start))
    assert 2.0 * CLIP < distance <= STEPS * 2.0 * CLIP * 1.01
