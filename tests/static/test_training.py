"""A static program gives what the same code gives in dynamic mode."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import paddle_dist as paddle
from paddle_dist import _core, nn, optimizer, static
from paddle_dist.base.dygraph import guard as dynamic
from paddle_dist.nn import functional as F
from paddle_dist.utils import unique_name


def convolutional():
    layers = nn.Conv2D(2, 4, 3), nn.BatchNorm2D(4), nn.ReLU(), nn.Dropout(0.3), nn.AdaptiveAvgPool2D(2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(16, 3))


class Sequences(nn.Layer):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, dropout=0.2), 2)
        self.lstm, self.head = nn.LSTM(8, 4, 2, dropout=0.1), nn.Linear(4, 3)
        self.head.weight.set_value(self.head.weight / 2)
        self.register_buffer("positions", paddle.sin(paddle.arange(96.0).reshape([12, 8])))

    def forward(self, x):
        return self.head(self.lstm(self.encoder(x + self.positions[: x.shape[1]]))[0].mean(1))


def batches(shape, sizes):
    rng = np.random.default_rng(0)
    for size in sizes:
        x = rng.standard_normal([size if n is None else n for n in shape], np.float32)
        yield {"x": x, "y": rng.integers(0, 3, size)}


OPTIMIZERS = {
    "momentum": lambda rate, **more: optimizer.Momentum(rate, grad_clip=nn.ClipGradByGlobalNorm(0.5), **more),
    "adamw": lambda rate, **more: optimizer.AdamW(rate, epsilon=1e-3, grad_clip=nn.ClipGradByValue(0.1), **more),
}


@pytest.mark.parametrize("kind", OPTIMIZERS)
@pytest.mark.parametrize(("make", "shape"), [(convolutional, [None, 2, None, 6]), (Sequences, [None, None, 8])])
def test_a_program_trains_and_tests_as_dynamic_mode_does(exe, make, shape, kind):
    steps = list(batches(shape, [5, 5, 5, 5, 5, 3, 5]))
    with dynamic():
        paddle.seed(1)
        model, rate, losses = make(), optimizer.lr.StepDecay(0.1, 2, 0.5), []
        opt = OPTIMIZERS[kind](rate, parameters=model.parameters())
        for batch in steps:
            loss = F.cross_entropy(model(paddle.to_tensor(batch["x"])), paddle.to_tensor(batch["y"]))
            loss.backward()
            opt.step(), opt.clear_grad(), rate.step(), losses.append(float(loss))
        expected = model.eval()(paddle.to_tensor(steps[0]["x"][:1])).numpy()

    paddle.seed(1)
    twin, rate = make(), optimizer.lr.StepDecay(0.1, 2, 0.5)
    scores = twin(static.data("x", shape))
    loss = F.cross_entropy(scores, static.data("y", [None], "int64"))
    OPTIMIZERS[kind](rate).minimize(loss)
    test = static.default_main_program().clone(for_test=True)
    exe.run(static.default_startup_program())
    for batch, wanted in zip(steps, losses, strict=True):
        assert_allclose(exe.run(feed=batch, fetch_list=[loss])[0], wanted, rtol=1e-4)
        rate.step()
    assert_allclose(exe.run(test, {"x": steps[0]["x"][:1]}, [scores])[0], expected, atol=1e-4)
    for ours, theirs in zip(twin.state_dict().values(), model.state_dict().values(), strict=True):
        assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-4)


@pytest.mark.parametrize(
    "name", ["SGD", "Adam", "Adamax", "Adagrad", "Adadelta", "RMSProp", "Lamb", "NAdam", "RAdam", "Rprop", "ASGD"]
)
def test_each_optimizer_finds_the_parameters(exe, name):
    start = np.float32([1, -2, 3])
    with dynamic():
        expected = nn.Parameter(paddle.to_tensor(start))
        opt = getattr(optimizer, name)(0.1, parameters=[expected])
        for _ in range(5):
            (expected**2).sum().backward()
            opt.step(), opt.clear_grad()
    w = static.create_parameter([3], "float32", default_initializer=nn.initializer.Assign(start))
    getattr(optimizer, name)(0.1).minimize((w**2).sum())
    for _ in range(5):
        (found,) = exe.run(fetch_list=[w])
    assert_allclose(found, expected.numpy(), rtol=1e-5)


def test_later_runs_skip_the_python(exe, monkeypatch):
    loss = convolutional()(static.data("x", [None, 2, 6, 6])).mean()
    optimizer.Adam().minimize(loss)
    feed = {"x": np.ones([2, 2, 6, 6], np.float32)}
    for _ in range(4):
        exe.run(feed=feed, fetch_list=loss)
    monkeypatch.setattr(_core, "Backward", None)
    assert exe.run(feed=feed, fetch_list=loss) != exe.run(feed=feed, fetch_list=loss)


def test_gradients_can_be_differentiated_and_trained_on(exe):
    x, unused = static.data("x", [None]), static.data("unused", [1])
    w = static.create_parameter([], "float32", "w", default_initializer=nn.initializer.Constant(2))
    y = w * x**3
    x.stop_gradient = unused.stop_gradient = False
    first, nothing = static.gradients(y, [x, unused])
    (second,) = paddle.grad(first, x, paddle.full_like(x, 2))
    optimizer.SGD(0.01).minimize(first.sum())
    assert nothing is None
    at = np.float32([1, 2])
    for weight in 2 - 0.15 * np.arange(5):
        found = exe.run(feed={"x": at}, fetch_list=[first, second, "w@GRAD"])
        assert_allclose(np.hstack(found), [*3 * weight * at**2, *12 * weight * at, 15], rtol=1e-5)


def test_append_backward_leaves_out_what_is_frozen_blocked_or_unused(exe):
    a, b, c, d, e = (static.create_parameter([2], "float32", name) for name in "abcde")
    loss = (a * b * c).sum() + d.detach().sum()
    b.stop_gradient, _ = True, e * 2
    ((param, grad),) = static.append_backward(loss, no_grad_set={"c"})
    assert param is a
    assert_allclose(exe.run(fetch_list=grad)[0], b.numpy() * c.numpy(), rtol=1e-6)


def test_two_optimizers_step_from_the_same_weights_and_can_be_pruned(exe):
    a, b = (static.create_parameter([], "float32", default_initializer=nn.initializer.Constant(n)) for n in (2, 3))
    loss = a * b
    first, _ = optimizer.SGD(0.1, [a]).minimize(loss)
    optimizer.SGD(0.1).minimize(loss, parameters=[b])
    assert_allclose(exe.run(fetch_list=[a, b]), [1.7, 2.8])
    assert_allclose(exe.run(fetch_list=[a, b, first], use_prune=True), [1.42, 2.8])


def regression():
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup), unique_name.guard():
        loss = (nn.Linear(2, 1)(static.data("x", [None, 2])) ** 2).mean()
    return main, startup, loss


FEED = {"x": np.float32([[1, 2], [3, -1]])}


def test_programs_share_weights_by_name(exe):
    (main, startup, loss), (test, _, test_loss) = regression(), regression()
    optimizer.SGD(0.05).minimize(loss)
    exe.run(startup)
    for _ in range(5):
        assert exe.run(test, FEED, test_loss) == exe.run(main, FEED, loss)


def test_each_scope_has_its_own_weights_and_optimizer_state(exe):
    main, startup, loss = regression()
    optimizer.Adam(0.1).minimize(loss, startup)
    scopes, losses = [static.Scope(), static.Scope()], []
    for scope in scopes:
        exe.run(startup, scope=scope)
        scope.find_var("linear_0.w_0").get_tensor().set(np.float32([[1], [2]]))
    for scope in scopes * 2:
        losses.append([exe.run(main, FEED, loss, scope=scope)[0] for _ in range(5)])
    assert losses[0] == losses[1] != losses[2] == losses[3] and losses[0][0] == 13
    exe.run(startup, scope=scopes[1])
    main.set_state_dict({"linear_0.w_0": np.float32([[1], [2]])}, scopes[1])
    assert [exe.run(main, FEED, loss, scope=scopes[1])[0] for _ in range(5)] == losses[0]
    with pytest.raises(RuntimeError, match="run the startup program"):
        exe.run(main, FEED, loss)


def test_a_moving_average_is_applied_and_restored(exe):
    w = static.create_parameter([1], "float32", default_initializer=nn.initializer.Constant(1))
    optimizer.SGD(0.1).minimize(w.sum())
    average = static.ExponentialMovingAverage(0.5)
    average.update()
    test = static.default_main_program().clone(for_test=True)
    for _ in range(5):
        exe.run()
    with average.apply(exe):
        assert_allclose(
            exe.run(test, fetch_list=w)[0], np.average([0.9, 0.8, 0.7, 0.6, 0.5], 0, [1, 2, 4, 8, 16]), 1e-6
        )
    assert_allclose(w.numpy(), 0.5, 1e-6)


def test_a_loader_feeds_a_program_and_adds_nothing_to_it(exe):
    x = static.data("x", [None, 1])
    total, rows = x.sum(), np.arange(6, dtype=np.float32)[:, None]
    loader = paddle.io.DataLoader(list(rows), [x], return_list=False, batch_size=2, shuffle=True)
    assert sum(exe.run(feed=feed, fetch_list=total)[0] for feed in loader) == 15
    assert static.default_main_program().num_ops() == 1


def test_metrics_follow_the_runs(exe):
    chances, labels = static.data("p", [None, 2]), static.data("y", [None, 1], "int64")
    fetched = [*static.auc(chances, labels, slide_steps=2)[:2], static.accuracy(chances, labels)]
    rng = np.random.default_rng(0)
    p, y = rng.permutation(40).reshape(5, 8).astype(np.float32) / 40, rng.integers(0, 2, (5, 8))

    def area(p, y):
        return (p[y == 1][:, None] > p[y == 0]).mean()

    for row, truth in zip(p, y, strict=True):
        found = exe.run(feed={"p": np.stack([1 - row, row], 1), "y": truth[:, None]}, fetch_list=fetched)
    assert_allclose(found, [area(p, y), area(p[-2:], y[-2:]), ((p[-1] > 0.5) == y[-1]).mean()])


def test_python_functions_and_printing_take_part_in_backward(exe, capsys):
    x = static.data("x", [None])
    x.stop_gradient = False
    y = static.default_main_program().current_block().create_var("y", [-1], "float32")
    static.py_func(np.tanh, static.Print(x, first_n=4, message="seen"), y, lambda _, y, dy: dy * (1 - y * y))
    (slope,) = static.gradients(y * 2, x)
    for at in np.float32([[0, 1], [2, 3], [4, 5], [1, 1], [0, 2]]):
        found = exe.run(feed={"x": at}, fetch_list=["y", slope])
        assert_array_equal(found, [np.tanh(at), 2 * (1 - np.tanh(at) ** 2)])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 8 and lines[2] == "seen name=x dtype=float32 shape=[2] data=[2.0, 3.0]"


def scalars(*values):
    return [static.create_parameter([], "float32", default_initializer=nn.initializer.Constant(n)) for n in values]


@pytest.mark.parametrize("used_again", [False, True])
def test_stop_gradient_counts_as_it_is_when_gradients_are_added(exe, used_again):
    (w,) = scalars(3)
    hidden = w * 2
    loss = hidden**2 + w
    hidden.stop_gradient = True
    stopped = static.gradients(loss + hidden if used_again else loss, w)
    hidden.stop_gradient = False
    passed = static.gradients(loss, w)
    for _ in range(4):
        assert exe.run(fetch_list=[stopped, passed]) == [1, 25]


def test_adversaries_train_in_one_program(exe):
    """The second loss is built after the first update, and the first one's weights are frozen for it."""
    generator, critic = scalars(2, 3)
    score = generator * critic
    optimizer.SGD(0.1).minimize(score, parameters=[critic])
    critic.stop_gradient = True
    optimizer.SGD(0.1).minimize(-score)
    view, (g, c) = critic.reshape([1]), (2, 3)
    for _ in range(6):
        g, c = g + 0.1 * c, c - 0.1 * g
        assert_allclose(np.hstack(exe.run(fetch_list=[generator, critic, view])), [g, c, c], rtol=1e-6)
    assert critic.stop_gradient


