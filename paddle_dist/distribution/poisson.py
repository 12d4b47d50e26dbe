"""The Poisson distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

from paddle_dist import _core
from paddle_dist.distribution.checks import NOT_NEGATIVE, Parameter
from paddle_dist.distribution.numerics import only, relative_entropy, xlogy
from paddle_dist.distribution.parametric import Parametric, exact_formula, sampler
from paddle_dist.distribution.windows import poisson_window
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.math.special import gammaincc
from paddle_dist.tensor.random.discrete import poisson


class Poisson(Parametric):
    """The number of independent events, of which `rate` are expected. A number gives a batch of one."""

    _RANGES: ClassVar = {"rate": NOT_NEGATIVE}
    rate: Tensor

    def __init__(self, rate: Parameter) -> None:
        self._bind(rate=[rate] if isinstance(rate, int | float) else rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def variance(self) -> Tensor:
        return self.rate

    @sampler
    def sample(self, shape: Sequence[int] = []) -> Tensor:
        return poisson(_core.broadcast_to(self.rate.detach(), self._extend_shape(shape)))

    @exact_formula
    def log_prob(self, value: Tensor) -> Tensor:
        outside = (value < 0) | (value == math.inf)
        k = _core.where(outside, 0.0, value)
        return only(outside, xlogy(k, self.rate) - self.rate - _core.lgamma(k + 1))

    @exact_formula
    def cdf(self, value: Tensor) -> Tensor:
        return _core.where(value < 0, 0.0, gammaincc(_core.relu(_core.floor(value.detach())) + 1, self.rate))

    @exact_formula
    def entropy(self) -> Tensor:
        return poisson_window(self.rate).entropy()

    @exact_formula
    def _divergence(self, other: Poisson) -> Tensor:
        return relative_entropy(self.rate, other.rate) + (other.rate - self.rate)
