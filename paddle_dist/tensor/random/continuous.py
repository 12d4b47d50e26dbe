"""Random real and complex numbers."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal

from paddle_dist import _core
from paddle_dist.device.places import PlaceLike
from paddle_dist.tensor.arguments import Integers, Operand, integers, is_tensor, named, number
from paddle_dist.tensor.dtypes import DTypeLike, to_dtype
from paddle_dist.tensor.dtypes import dtype as DType
from paddle_dist.tensor.forms import op
from paddle_dist.tensor.keywords import delivered, device_for, dtype_for
from paddle_dist.tensor.philox import Series, tensors
from paddle_dist.tensor.random.by_library import check_parameter

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor

__all__ = [
    "cauchy_", "exponential_", "log_normal", "log_normal_", "normal", "normal_", "rand", "rand_like", "randn",
    "randn_like", "standard_gamma", "standard_normal", "uniform", "uniform_",
]  # fmt: skip


def _draw(
    call: str,
    sequence: Literal["uniform", "normal"],
    shape: Integers,
    dtype: DType,
    device: int,
    scale: float = 1.0,
    shift: float = 0.0,
    series: Series = tensors,
) -> Tensor:
    """A complex number's two parts are drawn alike."""
    if dtype.is_floating_point:
        return series.draw(sequence, shape, dtype, device, scale, shift)
    if not dtype.is_complex:
        raise TypeError(f"{call}: it gives floating-point or complex numbers, not {dtype.label}; see randint()")
    return series.draw(sequence, [*integers(shape), 2], f"float{4 * dtype.itemsize}", device, scale, shift).as_complex()


def _uniform(call: str, shape: Integers, dtype: DType, device: int, low: float, high: float, seed: int = 0) -> Tensor:
    low, high = number(low), number(high)
    if not -math.inf < low <= high < math.inf:
        raise ValueError(f"{call}: it cannot draw from min={low} to max={high}")
    values = _draw(call, "uniform", shape, dtype, device, high - low, low, Series(seed) if seed else tensors)
    # Rounding can carry a value up to `high`, unless the values are the generator's own.
    exact = dtype.is_complex or (low == 0 and high == 1 and dtype.itemsize > 2)
    return values if exact else _core.where(values >= high, low, values)


def _normal(
    call: str,
    shape: Integers,
    dtype: DType,
    device: int,
    mean: complex = 0.0,
    std: float = 1.0,
    series: Series = tensors,
) -> Tensor:
    if not std >= 0:
        raise ValueError(f"{call}: std={std} must be 0 or more")
    if dtype.is_complex:  # Each part has half of the variance.
        return _draw(call, "normal", shape, dtype, device, std * math.sqrt(0.5), series=series) + mean
    if isinstance(mean, complex):
        raise TypeError(f"{call}: mean={mean} is complex, and the tensor is {dtype.label}")
    return _draw(call, "normal", shape, dtype, device, std, mean, series)


