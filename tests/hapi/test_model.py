"""Model and its callbacks in one process, against loops written by hand."""

import os
import pty
import struct
import subprocess
import sys
import termios
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import paddle_dist as paddle
from paddle_dist import callbacks, nn
from paddle_dist.metric import Accuracy
from paddle_dist.nn import functional as F
from paddle_dist.static import InputSpec

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(10, 4)).astype("float32"), RNG.integers(0, 3, 10)


def data(*fields):
    return paddle.io.TensorDataset([paddle.to_tensor(field) for field in fields or (X, Y)])


def parts(rate=None):
    paddle.seed(0)
    net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.2), nn.Tanh(), nn.Linear(8, 3))
    rate = rate or paddle.optimizer.lr.CosineAnnealingDecay(0.1, 10)
    return net, paddle.optimizer.Momentum(rate, parameters=net.parameters())


def prepared(rate=None, kind=paddle.Model, **options):
    net, optimizer = parts(rate)
    model = kind(net)
    model.prepare(optimizer, nn.CrossEntropyLoss(), Accuracy(), **options)
    return model


def flat(net):
    return np.concatenate([p.astype("float32").numpy().ravel() for p in net.parameters()])


class Notes(callbacks.Callback):
    def __init__(self):
        self.calls, self.losses = [], []
        for name in filter(lambda name: name.startswith("on_"), dir(self)):
            setattr(self, name, lambda *arguments, name=name: self.note(name[3:], *arguments))

    def note(self, name, *arguments):
        self.calls.append(" ".join([name, *map(str, arguments[:-1])]))
        if name == "train_batch_end":
            self.losses += arguments[-1]["loss"]


@pytest.mark.parametrize(("every", "limit"), [(1, None), (2, None), (1, 4), (2, 8)])
def test_fit_is_the_loop_that_one_would_write(every, limit, device):
    net, optimizer = parts()
    losses = []
    for count in range(limit or 6):
        epoch, step = divmod(count, 3)
        rows = np.random.RandomState(epoch).permutation(10)[4 * step : 4 * step + 4]
        loss = F.cross_entropy(net(paddle.to_tensor(X[rows])), paddle.to_tensor(Y[rows]))
        loss.backward()
        losses.append(loss.item())
        if (step + 1) % every == 0 or step == 2:
            optimizer.step()
            optimizer.clear_grad()
        optimizer._learning_rate.step()
    model, notes = prepared(), Notes()
    model.fit(data(), data(), 4, 2, verbose=0, callbacks=notes, accumulate_grad_batches=every, num_iters=limit)
    assert_array_equal(flat(model), flat(net))
    assert_allclose(notes.losses, losses)


def test_callbacks_come_in_paddles_order():
    model, notes = prepared(), Notes()
    model.fit(data(), data(), [5, 10], epochs=2, eval_freq=2, verbose=0, callbacks=[notes])
    assert notes.params == {"batch_size": None, "epochs": 2, "steps": 2, "verbose": 0, "metrics": ["loss", "acc"]}
    model.predict(data(), 10, verbose=0, callbacks=notes)
    steps = "train_batch_begin 0,train_batch_end 0,train_batch_begin 1,train_batch_end 1"
    assert ",".join(notes.calls) == (
        f"train_begin,epoch_begin 0,{steps},epoch_end 0,eval_begin,eval_batch_begin 0,eval_batch_end 0,eval_end,"
        f"epoch_begin 1,{steps},epoch_end 1,train_end,"
        "predict_begin,predict_batch_begin 0,predict_batch_end 0,predict_end"
    )


def test_evaluate_and_predict_cover_all_samples(device):
    model = prepared()
    model.train_batch(X, Y)
    scores = model.network.eval()(paddle.to_tensor(X))
    model.network.train()
    found = model.evaluate(data(), 4, verbose=0)
    loss = F.cross_entropy(scores, paddle.to_tensor(Y)).item()
    assert found == {"loss": [pytest.approx(loss)], "acc": np.mean(scores.numpy().argmax(1) == Y)}
    assert model.evaluate(data(), 4, verbose=0, num_iters=1) == model.evaluate(data(X[:4], Y[:4]), 4, verbose=0)
    (batches,) = model.predict(data(), 4, verbose=0)
    assert list(map(len, batches)) == [4, 4, 2]
    for outputs in model.predict(data(), 4, stack_outputs=True, verbose=0), model.predict_batch(X):
        assert_allclose(outputs[0], scores.numpy(), atol=1e-6)
    assert model.eval_batch([X], [Y]) == ([pytest.approx(loss)], [found["acc"]])


class Two(nn.Layer):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 3)

    def forward(self, x, shift, mask=None):
        assert mask is None
        return self.head(x), self.head(x + shift).sum(1)


class Dicts(paddle.io.Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, at):
        return {"size": X[at, 0], "shift": X[at] ** 2, "class": Y[at], "x": X[at]}


SPEC = InputSpec([None, 4])


