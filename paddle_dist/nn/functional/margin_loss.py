"""The losses that rank scores or distances against each other."""

import math
from collections.abc import Callable

from paddle_dist import _core
from paddle_dist.nn.functional.common import is_class
from paddle_dist.nn.functional.distance import pairwise_distance
from paddle_dist.nn.functional.loss import cross_entropy
from paddle_dist.nn.functional.loss_parts import Reduction, checked_classes, fitting, loss, reduced, refuse
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import checked, common_shape, named, require_tensors
from paddle_dist.tensor.creation import positions
from paddle_dist.tensor.forms import op
from paddle_dist.tensor.search.finding import searchsorted

__all__ = [
    "cosine_embedding_loss",
    "hinge_embedding_loss",
    "margin_ranking_loss",
    "multi_label_margin_loss",
    "multi_margin_loss",
    "npair_loss",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]


def _is_positive(call: str, label: Tensor) -> Tensor:
    refuse(call, _core.abs(label) != 1, "each label must be 1 or -1")
    return label > 0


@op(fused=True)
@loss
def margin_ranking_loss(
    input: Tensor,
    other: Tensor,
    label: Tensor,
    margin: float = 0.0,
    reduction: Reduction = "mean",
    name: str | None = None,
) -> Tensor:
    """How far `input` falls short of beating `other` by `margin`; or for a label of -1, the reverse."""
    call = "margin_ranking_loss"
    require_tensors(call, other, label)
    common_shape(call, [input.shape, other.shape, label.shape])
    return reduced(call, _core.relu(_core.muladd(other - input, label, margin)), reduction)


@op(fused=True)
@loss
def hinge_embedding_loss(
    input: Tensor, label: Tensor, margin: float = 1.0, reduction: Reduction = "mean", name: str | None = None
) -> Tensor:
    """The distance `input` for a label of 1, and for -1 how far it falls short of `margin`."""
    call = "hinge_embedding_loss"
    alike = _is_positive(call, fitting(call, input, "label", label))
    return reduced(call, _core.where(alike, input, _core.relu(margin - input)), reduction)


@op(fused=True)
@loss
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    label: Tensor,
    margin: float = 0,
    reduction: Reduction = "mean",
    name: str | None = None,
) -> Tensor:
    """1 minus the cosine of two vectors for a label of 1, and for -1 how far the cosine exceeds `margin`."""
    call = "cosine_embedding_loss"
    require_tensors(call, input2, label)
    if input1.ndim not in (1, 2) or input2.shape != input1.shape or label.shape not in (input1.shape[:-1], [1]):
        raise ValueError(
            f"{call}: the shapes {input1.shape}, {input2.shape} and {label.shape} must be [N, D], [N, D] and [N]."
        )
    lengths = [_core.sqrt(_core.square(x).sum(-1) + 1e-11) for x in (input1, input2)]
    cosines = (input1 * input2).sum(-1) / (lengths[0] * lengths[1])
    return reduced(call, _core.where(_is_positive(call, label), 1 - cosines, _core.relu(cosines - margin)), reduction)


def _triplets(
    call: str, points: tuple[Tensor, Tensor, Tensor], distance: Callable[..., Tensor], margin: float, swap: bool
) -> Tensor:
    require_tensors(call, *points)
    anchor, positive, negative = points
    if not anchor.shape == positive.shape == negative.shape:
        raise ValueError(f"{call}: the shapes {anchor.shape}, {positive.shape} and {negative.shape} must be the same.")
    if margin < 0:
        raise ValueError(f"{call}: margin={margin} must be 0 or more.")
    near, far = distance(anchor, positive), distance(anchor, negative)
    return _core.relu(near - (_core.minimum(far, distance(positive, negative)) if swap else far) + margin)


@op(fused=True)
@loss
def triplet_margin_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-06,
    swap: bool = False,
    reduction: Reduction = "mean",
    name: str | None = None,
) -> Tensor:
    """triplet_margin_with_distance_loss(), measured by pairwise_distance() with `p` and `epsilon`."""
    call, points = "triplet_margin_loss", (input, positive, negative)
    return reduced(
        call, _triplets(call, points, lambda x, y: pairwise_distance(x, y, p, epsilon), margin, swap), reduction
    )


