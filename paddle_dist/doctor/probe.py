"""Gathers one node's facts. It is sent as text and needs only Python, since paddle-dist may be what is missing.

Each check runs in a process of its own, so one that crashes or hangs costs only its own answer.
"""

import contextlib
import ctypes
import glob
import importlib.metadata
import json
import os
import platform
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

Facts = dict[str, Any]

# The only variables whose values are reported.
_SETTINGS = "MPI4PY_LIBMPI", "MPI4PY_MPIABI", "UCX_NET_DEVICES", "UCX_TLS", "NCCL_SOCKET_IFNAME", "CUDA_VISIBLE_DEVICES"
_SECRET_NAME = re.compile("TOKEN|SECRET|PASSW|CREDENTIAL|KEY|COOKIE", re.IGNORECASE)
_MARK = "answer "


class Ended(NamedTuple):
    status: int | None  # None if the deadline passed
    stdout: str
    stderr: str


def without_secrets(text: str, env: Mapping[str, str]) -> str:
    """For what other programs have printed, which may quote the environment or an address with a password."""
    for name, value in sorted(env.items(), key=lambda item: -len(item[1])):
        if len(value) >= 6 and _SECRET_NAME.search(name):
            text = text.replace(value, f"<{name}>")
    return re.sub(r"[^\s/@:]+:[^\s/@]+@", "<password>@", text)


def run(command: Sequence[str], seconds: float, env: Mapping[str, str] | None = None, cwd: str | None = None) -> Ended:
    """Returns by the deadline even if the process cannot be killed, as one stuck in a driver or a mount cannot."""
    create = ctypes.CDLL(None).memfd_create  # As in memory_files.py. The flag closes them in other checks' processes.
    with open(create(b"out", 1), "w+b") as stdout, open(create(b"err", 1), "w+b") as stderr:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=env, cwd=cwd)
        status = None
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = process.wait(seconds)
        finally:
            process.kill()
        stdout.seek(0)
        stderr.seek(0)
        return Ended(status, stdout.read().decode(errors="replace"), stderr.read().decode(errors="replace"))


def command(source: str, request: Facts) -> list[str]:
    """Python's arguments for `main`."""
    return ["-Pc", "import sys; exec(sys.argv[1]); main()", source, json.dumps(request)]


def answer(value: object) -> None:
    print(f"\n{_MARK}{json.dumps(value)}", file=sys.__stdout__, flush=True)


def answers(output: str) -> list[Any]:
    """Libraries print too, and the launcher marks each rank's lines."""
    return [json.loads(text) for text in re.findall(rf"^(?:\[rank \d+\] )?{_MARK}(\{{.*\}})$", output, re.MULTILINE)]


def failure(ended: Ended, seconds: float) -> str:
    if ended.status is None:
        return f"no answer in {seconds:g} s"
    if ended.status < 0:
        return f"crashed: {signal.strsignal(-ended.status)}"
    return ended.stderr.strip().rpartition("\n")[2] or f"exit status {ended.status}"