@pytest.mark.parametrize(
    "specs", [{"inputs": [SPEC] * 2}, {"inputs": {"shift": SPEC, "x": SPEC}}, {"labels": [SPEC] * 2}]
)
@pytest.mark.parametrize("source", [lambda: data(X, X**2, Y, X[:, 0]), Dicts])
def test_several_inputs_labels_outputs_and_losses(specs, source):
    def losses(scores, total, classes, sizes):
        return [F.cross_entropy(scores, classes), F.mse_loss(total, sizes)]

    net = Two()
    terms = losses(*net(paddle.to_tensor(X), paddle.to_tensor(X**2)), paddle.to_tensor(Y), paddle.to_tensor(X[:, 0]))
    expected = net.head.weight - 0.1 * paddle.grad(sum(terms), net.head.weight)[0]
    model = paddle.Model(net, **specs)
    model.prepare(paddle.optimizer.SGD(0.1, parameters=model.parameters()), losses)
    assert_allclose(model.evaluate(source(), 3, verbose=0)["loss"], [term.item() for term in terms], rtol=1e-5)
    model.fit(source(), batch_size=10, verbose=0)
    assert_allclose(net.head.weight.numpy(), expected.numpy(), atol=1e-6)
    assert [x.shape for x in model.predict(source(), 3, stack_outputs=True, verbose=0)] == [(10, 3), (10,)]
    assert model.summary()["total_params"] == 15


def test_a_subclass_gets_each_batch():
    class Doubling(paddle.Model):
        def train_batch(self, inputs, labels=None, update=True):
            return super().train_batch([2 * inputs[0]], labels, update)

    runs = [(prepared(kind=Doubling), data(), Notes()), (prepared(), data(2 * X, Y), Notes())]
    for model, source, notes in runs:
        paddle.seed(1)
        model.fit(source, batch_size=4, verbose=0, callbacks=notes)
    assert_array_equal(flat(runs[0][0]), flat(runs[1][0]))
    assert runs[0][2].losses == runs[1][2].losses


@pytest.mark.parametrize("configs", ["O1", {"level": "O2", "init_loss_scaling": 64}, {"dtype": "bfloat16"}], ids=str)
def test_mixed_precision_follows_float32(configs, device, tmp_path):
    runs = []
    for options in {}, {"amp_configs": configs}:
        model = prepared(**options)
        model.fit(data(), batch_size=5, epochs=2, verbose=0)
        runs.append(flat(model))
    assert 0 < np.abs(runs[0] - runs[1]).max() < 0.02
    model.save(tmp_path / "x")
    assert (tmp_path / "x.pdscaler").exists() == ("bfloat16" not in str(configs))


def test_figures_are_read_only_when_they_are_shown(capsys):
    events = []

    class Watched(Accuracy):
        def compute(self, *args):
            events.append("c")
            return super().compute(*args)

        def update(self, *args):
            events.append("U")
            return super().update(*args)

    model = prepared()
    model.prepare(model._optimizer, model._loss, Watched())
    model.fit(data(), log_freq=4)
    assert "".join(events) == "ccccUUUUccccUUUUccUU"
    lines = capsys.readouterr().out.splitlines()
    assert [line[:17] for line in lines] == ["Epoch 1/1", *(f"step {at:2}/10 - loss" for at in (4, 8, 10))]


def test_a_terminal_gets_a_bar():
    script = f"import runpy; t = runpy.run_path({__file__!r}); t['prepared']().fit(t['data']())"
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    subprocess.run([sys.executable, "-c", script], stdout=theirs, check=True, timeout=100)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert "Epoch 1/1: 100%" in shown and "acc: " in shown and shown.count("\n") == 1


def test_a_loaded_model_trains_on_as_the_saved_one(tmp_path):
    first, second = prepared(), prepared()
    first.fit(data(), batch_size=4, epochs=3, save_dir=tmp_path, save_freq=2, verbose=0)
    assert sorted(path.stem for path in tmp_path.glob("*.pdopt")) == ["0", "2", "final"]
    second.load(tmp_path / "final.pdparams")
    for model in first, second:
        paddle.seed(1)
        model.fit(data(), batch_size=4, verbose=0)
    assert_array_equal(flat(first), flat(second))


def test_weights_that_do_not_fit_are_skipped_only_on_request(tmp_path):
    (saved := prepared()).save(tmp_path / "a")
    other = paddle.Model(nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Tanh(), nn.Linear(8, 5)))
    before = flat(other)
    with pytest.raises(ValueError, match=r"3.weight has shape \[8, 3\].*skip_mismatch"):
        other.load(tmp_path / "a")
    assert_array_equal(flat(other), before)
    with pytest.warns(UserWarning, match="3.bias"):
        other.load(tmp_path / "a", skip_mismatch=True)
    assert_array_equal(flat(other), np.concatenate([flat(saved)[:40], before[40:]]))


def watch(callback, values):
    callback.set_model(model := prepared(0.1))
    callback.on_train_begin()
    for value in values:
        callback.on_eval_end({"loss": [value], "acc": value})
        yield model.stop_training, model._optimizer.get_lr()


