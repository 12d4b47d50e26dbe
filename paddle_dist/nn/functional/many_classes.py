"""Classifiers with very many classes, which go through a tree or clusters, or are sampled or split over ranks."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from paddle_dist import _core
from paddle_dist.nn.functional.common import is_class
from paddle_dist.nn.functional.loss_parts import (
    Reduction,
    check_reduction,
    checked_classes,
    fused_loss,
    loss,
    reduced,
    wide_dtype,
)
from paddle_dist.tensor import Tensor, philox
from paddle_dist.tensor.arguments import checked, named, require_tensors
from paddle_dist.tensor.creation import positions
from paddle_dist.tensor.forms import op
from paddle_dist.tensor.search.finding import searchsorted

__all__ = ["adaptive_log_softmax_with_loss", "class_center_sample", "hsigmoid_loss", "margin_cross_entropy"]


class ClassOwners:
    """The ranks that the classes are split over, end to end. This one stands for a process that has them all."""

    # Gives the owners for a call's name and its `group`. The package `distributed`, which lies above, sets it.
    find: ClassVar[Callable[[str, Any], "ClassOwners"] | None] = None

    @staticmethod
    def of(call: str, group: Any) -> "ClassOwners":
        if group is not False and ClassOwners.find:
            return ClassOwners.find(call, group)
        if group is not False and group is not None:
            raise TypeError(f"{call}: group={group!r} must be a Group, None or False.")
        return ClassOwners()

    def span(self, own: int) -> tuple[int, int]:
        """From this rank's count of something, that of the ranks before it, and that of all."""
        return 0, own

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        return _core.class_losses(logits, labels, -1, -1)

    def total(self, x: Tensor) -> Tensor:
        return x


@op
@loss
def margin_cross_entropy(
    logits: Tensor,
    label: Tensor,
    margin1: float = 1.0,
    margin2: float = 0.5,
    margin3: float = 0.0,
    scale: float = 64.0,
    group: Any = None,
    return_softmax: bool = False,
    reduction: Reduction | None = "mean",
) -> Tensor | tuple[Tensor, Tensor]:
    """ArcFace's loss: the cross entropy of `scale` times cosines [N, classes], after the label's has been lowered.

    The label's cos(t) becomes cos(margin1 * t + margin2) - margin3. The classes are split over `group`, which is by
    default all ranks, and each has all the samples; `group=False` is for data parallelism. The probabilities that
    `return_softmax` adds are this rank's, and have no gradient.
    """
    call = "margin_cross_entropy"
    check_reduction(call, reduction or "none")
    require_tensors(call, label)
    if logits.ndim != 2 or label.shape not in ([len(logits)], [len(logits), 1]):
        raise ValueError(f"{call}: the shapes {logits.shape} and {label.shape} must be [N, classes] and [N].")
    owners, width = ClassOwners.of(call, group), logits.shape[1]
    start, classes = owners.span(width)
    label = checked_classes(call, label.flatten(), classes)
    places = _core.clip(label - start, 0, width - 1)
    inside = places == label - start
    cosines = lowered = logits.take_along_axis(places[:, None], 1)[:, 0]
    if margin1 != 1 or margin2 != 0:
        # Rounding can take a cosine past 1, and at 1 the angle is infinitely steep.
        edge = _core.abs(cosines) >= 1
        angles = _core.where(edge, _core.acos(_core.sign(cosines.detach())), _core.acos(_core.where(edge, 0, cosines)))
        lowered = _core.cos(angles * margin1 + margin2)
    chosen = _core.where(inside, lowered - margin3, cosines) * scale
    scaled = _core.where(is_class(places, width), chosen[:, None], logits * scale)
    losses = owners.losses(scaled, label)
    result = reduced(call, losses[:, None], reduction or "none")
    if not return_softmax:
        return result
    log_totals = losses.detach() + owners.total(_core.where(inside, chosen.detach(), 0))
    return result, _core.exp(scaled.detach() - log_totals[:, None])


@op
def class_center_sample(label: Tensor, num_classes: int, num_samples: int, group: Any = None) -> tuple[Tensor, Tensor]:
    """PartialFC's sampling: the labels, numbered by their places in a sample of the classes, and that sample.

    The sample is the classes that occur, in order, and then others at random up to `num_samples`. Each rank of `group`
    samples its own `num_classes`, and the new labels count through all ranks' samples; see margin_cross_entropy().
    """
    call = "class_center_sample"
    require_tensors(call, label)
    if label.ndim != 1 or not 0 < num_samples <= num_classes:
        raise ValueError(
            f"{call}: the labels, of shape {label.shape}, must have one axis, and num_samples={num_samples} must be "
            f"from 1 to num_classes={num_classes}."
        )
    owners = ClassOwners.of(call, group)
    start, classes = owners.span(num_classes)
    places = checked_classes(call, label, classes) - start
    inside = (places >= 0) & (places < num_classes)
    sample = present = places[inside].unique()
    if len(present) < num_samples:
        keys = philox.masks.draw("uniform", [num_classes], "float64", label._device)
        keys = _core.put(keys, present, 0, _core.full(present.shape, -1, "float64", label._device), False)
        sample = _core.concat([present, keys.topk(num_samples - len(present))[1]], 0)
    numbers = _core.where(inside, searchsorted(present, places) + owners.span(len(sample))[0], 0)
    return owners.total(numbers).astype(label.dtype), sample.astype(label.dtype)


