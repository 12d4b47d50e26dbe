"""Two nodes of two ranks, with MPI over TCP between them, in a network namespace of their own."""

import os
import subprocess
import time
from functools import partial

import pytest
from memory import assert_same, get, put, reduced, values
from ranks import run_job

from paddle_dist.collectives import ReduceOp, world

NETWORK = """
mount -t sysfs sys /sys
ip link add name one type veth peer name two
ip address add 10.9.9.1/24 dev one
for link in lo one two; do ip link set $link up; done
"$@"
awk '$1 == "lo:" { print "bytes", $2 }' /proc/net/dev
"""
ISOLATED = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec", NETWORK, "sh"]
TCP = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "one", "MPIR_CVAR_NOLOCAL": "1", "CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def run():
    if subprocess.run(["env", *ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("needs ip and namespaces")
    return partial(run_job, 4, nodes=2, env=TCP, wrapper=ISOLATED, timeout=1000)


def add_up(then):
    group = world()
    inputs = [values(rank, 1_000_000) for rank in range(4)]
    buffer = put(inputs[group.rank], "cpu")
    group.all_reduce(buffer, buffer)
    assert_same(get(buffer), reduced(inputs, ReduceOp.SUM))
    group.barrier()
    if then == "one leaves" and group.rank != 3:
        group.barrier()
    if then == "one vanishes":
        time.sleep(0.1)
        if group.rank == 3:
            os._exit(0)
        time.sleep(0.2 if group.rank < 2 else 1000)  # its neighbour, which would notice at once, stays out
        group.barrier()


def test_a_sum_that_crosses_the_network_has_the_same_bits(run):
    status, output = run(add_up, "all end")
    assert status == 0 and int(output.split()[-1]) > 16_000_000, output


@pytest.mark.parametrize(
    ("then", "words"), [("one leaves", "rank 3 has finished its script"), ("one vanishes", "rank 3 has died")]
)
def test_a_rank_that_goes_is_named_on_other_nodes_and_crashes_nobody(then, words, run):
    status, output = run(add_up, then)
    assert status == 75 and words in output and "SEGV" not in output and "Segmentation" not in output, output
