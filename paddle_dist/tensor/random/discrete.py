"""Random whole numbers and choices."""

from __future__ import annotations

import functools
import math
import operator
from typing import TYPE_CHECKING, Literal

from paddle_dist import _core
from paddle_dist.device.places import CPU, PlaceLike, current
from paddle_dist.tensor.arguments import Integers, checked, common_shape, is_tensor, named, written
from paddle_dist.tensor.dtypes import DTypeLike, to_dtype
from paddle_dist.tensor.dtypes import dtype as DType
from paddle_dist.tensor.forms import op
from paddle_dist.tensor.keywords import delivered, device_for
from paddle_dist.tensor.philox import tensors
from paddle_dist.tensor.random.by_library import sampled
from paddle_dist.tensor.random.continuous import fractions
from paddle_dist.tensor.random.seeding import Generator
from paddle_dist.tensor.search import searchsorted
from paddle_dist.tensor.widths import as_dtype

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor

__all__ = [
    "bernoulli", "bernoulli_", "binomial", "geometric_", "multinomial", "poisson", "randint", "randint_like", "random_",
    "randperm",
]  # fmt: skip

_DIGITS = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}
_FLOAT64, _INT64 = DType.FLOAT64, DType.INT64  # An enum is slow to look in.


@functools.cache
def _whole_numbers(call: str, dtype: DType) -> range:
    """The run of them that the dtype holds exactly."""
    if dtype.label in _DIGITS:
        return range(-(2 ** _DIGITS[dtype.label]), 2 ** _DIGITS[dtype.label] + 1)
    if not dtype.is_integer and dtype is not DType.BOOL:
        raise TypeError(f"{call}: it cannot give whole numbers as {dtype.label}")
    bits = 1 if dtype is DType.BOOL else 8 * dtype.itemsize
    return range(-(2 ** (bits - 1)), 2 ** (bits - 1)) if dtype.label[0] == "i" else range(2**bits)


def _below(count: int, shape: Integers, device: int) -> Tensor:
    return _core.cast(tensors.draw("uniform", shape, _FLOAT64, device, count), _INT64)


