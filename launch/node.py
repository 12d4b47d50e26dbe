"""The process that owns one node's ranks: it starts them, serves their PMI, and reports their output and their end.

It decides nothing. When the supervisor's socket closes, for whatever reason, it ends all that it started.
"""

import contextlib
import os
import pickle
import selectors
import signal
import socket
import subprocess
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from functools import partial
from typing import Any

from paddle_dist.launch.messages import (
    STDERR,
    STDOUT,
    Broken,
    Event,
    Exited,
    Kept,
    Output,
    Release,
    Start,
    Stop,
    receive,
)
from paddle_dist.launch.pmi import PmiServer
from paddle_dist.launch.processes import die_with_parent, end_descendants, run_guarded

_CHUNK = 1 << 16
_LEFTOVER_GRACE = 0.5  # lets multiprocessing's resource tracker remove its shared memory

# What an outer launcher or a scheduler may have left in the environment, and would mislead the ranks.
_STALE = ("PMI_", "PMIX_", "MPI_LOCAL", "FLAGS_selected_gpus")


class Node:
    def __init__(self, plan: Start, commands: Iterator[Any], supervisor: socket.socket, folder: str) -> None:
        self._plan = plan
        self._folder = folder
        self._commands = commands
        self._supervisor = supervisor
        self._pmi = PmiServer(self._plan.nodes, len(self._plan.environments))
        self._selector = selectors.DefaultSelector()
        self._running: dict[int, tuple[int, subprocess.Popen[bytes]]] = {}  # by process id
        self._streams: dict[int, tuple[int, int]] = {}  # the rank and stream of each open descriptor

    def run(self) -> None:
        if not os.path.exists(os.path.join(self._folder, self._plan.script)):
            self._report(Broken(f"there is no {self._plan.script}; only the working folder is shipped to the nodes."))
            return
        wakeup, alarm = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._selector.register(wakeup, selectors.EVENT_READ, partial(os.read, wakeup, _CHUNK))
        try:
            for rank, env in self._plan.environments.items():
                self._start(rank, env)
        except OSError as error:
            self._report(Broken(f"rank {rank} could not be started: {error}"))
            return
        # Reporting blocks while nobody reads the launcher's output. A stop must get through even then.
        threading.Thread(target=self._obey, daemon=True).start()
        while self._running:
            for key, _ in self._selector.select():
                key.data()
            self._reap()
        end_descendants(_LEFTOVER_GRACE)
        for fd in list(self._streams):
            self._drain(fd)

    def run_in_copy(self) -> None:
        from paddle_dist.launch import shipping

        try:
            shipping.unpack(next(self._commands), self._folder)
        except OSError as error:
            self._report(Broken(f"the working folder could not be unpacked: {error}"))
            return
        self.run()
        if files := shipping.written_files(self._folder):
            self._report(Kept(self._folder, files))

    def clear_up(self) -> None:
        end_descendants(_LEFTOVER_GRACE)
        self._pmi.remove_shared_memory()
        if self._plan.folder is None:
            from paddle_dist.launch import shipping

            shipping.discard_if_unchanged(self._folder)

    def _report(self, event: Event) -> None:
        with contextlib.suppress(ConnectionError):  # `_obey` sees that the supervisor has gone
            self._supervisor.sendall(pickle.dumps(event))

    def _start(self, rank: int, env: dict[str, str]) -> None:
        ours, theirs = self._pmi.connect(rank)
        stdout, stderr = self._open_stream(rank, STDOUT), self._open_stream(rank, STDERR)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_STALE)}
        process = subprocess.Popen(
            [sys.executable, "--", self._plan.script, *self._plan.args],
            cwd=self._folder,
            env=self._plan.defaults | inherited | env | {"PMI_FD": str(theirs.fileno())},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            pass_fds=[theirs.fileno()],
            process_group=0,
            preexec_fn=die_with_parent,
        )
        self._running[process.pid] = rank, process
        self._selector.register(ours, selectors.EVENT_READ, partial(self._serve_pmi, rank, ours))
        theirs.close()
        os.close(stdout)
        os.close(stderr)

    def _open_stream(self, rank: int, stream: int) -> int:
        """Returns the end to write to. It is a terminal if the user's is, so that bars and colours behave alike."""
        if stream in self._plan.terminals:
            ours, theirs = os.openpty()
            tty.setraw(theirs)
            termios.tcsetwinsize(theirs, self._plan.terminals[stream])
        else:
            ours, theirs = os.pipe()
        os.set_blocking(ours, False)
        self._streams[ours] = rank, stream
        self._selector.register(ours, selectors.EVENT_READ, partial(self._forward, ours))
        return theirs

    def _forward(self, fd: int) -> int:
        try:
            data = os.read(fd, _CHUNK)
        except BlockingIOError:
            return 0
        except OSError:  # how a terminal says that its last writer has gone
            data = b""
        if data:
            self._report(Output(*self._streams[fd], data))
        else:
            self._selector.unregister(fd)
            del self._streams[fd]
            os.close(fd)
        return len(data)

    def _drain(self, fd: int) -> None:
        # No more than a pipe can hold, because a rank's child may go on writing for ever.
        budget = 1 << 20
        while budget > 0 and (size := self._forward(fd)):
            budget -= size

    def _drain_rank(self, rank: int) -> None:
        for fd in [fd for fd, (owner, _) in self._streams.items() if owner == rank]:
            self._drain(fd)

    def _serve_pmi(self, rank: int, connection: socket.socket) -> None:
        data = b""
        with contextlib.suppress(ConnectionError):
            data = connection.recv(_CHUNK)
        if not data:
            self._selector.unregister(connection)
        for event in self._pmi.serve(rank, data):
            self._report(event)

    def _reap(self) -> None:
        while self._running and (child := os.waitpid(-1, os.WNOHANG))[0]:
            if child[0] in self._running:  # else an adopted orphan
                rank, process = self._running.pop(child[0])
                process.returncode = os.waitstatus_to_exitcode(child[1])
                self._drain_rank(rank)
                self._report(Exited(rank, process.returncode))

    def _obey(self) -> None:
        for command in self._commands:
            match command:
                case Release(values):
                    self._pmi.release(values)
                case Stop(number, grace):
                    self._signal_ranks(number)
                    self._signal_ranks(signal.SIGCONT)
                    timer = threading.Timer(grace, self._signal_ranks, [signal.SIGKILL])
                    timer.daemon = True
                    timer.start()
        self._signal_ranks(signal.SIGKILL)

    def _signal_ranks(self, number: int) -> None:
        for pid in list(self._running):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, number)


def main() -> None:
    supervisor = socket.socket(fileno=0)
    commands = receive(supervisor.makefile("rb"))
    plan = next(commands, None)
    if plan is None:  # the job was given up before it began
        return
    if plan.folder is None:
        import tempfile

        node = Node(plan, commands, supervisor, tempfile.mkdtemp(prefix="paddle-dist-job-"))
        run_guarded(node.run_in_copy, node.clear_up)
    node = Node(plan, commands, supervisor, plan.folder)
    run_guarded(node.run, node.clear_up)
