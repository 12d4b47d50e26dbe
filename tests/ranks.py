"""Runs test code on real ranks, started by the real launcher.

The function is one of a test module, or a partial of one. Its arguments and its result are pickled. It starts
with seed 0, on the kind of device that is the test's default.
"""

import atexit
import gc
import importlib.util
import io
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path

import paddle_dist as paddle
from paddle_dist.distributed import mesh

TESTS = Path(__file__).resolve().parent
DEADLINE = 100
# On a GPU each rank holds a context, so jobs that are kept for reuse are few.
JOBS_KEPT, JOBS_KEPT_WITH_A_GPU = 8, 4
SECONDS_KEPT = 60  # An idle rank still wakes 50 times a second.


def on_ranks(count, function, *args, env=None, nodes=1, **kwargs):
    """Returns what `function(*args, **kwargs)` returns on each of `count` ranks, or fails with a rank's traceback.

    The job is kept for the next call, so leave the world group usable: make a new group for calls that are to fail.
    `nodes` makes the ranks take each other for that many nodes, which talk over MPI.
    """
    key = count, nodes, tuple(sorted((env or {}).items()))
    job = _jobs.pop(key, None) or _Job(count, nodes, env)
    try:
        results = job.run(partial(function, *args, **kwargs))
    except BaseException:
        job.stop()
        raise
    _jobs[key], job.used = job, time.monotonic()
    if len(_jobs) > (JOBS_KEPT_WITH_A_GPU if paddle.is_compiled_with_cuda() else JOBS_KEPT):
        _jobs.pop(next(iter(_jobs))).stop()
    return results


def stop_unused_jobs():
    for key in [key for key, job in _jobs.items() if time.monotonic() - job.used > SECONDS_KEPT]:
        _jobs.pop(key).stop()


def run_job(count, function, *args, env=None, nodes=1, timeout=60, wrapper=(), **kwargs):
    """Runs `function` as the whole script of a new job. Returns the launcher's status and all of its output."""
    with tempfile.NamedTemporaryFile() as task:
        task.write(_pack(partial(function, *args, **kwargs)))
        task.flush()
        done = subprocess.run(
            [*wrapper, *_command(count, nodes, timeout, "run", task.name)],
            env=os.environ | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=DEADLINE,
        )
    return done.returncode, done.stdout


def _command(count, nodes, timeout, *words):
    launch = [sys.executable, "-m", "paddle_dist.cli", "launch", "--nproc", str(count), "--timeout", str(timeout)]
    return [*launch, __file__, str(count // nodes), *words]


class _Job:
    def __init__(self, count, nodes, env):
        self.log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.ranks = {}
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as door:
            door.bind(f"{folder}/door")
            door.listen(count)
            command = _command(count, nodes, 60, "serve", f"{folder}/door")
            self.launcher = subprocess.Popen(command, env=os.environ | (env or {}), stdout=self.log, stderr=self.log)
            while len(self.ranks) < count:
                if wait([door], 0.1):
                    connection = Connection(door.accept()[0].detach())
                    self.ranks[connection] = connection.recv()
                assert self.launcher.poll() is None, f"The job did not start:\n{self.output()}"

    def run(self, task):
        for connection in self.ranks:
            connection.send_bytes(_pack(task))
        results, deadline = {}, time.monotonic() + DEADLINE
        while waiting := [connection for connection, rank in self.ranks.items() if rank not in results]:
            ready = wait(waiting, deadline - time.monotonic())
            assert ready, f"Ranks {[self.ranks[connection] for connection in waiting]} hang:\n{self.output()}"
            for connection in ready:
                rank = self.ranks[connection]
                try:
                    failure, results[rank] = connection.recv()
                except (EOFError, ConnectionError):
                    self.launcher.wait(10)
                    failure = "Its process has ended."
                assert not failure, f"Rank {rank} failed.\n{failure}\n{self.output()}"
        return [results[rank] for rank in sorted(results)]

    def output(self):
        self.log.seek(0)
        return self.log.read()[-8000:]

    def stop(self):
        self.launcher.send_signal(signal.SIGTERM)
        self.launcher.wait()
        for connection in self.ranks:
            connection.close()
        self.log.close()


_jobs = {}


@atexit.register
def _stop_jobs():
    while _jobs:
        _jobs.popitem()[1].stop()


def _pack(task):
    """Test modules have names that only pytest can import, so their paths go along."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    tests = {name: file for name, file in files.items() if "." in name and str(file).startswith(f"{TESTS}/")}
    return pickle.dumps((tests, paddle.get_device().partition(":")[0], pickle.dumps(task)))


def _unpack(packed):
    tests, device, task = pickle.loads(packed)
    paddle.set_device(device)
    paddle.seed(0)
    mesh.deactivate()
    paddle._core.set_least_compiled(0)  # As in conftest.py.

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            if module not in tests:
                return super().find_class(module, name)
            if module not in sys.modules:
                spec = importlib.util.spec_from_file_location(module, tests[module])
                sys.modules[module] = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(sys.modules[module])
            return getattr(sys.modules[module], name)

    return Unpickler(io.BytesIO(task)).load()


def _serve(address, rank):
    door = socket.socket(socket.AF_UNIX)
    door.connect(address)
    connection = Connection(door.detach())
    connection.send(rank)
    while True:
        packed = connection.recv_bytes()
        try:
            with warnings.catch_warnings():  # The job is reused, and a test may set filters.
                connection.send((None, _unpack(packed)()))
        except BaseException:  # pytest's own failures are no Exceptions
            connection.send((traceback.format_exc(), None))


def _main(ranks_in_node, mode, path):
    rank = int(os.environ["PADDLE_TRAINER_ID"])
    os.environ["PADDLE_RANK_IN_NODE"] = str(rank % int(ranks_in_node))
    task = partial(_serve, path, rank) if mode == "serve" else _unpack(Path(path).read_bytes())
    gc.freeze()  # Searching the modules for garbage would take a fifth of a short job's time.
    task()


if __name__ == "__main__":
    _main(*sys.argv[1:])
