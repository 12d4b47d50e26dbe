"""One rank's process, as its node sees it."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence

from paddle_dist.launch import rank as runner
from paddle_dist.launch.messages import Stop
from paddle_dist.launch.processes import die_with_parent, signal_main_thread
from paddle_dist.memory_files import memory_file

_EXIT_GRACE = 2.5  # for the threads and exit handlers of a script that has failed
_LONGEST_TEXT = 1 << 17


class RankProcess:
    def __init__(
        self, rank: int, command: Sequence[str], folder: str, env: dict[str, str], pmi: int, stdout: int, stderr: int
    ) -> None:
        self.rank = rank
        self.stopped = False
        self.armed = False
        self._failed_with = 0
        self._overdue = False
        self._stacks = memory_file("stacks")
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self.channel.setblocking(False)
            theirs.setblocking(False)
            self._process = subprocess.Popen(
                [sys.executable, runner.__file__, *command],
                cwd=folder,
                env=env | {"PMI_FD": str(pmi), runner.CHANNEL: f"{theirs.fileno()}:{self._stacks}"},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[pmi, theirs.fileno(), self._stacks],
                process_group=0,
                preexec_fn=die_with_parent,
            )
            self._theirs = theirs.dup()  # so that the channel never reads as closed
        self.pid = self._process.pid

    def notices(self) -> Iterator[tuple[str, str]]:
        """Those that have come, each as its first word and the rest."""
        with contextlib.suppress(BlockingIOError):
            while True:
                kind, _, detail = self.channel.recv(_LONGEST_TEXT).decode(errors="replace").partition(" ")
                if kind in ("armed", "disarmed"):
                    self.armed = kind == "armed"
                elif kind == "exiting" and detail != "0":
                    self._failed_with = int(detail)
                    self._kill_after(_EXIT_GRACE)
                yield kind, detail

    def ended(self, wait_status: int) -> int:
        """Returns its status, which is the script's own if we killed it only for lingering."""
        status = self._process.returncode = os.waitstatus_to_exitcode(wait_status)
        return self._failed_with if self._failed_with and self._overdue and status == -signal.SIGKILL else status

    def stop(self, order: Stop) -> None:
        if order.signal == signal.SIGKILL or (self.armed and not order.armed_grace and not self._failed_with):
            self.kill()
        elif not self._failed_with:  # else it is on its way, and may be printing why
            # An armed rank needs its children, such as loader workers, to finish its step.
            self._signal(order.signal, children=not self.armed)
            self._signal(signal.SIGCONT)
            self._kill_after(order.armed_grace if self.armed else order.grace)

    def preempt(self) -> None:
        if self.armed:
            self._signal(signal.SIGTERM, children=False)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def ask_for_stacks(self) -> bool:
        """Returns whether an answer can be expected. Only for a job that is over: it may cut a system call short."""
        if self._process.returncode is not None or self._failed_with:
            return bool(self.stacks())
        os.lseek(self._stacks, 0, os.SEEK_SET)
        os.ftruncate(self._stacks, 0)
        signal_main_thread(self.pid, runner.STACK_SIGNAL)
        if self.stopped:
            self._signal(signal.SIGCONT, children=False)
        return True

    def stacks(self) -> str:
        return os.pread(self._stacks, _LONGEST_TEXT, 0).decode(errors="replace")

    def _kill_after(self, seconds: float) -> None:
        def kill() -> None:
            self._overdue = True
            self.kill()

        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), kill)
        timer.daemon = True
        timer.start()

    def _signal(self, number: int, children: bool = True) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                (os.killpg if children else os.kill)(self.pid, number)
