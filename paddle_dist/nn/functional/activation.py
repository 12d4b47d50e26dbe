"""Activation functions."""

from paddle_dist import _core
from paddle_dist.device import watching
from paddle_dist.tensor import Tensor, philox
from paddle_dist.tensor.arguments import axis_in, checked, named, written
from paddle_dist.tensor.dtypes import DTypeLike
from paddle_dist.tensor.forms import in_place, op

__all__ = [
    "celu",
    "elu",
    "elu_",
    "gelu",
    "glu",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hardtanh_",
    "leaky_relu",
    "leaky_relu_",
    "log_sigmoid",
    "log_softmax",
    "logsigmoid",
    "maxout",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "relu_",
    "rrelu",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softmax_",
    "softplus",
    "softshrink",
    "softsign",
    "swiglu",
    "swish",
    "tanh",
    "tanh_",
    "tanhshrink",
    "thresholded_relu",
    "thresholded_relu_",
]

relu, relu6, sigmoid, tanh, swish = _core.relu, _core.relu6, _core.sigmoid, _core.tanh, _core.silu
hardswish, mish, log_sigmoid, logsigmoid = _core.hardswish, _core.mish, _core.log_sigmoid, _core.log_sigmoid
relu_, tanh_ = _core.relu_, _core.tanh_


@op
def silu(x: Tensor, inplace: bool = False, name: str | None = None) -> Tensor:
    """x * sigmoid(x)."""
    return _core.silu_(x) if inplace else _core.silu(x)


@op
def gelu(x: Tensor, approximate: bool | str = False, name: str | None = None) -> Tensor:
    """x times the normal distribution function; or its tanh form if `approximate` is True or "tanh"."""
    if approximate in (True, "tanh"):
        return _core.gelu_tanh(x)
    if approximate in (False, "none"):
        return _core.gelu(x)
    raise ValueError(f"gelu: approximate={approximate!r} must be True, False, 'tanh' or 'none'.")


@op
def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    """x, times `negative_slope` where it is negative."""
    return _core.leaky_relu(x, negative_slope)


def leaky_relu_(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    """As leaky_relu(), but the result is written over `x`."""
    return _core.leaky_relu_(x, negative_slope)


@op
def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """x, times a learned slope where it is negative. `weight` holds one slope, or one for each channel."""
    formats = ("NC", "NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC")
    if data_format not in formats:
        raise ValueError(f"prelu: data_format={data_format!r} must be one of {', '.join(formats)}.")
    rank = checked("prelu", x).ndim
    if checked("prelu", weight).shape in ([], [1]):
        return _core.prelu(x, weight if rank else _core.reshape(weight, []))
    axis = 1 if data_format[1] == "C" else rank - 1
    if rank < 2 or weight.shape != [x.shape[axis]]:
        raise ValueError(
            f"prelu: a weight of shape {weight.shape} does not fit an input of shape {x.shape} in {data_format}; it "
            "needs one slope, or one for each channel."
        )
    return _core.prelu(x, _core.reshape(weight, [x.shape[axis]] + [1] * (rank - 1 - axis)))


@op
def rrelu(
    x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = True, name: str | None = None
) -> Tensor:
    """leaky_relu with a slope drawn for each element from `lower` to `upper`, or their mean when not training."""
    if not 0 <= lower <= upper <= 1:
        raise ValueError(f"rrelu: lower={lower} and upper={upper} must satisfy 0 <= lower <= upper <= 1.")
    if not training or watching.watcher:
        return _core.leaky_relu(x, (lower + upper) / 2)
    dtype = _floats("rrelu", x).dtype
    return _core.leaky_relu(x, philox.masks.draw("uniform", x.shape, dtype, x._device, upper - lower, lower))


def _floats(call: str, x: Tensor) -> Tensor:
    if not checked(call, x).dtype.is_floating_point:
        raise TypeError(f"{call}: it takes floats, not {x.dtype.label}; cast the input.")
    return x


@op
def elu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """x where it is positive, and elsewhere alpha * (exp(x) - 1)."""
    return _core.elu(x, alpha, 1.0)


@op(fused=True)
def celu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """x where it is positive, and elsewhere alpha * (exp(x / alpha) - 1)."""
    if alpha == 0:
        raise ValueError("celu: alpha cannot be 0, since it divides x.")
    if alpha < 0:
        return _core.where(x > 0, x, _core.expm1(_core.where(x > 0, 0, x) / alpha) * alpha)
    return _core.elu(x if alpha == 1 else checked("celu", x) / alpha, alpha, alpha)


@op
def selu(
    x: Tensor, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, name: str | None = None
) -> Tensor:
    """scale * elu(x, alpha). The defaults keep a mean of 0 and a variance of 1."""
    if scale <= 1 or alpha < 0:
        raise ValueError(f"selu: scale={scale} must be more than 1, and alpha={alpha} at least 0.")
    return _core.elu(x, scale * alpha, scale)


@op
def hardsigmoid(x: Tensor, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None) -> Tensor:
    """slope * x + offset, kept between 0 and 1."""
    return _core.hardsigmoid(x, slope, offset)


@op
def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0, name: str | None = None) -> Tensor:
    """x, kept between `min` and `max`. Unlike clip(), it has no gradient at the limits."""
    if min > max:
        raise ValueError(f"hardtanh: min={min} cannot be more than max={max}.")
    return _core.hardtanh(checked("hardtanh", x), min, max)