@op
def triplet_margin_with_distance_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: Reduction = "mean",
    name: str | None = None,
) -> Tensor:
    """How far `negative` falls short of lying `margin` further from `input` than `positive` does.

    With `swap`, the negative's distance from the positive counts if it is the shorter.
    """
    call, points = "triplet_margin_with_distance_loss", (input, positive, negative)
    return reduced(call, _triplets(call, points, distance_function or pairwise_distance, margin, swap), reduction)


@op(fused=True)
@loss
def multi_margin_loss(
    input: Tensor,
    label: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    reduction: Reduction = "mean",
    name: str | None = None,
) -> Tensor:
    """The mean over classes of how far the label's score falls short of beating each by `margin`, to the power `p`.

    A sample weighs what `weight` gives its label.
    """
    call = "multi_margin_loss"
    require_tensors(call, label)
    if input.ndim != 2 or label.shape not in ([len(input)], [len(input), 1]):
        raise ValueError(f"{call}: the shapes {input.shape} and {label.shape} must be [N, classes] and [N].")
    classes = input.shape[1]
    if weight is not None and checked(call, weight).shape not in ([classes], [classes, 1]):
        raise ValueError(f"{call}: weight has shape {weight.shape}; it needs one value for each of {classes} classes.")
    label = checked_classes(call, label.flatten(), classes)
    short = _core.relu(input - (input.take_along_axis(label[:, None], 1) - margin))
    losses = _core.where(is_class(label, classes), 0, short if p == 1 else short**p).mean(1)
    return reduced(call, losses if weight is None else losses * _core.take(weight.flatten(), label, 0), reduction)


@op
@loss
def multi_label_margin_loss(
    input: Tensor, label: Tensor, reduction: Reduction = "mean", name: str | None = None
) -> Tensor:
    """How far each label's score falls short of beating each other class by 1, summed and divided by the classes.

    A row of `label` lists a sample's classes, and ends at its first -1.
    """
    call = "multi_label_margin_loss"
    require_tensors(call, label)
    if input.ndim != 2 or label.shape != input.shape:
        raise ValueError(f"{call}: the shapes {input.shape} and {label.shape} must both be [N, classes].")
    samples, classes = input.shape
    listed = (label == -1).cumsum(1) == 0
    label = checked_classes(call, _core.where(listed, label, 0), classes)
    places = label + positions(samples, input._device)[:, None] * classes
    counts = _core.put(_core.full([input.size], 0, "int64", input._device), places, 0, listed.astype("int64"), True)
    # With the other classes in order, those that a label fails to beat come first, so no pair is ever formed.
    rivals = _core.where(_core.reshape(counts, input.shape) > 0, math.inf, -input).sort(1)
    sums = _core.where(_core.isinf(rivals), 0, rivals).cumsum(1)
    bars = 1 - input.take_along_axis(label, 1)
    beaten = searchsorted(rivals.detach(), bars.detach())
    losses = beaten * bars - _core.where(beaten > 0, sums.take_along_axis(_core.maximum(beaten - 1, 0), 1), 0)
    # A NaN sorts last, where only the sum of all shows it.
    return reduced(call, (_core.where(listed, losses, 0).sum(1) + 0 * sums[:, -1]) / classes, reduction)


@op
@loss
def npair_loss(anchor: Tensor, positive: Tensor, labels: Tensor, l2_reg: float = 0.002) -> Tensor:
    """The cross entropy of each anchor's products with all positives, where those that share its label are right.

    `l2_reg` / 4 times the mean squared lengths of both is added.
    """
    call = "npair_loss"
    require_tensors(call, positive, labels)
    if anchor.ndim != 2 or positive.shape != anchor.shape or labels.shape not in ([len(anchor)], [len(anchor), 1]):
        raise ValueError(
            f"{call}: the shapes {anchor.shape}, {positive.shape} and {labels.shape} must be [N, D], [N, D] and [N]."
        )
    alike = (labels.flatten()[:, None] == labels.flatten()).astype(anchor.dtype)
    products = named(call, _core.matmul, anchor, positive.T)
    entropy = cross_entropy(products, alike / alike.sum(1, keepdim=True), soft_label=True)
    return entropy + (_core.square(anchor).sum() + _core.square(positive).sum()) * (l2_reg / 4) / len(anchor)
