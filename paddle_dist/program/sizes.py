"""Numbers that come from dynamic sizes. They are ints and floats that note in the program what is done with them.

NumPy, `math` and others make them plain. Only tracing again at other sizes shows what became of those (matching.py).
"""

import dis
import functools
import math
from collections.abc import Callable
from types import CodeType
from typing import Any, Protocol

from paddle_dist import _core
from paddle_dist.program.graph import Value, Varies
from paddle_dist.program.operators import ARITHMETIC


class Notes(Protocol):
    live: bool

    def escape(self, number: "Computed") -> None: ...
    def converted(self, kind: type, *arguments: Any) -> Any: ...
    def compute(self, name: str, *operands: Any) -> Any: ...
    def decide(self, name: str, *operands: Any) -> bool: ...


class Computed:
    value: Value
    notes: Notes
    plain: Any

    def __bool__(self) -> bool:
        return self.__ne__(0)

    def __int__(self) -> int:
        return _escaping(as_kind(int, self))  # type: ignore[no-any-return]

    def __float__(self) -> float:
        return _escaping(as_kind(float, self))  # type: ignore[no-any-return]

    def __divmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __hash__(self) -> int:
        return hash(_escaping(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.plain), (self.plain,)

    def __copy__(self) -> "Computed":
        return self

    def __deepcopy__(self, memo: object) -> "Computed":
        return self


class ComputedInt(Computed, int):
    def __lshift__(self, count: int) -> int:
        return self * 2**count  # type: ignore[no-any-return]

    def __rshift__(self, count: int) -> int:
        return self // 2**count  # type: ignore[no-any-return]

    def __and__(self, mask: int) -> int:
        low_bits = type(mask) is int and mask > 0 and not mask & (mask + 1)
        return self % (mask + 1) if low_bits else _escaping(self) & mask

    def __pow__(self, other: Any, modulus: Any = None) -> Any:
        power = _method("pow")(self, other)
        return round(power) if isinstance(other, int) and other >= 0 else power


class ComputedFloat(Computed, float):
    pass


class ComputedCount(ComputedInt):
    """`Tensor.size`, which can also be called."""

    shape: list[int]

    def __call__(self, dim: int | None = None) -> Any:
        return _core.Size(self.shape) if dim is None else self.shape[dim]


class Unknown(Computed):
    """A size that depends on the data. It is no int, so that Python has to ask for its value, and can be refused."""

    def __index__(self) -> int:
        return _escaping(self)  # type: ignore[no-any-return]

    _traced_number = property(lambda self: self.plain)
    __int__ = __index__
    __pow__ = ComputedInt.__pow__

    def __float__(self) -> float:
        return float(_escaping(self))

    def __call__(self, dim: int | None = None) -> Any:
        return ComputedCount.__call__(self, dim)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return repr(self.plain)


def computed(number: float, value: Value, notes: Notes, kind: type[Computed] | None = None) -> Any:
    kind = kind or (ComputedInt if isinstance(number, int) else ComputedFloat)
    made: Any = Unknown() if value.memory.varies is Varies.DATA else kind(number)  # type: ignore[call-arg]
    made.value, made.notes, made.plain = value, notes, number
    return made


def plain(number: Any) -> Any:
    return number.plain if isinstance(number, Computed) else number


def as_kind(kind: type, number: Any) -> Any:
    """`kind(number)`, for int or float, that is still computed."""
    if kind is int:
        return math.trunc(number) if isinstance(number, float) else number
    return number * 1.0 if isinstance(number, int) else number


@functools.lru_cache(64)
def integers_in(code: CodeType) -> list[int]:
    """Those written in a function. From Python 3.14 on, small ones are not among its `co_consts`."""
    constants = [step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT")]
    items = [item for each in constants for item in (each if isinstance(each, tuple | frozenset) else [each])]
    return list(dict.fromkeys(item for item in items if type(item) is int))


def watch_conversions() -> None:
    """Has int(), float() and range() ask the tracer about its numbers. They do with all others what they did."""
    _core.watch_conversions(Computed, _converted)


def _converted(kind: type, arguments: tuple[Any, ...]) -> Any:
    if kind is not range and len(arguments) > 1:
        return NotImplemented
    given = [_core.item(x) if _holds_integer(x) else x for x in arguments]
    for number in given:
        if isinstance(number, Computed) and number.notes.live:
            return number.notes.converted(kind, *given)
    return NotImplemented


def _holds_integer(x: Any) -> bool:
    return isinstance(x, _core.TensorBase) and x.dtype.is_integer and x.size == 1


def _escaping(number: Any) -> Any:
    if isinstance(number, Computed) and number.notes.live:
        number.notes.escape(number)
    return plain(number)


def _method(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Computed, *others: Any) -> Any:
        if not all(isinstance(other, int | float | Computed) for other in others):
            return NotImplemented
        operands = (*others, self) if reflected else (self, *others)
        for each in operands:
            if isinstance(each, Computed) and each.notes.live:
                return (each.notes.decide if name in _COMPARISONS else each.notes.compute)(name, *operands)
        return ARITHMETIC[name](*map(plain, operands))

    return method


_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
for _name in ARITHMETIC:
    setattr(Computed, f"__{_name}__", _method(_name))
    if hasattr(int, f"__r{_name}__"):
        setattr(Computed, f"__r{_name}__", _method(_name, reflected=True))
