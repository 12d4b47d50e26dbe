"""What the launcher has told this process. Reading it starts nothing."""

import math
import os

DEFAULT_TIMEOUT = 300.0

# Ours first; then those of MPICH's and Open MPI's mpiexec.
_RANK = ("PADDLE_TRAINER_ID", "PMI_RANK", "OMPI_COMM_WORLD_RANK")
_SIZE = ("PADDLE_TRAINERS_NUM", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_LOCAL_RANK = ("PADDLE_RANK_IN_NODE", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK")

_data_share: tuple[int, int] | None = None


def _count(names: tuple[str, ...], default: int) -> int:
    for name in names:
        if text := os.environ.get(name):
            if not text.isdecimal():
                raise ValueError(f"{name}={text!r} must be a whole number; `paddle-dist launch` sets it.")
            return int(text)
    return default


def rank() -> int:
    return _count(_RANK, 0)


def size() -> int:
    return max(1, _count(_SIZE, 1))


def data_share() -> tuple[int, int]:
    """Which share of each batch is this rank's, and how many shares there are. A mesh gives several ranks the same."""
    return _data_share or (rank(), size())


def set_data_share(share: tuple[int, int] | None) -> None:
    global _data_share
    _data_share = share


def local_rank() -> int:
    """This rank's place among those of its node."""
    return _count(_LOCAL_RANK, rank())


def checked_timeout(what: str, value: str | float) -> float:
    try:
        seconds = float(value)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise ValueError(f"{what}={value!r} must be a number of seconds above 0.")
    return min(seconds, 1e9)  # "inf" must still fit a clock


def timeout() -> float:
    """The deadline of every wait, in seconds."""
    return checked_timeout("PADDLE_DIST_TIMEOUT", os.environ.get("PADDLE_DIST_TIMEOUT") or DEFAULT_TIMEOUT)


def uses_shared_memory() -> bool:
    transport = os.environ.get("PADDLE_DIST_TRANSPORT") or "auto"
    if transport not in ("auto", "mpi"):
        raise ValueError(f"PADDLE_DIST_TRANSPORT={transport!r} must be 'auto' (shared memory within a node) or 'mpi'.")
    return transport == "auto"
