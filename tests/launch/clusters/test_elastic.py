"""Jobs that lose and gain nodes, on a Ray cluster of separate hosts."""

import os
import signal

import pytest
from hosts import Hosts
from launching import survivors

pytestmark = pytest.mark.timeout(300)  # a loaded machine is slow to start five nodes

SIZE = 1 << 20
# Every attempt sends SIZE bytes from rank 0 to each of the others. The first `sys.argv[1]` attempts never end.
SOURCE = f"""
    import socket
    data = bytearray({SIZE})
    world().Bcast(data)
    places = world().gather(f"{{socket.gethostname()}}:{{os.getpid()}}")
    if rank == 0:
        print(*places)
    time.sleep(600 * (int(os.environ["PADDLE_DIST_RESTART"]) < int(sys.argv[1])))
"""


@pytest.fixture
def start(launch):
    def start(hosts, *options, restarts=1):
        return launch(SOURCE, [*options, "--address", hosts.address], args=[str(restarts)], wrapper=hosts[0].enter)

    return start


def attempt(job):
    """The node and the process id of each rank of the next attempt."""
    nodes, pids = zip(*(place.split(":") for place in job.read(1)[0].split()), strict=True)
    return list(nodes), list(map(int, pids))


def test_a_range_goes_on_without_a_killed_node_and_takes_up_a_new_one_when_a_link_is_cut(start):
    with Hosts(3) as hosts:
        job = start(hosts, "--nodes", "1:4", "--nproc", "2", "--timeout", "8", restarts=2)
        assert attempt(job)[0] == ["node0", "node0", "node1", "node1", "node2", "node2"]
        before = hosts[2].received()
        hosts[1].kill()
        nodes, pids = attempt(job)
        assert nodes == ["node0", "node0", "node2", "node2"]
        assert hosts[2].received() - before > SIZE

        hosts.add(), hosts.add()
        hosts[2].cut()
        assert attempt(job)[0] == ["node0", "node0", "node3", "node3", "node4", "node4"]
        assert not survivors(pids, 0)
        job.finish()
        assert min(hosts[3].received(), hosts[4].received()) > SIZE
    assert "starting on 3 nodes (node0, node1, node2), with 6 ranks." in job.stderr
    assert "going on with 2 nodes (node0, node2), with 4 ranks instead of 6." in job.stderr


def test_a_pre_empted_node_is_left_out_and_the_count_is_one_that_the_degrees_allow(start, folder):
    (folder / "job.yaml").write_text("nodes: 2:4\nnproc: 1\nhybrid_configs: {pp_degree: 2}")
    with Hosts(4) as hosts:
        job = start(hosts, "--config", "job.yaml")
        nodes, pids = attempt(job)
        assert len(nodes) == 4
        before = hosts[2].received()
        os.kill(pids[1], signal.SIGTERM)
        assert attempt(job)[0] == ["node0", "node2"]
        job.finish()
        assert hosts[2].received() - before > SIZE
    assert "Of --nodes 2:4, the degrees in job.yaml allow only 2, 4." in job.verdict


def test_a_fixed_count_takes_a_spare_then_waits_for_a_replacement(start):
    with Hosts(3) as hosts:
        job = start(hosts, "--nodes", "2", "--max-restarts", "2", restarts=2)
        assert attempt(job)[0] == ["node0", "node1"]
        hosts[1].kill()
        assert attempt(job)[0] == ["node0", "node2"]
        hosts[2].kill()
        assert any(b"waiting up to 300 s (--node-wait) for 2 nodes" in line for line in job.process.stderr)
        hosts.add()
        assert attempt(job)[0] == ["node0", "node3"]
        job.finish()
        assert hosts[3].received() > SIZE


def test_a_spare_that_is_cut_off_does_not_hold_up_the_others(start):
    with Hosts(3) as hosts:
        hosts[1].cut()
        job = start(hosts, "--nodes", "2", restarts=0)
        assert attempt(job)[0] == ["node0", "node2"]
        job.finish()
        assert hosts[2].received() > SIZE


