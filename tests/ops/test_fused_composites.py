"""A composite that is marked `fused` runs as a few chains on large tensors, and as plain ops on small ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import paddle_dist as paddle
from paddle_dist import _core
from paddle_dist.nn import functional as F

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((2, 263, 501))
UNIT = RNG.uniform(0.01, 0.99, X.shape)
GAPS = np.where(UNIT < 0.1, np.nan, X)


def plans():
    counts = _core.plan_counts()
    return counts["compiled"] + counts["reused"]


def tensor(array, dtype="float64", **options):
    return paddle.to_tensor(array, dtype, paddle.CPUPlace(), **options)


CASES = {
    "nansum": (lambda x: paddle.nansum(x, 1), [GAPS], np.nansum(GAPS, 1)),
    "nanmean": (paddle.nanmean, [GAPS], np.nanmean(GAPS)),
    "var": (lambda x: paddle.var(x, 1), [X], X.var(1, ddof=1)),
    "std": (lambda x: paddle.std(x, 0), [X], X.std(0, ddof=1)),
    "dot": (paddle.dot, [X, Y], (X * Y).sum(1)),
    "norm": (lambda x: paddle.linalg.norm(x, 1, 1), [X], abs(X).sum(1)),
    "logsumexp": (lambda x: paddle.logsumexp(x, 1), [X], special.logsumexp(X, 1)),
    "mse_loss": (F.mse_loss, [X, Y], ((X - Y) ** 2).mean()),
    "l1_loss": (F.l1_loss, [X, Y[0]], abs(X - Y[0]).mean()),
    "logits": (F.binary_cross_entropy_with_logits, [X, UNIT], (np.logaddexp(0, X) - X * UNIT).mean()),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
@pytest.mark.parametrize("name", CASES)
def test_large_tensors_go_through_a_plan_and_give_numpys_result(name, dtype, tolerance):
    function, arrays, wanted = CASES[name]
    before = plans()
    assert_allclose(function(*(tensor(x, dtype) for x in arrays)).numpy(), wanted, tolerance, tolerance)
    assert plans() > before and not _core.is_recording()


def test_small_tensors_are_not_compiled():
    before = plans()
    assert_allclose(paddle.var(tensor(X[:8]), 1).numpy(), X[:8].var(1, ddof=1))
    assert plans() == before


def test_what_backward_needs_is_kept():
    x = tensor(X, stop_gradient=False)
    paddle.std(x, 1).sum().backward()
    assert_allclose(x.grad.numpy(), (X - X.mean(1, keepdims=True)) / X.std(1, ddof=1, keepdims=True) / 500, atol=1e-15)


def test_an_input_can_be_overwritten_as_soon_as_the_call_returns():
    x = tensor(X)
    result = F.softsign(x)
    x.zero_()
    assert_allclose(result.numpy(), X / (1 + abs(X)))


def test_errors_are_those_of_small_tensors():
    with pytest.raises(ValueError, match="binary_cross_entropy: the input must be from 0 to 1"):
        F.binary_cross_entropy(tensor(X), tensor(UNIT))
    with pytest.raises(ValueError, match="mse_loss: reduction='most'"):
        F.mse_loss(tensor(X), tensor(Y), "most")
    assert not _core.is_recording()


def test_inside_a_recording_the_steps_join_it():
    x, y = tensor(X), tensor(Y)
    with _core.Graph() as graph:
        loss = F.mse_loss(x, y)
    assert graph.pending() == ["squared_error", "mean"]
    assert_allclose(loss.item(), ((X - Y) ** 2).mean())
