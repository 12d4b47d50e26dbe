"""The multinomial distribution."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import ClassVar

from paddle_dist import _core
from paddle_dist.distribution.categorical import draw_classes
from paddle_dist.distribution.checks import NOT_NEGATIVE, POSITIVE, Parameter, require
from paddle_dist.distribution.numerics import only, relative_entropy, xlogy
from paddle_dist.distribution.parametric import Parametric, exact_formula, exact_sampler, formula
from paddle_dist.distribution.windows import binomial_window
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import integers
from paddle_dist.tensor.dtypes import dtype
from paddle_dist.tensor.random.discrete import binomial


class Multinomial(Parametric):
    """How often each class comes up in `total_count` draws. The last axis of `probs` is scaled to add up to 1."""

    _RANGES: ClassVar = {"probs": NOT_NEGATIVE}

    def __init__(self, total_count: int, probs: Parameter) -> None:
        if not hasattr(total_count, "__index__") or operator.index(total_count) < 1:
            raise ValueError(f"Multinomial: total_count must be an integer above 0, and got {total_count!r}")
        self.total_count = operator.index(total_count)
        self._bind(1, probs=probs)
        self._names = ("_weights",)
        require("Multinomial", "the sum of probs", self._weights.detach().sum(-1), POSITIVE)

    @property  # type: ignore[override]
    def probs(self) -> Tensor:
        """The probability of each class."""
        return self._weights / self._weights.sum(-1, keepdim=True)

    @probs.setter
    def probs(self, weights: Tensor) -> None:
        self._weights = weights

    @property
    @formula
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    @formula
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    @exact_sampler
    def sample(self, shape: Sequence[int] = []) -> Tensor:
        whole, weights = self._extend_shape(shape), self._weights.detach()
        if self.total_count > max(4 * whole[-1], 32):
            return _dealt(self.total_count, weights, whole)
        copies = math.prod(integers(shape))
        drawn = draw_classes(weights, copies * self.total_count)
        drawn = _core.reshape(drawn, [*self._batch_shape, copies, self.total_count]).moveaxis(-2, 0)
        counts = _core.full([*drawn.shape[:-1], whole[-1]], 0, self._kind, self._device)
        return _core.reshape(counts.put_along_axis(drawn, 1.0, -1, "add", broadcast=False), whole)

    @exact_formula
    def log_prob(self, value: Tensor) -> Tensor:
        """For as many draws as each value adds up to, which need not be `total_count`."""
        self._check_event(value.shape)
        k = _core.clip(value, 0.0, math.inf)
        return _core.lgamma(k.sum(-1) + 1) + only(value < 0, xlogy(k, self.probs) - _core.lgamma(k + 1)).sum(-1)

    @exact_formula
    def entropy(self) -> Tensor:
        # Each count is binomial. Taking k log(mean) off its log-factorial leaves what varies little.
        n, p = self.total_count, self.probs
        window = binomial_window(_core.full([], n, p.dtype, p._device), p)
        log_mean = _core.log(_core.maximum(n * p, 1e-300)).unsqueeze(-1)
        means = window.mean_of(_core.lgamma(window.counts + 1) - window.counts * log_mean + window.counts)
        return means.sum(-1) + (n * math.log(n) - n - math.lgamma(n + 1))

    @exact_formula
    def _divergence(self, other: Multinomial) -> Tensor:
        each = relative_entropy(self.probs, other.probs).sum(-1)
        return each * self.total_count if self.total_count == other.total_count else each + math.inf


def _dealt(total: int, weights: Tensor, shape: list[int]) -> Tensor:
    """Halves the classes again and again, and splits each count between the halves by a binomial draw."""
    levels = [weights]
    while (size := levels[-1].shape[-1]) > 1:
        if size % 2:
            levels[-1] = _core.concat([levels[-1], levels[-1][..., :1] * 0], -1)
        levels.append(levels[-1][..., ::2] + levels[-1][..., 1::2])
    counts = _core.full([*shape[:-1], 1], total, dtype.INT64, weights._device)
    for level in reversed(levels[:-1]):
        first = level[..., ::2]
        counts = counts[..., : first.shape[-1]]
        taken = binomial(counts, first / _core.maximum(first + level[..., 1::2], 5e-324))
        counts = _core.stack([taken, counts - taken], -1).flatten(-2)
    return counts[..., : shape[-1]]
