"""full_graph=True skips the Python where that gives the same, and says so where it does not."""

import warnings

import numpy as np
import pytest
from checks import assert_close

import paddle_dist as paddle
from paddle_dist import nn
from paddle_dist.distributed.rng import RNGStatesTracker
from paddle_dist.jit import to_static

pytestmark = pytest.mark.filterwarnings("error:to_static")


def counted(function):
    def call(*args, **kwargs):
        call.count += 1
        return function(*args, **kwargs)

    call.count = 0
    return call


def test_it_records_once_for_each_signature_and_results_are_new(device):
    body = counted(lambda x, gain=1.0: {"y": [x * gain, (x + 1).T], "tag": "t"})
    f = to_static(body, full_graph=True)
    inputs = [(paddle.full([2, 3], i), 2.0) for i in range(3)] + [(paddle.ones([3, 2]).T, 2.0)]
    inputs += [(paddle.ones([4, 3]), 2.0), (paddle.ones([2, 3]), -0.5)]
    results = [f(x, gain=gain) for x, gain in inputs]
    assert body.count == 3
    for result, (x, gain) in zip(results, inputs, strict=True):
        assert result["tag"] == "t"
        assert_close(result["y"][0], x * gain)
        assert_close(result["y"][1], (x + 1).T)


def test_an_argument_is_told_from_the_same_tensor_in_a_closure(device):
    held = paddle.ones([2])
    f = to_static(lambda x, y: x * 10 + y * 100 + held, full_graph=True)
    other = paddle.full([2], 2.0)
    assert [f(*pair)[0].item() for pair in [(held, held), (other, other), (held, other)]] == [111, 221, 211]
    held.fill_(5)
    assert f(np.zeros(2, "float32"), other)[0].item() == 205


def test_random_draws_go_on_as_in_eager_code(device):
    def body(x):
        return nn.functional.dropout(x, 0.5) + paddle.randn([50])

    def run(f):
        results = []
        for seed in 1, 1, 2:
            paddle.seed(seed)
            results += [f(paddle.ones([50])), paddle.rand([1]), f(paddle.ones([50])), f(paddle.ones([50]))]
        return results

    watched = counted(body)
    for got, wanted in zip(run(to_static(watched, full_graph=True)), run(body), strict=True):
        assert_close(got, wanted)
    assert watched.count == 2


def test_gradients_are_left_added_and_cleared_as_in_eager_code(device):
    w = paddle.create_parameter([3], "float32")

    @counted
    def body(x):
        (w * x).sum().backward()

    f = to_static(body, full_graph=True)
    for _ in range(3):
        w.clear_grad()
        for i in 1, 2, 3, 4:
            f(paddle.full([3], i))
        assert w.grad.tolist() == [10, 10, 10]
    assert body.count < 12


STATE = {"total": None}


def keeps(x):
    STATE["total"] = x * 1 if STATE["total"] is None else STATE["total"] + x
    return STATE["total"]


def keeps_its_argument(x):
    before, STATE["total"] = STATE["total"], x
    return x * 1 if before is None else x * 10 + before


def draws_by_name(x):
    with STATE["tracker"].rng_state("own"):
        return paddle.rand([2]) + x


