"""How alike two vectors are."""

from paddle_dist import _core
from paddle_dist.nn.functional.loss_parts import loss
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import axis_in, checked, common_shape, named
from paddle_dist.tensor.forms import op
from paddle_dist.tensor.linalg.norms import vector_norms

__all__ = ["cosine_similarity", "pairwise_distance"]


@op(fused=True, dim="axis")
@loss
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-08) -> Tensor:
    """The cosine of the angle between vectors along `axis`. The product of their lengths counts as at least `eps`."""
    call = "cosine_similarity"
    shape = common_shape(call, [x1.shape, checked(call, x2).shape])
    axis = axis_in(call, axis, len(shape))
    lengths = [
        vector_norms(call, x if x.shape == shape else _core.broadcast_to(x, shape), 2, [axis], False) for x in (x1, x2)
    ]
    return (x1 * x2).sum(axis) / _core.maximum(lengths[0] * lengths[1], eps)


@op(fused=True, input="x", other="y", x1="x", x2="y", eps="epsilon")
@loss
def pairwise_distance(
    x: Tensor, y: Tensor, p: float = 2.0, epsilon: float = 1e-06, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """The `p`-norm of x - y + epsilon along the last axis."""
    call = "pairwise_distance"
    gaps = named(call, _core.subtract, x, checked(call, y))
    return vector_norms(call, gaps + epsilon if epsilon else gaps, p, [-1], keepdim)
