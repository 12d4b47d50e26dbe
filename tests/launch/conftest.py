import importlib.util
import subprocess

import pytest
from launching import Launched


@pytest.fixture
def folder(tmp_path):
    """The job's working folder."""
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def copies(tmp_path):
    """Where nodes put their copies of it."""
    (tmp_path / "copies").mkdir()
    return tmp_path / "copies"


@pytest.fixture
def launch(folder, copies):
    started = []

    def start(source, options, env=None, **kwargs):
        if {"--nodes", "--address"}.intersection(options) and not importlib.util.find_spec("ray"):
            pytest.skip("needs Ray")
        plain = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": None, "RAY_ADDRESS": None, "TMPDIR": str(copies)}
        started.append(Launched(folder, source, options, env=plain | (env or {}), **kwargs))
        return started[-1]

    yield start
    for job in started:
        with job.process:
            job.process.kill()


@pytest.fixture(scope="session")
def cards(tmp_path_factory):
    """`cards("4,6")` is the environment of a machine whose CUDA driver, a stand-in, shows those cards."""
    folder = tmp_path_factory.mktemp("driver")
    source = """
        #include <stdlib.h>
        extern "C" int cuInit(unsigned) { return 0; }
        extern "C" int cuDeviceGetCount(int* count) { *count = atoi(getenv("CARD_COUNT")); return 0; }
    """
    subprocess.run(["c++", "-shared", "-xc++", "-", "-o", folder / "libcuda.so.1"], input=source.encode(), check=True)
    return lambda visible: {
        "LD_LIBRARY_PATH": str(folder),
        "CUDA_VISIBLE_DEVICES": visible,
        "CARD_COUNT": str(len(visible.split(","))),
    }
