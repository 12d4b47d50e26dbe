import numpy as np
import pytest
from checks import assert_close
from op_table import In, Row, table
from scipy import special

import paddle_dist as paddle
import paddle_dist.nn.functional as F
from paddle_dist import nn

WIDE = In(low=-8, high=8)


def row(name, *args, **kwargs):
    return Row(f"nn.functional.{name}", *args, **kwargs)


def elu(x, alpha):
    return np.where(x > 0, x, alpha * np.expm1(x))


def cosines(a, b, axis):
    a, b = np.broadcast_arrays(a, b)
    return (a * b).sum(axis) / np.linalg.norm(a, axis=axis) / np.linalg.norm(b, axis=axis)


ROWS = [
    row("relu6", lambda x: np.clip(x, 0, 6), WIDE, special=True),
    row("hardswish", lambda x: x * np.clip(x + 3, 0, 6) / 6, WIDE, special=True),
    row("hardsigmoid", lambda x, a, b: np.clip(a * x + b, 0, 1), WIDE, 0.2, 0.4, special=True),
    row("hardtanh", np.clip, In(), -0.5, 1.25, special=True),
    row("leaky_relu", lambda x, a: np.where(x < 0, a * x, x), In(), 0.2, special=True),
    row("prelu", lambda x, w: np.where(x < 0, w[:, None] * x, x), In([2, 3, 4]), In([3])),
    row("prelu", lambda x, w, _: np.where(x < 0, w * x, x), In([2, 3, 4]), In([4]), "NLC"),
    row("rrelu", lambda x, *_: np.where(x < 0, 0.2 * x, x), In(), 0.1, 0.3, False),
    row("elu", elu, In(), 0.7, special=True),
    *(row("celu", lambda x, a: np.where(x > 0, x, a * np.expm1(x / a)), In(), alpha) for alpha in (0.7, -2)),
    row("selu", lambda x, scale, alpha: scale * elu(x, alpha), In(), 1.2, 1.5, special=True),
    row("softplus", lambda x, b, t: np.where(b * x > t, x, np.logaddexp(0, b * x) / b), In(), 2, 3, special=True),
    row("log_sigmoid", special.log_expit, WIDE, special=True),
    row("mish", lambda x: x * np.tanh(np.logaddexp(0, x)), WIDE, special=True),
    row("softsign", lambda x: x / (1 + abs(x)), In()),
    row("tanhshrink", lambda x: x - np.tanh(x), In(), special=True),
    row("hardshrink", lambda x, t: np.where(abs(x) < t, 0, x), In(), 0.75, special=True),
    row("softshrink", lambda x, t: np.sign(x) * np.maximum(abs(x) - t, 0), In(), 0.75, special=True),
    row("thresholded_relu", lambda x, t, v: np.where(x <= t, v, x), In(), 0.5, -3, special=True),
    row("glu", lambda x, _: x[:2] * special.expit(x[2:]), In([4, 3]), 0),
    row("swiglu", lambda x, y: x * special.expit(x) * y, In(), In()),
    row("swiglu", lambda x: x[:, :2] * special.expit(x[:, :2]) * x[:, 2:], In([3, 4])),
    row("maxout", lambda x, _: x.reshape(2, 2, 3, 1, 2).max(2), In([2, 6, 1, 2]), 3),
    row("label_smooth", lambda x: 0.9 * x + 0.1 / 4, In([3, 4])),
    row("label_smooth", lambda x, prior, e: (1 - e) * x + e * prior, In([3, 4]), In([1, 4]), 0.3),
    row("linear", lambda x, w, b: x @ w + b, In([2, 3, 4]), In([2, 4, 5]), In([1]), slack=3),
    *(
        row(
            "bilinear",
            lambda a, b, w, bias: np.einsum("ni,kij,nj->nk", a, w, b) + bias,
            *(In([5, 2]), In([5, 3]), In([outputs, 2, 3]), In([1, outputs])),
            slack=4,
        )
        for outputs in (2, 4)
    ),
    row("cosine_similarity", cosines, In([3, 4, 2]), In([4, 1]), -1),
    *(
        row("pairwise_distance", lambda a, b, p, e: np.linalg.norm(a - b + e, p, -1), In([3, 4]), In([4]), p, 0.25)
        for p in (1, 2, 3)
    ),
]
test_row = table(ROWS)


def slopes(function, points):
    x = paddle.to_tensor(points, "float32", stop_gradient=False)
    return paddle.grad(function(x).sum(), x)[0]