@op
@fused_loss
def hsigmoid_loss(
    input: Tensor,
    label: Tensor,
    num_classes: int,
    weight: Tensor,
    bias: Tensor | None = None,
    path_table: Tensor | None = None,
    path_code: Tensor | None = None,
    is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    """Hierarchical sigmoid: each sample's binary cross entropies along its class's path through a tree, as [N, 1].

    Each inner node has a row of `weight`. The tree is a complete binary one, unless `path_table` lists each sample's
    nodes, ending at a negative one, and `path_code` the turn at each. As in Paddle, each step by which a path is
    shorter than the longest adds log(2). The gradient is dense whatever `is_sparse` says.
    """
    call = "hsigmoid_loss"
    require_tensors(call, label, weight)
    if (
        input.ndim != 2
        or weight.shape[1:] != input.shape[1:]
        or (bias is not None and checked(call, bias).size != len(weight))
    ):
        raise ValueError(
            f"{call}: the input {input.shape}, weight {weight.shape} and bias {getattr(bias, 'shape', None)} must be "
            "[N, D], [nodes, D] and [nodes, 1]."
        )
    if path_table is None and path_code is None:
        if num_classes < 2 or len(weight) < num_classes - 1 or label.size != len(input):
            raise ValueError(
                f"{call}: num_classes={num_classes} must be 2 or more, with a weight of at least one row fewer, not "
                f"{len(weight)}, and a label for each of {len(input)} samples, not {label.size}."
            )
        leaves = checked_classes(call, label.flatten(), num_classes)[:, None] + num_classes
        below = _core.shift_right(leaves, positions(int(num_classes - 1).bit_length(), input._device))
        path_table, path_code = _core.shift_right(below, 1) - 1, below & 1
    if (
        path_table is None
        or path_code is None
        or not path_table.shape == path_code.shape == [len(input), path_table.shape[-1]]
    ):
        raise ValueError(f"{call}: path_table and path_code must both be given, with one shape [{len(input)}, steps].")
    taken = (path_table < 0).cumsum(1) == 0
    nodes = checked_classes(call, _core.where(taken, path_table, 0), len(weight))
    dtype = wide_dtype(input)
    scores = _core.matmul(_core.take(weight, nodes, 0).astype(dtype), input.astype(dtype)[:, :, None])[:, :, 0]
    if bias is not None:
        scores = scores + _core.take(bias.flatten(), nodes, 0).astype(dtype)
    return _core.bce_with_logits(_core.where(taken, scores, 0), path_code != 0, 1.0).sum(1, keepdim=True)


def cluster_logits(x: Tensor, weights: Sequence[Tensor]) -> Tensor:
    return _core.linear(_core.linear(x, weights[0], None), weights[1], None)


@op
def adaptive_log_softmax_with_loss(
    input: Tensor,
    label: Tensor,
    head_weight: Tensor,
    tail_weights: Sequence[Sequence[Tensor]],
    cutoffs: Sequence[int],
    head_bias: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Each label's log-probability under an adaptive softmax, and the mean of their negatives.

    The head scores the classes below the first cutoff, and then each cluster. A cluster runs from one cutoff to the
    next, and is scored through its two `tail_weights`, only for the samples whose labels are in it.
    """
    call = "adaptive_log_softmax_with_loss"
    weights = [head_weight, *itertools.chain.from_iterable(tail_weights)]
    require_tensors(call, input, label, *weights)
    if any(len(pair) != 2 for pair in tail_weights) or any(each.ndim != 2 for each in weights):
        raise ValueError(f"{call}: head_weight must be a matrix, and tail_weights a pair of matrices for each cluster.")
    if input.ndim not in (1, 2) or label.shape != input.shape[:-1]:
        raise ValueError(f"{call}: the shapes {input.shape} and {label.shape} must be [N, D] and [N], or [D] and [].")
    sizes = [high - low for low, high in itertools.pairwise(cutoffs)]
    found = [pair[1].shape[-1] for pair in tail_weights]
    if not cutoffs or sizes != found[: len(sizes)] or head_weight.shape[-1] < cutoffs[0] + len(sizes):
        raise ValueError(
            f"{call}: cutoffs={list(cutoffs)} do not fit a head of shape {head_weight.shape} and clusters of {found} "
            "classes. The last cutoff is the number of classes."
        )
    x, labels = _core.reshape(input, [label.size, input.shape[-1]]), checked_classes(call, label.flatten(), cutoffs[-1])
    entries, parts = labels, []
    for cluster, (low, high) in enumerate(itertools.pairwise(cutoffs)):
        inside = (labels >= low) & (labels < high)
        entries = _core.where(inside, cutoffs[0] + cluster, entries)
        # An empty cluster runs too, so that its weights get a gradient on every rank.
        rows = inside.nonzero()[:, 0]
        logits = named(call, cluster_logits, _core.take(x, rows, 0), tail_weights[cluster])
        parts.append((rows, _core.class_losses(logits, _core.take(labels, rows, 0) - low, -1, -1)))
    losses = _core.class_losses(named(call, _core.linear, x, head_weight, head_bias), entries, -1, -1)
    for rows, more in parts:
        losses = _core.put(losses, rows, 0, more, True)
    return _core.reshape(-losses, label.shape).astype(input.dtype), losses.mean().astype(input.dtype)
