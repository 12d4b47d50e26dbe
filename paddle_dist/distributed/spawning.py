"""Starting a job's ranks from Python, with the launcher's own machinery."""

import atexit
import contextlib
import multiprocessing.spawn
import os
import pickle
import threading
from collections.abc import Callable, Iterable
from typing import IO, Any

from paddle_dist import device
from paddle_dist.collectives import environment
from paddle_dist.device import watching
from paddle_dist.launch import spawned
from paddle_dist.launch.hardware import usable_cores
from paddle_dist.launch.job import Job, LaunchError
from paddle_dist.launch.link import LocalLink
from paddle_dist.launch.placement import Host, local_gpus, place
from paddle_dist.launch.supervisor import Supervisor
from paddle_dist.memory_files import memory_file

_CHOICES = {"start_method": ("spawn",), "backend": ("auto", "gloo", "mpi", "nccl")}


class SpawnedJob:
    """The ranks that spawn started. They end when this process does, however it ends."""

    def __init__(self, job: Job, task: IO[bytes], daemon: bool) -> None:
        (plan,) = place(job, job.script, [Host.here(local_gpus(job))], os.getcwd())
        self._task, self._link, self._done = task, LocalLink(), threading.Event()
        self._link.send(plan)
        self._supervisor = Supervisor([self._link], len(plan.environments), job.timeout)
        self._at_exit = self.terminate if daemon else self.join
        atexit.register(self._at_exit)
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        try:
            with self._task, contextlib.closing(self._link):
                self._supervisor.watch()
        finally:
            self._done.set()

    def join(self, timeout: float | None = None) -> bool:
        """Waits for the ranks, and tells whether they have ended. If one failed, raises with that rank's error."""
        try:
            if not self._done.wait(timeout):
                return False
        except BaseException:  # Such as Ctrl-C.
            self.terminate()
            raise
        atexit.unregister(self._at_exit)
        if failure := self._supervisor.verdict:
            raise RuntimeError(f"spawn: {failure.message}\n{failure.error.decode(errors='replace')}".rstrip())
        return True

    def terminate(self) -> None:
        """Ends the ranks, and returns once they have gone."""
        atexit.unregister(self._at_exit)
        self._supervisor.interrupt()
        self._done.wait()


def spawn(
    func: Callable[..., object],
    args: Iterable[Any] = (),
    nprocs: int = -1,
    join: bool = True,
    daemon: bool = False,
    **options: Any,
) -> SpawnedJob:
    """Calls `func(*args)` on `nprocs` new ranks on this machine: by default one for each GPU, or else for each core.

    Both are pickled, and the ranks import the main module, so call this under `if __name__ == "__main__":`. Without
    `join`, this process waits for the ranks when it exits, or with `daemon` ends them. Options: `gpus` ("0,1" or a
    list), `backend` ("gloo" and "mpi" keep to the CPU), and `timeout`, the deadline of every wait in seconds.
    """
    if watching.watcher:
        watching.watcher.give_up("the script starts ranks of its own with spawn; let it call that function itself")
    if os.environ.get(spawned.IMPORTING):
        raise RuntimeError('spawn: each rank imports the script, so call spawn under `if __name__ == "__main__":`.')
    if unknown := sorted(options.keys() - {"gpus", "timeout", *_CHOICES}):
        raise ValueError(f"spawn: the options {unknown} are not supported; there are gpus, timeout and backend.")
    for name, choices in _CHOICES.items():
        if options.get(name) not in (None, *choices):
            raise ValueError(f"spawn: {name}={options[name]!r} is not supported; use one of {choices}.")
    if nprocs != -1 and not (isinstance(nprocs, int) and nprocs >= 1):
        raise ValueError(f"spawn: nprocs={nprocs!r} must be 1 or more, or -1 for the default.")
    gpus = _gpus(options.get("gpus"), options.get("backend"))
    count = nprocs if nprocs > 0 else usable_cores() if gpus == [] else None
    with contextlib.ExitStack() as on_failure:
        # A file with no name, so that nothing is left behind even if this process is killed.
        task = on_failure.enter_context(open(memory_file("spawn"), "wb"))
        _write_task(task, func, tuple(args))
        try:
            timeout = environment.checked_timeout("spawn: timeout", options.get("timeout", environment.timeout()))
            job = Job(spawned.__file__, [f"/proc/{os.getpid()}/fd/{task.fileno()}"], count, gpus=gpus, timeout=timeout)
            started = SpawnedJob(job, task, daemon)
        except LaunchError as error:
            raise ValueError(f"spawn: {error}") from None
        on_failure.pop_all()
    if join:
        started.join()
    return started


def _gpus(given: str | Iterable[int] | None, backend: str | None) -> list[int] | None:
    """None stands for all of them."""
    if backend == "nccl" and not device.is_compiled_with_cuda():
        raise ValueError("spawn: backend='nccl' needs a GPU, and there is none; leave it out.")
    if given is None:
        return None if backend == "nccl" or (backend in (None, "auto") and device.current() >= 0) else []
    if backend in ("gloo", "mpi"):
        raise ValueError(f"spawn: backend={backend!r} keeps to the CPU, so it cannot go with gpus={given!r}.")
    try:
        return [int(index) for index in (given.split(",") if isinstance(given, str) else given)]
    except (TypeError, ValueError):
        raise ValueError(f"spawn: gpus={given!r} must list indices, such as '0,1'.") from None


def _write_task(file: IO[bytes], func: Callable[..., object], args: tuple[Any, ...]) -> None:
    setting = multiprocessing.spawn.get_preparation_data("rank")
    del setting["authkey"]
    if not callable(func):
        raise TypeError(f"spawn: func is of type {type(func).__name__}; pass the function itself.")
    if getattr(func, "__module__", None) == "__main__" and not any(key.startswith("init_main") for key in setting):
        raise ValueError("spawn: the ranks cannot import a function that was typed in; put it in a file.")
    pickle.dump(setting, file)
    try:
        pickle.dump((func, args), file)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(f"spawn: func must be at the top level of a module, and args must pickle: {error}") from error
    file.flush()
