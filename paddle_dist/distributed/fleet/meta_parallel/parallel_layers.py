"""Layers for tensor and pipeline parallelism."""

from paddle_dist.distributed.pipeline import LayerDesc, LocalSharedLayerDesc, PipelineLayer, SharedLayerDesc
from paddle_dist.distributed.rng import RNGStatesTracker, get_rng_state_tracker, model_parallel_random_seed
from paddle_dist.distributed.tensor_parallel import (
    ColumnParallelLinear,
    ParallelCrossEntropy,
    RowParallelLinear,
    VocabParallelEmbedding,
)

__all__ = [
    "ColumnParallelLinear",
    "LayerDesc",
    "LocalSharedLayerDesc",
    "ParallelCrossEntropy",
    "PipelineLayer",
    "RNGStatesTracker",
    "RowParallelLinear",
    "SharedLayerDesc",
    "VocabParallelEmbedding",
    "get_rng_state_tracker",
    "model_parallel_random_seed",
]
