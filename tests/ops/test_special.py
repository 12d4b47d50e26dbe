import numpy as np
import pytest
from checks import assert_close, leaves
from op_table import In, Row, floated, table
from scipy import special

import paddle_dist as paddle

SOME = ["int32", "bfloat16", "float32", "float64"]
POSITIVE = In(low=0.5, high=4)


def row(name, reference, *args, **more):
    return Row(name, reference, *args, dtypes=SOME, gives=floated, **more)


ROWS = [
    row("erfinv", special.erfinv, In(low=-0.9, high=0.9), special=True),
    row("lgamma", lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)), POSITIVE, special=True),
    row("gammaln", special.gammaln, In(low=-0.9, high=-0.1)),
    row("digamma", special.digamma, POSITIVE, special=True),
    *[row("polygamma", lambda x, n: special.polygamma(n, x), POSITIVE, n) for n in (0, 1, 2)],
    *[Row("polygamma", lambda x, n: special.polygamma(n, x), In(low=-5.8, high=-5.2), n) for n in (1, 2)],
    row("multigammaln", lambda x, p: special.multigammaln(x, p) if x.size else x, In(low=1.5, high=4), 3),
    row("gammainc", special.gammainc, POSITIVE, POSITIVE),
    row("gammaincc", special.gammaincc, In([3, 1], 0.5, 4), In([4], 0.5, 4)),
    *[row(name, getattr(special, name), In(), special=True) for name in ("i0", "i0e", "i1", "i1e")],
    *[Row(name, getattr(special, name), In([40], -1500, 1500), order=0) for name in ("i0e", "i1e")],
]
test_row = table(ROWS)


def test_polygamma_is_quick_far_below_zero(device):
    assert_close(paddle.polygamma(paddle.to_tensor([-1e15 + 0.5], "float64"), 1), [np.pi**2])


@pytest.mark.parametrize("n", [3, 10, 60, 170])
def test_polygamma_of_high_orders(n, device):
    x = np.array([-7.3, -0.8, 0.9, 1, 2.5, 11, 40])
    with np.errstate(over="ignore"):
        exact = special.polygamma(n, x)
    np.testing.assert_allclose(paddle.polygamma(paddle.to_tensor(x), n).numpy(), exact, 1e-12)
    assert paddle.polygamma(paddle.to_tensor([-0.5], "float64"), 170).item() == pytest.approx(
        special.polygamma(170, 1.5)
    )


@pytest.mark.parametrize(
    ("function", "slope"),
    [(paddle.i1, 0.5), (paddle.i1e, 0.5), (lambda y: paddle.gammainc(paddle.ones([]), y), 1.0)],
)
def test_gradients_at_zero_are_their_limits(function, slope, device):
    [x] = leaves([0.0])
    assert paddle.grad(function(x), x)[0].item() == pytest.approx(slope)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: paddle.polygamma(x, -1), ValueError, "polygamma: n must be from 0"),
        (lambda x: paddle.multigammaln(x, 0), ValueError, "multigammaln: p must be at least 1"),
        (lambda x: paddle.lgamma(x * 1j), TypeError, "lgamma: it is not defined for complex64"),
        (lambda x: paddle.gammainc(x, x[:2]), ValueError, "gammainc: .*broadcast"),
    ],
)
def test_a_refusal_names_the_call(call, error, message):
    with pytest.raises(error, match=message):
        call(paddle.ones([3]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_nearer_pole_wins_where_two_overflow(dtype, device):
    x = paddle.to_tensor([-0.4, -0.6, -7.3, -7.7, -np.inf], dtype)
    np.testing.assert_array_equal(paddle.polygamma(x, 170).numpy(), [np.inf, -np.inf, np.inf, -np.inf, np.nan])
    np.testing.assert_array_equal(paddle.polygamma(x, 169).numpy(), [*[np.inf] * 4, np.nan])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 4e-15)])
def test_sinc_and_its_slope_keep_their_digits_near_zero_and_far_from_it(dtype, tolerance, device):
    points = np.concatenate([np.logspace(-12, 1, 60), -np.linspace(0.05, 0.08, 7)]).astype(dtype)
    x = paddle.to_tensor(points, stop_gradient=False)
    paddle.sinc(x).sum().backward()
    turns = np.pi * points.astype("float64")
    np.testing.assert_allclose(paddle.sinc(x).numpy(), np.sin(turns) / turns, 0, tolerance)
    np.testing.assert_allclose(x.grad.numpy(), -np.pi * special.spherical_jn(1, turns), 0, 4 * tolerance)
    assert paddle.sinc(paddle.to_tensor([1e6 + 1.5], dtype)).item() == pytest.approx(-1 / np.pi / (1e6 + 1.5), 1e-6, 0)
