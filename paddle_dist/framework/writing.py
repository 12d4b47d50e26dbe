"""Turns tensors and nested data into the pickle that Paddle would write."""

import pickle
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from paddle_dist import _core
from paddle_dist.framework.envelope import Tally
from paddle_dist.framework.reading import ALIASES, ARRAY_KINDS, NAMES
from paddle_dist.nn.layout import is_held, layout_of, name_with_part
from paddle_dist.optimizer.paddle_state import State as OptimizerState
from paddle_dist.tensor import Tensor

_PLAIN = type(None), bool, int, float, complex, str, bytes


@dataclass
class _Bytes:
    """A tensor's elements. They leave the device only when their turn comes, and are not kept."""

    tensor: Tensor

    def read(self) -> memoryview:
        data = np.empty(self.tensor.size * self.tensor.dtype.itemsize, np.uint8)
        _core.read(self.tensor, data.ctypes.data)
        return data.data


@dataclass
class _Values:
    """Pickles as NumPy pickles an array."""

    tensor: Tensor

    def __reduce__(self) -> Any:
        label = self.tensor.dtype.label
        kind = np.dtype("uint16" if label == "bfloat16" else label)
        return *np.empty(0).__reduce__()[:2], (1, tuple(self.tensor.shape), kind, False, _Bytes(self.tensor))


_PythonPickler: Any = pickle._Pickler  # Its stubs leave out the methods.


class _Pickler(_PythonPickler):  # type: ignore[misc]
    """The one written in Python: the compiled one would hold a copy of every tensor until the end."""

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if not isinstance(obj, _Bytes):
            super().save(obj, save_persistent_id)
        elif self.proto < 4:
            super().save(bytes(obj.read()))
        else:
            data = obj.read()
            self.framer.write_large_bytes(pickle.BINBYTES8 + len(data).to_bytes(8, "little"), data)


@dataclass
class _Named:
    """Pickles as a call of `tuple`, by which our reader tells a tensor from a user's own pair."""

    name: str
    values: _Values

    def __reduce__(self) -> Any:
        return tuple, ((self.name, self.values),)


def _incomplete(where: str, reason: str) -> ValueError:
    return ValueError(
        f"save: {where} {reason}, so this file would lack the rest. Call paddle.distributed.gather_state_dict() on "
        "every rank and save its result on one; or pass allow_parts=True, and save a file on every rank."
    )


class Encoder:
    """Checks all of an object before any of it is written, so that what is saved can be loaded."""

    def __init__(self, obj: object, allow_parts: bool) -> None:
        self._allow_parts = allow_parts
        self._tensors: dict[int, _Named] = {}  # A tied weight is written once.
        self._root = self._encode(obj, "obj")
        if isinstance(self._root, dict) and self._root and all(type(v) is _Named for v in self._root.values()):
            names = {key: named.name for key, named in self._root.items()}
            self._root = {key: named.values for key, named in self._root.items()} | {NAMES: names}

    def write(self, file: Tally, protocol: int) -> None:
        _Pickler(file, protocol, fix_imports=False).dump(self._root)

    def _encode(self, obj: Any, where: str) -> Any:
        if type(obj) in _PLAIN:
            return obj
        if isinstance(obj, Tensor):
            return self._tensor(obj, where)
        if isinstance(obj, Mapping):
            return self._mapping(obj, where)
        if isinstance(obj, np.ndarray | np.generic) and not np.ma.isMaskedArray(obj):
            if obj.dtype.name == "bfloat16":
                return np.asarray(obj).view(np.uint16)
            if obj.dtype.kind in ARRAY_KINDS:
                return np.asarray(obj) if isinstance(obj, np.ndarray) else obj
        for kind in list, tuple, set, frozenset:
            if isinstance(obj, kind):
                return kind(self._encode(item, f"{where}[{index}]") for index, item in enumerate(obj))
        way_out = "save its state_dict()" if hasattr(obj, "state_dict") else "turn it into those first"
        raise TypeError(
            f"save: {where} is of type {type(obj).__name__}. A file holds only tensors, NumPy arrays of numbers or "
            f"text, numbers, strings, and dicts, lists, tuples and sets of them; {way_out}."
        )

    def _mapping(self, obj: Mapping[Any, Any], where: str) -> dict[Any, Any]:
        entries = dict(obj)
        if isinstance(obj, OptimizerState):
            if obj.lacks_stages and not self._allow_parts:
                raise _incomplete(where, "is the optimizer state of one pipeline stage")
            if aliases := obj.paddle_entries():
                entries |= aliases | {ALIASES: list(aliases)}
        result: dict[Any, Any] = OrderedDict() if isinstance(obj, OrderedDict) else {}
        for key, value in entries.items():
            if isinstance(key, Tensor):
                raise TypeError(f"save: a key of {where} is a Tensor; use its name.")
            elsewhere = isinstance(value, Tensor) and not is_held(value)
            if not (elsewhere and self._allow_parts):
                result[self._encode(key, f"a key of {where}")] = self._encode(value, f"{where}[{key!r}]")
        return result

    def _tensor(self, tensor: Tensor, where: str) -> _Named:
        layout = layout_of(tensor)
        if layout and not (layout.is_whole or self._allow_parts):
            has = f"has only the part {layout.part}" if layout.held else "belongs to another pipeline stage"
            raise _incomplete(where, has)
        if tensor._shape_only:
            raise ValueError(f"save: {where} has no values. If it was made under LazyGuard, call initialize() first.")
        if id(tensor) not in self._tensors:
            self._tensors[id(tensor)] = _Named(name_with_part(tensor), _Values(tensor))
        return self._tensors[id(tensor)]
