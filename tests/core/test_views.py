"""Views share memory as NumPy's do, and gradients stay right whatever is written through them."""

import itertools

import numpy as np
import pytest
from checks import assert_close, check_gradients

import paddle_dist as paddle


def random_slice(rng, size):
    bound = [None, *range(-size - 1, size + 2)]
    return slice(
        bound[rng.integers(len(bound))], bound[rng.integers(len(bound))], int(rng.choice([1, 1, 2, 3, -1, -2]))
    )


def random_view(rng, shape):
    """A function that makes the same view of a tensor or an array."""
    kind = rng.integers(4)
    if kind == 0:
        axes = rng.permutation(len(shape)).tolist()
        return lambda x: x.transpose(axes)
    if kind == 1 and shape and shape[0] % 2 == 0:
        return lambda x: x.reshape([2, shape[0] // 2, *shape[1:]])
    if kind == 2 and shape and shape[0]:
        at = int(rng.integers(shape[0]))
        return lambda x: x.unbind(0)[at] if paddle.is_tensor(x) else x[at, ...]
    key = [int(rng.integers(-size, size)) if size and rng.random() < 0.2 else random_slice(rng, size) for size in shape]
    key = key[: rng.integers(len(key) + 1)]
    key.insert(rng.integers(len(key) + 1), ...)
    key = (None, *key) if rng.random() < 0.1 else tuple(key)
    try:
        np.empty(shape)[key]
    except IndexError:  # The '...' moved an integer to a shorter axis.
        return lambda x: x[...]
    return lambda x: x[key]


def run_program(seed, a, b):
    """Makes views and writes through them, on tensors or arrays, and returns all that was made."""
    rng = np.random.default_rng(seed)
    on_tensors = paddle.is_tensor(a)
    constant = np.linspace(1, 2, 12).reshape(4, 3)
    live = [a * 1, b * 1, paddle.to_tensor(constant) if on_tensors else constant]
    for _ in range(14):
        x, other = (live[rng.integers(len(live))] for _ in range(2))
        action = rng.integers(8)
        alike = [y for y in live if y.shape == x.shape and y is not x]
        value = alike[rng.integers(len(alike))] if alike and rng.random() < 0.7 else other.mean()
        if action < 3:
            view = random_view(rng, list(x.shape))(x)
            if view.size:
                live.append(view)
        elif action == 3:
            x[...] = value
        elif action == 4:
            x.add_(value) if on_tensors else np.add(x, value, out=x)
        elif action == 5:
            # What multiply saves must not be overwritten later, so it gets a copy.
            x.multiply_(value * 1) if on_tensors else np.multiply(x, value, out=x)
        elif action == 6:
            x.sin_() if on_tensors else np.sin(x, out=x)
        else:
            live.append(x * 0.5 + value if on_tensors else np.array(x * 0.5 + value))
    return live


@pytest.mark.parametrize("seed", range(120))
def test_random_programs_agree_with_numpy_and_finite_differences(seed, device):
    rng = np.random.default_rng(seed)
    arrays = [rng.uniform(-1, 1, (4, 3)), rng.uniform(-1, 1, (2, 4, 3))]
    for x, expected in zip(run_program(seed, *map(paddle.to_tensor, arrays)), run_program(seed, *arrays), strict=True):
        assert_close(x, expected)
    check_gradients(lambda a, b: run_program(seed, a, b), arrays, order=2 if seed % 4 == 0 else 1)


def test_basic_indexing_agrees_with_numpy():
    rng = np.random.default_rng(0)
    array = np.arange(4 * 5 * 3).reshape(4, 5, 3)
    x = paddle.to_tensor(array)
    for _ in range(500):
        key = tuple(random_slice(rng, size) for size in array.shape[: rng.integers(1, 4)])
        assert_close(x[key], array[key])


def test_reshape_is_a_view_exactly_where_numpys_is():
    rng = np.random.default_rng(0)
    for _ in range(500):
        array = np.arange(4 * 6 * 4).reshape(4, 6, 4)
        x = base = paddle.to_tensor(array)
        source = array
        for _ in range(2):
            view = random_view(rng, list(array.shape))
            x, array = view(x), view(array)
        first = rng.choice([size for size in range(1, 97) if array.size % size == 0])
        if array.size:
            reshaped, expected = x.reshape([first, 1, -1]), array.reshape(first, 1, -1)
            assert_close(reshaped, expected)
            reshaped.zero_()
            assert (base.inplace_version == 1) == np.shares_memory(source, expected)


@pytest.mark.parametrize(
    ("make", "shares"),
    [
        (lambda x: x[::-1], True),
        (lambda x: x.t(), True),
        (lambda x: x.astype("float32"), True),
        (lambda x: x.detach(), True),
        (lambda x: x.cast("float32"), False),
        (lambda x: x.split(2)[0], False),
        (lambda x: x.expand([2, 2]), False),
        (lambda x: x.flip(0), False),
        (lambda x: x.tile([1, 1]), False),
    ],
)
def test_memory_is_shared_where_paddle_shares_it(make, shares):
    x = paddle.ones([2, 2])
    make(x).zero_()
    assert bool(x.sum() == 0) == shares


def test_a_write_through_the_real_part_reaches_the_gradient(device):
    def program(z, x):
        z = z * 1
        z.real()[1:] = x
        return z * z

    check_gradients(program, [np.array([1 + 2j, 3 - 1j, -2 + 0.5j]), np.array([0.3, 0.7])])


def test_a_view_that_is_made_a_leaf_gets_its_own_gradient():
    x = paddle.arange(6.0).reshape([2, 3])
    x.stop_gradient = False
    (x * x).sum().backward()
    assert x.is_leaf
    assert_close(x.grad, 2 * x)


@pytest.mark.parametrize("target", [lambda x: x, lambda x: x[0]])
def test_a_leaf_can_be_changed_in_place_only_off_the_tape(target):
    x = paddle.to_tensor([[1.0, 2.0]], stop_gradient=False)
    with pytest.raises(ValueError, match="no_grad"):
        target(x).add_(1)
    with paddle.no_grad():
        target(x).add_(1)
    assert x.tolist() == [[2, 3]]


@pytest.mark.parametrize("overwrite", [lambda y: y.add_(1), lambda y: y[0].zero_(), lambda y: y.detach().zero_()])
def test_overwriting_a_saved_tensor_is_an_error_not_a_wrong_gradient(overwrite):
    y = paddle.to_tensor([1.0, 2.0], stop_gradient=False) * 2
    z = y.sin().sum()
    overwrite(y)
    with pytest.raises(RuntimeError, match=r"sin saved .* modified in place"):
        z.backward()


@pytest.mark.parametrize("overwrite", [lambda y: y.zero_(), lambda y: y.uniform_(), lambda y: y[:].normal_()])
def test_no_gradient_flows_to_values_that_were_overwritten(overwrite):
    x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    y = x * 2
    overwrite(y)
    y.backward()
    assert x.grad.tolist() == [0, 0]


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "max", "argmax"])
def test_reductions_of_transposed_views_agree_with_numpy(name, device):
    array = np.random.default_rng(0).uniform(0.5, 1.5, (3, 4, 1, 5))
    for order in itertools.permutations(range(4)):
        for key in [..., np.s_[::-1, ::2]]:
            x, view = paddle.to_tensor(array)[key].transpose(order), array[key].transpose(order)
            for axis in [None, 0, 3] + [(0, 2), (1, 2, 3)] * (name != "argmax"):
                np.testing.assert_allclose(getattr(x, name)(axis).numpy(), getattr(view, name)(axis), 1e-12)


