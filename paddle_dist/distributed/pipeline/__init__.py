"""Pipeline parallelism: each stage holds a stretch of the model, and micro-batches flow through them."""

from paddle_dist.distributed.pipeline.batches import PipelineDatasetPreprocessor
from paddle_dist.distributed.pipeline.cuts import SplitPoint
from paddle_dist.distributed.pipeline.layers import LayerDesc, LocalSharedLayerDesc, PipelineLayer, SharedLayerDesc
from paddle_dist.distributed.pipeline.parallel import PipelineParallel
from paddle_dist.distributed.pipeline.schedules import SCHEDULES, schedule_named, simulate
from paddle_dist.distributed.pipeline.split import split_layer

__all__ = [
    "SCHEDULES",
    "LayerDesc",
    "LocalSharedLayerDesc",
    "PipelineDatasetPreprocessor",
    "PipelineLayer",
    "PipelineParallel",
    "SharedLayerDesc",
    "SplitPoint",
    "schedule_named",
    "simulate",
    "split_layer",
]