@op
def uniform(
    shape: Integers,
    dtype: DTypeLike | None = None,
    min: float = 0,
    max: float = 1.0,
    seed: int = 0,
    name: str | None = None,
    *,
    out: Tensor | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform values from `min` up to but not including `max`. A `seed` other than 0 always gives the same ones."""
    values = _uniform("uniform", shape, dtype_for(dtype, out), device_for(device, out), min, max, seed)
    return delivered("uniform", values, out, requires_grad)


@op(fused=False, **{"from": "min", "to": "max"})
def uniform_(x: Tensor, min: float = 0, max: float = 1.0, seed: int = 0, name: str | None = None) -> Tensor:
    """Fills `x` with uniform values."""
    return x.fill_(_uniform("uniform_", x.shape, x.dtype, x._device, min, max, seed))


@op(spread="shape")
def rand(
    shape: Integers,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Uniform values in [0, 1)."""
    values = _uniform("rand", shape, dtype_for(dtype, out), device_for(device, out, pin_memory), 0, 1)
    return delivered("rand", values, out, requires_grad, pin_memory)


@op
def rand_like(
    input: Tensor,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform values in [0, 1), in the shape of `input` and, by default, its dtype and device."""
    values = _uniform("rand_like", input.shape, to_dtype(dtype or input.dtype), device_for(device, input), 0, 1)
    return delivered("rand_like", values, None, requires_grad)


@op(spread="shape")
def randn(
    shape: Integers,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Normal values with mean 0 and variance 1."""
    values = _normal("randn", shape, dtype_for(dtype, out), device_for(device, out, pin_memory))
    return delivered("randn", values, out, requires_grad, pin_memory)


standard_normal = randn


@op
def randn_like(
    x: Tensor,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Standard normal values, in the shape of `x` and, by default, its dtype and device."""
    values = _normal("randn_like", x.shape, to_dtype(dtype or x.dtype), device_for(device, x))
    return delivered("randn_like", values, None, requires_grad)


@op
def normal(
    mean: Operand = 0.0,
    std: float | Tensor = 1.0,
    shape: Integers | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Normal values, in `shape` or in that of the parameters which are tensors. Gradients reach those."""
    if isinstance(mean, _core.TensorBase) or isinstance(std, _core.TensorBase):
        if is_tensor(mean) and is_tensor(std) and mean.size == std.size:
            std = _core.reshape(std, mean.shape)
        like = named("normal", _core.add, mean, std)
        values = _core.muladd(_normal("normal", like.shape, like.dtype, like._device), std, mean)
    elif shape is None:
        raise ValueError("normal: it needs a shape when mean and std are both numbers")
    else:
        dtype = dtype_for(None, out, "complex64" if isinstance(mean, complex) else None)
        values = _normal("normal", shape, dtype, device_for(None, out), mean, std)
    return values if out is None else delivered("normal", values, out)


@op
def gaussian(
    shape: Integers,
    mean: complex = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Normal values of any floating-point dtype. A `seed` other than 0 always gives the same ones."""
    series = Series(seed) if seed else tensors
    values = _normal("gaussian", shape, dtype_for(dtype, out), device_for(device, out), mean, std, series)
    return delivered("gaussian", values, out, requires_grad)


@op
def normal_(x: Tensor, mean: complex = 0.0, std: float = 1.0, name: str | None = None) -> Tensor:
    """Fills `x` with normal values."""
    return x.fill_(_normal("normal_", x.shape, x.dtype, x._device, number(mean), number(std)))


@op
def log_normal(
    mean: float | Tensor = 1.0, std: float | Tensor = 2.0, shape: Integers | None = None, name: str | None = None
) -> Tensor:
    """Values whose logarithm is normal, with this mean and standard deviation."""
    return _core.exp(named("log_normal", normal, mean, std, shape))


@op
def log_normal_(x: Tensor, mean: float = 1.0, std: float = 2.0, name: str | None = None) -> Tensor:
    """Fills `x` with values whose logarithm is normal."""
    return x.fill_(_core.exp(_normal("log_normal_", x.shape, x.dtype, x._device, mean, std)))


def fractions(call: str, x: Tensor) -> Tensor:
    """Uniform values for `x`, in float64 and so with far tails, that are neither 0 nor 1."""
    if not x.dtype.is_floating_point:
        raise TypeError(f"{call}: it needs a floating-point tensor, and got {x.dtype.label}")
    return _core.maximum(tensors.draw("uniform", x.shape, "float64", x._device), 2.0**-54)


@op(lambd="lam")
def exponential_(x: Tensor, lam: float = 1.0, name: str | None = None) -> Tensor:
    """Fills `x` with exponential values, whose mean is 1 / lam."""
    if not lam > 0:
        raise ValueError(f"exponential_: lam={lam} must be above 0")
    return x.fill_(_core.log(fractions("exponential_", x)) * (-1 / lam))


@op
def cauchy_(x: Tensor, loc: float | Tensor = 0, scale: float | Tensor = 1, name: str | None = None) -> Tensor:
    """Fills `x` with Cauchy values, half of which lie within `scale` of `loc`."""
    return x.fill_(_core.muladd(_core.tan((fractions("cauchy_", x) - 0.5) * math.pi), scale, loc))


@op
def standard_gamma(x: Tensor, name: str | None = None) -> Tensor:
    """For each element, a gamma value with that shape parameter and scale 1."""
    check_parameter("standard_gamma", x, (x >= 0) & _core.isfinite(x), "finite values, none below 0")
    logs = _core.gamma_logs(_core.cast(x.detach(), DType.FLOAT64), tensors.key(x._device), x.dtype is DType.FLOAT64)
    return _core.cast(_core.exp(logs), x.dtype)
