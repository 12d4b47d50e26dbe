"""Cross entropy over classes that are split over ranks, which never gathers the logits."""

from paddle_dist import _core
from paddle_dist.amp import auto_cast, is_autocast_enabled
from paddle_dist.device.places import CPU
from paddle_dist.distributed.communication import all_gather
from paddle_dist.distributed.differentiable import Split, gather
from paddle_dist.distributed.groups import Group
from paddle_dist.distributed.tensor_parallel import parts
from paddle_dist.nn import Layer
from paddle_dist.nn.lazy import shape_only
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.creation import positions

_LOWEST = -1e30  # Stands for the largest logit of a rank whose classes are all masked with -inf.


def widths_along(group: Group, width: int) -> list[int]:
    """Every rank's `width`. They travel between the hosts, so no GPU waits."""
    with shape_only(False):
        widths = _core.empty([group.nranks], "int64", CPU)
        all_gather(widths, _core.full([1], width, "int64", CPU), group)
        return list(widths.tolist())


def _losses(logits: Tensor, labels: Tensor, group: Group, ignore_index: int) -> Tensor:
    """For logits of shape [samples, this rank's classes]. One call exchanges three numbers for each sample."""
    samples, width = logits.shape
    widths = widths_along(group, width)
    start = sum(widths[: group.rank])
    counted = labels != ignore_index
    places, inside = parts.places_in(range(start, start + width), sum(widths), _core.where(counted, labels, 0))

    # The shift is float32 for 16-bit logits, and so is all that follows from it.
    wide = "float64" if logits.dtype.label == "float64" else "float32"
    top = _core.maximum(logits.detach().max(-1).astype(wide), _LOWEST)
    mass = _core.exp(logits - top[:, None]).sum(-1)
    chosen = _core.take(logits.flatten(), positions(samples, logits._device) * width + places, 0).astype(wide)
    own = _core.concat([each[None, None] for each in (top, mass, _core.where(inside, chosen, 0))], 1)

    tops, masses, chosens = gather(own, Split(group, (group.nranks,)), 0).unbind(1)
    top = tops.detach().max(0)
    losses = _core.log((masses * _core.exp(tops.detach() - top)).sum(0)) + (top - chosens.sum(0))
    return _core.where(counted, losses, 0)


def parallel_cross_entropy(call: str, logits: Tensor, label: Tensor, group: Group, ignore_index: int) -> Tensor:
    samples = logits.shape[:-1]
    if not logits.ndim or label.shape not in (samples, [*samples, 1]):
        raise ValueError(
            f"{call}: a label of shape {label.shape} does not fit logits of shape {logits.shape}; it needs the shape "
            f"{samples} or {[*samples, 1]}."
        )
    if label.dtype.label not in ("int32", "int64") or not logits.dtype.is_floating_point:
        raise TypeError(
            f"{call}: it needs floating-point logits and int32 or int64 labels, not {logits.dtype.label} and "
            f"{label.dtype.label}."
        )
    flat = _core.reshape(logits, [label.size, logits.shape[-1]])
    if group.nranks == 1 or vars(logits).get("_gathered"):
        losses = _core.cross_entropy(flat, label.flatten(), ignore_index, "none")
    else:
        with auto_cast(enable=False):
            losses = _losses(flat, label.flatten(), group, ignore_index)
        if not is_autocast_enabled():
            losses = losses.astype(logits.dtype)
    return _core.reshape(losses, [*samples, 1])


class ParallelCrossEntropy(Layer):
    """Each sample's loss, with a last axis of size 1, from this rank's part of the logits.

    Labels number the classes of all ranks, end to end. One that equals `ignore_index` gets a loss of 0.
    """

    def __init__(self, mp_group: Group | None = None, name: str | None = None, ignore_index: int = -100) -> None:
        super().__init__()
        group = self.model_parallel_group = parts.mp_group("ParallelCrossEntropy", mp_group)
        self.world_size, self.rank, self.name, self.ignore_index = group.nranks, group.rank, name, ignore_index

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        group = self.model_parallel_group
        return parallel_cross_entropy("ParallelCrossEntropy", input, label, group, self.ignore_index)
