"""The header that gives a saved pickle a format version, a length and a checksum.

It is itself pickle code, which pushes a string and pops it again, so Paddle reads straight past it.
"""

import re
import zlib
from collections.abc import Callable
from typing import IO

VERSION = 1
_START = b"\x80\x02X\x40\x00\x00\x00paddle_dist format "
_FIELDS = re.compile(rb"(\d{4}) bytes (\d{19}) crc32 ([0-9a-f]{8})0")
_CHUNK = 1 << 20


class FormatError(Exception):
    """Why a file cannot be read, as the end of a sentence that starts with its name."""


def _header(size: int, checksum: int) -> bytes:
    return _START + b"%04d bytes %019d crc32 %08x0" % (VERSION, size, checksum)


class Tally:
    """Passes writes on to a file, and sums them."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.size, self.checksum = file, 0, 0

    def write(self, data: bytes) -> None:
        self.file.write(data)
        self.size += len(data)
        self.checksum = zlib.crc32(data, self.checksum)


def write(file: IO[bytes], body: Callable[[Tally], None]) -> None:
    start = file.tell()
    file.write(_header(0, 0))
    body(tally := Tally(file))
    end = file.tell()
    file.seek(start)
    file.write(_header(tally.size, tally.checksum))
    file.seek(end)


def verify(file: IO[bytes]) -> bool:
    """Leaves the file at the start of its pickle, and tells whether it had a header, and so has been checked."""
    start = file.tell()
    header = file.read(len(_header(0, 0)))
    if not header.startswith(_START):
        file.seek(start)
        return False
    version = header[len(_START) :][:4]
    if version.isdigit() and int(version) > VERSION:
        raise FormatError(f"is in format {int(version)}, and this release reads up to {VERSION}; upgrade paddle_dist")
    if not (fields := _FIELDS.fullmatch(header, len(_START))):
        raise FormatError("is damaged: its header is cut short or garbled")
    size, seen, checksum = int(fields[2]), 0, 0
    while chunk := file.read(min(size - seen, _CHUNK)):
        seen += len(chunk)
        checksum = zlib.crc32(chunk, checksum)
    if seen < size:
        raise FormatError(f"is cut short: it has {seen} of its {size} bytes of data")
    if checksum != int(fields[3], 16):
        raise FormatError("is damaged: its data does not match its checksum")
    file.seek(start + len(header))
    return True
