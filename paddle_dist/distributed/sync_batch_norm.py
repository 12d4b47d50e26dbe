"""Gives nn.SyncBatchNorm, which may not import this package, its way to the other ranks."""

import functools

from paddle_dist.distributed import differentiable
from paddle_dist.distributed.groups import Group, init_parallel_env, named_group
from paddle_dist.distributed.mesh import DATA_AXES, Mesh, current_mesh
from paddle_dist.nn import SyncBatchNorm
from paddle_dist.nn.functional.batch_statistics import Gather
from paddle_dist.nn.layout import Ranks


@functools.lru_cache(1)
def _own_group(world: Group) -> Group:
    return named_group(world.ranks, "SyncBatchNorm")


def _find_gather(own: Ranks | None) -> Gather | None:
    mesh = own if isinstance(own, Mesh) else current_mesh()
    group = mesh.group(*DATA_AXES, purpose="SyncBatchNorm") if mesh else _own_group(init_parallel_env())
    if group.nranks == 1:
        return None
    split = differentiable.Split(group, (group.nranks,))
    return lambda x: differentiable.all_gather(x.unsqueeze(0), split, 0)


def install() -> None:
    SyncBatchNorm._find_gather = _find_gather
