"""Tensor-parallel operations."""

from paddle_dist.distributed.tensor_parallel.mp_ops import *  # noqa: F403
