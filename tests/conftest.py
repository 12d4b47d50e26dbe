import gc
import os
import signal
import sys

import pytest
import ranks
from hosts import Hosts

import paddle_dist as paddle
from paddle_dist import _core
from paddle_dist.distributed import mesh

DEVICES = ["cpu", "gpu"] if paddle.is_compiled_with_cuda() else ["cpu"]

# A shell's background job ignores Ctrl-C, and nohup a hang-up. So would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)
# The tests start thousands of processes, which would each compile what they import.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# The idle threads of NumPy, SciPy and PyTorch would spin on the cores that other tests need.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

# With `-n`, a folder's tests run in order on one worker, where they share jobs, clusters and imports. These folders
# take longest. They start first, so that all workers finish together.
SLOWEST = ["clusters", "launch", "fleet", "llm", "checkpoint", "gpu", "training", "site", "collectives", "manual"]
SLOWEST += ["distributed", "verify", "hapi", "cpu", "core", "ops"]


def _folder(item):
    return item.path.parent.name


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [*SLOWEST, _folder(item)].index(_folder(item)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_folder(item)))


@pytest.fixture(autouse=True, scope="module")
def _tidy():
    # What has lasted so far is modules and pytest's records, which would make each collection take half a second.
    gc.collect()
    gc.freeze()
    ranks.stop_unused_jobs()


@pytest.fixture(autouse=True)
def _defaults():
    paddle.set_device("cpu")
    paddle.set_default_dtype("float32")
    paddle.seed(0)
    mesh.deactivate()
    # The backward pass that follows a compiled call is compiled too, and rounds differently. Let it be this one.
    paddle.ones([1], requires_grad=True).sum().backward()
    _core.set_least_compiled(0)  # The tests' tensors are small, and must meet the compiler all the same.


@pytest.fixture(params=DEVICES)
def device(request, _defaults):
    """Runs the test on each device present, as the default one."""
    paddle.set_device(request.param)
    return request.param


@pytest.fixture(scope="session")
def hosts():
    """A Ray cluster of two separate hosts, shared by the session. To kill a node or cut a link, make your own."""
    with Hosts(2) as cluster:
        yield cluster
