import signal
import subprocess
import sys

import psutil
import pytest

import paddle_dist.distributed as dist

SCRIPT = """
import os, sys, time
import paddle_dist as paddle
import paddle_dist.distributed as dist

def train(what, x):
    dist.all_reduce(x := x * (dist.get_rank() + 1))
    print("sum", float(x), sys.argv[1:], os.getpid())
    if what == "raise" and dist.get_rank() == 1:
        raise KeyError("lost my key")
    if what == "sleep":
        time.sleep(60)
    dist.barrier()

def start(what, **options):
    return dist.spawn(train, (what, paddle.to_tensor(1.5)), 2, **options)

"""


@pytest.fixture
def script(tmp_path):
    started = []

    def run(main, guarded=True):
        (tmp_path / "script.py").write_text(SCRIPT + 'if __name__ == "__main__": ' * guarded + main)
        command = [sys.executable, tmp_path / "script.py", "a b"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, text=True, **pipes))
        return started[-1]

    yield run
    for process in started:
        with process:
            process.kill()


@pytest.mark.parametrize("main", ["assert start('end').join()", "start('end', join=False)"])
def test_ranks_run_a_function_of_the_main_script_with_its_arguments(script, main):
    output, errors = (process := script(main)).communicate()
    assert (process.returncode, errors) == (0, "")
    assert sorted(line.rpartition(" ")[0] for line in output.splitlines()) == [
        f"[rank {rank}] sum 4.5 ['a b']" for rank in range(2)
    ]


def test_a_ranks_own_error_is_raised_in_the_parent(script):
    _, errors = (process := script("start('raise')")).communicate()
    raised = errors[errors.index("RuntimeError: spawn: rank 1 exited with status 1") :]
    assert process.returncode == 1 and "KeyError: 'lost my key'" in raised


def test_a_missing_main_guard_is_explained(script):
    _, errors = script("start('end')", guarded=False).communicate()
    assert "call spawn under `if __name__" in errors.splitlines()[-1]


@pytest.mark.parametrize(
    ("main", "number"),
    [
        ("start('sleep')", signal.SIGKILL),
        ("import signal; signal.signal(2, signal.default_int_handler); start('sleep')", signal.SIGINT),
        ("assert not start('sleep', join=False, daemon=True).join(0); input()", None),
    ],
)
def test_nothing_listens_and_nothing_outlives_the_parent(script, main, number):
    process = script(main)
    ranks = {int(process.stdout.readline().split()[-1]) for _ in range(2)}
    family = psutil.Process(process.pid).children(recursive=True)
    assert ranks <= {member.pid for member in family}
    assert not [each for member in family for each in member.net_connections() if each.status == psutil.CONN_LISTEN]
    if number:
        process.send_signal(number)
    process.communicate("\n", timeout=10)
    assert not [member for member in psutil.wait_procs(family, 1)[1] if member.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"func": lambda: None}, "top level of a module"),
        ({"nprocs": 0}, "nprocs=0"),
        ({"nprocs": 10**6}, "swamp"),
        ({"ips": "127.0.0.1"}, r"\['ips'\]"),
        ({"start_method": "fork"}, "start_method='fork'"),
        ({"gpus": "first"}, "gpus='first'"),
    ],
)
def test_bad_arguments_are_refused_before_anything_starts(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dist.spawn(**{"func": print} | options)
