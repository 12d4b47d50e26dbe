"""A job that stands still ends at its timeout, and the last words say for whom, in what, and where everyone was."""

import os
import re
import signal
import tempfile
import textwrap
import time

import pytest
from launching import HERE, THROUGH_RAY, survivors

from paddle_dist.launch import diagnosis, standstill
from paddle_dist.launch.diagnosis import Wait

pytestmark = pytest.mark.waits

TIMEOUT = 2
SLACK = 4  # for the launcher to end a job on a loaded machine

START = """\
import atexit, ctypes, threading, numpy
import paddle_dist as paddle
import paddle_dist.distributed as dist
x = paddle.ones([4])
# On a loaded machine, ranks start further apart than the timeout.
meeting = os.environ["MEETING"]
open(f"{meeting}/{rank}", "w").close()
while len(os.listdir(meeting)) < int(os.environ["PADDLE_TRAINERS_NUM"]):
    time.sleep(0.01)
def mark():
    print(time.time(), os.getpid())
def stop():
    mark()
    os.kill(os.getpid(), signal.SIGSTOP); time.sleep(600)
def loop():
    mark()
    while True: pass
def hold_the_gil():
    mark()
    while True: ctypes.PyDLL(None).sleep(600)
def deadlock():
    mark()
    lock = threading.Lock(); lock.acquire(); lock.acquire()
"""


def finish(launch, source, options, status=0, env=None):
    with tempfile.TemporaryDirectory() as meeting:
        return launch(START + textwrap.dedent(source), options, env={"MEETING": meeting} | (env or {})).finish(status)


def run(launch, source, status=1, ranks=2, options=None, culprit=1, limit=TIMEOUT + SLACK, env=None):
    job = finish(launch, source, [*(options or ["--nproc", str(ranks)]), "--timeout", str(TIMEOUT)], status, env)
    lines = (job.folder / "job.py").read_text().splitlines()
    since, pid = job.lines(culprit)[0].split()
    assert job.ended_within(limit, since), job.stderr
    assert not survivors([int(pid)], 0)
    job.line_of = lambda text: next(i for i, line in enumerate(lines, 1) if text in line)
    return job


def stack(job, ranks):
    """The functions on a stack in the last words."""
    block = re.search(rf"^  {ranks}:\n((?:    .*\n)+)", job.verdict, re.MULTILINE)
    assert block, job.verdict
    return re.findall(r'job\.py", line \d+, in (\S+)', block[1])


@pytest.mark.parametrize(
    ("how", "options"),
    [("stop", HERE), ("loop", HERE), ("hold_the_gil", HERE), ("deadlock", HERE), ("stop", THROUGH_RAY)],
    ids=["stop", "loop", "gil", "deadlock", "stop-ray"],
)
def test_a_frozen_rank_is_named_with_the_waiting_call_and_every_stack(launch, how, options):
    token = os.urandom(12).hex()
    source = f"""
        def step(secret):
            if rank == 1:
                {how}()
            dist.all_reduce(x)
        dist.init_parallel_env()
        step(os.environ["MADE_UP_TOKEN"])
    """
    job = run(launch, source, options=[*options, "--log-dir", "../logs"], env={"MADE_UP_TOKEN": token})
    headline, wait, *_ = job.verdict.splitlines()
    assert "rank 1" in headline and "rank 0" not in headline
    assert ("stop" in headline) == (how == "stop")
    assert re.fullmatch(rf"  rank 0 waited for rank 1 in all_reduce.* \(job.py:{job.line_of('all_reduce')}\)", wait)
    assert stack(job, "rank 1") == ["<module>", "step", how]
    assert stack(job, "rank 0") == ["<module>", "step"]
    logs = [path.read_text() for path in (job.folder.parent / "logs").iterdir()]
    assert any(job.verdict in log for log in logs)
    assert token not in "".join([job.stderr, *logs])


def test_the_end_of_a_chain_of_waits_is_blamed_and_no_victim(launch):
    source = """
        dist.init_parallel_env()
        pair = dist.new_group([0, 1])
        if rank == 0:
            dist.all_reduce(x, group=pair)
        time.sleep(0.3)  # so that the first to time out is the furthest from the cause
        if rank == 3:
            deadlock()
        dist.recv(x, src=rank + 1)
    """
    job = run(launch, source, ranks=4, culprit=3)
    assert job.verdict.startswith("the job timed out waiting for rank 3.")
    waits = re.findall(r"  rank (\d) waited for rank (\d) in ([\w/]+)", job.verdict)
    assert waits == [("2", "3", "send/recv"), ("0", "1", "all_reduce"), ("1", "2", "send/recv")]
    assert stack(job, "rank 3") == ["<module>", "deadlock"]
    assert stack(job, "ranks 1, 2") == ["<module>"]


def test_a_rank_that_is_stopped_inside_a_wait_is_the_cause(launch):
    source = """
        dist.init_parallel_env()
        if rank == 1:
            threading.Timer(0.8, stop).start()
        else:
            time.sleep(1.2)
        dist.barrier()
        dist.barrier()
    """
    assert re.match(r"[^\n]*rank 1[^\n]* stop", run(launch, source).verdict)


def test_a_stopped_rank_is_shown_where_it_stood_though_it_fails_once_it_is_continued(launch):
    source = """
        def größe_日本():
            mark()
            os.kill(os.getpid(), signal.SIGSTOP)
        dist.init_parallel_env()
        if rank == 1:
            größe_日本()
            1 / 0
        dist.barrier()
    """
    assert stack(run(launch, source), "rank 1") == ["<module>", "größe_日本"]


