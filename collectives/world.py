"""Finds the other ranks. MPI introduces them; those that share a node then map each other's memory."""

import contextlib
import functools
import os
import re
import sys
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from paddle_dist._core import comm
from paddle_dist.collectives import departure, environment
from paddle_dist.collectives.communicator import Communicator

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class _Card(NamedTuple):
    """What a rank tells the others about itself."""

    machine: str
    first_on_node: int
    cores: set[int]


@functools.cache
def world() -> Communicator:
    """The group of all ranks. The first call waits for them all; a world of one needs no MPI."""
    size, timeout = environment.size(), environment.timeout()
    comm.set_package_folder(os.path.dirname(os.path.dirname(__file__)) + os.sep)
    engine, rank = (comm.Engine(), 0) if size == 1 else _connect(size, timeout)
    return Communicator(engine, 0, range(size), rank, "world", timeout, "")


def _connect(size: int, timeout: float) -> tuple[comm.Engine, int]:
    rank, shares_memory = environment.rank(), environment.uses_shared_memory()
    # MPI cannot be interrupted here, nor asked who is missing. The launcher can see that, and says.
    alarm = comm.Alarm(
        timeout,
        f"init_parallel_env timed out after {timeout:g} s on rank {rank}: not all of the {size} ranks have called it.",
        1,
    )
    try:
        started_by_user = "mpi4py.MPI" in sys.modules
        mpi, handles = _start_mpi(rank, size)
        with open("/proc/sys/kernel/random/boot_id") as file:
            me = _Card(file.read(), rank - environment.local_rank(), os.sched_getaffinity(0))
        cards: list[_Card] = mpi.allgather(me)
        on_machine = [card for card in cards if card.machine == me.machine]
        crowded = len(on_machine) > len(set().union(*(card.cores for card in on_machine)))
        on_node = [other for other, card in enumerate(cards) if card[:2] == me[:2]]
        # Memory for rings grows with the square of a node's ranks.
        chunk = 64 << 10 if max(Counter(card[:2] for card in cards).values()) <= 16 else 16 << 10
        mailbox, neighbours = _meet_neighbours(mpi, on_node, chunk, shares_memory)
        _unlink_mpich_memory()
        engine = comm.Engine(rank, size, chunk, crowded, on_node[0], mailbox, neighbours, handles)
    finally:
        del alarm
    departure.arrange(engine, handles, mpi4py_finalizes=started_by_user and _mpi4py_finalizes())
    return engine, rank


def _mpi4py_finalizes() -> bool:
    import mpi4py

    return bool(mpi4py.rc.initialize if mpi4py.rc.finalize is None else mpi4py.rc.finalize)


def _start_mpi(rank: int, size: int) -> tuple["Intracomm", comm.MpiHandles]:
    import mpi4py

    if "mpi4py.MPI" not in sys.modules:
        mpi4py.rc.finalize = False  # it would wait for the others even after a failure, and in forked children
        # UCX puts 4 MB for each rank in /dev/shm, and crashes if a container's is full. It can do without.
        os.environ.setdefault("UCX_POSIX_SHM_MIN_SIZE", "1G")
    from mpi4py import MPI

    found = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
    if found != (rank, size):
        raise RuntimeError(
            f"init_parallel_env: the environment says that this is rank {rank} of {size}, but MPI says rank {found[0]} "
            f"of {found[1]}. Start the script with `paddle-dist launch --nproc {size}`."
        )
    if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        raise RuntimeError("init_parallel_env: MPI was started for one thread; leave mpi4py.rc.thread_level alone.")
    mpi = MPI.COMM_WORLD.Dup()
    handle_size = MPI._sizeof(MPI.Comm)
    return mpi, comm.MpiHandles(MPI.__file__, handle_size, mpi.handle, MPI.BYTE.handle, MPI.ANY_SOURCE)


def _unlink_mpich_memory() -> None:
    """MPICH would remove these names only in MPI_Finalize, which a killed job never reaches."""
    with open("/proc/self/maps", "rb") as maps:
        for path in re.findall(rb" (/dev/shm/mpich_\w+)\n", maps.read()):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)


def _meet_neighbours(
    mpi: "Intracomm", on_node: list[int], chunk: int, wanted: bool
) -> tuple[comm.Mailbox, dict[int, comm.Mailbox]]:
    slots, token = on_node[-1] - on_node[0] + 1, int.from_bytes(os.urandom(8))
    own = comm.Mailbox(slots, chunk, token)
    addresses = mpi.allgather((own.path(), token))
    opened = {}
    for other in on_node:
        if wanted and other != mpi.rank:
            # Ranks in different containers cannot open each other's memory. MPI serves them.
            with contextlib.suppress(RuntimeError):
                path, token = addresses[other]
                opened[other] = comm.Mailbox(path, slots, chunk, token)
    reached_by = mpi.allgather(list(opened))
    return own, {other: mailbox for other, mailbox in opened.items() if mpi.rank in reached_by[other]}
