"""Distributions of single numbers, against scipy.stats."""

import math
from typing import Any, NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import paddle_dist as paddle
from paddle_dist import distribution as D


def wide(x, grad=False):
    return paddle.to_tensor(np.asarray(x, "float64"), stop_gradient=not grad)


def continuous_bernoulli(p):
    """Below one half, a truncated exponential distribution."""
    rate = -special.logit(p)
    return stats.truncexpon(rate, scale=1 / rate)


class Case(NamedTuple):
    family: Any
    reference: Any
    usual: tuple
    other: tuple
    extremes: list


CASES = [
    Case(D.Normal, stats.norm, (0.5, 2.0), (-1.0, 1.5), [(0, 1e-30), (1e20, 1e20)]),
    Case(D.LogNormal, lambda m, s: stats.lognorm(s, scale=np.exp(m)), (0.5, 0.7), (0.1, 1.2), [(0, 1e-3), (0, 5)]),
    Case(D.Uniform, lambda a, b: stats.uniform(a, b - a), (-1.0, 2.0), (-2.0, 4.0), [(0, 1e-30)]),
    Case(D.Cauchy, stats.cauchy, (0.5, 2.0), (-1.0, 0.5), [(0, 1e-30), (0, 1e30)]),
    Case(D.Laplace, stats.laplace, (0.5, 2.0), (-1.0, 1.5), [(0, 1e-30)]),
    Case(D.Gumbel, stats.gumbel_r, (0.5, 2.0), (-1.0, 3.0), [(0, 1e-30)]),
    Case(D.Exponential, lambda r: stats.expon(scale=1 / r), (2.0,), (0.7,), [(1e-30,), (1e30,)]),
    Case(D.Gamma, lambda a, r: stats.gamma(a, scale=1 / r), (2.5, 2.0), (1.0, 0.5), [(0.1, 1), (1e7, 1e3)]),
    Case(D.Chi2, stats.chi2, (3.0,), (5.0,), [(0.3,), (1e6,)]),
    Case(D.Beta, stats.beta, (2.0, 3.5), (1.0, 1.0), [(0.1, 2), (1e6, 3e6)]),
    Case(D.StudentT, stats.t, (5.0, 0.5, 2.0), (3.0, 0.0, 1.0), [(0.5, 0, 1), (600, 0, 1), (1e12, 0, 1)]),
    Case(D.ContinuousBernoulli, continuous_bernoulli, (0.3,), (0.1,), [(1e-6,), (0.4995,)]),
    Case(D.Bernoulli, stats.bernoulli, (0.3,), (0.6,), [(1e-20,), (0.99999,)]),
    Case(D.Geometric, lambda p: stats.geom(p, loc=-1), (0.3,), (0.6,), [(1e-6,), (0.999,)]),
    Case(D.Poisson, stats.poisson, (4.5,), (2.0,), [(1e-10,), (16,), (17,), (150,)]),
    Case(D.Binomial, stats.binom, (12, 0.3), (15, 0.6), [(1, 0.5), (80, 0.5), (1e4, 0.999), (1e5, 0.4)]),
]
LEVELS = np.array([1e-4, 0.03, 0.3, 0.5, 0.6, 0.9, 0.9999])
NO_ICDF = D.Gamma, D.Chi2, D.Beta, D.StudentT


def is_discrete(case):
    return hasattr(case.reference(*case.usual), "pmf")


def log_prob(reference, x):
    return reference.logpmf(x) if hasattr(reference, "pmf") else reference.logpdf(x)


def entropy(reference):
    if reference.dist.name != "binom":
        return reference.entropy()
    # SciPy's own sum may stop before it converges.
    return special.entr(reference.pmf(np.arange(reference.support()[1] + 1))).sum()


def each(cases):
    return pytest.mark.parametrize("case", list(cases), ids=lambda case: case.family.__name__)


