"""Memory, faults, threads, forks and the cache of kernels."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import paddle_dist as paddle
from paddle_dist import _core

pytestmark = pytest.mark.skipif(not _core.gpu_count(), reason="there is no GPU")

GPU, MIB = 0, 1 << 20


def on_gpu(array):
    return paddle.to_tensor(array, place="gpu:0")


def memory(name):
    return _core.memory_stats(GPU)[name]


def run_script(script, **variables):
    command = [sys.executable, "-P", "-c", f"import paddle_dist as paddle\npaddle.set_device('gpu')\n{script}"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_live_tensors_never_share_memory_and_all_of_it_comes_back():
    _core.empty_cache(GPU)
    allocated, reserved = memory("allocated"), memory("reserved")
    rng, live = np.random.default_rng(0), []
    for _ in range(3000):
        if len(live) > rng.integers(100):
            del live[rng.integers(len(live))]
            continue
        live.append(_core.empty([int(2 ** rng.uniform(0, 24))], "uint8", GPU))
        start, end = np.array(sorted((_core.data_ptr(x), _core.data_ptr(x) + x.size) for x in live)).T
        assert (end[:-1] <= start[1:]).all() and (start % 256 == 0).all()
    live.clear()
    _core.empty_cache(GPU)
    assert (memory("allocated"), memory("reserved")) == (allocated, reserved)


def test_the_cache_stays_in_proportion_while_tensors_keep_growing():
    script = f"""
for size in range(20, 120, 2):
    paddle.empty([size * {MIB}], "uint8")
print(paddle.device.cuda.max_memory_reserved())
"""
    assert int(run_script(script)) <= (2 * 120 + 256) * MIB


def test_running_out_of_memory_is_an_error_that_the_program_survives():
    with pytest.raises(MemoryError, match=r"gpu:0 is out of memory for 4096\.00 GiB.*tensors hold"):
        _core.empty([1 << 40], "float32", GPU)
    assert on_gpu([1.0, 2.0]).numpy().tolist() == [1, 2]


def test_an_upload_is_done_with_the_hosts_array_when_it_returns():
    array, tensors = np.arange(3 * MIB + 5, dtype="int32"), []
    for _ in range(3):
        tensors.append(on_gpu(array))
        array += 1
    for step, tensor in enumerate(tensors):
        np.testing.assert_array_equal(tensor.numpy(), array - 3 + step)


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda: _core.take(on_gpu([1, 2, 3]), on_gpu([0, 7]), 0), IndexError, "index 7 .* size 3"),
        (lambda: _core.cross_entropy(on_gpu([[1.0, 2.0]]), on_gpu([2]), -100, "none"), IndexError, "label 2 "),
        (lambda: _core.nll_loss(on_gpu([[1.0, 2.0]]), on_gpu([-1]), -100, "none"), IndexError, "label -1 "),
        (lambda: on_gpu([5]) // on_gpu([0]), ZeroDivisionError, "5 was divided"),
    ],
)
def test_bad_data_is_reported_once_at_the_next_read(fault, error, message):
    for _ in range(2):
        fault()
        with pytest.raises(error, match=message + ".*gpu:0"):
            on_gpu([1]).numpy()
        assert on_gpu([1]).numpy().tolist() == [1]


def test_new_threads_can_use_the_gpu_at_once():
    def work(seed):
        array = np.random.default_rng(seed).integers(-5, 5, (16, 16)).astype("float32")
        for _ in range(20):
            x = on_gpu(array)
            np.testing.assert_array_equal((x @ x + x).numpy(), array @ array + array)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_forked_child_is_told_why_it_cannot_use_the_gpu():
    script = """
import os
x = paddle.to_tensor([1.0])
if os.fork() == 0:
    try:
        x + x
    except RuntimeError as error:
        del x
        print(error, flush=True)
    os._exit(0)
os.wait()
print(float(x))
"""
    child, parent = run_script(script).splitlines()
    assert "forked after CUDA had started" in child and "spawn" in child
    assert parent == "1.0"


def test_a_gpu_that_is_not_there_is_refused():
    with pytest.raises(ValueError, match="gpu:99"):
        _core.empty([1], "float32", 99)


def test_kernels_are_compiled_once_and_a_bad_cache_is_harmless(tmp_path):
    def run(cache):
        assert run_script("print(float(-paddle.to_tensor([2.0])))", XDG_CACHE_HOME=str(cache)) == "-2.0\n"

    run(tmp_path)
    (entry,) = (tmp_path / "paddle_dist/kernels").iterdir()
    whole, inode = entry.read_bytes(), entry.stat().st_ino
    run(tmp_path)
    assert entry.stat().st_ino == inode

    for damaged in whole[: len(whole) // 2], whole[:-200] + bytes([whole[-200] ^ 1]) + whole[-199:], b"":
        entry.write_bytes(damaged)
        run(tmp_path)
        assert entry.read_bytes() != damaged

    run(entry)  # A file, where the folder should be.
