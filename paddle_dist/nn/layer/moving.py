"""Layer's methods that move and cast its tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from paddle_dist import _core
from paddle_dist import device as devices
from paddle_dist.autograd import no_grad
from paddle_dist.device.runtime import at_once
from paddle_dist.tensor import Tensor, dtypes
from paddle_dist.tensor.dtypes import DTypeLike, to_dtype

if TYPE_CHECKING:
    from paddle_dist.nn.layer.layers import Layer

Self = TypeVar("Self", bound="Layer")
Classes: TypeAlias = type | Sequence[type] | None

_FLOATS = "float16", "bfloat16", "float32", "float64"


class ExcludedByDefault:
    """Marks the classes of layers that float16() and bfloat16() leave alone, unless they are given others."""


def to(
    self: Self,
    device: Any = None,
    dtype: DTypeLike | None = None,
    blocking: bool | None = None,
    non_blocking: bool | None = None,
) -> Self:
    """Moves parameters, gradients and buffers, and casts those that are floating point.

    Each Parameter stays the same object, so ties and optimizers hold. Copies are ordered with later ops whatever
    `blocking` says.
    """
    if dtype is None and (isinstance(device, dtypes.dtype) or device in _FLOATS):
        device, dtype = None, device
    return _converted(self, None if device is None else devices.resolve(device), dtype, ())


@at_once
def _converted(root: Self, place: int | None, dtype: DTypeLike | None, excluded: tuple[type, ...]) -> Self:
    wanted = None if dtype is None else to_dtype(dtype)
    if wanted is not None and not wanted.is_floating_point:
        raise TypeError(f"Layer.to: dtype={wanted.label} must be one of {', '.join(_FLOATS)}.")

    def convert(tensor: Tensor) -> Tensor:
        values = tensor._carrier
        if wanted is not None and values.dtype != wanted and values.dtype.is_floating_point:
            values = _core.cast(values, wanted)
        values = values if place is None else _core.transfer(values, place)
        return tensor if values is tensor._carrier else tensor._wrapping.around(values)

    every = root.sublayers(include_self=True)
    layers = [layer for layer in every if not isinstance(layer, excluded)]
    # Keyed by id, so that a tied tensor comes once. They are held, so that no id is reused.
    parameters = {id(x): x for layer in layers for x in layer._parameters.values() if x is not None}
    buffers = {id(x): x for layer in layers for x in layer._buffers.values() if x is not None}
    with no_grad():
        for parameter in parameters.values():
            if (data := convert(parameter)) is not parameter:
                grad, parameter.grad = parameter.grad, None
                _core.set_data(parameter, data)
                parameter.grad = None if grad is None else convert(grad)
        converted = {key: convert(buffer) for key, buffer in buffers.items()}
    for key, buffer in buffers.items():
        vars(converted[key]).update(vars(buffer))  # Such as its layout.
    for layer in every:
        layer._buffers.update({name: converted.get(id(old), old) for name, old in layer._buffers.items()})
    for layer in layers:
        layer._dtype = layer._dtype if wanted is None else wanted.label
    return root


def astype(self: Self, dtype: DTypeLike | None = None) -> Self:
    return self.to(dtype=dtype)


def to_type(self: Self, dst_type: DTypeLike) -> Self:
    return self.to(dtype=dst_type)


def cpu(self: Self) -> Self:
    return self.to("cpu")


def cuda(self: Self, device: Any = None) -> Self:
    return self.to("gpu" if device is None else f"gpu:{device}" if isinstance(device, int) else device)


def half(self: Self) -> Self:
    return self.to(dtype="float16")


def double(self: Self) -> Self:
    return self.to(dtype="float64")


def float32(self: Self, excluded_layers: Classes = None) -> Self:
    """Casts to float32, but for the tensors that layers of the excluded classes hold themselves."""
    return _converted(self, None, "float32", _classes("float", excluded_layers or ()))


def float16(self: Self, excluded_layers: Classes = None) -> Self:
    """Casts to float16, but for layers of the excluded classes: by default nn.BatchNorm, though not BatchNorm2D."""
    return _converted(self, None, "float16", _classes("float16", excluded_layers))


def bfloat16(self: Self, excluded_layers: Classes = None) -> Self:
    """As float16(), to bfloat16."""
    return _converted(self, None, "bfloat16", _classes("bfloat16", excluded_layers))


def _classes(call: str, given: Classes) -> tuple[type, ...]:
    classes = (ExcludedByDefault,) if given is None else tuple(given) if isinstance(given, Sequence) else (given,)
    if not all(isinstance(each, type) for each in classes):
        raise TypeError(
            f"Layer.{call}: excluded_layers must be a class of layers, such as nn.Linear, or a list of them."
        )
    return classes
