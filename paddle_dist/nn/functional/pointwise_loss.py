"""The losses that compare each element with its own label."""

import math
from typing import Literal

from paddle_dist import _core
from paddle_dist.nn.functional.loss_parts import Reduction, check_reduction, constant, fitting, loss, reduced, refuse
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import checked, named, require_tensors
from paddle_dist.tensor.forms import op

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "gaussian_nll_loss",
    "kl_div",
    "l1_loss",
    "log_loss",
    "mse_loss",
    "multi_label_soft_margin_loss",
    "poisson_nll_loss",
    "sigmoid_focal_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
    "square_error_cost",
]


@op
def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    """The squared difference of each element."""
    return named("square_error_cost", _core.squared_error, input, label)


@op(fused=True)
def mse_loss(input: Tensor, label: Tensor, reduction: Reduction = "mean", name: str | None = None) -> Tensor:
    """The squared difference between `input` and `label`."""
    return reduced("mse_loss", named("mse_loss", _core.squared_error, input, label), reduction)


@op(fused=True)
def l1_loss(input: Tensor, label: Tensor, reduction: Reduction = "mean", name: str | None = None) -> Tensor:
    """The absolute difference between `input` and `label`."""
    return reduced("l1_loss", named("l1_loss", _core.absolute_error, input, label), reduction)


@op(fused=True)
@loss
def smooth_l1_loss(
    input: Tensor,
    label: Tensor,
    reduction: Reduction = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
    name: str | None = None,
) -> Tensor:
    """Half the squared difference up to `delta`, and a straight line from there.

    The line's slope is `delta`; without `is_huber`, the whole is scaled so that it is 1.
    """
    call = "smooth_l1_loss"
    if not delta >= 0:
        raise ValueError(f"{call}: delta={delta} must be 0 or more.")
    fitting(call, input, "label", label)
    if is_huber or delta == 1:
        return reduced(call, _core.huber(input, label, delta), reduction)
    if delta == 0:
        return reduced(call, _core.absolute_error(input, label), reduction)
    return reduced(call, _core.huber(input, label, delta), reduction) / delta


def _times(call: str, losses: Tensor, weight: Tensor | None) -> Tensor:
    return losses if weight is None else named(call, _core.multiply, losses, checked(call, weight))


@op(fused=True)
@loss
def binary_cross_entropy(
    input: Tensor, label: Tensor, weight: Tensor | None = None, reduction: Reduction = "mean", name: str | None = None
) -> Tensor:
    """-label * log(input) - (1 - label) * log(1 - input), times `weight`. Each logarithm stops at -100."""
    call = "binary_cross_entropy"
    fitting(call, input, "label", label)
    refuse(call, (input < 0) | (input > 1), f"the input must be from 0 to 1; for logits, use {call}_with_logits")
    return reduced(call, _times(call, _core.bce(input, constant(label)), weight), reduction)


@op(fused=True)
@loss
def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: Reduction = "mean",
    pos_weight: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """binary_cross_entropy() of sigmoid(logit), exact at any size.

    `pos_weight` multiplies the term of label 1. A label of -100 gives a loss of 0, which counts in the mean.
    """
    call = "binary_cross_entropy_with_logits"
    positives = 1.0 if pos_weight is None else fitting(call, logit, "pos_weight", pos_weight)
    losses = _core.bce_with_logits(logit, constant(fitting(call, logit, "label", label)), positives)
    losses = _core.where(label == -100, 0, losses)
    return reduced(call, _times(call, losses, weight), reduction)


@op(fused=True)
@loss
def log_loss(input: Tensor, label: Tensor, epsilon: float = 0.0001, name: str | None = None) -> Tensor:
    """Each element's binary cross entropy, with `epsilon` added inside both logarithms."""
    label = constant(fitting("log_loss", input, "label", label)).astype(input.dtype)
    return (label - 1) * _core.log(1 - input + epsilon) - label * _core.log(input + epsilon)


