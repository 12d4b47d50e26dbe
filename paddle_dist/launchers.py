"""Which launcher started this process, and the place that it gave it. Only the environment is read."""

import os
from collections.abc import Sequence

VARIABLE = "PADDLE_DIST_LAUNCHER"
DEFAULT_TIMEOUT = 300.0  # Of every wait between ranks, in seconds, under any launcher or none.

# Each as an error message names it.
OURS = "paddle-dist launch"
OPEN_MPI = "Open MPI's mpiexec"
HYDRA = "MPICH's mpiexec"
SRUN_PMI2 = "srun --mpi=pmi2"
SRUN_PMIX = "srun --mpi=pmix"
SRUN_PLAIN = "srun with no --mpi"
TORCHRUN = "torchrun"
LIKE_TORCHRUN = "a launcher that sets RANK and WORLD_SIZE"
UNKNOWN = "a launcher that sets PADDLE_TRAINERS_NUM"
NONE = "no launcher"

SLURM = SRUN_PMI2, SRUN_PMIX, SRUN_PLAIN
SPEAK_PMI = OURS, HYDRA, SRUN_PMI2
SPEAK_PMIX = OPEN_MPI, SRUN_PMIX

# The variables for the rank, the size of the world, and the same two within a node.
_PADDLE = "PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM", "PADDLE_RANK_IN_NODE", "PADDLE_LOCAL_SIZE"
_TORCH = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"
_OPEN_MPI = "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"
_PMI = "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"

_FIRST_PORT = 6070
_MOST_ENDPOINTS = 2048  # Linux starts no program with a variable over 128 KiB


class Place:
    """Where a launcher has put this process. `variable` is the one that holds its rank."""

    def __init__(self, launcher: str, variable: str, rank: int, size: int, local_rank: int, local_size: int) -> None:
        self.launcher = launcher
        self.variable = variable
        self.rank, self.size = rank, max(1, size)
        self.local_rank, self.local_size = local_rank, max(1, local_size)

    @property
    def by_site(self) -> bool:
        """Whether this is one of several ranks of a launcher that we can work with, other than our own."""
        return self.size > 1 and self.launcher != OURS and self.launcher in SPEAK_PMI + SPEAK_PMIX


_ALONE = Place(NONE, "", 0, 1, 0, 1)


def place() -> Place:
    """Launchers nest, as mpiexec does in srun, and the inner one counts. So those that tend to be inside come first."""
    env = os.environ
    if chosen := env.get(VARIABLE):
        if chosen not in ("paddle-dist", "none"):
            raise ValueError(
                f"{VARIABLE}={chosen!r} must be 'none', which makes each process a world of one, or unset."
            )
        return _ALONE if chosen == "none" else _read(OURS, _PADDLE)
    if "TORCHELASTIC_RUN_ID" in env:
        return _read(TORCHRUN, _TORCH)
    if "OMPI_COMM_WORLD_SIZE" in env:
        return _read(OPEN_MPI, _OPEN_MPI)
    if "MPI_LOCALNRANKS" in env and "PMI_SIZE" in env:
        return _read(HYDRA, _PMI)
    if "PMI_PORT" in env and "PMI_ID" in env and "PMI_SIZE" not in env:
        raise _untold("PMI_PORT", "leave out mpiexec's -pmi-port")
    task = _slurm_task()
    if "PMI_SIZE" in env and ("PMI_JOBID" not in env or "SLURM_PROCID" not in env) and not _is_cray(task):
        return _read(HYDRA, _PMI)
    if task and task.size > 1:
        return task
    if "PMIX_RANK" in env and "SLURM_PROCID" not in env:
        raise _untold("PMIX_RANK", "start the script with mpiexec, srun or `paddle-dist launch`")
    if "PADDLE_TRAINERS_NUM" in env or "PADDLE_TRAINER_ID" in env:
        return _read(UNKNOWN, _PADDLE)
    if "RANK" in env and "WORLD_SIZE" in env:
        return _read(LIKE_TORCHRUN, _TORCH)
    return task or _ALONE


