"""The LKJ distribution (Lewandowski, Kurowicka and Joe, 2009)."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import ClassVar, Literal

from paddle_dist import _core
from paddle_dist.distribution import noise
from paddle_dist.distribution.checks import POSITIVE, Parameter
from paddle_dist.distribution.numerics import (
    LOG_2,
    inside,
    only,
    positions,
    sums_before,
    xlogy,
)
from paddle_dist.distribution.parametric import Parametric, exact_formula, exact_sampler
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.linalg.common import diagonal_of, identity


class LKJCholesky(Parametric):
    """Lower Cholesky factors of correlation matrices, whose density is in proportion to det^(concentration - 1).

    Both methods draw from the same distribution. log_prob() reads only a value's diagonal.
    """

    _RANGES: ClassVar = {"concentration": POSITIVE}
    concentration: Tensor

    def __init__(
        self, dim: int = 2, concentration: Parameter = 1.0, sample_method: Literal["onion", "cvine"] = "onion"
    ) -> None:
        if not hasattr(dim, "__index__"):
            raise TypeError(f"LKJCholesky: dim must be an integer, and got {dim!r}")
        if dim < 2:
            raise ValueError(f"LKJCholesky: dim must be 2 or more, and got {dim}")
        if sample_method not in ("onion", "cvine"):
            raise ValueError(f"LKJCholesky: sample_method must be 'onion' or 'cvine', and got {sample_method!r}")
        self._bind(concentration=concentration)
        self.dim, self.sample_method = operator.index(dim), sample_method
        self._event_shape = self.dim, self.dim

    @property
    def _halves(self) -> Tensor:
        """For each row, half of the degrees of freedom that are left to its diagonal."""
        return self.concentration.unsqueeze(-1) + (self.dim - 1 - positions(self.dim, self.concentration)) / 2

    def sample(self, sample_shape: Sequence[int] = []) -> Tensor:
        return super().sample(sample_shape)

    @exact_sampler
    def rsample(self, shape: Sequence[int] = []) -> Tensor:
        whole, ones = self._extend_shape(shape), identity(self.concentration, self.dim)
        factor = self._onion(whole, ones) if self.sample_method == "onion" else self._vine(whole, ones)
        return _core.where(ones != 0, inside(factor, self.dtype, high=math.inf), factor)

    def _onion(self, shape: list[int], ones: Tensor) -> Tensor:
        """A row is the direction of normal values that end in a chi value."""
        chi = _core.exp(_core.maximum(noise.log_of_gamma(shape[:-1], self._halves, self.dtype) + LOG_2, -700.0) / 2)
        rows = noise.normal(shape, ones).tril(-1) + chi.unsqueeze(-1) * ones
        return rows / _core.sqrt(_core.square(rows).sum(-1, keepdim=True))

    def _vine(self, shape: list[int], ones: Tensor) -> Tensor:
        """Each partial correlation, a symmetric beta value, takes its share of what the row has left."""
        halves = self._halves[..., 1:].unsqueeze(-2)
        columns = [*shape[:-1], self.dim - 1]
        first, second = noise.log_of_gamma([2, *columns], halves, self.dtype).unbind()
        odds = (first - second).tril(-1)
        left = _core.exp(sums_before((_core.log_sigmoid(odds) + _core.log_sigmoid(-odds)) / 2 + LOG_2))
        return (_core.concat([_core.tanh(odds / 2), odds[..., :1] * 0], -1) + ones) * left

    @exact_formula
    def log_prob(self, value: Tensor) -> Tensor:
        self._check_event(value.shape)
        halves, diagonal = self._halves, diagonal_of(value)[..., 1:]
        outside, gammas = diagonal < 0, _core.lgamma(halves)
        terms = xlogy(2 * halves[..., 1:] - 2, _core.where(outside, 1.0, diagonal))
        normaliser = (gammas[..., 1:] - gammas[..., :1]).sum(-1) + self.dim * (self.dim - 1) / 4 * math.log(math.pi)
        return only(outside, terms).sum(-1) - normaliser
