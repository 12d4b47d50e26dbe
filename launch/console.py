"""Turns the bytes that ranks write into whole lines, marked by rank. Nothing is decoded."""

import itertools
import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable

from paddle_dist.launch.messages import STDERR, STDOUT

_LONGEST_LINE = 1 << 24  # beyond this a line is broken, to bound our memory
_BAR_LOG_INTERVAL = 10.0
_ERROR_LINES = 200
_ERROR_AGE = 3.0  # older output is not taken for the reason why a rank ended
_RANK_LOG = "workerlog.{}"
_TRACEBACK = b"Traceback (most recent call last):"
_IGNORED = b"Exception ignored "  # heads the traceback of a destructor or an exit handler, which ends no program


def _mark(rank: int) -> bytes:
    return b"[rank %d] " % rank


def _last_drawn(line: bytes) -> bytes:
    """What a line shows once its carriage returns have had their effect."""
    return line.rstrip(b"\r").rpartition(b"\r")[2]


class _Stream:
    """One rank's stdout or stderr."""

    def __init__(self) -> None:
        self.unfinished = bytearray()  # starts with a carriage return if it is a bar
        self.logged_at = time.monotonic()
        self.recent: deque[tuple[float, bytes]] = deque(maxlen=_ERROR_LINES)

    def feed(self, data: bytes) -> list[bytes]:
        """Returns the lines that `data` completes."""
        *lines, rest = data.split(b"\n")
        if lines:
            lines[0] = bytes(self.unfinished) + lines[0]
            self.unfinished.clear()
        self.unfinished += rest
        if b"\r" in rest:
            self.unfinished = bytearray(b"\r" + _last_drawn(bytes(self.unfinished)) + b"\r" * rest.endswith(b"\r"))
        if len(self.unfinished) > _LONGEST_LINE:
            lines.append(bytes(self.unfinished))
            self.unfinished.clear()
        now = time.monotonic()
        for line in lines[-_ERROR_LINES:]:
            if line.rstrip().endswith(_TRACEBACK):  # which may follow a bar on its line
                self.recent.append((now, line if line.startswith(b" ") else _TRACEBACK))
            elif _IGNORED in line or not line.startswith(b"\r"):  # a bar that closes at exit is no part of an error
                self.recent.append((now, _last_drawn(line)[:4096]))
        return [_last_drawn(line) for line in lines]

    def showing(self) -> bytes:
        return _last_drawn(bytes(self.unfinished[-4096:])).rstrip()


class Console:
    """The launcher's stdout and stderr. Any thread may write.

    On a terminal, unfinished lines (progress bars) are drawn in place below the finished ones. In a file or a pipe
    a bar becomes an ordinary line every few seconds. With a `log_dir`, each rank's lines also go to a file there.
    """

    def __init__(self, on_error: Callable[[str, OSError], None], log_dir: str | None = None) -> None:
        self._on_error = on_error
        self._log_dir = log_dir
        self._lock = threading.Lock()
        self._streams: dict[tuple[int, int], _Stream] = {}
        self._terminals = [fd for fd in (STDOUT, STDERR) if os.isatty(fd)]
        self._failed: set[int] = set()
        self._rows_drawn = 0

    @property
    def busy(self) -> bool:
        return self._lock.locked()

    def start_logs(self, ranks: Iterable[int]) -> None:
        """So that a silent rank has a file too."""
        for rank in ranks:
            self._log(_RANK_LOG.format(rank), b"")

    def write(self, rank: int, fd: int, data: bytes) -> None:
        with self._lock:
            stream = self._streams.get((rank, fd)) or self._streams.setdefault((rank, fd), _Stream())
            if fd in self._terminals:
                data = data.replace(b"\x1b[A", b"")  # moving up would overwrite another rank's line
            lines = stream.feed(data)
            due = time.monotonic() - stream.logged_at > _BAR_LOG_INTERVAL
            if fd not in self._terminals and stream.unfinished.startswith(b"\r") and due and stream.showing():
                lines.append(stream.showing())
                stream.logged_at = time.monotonic()
            if lines:
                self._log(_RANK_LOG.format(rank), b"\n".join(lines) + b"\n")
            mark = _mark(rank)
            self._show(fd, b"".join([mark + line + b"\n" for line in lines]))

    def finish(self, rank: int) -> None:
        """Ends the rank's unfinished lines."""
        for fd in STDOUT, STDERR:
            if (stream := self._streams.get((rank, fd))) and stream.unfinished.strip():
                self.write(rank, fd, b"\n")

    def last_error(self, rank: int) -> bytes:
        """The marked lines with which a rank that has just ended explained itself, if it did."""
        with self._lock:
            recent = list(self._streams.get((rank, STDERR), _Stream()).recent)
        lines = [line for at, line in recent if recent[-1][0] - at < _ERROR_AGE]
        starts = [i for i, line in enumerate(lines) if line.endswith(_TRACEBACK) or line.startswith(b"Fatal Python")]
        starts = [i for i in starts if i == 0 or _IGNORED not in lines[i - 1]]
        if starts:  # however old, as a large program is slow to exit
            lines = list(itertools.takewhile(lambda line: _IGNORED not in line, lines[starts[-1] :]))
        else:
            lines = [line for at, line in recent[-20:] if time.monotonic() - at < _ERROR_AGE]
        return b"".join(_mark(rank) + line + b"\n" for line in lines)

    def say(self, message: str, then: bytes = b"") -> None:
        """Writes a line of the launcher's own."""
        with self._lock:
            text = os.fsencode(f"paddle-dist: {message}\n") + then
            self._log("launcher.log", text)
            self._show(STDERR, text)

    def _log(self, name: str, data: bytes) -> None:
        if self._log_dir is None:
            return
        path = os.path.join(self._log_dir, name)
        try:
            # Opened each time: a job can have more ranks than we may have open files, and logs get rotated.
            os.makedirs(self._log_dir, exist_ok=True)
            with open(path, "ab") as file:
                file.write(data)
        except OSError as error:
            self._log_dir = None
            self._on_error(path, error)

    def _show(self, fd: int, lines: bytes) -> None:
        if fd not in self._terminals:
            self._write(fd, lines)
            return
        erase = b"\x1b[%dA\x1b[J" % self._rows_drawn if self._rows_drawn else b""
        rows = [
            _mark(rank) + text + b"\x1b[0m\n"
            for (rank, source), stream in sorted(self._streams.items())
            if source in self._terminals and (text := stream.showing())
        ][:8]
        self._rows_drawn = len(rows)
        # With wrapping off, each takes exactly one row however long it is.
        self._write(fd, erase + lines + (b"\x1b[?7l" + b"".join(rows) + b"\x1b[?7h" if rows else b""))

    def _write(self, fd: int, data: bytes) -> None:
        rest = memoryview(data)
        while rest and fd not in self._failed:
            try:
                rest = rest[os.write(fd, rest) :]
            except BlockingIOError:
                select.select([], [fd], [])
            except OSError as error:
                self._failed.add(fd)
                self._on_error("stdout" if fd == STDOUT else "stderr", error)


def terminal_sizes(world_size: int) -> dict[int, tuple[int, int]]:
    """The rows and columns left to a rank, for each of our streams that is a terminal."""
    sizes = {fd: os.get_terminal_size(fd) for fd in (STDOUT, STDERR) if os.isatty(fd)}
    margin = len(_mark(world_size - 1))
    return {fd: (size.lines or 24, max((size.columns or 80) - margin, 1)) for fd, size in sizes.items()}
