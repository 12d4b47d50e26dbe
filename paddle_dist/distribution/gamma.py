"""The gamma distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

from paddle_dist import _core
from paddle_dist.distribution import noise
from paddle_dist.distribution.checks import POSITIVE, Parameter
from paddle_dist.distribution.exponential_family import ExponentialFamily
from paddle_dist.distribution.numerics import (
    LOG_2PI,
    chosen,
    inside,
    only,
    polynomial,
    xlogy,
)
from paddle_dist.distribution.parametric import Parametric, exact_formula, exact_sampler, formula
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.math.special import gammainc


class Gamma(Parametric, ExponentialFamily):
    """A density in proportion to x^(concentration - 1) exp(-rate x)."""

    _RANGES: ClassVar = {"concentration": POSITIVE, "rate": POSITIVE}
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Parameter, rate: Parameter) -> None:
        self._bind(concentration=concentration, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    @formula
    def variance(self) -> Tensor:
        return self.mean / self.rate

    @exact_sampler
    def rsample(self, shape: Sequence[int] = []) -> Tensor:
        logs = noise.log_of_gamma(self._extend_shape(shape), self.concentration, self.dtype)
        return inside(_core.exp(logs) / self.rate, self.dtype, high=math.inf)

    @exact_formula
    def log_prob(self, value: Tensor) -> Tensor:
        a, outside = self.concentration, (value < 0) | (value == math.inf)
        x = _core.where(outside, 1.0, value)
        return only(outside, xlogy(a - 1, x) - self.rate * x + (a * _core.log(self.rate) - _core.lgamma(a)))

    @exact_formula
    def cdf(self, value: Tensor) -> Tensor:
        outside = value <= 0
        return _core.where(outside, 0.0, gammainc(self.concentration, _core.where(outside, 1.0, value) * self.rate))

    @exact_formula
    def entropy(self) -> Tensor:
        def plain(a: Tensor) -> Tensor:
            return a + _core.lgamma(a) + (1 - a) * _core.digamma(a)

        def series(a: Tensor) -> Tensor:
            return _core.log(a) / 2 + polynomial(1 / a, -1 / 90, -1 / 12, -1 / 3, (1 + LOG_2PI) / 2)

        return chosen(self.concentration > 1e3, self.concentration, series, plain) - _core.log(self.rate)

    @exact_formula
    def _divergence(self, other: Gamma) -> Tensor:
        a, b, ratio = self.concentration, other.concentration, other.rate / self.rate
        return (a - b) * _core.digamma(a) - _core.lgamma(a) + _core.lgamma(b) - b * _core.log(ratio) + a * (ratio - 1)