@pytest.mark.parametrize("integer", [np.int64, np.array, paddle.to_tensor])
def test_any_kind_of_single_integer_indexes_as_an_int_does(integer, device):
    array = np.arange(24).reshape(2, 3, 4)
    x = paddle.to_tensor(array)
    assert x[integer(1), :, [1, 2]].tolist() == array[1][:, [1, 2]].tolist()
    x[integer(1)][0] = array[1][0] = -1
    x[0, integer(2)] = array[0, 2] = -2
    assert x.tolist() == array.tolist()
    assert [row.tolist() for row in reversed(x)] == array[::-1].tolist()


def test_sizes_and_axes_may_be_given_one_by_one(device):
    x = paddle.zeros(2, 1, 3, dtype="int32")
    assert [x.reshape(-1, 1).shape, x.view(-1, 2).shape, x.expand(2, 4, 3).shape] == [[6, 1], [3, 2], [2, 4, 3]]
    assert [x.tile(1, 2, 1).shape, x.transpose(0, -1).shape, x.squeeze(0, 1).shape] == [[2, 2, 3], [3, 1, 2], [2, 3]]
    assert [paddle.randn(2, 3).shape, paddle.ones(2, np.int64).shape] == [[2, 3], [2]]
    assert [part.shape[2] for part in x.split(np.array([1, 2]), 2)] == [1, 2]
    assert x[:0].reshape([0, -1]).shape == [0, 3]