@op(fused=True)
@loss
def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: Reduction = "sum",
    name: str | None = None,
) -> Tensor:
    """Binary cross entropy, times the probability of the wrong answer to the power `gamma`, over `normalizer`.

    Positives weigh `alpha` and negatives 1 - alpha.
    """
    call = "sigmoid_focal_loss"
    label = fitting(call, logit, "label", label).astype(logit.dtype)
    if normalizer is not None and checked(call, normalizer).size != 1:
        raise ValueError(f"{call}: normalizer has shape {normalizer.shape}; it must be one number.")
    wrong = _core.muladd(_core.sigmoid(logit), 1 - 2 * label, label)
    if gamma < 1:
        wrong = _core.maximum(wrong, 1e-30)  # The power is infinitely steep at 0.
    entropy = _core.bce_with_logits(logit, constant(label), 1.0)
    losses = entropy * _core.muladd(label, 2 * alpha - 1, 1 - alpha) * wrong**gamma
    result = reduced(call, losses, reduction)
    return result if normalizer is None else result / _core.reshape(normalizer, [])


@op(fused=True)
@loss
def soft_margin_loss(input: Tensor, label: Tensor, reduction: Reduction = "mean", name: str | None = None) -> Tensor:
    """log(1 + exp(-label * input)), for labels of 1 and -1."""
    call = "soft_margin_loss"
    return reduced(
        call, -_core.log_sigmoid(input * fitting(call, input, "label", label).astype(input.dtype)), reduction
    )


@op(fused=True)
@loss
def multi_label_soft_margin_loss(
    input: Tensor, label: Tensor, weight: Tensor | None = None, reduction: Reduction = "mean", name: str | None = None
) -> Tensor:
    """binary_cross_entropy_with_logits(), with each sample's loss the mean over the last axis."""
    call = "multi_label_soft_margin_loss"
    losses = _core.bce_with_logits(input, fitting(call, input, "label", label).astype(input.dtype), 1.0)
    return reduced(call, _times(call, losses, weight).mean(-1), reduction)


@op(fused=True)
@loss
def kl_div(
    input: Tensor,
    label: Tensor,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
    name: str | None = None,
) -> Tensor:
    """label * (log(label) - input), for log-probabilities `input`. With `log_target`, `label` holds logarithms too.

    The reduction "batchmean" divides the sum by the length of axis 0, and so gives the divergence itself.
    """
    check_reduction("kl_div", reduction, "batchmean")
    label = constant(fitting("kl_div", input, "label", label)).astype(input.dtype)
    chances, logs = (_core.exp(label), label) if log_target else (label, _core.log(label))
    losses = chances * _core.where(chances <= 0, 0, logs - input)
    if reduction == "batchmean":
        return losses.sum() / (len(input) if input.ndim else 1)
    return reduced("kl_div", losses, reduction)


@op(fused=True)
@loss
def poisson_nll_loss(
    input: Tensor,
    label: Tensor,
    log_input: bool = True,
    full: bool = False,
    epsilon: float = 1e-08,
    reduction: Reduction = "mean",
    name: str | None = None,
) -> Tensor:
    """The negative log-likelihood of counts under Poisson rates, or with `log_input` their logarithms.

    `full` adds Stirling's form of log(label!). `epsilon` is added to a rate inside its logarithm.
    """
    call = "poisson_nll_loss"
    if not epsilon > 0:
        raise ValueError(f"{call}: epsilon={epsilon} must be more than 0.")
    label = fitting(call, input, "label", label).astype(input.dtype)
    losses = _core.exp(input) - label * input if log_input else input - label * _core.log(input + epsilon)
    if full:
        count = _core.maximum(label, 1)
        stirling = (count + 0.5) * _core.log(count) - count + math.log(2 * math.pi) / 2
        losses = losses + _core.where(label > 1, stirling, 0)
    return reduced(call, losses, reduction)


@op(fused=True)
@loss
def gaussian_nll_loss(
    input: Tensor,
    label: Tensor,
    variance: Tensor,
    full: bool = False,
    epsilon: float = 1e-06,
    reduction: Reduction = "mean",
    name: str | None = None,
) -> Tensor:
    """The negative log-likelihood of `label` under normal distributions, without its constant unless `full`.

    `variance` may lack the last axis. One below `epsilon` counts as `epsilon`, and still gets a gradient.
    """
    call = "gaussian_nll_loss"
    require_tensors(call, label, variance)
    if input.ndim and variance.shape == input.shape[:-1]:
        variance = variance.unsqueeze(-1)
    refuse(call, fitting(call, input, "variance", variance) < 0, "a variance is negative")
    values = variance.detach()
    variance = _core.where(values < epsilon, variance - values + epsilon, variance)
    losses = (_core.log(variance) + named(call, _core.squared_error, input, label) / variance) * 0.5
    return reduced(call, losses + math.log(2 * math.pi) / 2 if full else losses, reduction)
