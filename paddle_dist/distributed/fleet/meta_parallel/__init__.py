"""Layers for tensor and pipeline parallelism, and the wrappers that distributed_model returns."""

from paddle_dist.distributed.fleet.meta_parallel import parallel_layers
from paddle_dist.distributed.fleet.meta_parallel.parallel_layers import (
    ColumnParallelLinear,
    LayerDesc,
    LocalSharedLayerDesc,
    ParallelCrossEntropy,
    PipelineLayer,
    RNGStatesTracker,
    RowParallelLinear,
    SharedLayerDesc,
    VocabParallelEmbedding,
    get_rng_state_tracker,
    model_parallel_random_seed,
)
from paddle_dist.distributed.fleet.model import (
    MetaParallelBase,
    NoPipelineParallel,
    PipelineParallel,
    PipelineParallelWithInterleave,
    PipelineParallelWithInterleaveFthenB,
    ShardingParallel,
    TensorParallel,
)
from paddle_dist.distributed.pipeline import PipelineDatasetPreprocessor

__all__ = [
    "ColumnParallelLinear",
    "LayerDesc",
    "LocalSharedLayerDesc",
    "MetaParallelBase",
    "NoPipelineParallel",
    "ParallelCrossEntropy",
    "PipelineDatasetPreprocessor",
    "PipelineLayer",
    "PipelineParallel",
    "PipelineParallelWithInterleave",
    "PipelineParallelWithInterleaveFthenB",
    "RNGStatesTracker",
    "RowParallelLinear",
    "ShardingParallel",
    "SharedLayerDesc",
    "TensorParallel",
    "VocabParallelEmbedding",
    "get_rng_state_tracker",
    "model_parallel_random_seed",
    "parallel_layers",
]
