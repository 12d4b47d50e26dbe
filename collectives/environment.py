"""What the launcher has told this process. Reading it starts nothing."""

import math
import os

from paddle_dist import launchers

_data_share: tuple[int, int] | None = None


def rank() -> int:
    return launchers.place().rank


def size() -> int:
    return launchers.place().size


def data_share() -> tuple[int, int]:
    """Which share of each batch is this rank's, and how many shares there are. A mesh gives several ranks the same."""
    return _data_share or (rank(), size())


def set_data_share(share: tuple[int, int] | None) -> None:
    global _data_share
    _data_share = share


def local_rank() -> int:
    """This rank's place among those of its node."""
    return launchers.place().local_rank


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
    return checked_timeout("PADDLE_DIST_TIMEOUT", os.environ.get("PADDLE_DIST_TIMEOUT") or launchers.DEFAULT_TIMEOUT)


def uses_shared_memory() -> bool:
    transport = os.environ.get("PADDLE_DIST_TRANSPORT") or "auto"
    if transport not in ("auto", "mpi"):
        raise ValueError(f"PADDLE_DIST_TRANSPORT={transport!r} must be 'auto' (shared memory within a node) or 'mpi'.")
    return transport == "auto"