@each(CASES)
@pytest.mark.parametrize(("dtype", "rtol", "atol"), [("float64", 1e-6, 1e-8), ("float32", 2e-4, 2e-6)])
def test_formulas_are_scipys_for_usual_and_extreme_parameters(case, dtype, rtol, atol, device):
    for given in case.usual, case.other, *case.extremes:
        given = np.array(given, dtype)
        ours, theirs = case.family(*map(paddle.to_tensor, given)), case.reference(*given.astype("float64"))
        x = theirs.ppf(LEVELS).astype(dtype)
        exact = x.astype("float64")
        pairs = [(ours.log_prob(x), log_prob(theirs, exact)), (ours.cdf(x), theirs.cdf(exact))]
        pairs += [(ours.prob(x), np.exp(log_prob(theirs, exact))), (ours.entropy(), entropy(theirs))]
        if case.family is not D.Cauchy and theirs.var() < 1e38:
            pairs += [(ours.mean, theirs.mean()), (ours.variance, theirs.var()), (ours.stddev, theirs.std())]
        if not is_discrete(case) and case.family not in NO_ICDF:
            levels = LEVELS[LEVELS != 0.5].astype(dtype)
            pairs.append((ours.icdf(levels), theirs.ppf(levels.astype("float64"))))
        for at, (found, wanted) in enumerate(pairs):
            assert found.dtype == getattr(paddle, dtype)
            assert_allclose(found.numpy(), wanted, rtol, atol, err_msg=f"{given}, formula {at}")


@each(CASES)
def test_draws_fit(case, device):
    for given in case.usual, *case.extremes:
        theirs = case.reference(*given)
        draws = case.family(*(paddle.to_tensor(float(x)) for x in given)).sample([4000]).numpy().astype("float64")
        levels = theirs.cdf(draws)
        if is_discrete(case):  # Spread evenly over each step, the levels are uniform again.
            levels -= np.random.default_rng(12345).random(len(draws)) * theirs.pmf(draws)
        assert stats.kstest(levels, "uniform").pvalue > 1e-4, given


@each(CASES)
def test_beyond_the_support_nothing_is_likely_and_gradients_stay_finite(case):
    theirs, given = case.reference(*case.usual), [wide(x, True) for x in case.usual]
    ours, (low, high) = case.family(*given), theirs.support()
    x = np.array([max(low - 1, -30), max(low, -20), min(high, 20), min(high + 1, 30)], "float64")
    logs, levels = ours.log_prob(x), ours.cdf(x)
    assert_allclose(logs.numpy(), log_prob(theirs, x), 1e-9)
    assert_allclose(levels.numpy(), theirs.cdf(x), 1e-9)
    (logs[[0, 3]].exp().sum() + levels.sum()).backward()
    assert np.isfinite(given[-1].grad.item())
    assert np.isnan(ours.log_prob(math.nan).item())
    assert np.isnan(ours.cdf(math.nan).item())
    assert ours.log_prob([-math.inf, math.inf]).tolist() == [-math.inf] * 2
    assert ours.cdf([-math.inf, math.inf]).tolist() == pytest.approx([0, 1])


@each(case for case in CASES if case.family is not D.StudentT)
def test_kl_is_the_mean_log_ratio(case):
    p, q = case.reference(*case.usual), case.reference(*case.other)
    if is_discrete(case):
        k = np.arange(min(p.support()[1], 150) + 1)
        wanted = p.pmf(k) @ (p.logpmf(k) - q.logpmf(k))
    else:
        ends = p.ppf([1e-12, *np.linspace(0.01, 0.99, 3), 1 - 1e-12])
        ends = np.sort([*ends, np.clip(case.other[0], ends[0], ends[-1])])  # Laplace's kinks are at the locations.
        parts = integrate.tanhsinh(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), ends[:-1], ends[1:], maxlevel=7)
        wanted = parts.integral.sum()
    ours, other = case.family(*map(wide, case.usual)), case.family(*map(wide, case.other))
    assert D.kl_divergence(ours, other).item() == ours.kl_divergence(other).item() == pytest.approx(wanted, 1e-6)
    assert ours.kl_divergence(ours).item() == pytest.approx(0, abs=1e-12)


@each(CASES)
def test_gradients_are_finite_differences(case):
    x = case.reference(*case.usual).ppf([0.2, 0.5, 0.8])
    x = x if is_discrete(case) or case.family is D.StudentT else x + 0.01

    def total(*given):
        ours = case.family(*given)
        result = ours.log_prob(x).sum() + 3 * ours.cdf(x).sum() + 0.7 * ours.entropy()
        return result if case.family is D.StudentT else result + ours.kl_divergence(case.family(*map(wide, case.other)))

    given = [wide(each, True) for each in case.usual]
    total(*given).backward()
    for at in range(case.family is D.Binomial, len(given)):
        step = 1e-5 * np.eye(len(given))[at]
        wanted = (total(*map(wide, case.usual + step)) - total(*map(wide, case.usual - step))).item() / 2e-5
        assert given[at].grad.item() == pytest.approx(wanted, rel=1e-5, abs=1e-7)


