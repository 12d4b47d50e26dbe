"""`paddle-dist checkpoint`, on checkpoints that real ranks wrote."""

import json
import os
import pickle
import resource
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from checkpoint.small_state import flip, save, shards_in, state_of, wholes
from cpu_runs import pooled
from ranks import on_ranks, run_job
from training import saved_cases
from training.test_saving import PEER, unbroken_run

import paddle_dist as paddle
from paddle_dist import distributed as dist
from paddle_dist.cli import main
from paddle_dist.distributed.checkpoint import Series


@pytest.fixture
def command(capsys):
    def run(*words, status=0):
        assert main(["checkpoint", *map(str, words)]) == status
        return "".join(capsys.readouterr())

    return run


def save_series(path):
    for number in 9, 10:
        Series(path).save(number, state_of(number)).wait()


@pytest.fixture
def series(tmp_path):
    on_ranks(2, save_series, tmp_path / "run")
    return tmp_path / "run"


def test_inspect_lists_a_series_and_what_its_latest_holds(series, command):
    rows = [line.split() for line in command("inspect", series).splitlines()]
    assert [row[0] for row in rows[1:3]] == [str(series / "step-00000009"), str(series / "step-00000010")]
    assert ["model.rows", "float32", "[7,", "4]", "112", "B", "2"] in rows and ["step", "10"] in rows
    report = json.loads(command("inspect", series / "step-00000009/manifest.json", "--json"))["latest"]
    assert (report["ranks"], report["bytes"], report["values"]["step"]) == (2, 4 * (28 + 18 + 5), 9)
    assert report["tensors"]["model.columns"]["shape"] == [3, 6]
    assert report["files"] == {path.name: path.stat().st_size for path in shards_in(series / "step-00000009")}


def test_verify_names_each_bad_file_and_no_other(series, command):
    assert command("verify", series).count(": ok") == 2
    old, new = shards_in(series / "step-00000009"), shards_in(series / "step-00000010")
    flip(old[0], 8 * old[0].stat().st_size - 1)
    old[1].unlink()
    output = command("verify", series, status=1)
    assert [str(path) in output for path in old + new] == [True, True, False, False]
    report = json.loads(command("verify", series, "--json", status=1))
    assert [len(row["errors"]) for row in report["checkpoints"]] == [2, 0]
    assert str(old[1]) in command("inspect", series, status=1)


@pytest.mark.parametrize("action", ["inspect", "verify", "export"])
def test_what_is_no_checkpoint_is_an_error(tmp_path, command, action):
    rest = [tmp_path / "out.pdparams"] * (action == "export")
    assert "holds no checkpoint" in command(action, tmp_path, *rest, status=1)
    assert "does not exist" in command(action, tmp_path / "absent", *rest, status=1)
    paddle.save(1, tmp_path / "model.pdparams")
    assert "paddle.load" in command(action, tmp_path, *rest, status=1)
    assert "is a file" in command(action, tmp_path / "model.pdparams", *rest, status=1)


def test_names_never_reach_the_terminal_as_control_codes(tmp_path, command):
    name = "é\x1b[2J\x9b\x7f\n\u202e\ud800"
    dist.save_state_dict({name: {name: paddle.ones([1]), "note": name}}, path := tmp_path / "a\x1b]0;b")
    outputs = [command("inspect", path), command("verify", path), command("inspect", path, "--json")]
    outputs += [command("export", path, path / "x.pdparams", status=1), command("export", path, path / "x.pdstates")]
    assert "é\\x1b[2J" in outputs[0] and all(output.replace("\n", "").isprintable() for output in outputs)


def test_export_merges_the_latest_weights_under_the_models_keys(series, tmp_path, command):
    command("export", series, tmp_path / "out.safetensors")
    command("export", series, tmp_path / "out.pdparams")
    np.testing.assert_equal(safetensors.numpy.load_file(tmp_path / "out.safetensors"), wholes(10))
    np.testing.assert_equal(paddle.load(tmp_path / "out.pdparams", return_numpy=True), wholes(10))
    assert "lacks ['step']" in command("export", series, tmp_path / "all.safetensors", "--all")
    assert sorted(safetensors.numpy.load_file(tmp_path / "all.safetensors")) == sorted(f"model.{k}" for k in wholes(0))
    command("export", series, tmp_path / "all.pdstates")
    np.testing.assert_equal(paddle.load(tmp_path / "all.pdstates", return_numpy=True), dict(model=wholes(10), step=10))


def test_a_lone_state_dict_keeps_its_keys_ties_and_dtypes(tmp_path, command):
    tied = paddle.to_tensor([1.5, -2.0], "bfloat16")
    state = {"model.embedding": tied, "head": tied, "model.count": paddle.to_tensor(3), "none": paddle.ones([0, 2])}
    dist.save_state_dict(state, tmp_path)
    command("export", tmp_path, tmp_path / "out.pdparams")
    command("export", tmp_path, tmp_path / "out.safetensors")
    back, arrays = paddle.load(tmp_path / "out.pdparams"), safetensors.numpy.load_file(tmp_path / "out.safetensors")
    assert list(back) == list(state) and arrays["head"].dtype == ml_dtypes.bfloat16
    for key, x in state.items():
        assert (back[key].dtype, back[key].tolist(), arrays[key].tolist()) == (x.dtype, x.tolist(), x.tolist())
    command("export", tmp_path, tmp_path / "out.pdparams", "--part", "model")
    assert list(paddle.load(tmp_path / "out.pdparams")) == ["embedding", "count"]