def test_the_wait_for_too_few_nodes_ends_by_itself_or_by_a_signal(start):
    with Hosts(2) as hosts:
        brief, patient = (start(hosts, "--nodes", "2:3", "--node-wait", wait) for wait in ("5", "500"))
        attempt(brief), attempt(patient)
        hosts[1].kill()
        assert any(b"waiting up to 500 s" in line for line in patient.process.stderr)
        patient.process.terminate()
        assert patient.finish(143).verdict == "stopped by SIGTERM.\n"
        verdict = brief.finish(1).verdict
    assert verdict.startswith("cannot restart: too few nodes are left: the job needs 2 to 3 nodes with 1 CPU and 0 GPU")
    assert "node0 (198.51.100.1): held by this job" in verdict


def test_a_busy_cluster_gives_a_range_what_is_free_and_is_reported_by_node(start, hosts):
    holder = start(hosts, "--nodes", "1", "--nproc", "2")
    assert attempt(holder)[0] == ["node0", "node0"]
    verdict = start(hosts, "--nodes", "2", "--node-wait", "1").finish(2).verdict
    assert verdict.startswith("the Ray cluster is busy: the job needs 2 nodes with 1 CPU and 0 GPU each")
    assert "node0 (198.51.100.1): 0 CPU and 0 GPU free, of 2 CPU and 0 GPU" in verdict
    assert "node1 (198.51.100.2): 2 CPU and 0 GPU free, of 2 CPU and 0 GPU" in verdict
    assert start(hosts, "--nodes", "1:2", restarts=0).finish().lines(0)[0].startswith("node1:")
    holder.process.terminate()
    holder.finish(143)


def test_a_range_does_not_restart_a_script_that_fails(launch, hosts):
    job = launch("print('ran'); sys.exit(3)", ["--nodes", "1:2", "--address", hosts.address], wrapper=hosts[0].enter)
    assert job.finish(3).lines(0) == ["ran"]


TRAINING = """
    import paddle_dist as paddle
    data = paddle.io.TensorDataset([paddle.arange(64)])
    sampler = paddle.io.DistributedBatchSampler(data, 1)
    loader = paddle.io.DataLoader(data, batch_sampler=sampler)
    with paddle.distributed.Checkpointer("run", loader=loader) as run:
        (batch,) = next(iter(loader))
        run.step(), run.save(), run.wait()
        samples = sorted(sum(world().allgather(batch.tolist()), []))
        if rank == 0:
            print(world().size, samples)
        time.sleep(600 * (run.steps == 1))
"""


def test_the_global_batch_is_kept_on_a_count_that_divides_it_from_a_relative_checkpoint_folder(launch, folder):
    with Hosts(4) as hosts:
        job = launch(TRAINING, ["--nodes", "1:4", "--address", hosts.address], wrapper=hosts[0].enter)
        assert job.read(1) == ["4 [0, 1, 2, 3]"]
        hosts[3].kill()
        assert job.read(1) == ["2 [4, 5, 6, 7]"]
        job.finish()
    assert "The global batch of 4 would not split evenly over 3 nodes." in job.stderr
    assert (folder / "run/step-00000002").is_dir()


@pytest.mark.parametrize(("nproc", "warned"), [("1", True), ("2", False)])
def test_a_tensor_parallel_group_that_spans_nodes_is_named(launch, hosts, folder, nproc, warned):
    (folder / "job.yaml").write_text("hybrid_configs: {mp_degree: 2}")
    options = ["--config", "job.yaml", "--nodes", "2", "--nproc", nproc, "--address", hosts.address]
    job = launch("from paddle_dist.distributed import fleet; fleet.init()", options, wrapper=hosts[0].enter).finish()
    assert ("the tensor-parallel group of ranks [0, 1] spans nodes" in job.stderr) == warned


def test_a_range_leaves_out_a_small_node_that_would_cost_it_gpus(launch):
    with Hosts(1, cpus=4, gpus=4) as hosts:
        hosts._gpus = 1
        hosts.add()
        options = ["--nodes", "1:2", "--address", hosts.address]
        job = launch("pass", options, wrapper=hosts[0].enter).finish()
    assert job.verdict == "starting on 1 node (node0), with 4 ranks.\n"
