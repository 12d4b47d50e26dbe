"""The losses of classifiers with one class for each sample."""

from paddle_dist import _core
from paddle_dist.nn.functional.loss_parts import (
    Reduction,
    check_reduction,
    checked_classes,
    constant,
    fused_loss,
    loss,
    reduced,
    wide_dtype,
)
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import is_tensor, named, require_tensors
from paddle_dist.tensor.forms import op

__all__ = ["cross_entropy", "dice_loss", "nll_loss", "softmax_with_cross_entropy"]

# Stands for log(0), so that a class with no probability and no label adds 0 and not NaN.
_LOG_ZERO = -1e20


def _log_of(probabilities: Tensor) -> Tensor:
    zero = probabilities == 0
    return _core.where(zero, _LOG_ZERO, _core.log(_core.where(zero, 1, probabilities)))


def at_labels(x: Tensor, labels: Tensor, axis: int) -> Tensor:
    """Each sample's element of `x` at its label, which is known to be in range."""
    return _core.squeeze(_core.gather("take_along_axis", "along", x, _core.unsqueeze(labels, axis), axis), axis)


def _check_weight(call: str, weight: Tensor | None, classes: int) -> None:
    if weight is not None and (not is_tensor(weight) or weight.shape != [classes]):
        found = f"has shape {weight.shape}" if is_tensor(weight) else f"is a {type(weight).__name__}"
        raise ValueError(f"{call}: weight {found}; it needs a Tensor with one value for each of {classes} classes.")


def _weighted(call: str, losses: Tensor, weights: Tensor | None, reduction: Reduction) -> Tensor:
    """The mean is over the weights, which `losses` are already multiplied by."""
    if weights is None or reduction != "mean":
        return reduced(call, losses, reduction)
    total = _core.reduce("sum", weights, None, False)
    return _core.reduce("sum", losses, None, False) / _core.where(total == 0, 1, total)


def _soft_losses(
    x: Tensor, label: Tensor, weight: Tensor | None, axis: int, use_softmax: bool, smoothing: float
) -> tuple[Tensor, Tensor | None]:
    """Each sample's weighted loss and its weight, from a distribution over the classes."""
    x = x.astype(wide_dtype(x))
    label = constant(label).astype(x.dtype)
    if smoothing:
        label = _core.muladd(label, 1 - smoothing, smoothing / x.shape[axis])
    logs = _core.maximum(_core.softmax(x, axis, True), _LOG_ZERO) if use_softmax else _log_of(x)
    losses = -(label * logs).sum(axis)
    if weight is None:
        return losses, None
    weights = (label * _core.reshape(weight.astype(x.dtype), [-1] + [1] * (x.ndim - 1 - axis))).sum(axis)
    return losses * weights, weights


def _hard_losses(
    x: Tensor, label: Tensor, weight: Tensor | None, axis: int, use_softmax: bool, smoothing: float, ignore: int
) -> tuple[Tensor, Tensor]:
    """Each sample's weighted loss and its weight, from the number of its class."""
    counted, wide = named("cross_entropy", _core.not_equal, label, ignore), wide_dtype(x)
    if use_softmax and weight is None and not smoothing:
        return _core.class_losses(x, label, axis, ignore), counted
    known = checked_classes("cross_entropy", _core.where(counted, label, 0), x.shape[axis])
    if use_softmax:
        losses = _core.class_losses(x, label, axis, ignore)
        if smoothing:
            lead = at_labels(x, known, axis).astype(wide) - _core.reduce("mean", x, [axis], False, wide)
            losses = _core.where(counted, _core.muladd(lead, smoothing, losses), 0)
    else:
        losses = -_log_of(at_labels(x, known, axis).astype(wide))
        if smoothing:
            losses = losses * (1 - smoothing) - _log_of(x.astype(wide)).mean(axis) * smoothing
        losses = _core.where(counted, losses, 0)
    if weight is None:
        return losses, counted
    weight = weight.astype(wide)
    weights = _core.take(weight * (1 - smoothing) + weight.mean() * smoothing if smoothing else weight, known, 0)
    weights = weights * counted
    return losses * weights, weights


@op(target="label")
def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """The negative log-likelihood of `label` under the scores in `input`, whose classes lie along `axis`.

    `label` holds class numbers, and lacks that axis or has size 1 there; with `soft_label` it holds distributions.
    Labels equal to `ignore_index` count for nothing. A sample weighs what `weight` gives its label, and the mean is
    over those weights. `label_smoothing` spreads that share of each label over all classes. Without `use_softmax`,
    `input` holds probabilities.
    """
    require_tensors("cross_entropy", input, label)
    plain = weight is None and use_softmax and not (soft_label or label_smoothing)
    if plain and axis == -1 and label.ndim < input.ndim and reduction in ("mean", "sum", "none"):
        return _core.cross_entropy(input, label, ignore_index, reduction)
    return _cross_entropy(input, label, weight, ignore_index, reduction, soft_label, axis, use_softmax, label_smoothing)


