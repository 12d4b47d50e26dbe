"""Student's t distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

from paddle_dist import _core
from paddle_dist.distribution import noise
from paddle_dist.distribution.checks import NOT_NEGATIVE, POSITIVE, Parameter
from paddle_dist.distribution.numerics import (
    LOG_2PI,
    chosen,
    log1p_square,
    polynomial,
)
from paddle_dist.distribution.parametric import Parametric, exact_formula, exact_sampler, formula
from paddle_dist.distribution.special import incomplete_beta, normal_cdf
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.widths import as_dtype, wide_kind

# From here on a series is more exact than a difference of gamma functions.
_MANY = 500


class StudentT(Parametric):
    """A normal distribution with heavier tails, the more so the lower `df` is. `df` may be infinite."""

    _RANGES: ClassVar = {"df": POSITIVE, "scale": NOT_NEGATIVE}
    df: Tensor
    loc: Tensor
    scale: Tensor

    def __init__(self, df: Parameter, loc: Parameter, scale: Parameter, name: str | None = None) -> None:
        self._bind(df=df, loc=loc, scale=scale)
        self.name = name or "StudentT"

    @property
    def mean(self) -> Tensor:
        """NaN unless `df` is above 1."""
        return self._each(_core.where(self.df > 1, self.loc, math.nan))

    @property
    @formula
    def variance(self) -> Tensor:
        """Infinite unless `df` is above 2, and NaN unless it is above 1."""
        df = self._finite_df
        finite = _core.square(self.scale) * (df / _core.where(df > 2, df - 2, 1.0))
        return self._each(_core.where(df > 1, _core.where(df > 2, finite, math.inf), math.nan))

    def sample(self, shape: Sequence[int] = []) -> Tensor:
        """As rsample(), gradients included."""
        return self.rsample(shape)

    @exact_sampler
    def rsample(self, shape: Sequence[int] = []) -> Tensor:
        whole, half = self._extend_shape(shape), self._finite_df / 2
        spread = _core.exp((_core.log(half) - noise.log_of_gamma(whole, half, self.dtype)) / 2)
        unit = noise.normal(whole, as_dtype(half, wide_kind(self.dtype)))
        return _core.muladd(spread * as_dtype(unit, spread.dtype), self.scale, self.loc)

    @exact_formula
    def log_prob(self, value: Tensor) -> Tensor:
        df = self._finite_df
        fall = log1p_square((value - self.loc) / (self.scale * _core.sqrt(df)))
        return _core.muladd(fall, (df + 1) / -2, self._log_peak - _core.log(self.scale))

    @exact_formula
    def cdf(self, value: Tensor) -> Tensor:
        z, df = _core.clip((value - self.loc) / self.scale, -1e150, 1e150), _core.minimum(self.df, 1e10)
        # The incomplete beta function is infinitely steep at the centre, and loses the digits of an argument near 1.
        central, near = z.abs() < 1e-6, z.abs() < 1
        square, half = _core.square(_core.where(central, 1.0, z)), df / 2
        a, b = _core.where(near, 0.5, half), _core.where(near, half, 0.5)
        part = incomplete_beta(a, b, _core.where(near, square, df) / (df + square))
        tail = _core.where(near, 1 - part, part) / 2
        result = _core.where(central, 0.5 + z * _core.exp(self._log_peak), _core.where(z < 0, tail, 1 - tail))
        return _core.where(df > 1e9, normal_cdf(z), result)

    @exact_formula
    def entropy(self) -> Tensor:
        def plain(df: Tensor) -> Tensor:
            return (df + 1) / 2 * (_core.digamma((df + 1) / 2) - _core.digamma(df / 2))

        def series(df: Tensor) -> Tensor:
            return polynomial(1 / df, -1 / 8, 1 / 4, 3 / 4, 1 / 2)

        fall = chosen(self.df > _MANY, self._finite_df, series, plain)
        return self._each(fall - self._log_peak + _core.log(self.scale))

    @property
    def _finite_df(self) -> Tensor:
        return _core.minimum(self.df, 1e30)

    @property
    def _log_peak(self) -> Tensor:
        """The logarithm of the density at the centre, for a scale of 1."""

        def plain(df: Tensor) -> Tensor:
            return _core.lgamma((df + 1) / 2) - _core.lgamma(df / 2) - _core.log(df * math.pi) / 2

        def series(df: Tensor) -> Tensor:
            return polynomial(1 / df, 1 / 24, 0, -1 / 4, -LOG_2PI / 2)

        return chosen(self.df > _MANY, self._finite_df, series, plain)
