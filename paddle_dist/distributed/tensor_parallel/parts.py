"""Cutting weights over mp, and computing with the parts. The hand-written layers and the plans share all of it."""

from paddle_dist import _core
from paddle_dist.distributed.differentiable import Split, add_up, gather
from paddle_dist.distributed.groups import Group, get_rank, get_world_size
from paddle_dist.distributed.mesh import Mesh, current_mesh
from paddle_dist.nn import lazy
from paddle_dist.nn.layout import layout_of
from paddle_dist.nn.parameter import Parameter
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.creation import positions


class _Alone(Group):
    """This rank by itself. Nothing is ever sent in it, so a single process need not join a job."""

    def __init__(self) -> None:
        super().__init__(-1, [get_rank()], "mp", None)
        self.rank = 0


def mp_group(call: str, given: Group | None = None) -> Group:
    """The group that was given, or else the ranks along the present mesh's mp axis."""
    if given is not None:
        if not isinstance(given, Group) or given.rank < 0:
            raise ValueError(f"{call}: the group must be one that rank {get_rank()} is in, not {given!r}.")
        return given
    if mesh := current_mesh():
        return mesh.group("mp")
    if get_world_size() > 1:
        raise RuntimeError(f"{call}: call fleet.init() first, with an mp_degree in the strategy's hybrid_configs.")
    return _Alone()


def mesh_for(call: str, group: Group) -> Mesh | None:
    """The mesh whose mp axis `group` is; None for a group of one."""
    if group.nranks == 1:
        return None
    mesh = current_mesh()
    if mesh is None or mesh.along("mp") != group.ranks:
        raise ValueError(
            f"{call}: mp_group has the ranks {group.ranks}, which are not those along mp in {mesh}. Weights are split "
            "over that axis only: set mp_degree in fleet.init(), and leave mp_group out."
        )
    return mesh


def split_of(call: str, what: str, group: Group, sections: tuple[int, ...], blocks: int | None = None) -> Split:
    """Fewer `blocks` than ranks cannot stay whole, and the split then has none."""
    if blocks is not None and (type(blocks) is not int or blocks < 1 or any(size % blocks for size in sections)):
        raise ValueError(f"{call}: groups={blocks!r} must be a whole number that divides {what}, {list(sections)}.")
    if min(sections) < group.nranks:
        raise ValueError(f"{call}: {what}={min(sections)} is too few to split over mp_degree={group.nranks}.")
    return Split(group, sections, blocks if blocks and blocks >= group.nranks else None)


def cut(parameter: Parameter | None, mesh: Mesh | None, split: Split, axis: int) -> None:
    """Keeps only this rank's part of a parameter."""
    if parameter is not None and mesh is not None:
        lazy.restrict(parameter, mesh.layout(parameter).cut(axis, split.spans[split.group.rank], "mp"))
        parameter.is_distributed = True
        vars(parameter)["split_axis"] = axis


def differs_along_mp(tensor: Tensor) -> bool:
    """True too for a parameter that its owner has split by hand, and marked as Paddle has it."""
    layout = layout_of(tensor)
    return bool(vars(tensor).get("is_distributed") or (layout and "mp" in layout.split_over))


def gathered_features(part: Tensor, split: Split) -> Tensor:
    whole = gather(part, split, -1)
    vars(whole)["_gathered"] = True  # For ParallelCrossEntropy, which would take these for one rank's classes.
    return whole


def with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    """As the product would have added it: under autocast, the sum keeps the product's dtype."""
    return y if bias is None else y + bias.astype(y.dtype)


def places_in(span: range, total: int, ids: Tensor) -> tuple[Tensor, Tensor]:
    """Each id's place in `span`, or 0, and whether it lies there. An id outside `total` is an error on every rank."""
    # The look-up is the range check: it makes no GPU wait.
    places = _core.take(positions(total, ids._device), ids, 0, False) - span.start
    inside = (places >= 0) & (places < len(span))
    return _core.where(inside, places, 0), inside


def look_up(ids: Tensor, rows: Tensor, split: Split, padding_row: int | None = None) -> Tensor:
    """An embedding, of whose table this rank has `rows`."""
    places, inside = places_in(split.spans[split.group.rank][0], split.sections[0], ids)
    if padding_row is not None:
        inside = inside & (ids != padding_row)
    return add_up(_core.where(inside[..., None], _core.take(rows, places, 0, False), 0), split.group)
