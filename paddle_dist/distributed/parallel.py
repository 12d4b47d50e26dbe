"""Paddle's other names for starting a job and asking about it."""

from paddle_dist.distributed.communication import barrier
from paddle_dist.distributed.data_parallel import DataParallel
from paddle_dist.distributed.groups import (
    ParallelEnv,
    get_rank,
    get_world_size,
    init_parallel_env,
    is_initialized,
)

__all__ = ["DataParallel", "ParallelEnv", "get_rank", "get_world_size", "init_parallel_env", "is_initialized"]


class ParallelMode:
    """The numbers by which fleet's get_parallel_mode() tells how a job is split."""

    DATA_PARALLEL, TENSOR_PARALLEL, PIPELINE_PARALLEL, SHARDING_PARALLEL, SEGMENT_PARALLEL = range(5)


def gloo_init_parallel_env(rank_id: int, rank_num: int, server_endpoint: str) -> None:
    """Joins the job that the launcher or spawn started. It needs no server, so nothing listens at the endpoint."""
    if (rank_id, rank_num) != (get_rank(), get_world_size()):
        raise ValueError(
            f"gloo_init_parallel_env: this process is rank {get_rank()} of {get_world_size()}, not {rank_id} of "
            f"{rank_num}. Start the ranks with `paddle-dist launch --nproc {rank_num}` or paddle.distributed.spawn."
        )
    init_parallel_env()


def gloo_barrier() -> None:
    barrier()


def gloo_release() -> None:
    """Nothing: gloo_init_parallel_env holds nothing of its own."""
