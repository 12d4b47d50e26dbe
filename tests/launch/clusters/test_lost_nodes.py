"""A node that is cut off or frozen whole is noticed by both sides, and one that is only held up is not."""

import os
import re
import signal
import time

import pytest
from hosts import Hosts
from launching import HERE, THROUGH_RAY, family, parent, survivors

pytestmark = pytest.mark.waits

LEASE = 5  # the shortest
SLACK = 6

TRAINS = """
    import paddle_dist as paddle
    paddle.distributed.init_parallel_env()
    paddle.distributed.all_reduce(paddle.ones([1 << 20]))
    signal.signal(signal.SIGUSR1, lambda *_: 1 / 0)
    print(rank, os.getpid())
    while True:
        {}
        time.sleep(0.01)
"""
TOGETHER = "paddle.distributed.all_reduce(paddle.ones([4]))"


def pids(job):
    return [int(line.split()[1]) for line in sorted(job.read(2))]


def test_a_cut_link_ends_the_job_on_both_sides(launch):
    with Hosts(2) as hosts:
        options = ["--nodes", "2", "--address", hosts.address, "--timeout", "4"]
        job = launch(TRAINS.format(TOGETHER), options, wrapper=hosts[0].enter)
        ranks = pids(job)
        assert ranks[1] in hosts[1].pids() and hosts[1].sent() > 1 << 21
        hosts[1].cut()
        cut_at = time.time()
        job.finish(1)
        assert not survivors(ranks, 0)
    assert job.ended_within(LEASE + SLACK, cut_at)
    assert re.match(r"lost rank 1: node 1 \(node1\) has not answered", job.verdict), job.verdict
    assert re.search(r"rank 0 waited for rank 1 in all_reduce.*job.py:\d+", job.verdict)
    assert re.search(r'  rank 0:\n    File ".*job.py"', job.verdict)


def test_a_frozen_node_is_given_up_and_ends_its_ranks_when_it_thaws(launch):
    with Hosts(2) as hosts:
        options = ["--nodes", "2", "--address", hosts.address, "--timeout", "4"]
        job = launch(TRAINS.format("pass"), options, wrapper=hosts[0].enter)
        ranks, frozen = pids(job), hosts[1].pids()
        for pid in frozen:
            os.kill(pid, signal.SIGSTOP)
        frozen_at = time.time()
        try:
            job.finish(1)
        finally:
            for pid in survivors(frozen, 0):
                os.kill(pid, signal.SIGCONT)
        assert not survivors(ranks)
    assert job.ended_within(LEASE + SLACK, frozen_at)
    assert job.verdict.startswith("lost rank 1: node 1 (node1) has not answered")


def across(launch, hosts, step):
    """A job that has exchanged data over the link. Returns it, and its ranks' ids."""
    before = hosts[1].sent()
    job = launch(TRAINS.format(step), ["--nodes", "2", "--address", hosts.address], wrapper=hosts[0].enter)
    ranks = pids(job)
    assert hosts[1].sent() - before > 1 << 21
    return job, ranks


@pytest.mark.parametrize(
    ("number", "status", "verdict"),
    [(signal.SIGKILL, 137, "was killed by SIGKILL"), (signal.SIGUSR1, 1, "exited with status 1:.*ZeroDivisionError")],
    ids=["dies", "raises"],
)
def test_a_rank_that_fails_on_another_host_is_blamed_alone(launch, hosts, number, status, verdict):
    job, ranks = across(launch, hosts, TOGETHER)
    os.kill(ranks[1], number)
    assert not survivors(ranks)
    assert re.match(rf"(?s)rank 1 on node 1 \(node1\) {verdict}", job.finish(status).verdict)
    assert "rank 0" not in job.verdict and "Fatal Python error" not in job.stderr


def test_no_rank_on_any_host_outlives_a_killed_launcher(launch, hosts):
    job, ranks = across(launch, hosts, TOGETHER)
    job.process.kill()
    assert not survivors(ranks)


def test_a_frozen_node_process_on_this_machine_leaves_nothing_behind(launch):
    job = launch("print(rank, os.getpid()); time.sleep(600)", [*HERE, "--timeout", "1"])
    node = parent(pids(job)[0])
    processes = family(job.process.pid)
    os.kill(node, signal.SIGSTOP)
    assert job.finish(1).verdict.startswith("lost ranks 0, 1: this machine has not answered")
    assert not survivors(processes)


def test_a_reader_that_pauses_is_no_lost_node(launch):
    source = "print('start'); [print('x' * 1000) for _ in range(20_000)]"
    jobs = [launch(source, [*options, "--timeout", "5"]) for options in (HERE, THROUGH_RAY)]
    for job in jobs:
        job.read(1)
    time.sleep(LEASE + 3)
    for job in jobs:
        assert job.finish().raw.count(b"x\n") == 40_000
