import importlib.metadata
import json
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import paddle_dist
from paddle_dist import version

ROOT = Path(__file__).parents[1]


def python(*args):
    return subprocess.run([sys.executable, *args], check=True, capture_output=True, text=True).stdout


def git(folder, *args):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", "-C", folder, *identity, *args], text=True).strip()


def test_the_version_is_the_projects():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert version.full_version == paddle_dist.__version__ == declared
    assert declared.startswith(f"{version.major}.{version.minor}.{version.patch}")
    assert paddle_dist.__git_commit__ == version.commit


def test_what_is_never_built_in_reads_as_in_paddle():
    for name in "cinn", "xpu_xre", "xpu_xccl", "xpu_xhpc":
        assert getattr(version, name)() == getattr(version, f"{name}_version") == "False"
    assert (version.xpu(), version.tensorrt(), version.mkl(), version.hml()) == ("False", "None", "OFF", "")
    assert version.hip is None


def test_cuda_is_a_string_and_a_function():
    assert isinstance(version.cuda, str)
    assert version.cuda == version.cuda() == version.cuda_version


def test_cudnn_is_the_installed_library():
    try:
        major, minor, patch = map(int, importlib.metadata.version("nvidia-cudnn-cu13").split(".")[:3])
        expected = f"{major}.{minor}.{patch}", major * 10000 + minor * 100 + patch
    except importlib.metadata.PackageNotFoundError:
        expected = "False", None
    assert (version.cudnn(), paddle_dist.get_cudnn_version()) == expected


def test_mpi_is_the_installed_library():
    assert version.mpi() == version.mpi_version == f"MPICH {importlib.metadata.version('mpich')}"


def test_a_missing_mpi_library_reads_as_absent(monkeypatch, tmp_path):
    monkeypatch.setenv("MPI4PY_LIBMPI", str(tmp_path / "libmpi.so"))
    assert python("-c", "from paddle_dist import version; print(version.mpi())") == "False\n"


def test_nccl_is_the_installed_library():
    try:
        importlib.metadata.version("cupy-cuda13x")  # PyTorch can bring NCCL without it.
        major, minor, patch = map(int, importlib.metadata.version("nvidia-nccl-cu13").split(".")[:3])
    except importlib.metadata.PackageNotFoundError:
        major = minor = patch = 0
    assert version.nccl() == version.nccl_version == str(major * 10000 + minor * 100 + patch)


def test_importing_looks_for_no_library():
    loaded = python("-c", "import sys, paddle_dist.version; print(open('/proc/self/maps').read(), *sys.modules)")
    assert not [name for name in ("libmpi", "libcuda", "libnvrtc", "libcudnn", "cupy") if name in loaded]


def test_the_command_prints_the_same_as_text_and_as_json():
    report = json.loads(python("-m", "paddle_dist.cli", "version", "--json"))
    assert (report["full_version"], report["commit"]) == (version.full_version, version.commit)
    assert python("-m", "paddle_dist.cli", "version").splitlines() == [f"{k}: {v}" for k, v in report.items()]


@pytest.fixture
def source(tmp_path):
    """A checkout of one commit."""
    folder = tmp_path / "source"
    (folder / "cmake").mkdir(parents=True)
    (folder / "pyproject.toml").write_text('[project]\nversion = "1.2.3"\n')
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "First")
    return folder


def build_info(source, output):
    python(ROOT / "cmake" / "build_info.py", source, output)
    info = runpy.run_path(str(output))
    return info["commit"], info["is_tagged"]


def test_only_an_unedited_release_tag_counts_as_tagged(source, tmp_path):
    head, output = git(source, "rev-parse", "HEAD"), tmp_path / "info.py"
    git(source, "tag", "experiment")
    assert build_info(source, output) == (head, False)
    git(source, "tag", "v1.2.3")
    assert build_info(source, output) == (head, True)
    (source / "pyproject.toml").write_text('[project]\nversion = "1.2.3"\n# edited\n')
    assert build_info(source, output) == (head, False)


def test_a_tree_without_git_has_its_sdists_commit_and_never_a_surrounding_one(source, tmp_path):
    unpacked = source / "unpacked"
    (unpacked / "cmake").mkdir(parents=True)
    (unpacked / "pyproject.toml").write_text('[project]\nversion = "1.2.3"\n')
    assert build_info(unpacked, tmp_path / "info.py") == ("Unknown", False)
    recorded = build_info(source, unpacked / "cmake" / "sdist_info.txt")
    git(source, "commit", "--allow-empty", "-qm", "Second")
    assert build_info(unpacked, tmp_path / "info.py") == recorded