@pytest.mark.parametrize(
    ("options", "evaluations"),
    [
        ({}, 3),
        ({"patience": 2}, 6),
        ({"patience": 2, "min_delta": 0.5}, 4),
        ({"monitor": "acc", "patience": 3}, 4),
        ({"baseline": 4.5}, 1),
        ({"mode": "max"}, 2),
    ],
)
def test_early_stopping_waits_for_its_patience(options, evaluations):
    stops = [stop for stop, _ in watch(callbacks.EarlyStopping(**options), [5, 4, 4, 3.8, 4, np.nan])]
    assert stops.index(True) + 1 == evaluations


def test_a_plateau_lowers_the_rate_as_in_paddle():
    callback = callbacks.ReduceLROnPlateau(patience=2, cooldown=1, factor=0.5, min_lr=0.02)
    rates = [rate for _, rate in watch(callback, [5, 4, 4, 4, 4, 4, 4, 3.8, 4, 4, 4, 4])]
    assert rates == [0.1] * 3 + [0.05] * 2 + [0.025] * 4 + [0.02] * 3


def test_a_schedule_may_step_by_epoch():
    model = prepared()
    model.fit(data(), epochs=2, verbose=0, callbacks=callbacks.LRScheduler(by_step=False, by_epoch=True))
    assert model._optimizer._learning_rate.last_epoch == 2


def test_a_schedule_that_follows_the_loss_gets_each_evaluations():
    model = prepared(paddle.optimizer.lr.ReduceOnPlateau(0.1, mode="max", patience=0, threshold=0.9))
    model.fit(data(), data(), 5, epochs=3, verbose=0)
    assert model._optimizer.get_lr() == pytest.approx(0.001)


def scalars_in(folder):
    from tensorboardX.proto.event_pb2 import Event  # Here, since it imports PyTorch.

    (path,) = folder.iterdir()
    rest = path.read_bytes()
    while rest:
        (size,) = struct.unpack_from("<Q", rest)
        event, rest = Event.FromString(rest[12 : 12 + size]), rest[16 + size :]
        yield from ((value.tag, value.simple_value, event.step) for value in event.summary.value)


@pytest.mark.parametrize("kind", ["TensorBoard", "VisualDL", "WandbCallback"])
def test_dashboards_get_every_step(kind, tmp_path, monkeypatch):
    written = []

    def log(figures):
        written.extend((tag, value, figures["train/step"]) for tag, value in figures.items())

    writer = types.SimpleNamespace(add_scalar=lambda *row: written.append(row), flush=list, close=list)
    run = types.SimpleNamespace(log=log, define_metric=lambda name, step_metric: None)
    monkeypatch.setitem(sys.modules, "visualdl", types.SimpleNamespace(LogWriter=lambda folder: writer))
    monkeypatch.setitem(sys.modules, "wandb", types.SimpleNamespace(run=None, init=lambda **_: run))
    notes = Notes()
    for callback in notes, getattr(callbacks, kind)(str(tmp_path)):
        (model := prepared()).fit(data(), data(), 4, 2, verbose=0, callbacks=callback)

    def series(tag):
        return [(step, value) for name, value, step in written or scalars_in(tmp_path) if name == tag]

    assert_allclose(series("train/loss"), list(enumerate(notes.losses)), rtol=1e-6)
    assert_allclose(
        series("train/learning_rate"), [(at, 0.05 + 0.05 * np.cos(at * np.pi / 10)) for at in range(6)], 1e-6
    )
    assert_allclose(series("eval/acc")[1], (6, model.evaluate(data(), verbose=0)["acc"]), rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: paddle.Model(m.network).fit(data()), r"give both to prepare\(\)"),
        (lambda m: m.prepare(loss=nn.MSELoss), "loss=<class"),
        (lambda m: m.prepare(metrics="acc"), "metrics has 'acc'"),
        (lambda m: m.prepare(amp_configs={"use_fp16_guard": True}), "use_fp16_guard"),
        (lambda m: m.fit(), "not a NoneType"),
        (lambda m: m.fit(X), "TensorDataset"),
        (lambda m: m.fit(data(), batch_size=0), "batch_size=0"),
        (lambda m: m.fit(data(), batch_size=11, drop_last=True), "no batch in epoch 0"),
        (lambda m: m.fit(data(), callbacks=[len]), "instance of callbacks.Callback"),
        (lambda m: m.fit(data(), callbacks=callbacks.EarlyStopping()), "give fit eval_data"),
        (lambda m: m.fit(data(), data(), callbacks=callbacks.EarlyStopping("val_acc")), r"\['loss', 'acc'\]"),
        (lambda m: m.fit(data(), data(), callbacks=callbacks.ReduceLROnPlateau()), "a schedule sets"),
        (lambda m: m.fit([[X, Y]], callbacks=callbacks.Checkpointer(None)), "no position"),
        (lambda m: m.evaluate([]), "gave no batch"),
        (lambda m: m.save("x", training=False), "describe the inputs"),
        (lambda m: m.save("folder/"), "must end in"),
        (lambda m: m.load("nowhere"), "there is no"),
    ],
)
def test_bad_input_is_named_before_anything_is_trained(call, message):
    before = flat(model := prepared())
    with pytest.raises((TypeError, ValueError, RuntimeError, FileNotFoundError), match=message):
        call(model)
    assert_array_equal(flat(model), before)
