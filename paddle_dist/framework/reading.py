"""Reads Paddle's pickles as data.

A pickle is a program. Here it can reach no real class or function: the few names that it may use stand for inert
records, from which arrays are made afterwards. Even NumPy's own constructors are kept from it, since they can be made
to take bytes for pointers.
"""

import pickle
import re
from collections import OrderedDict
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from paddle_dist.framework.envelope import FormatError
from paddle_dist.tensor import Tensor, dtype, to_tensor

NAMES = "StructuredToParameterName@@"  # In a flat state dict: each key's tensor name.
SLICES = "UnpackBigParamInfor@@"  # Under protocols 2 and 3, Paddle cuts large arrays up.
ALIASES = "KeysForPaddle@@"  # Keys that repeat other entries, for Paddle's sake.
ARRAY_KINDS = "biufcSU"

_TENSOR_DTYPES = {member.label for member in dtype} | {"uint16"}


def _bytes(data: bytes | str) -> bytes:
    """Python 2 wrote bytes as text, and so does protocol 2."""
    return data.encode("latin1") if isinstance(data, str) else data


class _Dtype:
    def __init__(self, code: str, *flags: object) -> None:
        if not re.fullmatch(rf"[{ARRAY_KINDS}]\d+", code):
            raise FormatError(f"holds an array of the type {code!r}, and only numbers and text are read")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    array: NDArray[Any]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, kind, fortran, data = state[-4:]
        self.fill(data, kind, shape, "F" if fortran else "C")

    def fill(self, data: bytes | str, kind: _Dtype, shape: tuple[int, ...], order: Any) -> "_Array":
        self.array = np.frombuffer(_bytes(data), kind.dtype).reshape(shape, order=order)
        return self


class _Named(NamedTuple):
    name: str
    values: _Array


def _is_named(obj: object) -> bool:
    return isinstance(obj, tuple) and len(obj) == 2 and isinstance(obj[0], str) and isinstance(obj[1], _Array)


def _scalar(kind: _Dtype, data: bytes | str) -> object:
    return np.frombuffer(_bytes(data), kind.dtype).reshape(())[()] if kind.dtype.itemsize else kind.dtype.type()


def _ordered_dict(items: Any = ()) -> dict[Any, Any]:
    return OrderedDict(items)


_STAND_INS: dict[str, Callable[..., object]] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": lambda: None,  # Only ever an argument.
    "numpy._core.multiarray._reconstruct": lambda *ignored: _Array(),
    "numpy._core.multiarray.scalar": _scalar,
    "numpy._core.numeric._frombuffer": lambda *fields: _Array().fill(*fields),
    "collections.OrderedDict": _ordered_dict,
    "builtins.tuple": lambda items: _Named(*items) if _is_named(items) else tuple(items),
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    "builtins.complex": complex,
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, codec: _bytes(text),
}


class _Unpickler(pickle._Unpickler):
    """The one written in Python: in the compiled one, a damaged index into the memo can take all of the memory."""

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}".replace("numpy.core.", "numpy._core.").replace("__builtin__.", "builtins.")
        if path not in _STAND_INS:
            raise FormatError(
                f"refers to {module}.{name}, which is code and not data. Nothing was run. If you trust the file, read "
                "it with pickle.load, and save the tensors and plain values in it again"
            )
        # A new function each time, since a pickle can set attributes on what it is given.
        return lambda *args: _STAND_INS[path](*args)


class Decoder:
    """Parses a file, then gives its contents. `ours` says that it had our header."""

    def __init__(self, file: IO[bytes], ours: bool, return_numpy: bool, keep_name_table: bool) -> None:
        self._ours, self._return_numpy = ours, return_numpy
        self._done: dict[int, Any] = {}
        self._root = root = _Unpickler(file, encoding="latin1").load()
        if isinstance(root, dict):
            for key, cut in root.pop(SLICES, {}).items():
                root[key] = whole = _Array()
                whole.array = np.concatenate([root.pop(name).array for name in cut["slices"]]).reshape(
                    cut["OriginShape"]
                )
            for key, name in (root.get(NAMES, {}) if keep_name_table else root.pop(NAMES, {})).items():
                if isinstance(root.get(key), _Array):
                    root[key] = _Named(name, root[key])
        # As in Paddle: where nothing is marked as a tensor, every array is one.
        self._all_tensors = not self._has_tensor(root, set())

    def contents(self) -> Any:
        return self._decode(self._root)

    def _is_tensor(self, obj: object) -> bool:
        return isinstance(obj, _Named) or (not self._ours and _is_named(obj))

    def _has_tensor(self, obj: Any, seen: set[int]) -> bool:
        if not isinstance(obj, dict | list | tuple) or id(obj) in seen:
            return False
        seen.add(id(obj))
        items = obj.values() if isinstance(obj, dict) else obj
        return self._is_tensor(obj) or any(self._has_tensor(item, seen) for item in items)

    def _decode(self, obj: Any) -> Any:
        if obj is None or isinstance(obj, int | float | complex | str | bytes | bytearray | np.generic):
            return obj
        name, obj = obj if self._is_tensor(obj) else (None, obj)
        if id(obj) not in self._done:
            self._done[id(obj)] = self._array(obj, name) if isinstance(obj, _Array) else self._container(obj)
        return self._done[id(obj)]

    def _container(self, obj: Any) -> Any:
        if isinstance(obj, dict):
            repeats = {ALIASES, *obj.get(ALIASES, ())}
            return type(obj)((self._decode(k), self._decode(v)) for k, v in dict.items(obj) if k not in repeats)
        if type(obj) in (list, tuple, set, frozenset):
            return type(obj)(map(self._decode, obj))
        raise FormatError("holds a NumPy dtype or a class, and only tensors, arrays and plain values are read")

    def _array(self, record: _Array, name: str | None) -> Tensor | NDArray[Any]:
        array = record.array
        del record.array  # So the file's bytes go as the tensors come.
        # Paddle writes bfloat16 as uint16. We mark every tensor, so in our files an unmarked uint16 is just that.
        marked = name is not None or (self._all_tensors and not (self._ours and array.dtype.name == "uint16"))
        if self._return_numpy or not marked or array.dtype.name not in _TENSOR_DTYPES:
            return array.copy("K")
        tensor = to_tensor(array)
        if name is not None:
            tensor.name = name
        return tensor
