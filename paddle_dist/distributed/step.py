"""The events of a training step, where strategies meet without knowing each other.

Outside `Step.accumulating()`, each backward pass is a step of its own: when it returns, the gradients are final.
Inside, a strategy may hold gradients back until the block ends.
"""

import contextlib
import weakref
from collections.abc import Iterator


class Listener:
    """A strategy that moves or reduces gradients. All ranks add theirs in the same order."""

    def accumulation_begins(self) -> None:
        """Backward passes follow whose gradients need not be final."""

    def micro_batch_begins(self) -> None:
        """A micro-batch's forward pass is about to run on this rank."""

    def last_backward_begins(self) -> None:
        """No gradient is added on this rank after the next backward pass, so reductions can overlap it.

        It is only a hint: it may not come, and that pass may reach few parameters or none.
        """

    def accumulation_ends(self, failed: bool) -> None:
        """Finish all reductions now. After a failure, only get ready for another step, and make no collective call."""

    def gradients_are_final(self) -> None:
        """Every listener has finished its reductions."""


class Step:
    """A mesh's listeners. It holds them weakly, so a model that is dropped takes its strategies with it."""

    def __init__(self) -> None:
        self._listeners: list[weakref.ref[Listener]] = []
        self._depth = 0

    @property
    def is_accumulating(self) -> bool:
        return self._depth > 0

    def add(self, listener: Listener) -> None:
        self._listeners = [*(ref for ref in self._listeners if ref()), weakref.ref(listener)]

    def _alive(self) -> list[Listener]:
        return [listener for ref in self._listeners if (listener := ref())]

    @contextlib.contextmanager
    def accumulating(self) -> Iterator[None]:
        """Makes one step of all the backward passes inside. In nested blocks, the outermost counts."""
        listeners = [] if self._depth else self._alive()
        self._depth += 1
        failed = True
        try:
            for listener in listeners:
                listener.accumulation_begins()
            yield
            failed = False
        finally:
            self._depth -= 1
            for listener in listeners:
                listener.accumulation_ends(failed)
        for listener in listeners:
            listener.gradients_are_final()

    def micro_batch_begins(self) -> None:
        for listener in self._alive():
            listener.micro_batch_begins()

    def last_backward_begins(self) -> None:
        for listener in self._alive() if self._depth == 1 else ():
            listener.last_backward_begins()
