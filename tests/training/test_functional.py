"""What Paddle cannot judge: where it is wrong, random, or has no kernel on the CPU."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from training.paddle_cases import draw

import paddle_dist as paddle
import paddle_dist.nn.functional as F
from paddle_dist import nn

pytestmark = pytest.mark.usefixtures("device")


def tensor(seed, *shape):
    return paddle.to_tensor(draw(seed, *shape), stop_gradient=False)


@pytest.mark.parametrize("options", [{}, {"label_smoothing": 0.2}, {"weight": [1.0, 2.0, 3.0]}], ids=str)
def test_an_ignored_label_is_as_good_as_absent(options):
    options = {key: paddle.to_tensor(value) if key == "weight" else value for key, value in options.items()}
    x = tensor(0, 3, 3)
    loss = F.cross_entropy(x, paddle.to_tensor([2, 0, -100]), **options)
    expected = F.cross_entropy(x[:2], paddle.to_tensor([2, 0]), **options)
    assert_allclose(float(loss), float(expected), 1e-6)
    assert_allclose(*(paddle.grad(each, x)[0].numpy() for each in (loss, expected)), atol=1e-7)


def test_a_masked_class_adds_nothing_to_a_soft_loss():
    x = paddle.to_tensor([[0.0, 0.0, -np.inf]], stop_gradient=False)
    loss = F.cross_entropy(x, paddle.to_tensor([[1.0, 0.0, 0.0]]), soft_label=True)
    loss.backward()
    assert_allclose(float(loss), np.log(2), 1e-6)
    assert_allclose(x.grad.numpy(), [[-0.5, 0.5, 0]], 1e-6)


def test_rms_norm_divides_by_the_root_mean_square():
    x, weight = draw(0, 2, 3, 4), draw(1, 12)
    inverse = (np.mean(x**2, (1, 2)) + 0.1) ** -0.5
    layer = nn.RMSNorm([3, 4], 0.1, weight_attr=nn.initializer.Assign(weight))
    result, reported = F.rms_norm(paddle.to_tensor(x), [3, 4], layer.weight, 0.1)
    assert_allclose(reported.numpy(), inverse, 1e-5)
    for each in result, layer(paddle.to_tensor(x)):
        assert_allclose(each.numpy(), x * inverse[:, None, None] * weight.reshape(3, 4), 1e-5)


@pytest.mark.parametrize(("mode", "kept"), [("upscale_in_train", 1 / 0.7), ("downscale_in_infer", 1)])
@pytest.mark.parametrize("inplace", [False, True])
def test_dropout_drops_its_share_and_passes_gradients_through_the_same_mask(mode, kept, inplace):
    paddle.seed(0)
    x = paddle.ones([100, 200])
    x.stop_gradient = False
    given = x * 1
    y = F.dropout(given, 0.3, mode=mode, inplace=inplace)
    y.sum().backward()
    assert (y is given) == inplace
    assert_allclose(np.unique(y.numpy()), [0, kept], 1e-6)
    assert abs((y.numpy() == 0).mean() - 0.3) < 0.01
    assert_allclose(x.grad.numpy(), y.numpy(), 1e-6)


def test_dropout_masks_differ_between_calls_repeat_from_a_seed_and_follow_axis():
    def masks():
        paddle.seed(1)
        return [F.dropout(paddle.ones([64, 3]), axis=0).numpy() for _ in range(2)]

    first, second = masks()
    assert np.array_equal([first, second], masks())
    assert not np.array_equal(first, second)
    assert (first == first[:, :1]).all()


def test_silu_in_place_has_the_right_gradient():
    x = tensor(0, 5)
    y = x * 1
    F.silu(y, inplace=True)
    y.sum().backward()
    gate = special.expit(x.numpy())
    assert_allclose(x.grad.numpy(), gate * (1 + x.numpy() * (1 - gate)), 1e-5)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("mask", [None, draw(3, 2, 1, 3, 5), np.array([[True], [False], [True]]) & (draw(3, 3, 5) < 1)])
def test_attention_with_vanishing_dropout_equals_the_fused_kernel(mask, causal):
    inputs = [tensor(0, 2, 3, 4, 8), tensor(1, 2, 5, 2, 8), tensor(2, 2, 5, 2, 8)]
    mask = None if mask is None else paddle.to_tensor(mask)
    results = []
    for p in 0, 1e-12:
        out = F.scaled_dot_product_attention(*inputs, mask, p, causal)
        results.append([out, *paddle.grad((out * out).sum(), inputs)])
    for fused, composite in zip(*results, strict=True):
        assert_allclose(composite.numpy(), fused.numpy(), atol=2e-5, equal_nan=False)


def test_attention_dropout_falls_on_the_weights():
    paddle.seed(0)
    zeros, picks = paddle.zeros([64, 1, 64]), paddle.to_tensor(np.eye(64, dtype="float32")[:, None])
    weights = F.scaled_dot_product_attention(zeros, zeros, picks, dropout_p=0.25).numpy()
    assert_allclose(np.unique(weights), [0, 1 / 48], 1e-5)
    assert abs((weights == 0).mean() - 0.25) < 0.02


def test_the_padding_row_starts_at_zero_and_a_frozen_table_gets_no_gradient():
    assert nn.Embedding(3, 2, padding_idx=-1).weight[2].tolist() == [0, 0]
    frozen = nn.Embedding(2, 1, _weight=paddle.to_tensor([[1.0], [2.0]]), _freeze=True)(paddle.to_tensor([1]))
    assert (frozen.tolist(), frozen.stop_gradient) == ([[2.0]], True)


def labels(*values):
    return paddle.to_tensor(values)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.embedding(labels(-1), x).numpy(), IndexError, "-1"),
        (lambda x: F.embedding(labels(0), x, padding_idx=2), ValueError, "padding_idx=2"),
        (lambda x: F.one_hot(labels(5), 3).numpy(), IndexError, "5"),
        (lambda x: F.cross_entropy(x, labels(0, 7), label_smoothing=0.1).numpy(), IndexError, "7"),
        (lambda x: F.cross_entropy(x, labels(0, 7), use_softmax=False).numpy(), IndexError, "7"),
        (lambda x: F.cross_entropy(x, x), ValueError, "soft_label=True"),
        (lambda x: F.cross_entropy(x, x, soft_label=True, ignore_index=0), ValueError, "ignore_index=0"),
        (lambda x: F.cross_entropy(x, labels(0, 1), weight=x), ValueError, "each of 3 classes"),
        (lambda x: F.cross_entropy(x, labels(0, 1), reduction="avg"), ValueError, "'avg'"),
        (lambda x: nn.LayerNorm(2)(x), ValueError, r"\[2, 3\] does not end in normalized_shape=\[2\]"),
        (lambda x: F.dropout(x, 1.5), ValueError, "1.5"),
        (lambda x: F.dropout(x, axis=2), ValueError, "axis=2"),
        (lambda x: F.gelu(x, "fast"), ValueError, "'fast'"),
        (lambda x: F.scaled_dot_product_attention(x, x, x, backend="p2p"), NotImplementedError, "backend='p2p'"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(paddle.ones([2, 3]))


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_one_hot_tells_classes_apart_that_16_bits_cannot(level):
    with paddle.amp.auto_cast(dtype="bfloat16", level=level):
        result = F.one_hot(labels(700, 0, 701), 702)
    assert result.dtype == paddle.float32
    assert np.array_equal(result.numpy(), np.eye(702)[[700, 0, 701]])
