"""Long sorts, ranks, tallies and masks, against NumPy's stable sort."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import paddle_dist as paddle


def lines(rng, shape):
    """Values whose leading bits are spread, crowded, all there is to them, and all alike."""
    spread = rng.standard_normal(shape)
    special = np.where(rng.random(shape) < 0.05, rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], shape), spread)
    crowded = np.where(rng.random(shape) < 0.001, 2**62 * np.sign(spread).astype("int64"), rng.integers(0, 9999, shape))
    small = rng.integers(-100, 100, shape).astype("int8")
    return [spread, special.astype("float32"), special.astype("float16"), crowded, small, np.ones(shape, "int32")]


def tensor(values):
    return paddle.to_tensor(values, place="cpu")


def test_long_rows_sort_stably(rng, threads):
    for values in lines(rng, (4, 33000))[:2] + lines(rng, (1, 40000))[2:]:
        x, order = tensor(values), np.argsort(values, 1, kind="stable")
        assert_array_equal(x.argsort(1).numpy(), order)
        least = x.topk(9000, largest=False)
        assert_array_equal(least.indices.numpy(), order[:, :9000])
        assert_array_equal(least.values.numpy(), np.take_along_axis(values, order[:, :9000], 1))
    values = rng.integers(0, 500, 40000)
    assert_array_equal(tensor(values).argsort(descending=True).numpy(), np.argsort(-values, kind="stable"))


@pytest.mark.parametrize("size", [1, 30, 701, 9000])
def test_ranks_pick_what_a_stable_sort_would(size, rng, threads):
    for values in lines(rng, (size, 3)):
        x, order, numbers = tensor(values), np.argsort(values, 0, kind="stable"), (values == values).sum(0)
        lower = (numbers - 1) // 2
        for found, ranks in [
            (x.kthvalue(size // 3 + 1, 0), size // 3),
            (x.kthvalue(size, 0), size - 1),
            (x.median(0, mode="min"), np.where(numbers < size, numbers, lower)),
            (x.nanmedian(0, mode="min"), lower),
        ]:
            assert_array_equal(found.values.numpy(), values[order[ranks, range(3)], range(3)])
            assert_array_equal(found.indices.numpy(), np.where(np.less(ranks, 0), -1, order[ranks, range(3)]))
        assert_array_equal(x.astype("float64").median(0).numpy(), np.median(values.astype("float64"), 0))


def test_threads_share_a_tally(rng, threads):
    values = rng.integers(0, 37, 50001).astype("int32")
    assert_array_equal(tensor(values).bincount(minlength=40).numpy(), np.bincount(values, minlength=40))
    assert_array_equal(tensor(values).histogram(5, 2, 32).numpy(), np.histogram(values, 5, (2, 32))[0])


@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "int64", "complex128"])
def test_a_mask_keeps_its_elements_in_order(dtype, rng, threads):
    values = rng.integers(0, 3, (7, 14001)).astype(dtype)
    for share in 0, 0.5, 0.995:
        mask = rng.random((14001, 7)) < share
        assert_array_equal(tensor(values)[tensor(mask).T].numpy(), values[mask.T])
