"""The Gumbel distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from paddle_dist import _core
from paddle_dist.distribution import noise
from paddle_dist.distribution.parametric import LocationScale, exact_formula, formula, sampler
from paddle_dist.tensor import Tensor

_EULER = 0.5772156649015329


class Gumbel(LocationScale):
    """The limit of the largest of many draws, with its mode at `loc`."""

    @property
    def mean(self) -> Tensor:
        return _core.muladd(self.scale, _EULER, self.loc)

    @property
    def variance(self) -> Tensor:
        return _core.square(self.stddev)

    @property
    def stddev(self) -> Tensor:
        return self._each(self.scale * (math.pi / math.sqrt(6)))

    @sampler
    def rsample(self, shape: Sequence[int] = []) -> Tensor:
        return self.icdf(noise.uniform(self._extend_shape(shape), self.loc))

    @formula
    def log_prob(self, value: Tensor) -> Tensor:
        below = _core.minimum((self.loc - value) / self.scale, 1e3)  # Else infinity would be taken from itself.
        return below - _core.exp(below) - _core.log(self.scale)

    @formula
    def cdf(self, value: Tensor) -> Tensor:
        return _core.exp(-_core.exp(_core.minimum((self.loc - value) / self.scale, 10.0)))

    @formula
    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * _core.log(-_core.log(value))

    @formula
    def entropy(self) -> Tensor:
        return self._each(_core.log(self.scale) + (1 + _EULER))

    @exact_formula
    def _divergence(self, other: Gumbel) -> Tensor:
        ratio, apart = self.scale / other.scale, (self.loc - other.loc) / other.scale
        return _EULER * (ratio - 1) - _core.log(ratio) + apart + _core.expm1(_core.lgamma(ratio + 1) - apart)
