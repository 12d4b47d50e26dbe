"""The core's own factorizations and short transforms, at the sizes where they change their way."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import paddle_dist as paddle
from paddle_dist import linalg


def tensor(values, **options):
    return paddle.to_tensor(values, place="cpu", **options)


@pytest.mark.parametrize("shape", [(65, 65), (200, 97), (70, 130)])
@pytest.mark.parametrize(("dtype", "slack"), [("float32", 1e-3), ("float64", 1e-11)])
def test_qr_by_panels_gives_the_factors_that_lapack_does(shape, dtype, slack, rng, threads):
    a = rng.standard_normal(shape).astype(dtype)
    a[:, 3] = 0
    for mode in "reduced", "complete":
        for got, wanted in zip(linalg.qr(tensor(a), mode), np.linalg.qr(a, mode), strict=True):
            assert_allclose(got.numpy(), wanted, atol=slack)
    assert_allclose(linalg.qr(tensor(a), "r").numpy(), np.linalg.qr(a, "r"), atol=slack)


@pytest.mark.parametrize(("count", "size"), [(1, 1), (701, 5), (11, 16), (7, 17)])
def test_each_matrix_of_a_stack_gets_its_own_answer(count, size, rng, threads):
    a, b = rng.standard_normal((count, size, size)), rng.standard_normal((count, size, 3))
    x, definite = tensor(a, stop_gradient=False), a @ a.mT + np.eye(size)
    for got, wanted in [
        (linalg.inv(x), np.linalg.inv(a)),
        (linalg.solve(x, tensor(b)), np.linalg.solve(a, b)),
        (linalg.slogdet(x), np.linalg.slogdet(a)),
        (paddle.grad(linalg.det(x).sum(), x)[0], np.linalg.det(a)[:, None, None] * np.linalg.inv(a).mT),
        (linalg.cholesky(tensor(np.tril(definite))), np.linalg.cholesky(definite)),
        (linalg.triangular_solve(tensor(definite), tensor(b)), np.linalg.solve(np.triu(definite), b)),
        (
            linalg.triangular_solve(x / 9, tensor(b), False, False, True),
            np.linalg.solve(np.tril(a / 9, -1) + np.eye(size), b),
        ),
        (linalg.lu(x)[0][-1], scipy.linalg.lu_factor(a[-1])[0]),
        (linalg.svdvals(x.detach()), np.linalg.svdvals(a)),
    ]:
        assert_allclose(got.numpy(), wanted, 1e-8, 1e-10)
    assert (linalg.inv(x[-1]) == linalg.inv(x)[-1]).all()


@pytest.mark.parametrize("size", [4, 20])
def test_a_determinant_survives_partial_products_out_of_range(size):
    x = tensor(np.diag(np.repeat([-1e200, 1e-200], size // 2) * [-1, *[1] * (size - 1)]))
    assert_allclose(linalg.det(x).item(), -1, 1e-11)
    assert_allclose(linalg.slogdet(x * 1e100).numpy(), [-1, size * np.log(1e100)])


@pytest.mark.parametrize("size", [2, 32, 127, 129])
def test_short_and_long_transforms_agree_with_numpy(size, rng):
    real, imaginary, weights = rng.standard_normal((3, size))
    for name in "fft", "ifft", "rfft", "irfft":
        values = real if name == "rfft" else real + 1j * imaginary
        assert_allclose(getattr(paddle.fft, name)(tensor(values)).numpy(), getattr(np.fft, name)(values), atol=1e-12)
    x = tensor(real, stop_gradient=False)
    (grad,) = paddle.grad(paddle.fft.irfft(paddle.fft.rfft(x), size), x, tensor(weights))
    assert_allclose(grad.numpy(), weights, atol=1e-12)
