"""Expectations over counts, at a cost that does not grow with the counts.

A window holds 64 counts around the mean. Where the standard deviation is above 4, it skips counts evenly: the mass is
then so smooth that the sum stays exact to about 1e-12. The window's axis comes last.
"""

from __future__ import annotations

from collections.abc import Callable

from paddle_dist import _core
from paddle_dist.distribution.numerics import only, positions
from paddle_dist.tensor import Tensor

_WIDTH = 64


class Window:
    def __init__(self, mean: Tensor, variance: Tensor, log_mass: Callable[[Tensor], Tensor]) -> None:
        """`log_mass` gets the counts, and may leave out what does not depend on them."""
        self._stride = _core.maximum(_core.ceil(_core.sqrt(variance.detach()) / 4), 1.0)
        start = _core.maximum(_core.rint(mean.detach()) - self._stride * (_WIDTH // 2), 0.0)
        self.counts = _core.muladd(positions(_WIDTH, mean), self._stride.unsqueeze(-1), start.unsqueeze(-1))
        self._logs = _core.softmax(log_mass(self.counts), -1, True)

    def mean_of(self, values: Tensor) -> Tensor:
        return (_core.exp(self._logs) * values).sum(-1)

    def entropy(self) -> Tensor:
        return _core.log(self._stride) - self.mean_of(_core.maximum(self._logs, -1e4))


def poisson_window(rate: Tensor) -> Window:
    log_rate = _core.log(_core.maximum(rate, 1e-300)).unsqueeze(-1)
    return Window(rate, rate, lambda k: k * log_rate - _core.lgamma(k + 1))


def binomial_window(n: Tensor, p: Tensor) -> Window:
    logit = (_core.log(_core.maximum(p, 1e-300)) - _core.log(_core.maximum(1 - p, 1e-300))).unsqueeze(-1)
    mean = n * p

    def log_mass(k: Tensor) -> Tensor:
        rest = n.unsqueeze(-1) - k
        return only(rest < 0, k * logit - _core.lgamma(k + 1) - _core.lgamma(_core.relu(rest) + 1))

    return Window(mean, mean * (1 - p), log_mass)
