"""Parameters that an optimizer trains, and that are outside every model that averages its gradients."""

from collections.abc import Sequence

from paddle_dist import _core
from paddle_dist.autograd import no_grad
from paddle_dist.distributed.communication import ReduceOp, all_reduce
from paddle_dist.distributed.groups import Group
from paddle_dist.distributed.mesh import DATA_AXES, Mesh
from paddle_dist.distributed.reducer import Reducer, gradient_dtype
from paddle_dist.nn.layout import is_held, stepped
from paddle_dist.tensor import Tensor, to_tensor


def average_strays(mesh: Mesh, parameters: Sequence[Tensor]) -> None:
    """Averages their gradients over the ranks that see different data and over stages, lest they drift apart."""
    trained = (p for p in parameters if not (Reducer.of(p) or p.stop_gradient or getattr(p, "no_sync", False)))
    if strays := [p for p in trained if stepped(p) is p and is_held(p)]:
        reduce_gradients(strays, ReduceOp.AVG, mesh.group(*DATA_AXES, purpose="strays"))
    if mesh.degree("pp") > 1:
        unplaced = [p for p in parameters if not p.stop_gradient and mesh.layout(p).stages is None]
        _share_between_stages(unplaced, mesh.group("pp", purpose="strays"))


def _share_between_stages(parameters: Sequence[Tensor], stages: Group) -> None:
    """A schedule computes the loss on the last stage alone, and a plain call on all: average over those that did."""
    if not parameters:
        return
    # A gradient that was cleared reads as zeros, and must not count.
    holders = to_tensor([p.grad is not None and bool(p.grad.any()) for p in parameters], "int64", "cpu")
    all_reduce(holders, ReduceOp.SUM, stages)
    reduce_gradients(parameters, ReduceOp.SUM, stages)
    for parameter, count in zip(parameters, holders.tolist(), strict=True):
        if count > 1 and (grad := parameter._precise_grad) is not None:
            grad.divide_(count)


def reduce_gradients(tensors: Sequence[Tensor], op: int, group: Group) -> None:
    """A missing gradient counts as zero, and stays missing if no rank has one."""
    grads = [None if tensor.stop_gradient else tensor._precise_grad for tensor in tensors]
    used = to_tensor([grad is not None for grad in grads], place="cpu")
    all_reduce(used, ReduceOp.MAX, group)
    with no_grad():
        for tensor, grad, wanted in zip(tensors, grads, used.tolist(), strict=True):
            if wanted:
                dtype = gradient_dtype(tensor)
                total = _core.full(tensor.shape, 0, dtype, tensor._device) if grad is None else grad.astype(dtype)
                all_reduce(total, op, group)
                tensor.grad = total
