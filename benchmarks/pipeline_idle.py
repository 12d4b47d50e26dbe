"""Measures how long a pipeline's stages stand idle in a step, under each schedule, beside what the simulator says.

    paddle-dist launch --nproc 2 benchmarks/pipeline_idle.py

The stages are equal: transformer blocks and nothing else. All start each step together. A stage is idle while it waits
for a message, takes one in, or waits for the others to finish. The simulator is given the passes' measured times. The
run fails unless zero-bubble has at most half of 1F1B's idle time, by both accounts.
"""

import argparse
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import paddle_dist as paddle
from paddle_dist import Tensor, nn
from paddle_dist import distributed as dist
from paddle_dist.distributed import pipeline
from paddle_dist.distributed.mesh import Mesh
from paddle_dist.distributed.pipeline.flight import Flight
from paddle_dist.distributed.pipeline.post import Post

F = nn.functional
CHUNKS = {"gpipe": 1, "1f1b": 1, "interleaved": 2, "ZBH1": 1, "zero-bubble": 1}
spent: Counter[str] = Counter()  # Nanoseconds, by account.


class Block(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.LayerList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(approximate=True), nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Any:
        heads = self.qkv(self.norms[0](x)).reshape([*x.shape[:2], 3, -1, 64])
        q, k, v = heads.unbind(2)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).reshape(x.shape))
        return x + self.mlp(self.norms[1](x))


def timed(account: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Time that an inner call books is not booked again."""

    def call(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter_ns() - spent.total()
        result = function(*args, **kwargs)
        spent[account] += time.perf_counter_ns() - spent.total() - start
        return result

    return call


def measure(step: Callable[[], object]) -> dict[str, float]:
    """One step's accounts in milliseconds, averaged over the stages."""
    dist.barrier()
    spent.clear()
    timed("other", step)()
    timed("idle", dist.barrier)()
    accounts = "idle", "forward", "backward", "finish"
    times = paddle.to_tensor([spent.total(), *(spent[account] for account in accounts)], "float64") / 1e6
    dist.all_reduce(times, dist.ReduceOp.AVG)
    return dict(zip(["step", *accounts], times.tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in {"blocks": 2, "width": 256, "context": 256, "micro-batches": 4, "rounds": 30}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    stages, count = dist.get_world_size(), args.micro_batches
    if stages < 2:
        parser.error("launch it on 2 ranks or more")
    paddle.set_device("cpu")
    mesh = Mesh({"pp": stages}).activate()
    for owner, method, account in [
        (Post, "receive", "idle"),
        (Post, "_settle", "idle"),
        (pipeline.PipelineLayer, "forward", "forward"),
        (Flight, "backward", "backward"),
        (Flight, "finish", "finish"),
    ]:
        setattr(owner, method, timed(account, getattr(owner, method)))

    data = [paddle.randn([count, args.context, args.width]), None]
    blocks = [pipeline.LayerDesc(Block, args.width)] * (args.blocks * stages)
    models = {chunks: pipeline.PipelineLayer(blocks, num_virtual_pipeline_stages=chunks) for chunks in (1, 2)}
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in CHUNKS}
    pipes = {
        name: pipeline.PipelineParallel(models[chunks], mesh, name, count, loss_fn=lambda x, _: x.square().mean())
        for name, chunks in CHUNKS.items()
    }
    for name in [*CHUNKS] * args.rounds:
        runs[name].append(measure(partial(pipes[name].forward_backward_pipeline, data)))
    medians = {name: {key: statistics.median(run[key] for run in own) for key in own[0]} for name, own in runs.items()}

    # Under zero-bubble every stage but the first splits its backward passes, and "backward" is their input part.
    forward, whole = (medians["1f1b"][key] / count for key in ("forward", "finish"))
    inputs = medians["zero-bubble"]["backward"] / count * stages / (stages - 1)
    simulated = {
        name: pipeline.simulate(pipeline.SCHEDULES[name](stages, count, chunks), forward, inputs, whole - inputs).idle
        for name, chunks in CHUNKS.items()
    }
    ratios = simulated["zero-bubble"] / simulated["1f1b"], medians["zero-bubble"]["idle"] / medians["1f1b"]["idle"]
    if dist.get_rank() == 0:
        print(f"passes: forward {forward:.1f} ms, inputs {inputs:.1f} ms, weights {whole - inputs:.1f} ms")
        for name, times in medians.items():
            idle = f"idle {times['idle']:6.1f} ms  simulated {simulated[name]:6.1f} ms"
            print(f"{name:12} step {times['step']:7.1f} ms  {idle}")
        print(f"zero-bubble's idle time over 1F1B's: {ratios[0]:.2f} simulated, {ratios[1]:.2f} measured")
        sys.exit(max(ratios) > 0.5)


if __name__ == "__main__":
    main()
