"""Normalisation over the last axes."""

from collections.abc import Sequence

from paddle_dist import _core
from paddle_dist.tensor import Tensor


def as_shape(sizes: int | Sequence[int]) -> list[int]:
    return list(sizes) if isinstance(sizes, Sequence) else [sizes]


def _shaped(tensor: Tensor | None, shape: list[int]) -> Tensor | None:
    """Paddle's weight files hold a norm's weights flat."""
    return _core.reshape(tensor, shape) if tensor is not None and tensor.ndim == 1 < len(shape) else tensor


def normalise(
    call: str, x: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, epsilon: float, centre: bool
) -> Tensor:
    axes = len(shape)
    if x.shape[-axes:] != shape:
        raise ValueError(f"{call}: the input's shape {x.shape} does not end in normalized_shape={shape}.")
    if axes > 1:
        weight, bias = _shaped(weight, shape), _shaped(bias, shape)
    return _core.norm(x, axes, weight, bias, epsilon, centre)


def layer_norm(
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Tensor:
    """Gives the last axes mean 0 and variance 1, then multiplies by `weight` and adds `bias`."""
    return normalise("layer_norm", x, as_shape(normalized_shape), weight, bias, epsilon, True)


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
    result = normalise("rms_norm", input, shape, weight, None, eps, False)
    values = input.detach().astype("float64" if input.dtype.label == "float64" else "float32")
    return result, _core.rsqrt(_core.reduce("mean", _core.square(values), range(-len(shape), 0), False) + eps)
