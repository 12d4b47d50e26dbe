"""Tensor-parallel layers, operations and random series."""

from paddle_dist.distributed.fleet.layers.mpu import mp_layers, mp_ops, random
from paddle_dist.distributed.rng import RNGStatesTracker, get_rng_state_tracker, model_parallel_random_seed
from paddle_dist.distributed.tensor_parallel import (
    ColumnParallelLinear,
    ParallelCrossEntropy,
    RowParallelLinear,
    VocabParallelEmbedding,
)

__all__ = [
    "ColumnParallelLinear",
    "ParallelCrossEntropy",
    "RNGStatesTracker",
    "RowParallelLinear",
    "VocabParallelEmbedding",
    "get_rng_state_tracker",
    "model_parallel_random_seed",
    "mp_layers",
    "mp_ops",
    "random",
]
