"""What stands for a tensor, or for a dynamic size, while a program is built."""

from __future__ import annotations

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from paddle_dist import _core
from paddle_dist.device import runtime
from paddle_dist.program.graph import Value
from paddle_dist.program.sizes import Computed, ComputedCount, ComputedFloat, ComputedInt
from paddle_dist.program.tracing import TraceError, users_line
from paddle_dist.tensor import Tensor

if TYPE_CHECKING:
    from paddle_dist.static.builder import Builder

_PACKAGE = str(Path(__file__).parents[1])
_SEQUENCES = list, tuple, str
_MADE_PLAIN = (
    "a plain number is made of a dynamic size, as NumPy, math and float() do; compute with the size itself by "
    "Python's operators, or with shape(x)"
)
set_flag = vars(_core.TensorBase)["stop_gradient"].__set__


class _CoversTensors(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_CoversTensors):
    """Every Tensor is an instance, as in Paddle. It is not Tensor itself, since libraries patch the two differently."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise NotImplementedError("static.Variable: it is only for isinstance(); make a variable with static.data().")


def setitem(x: Tensor, index: Any, value: Any) -> Tensor:
    """A copy of `x` in which `[index] = value` has been done."""
    result: Tensor = x.clone()
    result[index] = value
    return result


def refuse(reason: str) -> NoReturn:
    raise TraceError(f"{users_line()}: {reason}.")


class Symbol(Tensor):
    """A variable of a static program: a tensor whose values only Executor.run() can give."""

    __slots__ = ()
    _builder: Builder
    _value: Value
    _shape_only = False  # Code that would do without the values must ask for them, and be refused.
    is_parameter = False

    @property
    def shape(self) -> Any:
        """The sizes. A dynamic one shows as -1, and stands for the size at run time where it is used."""
        if runtime.thread.static and (builder := runtime.thread.static.builder).holds(self._value):
            return builder.sizes_of(self)
        return _core.Size(self._builder.shape_of(self._value))

    @property
    def size(self) -> Any:
        count = math.prod(shape := self.shape)
        if not isinstance(count, Computed):
            return -1 if -1 in shape else super().size
        made = unknown(DynamicCount, count.value, count.notes)
        made.shape = shape
        return made

    @property
    def stop_gradient(self) -> bool:
        """Gradients that are added to the program while it is set do not pass through any use of the variable."""
        return super().stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        set_flag(self, stop)
        self._builder.flagged[self._value] = self

    @property
    def name(self) -> str:
        """The name by which Executor.run() can fetch it."""
        if "name" not in vars(self):
            self.name = self._builder.new_name()
        return str(vars(self)["name"])

    @name.setter
    def name(self, name: str) -> None:
        self._builder.version += name in self._builder.names
        vars(self)["name"], self._builder.names[name] = name, self._value

    def __len__(self) -> int:
        if self.ndim and self._builder.shape_of(self._value)[0] < 0:
            refuse("len() is taken of a variable whose first size is dynamic; use its shape[0]")
        return super().__len__()

    def __iter__(self) -> Any:
        if self.ndim and self._builder.shape_of(self._value)[0] < 0:
            refuse("a loop goes over a variable whose first size is dynamic; give it a fixed size")
        return super().__iter__()

    def numpy(self) -> Any:
        with runtime.dynamic_mode():
            return self._builder.computed_now(self).numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.numpy().__array__(dtype)

    def cuda(self, *args: Any, **kwargs: Any) -> Any:
        """The variable itself: all of a program runs on its executor's device."""
        return self

    cpu = cuda

    def backward(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse("backward() is for dynamic mode; in a program, use optimizer.minimize() or static.append_backward()")

    def register_hook(self, hook: Any) -> NoReturn:
        refuse("a variable of a static program cannot have a hook; use static.py_func() with a backward_func")

    def __repr__(self) -> str:
        shape, kind = self._builder.shape_of(self._value), self.dtype.label
        return f"Variable(name={self.name}, shape={shape}, dtype={kind}, stop_gradient={self.stop_gradient})"


class Dynamic(Computed):
    """A number that is known only at run time. It shows as -1, and is refused where it would be used as that."""

    notes: Any
    is_size = True  # A size, or a product of sizes. Other results of arithmetic can really be negative.

    @property
    def plain(self) -> Any:
        return self.notes.samples.first(self.value)

    def __hash__(self) -> int:
        return hash(-1)

    def __int__(self) -> int:
        compares = sys._getframe(1).f_globals.get("__name__", "").startswith("numpy.testing")
        return -1 if compares else int(self.notes.fixed(self, _MADE_PLAIN))

    def __float__(self) -> float:
        return float(self.notes.fixed(self, _MADE_PLAIN))

    def __mul__(self, other: Any) -> Any:
        return self._repeated(other) if isinstance(other, _SEQUENCES) else super().__mul__(other)  # type: ignore[misc]

    def __rmul__(self, other: Any) -> Any:
        return self._repeated(other) if isinstance(other, _SEQUENCES) else super().__rmul__(other)  # type: ignore[misc]

    def _repeated(self, items: Any) -> Any:
        return items * self.notes.fixed(self, "a list is repeated by a dynamic size; use tile() or expand()")

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (-1,)


class DynamicInt(Dynamic, ComputedInt):
    pass


class DynamicFloat(Dynamic, ComputedFloat):
    pass


class DynamicCount(Dynamic, ComputedCount):
    pass


class DynamicShape(_core.Size):
    """NumPy gets its sizes as objects, so that `np.prod(x.shape)` stands for the product at run time."""

    @classmethod
    def of(cls, sizes: list[int]) -> _core.Size:
        return cls(sizes) if any(isinstance(size, Dynamic) for size in sizes) else _core.Size(sizes)

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return self.of(found) if isinstance(index, slice) else found

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(list(self), dtype or object)


def unknown(kind: type[Any], value: Value, builder: object) -> Any:
    made = kind(math.nan if kind is DynamicFloat else -1)
    made.value, made.notes = value, builder
    return made


def _called_by_package() -> bool:
    return sys._getframe(2).f_code.co_filename.startswith(_PACKAGE)


def _comparison(name: str) -> Any:
    def compare(self: Dynamic, other: Any) -> Any:
        # `size == -1`, `size < 0` and `size > 0` are how users' code asks whether a size is dynamic.
        highest = -1 if name in ("__eq__", "__ne__") else 0
        if self.is_size and type(other) is int and other <= highest and not _called_by_package():
            return getattr(-1, name)(other)
        return getattr(Computed, name)(self, other)

    return compare


for _name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
    setattr(Dynamic, _name, _comparison(_name))
