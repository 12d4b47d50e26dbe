"""The beta distribution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from paddle_dist import _core
from paddle_dist.distribution import noise
from paddle_dist.distribution.checks import POSITIVE, Parameter
from paddle_dist.distribution.exponential_family import ExponentialFamily
from paddle_dist.distribution.numerics import inside, only, xlog1py, xlogy
from paddle_dist.distribution.parametric import Parametric, exact_formula, exact_sampler, formula
from paddle_dist.distribution.special import incomplete_beta, log_beta
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.widths import as_dtype


class Beta(Parametric, ExponentialFamily):
    """A density in proportion to x^(alpha - 1) (1 - x)^(beta - 1), from 0 to 1."""

    _RANGES: ClassVar = {"alpha": POSITIVE, "beta": POSITIVE}
    alpha: Tensor
    beta: Tensor

    def __init__(self, alpha: Parameter, beta: Parameter) -> None:
        self._bind(alpha=alpha, beta=beta)

    @property
    @formula
    def mean(self) -> Tensor:
        return self.alpha / (self.alpha + self.beta)

    @property
    @formula
    def variance(self) -> Tensor:
        total = self.alpha + self.beta
        return self.mean * (self.beta / total) / (total + 1)

    @exact_sampler
    def rsample(self, shape: Sequence[int] = []) -> Tensor:
        whole = self._extend_shape(shape)
        odds = noise.log_of_gamma(whole, self.alpha, self.dtype) - noise.log_of_gamma(whole, self.beta, self.dtype)
        return inside(_core.sigmoid(odds), self.dtype)

    @exact_formula
    def log_prob(self, value: Tensor) -> Tensor:
        outside = (value < 0) | (value > 1)
        x = _core.where(outside, 0.5, value)
        return only(outside, xlogy(self.alpha - 1, x) + xlog1py(self.beta - 1, -x) - log_beta(self.alpha, self.beta))

    @exact_formula
    def cdf(self, value: Tensor) -> Tensor:
        outside = (value <= 0) | (value >= 1)
        within = incomplete_beta(self.alpha, self.beta, _core.where(outside, 0.5, value))
        return _core.where(outside, as_dtype(value > 0, value.dtype), within)

    @exact_formula
    def entropy(self) -> Tensor:
        return log_beta(self.alpha, self.beta) - self._mean_logs(self.alpha - 1, self.beta - 1)

    @exact_formula
    def _divergence(self, other: Beta) -> Tensor:
        normalisers = log_beta(other.alpha, other.beta) - log_beta(self.alpha, self.beta)
        return normalisers + self._mean_logs(self.alpha - other.alpha, self.beta - other.beta)

    def _mean_logs(self, first: Tensor, second: Tensor) -> Tensor:
        """The mean of first * log(x) + second * log(1 - x)."""
        of_both = _core.digamma(self.alpha + self.beta)
        return first * (_core.digamma(self.alpha) - of_both) + second * (_core.digamma(self.beta) - of_both)
