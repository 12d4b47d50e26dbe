"""Paddle's calls for sharding, saving and loading, and what is refused."""

import copy
import pickle

import numpy as np
import pytest
from ranks import on_ranks, run_job
from sharded_runs import STAGES, Run, assert_alike, build, loss_of, make_optimizer, mesh_of

import paddle_dist as paddle
from paddle_dist import _core, nn
from paddle_dist import distributed as dist
from paddle_dist.distributed.mesh import Mesh
from paddle_dist.distributed.sharding import group_sharded_parallel, save_group_sharded_model, shard


def arrays_of(model):
    return {name: value.numpy() for name, value in model.state_dict().items()}


def trained(steps, degrees, stage=0, run=None):
    run = run or Run(degrees, stage, "adamw")
    for step in steps:
        run.backward(step)
        run.step()
    return run


def through_paddles_call(level, in_replicas=False, **options):
    rank = dist.get_rank()
    if in_replicas:  # Not the mesh's usual order.
        options["group"] = dist.new_group([rank % 2, rank % 2 + 2])
        options["dp_group"] = dist.new_group([rank // 2 * 2, rank // 2 * 2 + 1])
    model = build()
    if rank:
        model.tokens.weight.fill_(9)
    optimizer = make_optimizer("adamw", model)
    if "exclude_layer" in options:
        options["exclude_layer"] = ["LayerNorm", id(model.blocks[1])]
    assert group_sharded_parallel(model, optimizer, level, "a scaler", **options) == (model, optimizer, "a scaler")
    for step in range(2):
        loss_of(model, rank, step).backward()
        optimizer.step()
        optimizer.clear_grad()
    if "exclude_layer" in options and rank == 0:
        model.blocks[1](paddle.ones([7]))  # It needs no other rank.
    model.get_all_parameters()
    return arrays_of(model) if rank == 0 and loss_of(model, 0) > 0 else None


@pytest.mark.parametrize(
    ("ranks", "level", "options"),
    [
        (2, "os", {"sync_buffers": True}),
        (2, "os_g", {"buffer_max_size": 100, "sync_comm": True}),
        (2, "p_g_os", {"segment_size": 0, "exclude_layer": True}),
        (4, "p_g_os", {"in_replicas": True}),
    ],
    ids=str,
)
def test_group_sharded_parallel_trains_from_the_first_ranks_weights(ranks, level, options, device):
    expected = trained(range(2), {"sharding": ranks}).weights()
    assert_alike(on_ranks(ranks, through_paddles_call, level, **options)[0], expected)


def train_and_save(stage, folder):
    run = trained(range(2), {"sharding": 3}, stage)
    save_group_sharded_model(run.model, folder, run.optimizer)


def load_and_train(stage, folder, before_sharding):
    run = Run({"sharding": 2}, 0, "adamw") if not stage else Run({"sharding": 2}, stage, "adamw", guarded=True)
    if before_sharding:
        run.model = build()
        run.optimizer = make_optimizer("adamw", run.model)
    else:
        trained([9], None, run=run)
    run.optimizer.set_state_dict(paddle.load(f"{folder}/model.pdopt"))
    run.model.set_state_dict(paddle.load(f"{folder}/model.pdmodel"))
    if before_sharding:
        shard(run.model, run.mesh, stage)
    return trained([2], None, run=run).weights()


@STAGES
def test_a_saved_run_goes_on_in_one_process_or_on_other_ranks(stage, device, tmp_path):
    folder = str(tmp_path / "new")
    on_ranks(3, train_and_save, stage, folder)
    unbroken = trained(range(2), {"sharding": 3})
    unbroken.shares = range(2)
    expected = trained([2], None, run=unbroken).weights()
    assert_alike(load_and_train(0, folder, False), expected)
    for before_sharding in (False, True):
        assert_alike(on_ranks(2, load_and_train, stage, folder, before_sharding), [expected] * 2)


def exchange_parts(stage):
    run = trained([0], {"sharding": 2}, stage)
    states, weights = [], arrays_of(run.model)
    dist.all_gather_object(states, {key: value.numpy() for key, value in run.optimizer.state_dict().items()})
    expected = trained([1], None, run=run).weights()
    with pytest.raises(ValueError, match=r"not the part that this rank holds|has shape"):
        run.optimizer.set_state_dict(states[1 - dist.get_rank()])
    run.optimizer.set_state_dict(states[dist.get_rank()])
    run.model.set_state_dict(weights)
    np.testing.assert_equal(trained([1], None, run=run).weights(), expected)

    even = shard(nn.Linear(4, 4), run.mesh, stage)
    optimizer = paddle.optimizer.Adam(parameters=even.parameters())
    even(paddle.ones([4])).backward()
    optimizer.step()
    dist.broadcast_object_list(firsts := [{key: x.numpy() for key, x in optimizer.state_dict().items()}], 0)
    if dist.get_rank():
        with pytest.raises(ValueError, match="not the part that this rank holds"):
            optimizer.set_state_dict(firsts[0])


@pytest.mark.parametrize("stage", [1, 3])
def test_a_ranks_optimizer_state_loads_on_that_rank_and_on_no_other(stage, device):
    on_ranks(2, exchange_parts, stage)


def copies_of_a_sharded_model():
    run = trained([0], {"sharding": 2}, 3)
    expected, twin = run.weights(), copy.deepcopy(run.model)
    pickled = pickle.loads(pickle.dumps(run.model.tokens.weight))
    trained([1], None, run=run)
    if dist.get_rank():
        loss_of(twin, 0).backward()
        assert twin.one_row.grad is not None
        np.testing.assert_equal(arrays_of(twin), expected)
        np.testing.assert_equal(pickled.numpy(), expected["tokens.weight"])


def test_a_copy_is_a_plain_model(device):
    on_ranks(2, copies_of_a_sharded_model)


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.register_buffer("seen", paddle.full([2], dist.get_rank() + 5.0))

    def forward(self, x):
        self.seen.add_(x)
        return super().forward(x)


def buffers_after_a_step():
    model = shard(Counting(), mesh_of(sharding=2), 3)
    model(paddle.full([2], dist.get_rank() + 1.0)).backward()
    return model.seen.tolist()


def test_saved_buffers_stay_equal(device):
    assert on_ranks(2, buffers_after_a_step) == [[6, 6]] * 2


def calls_under_way():
    """What has been started, and not waited for, as each layer's forward ends and as its gradient is made."""
    model = shard(nn.Sequential(*(nn.Linear(4, 4, bias_attr=False) for _ in range(4))), mesh_of(sharding=2), 3)
    packs, seen = model._sharder._packs, []

    def note(*_):
        seen.append("".join("W" if p.whole else "g" if p.arriving else "r" if p._reduction else "." for p in packs))

    for layer in model:
        layer.register_forward_post_hook(note)
        layer.weight.register_hook(note)
    for _ in range(2):
        seen.clear()
        model(paddle.to_tensor([1.0] * 4, stop_gradient=False)).backward()
    return seen


def test_the_next_unit_is_gathered_and_the_last_reduced_while_one_computes(device):
    forward, backward = ["Wg..", ".Wg.", "..Wg", "..gW"], ["..gW", ".gWr", "gWr.", "Wr.."]
    assert on_ranks(2, calls_under_way) == [forward + backward] * 2


def go_separate_ways(stage, fault):
    model = shard(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), Mesh({"sharding": 2}), stage)
    optimizer, first = paddle.optimizer.SGD(parameters=model.parameters()), dist.get_rank() == 0
    for step in range(3 if first and fault == "batches" else 2):
        model(paddle.ones([2])).backward()
        if first or fault != "steps":
            optimizer.step()
        if first and (fault, step) == ("loads", 0):
            model[0].bias.set_value(paddle.ones([2]))
    if first and fault == "reads":
        model[0].weight.numpy()
    dist.barrier()


@pytest.mark.parametrize(("stage", "fault"), [(1, "batches"), (2, "steps"), (2, "loads"), (3, "reads")])
def test_what_only_one_rank_does_is_an_error_that_says_so(stage, fault):
    status, output = run_job(2, go_separate_ways, stage, fault)
    assert status != 0
    assert "sharding's vote" in output
    assert "timed out" not in output


def different_models():
    with pytest.raises(ValueError, match="shard: the ranks have built different models"):
        shard(nn.Linear(2, 2 + dist.get_rank()), mesh_of(sharding=2), 2)
    with pytest.raises(ValueError, match="averaged by a DataParallel"):
        shard(paddle.DataParallel(nn.Linear(2, 2)), mesh_of(sharding=2), 2)


def test_models_that_cannot_be_sharded_are_refused():
    on_ranks(2, different_models)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": "p"}, "level='p'"),
        ({"offload": True}, "offload=True"),
        ({"group": [0]}, r"group=\[0\]"),
        ({"segment_size": -1}, "segment_size=-1"),
        ({"optimizer": None}, "optimizer must be"),
        ({"model": nn.ReLU()}, "parameters that the model lacks"),
    ],
)
def test_bad_arguments_are_refused_by_name(options, message):
    model = nn.Linear(2, 2)
    arguments = {"model": model, "optimizer": paddle.optimizer.SGD(parameters=model.parameters()), "level": "os"}
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        group_sharded_parallel(**arguments | options)