@fused_loss
def _cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None,
    ignore: int,
    reduction: Reduction,
    soft: bool,
    axis: int,
    use_softmax: bool,
    smoothing: float,
) -> Tensor:
    check_reduction("cross_entropy", reduction)
    rank, shape = input.ndim, input.shape
    if not -rank <= axis < rank:
        raise ValueError(f"cross_entropy: axis={axis} is out of range for an input of shape {shape}.")
    if not 0 <= smoothing <= 1:
        raise ValueError(f"cross_entropy: label_smoothing={smoothing} must be between 0 and 1.")
    axis %= rank
    samples, column = shape[:axis] + shape[axis + 1 :], [*shape[:axis], 1, *shape[axis + 1 :]]
    _check_weight("cross_entropy", weight, shape[axis])
    soft = soft or (smoothing > 0 and label.shape == shape != column)
    if label.shape not in ([shape] if soft else [samples, column]):
        raise ValueError(
            f"cross_entropy: a label of shape {label.shape} does not fit an input of shape {shape} with classes on "
            f"axis {axis}. Class numbers have shape {samples} or {column}; distributions have the input's, and need "
            "soft_label=True."
        )
    if soft and ignore != -100:
        raise ValueError(f"cross_entropy: ignore_index={ignore} cannot apply to soft labels; zero those rows instead.")
    if soft:
        parts = _soft_losses(input, label, weight, axis, use_softmax, smoothing)
    else:
        parts = _hard_losses(input, _core.reshape(label, samples), weight, axis, use_softmax, smoothing, ignore)
    result = _weighted("cross_entropy", *parts, reduction)
    return _core.reshape(result, column) if reduction == "none" and (label.ndim == rank or smoothing) else result


@op
def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Tensor | tuple[Tensor, Tensor]:
    """Each sample's cross_entropy(), with size 1 along `axis`; and with `return_softmax`, the probabilities too.

    It is stable whatever `numeric_stable_mode` says.
    """
    options = None, ignore_index, "none", soft_label, axis
    losses = named("softmax_with_cross_entropy", cross_entropy, logits, label, *options)
    if losses.ndim < logits.ndim:
        losses = losses.unsqueeze(axis)
    return (losses, _core.softmax(logits, axis, False)) if return_softmax else losses


@op
def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    name: str | None = None,
) -> Tensor:
    """As cross_entropy(), for log-probabilities whose classes lie along axis 1."""
    require_tensors("nll_loss", input, label)
    if weight is None and label.ndim < input.ndim and reduction in ("mean", "sum", "none"):
        return _core.nll_loss(input, label, ignore_index, reduction)
    return _nll_loss(input, label, weight, ignore_index, reduction)


@fused_loss
def _nll_loss(input: Tensor, label: Tensor, weight: Tensor | None, ignore: int, reduction: Reduction) -> Tensor:
    shape = input.shape
    samples = shape[:1] + shape[2:]
    if len(shape) < 2 or (label.shape != samples and label.shape != [shape[0], 1, *shape[2:]]):
        raise ValueError(
            f"nll_loss: a label of shape {label.shape} does not fit an input of shape {shape}; they must be "
            "[N, ...] and [N, classes, ...]."
        )
    _check_weight("nll_loss", weight, shape[1])
    label = label if label.ndim < len(shape) else _core.reshape(label, samples)
    losses = _core.nll_loss(input, label, ignore, "none").astype(wide_dtype(input))
    weights = counted = label != ignore
    if weight is not None:
        weights = _core.take(weight.astype(losses.dtype), _core.where(counted, label, 0), 0) * counted
        losses = losses * weights
    return _weighted("nll_loss", losses, weights, reduction)


@op
@loss
def dice_loss(input: Tensor, label: Tensor, epsilon: float = 1e-05, name: str | None = None) -> Tensor:
    """The batch's mean of 1 minus the Dice overlap between probabilities [N, ..., classes] and labels [N, ..., 1]."""
    require_tensors("dice_loss", label)
    if input.ndim < 2 or label.shape != [*input.shape[:-1], 1]:
        raise ValueError(
            f"dice_loss: a label of shape {label.shape} does not fit an input of shape {input.shape}; they must be "
            "[N, ..., 1] and [N, ..., classes]."
        )
    chosen = input.take_along_axis(checked_classes("dice_loss", label, input.shape[-1]), -1).flatten(1)
    return (1 - 2 * chosen.sum(1) / (input.flatten(1).sum(1) + (chosen.shape[1] + epsilon))).mean()
