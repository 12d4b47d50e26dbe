"""The gamma and Bessel functions, and the inverse of erf.

They are those of csrc/math/special.h, but for the incomplete gamma functions, which come from SciPy or CuPy.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from paddle_dist import _core
from paddle_dist.tensor import library
from paddle_dist.tensor.arguments import checked, is_tensor
from paddle_dist.tensor.dtypes import dtype
from paddle_dist.tensor.forms import in_place, op
from paddle_dist.tensor.widths import as_dtype, floated, matched, wide

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor

__all__ = [
    "digamma",
    "digamma_",
    "erfinv",
    "erfinv_",
    "gammainc",
    "gammainc_",
    "gammaincc",
    "gammaincc_",
    "gammaln",
    "gammaln_",
    "i0",
    "i0_",
    "i0e",
    "i1",
    "i1e",
    "lgamma",
    "lgamma_",
    "multigammaln",
    "multigammaln_",
    "polygamma",
    "polygamma_",
]


def _special(call: str, function: str, operands: list[Tensor], *slopes: Callable[..., Tensor]) -> Tensor:
    """This function of scipy.special, on one or two operands.

    There is a slope for each operand, which gets the operands and then the result.
    """
    inputs = matched(call, *operands) if len(operands) == 2 else [floated(call, operands[0])]
    wanted = [is_tensor(x) and not x.stop_gradient for x in operands]

    def run(xp: Any, *arrays: Any) -> Any:
        return getattr(library.scipy(xp, "special"), function)(*arrays)

    def gradient(grads: list[Tensor], sources: list[Tensor], results: list[Tensor]) -> list[Tensor | None]:
        pairs = zip(slopes, wanted, strict=True)
        return [grads[0] * slope(*sources, *results) if needed else None for slope, needed in pairs]

    return library.compute(call, run, inputs, [(inputs[0].shape, inputs[0].dtype)], gradient)[0]


@op
def erfinv(x: Tensor, name: str | None = None) -> Tensor:
    """The inverse of erf, which is NaN outside -1 to 1."""
    return _core.erfinv(checked("erfinv", x))


@op
def lgamma(x: Tensor, name: str | None = None) -> Tensor:
    """The logarithm of the size of the gamma function."""
    return _core.lgamma(checked("lgamma", x))


@op
def digamma(x: Tensor, name: str | None = None) -> Tensor:
    """The derivative of lgamma."""
    return _core.digamma(checked("digamma", x))


@op
def polygamma(x: Tensor, n: int, name: str | None = None) -> Tensor:
    """The n-th derivative of digamma."""
    if not 0 <= (n := operator.index(n)) <= 170:
        raise ValueError(f"polygamma: n must be from 0 to 170, and is {n}")
    x = floated("polygamma", x)
    if n < 2:
        return _core.trigamma(x) if n else _core.digamma(x)
    return _core.polygamma(x, n)


@op
def multigammaln(x: Tensor, p: int, name: str | None = None) -> Tensor:
    """The logarithm of the gamma function of dimension `p`, for x above (p - 1) / 2."""
    if (p := operator.index(p)) < 1:
        raise ValueError(f"multigammaln: p must be at least 1, and is {p}")
    x = floated("multigammaln", x)
    exact = wide(x)
    steps = as_dtype(_core.generate("position", [p], dtype.INT64, x._device), exact.dtype) / 2
    total = lgamma(exact[..., None] - steps).sum(-1) + p * (p - 1) / 4 * math.log(math.pi)
    return as_dtype(total, x.dtype)


@op
def gammainc(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The probability that a gamma variable of shape `x` is below `y`."""
    return _special("gammainc", "gammainc", [x, y], _by_shape(gammainc), _gamma_density)


@op
def gammaincc(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """1 - gammainc(x, y), exact where that is small."""
    return _special("gammaincc", "gammaincc", [x, y], _by_shape(gammaincc), lambda *given: -_gamma_density(*given))


def _gamma_density(shape: Tensor, at: Tensor, out: Tensor) -> Tensor:
    # In float64, since the terms cancel for large shapes.
    shape, at = as_dtype(shape, dtype.FLOAT64), as_dtype(at, dtype.FLOAT64)
    power = (shape - 1) * _core.log(_core.where(((shape == 1) & (at == 0)) | _core.isinf(at), 1.0, at))
    return as_dtype(_core.exp(power - at - lgamma(shape)), out.dtype)


def _by_shape(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    """This derivative has no closed form. A difference of the fourth order, in float64, gives about ten digits."""

    def slope(shape: Tensor, at: Tensor, out: Tensor) -> Tensor:
        shape, at = as_dtype(shape, dtype.FLOAT64), as_dtype(at, dtype.FLOAT64)
        step = _core.minimum(shape, _core.sqrt(shape)).detach() / 500
        near, far = (function(shape + k * step, at) - function(shape - k * step, at) for k in (1, 2))
        return as_dtype((8 * near - far) / (12 * step), out.dtype)

    return slope


@op
def i0(x: Tensor, name: str | None = None) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return _core.i0(checked("i0", x))


@op
def i0e(x: Tensor, name: str | None = None) -> Tensor:
    """i0(x) * exp(-abs(x)), which does not overflow."""
    return _core.i0e(checked("i0e", x))


@op
def i1(x: Tensor, name: str | None = None) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
    return _core.i1(checked("i1", x))


@op
def i1e(x: Tensor, name: str | None = None) -> Tensor:
    """i1(x) * exp(-abs(x)), which does not overflow."""
    return _core.i1e(checked("i1e", x))


digamma_ = in_place(digamma)
erfinv_ = in_place(erfinv)
gammainc_ = in_place(gammainc)
gammaincc_ = in_place(gammaincc)
i0_ = in_place(i0)
lgamma_ = in_place(lgamma)
multigammaln_ = in_place(multigammaln)
polygamma_ = in_place(polygamma)
gammaln, gammaln_ = lgamma, lgamma_