@each(case for case in CASES if not is_discrete(case))
def test_gradients_through_draws_are_unbiased(case, device):
    given = [wide(np.full(8000, x), True) for x in case.usual]
    paddle.atan(case.family(*given).rsample()).sum().backward()
    nodes, weights = special.roots_legendre(100)
    for at, x in enumerate(given):
        step = 1e-4 * np.eye(len(given))[at]
        up, down = (np.arctan(case.reference(*p).ppf((nodes + 1) / 2)) for p in (case.usual + step, case.usual - step))
        slopes = x.grad.numpy()
        assert abs(slopes.mean() - weights @ (up - down) / 4e-4) < 4.5 * stats.sem(slopes)


@pytest.mark.parametrize("a", [0.02, 0.5, 1, 7, 3000, 2e5])
def test_a_gamma_draw_moves_so_that_its_level_stays(a, device):
    concentration = wide(np.full(200, a), True)
    x = D.Gamma(concentration, 1.0).rsample()
    x.sum().backward()
    level, step = special.gammainc(a, x.numpy()), a * 1e-6
    wanted = (special.gammaincinv(a + step, level) - special.gammaincinv(a - step, level)) / (2 * step)
    assert_allclose(concentration.grad.numpy(), wanted, 1e-5)


def test_a_second_derivative_of_a_gamma_draw_is_refused():
    a = wide([2.0], True)
    (slope,) = paddle.grad(D.Gamma(a, 1.0).rsample(), a, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        slope.backward()


@each(CASES)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_batches_broadcast_in_any_float_dtype(case, dtype):
    shapes = [[2, 1], [3], []][: len(case.usual)]
    ours = case.family(*(paddle.full(shape, x, dtype) for shape, x in zip(shapes, case.usual, strict=False)))
    batch = np.broadcast_shapes(*map(tuple, shapes))
    assert (ours.batch_shape, ours.event_shape) == (batch, ())
    x = ours.sample([4])
    assert len(np.unique(x.numpy())) > 1
    results = [(x, (4, *batch)), (ours.log_prob(x), (4, *batch)), (ours.entropy(), batch)]
    results += [(ours.cdf(1), batch), (ours.log_prob(ours.sample([0])), (0, *batch))]
    results += [] if case.family is D.Cauchy else [(ours.mean, batch), (ours.variance, batch), (ours.stddev, batch)]
    for found, shape in results:
        assert (tuple(found.shape), found.dtype) == (shape, getattr(paddle, dtype))
        assert found.isfinite().all()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_draws_with_tiny_concentrations_stay_inside_the_support(dtype):
    a = paddle.full([500, 3], 1e-3, dtype)
    a.stop_gradient = False
    for ours in D.Gamma(a, 1.0), D.Beta(a, 1e-3), D.Dirichlet(a):
        x = ours.rsample()
        assert ours.log_prob(x).isfinite().all()
        assert not paddle.grad(x.sum(), a)[0].isnan().any()
    assert (D.Beta(a, 3 * a).sample() > 0.5).numpy().mean() == pytest.approx(0.25, abs=0.05)


def test_certain_outcomes():
    for ours, outcome in (D.Poisson(0.0), 0), (D.Binomial(5, 0.0), 0), (D.Binomial(5, 1.0), 5), (D.Geometric(1.0), 0):
        assert (ours.sample([9]) == outcome).all()
        assert ours.log_prob([outcome, 1]).tolist() == pytest.approx([0, -math.inf], abs=1e-9)
        assert [ours.entropy().item(), ours.kl_divergence(ours).item()] == pytest.approx([0, 0], abs=1e-9)
    coins = D.Bernoulli([0.0, 1.0])
    assert coins.log_prob([[0, 1], [1, 0]]).tolist() == [[0, 0], [-100, -100]]
    assert coins.entropy().tolist() == coins.kl_divergence(coins).tolist() == [0, 0]


def test_kl_is_infinite_where_the_second_support_is_smaller():
    pairs = [(D.Uniform(0, 2), D.Uniform(1, 3)), (D.Binomial(5, 0.5), D.Binomial(4, 0.5))]
    for p, q in [*pairs, (D.Poisson(1.0), D.Poisson(0.0)), (D.Bernoulli(0.5), D.Bernoulli(1.0))]:
        assert p.kl_divergence(q).item() == math.inf


def test_far_tails_keep_their_digits():
    assert D.Normal(0, 1).cdf(-10).item() == pytest.approx(special.ndtr(-10), 1e-5, 0)
    assert D.Cauchy(0, 1).cdf(-1e20).item() == pytest.approx(1e-20 / math.pi, 1e-5, 0)
    assert D.Cauchy(0, 1).log_prob(1e30).item() == pytest.approx(stats.cauchy.logpdf(1e30))
    assert D.StudentT(math.inf, 0, 1).log_prob(3).item() == pytest.approx(stats.norm.logpdf(3))
    assert D.Gamma(1e15, 1).entropy().item() == pytest.approx(stats.norm(0, 1e15**0.5).entropy())
    assert D.Poisson(1e9).entropy().item() == pytest.approx(stats.norm(0, 1e9**0.5).entropy())
    assert D.Binomial(10**9 + 1, 0.5).log_prob(10**9 + 1).item() == pytest.approx(-(10**9 + 1) * math.log(2))


def test_continuous_bernoulli_is_uniform_at_one_half_and_mirrored_above():
    p = wide(0.5, True)
    even = D.ContinuousBernoulli(p)
    found = [even.mean, even.variance, even.log_prob(0.3), even.cdf(0.3), even.icdf(0.3), even.entropy()]
    assert [x.item() for x in found] == pytest.approx([0.5, 1 / 12, 0, 0.3, 0.3, 0])
    assert paddle.grad(even.mean, p)[0].item() == pytest.approx(1 / 3)
    high, low = D.ContinuousBernoulli(0.9), continuous_bernoulli(0.1)
    found = [high.log_prob(0.8).item(), high.cdf(0.8).item(), high.mean.item()]
    assert found == pytest.approx([low.logpdf(0.2), low.sf(0.2), 1 - low.mean()], 1e-5)


def test_a_complex_normal_is_two_real_ones():
    ours, part = D.Normal(1 + 2j, 2.0), stats.norm(0, math.sqrt(2))
    x = ours.sample([2000]).numpy() - (1 + 2j)
    assert stats.kstest([*x.real, *x.imag], part.cdf).pvalue > 1e-3
    assert ours.log_prob(3j).item() == pytest.approx(part.logpdf([-1, 1]).sum())
    assert ours.entropy().item() == pytest.approx(2 * part.entropy())
    assert ours.kl_divergence(D.Normal(2j, 1.0)).item() == pytest.approx(4 + 1 - 1 - math.log(4))


def test_a_relaxed_bernoulli_draw_is_a_logistic_logit():
    x = D.Bernoulli(0.3).rsample([4000], temperature=0.5).numpy()
    assert stats.kstest(x, stats.logistic(2 * special.logit(0.3), 2).cdf).pvalue > 1e-3


def test_the_gamma_functions_are_scipys():
    x = np.concatenate([np.logspace(-300, 300, 61), np.linspace(0.01, 30, 300)])
    assert_allclose(paddle.lgamma(wide(x)).numpy(), special.gammaln(x), 1e-14, 5e-14)
    assert_allclose(paddle.digamma(wide(x)).numpy(), special.digamma(x), 1e-14, 5e-14)


def test_the_gamma_functions_derivatives_are_scipys(device):
    points = np.concatenate([np.logspace(-20, 20, 41), np.linspace(0.01, 30, 100)])
    x = paddle.to_tensor(points, stop_gradient=False)
    y = paddle.lgamma(x)
    for order in range(5):
        (y,) = paddle.grad(y.sum(), x, create_graph=True)
        assert_allclose(y.numpy(), special.polygamma(order, points), 1e-12, 5e-14 if order == 0 else 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_gamma_draw_fits_its_own_concentration_and_is_independent(dtype, device):
    shapes = np.array([0.2, 0.999, 1, 1.5, 40, 1e6], dtype)
    levels = stats.gamma(shapes).cdf(D.Gamma(shapes, 1).sample([20000]).numpy())
    assert stats.kstest(levels, "uniform").pvalue.min() > 1e-4
    assert np.abs(np.corrcoef(np.hstack([levels[1:], levels[:-1]]).T) - np.eye(12)).max() < 0.035


def test_gamma_draws_do_not_depend_on_how_many_follow():
    draws = []
    for count in 1030, 70000:
        paddle.seed(3)
        draws.append(paddle.standard_gamma(paddle.ones([count]))[:1030].tolist())
    assert draws[0] == draws[1]
