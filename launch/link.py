"""The supervisor's connection to a node."""

import contextlib
import pickle
import socket
from collections.abc import Iterator
from typing import Protocol

from paddle_dist.launch.messages import Command, Event, Start, receive
from paddle_dist.launch.processes import start_helper


class Link(Protocol):
    name: str

    def send(self, command: Command) -> None:
        """Never waits for the node, and never fails: a lost node shows in `events`."""

    def events(self) -> Iterator[Event]:
        """Ends when the node's last process has gone, or the node is lost."""


class LocalLink:
    """A node process on this machine."""

    name = "this machine"

    def __init__(self, env: dict[str, str] | None = None) -> None:
        self._process, self._socket = start_helper("node", python_flags="-PS", env=env)

    def send(self, command: Start | bytes | Command) -> None:
        with contextlib.suppress(ConnectionError):
            self._socket.sendall(pickle.dumps(command))

    def events(self) -> Iterator[Event]:
        with self._socket.makefile("rb") as stream:
            yield from receive(stream)
        self._process.wait()

    def close(self) -> None:
        """Makes the node kill whatever still runs."""
        self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
