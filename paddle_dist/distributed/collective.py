"""Paddle's older home of groups and of the tensor-parallel operations."""

from paddle_dist.distributed.groups import Group, get_group, init_parallel_env, is_initialized, new_group
from paddle_dist.distributed.tensor_parallel.mp_ops import (
    _c_concat,
    _c_identity,
    _c_softmax_with_cross_entropy,
    _c_split,
    _mp_allreduce,
)

__all__ = [
    "Group",
    "_c_concat",
    "_c_identity",
    "_c_softmax_with_cross_entropy",
    "_c_split",
    "_get_global_group",
    "_mp_allreduce",
    "get_group",
    "is_initialized",
    "new_group",
]

_get_global_group = init_parallel_env
