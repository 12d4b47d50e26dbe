"""How Python that keeps state takes part in a step that `to_static(full_graph=True)` repeats without its Python."""

import threading
from collections.abc import Callable
from typing import TypeVar

from paddle_dist import _core

Result = TypeVar("Result")


class Notes:
    """What the recording of one call has learnt."""

    def __init__(self, ahead: "Ahead") -> None:
        self.ahead = ahead
        self.renewals: list[Callable[[], object]] = []
        self.conditions: list[Callable[[], bool]] = []
        self.obstacle: str | None = None
        self.series: dict[object, set[tuple[int, int]]] = {}  # The seeds and lanes under which each has been drawn.


class Ahead:
    """A block that records a step and runs it. If that fails, what was counted ahead of an update is taken back."""

    def __enter__(self) -> "Ahead":
        self._asked, self._made = _core.updates_asked(), _core.updates_made()
        self._undos: list[tuple[int, Callable[[], object]]] = []
        self._outer, current.ahead = current.ahead, self
        return self

    def __exit__(self, *failure: object) -> None:
        current.ahead = self._outer
        self.take_back(_core.updates_made() - self._made)

    def unless_made(self, undo: Callable[[], object]) -> None:
        """Has `undo` called after each run that fails before the latest update."""
        self._undos.append((_core.updates_asked() - self._asked, undo))

    def take_back(self, made: int) -> None:
        for number, undo in self._undos:
            if number > made:
                undo()


class _Current(threading.local):
    notes: Notes | None = None
    ahead: Ahead | None = None


current = _Current()
# It is replaced as each recording begins and ends. So a layer that was made in this era is older than no recording.
era = object()


def before_each(renew: Callable[[], object]) -> None:
    """Has `renew` called before each repeat. It runs no op, and holds no tensor that the step has computed."""
    if current.notes:
        current.notes.renewals.append(renew)


def only_while(holds: Callable[[], bool]) -> None:
    """Has the step recorded again once `holds` is false. It is asked before any renewal."""
    if current.notes:
        current.notes.conditions.append(holds)


def unnoted(function: Callable[[], Result]) -> Result:
    """Calls what a renewal will call again, and so neither registers nor forbids anything."""
    notes, current.notes = current.notes, None
    try:
        return function()
    finally:
        current.notes = notes


def forbid(reason: str) -> None:
    """Keeps the step from being repeated. The reason follows the word "because"."""
    if current.notes:
        current.notes.obstacle = current.notes.obstacle or reason