@op(fused=True, lambd="threshold")
def hardshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor:
    """x, or 0 where it is nearer to 0 than `threshold`."""
    return _core.where(_core.abs(checked("hardshrink", x)) < threshold, 0, x)


@op(lambd="threshold")
def softshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor:
    """x, moved towards 0 by `threshold` and no further than 0."""
    if threshold < 0:
        raise ValueError(f"softshrink: threshold={threshold} must be 0 or more.")
    return _core.softshrink(checked("softshrink", x), threshold)


@op(fused=True)
def tanhshrink(x: Tensor, name: str | None = None) -> Tensor:
    """x - tanh(x)."""
    return checked("tanhshrink", x) - _core.tanh(x)


@op(fused=True)
def thresholded_relu(x: Tensor, threshold: float = 1.0, value: float = 0.0, name: str | None = None) -> Tensor:
    """x where it is more than `threshold`, and elsewhere `value`."""
    return _core.where(checked("thresholded_relu", x) <= threshold, value, x)


@op
def softplus(x: Tensor, beta: float = 1, threshold: float = 20, name: str | None = None) -> Tensor:
    """log(1 + exp(beta * x)) / beta, or just x where beta * x is more than `threshold`."""
    if beta == 0:
        raise ValueError("softplus: beta cannot be 0, since it divides the result.")
    return _core.softplus(x, beta, threshold)


@op(fused=True)
def softsign(x: Tensor, name: str | None = None) -> Tensor:
    """x / (1 + |x|)."""
    return checked("softsign", x) / (_core.abs(x) + 1)


def _halves(call: str, x: Tensor, axis: int) -> list[Tensor]:
    axis = axis_in(call, axis, checked(call, x).ndim)
    if x.ndim == 0 or x.shape[axis] % 2:
        raise ValueError(f"{call}: shape {x.shape} does not split into halves along axis {axis}.")
    return list(x.split(2, axis))


@op
def glu(x: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """The first half of `x` along `axis`, times the sigmoid of the second."""
    values, gates = _halves("glu", x, axis)
    return _core.glu(values, gates)


@op
def swiglu(x: Tensor, y: Tensor | None = None, name: str | None = None) -> Tensor:
    """silu(x) * y. Without `y`, the two are the halves of the last axis of `x`."""
    return _core.fused_swiglu(checked("swiglu", x), y if y is None else checked("swiglu", y))


@op
def maxout(x: Tensor, groups: int, axis: int = 1, name: str | None = None) -> Tensor:
    """The largest of each `groups` neighbouring channels along `axis`. In a tie the first gets the gradient."""
    shape = checked("maxout", x).shape
    axis = axis_in("maxout", axis, len(shape))
    if not shape or groups < 1 or shape[axis] % groups:
        raise ValueError(f"maxout: axis {axis} of shape {shape} does not split into groups of {groups}.")
    grouped = _core.reshape(x, [*shape[:axis], shape[axis] // groups, groups, *shape[axis + 1 :]])
    return grouped.take_along_axis(grouped.argmax(axis + 1, True), axis + 1).squeeze(axis + 1)


@op
def softmax(
    x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None, *, out: Tensor | None = None
) -> Tensor:
    """Turns scores along `axis` into probabilities, after casting them to `dtype` if one is given."""
    result = _core.softmax(x if dtype is None else x.astype(dtype), axis, False)
    return result if out is None else written(result, out)


def softmax_(x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """As softmax(), but the result is written over `x`, or over its cast to another `dtype`."""
    return _softmax_over(x if dtype is None else x.astype(dtype), axis)


@op
def log_softmax(x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """The logarithm of softmax, without its underflow."""
    return _core.softmax(x if dtype is None else x.astype(dtype), axis, True)


@op
def gumbel_softmax(
    x: Tensor, temperature: float = 1.0, hard: bool = False, axis: int = -1, name: str | None = None
) -> Tensor:
    """A differentiable draw from softmax(x), which nears one-hot as `temperature` nears 0.

    With `hard` the result is one-hot, and has the gradient of the soft one.
    """
    if not temperature > 0:
        raise ValueError(f"gumbel_softmax: temperature={temperature} must be more than 0.")
    wide = "float64" if _floats("gumbel_softmax", x).dtype.label == "float64" else "float32"
    uniform = philox.masks.draw("uniform", x.shape, wide, x._device, shift=1e-30)  # Never 0, whose noise is infinite.
    scores = (x.astype(wide) - _core.log(-_core.log(uniform))) / temperature
    soft = named("gumbel_softmax", _core.softmax, scores, axis, False).astype(x.dtype)
    if not hard or x.ndim == 0:
        return soft
    axis %= x.ndim
    classes = _core.generate("position", [x.shape[axis]] + [1] * (x.ndim - 1 - axis), "int64", x._device)
    return (soft - soft.detach()) + (scores.argmax(axis, True) == classes)


elu_, hardtanh_, thresholded_relu_ = in_place(elu), in_place(hardtanh), in_place(thresholded_relu)
_softmax_over = in_place(softmax)
