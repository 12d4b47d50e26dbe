"""Paddle's names for sharding."""

import os
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from paddle_dist.distributed import hand_split
from paddle_dist.distributed.communication import barrier
from paddle_dist.distributed.gathering import gather_state_dict
from paddle_dist.distributed.groups import Group, get_rank, init_parallel_env
from paddle_dist.distributed.mesh import AXES, Mesh, current_mesh
from paddle_dist.distributed.objects import all_gather_object
from paddle_dist.distributed.sharding.sharder import BUCKET_SIZE, SMALL_SIZE, shard, sharder_of
from paddle_dist.framework import save
from paddle_dist.nn import Layer, Parameter
from paddle_dist.nn.layer.wrapper import unwrapped
from paddle_dist.nn.layout import mesh_of
from paddle_dist.optimizer import Optimizer

_STAGES = {"os": 1, "os_g": 2, "p_g_os": 3}


def group_sharded_parallel(
    model: Layer,
    optimizer: Optimizer,
    level: Literal["os", "os_g", "p_g_os"],
    scaler: Any = None,
    group: Group | None = None,
    offload: bool = False,
    sync_buffers: bool = False,
    buffer_max_size: int = BUCKET_SIZE,
    segment_size: int = SMALL_SIZE,
    sync_comm: bool = False,
    dp_group: Group | None = None,
    exclude_layer: Sequence[str | int] | None = None,
) -> tuple[Layer, Optimizer, Any]:
    """Shards the optimizer's state ("os"), the gradients too ("os_g"), or the weights too ("p_g_os") over `group`.

    It returns the model, optimizer and scaler that it was given. Gradients are averaged over `dp_group` as well. The
    layers in `exclude_layer`, given by class name or by id(), keep their weights whole. `sync_comm` turns off the
    overlap with computing. Saved buffers are kept equal on all ranks whatever `sync_buffers` says.
    """
    call = "group_sharded_parallel"
    if not isinstance(model, Layer):
        raise TypeError(f"{call}: model must be an nn.Layer, not a {type(model).__name__}.")
    if not hasattr(optimizer, "stepped"):
        raise TypeError(f"{call}: optimizer must be one of paddle_dist.optimizer, not a {type(optimizer).__name__}.")
    if level not in _STAGES:
        raise ValueError(f"{call}: level={level!r} must be one of {', '.join(map(repr, _STAGES))}.")
    if offload:
        raise NotImplementedError(f"{call}: offload=True is not supported; use more ranks, or level='p_g_os'.")
    if not (buffer_max_size >= 0 and segment_size >= 0):
        raise ValueError(
            f"{call}: buffer_max_size={buffer_max_size} and segment_size={segment_size} must be 0 or more."
        )
    own = set(map(id, model.parameters()))
    if strays := [p.name for p in optimizer._parameter_list if id(p) not in own and not mesh_of([p])]:
        raise ValueError(
            f"{call}: the optimizer has parameters that the model lacks, {strays}, so their gradients would not be "
            "averaged. Put all that is trained in one Layer, such as a LayerList, and shard that."
        )
    kept_whole = [layer for name in exclude_layer or () for layer in _layers_called(model, name)]
    hand_split.adopt(model.parameters(), current_mesh())
    mesh = _mesh_for(model, group, dp_group)
    target = _taken_from_fleet(model)
    sizes = {"bucket_size": buffer_max_size, "small_size": segment_size}
    shard(target, mesh, _STAGES[level], kept_whole=kept_whole, overlap=not sync_comm, **sizes)
    vars(model)["get_all_parameters"] = partial(_get_all_parameters, target)
    return model, optimizer, scaler


def _taken_from_fleet(model: Layer) -> Layer:
    """The Layer to shard. Fleet's wrappers already average gradients or shard state, which this call replaces."""
    inner = unwrapped(model)
    if not vars(inner).get("_stacked"):
        return model
    if replica := vars(inner).get("_replica"):
        replica.release()
    if sharder := sharder_of(inner):
        if sharder.stage == 3 or not sharder.is_fresh:
            raise ValueError(
                f"group_sharded_parallel: fleet has sharded this model at stage {sharder.stage} already. Leave this "
                "call out, and choose the stage with strategy.sharding_configs = {'stage': ...}."
            )
        sharder.dissolve()
        del vars(inner)["_sharder"]
    return inner


def _layers_called(model: Layer, name: str | int) -> list[Layer]:
    layers = model.sublayers(include_self=True)
    if found := [layer for layer in layers if name in (type(layer).__name__, id(layer))]:
        return found
    # Trainers pass one list for every model, and a whole weight gives the same result as a sharded one.
    warnings.warn(
        f"group_sharded_parallel: exclude_layer has {name!r}, which is neither the id() of one of the model's layers "
        f"nor one of their classes, {sorted({type(layer).__name__ for layer in layers})}.",
        stacklevel=2,
    )
    return []


def _mesh_for(model: Layer, group: Group | None, dp_group: Group | None) -> Mesh:
    """The mesh that the model or fleet already has, if the groups are its axes, and otherwise a new one."""
    for argument, given in ("group", group), ("dp_group", dp_group):
        if given is not None and not (isinstance(given, Group) and given.is_member()):
            raise ValueError(
                f"group_sharded_parallel: {argument}={given!r} must be a Group that includes this rank, {get_rank()}."
            )
    mesh = mesh_of(model.parameters()) or current_mesh()
    if isinstance(mesh, Mesh):
        fits = group.ranks == mesh.along("sharding") if group else mesh.degree("sharding", "mp", "pp") > 1
        if fits and (dp_group is None or dp_group.ranks == mesh.along("dp")):
            return mesh
    rows = [(group or init_parallel_env()).ranks]
    if dp_group:
        own, rows = rows[0], []
        all_gather_object(rows, own, dp_group)
    ranks = [rank for row in rows for rank in row]
    if len(set(ranks)) < len(ranks) or len(set(map(len, rows))) > 1:
        raise ValueError(
            f"group_sharded_parallel: the ranks of dp_group shard over the groups {rows}; these must be of one size, "
            "and have no rank in common."
        )
    return Mesh({"dp": len(rows), "sharding": len(rows[0])}, ranks)


def _get_all_parameters(model: Layer, convert2cpu: bool = False) -> list[Parameter]:
    """Called on all ranks: keeps the weights whole, so that any rank can use them alone, until training goes on."""
    if convert2cpu:
        raise NotImplementedError(
            "get_all_parameters: convert2cpu=True is not supported; use save_group_sharded_model."
        )
    if sharder := sharder_of(model):
        sharder.gather_all()
    return model.parameters()


def save_group_sharded_model(model: Layer, output: str, optimizer: Optimizer | None = None) -> None:
    """Writes the whole model to `output`/model.pdmodel, and the optimizer's whole state to `output`/model.pdopt.

    All ranks call it, and the first writes. The files load into one process, or under any sharding.
    """
    mesh = mesh_of(model.parameters()) if isinstance(model, Layer) else None
    if not isinstance(mesh, Mesh):
        raise ValueError("save_group_sharded_model: the model is not sharded; save its state_dict() with paddle.save.")
    if os.path.isfile(output):
        raise ValueError(f"save_group_sharded_model: output={output!r} is a file; it must name a folder.")
    states = {"model.pdmodel": model.state_dict()} | ({"model.pdopt": optimizer.state_dict()} if optimizer else {})
    for name, state in states.items():
        whole = gather_state_dict(state)
        if get_rank() == mesh.ranks[0]:
            save(whole, Path(output, name))
    barrier(mesh.group(*AXES, purpose="gathering"))