def _integers(call: str, low: int, high: int | None, shape: Integers, dtype: DType, device: int) -> Tensor:
    low, high = (0, operator.index(low)) if high is None else (operator.index(low), operator.index(high))
    fitting = _whole_numbers(call, dtype)
    if not low < high <= low + 2**63 or not (
        (fitting.start <= low and high <= fitting.stop) or dtype.is_floating_point
    ):
        raise ValueError(f"{call}: it cannot draw {dtype.label} from low={low} to high={high}")

    if high - low <= 2**32:  # With 53 random bits, the chances then differ by under one part in a million.
        drawn = _below(high - low, shape, device)
        return as_dtype(drawn + low if low else drawn, dtype)
    # A remainder would favour the low values of a wide span. So a 62-bit fraction scales it, in 31-bit halves.
    upper, lower = divmod(high - low, 2**31)
    first, second = _below(2**31, shape, device), _below(2**31, shape, device)
    offset = first * upper + (second * upper + first * lower + second * lower // 2**31) // 2**31
    return (offset + low).astype(dtype)


@op
def randint(
    low: int = 0,
    high: int | None = None,
    shape: Integers = (1,),
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Uniform integers from `low` up to but not including `high`; with one bound, from 0."""
    return _integers("randint", low, high, shape, to_dtype(dtype) if dtype else _INT64, current())


@op
def randint_like(
    x: Tensor, low: int = 0, high: int | None = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """As randint(), in the shape and on the device of `x` and, by default, in its dtype."""
    kind = to_dtype(dtype or x.dtype)
    drawn = _integers("randint_like", low, high, x.shape, _INT64 if kind is DType.BOOL else kind, x._device)
    return drawn.astype(kind)


@op(fused=False, **{"from": "from_"})
def random_(x: Tensor, from_: int = 0, to: int | None = None, *, generator: Generator | None = None) -> Tensor:
    """Fills `x` as randint() would. With no bound, from 0 to the end of the whole numbers that its dtype holds."""
    if not isinstance(generator, Generator | None):
        raise TypeError(f"random_: generator={generator!r} must be a paddle.Generator, or None")
    to = _whole_numbers("random_", x.dtype).stop if from_ == 0 and to is None else to
    return x.fill_(_integers("random_", from_, to, x.shape, x.dtype, x._device))


@op
def randperm(
    n: int,
    dtype: DTypeLike = "int64",
    name: str | None = None,
    *,
    out: Tensor | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """The numbers from 0 to n - 1 in a random order, which for one seed is the same on every device."""
    kind = to_dtype(dtype)
    if not 0 <= (n := operator.index(n)) <= _whole_numbers("randperm", kind).stop:
        raise ValueError(f"randperm: n={n} must be 0 or more, and its numbers must fit in {kind.label}")
    keys = tensors.draw("uniform", [n], _FLOAT64, device_for(device, out, pin_memory))
    order = _core.argsort("randperm", keys, 0, False)
    return delivered("randperm", as_dtype(order, kind), out, requires_grad, pin_memory)


def _overall(kind: Literal["sum", "min", "max"], x: Tensor) -> float:
    return float(_core.item(_core.reduce(kind, x, None, False)))


def _trials(call: str, x: Tensor, p: float | Tensor) -> Tensor:
    if is_tensor(p):
        p = named(call, _core.broadcast_to, p, x.shape)
    elif not 0 <= p <= 1:
        raise ValueError(f"{call}: probabilities must be from 0 to 1")
    return _successes(x, p)


def _successes(x: Tensor, p: float | Tensor) -> Tensor:
    return _core.cast(tensors.draw("uniform", x.shape, _FLOAT64, x._device) < p, x.dtype)


@op
def bernoulli(x: Tensor, p: float | None = None, name: str | None = None) -> Tensor:
    """1 with the probability that each element gives, or with `p`, and otherwise 0."""
    if p is not None:
        return _trials("bernoulli", x, p)
    # On a GPU the check would wait for the device.
    if x._device == CPU and x.size and not (x._shape_only or 0 <= _overall("min", x) <= _overall("max", x) <= 1):
        raise ValueError("bernoulli: probabilities must be from 0 to 1")
    return _successes(x, x)


@op
def bernoulli_(x: Tensor, p: float | Tensor = 0.5, name: str | None = None) -> Tensor:
    """Fills `x` with 1, with probability `p`, and otherwise 0."""
    return x.fill_(_trials("bernoulli_", x, p))


@op
def geometric_(x: Tensor, probs: float | Tensor, name: str | None = None) -> Tensor:
    """Fills `x` with the number of trials up to and including the first success, whose probability is `probs`."""
    chance = _core.full(probs.shape if is_tensor(probs) else [], probs, "float64", x._device)
    if not (chance._shape_only or ((chance > 0) & (chance <= 1)).all()):
        raise ValueError("geometric_: probs must be above 0, and 1 at most")
    return x.fill_(_core.floor(_core.log(fractions("geometric_", x)) / _core.log1p(-chance)) + 1)


@op
def poisson(x: Tensor, name: str | None = None) -> Tensor:
    """For each element, a Poisson count with that mean, in the same dtype. Its gradient is zero."""
    if not checked("poisson", x).dtype.is_floating_point:
        raise TypeError(f"poisson: it needs a floating-point tensor, and got {x.dtype.label}")
    exact = _core.poisson_counts(as_dtype(x, _FLOAT64), tensors.key(x._device))
    if not exact._shape_only and math.isnan(_overall("sum", exact)):
        raise ValueError("poisson: it needs means from 0 to 2^62")
    counts = as_dtype(exact, x.dtype)
    return counts if x.stop_gradient else counts + x * 0


@op
def binomial(count: Tensor, prob: Tensor, name: str | None = None) -> Tensor:
    """For each pair of elements, how many of `count` trials succeed, with probability `prob` each."""
    shape = common_shape("binomial", [count.shape, prob.shape])
    count, prob = _core.broadcast_to(count.astype("int64"), shape), _core.broadcast_to(prob, shape)
    valid = (count >= 0) & (prob >= 0) & (prob <= 1)
    counts = "counts of 0 or more"
    if count._device >= 0:  # CuPy would cut them to 32 bits.
        valid, counts = valid & (count < 2**31), "counts from 0 to 2^31 - 1 on a GPU (the CPU takes more)"
    return sampled("binomial", [count, prob], valid, f"{counts}, and probabilities from 0 to 1", "int64")


def _can_give(weights: Tensor, needed: int) -> bool:
    """Whether all weights are finite and not negative, and each row has `needed` of them above zero."""
    if not weights.size:
        return weights.ndim == 2 and not weights.shape[0]
    peaks = weights.max(-1)
    enough = peaks > 0 if needed == 1 else (weights > 0).sum(-1) >= needed
    valid = (enough & peaks.isfinite() & (weights.min(-1) >= 0)).all()
    return valid._shape_only or bool(valid)


@op
def multinomial(
    x: Tensor, num_samples: int = 1, replacement: bool = False, name: str | None = None, *, out: Tensor | None = None
) -> Tensor:
    """Indices along the last axis, drawn in proportion to the weights there."""
    weights, count = _core.cast(x.detach(), "float64"), operator.index(num_samples)
    if x.ndim not in (1, 2) or count < 1:
        raise ValueError(f"multinomial: it cannot draw {count} samples from weights of shape {x.shape}")
    needed = 1 if replacement else count
    if not _can_give(weights, needed):
        raise ValueError(
            f"multinomial: weights must be finite and not negative, with at least {needed} above zero in each row"
        )
    if replacement and count > 1:
        ends = weights.cumsum(-1)
        # In (0, total], so that the first end at or above it belongs to a weight above zero.
        points = (1 - tensors.draw("uniform", [*x.shape[:-1], count], "float64", x._device)) * ends[..., -1:]
        return written(searchsorted(ends, points), out)
    # Of independent exponential waits at these rates, each is the first with a chance in proportion to its rate.
    speeds = weights / (1e-300 - _core.log1p(-tensors.draw("uniform", x.shape, "float64", x._device)))
    return written(speeds.argmax(-1, keepdim=True) if count == 1 else speeds.topk(count)[1], out)