OBSTACLES = {
    "reads a tensor's values": lambda x: x * 2 if x.sum() > 5 else -x,
    "keeps a tensor": keeps,
    "changes an argument": lambda x: x.add_(1) * 2,
    "writes to a tensor": lambda x: paddle.to_tensor([0.0, 0.0]).add_(x) * 1,
    "not computed": lambda x: x[:1],
    "runs in Python": lambda x: paddle.linalg.eigvals(paddle.diag(x + 1)).real(),
    "sets a random seed": lambda x: paddle.seed(3) and paddle.rand([2]) + x,
    "sets the random state": lambda x: paddle.set_rng_state([(0, 5) * 3]) or paddle.rand([2]) + x,
    "draws from the series": draws_by_name,
    "keeps an argument": keeps_its_argument,
    "not_to_static": paddle.jit.not_to_static(lambda x: x + 1),
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_a_step_that_cannot_be_repeated_stays_right_and_says_why(reason):
    def run(f):
        paddle.seed(0)
        STATE.update(total=None, tracker=RNGStatesTracker())
        STATE["tracker"].add("own", 0)
        inputs = [paddle.full([2], float(i)) for i in range(6)]
        return [f(x).tolist() for x in inputs], [x.tolist() for x in inputs]

    with pytest.warns(UserWarning, match=reason) as caught:
        assert run(to_static(OBSTACLES[reason], full_graph=True)) == run(OBSTACLES[reason])
    assert len(caught) == 1


@pytest.mark.parametrize("make", [paddle.full, np.full], ids=["tensors", "arrays"])
def test_changes_to_an_arguments_lists_and_dicts_reach_the_caller(make):
    def body(x, cache):
        cache["sum"] = cache["sum"] + x
        cache["last"][0] = x
        return cache["sum"] * 1

    f, last = to_static(body, full_graph=True), [make([1], 0, "float32")]
    cache = {"sum": paddle.zeros([1]), "last": last}
    with pytest.warns(UserWarning, match="changes a list or dict"):
        assert [f(x := make([1], i, "float32"), cache).item() for i in range(6)] == [0, 1, 3, 6, 10, 15]
    assert cache["sum"].item() == 15 and cache["last"] is last and last[0] is x


def penalty(x, w):
    return paddle.grad((w * w * x).sum(), w, create_graph=True)[0].sum()


def beside_a_pass(x, w):
    paddle.grad((w * w).sum(), w)
    return (2 * w * x).sum()


@pytest.mark.parametrize("body", [penalty, beside_a_pass])
def test_a_result_keeps_its_gradient_although_the_step_makes_a_backward_pass(body):
    w, f = paddle.create_parameter([1], "float32"), to_static(body, full_graph=True)
    with pytest.warns(UserWarning, match="still needs a backward pass"):
        for i in range(5):
            (f(paddle.full([1], i), w) + w.sum()).backward()
    assert w.grad.item() == 2 * 10 + 5


def test_a_parameter_whose_first_gradient_comes_late_is_stepped(device):
    early, late = (nn.Parameter(paddle.zeros([1])) for _ in range(2))
    optimizer = paddle.optimizer.SGD(1.0, [early, late])

    @to_static(full_graph=True)
    def step():
        (early * 2).sum().backward()
        optimizer.step()
        optimizer.clear_grad(False)

    for i in range(8):
        if i > 5:
            late.sum().backward()
        step()
    assert (early.item(), late.item()) == (-16, -2)


def test_a_loss_is_scaled_by_the_scalers_present_factor():
    w = nn.Parameter(paddle.zeros([1]))
    optimizer, scaler = paddle.optimizer.SGD(1.0, [w]), paddle.amp.GradScaler(incr_every_n_steps=3)
    backward = to_static(lambda: scaler.scale(w.sum()).backward(), full_graph=True)
    for _ in range(9):
        backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
    assert w.item() == -9


def test_a_layer_alone_still_gets_its_gradients(device):
    layer = to_static(nn.Linear(2, 1), full_graph=True)
    with warnings.catch_warnings(action="ignore"):
        for _ in range(5):
            layer(paddle.ones([1, 2])).backward()
    assert layer.weight.grad.tolist() == [[5], [5]]
    with paddle.no_grad():
        results = [layer(paddle.full([1, 2], i)) for i in range(3)]
        layer.to(dtype="float64")
        assert_close(results[2], 2 * layer.weight.sum(keepdim=True).astype("float32"))


class Tuned(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body, self.gain = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4), nn.ReLU(), nn.Linear(4, 2)), 1.0
        self.register_buffer("shift", paddle.zeros([2]))
        self.hook = self.body.register_forward_post_hook(lambda layer, inputs, y: y * 2)

    def forward(self, x):
        self.last_shape = x.shape
        return nn.Softmax()(self.body(x) * self.gain + self.shift)


CHANGES = {
    "nothing": lambda model: setattr(model.train(), "gain", 1.0) or nn.Sequential(nn.ReLU()).eval(),
    "mode": lambda model: model.eval(),
    "attribute": lambda model: setattr(model, "gain", 3.0),
    "buffer": lambda model: setattr(model, "shift", paddle.to_tensor([0.0, 2.0])),
    "replaced": lambda model: model.body.__setitem__(2, nn.Tanh()),
    "deleted": lambda model: model.body.pop(2),
    "hook added": lambda model: model.body[1].register_forward_pre_hook(lambda layer, inputs: -inputs[0]),
    "hook removed": lambda model: model.hook.remove(),
    "rate": lambda model: model.body[1].bias.optimize_attr.update(learning_rate=5.0),
    "regularizer": lambda model: setattr(model.body[1].weight, "regularizer", paddle.regularizer.L2Decay(1.0)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_step_is_recorded_again_only_when_its_model_changes(change, device):
    def run(compiled):
        paddle.seed(0)
        model, x = Tuned(), paddle.randn([5, 3])
        optimizer = paddle.optimizer.SGD(0.1, model.parameters())

        @counted
        def body(x):
            loss = model(x)[:, 0].square().mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        step = compiled(body)
        losses = [step(x).item() for _ in range(4)]
        count = body.count
        CHANGES[change](model)
        return losses + [step(x).item() for _ in range(3)], body.count > count

    losses, recorded = run(lambda body: to_static(body, full_graph=True))
    assert recorded == (change != "nothing")
    np.testing.assert_allclose(losses, run(lambda body: body)[0], rtol=1e-4)


def test_a_write_to_an_argument_under_another_name_is_refused():
    state = paddle.zeros([2])
    f = to_static(lambda x: state.add_(1) + x, full_graph=True)
    for _ in range(2):  # While it records, and while it repeats.
        with pytest.raises(RuntimeError, match="another name"):
            f(state)
        assert f(paddle.zeros([2])).tolist() == state.tolist()
    with pytest.raises(RuntimeError, match="another name"):
        to_static(lambda x, y: x.add_(1) + y, full_graph=True)(state, state[:])
