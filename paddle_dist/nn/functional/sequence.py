"""Masks from lengths, and paths through a beam search."""

from paddle_dist import _core
from paddle_dist.nn.functional.spans import checked_up_to
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import require_tensors
from paddle_dist.tensor.creation import positions
from paddle_dist.tensor.dtypes import DTypeLike
from paddle_dist.tensor.forms import op

__all__ = ["gather_tree", "sequence_mask"]


@op
def sequence_mask(
    x: Tensor, maxlen: int | Tensor | None = None, dtype: DTypeLike = "int64", name: str | None = None
) -> Tensor:
    """Adds a last axis of `maxlen`, whose first `x` elements are 1. Without `maxlen`, the largest length is read."""
    require_tensors("sequence_mask", x)
    count = -1 if maxlen is None else int(maxlen)
    if count < 0:
        count = max(int(x.max()), 0) if x.size else 0
    lengths = _core.cast(x, "float64" if x.dtype.is_floating_point else "int64")
    return (positions(count, x._device).astype(lengths.dtype) < lengths[..., None]).astype(dtype)


@op
def gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    """The whole sequence of each last beam, given each step's ids and the beams they extend, as [time, batch, beam]."""
    require_tensors("gather_tree", ids, parents)
    if ids.ndim != 3 or ids.shape != parents.shape:
        raise ValueError(f"gather_tree: ids {ids.shape} and parents {parents.shape} must both be [time, batch, beam].")
    steps, batch, beams = ids.shape
    if not ids.size:
        return ids.clone()
    earlier = checked_up_to("gather_tree", f"parents must lie from 0 to {beams - 1}", parents[1:], beams - 1)
    # paths[t] leads from a beam at time t + reach, or at the last, to its ancestor at time t. The reach doubles.
    paths, reach = _core.concat([earlier, _core.broadcast_to(positions(beams, ids._device), [1, batch, beams])], 0), 1
    while reach < steps:
        paths = _core.concat([paths[:-reach].take_along_axis(paths[reach:], 2, False), paths[-reach:]], 0)
        reach *= 2
    return ids.take_along_axis(paths, 2, False)
