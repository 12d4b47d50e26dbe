from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checks import FLOATS, assert_close
from scipy import stats

import paddle_dist as paddle
from paddle_dist import _core


def test_the_generator_is_philox(device):
    # The known answer for a zero key and counter, from the Random123 library.
    words = np.array([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])
    values = _core.generate("uniform", [4], "float32", paddle.device.current())
    np.testing.assert_array_equal(values.numpy() * 2**24, words >> 8)


@pytest.mark.parametrize("draw", [paddle.rand, paddle.randn])
def test_a_seed_gives_the_same_values_on_every_device(draw, device):
    paddle.seed(7)
    first, second = draw([1001]), draw([1001])
    paddle.set_device("cpu")
    paddle.seed(7)
    assert_close(first, draw([1001]))
    assert abs(np.corrcoef(first.numpy(), second.numpy())[0, 1]) < 0.1


@pytest.mark.parametrize("sequence", ["uniform", "normal"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_shard_can_be_drawn_without_the_whole(sequence, dtype, device):
    where = paddle.device.current()
    whole = _core.generate(sequence, [37, 53], dtype, where, 5, 9)
    shard = _core.generate(sequence, [11, 17], dtype, where, 5, 9, first=3 * 53 + 6, steps=[53, 1])
    np.testing.assert_array_equal(shard.numpy(), whole.numpy()[3:14, 6:23])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_continuous_draws_follow_their_distributions(dtype, device):
    assert stats.kstest(paddle.uniform([50_000], dtype, -1, 3).numpy(), stats.uniform(-1, 4).cdf).pvalue > 1e-3
    assert stats.kstest(paddle.empty([50_000], dtype).normal_(2, 3).numpy(), stats.norm(2, 3).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("draw", "chances"),
    [
        (lambda n: paddle.randint(-2, 3, [n]) + 2, [0.2] * 5),
        (lambda n: paddle.bernoulli(paddle.full([n], 0.3)), [0.7, 0.3]),
        (lambda n: paddle.multinomial(paddle.to_tensor([1.0, 3.0, 6.0]).expand([n, 3])), [0.1, 0.3, 0.6]),
    ],
)
def test_discrete_draws_follow_their_distributions(draw, chances, device):
    counts = np.bincount(draw(20_000).numpy().ravel().astype(int))
    assert stats.chisquare(counts, 20_000 * np.array(chances)).pvalue > 1e-3


def test_uniform_never_reaches_its_upper_bound(device):
    assert paddle.rand([10_000], "bfloat16").max() < 1


def test_multinomial_without_replacement_takes_each_possible_index_once(device):
    drawn = paddle.multinomial(paddle.to_tensor([1.0, 0.0, 1e-9, 5.0]).expand([50, 4]), 3)
    assert all(sorted(row) == [0, 2, 3] for row in drawn.tolist())


def test_threads_never_get_the_same_draw(device):
    with ThreadPoolExecutor(4) as pool:
        firsts = list(pool.map(lambda _: paddle.rand([50_000], "float64")[0].item(), range(100)))
    assert len(set(firsts)) == 100
