"""The differentiable collectives under the names that models written for Paddle import, underscores and all."""

from paddle_dist import _core
from paddle_dist.distributed.communication import ReduceOp
from paddle_dist.distributed.differentiable import Split, add_up, scatter, share
from paddle_dist.distributed.groups import Group
from paddle_dist.distributed.tensor_parallel import parts
from paddle_dist.distributed.tensor_parallel.loss import parallel_cross_entropy, widths_along
from paddle_dist.tensor import Tensor

__all__ = ["_c_concat", "_c_identity", "_c_softmax_with_cross_entropy", "_c_split", "_mp_allreduce"]


def _c_identity(tensor: Tensor, group: Group | None = None, skip_c_identity_dynamic: bool = False) -> Tensor:
    """`tensor`, with its gradient summed over the group. `skip_c_identity_dynamic` saves the copy."""
    return share(tensor, parts.mp_group("_c_identity", group), read_only=skip_c_identity_dynamic)


def _mp_allreduce(
    tensor: Tensor,
    op: int = ReduceOp.SUM,
    group: Group | None = None,
    use_calc_stream: bool = True,
    use_model_parallel: bool = True,
    skip_c_identity_dynamic: bool = False,
) -> Tensor:
    """The sum over the group, as a new tensor. Its gradient passes through unchanged."""
    if op != ReduceOp.SUM:
        raise ValueError(f"_mp_allreduce: op={op} has no gradient; use ReduceOp.SUM, or distributed.all_reduce.")
    return add_up(tensor, parts.mp_group("_mp_allreduce", group))


def _c_split(tensor: Tensor, group: Group | None = None) -> Tensor:
    """This rank's part of the last axis."""
    ranks = parts.mp_group("_c_split", group)
    return scatter(tensor, parts.split_of("_c_split", "shape[-1]", ranks, (tensor.shape[-1],)), -1)


def _c_concat(tensor: Tensor, group: Group | None = None) -> Tensor:
    """All ranks' parts, joined along the last axis."""
    ranks = parts.mp_group("_c_concat", group)
    if ranks.nranks == 1:
        return tensor
    return parts.gathered_features(tensor, Split(ranks, (sum(widths_along(ranks, tensor.shape[-1])),)))


def _c_softmax_with_cross_entropy(
    logits: Tensor, label: Tensor, group: Group | None = None, return_softmax: bool = False, ignore_index: int = -100
) -> Tensor | tuple[Tensor, Tensor]:
    """ParallelCrossEntropy. With `return_softmax`, also this rank's part of the probabilities, without a gradient."""
    call = "_c_softmax_with_cross_entropy"
    ranks = parts.mp_group(call, group)
    losses = parallel_cross_entropy(call, logits, label, ranks, ignore_index)
    if not return_softmax:
        return losses
    values = logits.detach()
    return losses, _c_split(_core.softmax(_c_concat(values, ranks), -1, False), ranks)