def test_training_goes_on_from_exported_files(tmp_path, command):
    model, optimizer = saved_cases.build(paddle)
    saved_cases.train(paddle, model, optimizer, range(3))
    dist.save_state_dict({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, tmp_path)
    for suffix in "pdparams", "pdopt":
        command("export", tmp_path, tmp_path / f"out.{suffix}")
    expected = saved_cases.train(paddle, model, optimizer, range(3, 6))
    np.testing.assert_array_equal(saved_cases.resume(paddle, tmp_path / "out"), expected)


def train_with_checkpointer(path):
    model, optimizer = saved_cases.build(paddle)
    if dist.get_world_size() > 1:
        model, optimizer, _ = dist.sharding.group_sharded_parallel(model, optimizer, "p_g_os")
    with dist.Checkpointer(path, model=model, optimizer=optimizer, notes={"best": paddle.ones([2]), "tries": 4}) as run:
        for step in range(3):
            saved_cases.train(paddle, model, optimizer, [step])
            run.step()


def test_a_checkpointers_run_goes_on_from_exported_files(tmp_path, command):
    on_ranks(2, train_with_checkpointer, run := tmp_path / "run")
    for suffix in "pdparams", "pdopt", "pdstates":
        command("export", run, tmp_path / f"out.{suffix}")
    np.testing.assert_allclose(saved_cases.resume(paddle, tmp_path / "out"), unbroken_run(), rtol=1e-4, atol=1e-5)
    notes = paddle.load(tmp_path / "out.pdstates")["notes"]
    assert (notes["best"].tolist(), notes["tries"]) == ([1, 1], 4)
    rows = [line.split() for line in command("inspect", run).splitlines()]
    assert ["steps", "3"] in rows and ["notes.tries", "4"] in rows and not any("random" in str(row) for row in rows)


@pytest.mark.skipif(not PEER.exists(), reason="PADDLE_PYTHON names no Python that has PaddlePaddle")
def test_paddle_goes_on_from_exported_files(tmp_path, command):
    # A new job, since generated names count the layers that a process has made.
    assert run_job(2, train_with_checkpointer, tmp_path / "run")[0] == 0
    for suffix in "pdparams", "pdopt":
        command("export", tmp_path / "run", tmp_path / f"out.{suffix}")
    paddle.save(saved_cases.nested(paddle), tmp_path / "out.pdstates")
    output = subprocess.check_output(
        ["env", "-u", "LD_PRELOAD", PEER, saved_cases.__file__, "resume", tmp_path / "out"], text=True
    )
    np.testing.assert_allclose(json.loads(output.splitlines()[-1])[0], unbroken_run(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("kind", "dtype"), [("SGD", "float32"), ("Momentum", "float32"), ("AdamW", "bfloat16")])
def test_an_exported_optimizer_is_the_file_that_save_would_write(tmp_path, command, kind, dtype):
    model = paddle.nn.Sequential(paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 2)).to(dtype=dtype)
    optimizer = getattr(paddle.optimizer, kind)(0.1, parameters=model.parameters()[::-1], multi_precision=True)
    with dist.Checkpointer(tmp_path, model=model, optimizer=optimizer) as run:
        model[0](paddle.ones([1, 2], dtype)).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
        run.step()
    command("export", tmp_path, tmp_path / "exported.pdopt")
    paddle.save(optimizer.state_dict(), tmp_path / "saved.pdopt")
    exported, saved = (tmp_path / f"{name}.pdopt" for name in ("exported", "saved"))
    np.testing.assert_equal(paddle.load(exported, return_numpy=True), paddle.load(saved, return_numpy=True))
    exported, saved = (pickle.loads(path.read_bytes()) for path in (exported, saved))
    assert exported.keys() == saved.keys()
    np.testing.assert_equal(exported.get("master_weights"), saved.get("master_weights"))


def test_checkpoints_of_any_names_in_a_folder_are_listed_and_verified(tmp_path, command):
    for name in "best", "epoch_2":
        save(tmp_path / name, 1)
    assert command("verify", tmp_path).count(": ok") == 2 and "epoch_2" in command("inspect", tmp_path)
    assert "name one" in command("export", tmp_path, tmp_path / "out.pdparams", status=1)


def test_an_export_that_fails_leaves_the_old_file_and_no_other(tmp_path, command):
    on_ranks(2, save, saved := tmp_path / "saved", 1)
    paddle.save("old", output := tmp_path / "out.pdparams")
    victim = shards_in(saved)[1]
    assert "one of ['model']" in command("export", saved, output, "--part", "modle", status=1)
    assert "no part called 'optimizer'" in command("export", saved, tmp_path / "out.pdopt", status=1)
    assert "must end in" in command("export", saved, tmp_path / "out.bin", status=1)
    assert "shard" in command("export", saved, victim, status=1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        assert f"{output}: File too large" in command("export", saved, output, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    flip(victim, 8 * victim.stat().st_size - 1)
    assert str(victim) in command("export", saved, output, status=1)
    assert (paddle.load(output), sorted(os.listdir(tmp_path))) == ("old", ["out.pdparams", "saved"])


@pooled
def test_export_needs_room_for_one_tensor_and_not_for_all(tmp_path):
    dist.save_state_dict({f"w{index}": paddle.ones([1 << 20]) for index in range(32)}, tmp_path)
    script = """
import re, paddle_dist.distributed.checkpoint.exporting
from paddle_dist.cli import main
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak()
assert not any(main(["checkpoint", "export", ".", name]) for name in ("out.pdparams", "out.safetensors"))
print(peak() - before)
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert int(output.split()[-1]) < 40 << 10 and (tmp_path / "out.safetensors").stat().st_size > 128 << 20