def test_a_fetched_view_of_a_parameter_is_from_before_its_update(exe):
    (w,) = scalars(1)
    view = w.reshape([1])
    optimizer.SGD(1.0).minimize(view.sum())
    assert [np.hstack(exe.run(fetch_list=[view, w])).tolist() for _ in range(5)] == [[1 - n, -n] for n in range(5)]


def test_an_optimizer_without_parameters_serves_a_model_and_never_steps_idly():
    model, idle = paddle.Model(layer := nn.Linear(2, 1, nn.initializer.Constant(0))), optimizer.SGD()
    model.prepare(optimizer.SGD(0.25), nn.MSELoss())
    model.train_batch(np.float32([[1, 2]]), np.float32([[1]]))
    assert_allclose(layer.weight.numpy(), [[0.5], [1]])
    paddle.disable_static()
    with pytest.raises(RuntimeError, match="no parameters"):
        idle.step()


def test_a_run_that_fails_is_no_step_of_adam(exe):
    def losses(failing):
        paddle.seed(0)
        with static.program_guard(program := static.Program(), static.Program()):
            loss = F.cross_entropy(nn.Linear(4, 3)(static.data("x", [2, 4])), static.data("y", [2], "int64"))
            optimizer.Adam(0.1).minimize(loss)
        x = np.eye(2, 4, dtype="float32")
        for step in range(7):
            if step in failing:
                with pytest.raises((IndexError, ValueError)):
                    exe.run(program, {"x": x, "y": np.array([0, 7])}, [loss])
            yield exe.run(program, {"x": x, "y": np.array([0, 2])}, [loss])

    assert_array_equal(list(losses({0, 1, 5})), list(losses(())))
