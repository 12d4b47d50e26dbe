"""Elementwise results of transposed views keep their order in memory, and no program can tell."""

import itertools

import numpy as np
import pytest
from checks import assert_close

import paddle_dist as paddle
import paddle_dist.nn.functional as F

SHAPES = [(17, 3), (16, 1, 2), (2, 16, 3), (16, 2, 3, 2)]
ORDERS = [(shape, order) for shape in SHAPES for order in itertools.permutations(range(len(shape)))][::2]


def laid_out(values, order):
    """`values` as a view of a leaf whose axes are in `order`, and that leaf."""
    leaf = paddle.to_tensor(np.ascontiguousarray(values.transpose(order)), stop_gradient=False)
    return leaf.transpose(np.argsort(order).tolist()), leaf


def test_a_result_follows_its_transposed_inputs_and_looks_row_major(device):
    values = np.arange(96.0).reshape(6, 16)
    x = paddle.to_tensor(values).T
    for y, wanted in (x * x + x[0], values.T**2 + values.T[0]), (x.astype("float32"), values.T):
        assert y._reordered and y.is_contiguous() and y.strides == [6, 1]
        flat = y.view([-1])
        flat[1] = -1
        assert_close(y, np.where(np.arange(96).reshape(16, 6) == 1, -1, wanted))
    assert not any(y._reordered for y in (x + x.contiguous(), x.clone(), x[:3] * 2))


def test_a_gradient_returns_through_a_transposition_without_moving(device):
    leaf = paddle.to_tensor(np.arange(96.0).reshape(6, 16), stop_gradient=False)
    x = leaf * 1
    layouts = []
    x.register_hook(lambda grad: layouts.append(grad.is_contiguous()))
    x.T.square().sum().backward()
    assert layouts == [True]
    assert_close(leaf.grad, 2 * leaf.numpy())


def many_uses(x):
    fresh = x.tanh
    classes = paddle.zeros([x.shape[0], *x.shape[2:]], "int64")
    results = [
        F.softmax(fresh(), 1),
        F.layer_norm(fresh(), x.shape[-1:]),
        F.cross_entropy(fresh(), classes, axis=1),
        F.pad(fresh(), [1, 0] * x.ndim),
        F.linear(fresh(), paddle.ones([x.shape[-1]] * 2, x.dtype)) + fresh(),
        paddle.concat([fresh(), x], -1),
        paddle.chunk(fresh(), x.shape[0])[1],
        fresh().reshape([-1]),
        fresh().cumsum(0).multiply_(x),
        (fresh() * x.astype("float32").astype(x.dtype)).sum(-1),
        fresh()[paddle.to_tensor([1, 0, 1])],
    ]
    return results, sum((y * paddle.arange(y.size, dtype=y.dtype).reshape(y.shape).cos()).sum() for y in results)


@pytest.mark.parametrize("compiled", [False, True])
def test_any_order_gives_the_values_and_gradients_of_row_major_order(compiled, device):
    run = paddle.jit.to_static(many_uses) if compiled else many_uses
    for shape, order in ORDERS:
        values = np.random.default_rng(0).standard_normal(shape)
        (x, leaf), plain = laid_out(values, order), paddle.to_tensor(values, stop_gradient=False)
        (results, loss), (wanted, plain_loss) = run(x), many_uses(plain)
        loss.backward()
        plain_loss.backward()
        for got, expected in zip([*results, leaf.grad], [*wanted, plain.grad.transpose(order)], strict=True):
            assert_close(got, expected, "float32")
