"""One call of a function, with its ops put off and then run as a plan."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

from paddle_dist import _core
from paddle_dist.tensor.repeats import Ahead


class Settings:
    enabled = True
    shown_on: str | None = None

    def show(self, call: str, level: int, on_stdout: bool) -> None:
        if not isinstance(level, int):
            raise TypeError(f"{call}: level must be a whole number, not {level!r}")
        self.shown_on = None if level < 1 else "stdout" if on_stdout else "stderr"


settings = Settings()


def run(graph: _core.Graph) -> None:
    if settings.shown_on:
        before = _core.plan_counts()["compiled"]
        steps = graph.planned()
        if steps and _core.plan_counts()["compiled"] > before:
            line = f"to_static: {len(graph.pending())} ops in {len(steps)} steps: {', '.join(steps)}"
            print(line, file=getattr(sys, settings.shown_on))
    graph.run()


class _Compiling:
    def __enter__(self) -> None:
        self._graph = _core.Graph().__enter__()
        self._ahead = Ahead().__enter__()

    def __exit__(self, *failure: Any) -> None:
        self._graph.__exit__(*failure)
        try:
            run(self._graph)  # After an exception too: eager code would have run these ops before it.
        finally:
            self._ahead.__exit__()


def compiling(wanted: bool = True) -> contextlib.AbstractContextManager[None]:
    """A block that is compiled if that is `wanted`, as part of any such block around it."""
    return _Compiling() if wanted and settings.enabled and not _core.is_recording() else contextlib.nullcontext()


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with _Compiling():
        return function(*args, **kwargs)
