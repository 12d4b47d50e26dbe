"""The Dirichlet distribution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from paddle_dist import _core
from paddle_dist.distribution import noise
from paddle_dist.distribution.checks import POSITIVE, Parameter
from paddle_dist.distribution.exponential_family import ExponentialFamily
from paddle_dist.distribution.numerics import inside, only, xlogy
from paddle_dist.distribution.parametric import Parametric, exact_formula, exact_sampler, formula
from paddle_dist.tensor import Tensor


class Dirichlet(Parametric, ExponentialFamily):
    """Shares that add up to 1, along the last axis of `concentration`. A value's sum is not checked."""

    _RANGES: ClassVar = {"concentration": POSITIVE}
    concentration: Tensor

    def __init__(self, concentration: Parameter) -> None:
        self._bind(1, concentration=concentration)

    @property
    @formula
    def mean(self) -> Tensor:
        return self.concentration / self._total

    @property
    @exact_formula
    def variance(self) -> Tensor:
        mean = self.mean
        return mean * (1 - mean) / (self._total + 1)

    @exact_sampler
    def rsample(self, shape: Sequence[int] = []) -> Tensor:
        logs = noise.log_of_gamma(self._extend_shape(shape), self.concentration, self.dtype)
        return inside(_core.softmax(logs, -1, False), self.dtype)

    @exact_formula
    def log_prob(self, value: Tensor) -> Tensor:
        self._check_event(value.shape)
        outside = (value < 0) | (value > 1)
        terms = xlogy(self.concentration - 1, _core.where(outside, 1.0, value))
        return only(outside, terms).sum(-1) - self._log_beta

    @exact_formula
    def entropy(self) -> Tensor:
        return self._log_beta - self._mean_logs(self.concentration - 1)

    @exact_formula
    def _divergence(self, other: Dirichlet) -> Tensor:
        return other._log_beta - self._log_beta + self._mean_logs(self.concentration - other.concentration)

    @property
    def _total(self) -> Tensor:
        return self.concentration.sum(-1, keepdim=True)

    @property
    def _log_beta(self) -> Tensor:
        return _core.lgamma(self.concentration).sum(-1) - _core.lgamma(self.concentration.sum(-1))

    def _mean_logs(self, weights: Tensor) -> Tensor:
        return (weights * (_core.digamma(self.concentration) - _core.digamma(self._total))).sum(-1)
