"""Normalisation of each sample by itself."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from paddle_dist import _core
from paddle_dist.nn.functional.batch_statistics import batch_norm as batch_norm
from paddle_dist.nn.functional.batch_statistics import channels_first
from paddle_dist.precision import auto_cast
from paddle_dist.tensor import Tensor, concat
from paddle_dist.tensor.arguments import written_over
from paddle_dist.tensor.forms import op

__all__ = ["group_norm", "instance_norm", "layer_norm", "local_response_norm", "normalize", "rms_norm"]


def as_shape(sizes: int | Sequence[int]) -> list[int]:
    return list(sizes) if isinstance(sizes, Sequence) else [sizes]


def _shaped(tensor: Tensor | None, shape: list[int]) -> Tensor | None:
    """Paddle's weight files hold a norm's weights flat."""
    return _core.reshape(tensor, shape) if tensor is not None and tensor.ndim == 1 < len(shape) else tensor


def normalise_last_axes(
    call: str, x: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, epsilon: float, centre: bool
) -> Tensor:
    axes = len(shape)
    if x.shape[-axes:] != shape:
        raise ValueError(f"{call}: the input's shape {x.shape} does not end in normalized_shape={shape}.")
    if axes > 1:
        weight, bias = _shaped(weight, shape), _shaped(bias, shape)
    return _core.norm(x, axes, weight, bias, epsilon, centre)


@op(eps="epsilon")
def layer_norm(
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Tensor:
    """Gives the last axes mean 0 and variance 1, then multiplies by `weight` and adds `bias`."""
    return normalise_last_axes("layer_norm", x, as_shape(normalized_shape), weight, bias, epsilon, True)


@op
def rms_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float = 1e-5,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The input over the root mean square of its last axes, times `weight`; and one over that root mean square.

    nn.RMSNorm gives the first alone, in one pass.
    """
    shape = as_shape(normalized_shape)
    result = normalise_last_axes("rms_norm", input, shape, weight, None, eps, False)
    values = input.detach().astype("float64" if input.dtype.label == "float64" else "float32")
    return result, _core.rsqrt(_core.reduce("mean", _core.square(values), range(-len(shape), 0), False) + eps)


@op(eps="epsilon")
def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: Any = 1e-05,
    weight: Tensor | None = None,
    bias: Any = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Gives each group of a sample's channels mean 0 and variance 1, then scales and shifts each channel.

    PyTorch's order of arguments, (x, num_groups, weight, bias, eps), is taken too.
    """
    if epsilon is None or isinstance(epsilon, Tensor):
        weight, bias, epsilon = epsilon, weight, 1e-05 if bias is None else bias
    first = channels_first("group_norm", data_format)
    return _core.group_norm(x, first, operator.index(num_groups), weight, bias, epsilon, None, None)


@op
def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-05,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Gives each channel of each sample mean 0 and variance 1, then multiplies by `weight` and adds `bias`.

    Without `use_input_stats` it normalises by the running statistics instead. As in Paddle they are never updated, so
    `momentum` has nothing to act on.
    """
    first = channels_first("instance_norm", data_format)
    if use_input_stats:
        return _core.group_norm(x, first, None, weight, bias, eps, None, None)
    if running_mean is None or running_var is None:
        raise ValueError("instance_norm: use_input_stats=False needs running_mean and running_var.")
    return batch_norm(x, running_mean, running_var, weight, bias, epsilon=eps, data_format=data_format)


def _wide(call: str, x: Tensor) -> Tensor:
    if not x.dtype.is_floating_point:
        raise TypeError(f"{call}: it needs a floating-point tensor, and got {x.dtype.label}.")
    return x.astype("float32") if x.dtype.itemsize == 2 else x


@op
def local_response_norm(
    x: Tensor,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """x / (k + alpha * m) ** beta, where m is the mean square of the `size` channels around each, padded with zeros."""
    axis = 1 if channels_first("local_response_norm", data_format) else -1
    if x.ndim < 3 or size < 1:
        raise ValueError(f"local_response_norm: shape {x.shape} needs 3 axes or more, and size={size} must be above 0.")
    values, channels = _wide("local_response_norm", x), x.shape[axis]

    def padding(count: int) -> Tensor:
        shape = list(x.shape)
        shape[axis] = min(count, channels)  # A window that reaches further sees only more zeros.
        return _core.full(shape, 0, values.dtype, x._device)

    with auto_cast(enable=False):
        squares = concat([padding(size // 2), _core.square(values), padding((size - 1) // 2)], axis)
        windows = (squares.narrow(axis, start, channels) for start in range(squares.shape[axis] - channels + 1))
        base = _core.muladd(functools.reduce(_core.add, windows), alpha / size, k)
        # Roots are several times quicker than a general power.
        factor = (root := _core.rsqrt(base)) * _core.sqrt(root) if beta == 0.75 else base**-beta
        return (values * factor).astype(x.dtype)


@op(fused=True, eps="epsilon")
def normalize(
    x: Tensor,
    p: float = 2,
    axis: int = 1,
    epsilon: float = 1e-12,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """x over its p-norm along `axis`, or over `epsilon` if that is more."""
    values = _wide("normalize", x)
    with auto_cast(enable=False):
        result = (values / _core.maximum(values.norm(p, axis, keepdim=True), epsilon)).astype(x.dtype)
    return result if out is None else written_over("normalize", result, out)
