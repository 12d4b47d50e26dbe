"""What the supervisor and a node say to each other."""

import contextlib
import pickle
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

STDOUT, STDERR = 1, 2


class Start(NamedTuple):
    """The first message to a node: which ranks to run, and how."""

    script: str
    args: list[str]
    folder: str | None  # to run in; None for a copy, whose archive is the next message
    nodes: int
    defaults: dict[str, str]  # variables that yield to the node's own
    environments: dict[int, dict[str, str]]  # by rank: variables that do not
    terminals: dict[int, tuple[int, int]]  # rows and columns, for each stream that ends on a terminal


class Release(NamedTuple):
    """Every rank has reached MPI's barrier, and these are the values that they published."""

    values: dict[str, str]


class Stop(NamedTuple):
    """Send the ranks this signal, and kill what is left after `grace` seconds."""

    signal: int
    grace: float


class Output(NamedTuple):
    rank: int
    stream: int
    data: bytes


class Arrived(NamedTuple):
    """A rank waits in MPI's barrier, having published these values."""

    rank: int
    values: dict[str, str]


class Exited(NamedTuple):
    """A rank has ended, and all it wrote has been sent. A negative status is a signal."""

    rank: int
    status: int


class Broken(NamedTuple):
    """The node cannot go on."""

    reason: str


class Kept(NamedTuple):
    """The ranks wrote these files in the node's copy of the working folder, so the copy stays."""

    folder: str
    files: list[str]


Command = Release | Stop
Event = Output | Arrived | Exited | Broken | Kept


def receive(stream: BinaryIO) -> Iterator[Any]:
    """The messages on a private socket, until the other side closes it or dies in mid-message."""
    with contextlib.suppress(EOFError, ConnectionError, pickle.UnpicklingError):
        while True:
            yield pickle.load(stream)
