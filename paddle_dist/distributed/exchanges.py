"""Calls in which each pair of ranks exchanges something of its own."""

import operator
from collections.abc import Callable, Sequence

from paddle_dist import _core
from paddle_dist.collectives import Communicator, Work
from paddle_dist.collectives.buffer import overlap
from paddle_dist.distributed.communication import irecv, isend
from paddle_dist.distributed.groups import Group, communicator_of, get_rank, place_of
from paddle_dist.distributed.task import Task, buffer_of
from paddle_dist.tensor import Tensor


def alltoall_single(
    out_tensor: Tensor,
    in_tensor: Tensor,
    in_split_sizes: Sequence[int] | None = None,
    out_split_sizes: Sequence[int] | None = None,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task | None:
    """The i-th run of `in_tensor`'s rows goes to the group's i-th rank, and the i-th of `out_tensor`'s comes from it.

    The sizes count each run's rows, and may be zero. Without them, the runs are equal.
    """
    if not (ranks := communicator_of("alltoall_single", group)):
        return None
    sent, received = _rows("in", in_tensor, in_split_sizes, ranks), _rows("out", out_tensor, out_split_sizes, ranks)

    def start(task: Task) -> Work:
        source, target = _core.contiguous(in_tensor), out_tensor
        if not target.is_contiguous():
            task.copy_later(out_tensor, target := _core.empty(target.shape, target.dtype, target._device))
        if overlap(buffer_of(source).span, buffer_of(target).span):
            source = source.clone()
        inputs, outputs = _core.split(source, sent, 0), _core.split(target, received, 0)
        return ranks.all_to_all(
            list(map(buffer_of, outputs)), list(map(buffer_of, inputs)), wait=sync_op, name="alltoall_single"
        )

    return Task("alltoall_single", start, [in_tensor], [out_tensor], sync_op)


def _rows(side: str, tensor: object, sizes: Sequence[int] | None, ranks: Communicator) -> list[int]:
    if not isinstance(tensor, Tensor) or not tensor.ndim:
        raise TypeError(f"alltoall_single: {side}_tensor must be a Tensor with at least one axis.")
    given = [] if sizes is None else list(map(operator.index, sizes))
    rows = given or [len(tensor) // ranks.size] * ranks.size
    if len(rows) != ranks.size or min(rows) < 0 or sum(rows) != len(tensor):
        raise ValueError(
            f"alltoall_single: {side}_split_sizes={given or None} does not deal the {len(tensor)} rows of "
            f"{side}_tensor out to {ranks.size} ranks; give one size for each rank, and make them add up to the rows."
        )
    return rows


class P2POp:
    """One transfer of batch_isend_irecv. `op` is isend or irecv, and `peer` a rank in the job."""

    def __init__(self, op: Callable[..., Task | None], tensor: Tensor, peer: int, group: Group | None = None) -> None:
        if op not in (isend, irecv):
            raise RuntimeError(f"P2POp: op={op!r} must be paddle.distributed.isend or paddle.distributed.irecv.")
        self.op, self.tensor, self.peer, self.group = op, tensor, peer, group


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Task]:
    """Starts all the transfers, and returns a task for each. Those from one rank to another keep their order."""
    if not isinstance(p2p_op_list, list | tuple) or not all(isinstance(each, P2POp) for each in p2p_op_list):
        raise TypeError("batch_isend_irecv: p2p_op_list must be a list of P2POp.")
    ends = {}
    for index, each in enumerate(p2p_op_list):
        if ranks := communicator_of("batch_isend_irecv", each.group):
            place_of("batch_isend_irecv", "peer", each.peer, ranks)
            ends[index] = (get_rank(), each.peer) if each.op is isend else (each.peer, get_rank())
    # On GPUs the first transfer between two ranks waits for both, so all ranks take the pairs in one order.
    tasks = {}
    for index in sorted(ends, key=ends.__getitem__):
        each = p2p_op_list[index]
        tasks[index] = each.op(each.tensor, each.peer, each.group)
    return [task for index in ends if (task := tasks[index])]
