"""Choosing each row's next token from its logits."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from paddle_dist import _core
from paddle_dist.tensor import Tensor, to_tensor
from paddle_dist.tensor.creation import positions

# top_p looks among this many of the likeliest tokens first, since sorting a whole vocabulary is slow.
_CANDIDATES = 256


def is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _is_finite(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


@dataclass(frozen=True)
class Sampler:
    """The rules apply in this order: penalty, temperature, top-k, top-p. A temperature of 0 takes the likeliest."""

    temperature: float = 0.0
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float = 1.0

    def check(self, call: str) -> None:
        k, p, penalty = self.top_k, self.top_p, self.repetition_penalty
        for name, fits, wanted in (
            ("temperature", _is_finite(self.temperature) and self.temperature >= 0, "a number, 0 or more"),
            ("top_k", k is None or (is_integer(k) and k >= 1), "an integer, 1 or more, or None for all tokens"),
            ("top_p", p is None or (_is_finite(p) and 0 < p <= 1), "above 0 and at most 1"),
            ("repetition_penalty", _is_finite(penalty) and penalty > 0, "a number above 0, where 1 is none"),
        ):
            if not fits:
                raise ValueError(f"{call}: {name}={getattr(self, name)!r} must be {wanted}.")

    def choose(self, logits: Tensor, seen: Tensor | None, draws: Sequence[float]) -> Tensor:
        """A token for each row of [rows, vocabulary], or -1 where the logits are not numbers.

        `seen` marks the tokens that the penalty is for, and `draws` has a number from 0 up to 1 for each row.
        """
        logits = logits.astype("float32")
        if seen is not None:
            penalty = float(self.repetition_penalty)
            logits = _core.where(seen, _core.where(logits < 0, logits * penalty, logits / penalty), logits)
        peak = logits.max(-1, keepdim=True)
        tokens = self._draw(logits - peak, draws) if self.temperature else logits.argmax(-1)
        return _core.where(peak[:, 0].isfinite(), tokens, -1)

    def _draw(self, logits: Tensor, draws: Sequence[float]) -> Tensor:
        weights = (logits / max(float(self.temperature), 1e-30)).exp()
        vocabulary, top_p, tokens = weights.shape[1], float(self.top_p or 1), None
        if self.top_k is not None and self.top_k < vocabulary:
            weights, tokens = weights.topk(int(self.top_k))
        if top_p < 1:
            wanted = weights.sum(-1, keepdim=True) * top_p
            if tokens is None:
                likeliest, tokens = weights.topk(min(_CANDIDATES, vocabulary))
                enough = bool((likeliest.sum(-1, keepdim=True) >= wanted).all())
                weights, tokens = (likeliest, tokens) if enough else weights.topk(vocabulary)
            weights = _core.where(weights.cumsum(-1) - weights < wanted, weights, 0.0)
        # In float32 the running sum would lose the rare tokens, of which there are many.
        sums = weights.astype("float64").cumsum(-1)
        target = to_tensor(list(draws), "float64", sums.place)[:, None] * sums[:, -1:]
        chosen = (sums > target).astype("uint8").argmax(-1, keepdim=True)
        return (chosen if tokens is None else tokens.take_along_axis(chosen, 1))[:, 0]


def mark(seen: Tensor, ids: Tensor) -> None:
    """Notes in [rows, vocabulary] that each row has the tokens of that row of `ids`."""
    seen[positions(len(ids), ids._device)[:, None], ids] = True