@STAGES
def test_what_a_sharded_parameter_cannot_do_is_refused(stage, tmp_path):
    model = shard(nn.Linear(2, 2), mesh_of(), stage)
    optimizer = paddle.optimizer.SGD(parameters=model.parameters())
    (tmp_path / "file").touch()
    refusals = {
        "sharded already": lambda: shard(model, mesh_of(), stage),
        "before sharding": lambda: model.to(dtype="float64"),
        "cannot be lent": lambda: np.from_dlpack(model.weight.detach()),
        "use sync_op=True": lambda: dist.all_reduce(model.weight, sync_op=False),
        "is a file": lambda: save_group_sharded_model(model, str(tmp_path / "file")),
        "is not sharded": lambda: save_group_sharded_model(nn.Linear(2, 2), str(tmp_path)),
    }
    for message, call in refusals.items():
        with pytest.raises((ValueError, RuntimeError), match=message):
            call()

    stale = model(paddle.to_tensor([1.0, 2.0], stop_gradient=False))
    with mesh_of().step.accumulating():
        model(paddle.ones([2])).backward()
        with pytest.raises(RuntimeError, match="not final"):
            optimizer.step()
    with pytest.raises(RuntimeError, match="no rank has all of its gradient"):
        _ = model.weight.grad
    optimizer.step()
    with pytest.raises(RuntimeError, match="modified in place"):
        stale.backward()
    model.adapter = nn.Linear(2, 2)
    with pytest.raises(RuntimeError, match=r"adapter\.weight was added after"):
        model(paddle.ones([2]))


def test_an_op_has_released_storage_refilled_without_a_write(device):
    x, y, calls = paddle.zeros([100]), paddle.zeros([100]), []

    def refill(target, tags):
        calls.append(tags)
        _core.refill([target], [paddle.arange(100, dtype="float32")])

    for tag, tensor in enumerate([x, y]):
        _core.set_refiller([tensor], tag, lambda tags, tensor=tensor: refill(tensor, tags))
    _core.release_storage(y)
    assert (x[3] + y[7]).item() == 7
    assert (calls, y.inplace_version) == ([[0, 1]], 0)