@pytest.mark.parametrize(
    ("function", "points", "expected"),
    [
        (F.relu6, [0, 6], [0, 0]),
        (F.hardswish, [-3, 3], [0, 1]),
        (F.hardsigmoid, [-3, 3], [0, 0]),
        (F.hardtanh, [-1, 1], [0, 0]),
        (F.leaky_relu, [0], [1]),
        (lambda x: F.prelu(x, paddle.to_tensor([0.25])), [0], [0.25]),
        (lambda x: F.elu(x, 0.5), [0], [0.5]),
        (F.hardshrink, [-0.5, 0.5], [1, 1]),
        (F.softshrink, [-0.5, 0.5], [0, 0]),
        (F.thresholded_relu, [1], [0]),
        (lambda x: F.maxout(x[None], 2), [1, 1], [1, 0]),
    ],
)
def test_gradients_at_kinks_are_paddles(function, points, expected, device):
    assert_close(slopes(function, points), expected)


@pytest.mark.parametrize(
    ("function", "expected"),
    [(F.elu, [0, 1]), (F.celu, [0, 1]), (F.mish, [0, 1]), (F.softplus, [0, 1]), (F.log_sigmoid, [1, 0])],
)
def test_gradients_far_from_zero_are_finite(function, expected, device):
    assert_close(slopes(function, [-1e30, 1e30]), expected)


@pytest.mark.parametrize("name", ["relu", "elu", "hardtanh", "leaky_relu", "softmax", "tanh", "thresholded_relu"])
def test_an_in_place_form_overwrites_its_input_and_has_the_same_gradient(name, device):
    def overwritten(x):
        y = x.clone()
        assert getattr(F, f"{name}_")(y) is y
        return y

    points, plain = [-1.5, -0.5, 0.5, 1.5], getattr(F, name)
    assert_close(overwritten(paddle.to_tensor(points)), plain(paddle.to_tensor(points)))
    assert_close(slopes(lambda x: overwritten(x) ** 2, points), slopes(lambda x: plain(x) ** 2, points))


@pytest.mark.parametrize(
    ("layer", "function", "options"),
    [
        *((name, name.lower(), ()) for name in ["ReLU6", "Hardswish", "Hardsigmoid", "Mish", "Softsign", "Tanhshrink"]),
        *((name, name.lower(), (0.3,)) for name in ["ELU", "CELU", "Hardshrink", "Softshrink"]),
        *((name, name.lower(), (1.5, 2)) for name in ["SELU", "Hardtanh", "Softplus"]),
        ("LogSigmoid", "log_sigmoid", ()),
        ("LeakyReLU", "leaky_relu", (0.3,)),
        ("ThresholdedReLU", "thresholded_relu", (0.3, 2)),
        ("GLU", "glu", (1,)),
        ("Maxout", "maxout", (2, 3)),
    ],
)
def test_a_layer_passes_its_options_to_its_function(layer, function, options):
    x = paddle.randn([2, 4, 3, 6]) * 3
    assert_close(getattr(nn, layer)(*options)(x), getattr(F, function)(x, *options))


def test_prelu_learns_a_slope_for_each_channel_under_paddles_key():
    layer = nn.PReLU(2, 0.5)
    layer(paddle.to_tensor([[[-1.0, 2], [-3, -4]]])).sum().backward()
    assert_close(layer.state_dict()["_weight"].grad, [-1, -7])


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((6, 1100), 0), ((700, 5), 1), ((2, 3, 140, 17), 2)], ids=str)
def test_softmax_across_neighbouring_samples(shape, axis, log):
    values, seed = np.random.default_rng(0).standard_normal((2, *shape))
    np.moveaxis(values, axis, 0)[1] = -np.inf
    wanted, chances = (special.log_softmax if log else special.softmax)(values, axis), special.softmax(values, axis)
    upstream = seed if log else seed * chances
    for dtype, tolerance in [("float64", 1e-13), ("float32", 2e-5), ("float16", 3e-2)]:
        x = paddle.to_tensor(values, dtype, stop_gradient=False)
        result = (F.log_softmax if log else F.softmax)(x, axis)
        result.backward(paddle.to_tensor(seed, dtype))
        np.testing.assert_allclose(result.numpy(), wanted, tolerance, tolerance)
        slope = upstream - chances * upstream.sum(axis, keepdims=True)
        np.testing.assert_allclose(x.grad.numpy(), slope, tolerance, tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_log_sigmoid_keeps_its_digits_in_both_tails(dtype):
    x = np.linspace(-80, 80, 4001).astype(dtype)
    wanted = special.log_expit(x.astype("float64"))
    np.testing.assert_allclose(F.log_sigmoid(paddle.to_tensor(x)).numpy(), wanted, 3 * np.finfo(dtype).eps)
