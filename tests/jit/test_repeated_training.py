"""Optimizers and schedules go on as in eager code while full_graph=True skips a step's Python."""

import copy
import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from training.own_optimizers import Signum

import paddle_dist as paddle
from paddle_dist import nn, optimizer
from paddle_dist.optimizer import lr

pytestmark = pytest.mark.usefixtures("device")

CALLS = 16
KINDS = [
    "SGD",
    "Momentum",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "RAdam",
    "Adagrad",
    "Adadelta",
    "RMSProp",
    "ASGD",
    "Lamb",
]


class Halving(lr.LRScheduler):
    def step(self):
        self.last_lr *= 0.9


def warmup():
    return lr.LinearWarmup(lr.CosineAnnealingDecay(0.05, 12), 5, 0.01, 0.05)


def descend(run, x):
    (loss := run.model(x).astype("float32").square().mean()).backward()
    run.optimizer.step()
    run.optimizer.clear_grad()
    return loss


def train(compiled, kind, body, between, rate, dtype):
    paddle.seed(0)
    # It does not end in a product, whose 16-bit result a plan would widen without rounding it first.
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2), nn.Tanh()).to(dtype=dtype)
    groups = [{"params": model[0].parameters()}, {"params": model[2].parameters(), "learning_rate": 0.5}]
    run = SimpleNamespace(model=model, rate=rate(), python=0, other=optimizer.Adam(0.01, parameters=model.parameters()))
    run.optimizer = kind(run.rate, parameters=groups)

    def step(x):
        run.python += 1
        return body(run, x)

    step, losses = paddle.jit.to_static(step, full_graph=True) if compiled else step, []
    for call in range(CALLS):
        run.x = paddle.to_tensor(np.random.default_rng(call).standard_normal((5, 3)), dtype)
        losses.append(step(run.x).item())
        between(run, call)
    state = [*model.parameters(), *(x for x in run.optimizer.state_dict().values() if paddle.is_tensor(x))]
    return np.concatenate([losses, *(x.astype("float64").numpy().ravel() for x in state)]), run


def check(
    kind=optimizer.AdamW,
    body=descend,
    between=lambda run, call: None,
    rate=lambda: 0.05,
    dtype="float32",
    refusal=None,
    most=3,
):
    expected, eager = train(False, kind, body, between, rate, dtype)
    with pytest.warns(match=refusal) if refusal else warnings.catch_warnings(action="error"):
        found, run = train(True, kind, body, between, rate, dtype)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)
    assert (run.optimizer.get_lr(), run.optimizer._merge.rounds) == (
        eager.optimizer.get_lr(),
        eager.optimizer._merge.rounds,
    )
    assert run.python == CALLS if refusal else run.python <= most


def then_schedule(run, x):
    return descend(run, x), run.rate.step()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "clip", [nn.ClipGradByGlobalNorm(0.1), nn.ClipGradByNorm(0.1), nn.ClipGradByValue(0.05)], ids=str
)
def test_every_optimizer_follows_a_schedule_that_is_stepped_inside(kind, clip):
    check(partial(getattr(optimizer, kind), grad_clip=clip), lambda run, x: then_schedule(run, x)[0], rate=warmup)


def test_rprop_keeps_its_step_sizes():
    check(optimizer.Rprop)


def cleared_first(run, x):
    run.optimizer.clear_grad()
    run.rate.step()
    (loss := run.model(x).square().mean()).backward()
    run.optimizer.minimize(loss)
    return loss


def two_optimizers(run, x):
    descend(run, x)
    (loss := run.model(x).abs().mean()).backward()
    run.other.step()
    run.other.clear_grad(False)
    return loss


@pytest.mark.parametrize("body", [cleared_first, two_optimizers, lambda run, x: descend(run, x) + descend(run, -x)])
def test_steps_of_other_shapes(body):
    check(body=body, rate=lambda: Halving(0.05))


