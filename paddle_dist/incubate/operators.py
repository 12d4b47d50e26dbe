"""Masked softmax, and the marker of a loss."""

import math

from paddle_dist import _core
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import checked, named
from paddle_dist.tensor.creation import positions


def softmax_mask_fuse(x: Tensor, mask: Tensor, name: str | None = None) -> Tensor:
    """The softmax of x + mask along the last axis."""
    call = "softmax_mask_fuse"
    if not checked(call, mask).dtype.is_floating_point:
        raise TypeError(f"{call}: the mask is added to x, so it must hold floats and not {mask.dtype.label}.")
    return _core.softmax(named(call, _core.add, checked(call, x), mask), -1, False).astype(x.dtype)


def softmax_mask_fuse_upper_triangle(x: Tensor) -> Tensor:
    """The softmax along the last axis of square matrices, in which row i sees the columns up to i."""
    call = "softmax_mask_fuse_upper_triangle"
    if checked(call, x).ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"{call}: x has shape {x.shape}; its last two axes must be of one size.")
    columns = positions(x.shape[-1], x._device)
    return _core.softmax(_core.where(columns <= columns[:, None], x, -math.inf), -1, False)


def identity_loss(x: Tensor, reduction: str | int = "none") -> Tensor:
    """`x` itself for "none" or 2, its sum for "sum" or 0, and its mean for "mean" or 1."""
    checked("identity_loss", x)
    kind = reduction.lower() if isinstance(reduction, str) else reduction
    if kind not in ("sum", "mean", "none", 0, 1, 2):
        raise ValueError(f"identity_loss: reduction={reduction!r} must be 'sum', 'mean' or 'none', or else 0, 1 or 2.")
    return x.sum() if kind in ("sum", 0) else x.mean() if kind in ("mean", 1) else x.clone()
