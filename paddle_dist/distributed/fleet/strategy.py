"""DistributedStrategy: the table of launch/options.py, in the shape that Paddle's has."""

import copy
import json
import os
from collections.abc import Mapping
from typing import Any

from paddle_dist.launch.options import STRATEGY, STRATEGY_VARIABLE, Option, Table, unknown


class Section(dict[str, Any]):
    """Options, by key or by attribute. Each is checked as it is set, and setting a section sets only the keys given."""

    _table: Table
    _name: str
    _given: set[str]

    def __init__(self, table: Table, name: str) -> None:
        vars(self).update(_table=table, _name=name, _given=set())
        super().__init__(
            (key, copy.copy(entry.default) if isinstance(entry, Option) else Section(entry, f"{name}.{key}"))
            for key, entry in table.items()
        )

    def __setitem__(self, key: str, value: Any) -> None:
        entry = self._table.get(key)
        if entry is None:
            raise ValueError(f"{self._name}: {key} {unknown(key, self._table, STRATEGY)}")
        if isinstance(entry, Option):
            try:
                super().__setitem__(key, entry.checked(value))
            except ValueError as error:
                raise ValueError(f"{self._name}: {key} {error}") from None
            self._given.add(key)
        elif isinstance(value, Mapping):
            self[key].update(value.given() if isinstance(value, Section) else value)
        else:
            raise TypeError(f"{self._name}: {key} must be a dict, not {value!r}")

    __setattr__ = __setitem__

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            raise AttributeError(key)
        if key not in self:
            raise AttributeError(f"{self._name}: {key} {unknown(key, self._table, STRATEGY)}")
        return self[key]

    def update(self, *args: Any, **kwargs: Any) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value

    def given(self) -> dict[str, Any]:
        """The options that have been set, as plain data."""
        inner = {key: value.given() for key, value in self.items() if isinstance(value, Section)}
        return {key: self[key] for key in self._given} | {key: values for key, values in inner.items() if values}

    def __reduce__(self) -> tuple[Any, ...]:
        return Section, (self._table, self._name), self.given()

    def __setstate__(self, given: dict[str, Any]) -> None:
        self.update(given)


class DistributedStrategy:
    """How a job is split, and in what precision it runs. docs/fleet.md lists the options.

    Under `paddle-dist launch --config FILE` it starts with the file's values, which a script may then change.
    """

    _options: Section

    def __init__(self) -> None:
        vars(self)["_options"] = Section(STRATEGY, "DistributedStrategy")
        self._options.update(json.loads(os.environ.get(STRATEGY_VARIABLE) or "{}"))

    def __getattr__(self, name: str) -> Any:
        if name == "_options":
            raise AttributeError(name)
        return self.hybrid_configs["order"] if name == "hybrid_parallel_order" else getattr(self._options, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "hybrid_parallel_order":
            self.hybrid_configs["order"] = value
        else:
            self._options[name] = value

    def __contains__(self, name: str) -> bool:
        """Whether the option has been set, by the script or by a config."""
        return name in self._options.given()

    def __dir__(self) -> list[str]:
        return list(STRATEGY)

    def __repr__(self) -> str:
        return f"DistributedStrategy({self._options.given()})"
