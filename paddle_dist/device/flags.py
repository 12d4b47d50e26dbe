"""Paddle's global flags, as far as they mean something here."""

import os
from collections.abc import Iterable, Mapping

from paddle_dist import _core

_DETERMINISTIC = "FLAGS_cudnn_deterministic"
_values = {_DETERMINISTIC: False}


def _known(call: str, name: str) -> str:
    if name not in _values:
        raise ValueError(f"{call}: {name} is not supported; the flags are {', '.join(_values)}")
    return name


def set_flags(flags: Mapping[str, object]) -> None:
    """Sets flags by name. With FLAGS_cudnn_deterministic, GPU results repeat bitwise."""
    _values.update({_known("set_flags", name): str(value).lower() in ("1", "true") for name, value in flags.items()})
    _core.set_deterministic(_values[_DETERMINISTIC])


def get_flags(flags: str | Iterable[str]) -> dict[str, bool]:
    """The values of one flag or several."""
    return {name: _values[_known("get_flags", name)] for name in ([flags] if isinstance(flags, str) else flags)}


set_flags({name: os.environ[name] for name in _values if name in os.environ})
