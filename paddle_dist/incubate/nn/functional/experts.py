"""Pieces of mixtures of experts. nn.functional.moe_permute() sorts the tokens."""

from collections.abc import Sequence

from paddle_dist import _core
from paddle_dist.autograd import enable_grad, grad
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import checked, integers, named, require_tensors
from paddle_dist.tensor.creation import positions
from paddle_dist.tensor.dtypes import DTypeLike
from paddle_dist.tensor.forms import op
from paddle_dist.tensor.widths import wide_kind


@op
def moe_combine(x: Tensor, combine_weights: Tensor, scatter_index: Tensor, name: str | None = None) -> Tensor:
    """For each token, the sum of its k rows of `x`, each times its weight. The last two arguments are [tokens, k]."""
    call = "moe_combine"
    require_tensors(call, x, combine_weights, scatter_index)
    if x.ndim != 2 or combine_weights.ndim != 2 or scatter_index.shape != combine_weights.shape:
        raise ValueError(
            f"{call}: x {x.shape} must be [rows, width], and combine_weights {combine_weights.shape} and scatter_index "
            f"{scatter_index.shape} must both be [tokens, k]."
        )
    tokens, wide = scatter_index.shape[0], wide_kind(x.dtype)
    owners = _core.broadcast_to(positions(tokens, x._device)[:, None], scatter_index.shape).flatten()
    weights = combine_weights.flatten().astype(wide)
    return _core.gather_reduce(call, x.astype(wide), scatter_index.flatten(), owners, tokens, weights, "sum").astype(
        x.dtype
    )


@op
def batched_gemm(
    lhs: Tensor, rhs: Tensor, batch_sizes: Sequence[int], trans_lhs: bool = False, trans_rhs: bool = False
) -> Tensor:
    """Each run of `batch_sizes` rows of `lhs`, times its own matrix of `rhs`.

    With `trans_lhs`, `rhs` is cut into the same runs, and the result is the stack of their products lhs.T @ rhs.
    """
    call, sizes = "batched_gemm", integers(batch_sizes)
    require_tensors(call, lhs, rhs)
    fits = rhs.ndim == 2 and not trans_rhs if trans_lhs else rhs.ndim == 3 and rhs.shape[0] == len(sizes)
    if not (fits and sizes and lhs.ndim == 2):
        raise ValueError(
            f"{call}: lhs {lhs.shape} must be a matrix, and rhs {rhs.shape} a matrix for each of the {len(sizes)} "
            "batch_sizes; or with trans_lhs, one matrix that is not transposed."
        )
    runs = named(call, _core.split, lhs, sizes, 0)
    others = named(call, _core.split, rhs, sizes, 0) if trans_lhs else _core.unbind(rhs, 0)
    products = [named(call, _core.matmul, *pair, trans_lhs, trans_rhs) for pair in zip(runs, others, strict=True)]
    return _core.stack(products, 0) if trans_lhs else _core.concat(products, 0)


@op
def int_bincount(x: Tensor, low: int, high: int, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """How often each integer from `low` to below `high` is in `x`. Others are not counted."""
    if not checked("int_bincount", x).dtype.is_integer or low >= high:
        raise ValueError(
            f"int_bincount: x is {x.dtype.label}; it must hold integers, and {low=} must be below {high=}."
        )
    values, bins = x.flatten().astype("int64"), high - low
    slots = _core.where((values >= low) & (values < high), values - low, bins)
    counts = _core.full([bins + 1], 0, "int64", x._device)
    return _core.cast(
        _core.scatter("int_bincount", "vector", counts, slots, 0, 1, "add", True)[:bins], dtype or x.dtype
    )


def fused_swiglu_weighted_bwd(
    o1: Tensor, do2_s: Tensor, unzipped_probs: Tensor, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Given the gradient `do2_s` of swiglu(o1) * each row's probability: those of the two, and that product itself."""
    call = "fused_swiglu_weighted_bwd"
    require_tensors(call, o1, do2_s, unzipped_probs)
    with enable_grad():
        x, weights = (each.detach().astype(wide_kind(o1.dtype)).requires_grad_() for each in (o1, unzipped_probs))
        result = named(call, _core.fused_swiglu, x, None) * named(call, _core.reshape, weights, [*x.shape[:-1], 1])
        of_x, of_weights = named(call, grad, result, [x, weights], do2_s.astype(result.dtype))
    assert of_x is not None and of_weights is not None
    return of_x.astype(o1.dtype), of_weights, result.detach().astype(o1.dtype)