def test_rates_that_change_outside_need_no_new_recording():
    check(between=lambda run, call: run.rate.step(), rate=warmup)
    check(between=lambda run, call: run.optimizer.set_lr(0.1 / (call + 1)))


def only_the_first_weight(run):
    # A plan would add to a gradient of zeros without rounding to 16 bits first.
    run.optimizer.clear_grad(False)
    run.optimizer.apply_gradients([(run.model[0].weight, paddle.ones_like(run.model[0].weight))])


CHANGES = {
    "an eager step": lambda run: descend(run, run.x),
    "a step of one parameter": only_the_first_weight,
    "loading": lambda run: run.optimizer.set_state_dict(
        {
            key: value * 2 if "master" not in key else value
            for key, value in copy.deepcopy(run.optimizer.state_dict()).items()
        }
    ),
    "a new optimizer": lambda run: setattr(run, "optimizer", optimizer.SGD(0.1, run.model.parameters())),
    "a group's option": lambda run: run.optimizer._param_groups[1].update(beta1=0.5),
    "a shared option": lambda run: setattr(run.optimizer, "_weight_decay", 0.9),
    "the clip": lambda run: setattr(run.optimizer._grad_clip, "clip_norm", 1e-3),
    "a parameter's rate": lambda run: run.model[0].bias.optimize_attr.update(learning_rate=3),
    "a weight": lambda run: run.model[0].bias.set_value(paddle.ones_like(run.model[0].bias)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_change_between_calls_takes_effect(change, dtype):
    def kind(rate, **options):
        return optimizer.AdamW(rate, **options, grad_clip=nn.ClipGradByGlobalNorm(0.1), multi_precision=True)

    check(kind, between=lambda run, call: call == 7 and CHANGES[change](run), dtype=dtype, most=6)


class Counting(optimizer.SGD):
    calls = 0

    def step(self):
        self.calls += 1
        if self.calls % 2:
            super().step()


def merging(rate, **options):
    made = optimizer.SGD(rate, **options)
    made._merge.steps = 3
    return made


@pytest.mark.parametrize(
    ("options", "refusal"),
    [
        ({"kind": Signum}, "rule that is written in Python"),
        ({"kind": Counting}, "of its own"),
        ({"kind": merging}, "merges gradients"),
        ({"kind": partial(optimizer.ASGD, batch_num=3)}, "ASGD"),
        ({"kind": partial(optimizer.SGD, grad_clip=lambda pairs: pairs)}, "grad_clip is written in Python"),
        ({"body": lambda run, x: then_schedule(run, x)[0] * run.rate(), "rate": warmup}, "reads a learning rate"),
        ({"body": lambda run, x: (run.optimizer.set_lr(1 / (9 + run.python)), descend(run, x))[1]}, "sets a learning"),
        ({"body": lambda run, x: (run.rate.step(run.python), descend(run, x))[1], "rate": warmup}, "an argument"),
    ],
)
def test_what_cannot_be_renewed_keeps_its_python(options, refusal):
    check(**options, refusal=refusal)


@pytest.mark.parametrize("full_graph", [False, True])
def test_a_step_that_fails_counts_only_the_updates_that_it_made(full_graph):
    def trained(wrap):
        weights = [paddle.ones([3]).requires_grad_() for _ in range(2)]
        optimizers = [optimizer.Adam(0.1, parameters=[weight]) for weight in weights]

        @wrap
        def step(*indices):
            for weight, each, index in zip(weights, optimizers, indices, strict=True):
                weight.gather(index).square().sum().backward()
                each.step()
                each.clear_grad()

        good, bad = paddle.to_tensor([0, 2]), paddle.to_tensor([0, 3])
        for call in range(8):
            step(good, good.clone())
            if call in (0, 5):
                with pytest.raises(IndexError):
                    step(good, bad)
                    weights[1].numpy()
        return [weight.numpy() for weight in weights]

    np.testing.assert_allclose(
        trained(partial(paddle.jit.to_static, full_graph=full_graph)), trained(lambda f: f), 1e-6
    )
