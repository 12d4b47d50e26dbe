"""Linear maps, table look-ups and label encodings."""

import math

from paddle_dist import _core
from paddle_dist.autograd import no_grad
from paddle_dist.precision import auto_cast
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import checked, named, require_tensors
from paddle_dist.tensor.creation import positions
from paddle_dist.tensor.dtypes import get_default_dtype
from paddle_dist.tensor.forms import op

__all__ = ["bilinear", "embedding", "label_smooth", "linear", "one_hot"]


@op
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None) -> Tensor:
    """`x @ weight + bias`, with a weight of shape [in, out]."""
    try:
        return _core.linear(x, weight, bias)
    except ValueError:
        if weight.ndim == 2 and (bias is None or bias.shape == weight.shape[1:]):
            raise
    # Paddle also takes whatever matmul and add do.
    product = named("linear", _core.matmul, x, weight)
    return product if bias is None else named("linear", _core.add, product, bias)


@op
def bilinear(x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None) -> Tensor:
    """`x1[n] @ weight[k] @ x2[n] + bias[0, k]` at each [n, k], with a weight of shape [out, in1, in2]."""
    require_tensors("bilinear", x1, x2, weight)
    fits = x1.ndim == x2.ndim == 2 and len(x1) == len(x2) and weight.shape[1:] == [x1.shape[1], x2.shape[1]]
    if not fits or (bias is not None and checked("bilinear", bias).shape not in ([1, len(weight)], [len(weight)])):
        raise ValueError(
            f"bilinear: the shapes {x1.shape}, {x2.shape}, {weight.shape} and {getattr(bias, 'shape', None)} must be "
            "[N, in1], [N, in2], [out, in1, in2] and [1, out]."
        )
    samples, (outputs, first, second) = len(x1), weight.shape
    if second <= outputs:  # Of two orders, the one that holds less in between.
        pairs = _core.reshape(x1[:, :, None] * x2[:, None], [samples, first * second])
        result = _core.matmul(pairs, _core.reshape(weight, [outputs, first * second]).T)
    else:
        halfway = _core.matmul(x2, _core.reshape(weight, [outputs * first, second]).T)
        result = _core.matmul(_core.reshape(halfway, [samples, outputs, first]), x1[:, :, None])[:, :, 0]
    return result if bias is None else result + bias


@op
def label_smooth(
    label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1, name: str | None = None
) -> Tensor:
    """Moves the share `epsilon` of each distribution on the last axis to `prior_dist`, which is by default uniform."""
    if not 0 <= epsilon <= 1:
        raise ValueError(f"label_smooth: epsilon={epsilon} must be between 0 and 1.")
    if checked("label_smooth", label).ndim == 0:
        raise ValueError("label_smooth: the label has no axis of classes; make one with one_hot().")
    classes = label.shape[-1]
    if prior_dist is None:
        return _core.muladd(label, 1 - epsilon, epsilon / max(classes, 1))
    if checked("label_smooth", prior_dist).shape not in ([classes], [1, classes]):
        raise ValueError(f"label_smooth: prior_dist has shape {prior_dist.shape}; it must be [1, {classes}].")
    return _core.muladd(label, 1 - epsilon, prior_dist.flatten() * epsilon)


def is_class(labels: Tensor, count: int) -> Tensor:
    """Booleans on a new last axis, true at each label."""
    classes = positions(count, labels._device)
    # The look-up is the range check: it makes no GPU wait.
    return _core.take(classes, labels, 0, False)[..., None] == classes


@op
def one_hot(x: Tensor, num_classes: int = -1, name: str | None = None) -> Tensor:
    """Adds a last axis that is 1 at each integer in `x`. The default `num_classes` is read from the largest."""
    require_tensors("one_hot", x)
    count = int(x.max()) + 1 if num_classes == -1 else int(num_classes)
    if count < 1:
        raise ValueError(f"one_hot: num_classes={count} must be 1 or more.")
    kind = get_default_dtype()
    classes = _core.cast(positions(count, x._device), "float64" if kind == "float64" or count > 2**24 else "float32")
    autocast = _core.set_autocast(None)  # In 16 bits, neighbouring classes would be equal.
    try:
        return _core.indicator(named("one_hot", _core.take, classes, x, 0, False)[..., None], classes).astype(kind)
    finally:
        _core.set_autocast(autocast)


def padding_row(padding_idx: int, rows: int) -> int:
    if not -rows <= padding_idx < rows:
        raise ValueError(f"embedding: padding_idx={padding_idx} is out of range for a table of {rows} rows.")
    return padding_idx % rows


def _limit_rows(weight: Tensor, x: Tensor, max_norm: float, order: float) -> None:
    with no_grad(), auto_cast(enable=False):
        rows = _core.take(weight, x, 0, False)
        sizes = _core.abs(rows)
        norms = sizes.max(-1, True) if order == math.inf else (sizes**order).sum(-1, keepdim=True) ** (1 / order)
        limited = _core.where(norms > max_norm, rows * (max_norm / norms), rows)
        _core.assign(weight, _core.put(weight, x, 0, limited, False))


def with_slower_gradient(x: Tensor, divisor: Tensor) -> Tensor:
    """`x`, with its gradient divided by `divisor`."""
    values = x.detach()
    return _core.where(_core.isinf(values), values, values + (x - values) / divisor)


@op
def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
    name: str | None = None,
) -> Tensor:
    """The rows of `weight` that the integers in `x` name.

    Row `padding_idx` reads as zeros and gets no gradient. With `max_norm`, longer rows that are looked up are first
    shortened, in `weight` itself. `scale_grad_by_freq` divides a row's gradient by its count in `x`. The gradient is
    dense whatever `sparse` says, with the same values; only Adam's `lazy_mode` heeds it.
    """
    if checked("embedding", weight).ndim != 2:
        raise ValueError(f"embedding: the weight has shape {weight.shape}; it must be [rows, width].")
    if max_norm is not None:
        _limit_rows(weight, x, max_norm, norm_type)
    if sparse:
        vars(weight)["_sparse_rows"] = True  # For Adam's lazy_mode.
    try:
        rows = _core.take(weight, x, 0, False)
    except (IndexError, TypeError) as error:
        raise type(error)(f"embedding: {str(error).removeprefix('take: ')}") from None
    if scale_grad_by_freq:
        none, ones = (_core.full(s, n, "int64", x._device) for s, n in ((weight.shape[:1], 0), (x.shape, 1)))
        counts = _core.take(_core.put(none, x, 0, ones, True), x, 0)
        rows = with_slower_gradient(rows, _core.cast(counts[..., None], rows.dtype))
    if padding_idx is not None:
        rows = _core.where((x == padding_row(padding_idx, len(weight)))[..., None], 0, rows)
    return rows


def check_dropout(call: str, p: float, mode: str = "upscale_in_train") -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"{call}: the dropout probability {p} must be between 0 and 1.")
    if mode not in ("upscale_in_train", "downscale_in_infer"):
        raise ValueError(f"{call}: mode={mode!r} must be 'upscale_in_train' or 'downscale_in_infer'.")
