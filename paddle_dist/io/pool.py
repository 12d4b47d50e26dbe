"""A loader's worker processes: starting them, asking them for batches in a fixed order, and ending them."""

import collections
import contextlib
import itertools
import multiprocessing
import multiprocessing.util
import os
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from typing import Any, NoReturn

from paddle_dist.io.channel import TICK, Channel, Closed, Slot, make_slots, pack_task
from paddle_dist.io.worker import BATCH, BUSY, FAILURE, STACK_SIGNAL, Begin, Job, serve
from paddle_dist.memory_files import memory_file

# Slots beyond those being filled: the script's batch, the one before it, and one on its way to a GPU.
_SPARE_SLOTS = 3
_GRACE = 1.0


@contextlib.contextmanager
def _opencv_without_threads() -> Iterator[None]:
    """A process that is forked while OpenCV has threads hangs when it tries to end them."""
    if (cv2 := sys.modules.get("cv2")) is None:
        yield
        return
    count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(count)


class Worker:
    """The loader's end of one worker."""

    def __init__(self, job: Job, number: int, workers: int, slots: int, timeout: float) -> None:
        self._number, self._timeout, self._waited = number, timeout, 0.0
        self._slots, self._has_failed = make_slots(slots), False
        self.pending: collections.deque[Slot | None] = collections.deque()
        ours, theirs = socket.socketpair()
        for end in ours, theirs:
            end.setblocking(True)  # whatever socket.setdefaulttimeout() was told
        self.channel = Channel(ours)
        self._stacks = memory_file("paddle_dist worker stacks")
        from_main_thread = threading.current_thread() is threading.main_thread()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self._process = multiprocessing.get_context("fork").Process(
                target=serve,
                args=(job, number, workers, theirs, self._slots, self._stacks, os.getpid(), from_main_thread, mask),
                name=f"DataLoader worker {number}",
            )
            with theirs, _opencv_without_threads(), warnings.catch_warnings():
                # Python warns of any fork in a process with threads. Ours all prepare for it.
                warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
                self._process.start()
        except BaseException:
            ours.close()
            os.close(self._stacks)
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def recovers(self) -> bool:
        """Drops the answers that a dropped pass has left, and tells whether the worker can serve another."""
        with contextlib.suppress(Exception):  # of a batch that the script never asked for
            while self.pending and not self._has_failed:
                self.answer()
        return not self._has_failed

    def ask(self, number: int = 0, indices: Any = None) -> None:
        for place, slot in enumerate(self._slots):
            if not (slot.is_reserved or slot.is_lent):
                slot.is_reserved = True
                self.pending.append(slot)
                self.channel.send(pack_task((place, number, indices)))
                return
        self.pending.append(None)
        self.channel.send(pack_task((None, number, indices)))

    def answer(self) -> tuple[int, Any, Any]:
        """The reply to the oldest request."""
        slot, kind, self._has_failed = self.pending.popleft(), BUSY, True
        while kind == BUSY:
            self._waited = 0
            try:
                kind, batch, note = self.channel.receive(slot, self._on_idle)
            except Closed:
                self._report_death()
        if slot:
            slot.is_reserved = False
        if kind == FAILURE:
            batch.add_note(f"It was raised in {self._name()}:\n{note.rstrip()}")
            raise batch
        self._has_failed = False
        return kind, batch, note

    def _name(self) -> str:
        return f"DataLoader worker {self._number} (pid {self._process.pid})"

    def _stack(self) -> str:
        text = os.pread(self._stacks, 1 << 16, 0).decode(errors="replace")
        return "\n" + text.partition("\nExtension modules:")[0].rstrip() if text else ""

    def _report_death(self) -> NoReturn:
        self._process.join(_GRACE)
        code = self._process.exitcode
        if code is None or code >= 0:
            how = "closed its connection" if code is None else f"exited with status {code}"
        else:
            how = f"was killed by {next((each.name for each in signal.Signals if each == -code), f'signal {-code}')}"
        hint = " If memory ran out, lower num_workers or prefetch_factor." * (code == -signal.SIGKILL)
        raise RuntimeError(f"{self._name()} died: it {how}.{hint}{self._stack()}") from None

    def _on_idle(self) -> None:
        if self._process.exitcode is not None and not self.channel.has_input():  # A child of its holds the socket.
            self._report_death()
        self._waited += TICK  # Not by the clock, which also runs while the whole job is suspended.
        if self._waited >= self._timeout and self._process.pid and self._process.is_alive():
            os.kill(self._process.pid, STACK_SIGNAL)
            time.sleep(TICK)
            self._process.kill()
            raise RuntimeError(
                f"{self._name()} timed out: it gave no batch in {self._timeout:g} s. If it is only slow, pass a "
                f"larger timeout to the DataLoader.{self._stack()}"
            ) from None

    def hang_up(self) -> None:
        with self.channel.socket as end, contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)  # Closing would not do, since forked processes hold this end too.

    def end(self, deadline: float) -> None:
        self._process.join(max(0, deadline - time.monotonic()))
        self._process.kill()
        self._process.join()
        os.close(self._stacks)
        while self._slots:
            self._slots.pop().give_back()
        self.pending.clear()


