"""Paddle's fleet: names over the mesh and the strategies of paddle_dist.distributed."""

import sys

from paddle_dist.distributed.fleet import base, layers, meta_parallel, recompute, utils
from paddle_dist.distributed.fleet.job import (
    PaddleCloudRoleMaker,
    barrier_worker,
    get_hybrid_communicate_group,
    init,
    is_first_worker,
    is_server,
    is_worker,
    local_rank,
    node_num,
    worker_endpoints,
    worker_index,
    worker_num,
)
from paddle_dist.distributed.fleet.model import distributed_model, distributed_optimizer, distributed_scaler
from paddle_dist.distributed.fleet.strategy import DistributedStrategy
from paddle_dist.distributed.fleet.topology import CommunicateTopology, HybridCommunicateGroup

__all__ = [
    "CommunicateTopology",
    "DistributedStrategy",
    "HybridCommunicateGroup",
    "PaddleCloudRoleMaker",
    "barrier_worker",
    "base",
    "distributed_model",
    "distributed_optimizer",
    "distributed_scaler",
    "get_hybrid_communicate_group",
    "init",
    "is_first_worker",
    "is_server",
    "is_worker",
    "layers",
    "local_rank",
    "meta_parallel",
    "node_num",
    "recompute",
    "utils",
    "worker_endpoints",
    "worker_index",
    "worker_num",
]

rank, world_size, nranks, rank_in_node = worker_index, worker_num, worker_num, local_rank
# In Paddle these functions are also the methods of one object, `fleet.fleet`.
fleet = sys.modules[__name__]
