"""The losses of speech and text recognisers, which sum over every alignment of frames with labels."""

from typing import Literal

from paddle_dist import _core
from paddle_dist.nn.functional.common import with_slower_gradient
from paddle_dist.nn.functional.loss_parts import (
    Reduction,
    check_reduction,
    checked_classes,
    fused_loss,
    reduced,
)
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import require_tensors
from paddle_dist.tensor.creation import positions
from paddle_dist.tensor.forms import op

__all__ = ["ctc_loss", "rnnt_loss"]


def _batch(
    call: str, logits: Tensor, samples: int, blank: int, labels: Tensor, *lengths: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The labels, with blanks for their padding, and both lengths; all on the logits' device."""
    require_tensors(call, labels, *lengths)
    if labels.ndim != 2 or len(labels) != samples or any(x.shape not in ([samples], [samples, 1]) for x in lengths):
        raise ValueError(
            f"{call}: for an input of shape {logits.shape}, the labels must be [{samples}, longest] and both lengths "
            f"[{samples}], not {labels.shape}, {lengths[0].shape} and {lengths[1].shape}."
        )
    if not 0 <= blank < logits.shape[-1]:
        raise ValueError(f"{call}: blank={blank} is out of range for {logits.shape[-1]} classes.")
    labels, frames, counts = (
        x if x._device == logits._device else x.to(logits.place) for x in (labels, *(x.flatten() for x in lengths))
    )
    given = positions(labels.shape[1], logits._device) < counts[:, None]
    return checked_classes(call, _core.where(given, labels, blank), logits.shape[-1]), frames, counts


def _losses(
    kind: Literal["ctc", "rnnt"], scores: Tensor, labels: Tensor, frames: Tensor, counts: Tensor, weight: float
) -> Tensor:
    try:
        return _core.alignment_losses(kind, scores, labels, frames, counts, weight)
    except IndexError:
        raise ValueError(
            f"{kind}_loss: input_lengths run from {int(frames.min())} to {int(frames.max())} and label_lengths from "
            f"{int(counts.min())} to {int(counts.max())}; they must be from 0 to {scores.shape[1]}, the number of "
            f"frames, and from 0 to {labels.shape[1]}, the width of the labels."
        ) from None


@op
@fused_loss
def ctc_loss(
    log_probs: Tensor,
    labels: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    reduction: Reduction = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Tensor:
    """Connectionist temporal classification, of logits [frames, N, classes] and padded labels [N, longest].

    It takes the softmax itself. A sample with too few frames for its labels has a loss of 0, and with `zero_infinity`
    so has one whose likelihood is 0. `norm_by_times` divides each sample's gradient, and not its loss, by its frames.
    The mean is that of each loss over its number of labels.
    """
    check_reduction("ctc_loss", reduction)
    if log_probs.ndim != 3:
        raise ValueError(f"ctc_loss: the input has shape {log_probs.shape}; it must be [frames, N, classes].")
    longest, samples, _ = log_probs.shape
    labels, frames, counts = _batch("ctc_loss", log_probs, samples, blank, labels, input_lengths, label_lengths)
    classes = _core.concat([_core.full([samples, 1], blank, "int64", labels._device), labels], 1)
    times = positions(longest, labels._device)
    if log_probs.is_contiguous():
        scores = _core.transpose(_core.log_softmax_at(log_probs, classes, times[:, None] < frames), [1, 0, 2])
    else:  # Most models make their logits batch first, and pass a transposed view.
        scores = _core.log_softmax_at(_core.transpose(log_probs, [1, 0, 2]), classes[:, None], times < frames[:, None])
    losses = _losses("ctc", scores, labels, frames, counts, 1.0)
    if zero_infinity:
        losses = _core.where(_core.isinf(losses), 0, losses)
    if norm_by_times:
        losses = with_slower_gradient(losses, _core.maximum(frames, 1))
    return reduced("ctc_loss", losses / _core.maximum(counts, 1) if reduction == "mean" else losses, reduction)


@op
@fused_loss
def rnnt_loss(
    input: Tensor,
    label: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    fastemit_lambda: float = 0.001,
    reduction: Reduction = "mean",
    name: str | None = None,
) -> Tensor:
    """The transducer loss, of logits or log-probabilities [N, frames, longest + 1, classes] and labels [N, longest].

    FastEmit makes labels come sooner: the gradient of emitting one is multiplied by 1 + `fastemit_lambda`.
    """
    check_reduction("rnnt_loss", reduction)
    if input.ndim != 4:
        raise ValueError(f"rnnt_loss: the input has shape {input.shape}; it must be [N, frames, labels + 1, classes].")
    if not fastemit_lambda >= 0:
        raise ValueError(f"rnnt_loss: fastemit_lambda={fastemit_lambda} must be 0 or more.")
    samples, longest, width, _ = input.shape
    label, frames, counts = _batch("rnnt_loss", input, samples, blank, label, input_lengths, label_lengths)
    if label.shape[1] != width - 1:
        raise ValueError(
            f"rnnt_loss: for labels of shape {label.shape}, axis 2 of the input must be one longer, not {width}."
        )
    blanks = _core.full([samples, width], blank, "int64", label._device)
    classes = _core.stack([blanks, _core.concat([label, blanks[:, :1]], 1)], 2)
    times, cells = (positions(count, label._device) for count in (longest, width))
    live = (times < frames[:, None])[:, :, None] & (cells <= counts[:, None])[:, None]
    scores = _core.log_softmax_at(input, classes[:, None], live)
    return reduced("rnnt_loss", _losses("rnnt", scores, label, frames, counts, 1 + fastemit_lambda), reduction)
