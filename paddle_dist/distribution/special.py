"""Special functions for positive float64 arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from paddle_dist import _core
from paddle_dist.distribution.numerics import LOG_2PI
from paddle_dist.tensor import Tensor, library
from paddle_dist.tensor.arguments import common_shape
from paddle_dist.tensor.math.special import _by_shape, _special


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    return _core.lgamma(a) + _core.lgamma(b) - _core.lgamma(a + b)


def log_choose(n: Tensor, k: Tensor) -> Tensor:
    return _core.lgamma(n + 1) - _core.lgamma(k + 1) - _core.lgamma(n - k + 1)


def normal_cdf(z: Tensor) -> Tensor:
    """Unlike erf, it keeps its digits in the lower tail."""
    return _special("cdf", "ndtr", [z], lambda z, _: _core.exp((_core.square(z) + LOG_2PI) / -2))


def normal_icdf(p: Tensor) -> Tensor:
    return _special("icdf", "ndtri", [p], lambda _, z: _core.exp((_core.square(z) + LOG_2PI) / 2))


def incomplete_beta(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    """The probability that a beta variable is below `x`."""
    shape = common_shape("cdf", [a.shape, b.shape, x.shape])
    operands = [_core.broadcast_to(each, shape) for each in (a, b, x)]
    wanted = [not each.stop_gradient for each in operands]

    def kernel(xp: Any, *arrays: Any) -> Any:
        return library.scipy(xp, "special").betainc(*arrays)

    def gradient(grads: list[Tensor], inputs: list[Tensor], results: list[Tensor]) -> list[Tensor | None]:
        a, b, x = inputs
        slopes: list[Callable[[], Tensor]] = [
            lambda: _by_shape(lambda a, x: incomplete_beta(a, b, x))(a, x, x),
            lambda: _by_shape(lambda b, x: incomplete_beta(a, b, x))(b, x, x),
            lambda: _core.exp((a - 1) * _core.log(x) + (b - 1) * _core.log1p(-x) - log_beta(a, b)),
        ]
        return [grads[0] * slope() if needed else None for slope, needed in zip(slopes, wanted, strict=True)]

    return library.compute("cdf", kernel, operands, [(shape, x.dtype)], gradient)[0]
