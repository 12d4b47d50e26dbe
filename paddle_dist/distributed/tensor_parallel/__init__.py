"""Tensor parallelism: layers whose weights are split over the mesh's mp axis, written by hand or made by a plan."""

from paddle_dist.distributed.tensor_parallel import mp_ops, sequence
from paddle_dist.distributed.tensor_parallel.applying import apply_plan
from paddle_dist.distributed.tensor_parallel.layers import (
    ColumnParallelLinear,
    RowParallelLinear,
    VocabParallelEmbedding,
)
from paddle_dist.distributed.tensor_parallel.loss import ParallelCrossEntropy
from paddle_dist.distributed.tensor_parallel.plans import (
    ColWiseParallel,
    PrepareLayerInput,
    PrepareLayerOutput,
    RowWiseParallel,
    SequenceParallelBegin,
    SequenceParallelDisable,
    SequenceParallelEnable,
    SequenceParallelEnd,
)
from paddle_dist.distributed.tensor_parallel.regions import PlanWarning

__all__ = [
    "ColWiseParallel",
    "ColumnParallelLinear",
    "ParallelCrossEntropy",
    "PlanWarning",
    "PrepareLayerInput",
    "PrepareLayerOutput",
    "RowParallelLinear",
    "RowWiseParallel",
    "SequenceParallelBegin",
    "SequenceParallelDisable",
    "SequenceParallelEnable",
    "SequenceParallelEnd",
    "VocabParallelEmbedding",
    "apply_plan",
    "mp_ops",
    "sequence",
]
