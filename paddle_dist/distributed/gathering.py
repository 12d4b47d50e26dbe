"""Putting split tensors back together."""

from collections.abc import Mapping

from paddle_dist import _core, device
from paddle_dist.distributed.communication import broadcast
from paddle_dist.distributed.mesh import AXES, Mesh
from paddle_dist.distributed.objects import all_gather_object
from paddle_dist.nn.layout import Box, keepers_of, stepped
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
