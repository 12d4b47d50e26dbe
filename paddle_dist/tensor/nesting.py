"""The tensors inside nested lists, tuples and dicts."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from paddle_dist.tensor.tensor import Tensor

_ALL = (list, tuple, dict, OrderedDict)


def map_tensors(value: Any, change: Callable[[Any], Any], kind: type = Tensor, nests: tuple[type, ...] = _ALL) -> Any:
    """A copy of the containers, with `change` applied to each `kind` in them. Named tuples count as tuples."""
    if isinstance(value, kind):
        return change(value)
    if _is_named(value):
        return value._make(map_tensors(item, change, kind, nests) for item in value)
    if type(value) not in nests:
        return value
    if isinstance(value, dict):
        return type(value)((key, map_tensors(item, change, kind, nests)) for key, item in value.items())
    return type(value)(map_tensors(item, change, kind, nests) for item in value)


def tensors_in(value: Any, nests: tuple[type, ...] = _ALL) -> list[Tensor]:
    """In the order in which map_tensors() meets them."""
    if isinstance(value, Tensor):
        return [value]
    found: list[Tensor] = []
    if type(value) in nests or _is_named(value):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, Tensor):
                found.append(item)
            elif isinstance(item, _ALL):
                found += tensors_in(item, nests)
    return found


def _is_named(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_make")