@pytest.mark.parametrize("how", ["stop", "hold_the_gil"])
def test_a_rank_that_freezes_before_the_start_is_named(launch, how):
    job = run(launch, f"{how}() if rank else dist.init_parallel_env()")
    assert re.match(r"after 2 s \(--timeout\), rank 1 had not reached init_parallel_env", job.verdict)
    assert stack(job, "rank 1") == ["<module>", how]
    assert stack(job, "rank 0") == ["<module>"]


@pytest.mark.parametrize("ending", ["stop()", "atexit.register(deadlock)", "threading.Thread(target=deadlock).start()"])
def test_a_rank_that_freezes_at_exit_is_named(launch, ending):
    job = run(launch, f"dist.init_parallel_env()\nif rank == 1: {ending}")
    assert job.verdict.startswith("after 2 s (--timeout), rank 1 had not")
    assert stack(job, "rank 1")[-1] in ending


@pytest.mark.parametrize("handling", ["finally: dist.barrier(group=other)", "except RuntimeError: pass"])
def test_a_script_that_handles_the_timeout_does_not_keep_the_job_alive(launch, handling):
    source = f"""
        dist.init_parallel_env()
        other = dist.new_group([0, 1])
        if rank == 1:
            deadlock()
        try: dist.all_reduce(x)
        {handling}
    """
    job = run(launch, source, limit=TIMEOUT + 2 + SLACK)
    assert job.verdict.startswith("the job timed out waiting for rank 1.")
    assert "waited for rank 1 in all_reduce" in job.verdict


def test_slow_ranks_and_long_work_with_nobody_waiting_are_left_alone(launch):
    source = """
        dist.init_parallel_env()
        time.sleep(2.5)
        time.sleep(1 * rank)
        dist.all_reduce(x)
        time.sleep(2.5 * rank)
        print(x.tolist())
    """
    job = finish(launch, source, [*HERE, "--timeout", "2"])
    assert job.lines(0) == job.lines(1) == ["[2.0, 2.0, 2.0, 2.0]"]
    assert not job.stderr


def test_a_job_that_is_suspended_as_a_whole_goes_on(launch):
    source = "print(os.getpid())\nwhile not os.path.exists('go'): time.sleep(0.05)\nprint('done')"
    job = launch(source, [*HERE, "--timeout", "1"])
    pids = list(map(int, job.read(2)))
    for number, pause in (signal.SIGSTOP, 2), (signal.SIGCONT, 0):
        for pid in pids:
            os.kill(pid, number)
        time.sleep(pause)
    (job.folder / "go").touch()
    assert job.finish().lines(1) == ["done"]


@pytest.mark.parametrize(
    ("start", "fault", "status", "words"),
    [
        ("dist.init_parallel_env()", "sys.exit(3)", 3, "rank 1 exited with status 3"),
        ("dist.init_parallel_env()", "sys.exit()", 75, "rank 1 left by sys.exit while others waited"),
        ("", "sys.exit('no data')", 1, "rank 1 exited with status 1:\n[rank 1] no data"),
        ("", "1 / 0", 1, "ZeroDivisionError"),
    ],
)
def test_a_live_thread_does_not_keep_a_failed_job_alive(launch, start, fault, status, words):
    source = f"""
        {start}
        if rank == 1:
            threading.Thread(target=time.sleep, args=[600]).start()
            mark()
            {fault}
        dist.init_parallel_env()
        dist.barrier()
    """
    job = finish(launch, source, HERE, status)
    assert job.ended_within(5, job.lines(1)[0].split()[0])
    assert words in job.verdict


def test_a_thread_may_finish_its_work_after_the_script(launch):
    source = "import threading; threading.Timer(3, print, ['written']).start(); sys.exit()"
    assert launch(source, HERE).finish().lines(1) == ["written"]


def dump(*functions):
    frames = "".join(f'  File "/tmp/paddle-dist-job-{os.urandom(4).hex()}/a.py", line 1 in {f}\n' for f in functions)
    return f"Thread 0x{os.urandom(8).hex()} (most recent call first):\n{frames}"


def test_the_last_words_of_a_thousand_ranks_fit_a_screen():
    waits = {rank: Wait("all_reduce", frozenset([700])) for rank in range(1000) if rank != 700}
    dumps = {rank: dump("all_reduce", "train") for rank in waits} | {700: dump("read", "train")}
    causes = standstill.root_causes(waits, {0}, set())
    lines = diagnosis.describe_waits(waits, causes) + diagnosis.describe_stacks(dumps, range(1000), causes)
    assert "\n".join(lines).splitlines() == [
        "  ranks 0-699, 701-999 waited for rank 700 in all_reduce",
        "Python stacks, most recent call last:",
        "  rank 700:",
        '    File "a.py", line 1, in train',
        '    File "a.py", line 1, in read',
        "  ranks 0-699, 701-999:",
        '    File "a.py", line 1, in train',
        '    File "a.py", line 1, in all_reduce',
    ]

    pipeline = {rank: Wait(f"recv {rank}", frozenset([rank + 1])) for rank in range(999)}
    causes = standstill.root_causes(pipeline, {0}, set())
    dumps = {rank: dump(f"stage{rank}") for rank in range(1000)}
    lines = diagnosis.describe_waits(pipeline, causes) + diagnosis.describe_stacks(dumps, range(1000), causes)
    assert causes == {999} and lines[0] == "  rank 998 waited for rank 999 in recv 998"
    assert len("\n".join(lines).splitlines()) < 30
