"""Moves bytes between tensors and one file, with as few copies as there can be, and sums them on the way."""

import contextlib
import ctypes
import errno
import io
import json
import os
import secrets
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from zlib_ng.zlib_ng import crc32, crc32_combine

from paddle_dist import _core
from paddle_dist.device.places import CPU
from paddle_dist.tensor import Tensor

_PIECE = 1 << 19  # Small enough to be still in the cache when it is summed.
_BYTES_PER_THREAD = 4 << 20
_MOST_THREADS = 8
_WRITEBACK = 8 << 20
MOST_MARKS = 1 << 22


class FormatError(Exception):
    """Why a file cannot be read, as the end of a sentence that starts with its name."""


def marks_in(text: bytes | bytearray) -> int:
    """A bound on the items of a JSON text. Once parsed, each takes far more memory than the byte that it takes here."""
    return sum(map(text.count, b"[{,:"))


def parsed_json(text: bytes | bytearray) -> Any:
    if (marks := marks_in(text)) > MOST_MARKS:
        raise FormatError(f"has up to {marks} items of JSON, and no more than {MOST_MARKS} are read")
    return json.loads(text.decode())


def memory_of(tensor: Tensor) -> memoryview:
    """The bytes of a contiguous CPU tensor, which they keep alive."""
    if not (size := tensor.size * tensor.dtype.itemsize):
        return memoryview(bytearray())
    memory = (ctypes.c_char * size).from_address(_core.data_ptr(tensor))
    memory.owner = tensor  # type: ignore[attr-defined]
    return memoryview(memory).cast("B")


def copy_of(tensor: Tensor) -> memoryview:
    """The elements of any tensor, in order, in host memory of their own."""
    copy = _core.empty(tensor.shape, tensor.dtype, CPU)
    _core.read(tensor, _core.data_ptr(copy))
    return memory_of(copy)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network file systems sync no folders.
            raise
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def replacing(call: str, path: str, synced: bool = True) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` once it is whole and on disk. A crash leaves one of the two.

    Without `synced` it does not wait for the disk, and that holds for a crash of the process, not of the machine.
    """
    # With os.path, since pathlib would cost more than writing a small file does.
    folder, name = os.path.split(target := os.path.realpath(path))
    require_file_name(call, path)
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".{name[:48]}.{secrets.token_hex(4)}.tmp")
    try:
        with open(draft, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield file
            if synced:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, target)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise
    if synced:
        sync_folder(Path(folder))


def require_file_name(call: str, path: str) -> None:
    if not os.path.basename(path) or (os.path.exists(path) and not os.path.isfile(path)):
        raise ValueError(f"{call}: {path!r} is a folder or a device; give the name of a file, such as model.pdparams.")


class Sink:
    """Passes writes on to a file, and sums them."""

    def __init__(self, file: IO[bytes]) -> None:
        self.size = self.checksum = 0
        self._file, self._sent = file, 0
        self._scratch = memoryview(bytearray(_PIECE))

    def write(self, data: bytes | memoryview) -> None:
        data = memoryview(data)
        for start in range(0, len(data), _PIECE):
            # Through a copy, so that the sum is of what was written even if another thread changes the tensor.
            piece = self._scratch[: min(len(data) - start, _PIECE)]
            piece[:] = data[start : start + _PIECE]
            self.checksum = crc32(piece, self.checksum)
            self._file.write(piece)
            self.size += len(piece)
            if self.size - self._sent >= _WRITEBACK and not isinstance(self._file, io.BytesIO):
                # This starts the disk on the pages now, and leaves little for the final sync. Being dirty, they stay.
                os.posix_fadvise(self._file.fileno(), self._sent, self.size - self._sent, os.POSIX_FADV_DONTNEED)
                self._sent = self.size


class Span(NamedTuple):
    """Bytes of a file that have not been read."""

    start: int
    size: int


class Source:
    """Reads spans of a file straight to where they belong, on several threads."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        start = file.tell()
        self.size = file.seek(0, os.SEEK_END)
        file.seek(start)
        self._whole = memoryview(file.getvalue()) if isinstance(file, io.BytesIO) else None
        self._wanted: list[tuple[int, memoryview]] = []
        self._sums: dict[int, tuple[int, int]] = {}  # By where a piece that was read starts: its size and checksum.

    def span(self, size: int) -> Span:
        """Steps over the next bytes."""
        start = self.file.tell()
        if size > self.size - start:
            raise FormatError(f"is damaged or cut short: it declares {size} bytes where it has {self.size - start}")
        self.file.seek(start + size)
        return Span(start, size)

    def read(self, span: Span) -> bytearray:
        self.read_into(span.start, memoryview(data := bytearray(span.size)))
        return data

    def want(self, span: Span, memory: memoryview) -> None:
        """The memory has the span's bytes after the next `fetch`."""
        self._wanted += [(span.start + at, memory[at : at + _PIECE]) for at in range(0, span.size, _PIECE)]

    def fetch(self) -> None:
        wanted, self._wanted = self._wanted, []
        enough = sum(len(memory) for _, memory in wanted) // _BYTES_PER_THREAD
        count = max(min(enough, _core.cpu_threads(), _MOST_THREADS), 1)
        errors: list[Exception] = []

        def work(share: int) -> None:
            # Each takes one stretch: threads that met in a huge page would both clear it.
            try:
                for start, memory in wanted[len(wanted) * share // count : len(wanted) * (share + 1) // count]:
                    self.read_into(start, memory)
                    self._sums[start] = len(memory), crc32(memory)
            except Exception as error:
                errors.append(error)

        helpers = [threading.Thread(target=work, args=(share,)) for share in range(1, count)]
        for helper in helpers:
            helper.start()
        try:
            work(0)
        finally:
            for helper in helpers:
                helper.join()
        if errors:
            raise errors[0]

    def checksum(self, start: int, end: int) -> int:
        """The CRC-32 of a stretch. Only what has not been fetched is read for it."""
        total = 0
        for at, (size, checksum) in [*sorted(self._sums.items()), (end, (0, 0))]:
            if start <= at and at + size <= end:
                for gap in range(start, at, _PIECE):
                    total = crc32(self.read(Span(gap, min(at - gap, _PIECE))), total)
                total, start = crc32_combine(total, checksum, size), at + size
        return total

    def sum_of(self, span: Span) -> int:
        """The CRC-32 of a span that has been fetched."""
        total = 0
        for at in range(span.start, span.start + span.size, _PIECE):
            size, checksum = self._sums[at]
            total = crc32_combine(total, checksum, size)
        return total

    def read_into(self, start: int, memory: memoryview) -> None:
        if self._whole is not None:
            memory[:] = self._whole[start : start + len(memory)]
            return
        while memory:
            if not (count := os.preadv(self.file.fileno(), [memory], start)):
                raise FormatError("was cut short while it was being read")
            start, memory = start + count, memory[count:]


def fetched_tensor(source: Source, span: Span, shape: tuple[int, ...], label: str, device: int) -> Tensor:
    """A tensor with a span's bytes. On the CPU they arrive at the next `fetch`."""
    tensor = _core.empty(shape, label, CPU)
    source.want(span, memory_of(tensor))
    if device == CPU:
        return tensor
    source.fetch()
    return _core.transfer(tensor, device)
