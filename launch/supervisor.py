"""Watches the nodes of a running job, decides when it has failed and whose fault that is, and ends it."""

import contextlib
import math
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from paddle_dist.launch.console import Console
from paddle_dist.launch.link import Link
from paddle_dist.launch.messages import STDOUT, Arrived, Broken, Command, Exited, Kept, Output, Release, Stop

PEER_FAILED = 75  # the status of a rank that fails only because another has died, left or frozen

# In seconds. A failed job must be gone within 5.
_ERROR_GRACE = 1.0  # for the other ranks to print their own errors
_BLAME_GRACE = 2.0  # after a PEER_FAILED, for the rank that caused it to finish exiting
_STOP_GRACE = 2.0  # from the signal to SIGKILL
_NODE_GRACE = 1.5  # from SIGKILL to giving up on a node that does not answer


class _Failure(NamedTuple):
    status: int
    message: str
    error: bytes = b""


def _name(ranks: Iterable[int]) -> str:
    numbers = [str(rank) for rank in sorted(ranks)]
    more = f" and {len(numbers) - 16} more" if len(numbers) > 16 else ""
    return f"rank{'s' * (len(numbers) > 1)} {', '.join(numbers[:16])}{more}"


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


class Supervisor:
    """All state changes on the thread that calls `run`. Other threads and signal handlers queue calls for it."""

    def __init__(self, links: Sequence[Link], ranks_per_node: int, timeout: float) -> None:
        self._links = links
        self._ranks_per_node = ranks_per_node
        self._world = range(len(links) * ranks_per_node)
        self._timeout = timeout
        self._calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._console = Console(lambda fd, error: self._calls.put(partial(self._on_output_error, fd, error)))
        self._open_nodes = set(range(len(links)))
        self._running = set(self._world)
        self._waiting: set[int] = set()  # in MPI's barrier
        self._published: dict[str, str] = {}
        self._wired = False  # whether the first barrier, which is in MPI_Init, has been passed
        self._failures: list[_Failure] = []
        self._verdict: _Failure | None = None
        self._interrupted = False
        # A job has one deadline at a time: that of MPI_Init, then of each stage of its end.
        self._deadline = math.inf
        self._at_deadline: Callable[[], None] = self._on_late_ranks

    def run(self) -> int:
        """Returns the job's exit status once its processes are gone."""
        with self._catching_signals():
            self.watch()
            if not self._verdict:
                return 0
            # In a thread, so that a reader of our output who has stopped reading cannot keep a signal from ending us.
            farewell = threading.Thread(target=self._console.say, args=self._verdict[1:], daemon=True)
            farewell.start()
            farewell.join(0.3)
            while farewell.is_alive() and not self._interrupted:
                farewell.join(0.3)
            return self._verdict.status

    def watch(self) -> None:
        """Returns once the job's processes are gone. Unlike `run`, it may be called on any thread."""
        for node in self._open_nodes:
            threading.Thread(target=self._listen, args=[node], daemon=True).start()
        while self._open_nodes:
            self._step()
        if self._failures and not self._verdict:
            self._stop()

    @property
    def verdict(self) -> _Failure | None:
        return self._verdict

    def interrupt(self, number: int = signal.SIGTERM) -> None:
        """Stops the job, as this signal to the launcher does."""
        self._interrupted = True
        self._calls.put(partial(self._on_signal, number))

    def _step(self) -> None:
        remaining = self._deadline - time.monotonic()
        if remaining <= 0:
            self._deadline = math.inf
            self._at_deadline()
            return
        # Woken often, since a signal that lands on another thread does not interrupt this wait.
        with contextlib.suppress(queue.Empty):
            self._calls.get(timeout=min(remaining, 0.25))()

    def _after(self, seconds: float, action: Callable[[], None]) -> None:
        self._deadline, self._at_deadline = time.monotonic() + seconds, action

    @contextlib.contextmanager
    def _catching_signals(self) -> Iterator[None]:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            numbers.append(signal.SIGHUP)
        previous = {number: signal.signal(number, lambda caught, _: self.interrupt(caught)) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def _listen(self, node: int) -> None:
        """Runs in a thread for each node. Output is written here, so a slow reader holds up only the ranks."""
        link = self._links[node]
        try:
            for event in link.events():
                match event:
                    case Output(rank, stream, data):
                        self._console.write(rank, stream, data)
                    case Arrived(rank, values):
                        self._calls.put(partial(self._on_arrival, rank, values))
                    case Exited(rank, status):
                        self._console.finish(rank)
                        self._calls.put(partial(self._on_exit, rank, status, self._console.last_error(rank)))
                    case Broken(reason):
                        self._calls.put(partial(self._fail, _Failure(1, f"on {link.name}, {reason}")))
                    case Kept(folder, files):
                        names = ", ".join(files[:3]) + (f" and {len(files) - 3} more" if len(files) > 3 else "")
                        self._console.say(f"{link.name} keeps what the job wrote ({names}) in {folder}")
            for rank in self._ranks_of(node):
                self._console.finish(rank)
        finally:
            self._calls.put(partial(self._on_node_end, node))

    def _ranks_of(self, node: int) -> range:
        return range(node * self._ranks_per_node, (node + 1) * self._ranks_per_node)

    def _broadcast(self, command: Command) -> None:
        for node in self._open_nodes:
            self._links[node].send(command)

    def _on_arrival(self, rank: int, values: dict[str, str]) -> None:
        # Only MPI_Init publishes. In MPI_Finalize, ranks may wait as long as the last one has work to do.
        if self._deadline == math.inf and (values or not self._wired):
            self._after(self._timeout, self._on_late_ranks)
        self._waiting.add(rank)
        self._published.update(values)
        self._check_barrier()

    def _check_barrier(self) -> None:
        if not self._waiting or self._failures:
            return
        if not self._wired and (gone := set(self._world) - self._running):
            self._fail(_Failure(1, f"{_name(gone)} left, with status 0, before {self._start_up()}"))
        elif self._waiting >= self._running:
            self._broadcast(Release(self._published))
            self._waiting, self._published, self._wired, self._deadline = set(), {}, True, math.inf

    def _on_late_ranks(self) -> None:
        late = _name(self._running - self._waiting)
        self._fail(_Failure(1, f"after {self._timeout:g} s (--timeout), {late} had not reached {self._start_up()}"))

    def _start_up(self) -> str:
        return f"init_parallel_env (MPI_Init), in which {_name(self._waiting)} waited."

    def _on_exit(self, rank: int, status: int, error: bytes) -> None:
        if rank not in self._running:  # MPI_Abort has spoken for it
            return
        self._running.remove(rank)
        if status == 0:
            self._check_barrier()
            return
        who = f"rank {rank}" + (f" on {self._links[rank // self._ranks_per_node].name}" if len(self._links) > 1 else "")
        if status == -signal.SIGKILL:
            self._fail(_Failure(128 - status, f"{who} was killed by SIGKILL, which is often a lack of memory."))
            return
        if status < 0:
            what = f"was killed by {_signal_name(-status)}"
        else:
            what = "gave up waiting for another rank" if status == PEER_FAILED else f"exited with status {status}"
        self._fail(_Failure(128 - status if status < 0 else status, f"{who} {what}{':' if error else '.'}", error))

    def _on_node_end(self, node: int) -> None:
        self._open_nodes.discard(node)
        if lost := self._running.intersection(self._ranks_of(node)):
            self._running -= lost
            self._fail(_Failure(1, f"lost {_name(lost)}: the launcher's agent on {self._links[node].name} has gone."))

    def _on_output_error(self, fd: int, error: OSError) -> None:
        status = 128 + signal.SIGPIPE if isinstance(error, BrokenPipeError) else 1
        stream = "stdout" if fd == STDOUT else "stderr"
        self._fail(_Failure(status, f"cannot write to {stream} ({error.strerror}), so the job was stopped."))

    def _on_signal(self, number: int) -> None:
        if self._verdict:
            self._broadcast(Stop(signal.SIGKILL, 0))
            return
        self._failures.insert(0, _Failure(128 + number, f"stopped by {_signal_name(number)}."))
        self._stop(number)

    def _fail(self, failure: _Failure) -> None:
        grace = _BLAME_GRACE if failure.status == PEER_FAILED else _ERROR_GRACE
        if not self._failures or (not self._verdict and time.monotonic() + grace < self._deadline):
            self._after(grace, self._stop)
        self._failures.append(failure)

    def _stop(self, number: int = signal.SIGTERM) -> None:
        """Fixes the blame first: what ranks do once they are told to stop is not the cause."""
        self._verdict = min(self._failures, key=lambda failure: failure.status == PEER_FAILED)
        self._broadcast(Stop(number, _STOP_GRACE))
        self._after(_STOP_GRACE + _NODE_GRACE, self._give_up)

    def _give_up(self) -> None:
        if self._console.busy and not self._interrupted:  # the nodes are waiting for our reader, not lost
            self._after(_NODE_GRACE, self._give_up)
        else:
            self._open_nodes.clear()
