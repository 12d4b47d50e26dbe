"""The twelve dtypes, and the default one."""

import contextlib
import enum
import string
from typing import Any, TypeAlias, Union

from paddle_dist.tensor.lazy_numpy import np


class dtype(enum.Enum):
    """The type of a tensor's elements. The members are in the order of csrc/core/dtype.h."""

    BOOL = "bool"
    UINT8 = "uint8"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"
    COMPLEX64 = "complex64"
    COMPLEX128 = "complex128"

    def __init__(self, label: str) -> None:
        self.label = label
        self.itemsize = 1 if label == "bool" else int(label.lstrip(string.ascii_lowercase)) // 8
        self.is_floating_point = "float" in label
        self.is_complex = "complex" in label
        self.is_integer = "int" in label

    def __repr__(self) -> str:
        return f"paddle.{self.label}"

    __str__ = __repr__
    __hash__ = object.__hash__  # Enum's own is written in Python, and dtypes are looked up in hot code.


DTypeLike: TypeAlias = Union[dtype, str, "np.dtype[Any]", type]

_BY_NAME = {member.label: member for member in dtype}
_default = dtype.FLOAT32


def to_dtype(value: DTypeLike) -> dtype:
    """The dtype meant by a name, a NumPy dtype or a scalar type."""
    if isinstance(value, dtype):
        return value
    if isinstance(value, str) and value in _BY_NAME:
        return _BY_NAME[value]
    if value is not None:  # NumPy would read None as float64.
        with contextlib.suppress(KeyError, TypeError):
            return _BY_NAME[np.dtype(value).name]
    raise TypeError(f"{value!r} is not a dtype; choose from {', '.join(member.label for member in dtype)}")


def or_default(value: DTypeLike | None) -> dtype:
    return _default if value is None else to_dtype(value)


def get_default_dtype() -> str:
    """The name of the dtype that new floating-point tensors and parameters get."""
    return _default.label


def set_default_dtype(d: DTypeLike) -> None:
    """Chooses the dtype that new floating-point tensors and parameters get."""
    global _default
    chosen = to_dtype(d)
    if not chosen.is_floating_point:
        raise TypeError(f"set_default_dtype: it must be a floating-point dtype, not {chosen.label}")
    _default = chosen
