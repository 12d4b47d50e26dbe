"""Recompute, and helpers for hybrid parallelism."""

from paddle_dist.distributed.fleet.utils import (
    hybrid_parallel_util,
    log_util,
    mix_precision_utils,
    sequence_parallel_utils,
)
from paddle_dist.distributed.recompute import recompute, recompute_hybrid, recompute_sequential

__all__ = [
    "hybrid_parallel_util",
    "log_util",
    "mix_precision_utils",
    "recompute",
    "recompute_hybrid",
    "recompute_sequential",
    "sequence_parallel_utils",
]
