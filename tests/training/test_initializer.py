import math

import numpy as np
import pytest
from scipy import stats

import paddle_dist as paddle
from paddle_dist import nn
from paddle_dist.nn import initializer as init

pytestmark = pytest.mark.usefixtures("device")


def even(variance):
    return stats.uniform(-math.sqrt(3 * variance), 2 * math.sqrt(3 * variance))


def bell(variance):
    return stats.norm(0, math.sqrt(variance))


@pytest.mark.parametrize(
    ("initializer", "shape", "expected"),
    [
        (None, [400, 100], even(2 / 500)),
        (init.Normal(1, 2), [40000], stats.norm(1, 2)),
        (init.Uniform(2, 5), [40000], stats.uniform(2, 3)),
        (init.TruncatedNormal(), [40000], stats.truncnorm(-2, 2)),
        (init.TruncatedNormal(std=0.02), [40000], stats.norm(0, 0.02)),
        (init.TruncatedNormal(1, 0.5, 3, 9), [40000], stats.truncnorm(4, 16, 1, 0.5)),
        (init.XavierNormal(gain=2), [40, 20, 7, 7], bell(8 / (60 * 49))),
        (init.XavierUniform(3, 5), [400, 100], even(2 / 8)),
        (init.KaimingNormal(), [400, 100], bell(2 / 400)),
        (init.KaimingNormal(mode="fan_out"), [40, 20, 7, 7], bell(2 / (40 * 49))),
        (init.KaimingUniform(negative_slope=1, nonlinearity="leaky_relu"), [400, 100], even(1 / 400)),
    ],
)
def test_values_follow_the_promised_distribution(initializer, shape, expected):
    paddle.seed(0)
    values = paddle.create_parameter(shape, "float32", default_initializer=initializer).numpy().ravel()
    assert stats.kstest(values, expected.cdf).statistic < 0.01
    assert expected.support()[0] - 1e-6 <= values.min() and values.max() <= expected.support()[1] + 1e-6


def test_a_seed_fixes_the_weights_whatever_else_is_drawn_between():
    def weights(between):
        paddle.seed(3)
        first = nn.Linear(4, 4)
        between()
        return [layer.weight.tolist() for layer in (first, nn.Linear(4, 4))]

    first, second = weights(lambda: nn.Dropout()(paddle.rand([5])))
    assert [first, second] == weights(lambda: None)
    assert first != second


def test_a_seed_gives_the_cpus_weights_on_every_device_and_in_every_dtype(device):
    def weights(place, dtype):
        paddle.seed(3)
        kinds = init.XavierUniform(), init.Normal(), init.TruncatedNormal()
        return [nn.Layer().create_parameter([9, 9], kind, dtype, device=place).numpy() for kind in kinds]

    for dtype, tolerance in ("float32", 1e-5), ("bfloat16", 0.02):
        assert np.allclose(weights(device, dtype), weights("cpu", "float32"), atol=tolerance)


def test_an_initializer_overwrites_a_parameter_that_exists():
    layer = nn.Linear(2, 2)
    init.Assign(np.arange(4))(layer.weight)
    init.Constant(3)(layer.bias)
    assert layer(paddle.ones([2])).tolist() == [5, 7]
    assert layer.weight.is_leaf and layer.weight.trainable


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Linear(2, 3, init.Assign(np.ones((3, 2)))), r"shape \[3, 2\] does not fit"),
        (lambda: nn.Linear(-1, 3), r"shape \[-1, 3\]"),
        (lambda: init.TruncatedNormal(100, 1), "almost none"),
        (lambda: init.Uniform(1, 0), "low=1"),
        (lambda: init.KaimingNormal(nonlinearity="rleu"), "'rleu' is not one of"),
    ],
)
def test_impossible_settings_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
