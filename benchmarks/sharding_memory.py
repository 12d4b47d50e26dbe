"""Measures the most memory that any rank holds under sharding, from making a model to its third AdamW step.

    paddle-dist launch --nproc 4 benchmarks/sharding_memory.py
    paddle-dist launch --nproc 4 benchmarks/sharding_memory.py --vocabulary 32000 --micro-batches 2

It fails if stage 3 on N ranks holds more than 1.15/N of the parameter, gradient and optimizer bytes, plus four of its
largest unit and the tied weights. The figure is the allocator's peak, so it includes a small batch's activations.
"""

import argparse
import sys

import paddle_dist as paddle
from paddle_dist import Tensor, _core, nn
from paddle_dist import distributed as dist
from paddle_dist.distributed.mesh import Mesh

MIB = 2**20


class Block(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.down(nn.functional.gelu(self.up(self.norm(x))))
        return x + change


class TiedModel(nn.Layer):
    def __init__(self, layers: int, width: int, vocabulary: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)

    def forward(self, ids: Tensor) -> Tensor:
        return paddle.matmul(self.norm(self.blocks(self.tokens(ids))), self.tokens.weight, transpose_y=True)


def bytes_of(layer: nn.Layer) -> int:
    return sum(parameter.size * parameter.element_size() for parameter in layer.parameters())


def peak_on_any_rank() -> int:
    peak = paddle.to_tensor(_core.memory_stats(paddle.device.current())["peak_allocated"])
    dist.all_reduce(peak, dist.ReduceOp.MAX)
    return int(peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in {"stage": 3, "layers": 12, "width": 768, "vocabulary": 4001, "micro-batches": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    ranks = dist.get_world_size()
    mesh = Mesh({"sharding": ranks})
    with paddle.LazyGuard():
        model = TiedModel(args.layers, args.width, args.vocabulary)
    dist.sharding.shard(model, mesh, args.stage)
    at_start = peak_on_any_rank()

    optimizer = paddle.optimizer.AdamW(parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0))
    for _ in range(3):
        with mesh.step.accumulating():
            for _ in range(args.micro_batches):
                ids = paddle.randint(0, args.vocabulary, [9])
                nn.functional.cross_entropy(model(ids[:-1]), ids[1:]).backward()
        optimizer.step()
        optimizer.clear_grad()
    peak = peak_on_any_rank()

    state, tied = 4 * bytes_of(model), bytes_of(model.tokens)  # Weights, gradients and two moments.
    unit = max(bytes_of(model.blocks[0]), tied)
    bound = 1.15 * state / ranks + 4 * unit + tied
    if dist.get_rank() == 0:
        print(f"weights {state / 4 / MIB:.0f} MiB, with gradients and moments {state / MIB:.0f}; ", end="")
        print(f"largest unit {unit / MIB:.0f}, tied {tied / MIB:.0f}")
        print(f"stage {args.stage} on {ranks} ranks: {at_start / MIB:.0f} MiB to make the model, ", end="")
        print(f"{peak / MIB:.0f} to train; the bound for stage 3 is {bound / MIB:.0f}")
        sys.exit(args.stage == 3 and peak > bound)


if __name__ == "__main__":
    main()
