"""One node's share of PMI-1, the line protocol through which MPICH's ranks find each other.

A rank publishes its addresses with `put`, waits in a barrier, and reads the others' with `get`. Values travel with
the barrier, so every `get` is answered on the node.
"""

import contextlib
import os
import socket
from collections.abc import Iterator

from paddle_dist.launch.messages import Arrived, Broken, Event, Exited

_FIXED_REPLIES = {
    "init": "response_to_init rc=0 pmi_version=1 pmi_subversion=1",
    "get_maxes": "maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024",
    "get_appnum": "appnum rc=0 appnum=0",
    "get_universe_size": "universe_size rc=0 size=-1",
    "finalize": "finalize_ack rc=0",
}


class PmiServer:
    def __init__(self, nodes: int, ranks_per_node: int) -> None:
        self._values = {"PMI_process_mapping": f"(vector,(0,{nodes},{ranks_per_node}))"}
        # MPICH names its shared memory after this, so it differs between jobs, and between nodes on one machine.
        self._name = f"paddle_dist_{os.urandom(8).hex()}"
        self._unpublished: dict[str, str] = {}
        self._sockets: dict[int, socket.socket] = {}
        self._unread: dict[int, bytes] = {}

    def connect(self, rank: int) -> tuple[socket.socket, socket.socket]:
        """Returns the server's end and the rank's end of a new connection."""
        ours, theirs = socket.socketpair()
        self._sockets[rank], self._unread[rank] = ours, b""
        return ours, theirs

    def serve(self, rank: int, data: bytes) -> Iterator[Event]:
        """Answers what a rank sent, and yields what the supervisor must know of it."""
        *lines, self._unread[rank] = (self._unread[rank] + data).split(b"\n")
        for line in lines:
            fields = dict(word.partition("=")[::2] for word in line.decode("latin-1").split())
            match fields:
                case {"cmd": command} if command in _FIXED_REPLIES:
                    self._reply(rank, _FIXED_REPLIES[command])
                case {"cmd": "get_my_kvsname"}:
                    self._reply(rank, f"my_kvsname rc=0 kvsname={self._name}")
                case {"cmd": "put", "key": key, "value": value}:
                    self._values[key] = self._unpublished[key] = value
                    self._reply(rank, "put_result rc=0")
                case {"cmd": "get", "key": key} if key in self._values:
                    self._reply(rank, f"get_result rc=0 value={self._values[key]}")
                case {"cmd": "get"}:
                    self._reply(rank, "get_result rc=1")
                case {"cmd": "barrier_in"}:
                    values, self._unpublished = self._unpublished, {}
                    yield Arrived(rank, values)
                case {"cmd": "abort", "exitcode": code}:
                    yield Exited(rank, int(code) % 256 or 1)
                case _:
                    yield Broken(f"rank {rank} asked for an MPI service that the launcher lacks: {line[:80]!r}")
                    return

    def release(self, values: dict[str, str]) -> None:
        self._values.update(values)
        for rank in self._sockets:
            self._reply(rank, "barrier_out")

    def remove_shared_memory(self) -> None:
        """Only MPI_Finalize does this, so each failed job would leak. MPICH's names hold the FNV-1a hash of ours."""
        digest = 0x811C9DC5
        for byte in self._name.encode():
            digest = (digest ^ byte) * 0x01000193 % 2**32
        with contextlib.suppress(FileNotFoundError):
            for name in os.listdir("/dev/shm"):
                if name.startswith((f"mpich_shm_{digest:x}_", f"mpich_vci_{digest:x}_")):
                    os.unlink(f"/dev/shm/{name}")

    def _reply(self, rank: int, reply: str) -> None:
        with contextlib.suppress(ConnectionError):  # a rank that has gone is reported when it is reaped
            self._sockets[rank].sendall(f"cmd={reply}\n".encode("latin-1"))
