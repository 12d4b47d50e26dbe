"""full_graph=True: a call is recorded once for each signature, and then repeated without its Python."""

import threading
import warnings
from collections.abc import Callable
from typing import Any

from paddle_dist import _core
from paddle_dist.jit import recording
from paddle_dist.jit.containers import Copied
from paddle_dist.jit.signature import Unrepeatable, arrays_as_tensors, signature_of
from paddle_dist.tensor import Tensor, philox, repeats
from paddle_dist.tensor.nesting import map_tensors, tensors_in

_MAX_SIGNATURES = 32
_TRIES = 3  # The first calls of a training step make the optimizer's state, and so are unlike the later ones.
_SERIES = philox.tensors, philox.masks


class _Repeat:
    """One recording, and the Python state that moves on with each run of it."""

    def __init__(
        self, repeater: _core.Repeater, stand_ins: list[Tensor], result: Any, notes: repeats.Notes, before: list[Any]
    ) -> None:
        self._repeater, self._stand_ins, self._renewals = repeater, stand_ins, notes.renewals
        self._conditions, self._ahead = notes.conditions, notes.ahead
        self._result = map_tensors(result, lambda _: _Result())
        self._flat = type(result) is list and all(isinstance(x, Tensor) for x in result)
        self._rearrangements = _core.rearrangements()
        self._draws = [
            (series, start, series.draws - start[2])
            for series, start in zip(_SERIES, before, strict=True)
            if series in notes.series
        ]

    def fits(self) -> bool:
        return (
            self._rearrangements == _core.rearrangements()
            and (not self._draws or all(series.state[:2] == start[:2] for series, start, _ in self._draws))
            and (not self._conditions or all(holds() for holds in self._conditions))
            and self._repeater.fits()
        )

    def run(self, tensors: list[Tensor]) -> Any:
        for stand_in, x in zip(self._stand_ins, tensors, strict=True):
            _core.assign(stand_in, x)
        shifts = [0, 0, 0]
        for series, start, count in self._draws:
            shifts[series.purpose] = series.draws - start[2]
            series.draws += count
        for renew in self._renewals:
            renew()
        made = _core.updates_made()
        try:
            flat = self._repeater.run(shifts)
        except BaseException:
            self._ahead.take_back(_core.updates_made() - made)
            raise
        if self._flat:
            return flat
        results = iter(flat)
        return map_tensors(self._result, lambda _: next(results), _Result)


class _Result:
    """Where a tensor goes in what the function returns."""


def _written(stand_ins: list[Tensor]) -> list[int]:
    return [at for at, x in enumerate(stand_ins) if x.inplace_version]


class Repeats:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self._name = function, name
        self._known: dict[object, _Repeat | int] = {}  # An int counts the tries that have failed in a row.
        self._warned = False
        self._lock = threading.Lock()

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = args, kwargs
        if (converted := arrays_as_tensors(given)) is given:
            return self._call(args, kwargs)
        copied = Copied(given, converted)
        try:
            return self._call(*converted)
        finally:
            copied.pass_changes_on()

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            key, tensors = signature_of(args, kwargs)
        except Unrepeatable as error:
            self._warn(str(error))
            return recording.call(self._function, args, kwargs)
        # A repeat has one set of stand-ins, so a second thread does without it.
        if not self._lock.acquire(blocking=False):
            return recording.call(self._function, args, kwargs)
        try:
            known = self._known[key] = self._known.pop(key, 0)
            if isinstance(known, _Repeat) and known.fits():
                versions = [x.inplace_version for x in tensors]
                result = known.run(tensors)
                self._require_unchanged(tensors, versions)
                return result
            if known == _TRIES:
                return recording.call(self._function, args, kwargs)
            if len(self._known) > _MAX_SIGNATURES:
                del self._known[next(iter(self._known))]
            self._known[key] = failures = known if isinstance(known, int) else 0
            with repeats.Ahead() as ahead:
                result, outcome = self._record(args, kwargs, tensors, ahead)
            self._known[key] = outcome if isinstance(outcome, _Repeat) else failures + 1
            if isinstance(outcome, str) and failures + 1 == _TRIES:
                self._warn(outcome)
            return result
        finally:
            self._lock.release()

    def _require_unchanged(self, tensors: list[Tensor], versions: list[int]) -> None:
        if [x.inplace_version for x in tensors] != versions:
            raise RuntimeError(
                f"to_static: {self._name} wrote to an argument's memory under another name, and with full_graph=True "
                "it read the values from before; pass a clone() if those are meant, or leave full_graph out"
            )

    def _warn(self, reason: str) -> None:
        if not self._warned:
            self._warned = True
            message = f"to_static: {self._name} is compiled, but its Python runs on every call, because {reason}"
            warnings.warn(message, stacklevel=5)

    def _record(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], tensors: list[Tensor], ahead: repeats.Ahead
    ) -> tuple[Any, _Repeat | str]:
        # The step reads copies of the arguments, which tells them from tensors that it reaches in other ways.
        stand_ins = [_core.contiguous(x.clone()) for x in tensors]
        versions = [x.inplace_version for x in tensors]
        graph, before = _core.Graph(repeated=True), [series.state for series in _SERIES]
        rearrangements = _core.rearrangements()
        notes = repeats.current.notes = repeats.Notes(ahead)
        repeats.era = object()
        try:
            with graph:
                result = _call_on(stand_ins, tensors, self._function, (args, kwargs))
                if not all(x.stop_gradient or _core.tape_is_spent(x) for x in tensors_in(result)):
                    repeats.forbid("its result still needs a backward pass; compile the whole step, or detach() it")
                _check_draws(notes, before)
                _check_result(result)
                if _core.rearrangements() != rearrangements:
                    repeats.forbid("it changes a Layer's attributes, hooks or parameters")
                if _written(stand_ins):
                    repeats.forbid("it changes an argument in place")
                if not notes.obstacle:
                    result = map_tensors(result, Tensor.detach)
            outcome = notes.obstacle or graph.repeater(stand_ins, tensors_in(result))
        finally:
            repeats.current.notes, repeats.era = None, object()
            recording.run(graph)
            for at in _written(stand_ins):
                _core.assign(tensors[at], stand_ins[at])
                versions[at] += 1
        self._require_unchanged(tensors, versions)
        return result, outcome if isinstance(outcome, str) else _Repeat(outcome, stand_ins, result, notes, before)


def _call_on(stand_ins: list[Tensor], tensors: list[Tensor], function: Callable[..., Any], arguments: Any) -> Any:
    # The function gets aliases, so that the repeater can count whether it has kept one.
    aliases = {id(x): stand_in.detach() for x, stand_in in zip(tensors, stand_ins, strict=True)}
    args, kwargs = copy = map_tensors(arguments, lambda x: aliases.get(id(x), x))
    copied = Copied(arguments, copy)
    try:
        return function(*args, **kwargs)
    finally:
        if copied.pass_changes_on():
            repeats.forbid("it changes a list or dict among its arguments")


def _check_draws(notes: repeats.Notes, before: list[Any]) -> None:
    starts: dict[object, Any] = {series: {start[:2]} for series, start in zip(_SERIES, before, strict=True)}
    if any(seeds != starts.get(series) for series, seeds in notes.series.items()):
        repeats.forbid("it draws from a seed of its own, or makes parameters")


def _check_result(result: Any) -> None:
    if any(x.is_sparse() for x in tensors_in(result)):
        repeats.forbid("it returns a sparse tensor")
    try:
        signature_of((map_tensors(result, lambda _: None),), {})
    except Unrepeatable:
        repeats.forbid("it returns something other than tensors, numbers and text in lists, tuples and dicts")
