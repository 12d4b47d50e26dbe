"""Sequence parallelism."""

from paddle_dist.distributed.tensor_parallel.sequence import *  # noqa: F403
