"""The calls between ranks under the names of paddle.distributed.stream.

With `use_calc_stream` a call returns None. It is the same call either way: later ops always wait for one that is not
in the background, and the host never waits for a GPU.
"""

from collections.abc import Callable, Sequence

from paddle_dist.distributed import communication, exchanges
from paddle_dist.distributed.communication import ReduceOp
from paddle_dist.distributed.groups import Group
from paddle_dist.distributed.task import Task
from paddle_dist.tensor import Tensor

__all__ = [
    "all_gather", "all_reduce", "alltoall", "alltoall_single", "broadcast", "gather", "recv", "reduce",
    "reduce_scatter", "scatter", "send",
]  # fmt: skip


def _run(call: Callable[..., Task | None], sync_op: bool, use_calc_stream: bool, *arguments: object) -> Task | None:
    if use_calc_stream and not sync_op:
        raise RuntimeError(f"stream.{call.__name__}: use_calc_stream=True cannot go with sync_op=False; drop one.")
    task = call(*arguments, sync_op)
    return None if use_calc_stream else task


def all_gather(
    tensor_or_tensor_list: list[Tensor] | Tensor,
    tensor: Tensor,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = False,
) -> Task | None:
    return _run(communication.all_gather, sync_op, use_calc_stream, tensor_or_tensor_list, tensor, group)


def all_reduce(
    tensor: Tensor,
    op: int = ReduceOp.SUM,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = False,
) -> Task | None:
    return _run(communication.all_reduce, sync_op, use_calc_stream, tensor, op, group)


def alltoall(
    out_tensor_or_tensor_list: list[Tensor] | Tensor,
    in_tensor_or_tensor_list: Sequence[Tensor] | Tensor,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = False,
) -> Task | None:
    """Given two tensors in place of lists, it is alltoall_single."""
    output, input = out_tensor_or_tensor_list, in_tensor_or_tensor_list
    if isinstance(output, Tensor) and isinstance(input, Tensor):
        return alltoall_single(output, input, None, None, group, sync_op, use_calc_stream)
    return _run(communication.alltoall, sync_op, use_calc_stream, output, input, group)


def alltoall_single(
    out_tensor: Tensor,
    in_tensor: Tensor,
    out_split_sizes: Sequence[int] | None = None,
    in_split_sizes: Sequence[int] | None = None,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = False,
) -> Task | None:
    """As in Paddle, the sizes come in the other order than in paddle.distributed.alltoall_single."""
    sizes = in_split_sizes, out_split_sizes
    return _run(exchanges.alltoall_single, sync_op, use_calc_stream, out_tensor, in_tensor, *sizes, group)


def broadcast(
    tensor: Tensor, src: int, group: Group | None = None, sync_op: bool = True, use_calc_stream: bool = False
) -> Task | None:
    return _run(communication.broadcast, sync_op, use_calc_stream, tensor, src, group)


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = False,
) -> Task | None:
    return _run(communication.gather, sync_op, use_calc_stream, tensor, gather_list, dst, group)


def recv(
    tensor: Tensor, src: int = 0, group: Group | None = None, sync_op: bool = True, use_calc_stream: bool = False
) -> Task | None:
    return _run(communication.recv, sync_op, use_calc_stream, tensor, src, group)


def reduce(
    tensor: Tensor,
    dst: int = 0,
    op: int = ReduceOp.SUM,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = False,
) -> Task | None:
    return _run(communication.reduce, sync_op, use_calc_stream, tensor, dst, op, group)


def reduce_scatter(
    tensor: Tensor,
    tensor_or_tensor_list: Sequence[Tensor] | Tensor,
    op: int = ReduceOp.SUM,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = False,
) -> Task | None:
    return _run(communication.reduce_scatter, sync_op, use_calc_stream, tensor, tensor_or_tensor_list, op, group)


def scatter(
    tensor: Tensor,
    tensor_or_tensor_list: Sequence[Tensor] | Tensor | None = None,
    src: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = False,
) -> Task | None:
    return _run(communication.scatter, sync_op, use_calc_stream, tensor, tensor_or_tensor_list, src, group)


def send(
    tensor: Tensor, dst: int = 0, group: Group | None = None, sync_op: bool = True, use_calc_stream: bool = False
) -> Task | None:
    return _run(communication.send, sync_op, use_calc_stream, tensor, dst, group)
