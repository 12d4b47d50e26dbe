"""Paddle's views of the mesh."""

import itertools
import math
from collections import namedtuple
from collections.abc import Sequence
from typing import Any, Self

from paddle_dist.distributed.groups import Group, get_rank
from paddle_dist.distributed.mesh import AXES, Mesh
from paddle_dist.distributed.parallel import ParallelMode

# Paddle's name for each axis of the mesh.
LONG_NAMES = {"dp": "data", "pp": "pipe", "sharding": "sharding", "sep": "sep", "cp": "context", "mp": "model"}


class CommunicateTopology:
    """Numbers the points of a grid, with the last axis changing fastest. It starts nothing."""

    def __init__(
        self, hybrid_group_names: Sequence[str] = tuple(LONG_NAMES.values()), dims: Sequence[int] = (1,) * 6
    ) -> None:
        self._sizes = dict(zip(hybrid_group_names, dims, strict=True))
        point: Any = namedtuple("Coordinate", hybrid_group_names)  # type: ignore[misc]
        self._points = [point(*at) for at in itertools.product(*map(range, dims))]

    def get_hybrid_group_names(self) -> list[str]:
        return list(self._sizes)

    def get_dim(self, axis_name: str) -> int:
        return self._sizes[axis_name]

    get_dim_size = get_dim

    def world_size(self) -> int:
        return math.prod(self._sizes.values())

    def get_coord(self, rank: int) -> Any:
        return self._points[rank]

    def get_rank(self, **args: int) -> int:
        return self._points.index(type(self._points[0])(**args))

    def get_rank_from_stage(self, global_rank: int, **kwargs: int) -> int:
        """The rank that differs from `global_rank` by the given coordinates."""
        return self._points.index(self._points[global_rank]._replace(**kwargs))

    def get_axis_list(self, axis_name: str, index: int) -> list[int]:
        """The ranks that are at `index` along an axis."""
        return [rank for rank, point in enumerate(self._points) if getattr(point, axis_name) == index]

    def get_fused_ranks(self, fused_axis: Sequence[str]) -> list[list[int]]:
        """Every group of ranks that differ only along these axes."""
        groups: dict[Any, list[int]] = {}
        for rank, point in enumerate(self._points):
            groups.setdefault(point._replace(**dict.fromkeys(fused_axis, 0)), []).append(rank)
        return list(groups.values())

    def get_comm_list(self, axis_name: str) -> list[list[int]]:
        return self.get_fused_ranks([axis_name])


def _queries(axis: str) -> tuple[Any, Any, Any, Any]:
    def rank(self: "HybridCommunicateGroup") -> int:
        return self.mesh.position.get(axis, 0)

    def world_size(self: "HybridCommunicateGroup") -> int:
        return self.mesh.degrees.get(axis, 1)

    def group(self: "HybridCommunicateGroup") -> Group:
        return self.mesh.group(axis)

    def first_rank(self: "HybridCommunicateGroup") -> int:
        return self.mesh.along(axis)[0]

    return rank, world_size, group, first_rank


class HybridCommunicateGroup:
    """This rank's place along each axis, and the groups along them. Making one activates its mesh."""

    def __init__(self, topology: CommunicateTopology, hybrid_configs: object = None) -> None:
        short = {long: axis for axis, long in LONG_NAMES.items() if axis in AXES}
        sizes = {name: topology.get_dim(name) for name in topology.get_hybrid_group_names()}
        if others := [name for name, size in sizes.items() if size > 1 and name not in short]:
            raise ValueError(
                f"HybridCommunicateGroup: the axis {others[0]!r} is not supported; use {', '.join(short)}."
            )
        self._topology = topology
        self.mesh = Mesh({short[name]: size for name, size in sizes.items() if name in short}).activate()
        self.global_rank, self.nranks, self.stage_id = get_rank(), topology.world_size(), self.mesh.position["pp"]
        self.is_first_stage, self.is_last_stage = self.stage_id == 0, self.stage_id == self.mesh.degree("pp") - 1

    (
        get_data_parallel_rank,
        get_data_parallel_world_size,
        get_data_parallel_group,
        get_data_parallel_group_src_rank,
    ) = _queries("dp")
    (
        get_model_parallel_rank,
        get_model_parallel_world_size,
        get_model_parallel_group,
        get_model_parallel_group_src_rank,
    ) = _queries("mp")
    (
        get_sharding_parallel_rank,
        get_sharding_parallel_world_size,
        get_sharding_parallel_group,
        get_sharding_parallel_group_src_rank,
    ) = _queries("sharding")
    (
        get_sep_parallel_rank,
        get_sep_parallel_world_size,
        get_sep_parallel_group,
        get_sep_parallel_group_src_rank,
    ) = _queries("sep")
    get_stage_id, get_pipe_parallel_world_size, get_pipe_parallel_group, _ = _queries("pp")

    def topology(self) -> CommunicateTopology:
        return self._topology

    def get_global_rank(self) -> int:
        return self.global_rank

    def get_rank_from_stage(self, stage_id: int, **kwargs: int) -> int:
        return self._topology.get_rank_from_stage(self.global_rank, pipe=stage_id, **kwargs)

    def get_check_parallel_group(self, sharding: bool = False) -> Group:
        """The ranks that hold one copy of the model between them; with `sharding`, one copy of its optimizer state."""
        return self.mesh.group("pp", "mp", *["sharding"] * sharding)

    def get_pp_mp_parallel_group(self) -> Group:
        return self.mesh.group("pp", "mp")

    def get_parallel_mode(self) -> int:
        """The first of pipeline, tensor, sharding and data parallelism that is in use."""
        modes = {
            "pp": ParallelMode.PIPELINE_PARALLEL,
            "mp": ParallelMode.TENSOR_PARALLEL,
            "sharding": ParallelMode.SHARDING_PARALLEL,
        }
        return next((mode for axis, mode in modes.items() if self.mesh.degree(axis) > 1), ParallelMode.DATA_PARALLEL)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