def place_if_known() -> Place:
    """What is wrong with the environment is left for the first call that needs a rank to raise."""
    try:
        return place()
    except (ValueError, RuntimeError):
        return _ALONE


def several_copies() -> str | None:
    """If another launcher has started this program several times, a clause that says so."""
    outer = place_if_known()
    return f"{outer.launcher} has started {outer.size} copies" if outer.size > 1 and outer.launcher != OURS else None


def _is_cray(task: Place | None) -> bool:
    """Its plugin for srun sets PMI_SIZE too, but no PMI_JOBID or PMI_FD."""
    return task is not None and "PMI_FD" not in os.environ


def _untold(variable: str, mend: str) -> RuntimeError:
    return RuntimeError(
        f"This process's launcher sets {variable} but does not tell how many ranks there are; {mend}. "
        f"To run each process alone, set {VARIABLE}=none."
    )


def _count(name: str, default: int) -> int:
    if not (text := os.environ.get(name)):
        return default
    if not text.isdecimal():
        raise ValueError(f"{name}={text!r} must be a whole number; the launcher sets it.")
    return int(text)


def _read(launcher: str, names: tuple[str, str, str, str]) -> Place:
    rank, size = _count(names[0], 0), _count(names[1], 1)
    return Place(launcher, names[0], rank, size, _count(names[2], rank), _count(names[3], size))


def _slurm_task() -> Place | None:
    """None in a batch script or an interactive shell, although Slurm calls either task 0 of SLURM_NTASKS."""
    env, rank = os.environ, _count("SLURM_PROCID", -1)
    in_step = rank > 0 or (rank == 0 and "SLURM_STEP_NUM_TASKS" in env)
    if not in_step or (rank == 0 and _typed_into_srun_shell()):
        return None
    size = _count("SLURM_STEP_NUM_TASKS", _count("SLURM_NTASKS", 1))
    launcher = SRUN_PMIX if "PMIX_RANK" in env else SRUN_PMI2 if "PMI_RANK" in env else SRUN_PLAIN
    return Place(launcher, "SLURM_PROCID", rank, size, _count("SLURM_LOCALID", rank), _tasks_on_node() or size)


def _typed_into_srun_shell() -> bool:
    if "SLURM_PTY_PORT" not in os.environ or _count("SLURM_TASK_PID", 0) == os.getpid():
        return False
    # The tasks of an srun that was typed there inherit the variable, but have no terminal.
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def _tasks_on_node() -> int | None:
    """Slurm writes 4(x2),3 for two nodes with four tasks and one with three."""
    node = _count("SLURM_NODEID", 0)
    for run in filter(None, os.environ.get("SLURM_STEP_TASKS_PER_NODE", "").split(",")):
        tasks, _, repeats = run.removesuffix(")").partition("(x")
        if (node := node - int(repeats or 1)) < 0:
            return int(tasks)
    return None


def identity(rank: int, size: int, local_rank: int, local_size: int) -> dict[str, str]:
    """The variables by which Paddle's launcher tells a rank its place."""
    values = dict(zip(_PADDLE, (rank, size, local_rank, local_size), strict=True))
    values |= {"PADDLE_GLOBAL_RANK": rank, "PADDLE_GLOBAL_SIZE": size, "PADDLE_LOCAL_RANK": local_rank}
    return {name: str(value) for name, value in (values | {"PADDLE_NNODES": -(-size // local_size)}).items()}


def endpoints(hosts: Sequence[str]) -> list[dict[str, str]]:
    """For each rank, given its host, the variables with Paddle's endpoints. They are names: nothing listens there."""
    ports: dict[str, int] = {}
    names = []
    for host in hosts:
        ports[host] = ports.get(host, _FIRST_PORT - 1) + 1
        names.append(f"{host}:{ports[host]}")
    common = {"PADDLE_MASTER": f"{hosts[0]}:{_FIRST_PORT - 1}"}
    if len(names) <= _MOST_ENDPOINTS:
        common["PADDLE_TRAINER_ENDPOINTS"] = ",".join(names)
    return [common | {"PADDLE_CURRENT_ENDPOINT": name} for name in names]
