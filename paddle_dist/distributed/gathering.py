"""Putting split tensors back together."""

from collections.abc import Mapping
from typing import Any

from paddle_dist import _core, device
from paddle_dist.distributed.communication import broadcast
from paddle_dist.distributed.mesh import AXES, Mesh, current_mesh
from paddle_dist.distributed.objects import all_gather_object
from paddle_dist.nn.layout import Box, keepers_of, mesh_of, stepped
from paddle_dist.optimizer.paddle_state import State as OptimizerState
from paddle_dist.tensor import Tensor


def gather_whole(tensors: Mapping[str, Tensor], mesh: Mesh) -> dict[str, Tensor]:
    """A whole CPU copy, on every rank, of each tensor that any rank has under a name. All ranks call it together."""
    group = mesh.group(*AXES, purpose="gathering")
    for keeper in keepers_of(tensors.values()):
        keeper.update_shards()
    tensors = {name: stepped(tensor) for name, tensor in tensors.items()}
    offers = {}
    for name, tensor in tensors.items():
        layout = mesh.layout(tensor)
        if layout.held:
            offers[name] = layout.whole, tensor.dtype.label, layout.shape, layout.boxes()
    everyones: list[dict[str, tuple[tuple[int, ...], str, list[int], list[Box]]]] = []
    all_gather_object(everyones, offers, group)

    result: dict[str, Tensor] = {}
    taken: dict[str, list[list[Box]]] = {}
    for rank, theirs in zip(group.ranks, everyones, strict=True):
        for name, (whole, dtype, shape, boxes) in theirs.items():
            if boxes in taken.setdefault(name, []):
                continue  # A copy of a part that an earlier rank has given.
            taken[name].append(boxes)
            if name not in result:
                result[name] = _core.empty(whole, dtype, device.places.CPU)
            mine = rank == group.ranks[group.rank]
            part = tensors[name].detach().cpu().clone() if mine else _core.empty(shape, dtype, device.places.CPU)
            broadcast(part, rank, group)
            for box in boxes:
                result[name][box.whole] = part[box.local]
    return result


def gather_state_dict(state_dict: Mapping[str, Any]) -> dict[str, Any]:
    """A model's or an optimizer's state as one process would have it, on every rank. All ranks call it together.

    The tensors are CPU copies. Any one rank can save the result, and it loads on any mesh, and into Paddle.
    """
    tensors = {key: x for key, x in state_dict.items() if isinstance(x, Tensor)}
    rest = {key: value for key, value in state_dict.items() if key not in tensors}
    if any(isinstance(x, Tensor) for value in rest.values() if isinstance(value, Mapping) for x in value.values()):
        raise ValueError("gather_state_dict: this is a dict of state dicts; gather each one by itself.")
    is_optimizers = isinstance(state_dict, OptimizerState)
    tensors = {key: x for key, x in tensors.items() if not (is_optimizers and key.endswith(".part"))}
    # An optimizer's state may have no tensor that knows the mesh: SGD's, or that of a stage with nothing to train.
    mesh = mesh_of(tensors.values()) or getattr(state_dict, "mesh", None) or current_mesh()
    if isinstance(mesh, Mesh):
        whole = gather_whole(tensors, mesh)
    else:
        whole = {key: x.detach().cpu().clone() for key, x in tensors.items()}
    result = {key: whole[key] for key in (*tensors, *whole)} | rest
    if isinstance(state_dict, OptimizerState):
        result = OptimizerState(result)
        result.entries = [entry._replace(held=True) for entry in state_dict.entries]
    return result
