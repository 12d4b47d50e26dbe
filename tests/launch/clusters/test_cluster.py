"""`launch --nodes` on a cluster of separate hosts."""

import json

import pytest

TWO_BY_TWO = ["--nodes", "2", "--nproc", "2"]


def test_mpi_crosses_the_network_and_a_nodes_ranks_are_consecutive(launch, hosts):
    source = """
        import numpy, socket
        data = numpy.arange(1 << 21) * (rank == 0)
        world().Bcast(data)
        print(socket.gethostname(), data.sum())
    """
    before = hosts[1].received()
    job = launch(source, TWO_BY_TWO, env={"RAY_ADDRESS": hosts.address}, wrapper=hosts[0].enter).finish()
    total = sum(range(1 << 21))
    assert [job.lines(rank) for rank in range(4)] == [[f"node{rank // 2} {total}"] for rank in range(4)]
    assert hosts[1].received() - before > 8 << 21


@pytest.mark.parametrize("change", [["RAY_AUTH_TOKEN=wrong"], ["-u", "RAY_AUTH_TOKEN"]], ids=["wrong", "none"])
def test_no_job_runs_without_the_clusters_token(launch, hosts, change):
    job = launch("print('ran')", ["--address", hosts.address], wrapper=[*hosts[0].enter, "env", *change]).finish(2)
    assert "token" in job.verdict
    assert job.raw == b""


STEPS, ROWS, WIDTH, BLOCKS = 3, 4096, 64, 8
TRAINING = f"""
    import numpy as np, psutil
    import paddle_dist as paddle, paddle_dist.distributed as dist
    from paddle_dist import nn
    from paddle_dist.distributed import fleet

    class Block(nn.Layer):
        def __init__(self):
            super().__init__()
            self.up, self.down = nn.Linear({WIDTH}, {WIDTH}), nn.Linear({WIDTH}, {WIDTH})
        def forward(self, x):
            return x + 0.1 * self.down(paddle.tanh(self.up(x)))

    class Model(nn.Layer):
        def __init__(self):
            super().__init__()
            paddle.seed(1)
            self.blocks = nn.Sequential(*(Block() for _ in range({BLOCKS})))
        def forward(self, x):
            return self.blocks(x)

    def on_the_link():
        dist.barrier()
        counters = psutil.net_io_counters(pernic=True)["eth0"]
        dist.barrier()
        return counters.bytes_sent + counters.bytes_recv

    batches = np.random.default_rng(0).normal(size=({STEPS}, 2, {ROWS}, {WIDTH})).astype("float32")
    alone, loss = Model(), nn.functional.mse_loss
    first = {{name: value.numpy().copy() for name, value in alone.state_dict().items()}}
    optimizer = paddle.optimizer.SGD(1.0, parameters=alone.parameters())
    for x, y in batches:
        loss(alone(paddle.to_tensor(x)), paddle.to_tensor(y)).backward()
        optimizer.step()
        optimizer.clear_grad()

    fleet.init(is_collective=True)
    model, groups = Model(), fleet.get_hybrid_communicate_group()
    plan = {{"blocks.*.up": dist.ColWiseParallel(), "blocks.*.down": dist.RowWiseParallel()}}
    splits = {{"mp_config": {{"parallelize_plan": plan}}, "pp_config": {{"split_spec": "blocks"}}}}
    trainer = fleet.distributed_model(model, loss_fn=loss, config=splits)
    optimizer = fleet.distributed_optimizer(paddle.optimizer.SGD(1.0, parameters=model.parameters()))
    before = on_the_link()
    for batch in batches:
        share = np.split(batch, groups.get_data_parallel_world_size(), axis=1)[groups.get_data_parallel_rank()]
        trainer.train_batch([paddle.to_tensor(part) for part in share], optimizer)
    crossed = on_the_link() - before
    whole, wanted = dist.gather_state_dict(model.state_dict()), alone.state_dict()
    def farthest(state):
        return max(float(np.abs(np.asarray(state[name]) - wanted[name].numpy()).max()) for name in wanted)
    print(json.dumps([crossed, farthest(whole), farthest(first)]))
"""
ACTIVATION, GRADIENTS = ROWS * WIDTH * 4, BLOCKS * 2 * WIDTH * WIDTH * 4  # in bytes


# Each of a node's two ranks sends half of the gradients, or else a whole activation or its gradient.
@pytest.mark.parametrize(("axis", "each_way"), [("dp", GRADIENTS), ("pp", 2 * ACTIVATION)])
def test_two_hosts_train_like_one_process_and_tensor_parallelism_stays_off_the_link(
    launch, hosts, folder, axis, each_way
):
    (folder / "mesh.yaml").write_text(f"hybrid_configs: {{{axis}_degree: 2, mp_degree: 2}}")
    job = launch(TRAINING, [*TWO_BY_TWO, "--address", hosts.address, "--config", "mesh.yaml"], wrapper=hosts[0].enter)
    job.finish()
    for rank in range(4):
        crossed, error, moved = json.loads(*job.lines(rank))
        assert error < 1e-5 < 1e-3 < moved
        # The tensor-parallel sums, of an activation for each block, would be several times as much.
        assert 2 * STEPS * each_way < crossed < 3 * STEPS * each_way < STEPS * BLOCKS * ACTIVATION


def test_storage_that_the_nodes_do_not_share_is_refused_at_the_first_save(launch, hosts):
    source = """
        import paddle_dist as paddle, paddle_dist.distributed as dist
        dist.init_parallel_env()
        shared, private = sys.argv[1:]
        dist.save_state_dict({"w": paddle.arange(6)}, shared)
        state = {"w": paddle.zeros([6], "int64")}
        dist.load_state_dict(state, shared)
        print(state["w"].tolist())
        dist.save_state_dict(state, private)
        print("saved")
    """
    paths = [hosts.shared / "first-save", hosts.private / "first-save"]
    job = launch(source, ["--nodes", "2", "--address", hosts.address], args=paths, wrapper=hosts[0].enter).finish(1)
    assert job.lines(0) == job.lines(1) == ["[0, 1, 2, 3, 4, 5]"]
    assert "do not share the storage" in job.verdict
    assert str(paths[1]) in job.verdict
    assert not [path for node in hosts for path in node.private.glob("first-save/manifest.json")]


def test_a_checkpointers_saves_are_not_shipped_but_a_named_checkpoint_is(folder, monkeypatch):
    import paddle_dist as paddle
    from paddle_dist.distributed.checkpoint.series import Series
    from paddle_dist.launch import shipping

    monkeypatch.chdir(folder)
    Series("run").save(10, {"w": paddle.ones([2])}).wait()
    paddle.distributed.save_state_dict({"w": paddle.ones([2])}, "pretrained")
    (folder / "step-1").mkdir()
    (folder / "step-1/manifest.json").touch()
    shipped = shipping.select([])
    assert {"pretrained/manifest.json", "step-1/manifest.json"} < set(shipped)
    assert (folder / "run/step-00000010/manifest.json").exists()
    assert not [path for path in shipped if path.startswith("run/")]