def _installed(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _limit(kind: int) -> int | None:
    soft = resource.getrlimit(kind)[0]
    return None if soft == resource.RLIM_INFINITY else soft


def system(_: Facts) -> Facts:
    return {
        "python": platform.python_version(),
        "executable": sys.executable,
        "ray": _installed("ray"),
        "cores": len(os.sched_getaffinity(0)),
        "memory": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "shm_free": shutil.disk_usage("/dev/shm").free if os.access("/dev/shm", os.W_OK) else 0,
        "temp": tempfile.gettempdir(),
        "temp_free": shutil.disk_usage(tempfile.gettempdir()).free,
        "open_files": _limit(resource.RLIMIT_NOFILE),
        "locked_memory": _limit(resource.RLIMIT_MEMLOCK),
        "infiniband": sorted(map(os.path.basename, glob.glob("/sys/class/infiniband/*"))),
        "settings": {name: os.environ[name] for name in _SETTINGS if name in os.environ},
    }


def network(_: Facts) -> Facts:
    import psutil  # Ray brings it too

    states = psutil.net_if_stats()
    return {
        "interfaces": {
            name: {"addresses": [each.address for each in known], "mtu": states[name].mtu, "speed": states[name].speed}
            for name, known in psutil.net_if_addrs().items()
            if name in states and states[name].isup
        }
    }


def package(_: Facts) -> Facts:
    import paddle_dist as paddle

    square = paddle.to_tensor([[1.0, 2.0], [3.0, 4.0]], place="cpu")
    if (product := (square @ square).tolist()) != [[7, 10], [15, 22]]:
        raise ArithmeticError(f"[[1, 2], [3, 4]] squared gave {product}")
    return build()


def build() -> Facts:
    from paddle_dist import version

    return {"version": version.full_version, "commit": version.commit}


def mpi(_: Facts) -> Facts:
    import mpi4py

    mpi4py.rc.initialize = False
    from mpi4py import MPI

    name, version = MPI.get_vendor()
    return {"vendor": name, "version": ".".join(map(str, version))}


def gpus(_: Facts) -> Facts:
    found: Facts = {"device_files": len(glob.glob("/dev/nvidia[0-9]*")), "names": []}
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return found
    number, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    if (code := driver.cuInit(0)) == 100:  # CUDA_ERROR_NO_DEVICE
        return found
    if code or (code := driver.cuDriverGetVersion(ctypes.byref(number))):
        raise RuntimeError(f"the driver does not start: CUDA error {code}")
    found["supports_cuda"] = f"{number.value // 1000}.{number.value % 1000 // 10}"
    with contextlib.suppress(OSError):
        found["driver"] = Path("/sys/module/nvidia/version").read_text().strip()
    driver.cuDeviceGetCount(ctypes.byref(number))
    for index in range(number.value):
        if code := driver.cuDeviceGetName(name, len(name), index):
            raise RuntimeError(f"GPU {index} does not answer: CUDA error {code}")
        found["names"].append(name.value.decode())
    return found


def cuda(_: Facts) -> Facts:
    from paddle_dist import version

    number = int(version.nccl())
    nccl = f"{number // 10000}.{number // 100 % 100}.{number % 100}" if number else "False"
    found = {"cuda": str(version.cuda), "cudnn": version.cudnn(), "nccl": nccl}
    return {name: None if value == "False" else value for name, value in found.items()}


def write_mark(request: Facts) -> Facts:
    with open(request["marks"][request["node"]], "x") as file:
        file.write("paddle-dist doctor removes this file.\n")
        file.flush()
        os.fsync(file.fileno())
    return {}


def read_marks(request: Facts) -> Facts:
    return {"seen": [node for node, path in enumerate(request["marks"]) if os.path.exists(path)]}


def remove_mark(request: Facts) -> Facts:
    Path(request["marks"][request["node"]]).unlink(missing_ok=True)
    return {}


_CHECKS: dict[str, Callable[[Facts], Facts]] = {
    check.__name__: check for check in (system, network, package, mpi, gpus, cuda, write_mark, read_marks, remove_mark)
}


def _apart(request: Facts, check: str) -> Facts:
    ended = run([sys.executable, *command(sys.argv[1], request | {"check": check})], request["timeout"])
    facts: Facts = (answers(ended.stdout) or [{"error": failure(ended, request["timeout"])}])[0]
    return facts | {"error": without_secrets(facts["error"], os.environ)} if "error" in facts else facts


def main() -> None:
    request = json.loads(sys.argv[2])
    if "check" in request:
        signal.alarm(int(request["timeout"]) + 5)  # should the process that waits for this one be killed
        try:
            answer(_CHECKS[request["check"]](request))
        except Exception as error:
            answer({"error": f"{type(error).__name__}: {'; '.join(str(error).splitlines()[:2])}"})
        return
    with ThreadPoolExecutor(len(request["checks"])) as pool:
        results = pool.map(lambda check: _apart(request, check), request["checks"])
        answer(dict(zip(request["checks"], results, strict=True)))