def _end(workers: list[Worker]) -> None:
    """Workers get a moment to finish a sample, in which they may hold a lock or be writing a file."""
    for worker in workers:
        worker.hang_up()
    deadline = time.monotonic() + _GRACE
    while workers:
        workers.pop().end(deadline)


class Pool:
    """Up to `size` workers, started when they are first needed. They end with close(), with this object, or at exit."""

    def __init__(self, job: Job, size: int, depth: int, shares_memory: bool, timeout: float) -> None:
        self.size, self.job, self._depth, self._timeout = size, job, depth, timeout
        self._slots = (depth + _SPARE_SLOTS) * shares_memory
        self._workers: list[Worker] = []
        self._turns: collections.deque[tuple[Worker, Any]] = collections.deque()
        self._attributes: dict[str, Any] = {}
        self.close = multiprocessing.util.Finalize(self, _end, (self._workers,), exitpriority=0)

    def _begin(self, number: int, task: Begin) -> Worker:
        while len(self._workers) <= number:
            self._workers.append(Worker(self.job, len(self._workers), self.size, self._slots, self._timeout))
        self._workers[number].channel.send(pack_task(task))
        return self._workers[number]

    def recovers(self) -> bool:
        return all(worker.recovers() for worker in self._workers)

    def has_batch(self) -> bool:
        """Whether the next batch can be had without waiting for it to be loaded."""
        return bool(self._turns) and self._turns[0][0].channel.has_input()

    def fetch(self, task: Begin, order: Iterator[Any], first: int) -> Iterator[tuple[Any, Any]]:
        """Each batch with its indices. Number n is always worker n's, counted round, wherever the pass starts."""
        workers = [self._begin(number, task) for number in range(self.size)]
        turns, numbered, failure = self._turns, enumerate(order, first), None
        turns.clear()

        def ask(count: int) -> None:
            nonlocal failure, numbered
            try:
                for number, indices in itertools.islice(numbered, count):
                    kept = list(indices)  # A sampler may fill the same list again.
                    (worker := workers[number % self.size]).ask(number, kept)
                    turns.append((worker, kept))
            except Exception as error:  # The batches before it come first.
                failure, numbered = error, enumerate(())

        ask(self.size * self._depth)
        while turns:
            worker, indices = turns.popleft()
            _, batch, _ = worker.answer()
            ask(1)
            yield batch, indices
            del batch
        if failure:
            raise failure

    def read(self, task: Begin, marks: list[Any] | None, turn: int) -> Iterator[tuple[Any, Any]]:
        """A stream's batches from each worker in turn, starting at `turn`, with all workers' marks and the next turn.

        Worker 0 starts alone. The others join only if the stream splits itself, since they would repeat its samples.
        """
        turns, seen = self._turns, self._attributes
        turns.clear()
        # Workers that persist keep what they have changed, unless the script has changed it since.
        self._attributes = task.attributes
        task = task._replace(attributes={path: new for path, new in task.attributes.items() if seen.get(path) != new})

        def join(number: int, mark: Any, is_split: bool | None) -> None:
            worker = self._begin(number, task._replace(mark=mark, is_split=is_split))
            for _ in range(self._depth):
                worker.ask()
            turns.append((worker, number))

        if marks is None and self.job.worker_init_fn:
            marks = [None] * self.size
        if marks is None:
            join(0, None, None)
        else:
            for number in *range(turn, len(marks)), *range(turn):
                join(number, marks[number], len(marks) > 1)
        while turns:
            worker, number = turns.popleft()
            kind, batch, (is_split, note) = worker.answer()
            if marks is None:
                marks = [None] * (self.size if is_split else 1)
                for other in range(1, len(marks)):
                    join(other, None, True)
            if kind == BATCH:
                worker.ask()
                turns.append((worker, number))
                marks = [*marks[:number], note, *marks[number + 1 :]]
                yield batch, (marks, turns[0][1])
                del batch
            elif self.job.attributes:
                self.job.attributes.apply(note)
