"""Sorting tokens by expert, and back, for mixtures of experts."""

import itertools
from collections.abc import Sequence

from paddle_dist import _core
from paddle_dist.nn.functional.spans import checked_up_to
from paddle_dist.tensor import Tensor, to_tensor
from paddle_dist.tensor.arguments import require_tensors
from paddle_dist.tensor.creation import positions
from paddle_dist.tensor.forms import op

__all__ = ["moe_permute", "moe_unpermute"]


def _routes(call: str, routes: Tensor, tokens: int, experts: int) -> Tensor:
    if routes.ndim != 2 or len(routes) != tokens:
        raise ValueError(f"{call}: expert_routemap_topk has shape {routes.shape}; it must be [{tokens}, k].")
    return checked_up_to(call, f"expert_routemap_topk plus 1 must lie from 0 to {experts}", routes + 1, experts) - 1


def _rows_or_zeros(x: Tensor, rows: Tensor) -> Tensor:
    """Row -1 is zeros. It only moves values, which is all that float8 allows."""
    return _core.take(_core.concat([x, _core.full([1, *x.shape[1:]], 0, x.dtype, x._device)], 0), rows, 0)


@op
def moe_permute(
    hidden_states: Tensor,
    scale: Tensor | None,
    expert_routemap_topk: Tensor,
    expert_prob_topk: Tensor,
    num_experts: int,
    tokens_per_expert: Sequence[int],
    padding_alignment: int,
    do_gather: bool = True,
    using_ue8m0_scale: bool = False,
    return_expert_indices: bool = False,
    override_buffer_size: int = -1,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """Copies each token, in order, to the rows of each expert that it is routed to; -1 routes nowhere.

    Each expert's rows are padded with zeros to a multiple of `padding_alignment`. It gives those rows; each token's row
    at each expert, or -1; each row's probability; each row's `scale`, of any dtype; and, if asked, each row's expert.
    Without `do_gather`, the rows and their scales are empty. `override_buffer_size` sets the number of rows, and then
    the tokens are counted here.
    """
    call = "moe_permute"
    require_tensors(call, hidden_states, expert_routemap_topk, expert_prob_topk)
    if hidden_states.ndim != 2 or expert_prob_topk.shape != expert_routemap_topk.shape:
        raise ValueError(
            f"{call}: hidden_states {hidden_states.shape} must be [tokens, width], and expert_prob_topk "
            f"{expert_prob_topk.shape} shaped as expert_routemap_topk {expert_routemap_topk.shape}."
        )
    if num_experts < 1 or padding_alignment < 1:
        raise ValueError(f"{call}: {num_experts=} and {padding_alignment=} must be 1 or more.")
    tokens, device = len(hidden_states), hidden_states._device
    if scale is not None and scale.shape[:1] != [tokens]:
        raise ValueError(f"{call}: scale has shape {scale.shape}; it must have a row for each of {tokens} tokens.")
    # Routes to nowhere land in a spare first column.
    slots = _routes(call, expert_routemap_topk, tokens, num_experts) + 1
    blank = _core.full([tokens, num_experts + 1], 0, expert_prob_topk.dtype, device)
    probabilities = blank.put_along_axis(slots, expert_prob_topk, 1, broadcast=False)[:, 1:]
    routed = _core.cast(blank, "int64").put_along_axis(slots, 1, 1, broadcast=False)[:, 1:]
    counts = routed.sum(0)

    if override_buffer_size >= 0:
        sizes = (counts + (padding_alignment - 1)) // padding_alignment * padding_alignment
        starts, total = sizes.cumsum(0) - sizes, override_buffer_size
        checked_up_to(call, f"the rows needed must not pass {override_buffer_size=}", sizes.sum(), total)
    else:
        if len(tokens_per_expert) != num_experts or min(tokens_per_expert) < 0:
            raise ValueError(f"{call}: tokens_per_expert={tokens_per_expert} must be {num_experts} counts.")
        padded = (-(-int(count) // padding_alignment) * padding_alignment for count in tokens_per_expert)
        bounds = list(itertools.accumulate(padded, initial=0))
        edges, total = to_tensor(bounds, "int64", hidden_states.place), bounds[-1]
        starts, rule = edges[:-1], "each expert's room, by tokens_per_expert, less its tokens must not be negative"
        checked_up_to(call, rule, edges[1:] - starts - counts, total)
    row_map = _core.where(routed > 0, starts + routed.cumsum(0) - 1, -1)

    # For each row, its cell of [tokens, experts]. What is not routed lands in a spare last row.
    cells = _core.full([total + 1], -1, "int64", device)
    cells = _core.put(cells, row_map.flatten(), 0, positions(tokens * num_experts, device), False)[:total]
    sources = cells // num_experts if do_gather else cells[:0]
    results = (
        _rows_or_zeros(hidden_states, sources),
        _core.cast(row_map, "int32"),
        _rows_or_zeros(probabilities.flatten(), cells),
        _core.empty([0], "float32", device) if scale is None else _rows_or_zeros(scale, sources),
    )
    if return_expert_indices:
        return *results, _core.cast(_core.where(cells < 0, -1, cells % num_experts), "int32")
    return results


@op
def moe_unpermute(
    hidden_states_unzipped: Tensor,
    zipped_expertwise_rowmap: Tensor,
    expert_routemap_topk: Tensor,
    token_prob_unzipped: Tensor,
    total_zipped_tokens: int,
    num_experts: int,
    using_mix_precision: bool = True,
    using_weighted_combine: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Sums each token's rows from moe_permute, times their probabilities if asked, and gives those as [tokens, k].

    With `using_mix_precision`, 16-bit floats are summed in float32.
    """
    call, x = "moe_unpermute", hidden_states_unzipped
    require_tensors(call, x, zipped_expertwise_rowmap, expert_routemap_topk, token_prob_unzipped)
    if x.ndim != 2 or token_prob_unzipped.size != len(x):
        raise ValueError(
            f"{call}: hidden_states_unzipped {x.shape} must be [rows, width], with one of token_prob_unzipped "
            f"{token_prob_unzipped.shape} for each row."
        )
    if zipped_expertwise_rowmap.shape != (shape := [total_zipped_tokens, num_experts]):
        raise ValueError(f"{call}: zipped_expertwise_rowmap has shape {zipped_expertwise_rowmap.shape}, not {shape}.")
    routes = _routes(call, expert_routemap_topk, total_zipped_tokens, num_experts)
    rows = _core.where(routes < 0, -1, zipped_expertwise_rowmap.take_along_axis(routes.clip(0), 1, False))
    rows = checked_up_to(call, f"zipped_expertwise_rowmap plus 1 must lie from 0 to {len(x)}", rows + 1, len(x)) - 1
    probabilities = _rows_or_zeros(token_prob_unzipped.flatten(), rows)

    dtype = "float32" if using_mix_precision and x.dtype.itemsize == 2 else x.dtype
    padded = _core.concat([x, _core.full([1, x.shape[1]], 0, x.dtype, x._device)], 0)
    total = _core.full([total_zipped_tokens, x.shape[1]], 0, dtype, x._device)
    for slot in range(routes.shape[1]):
        term = _core.take(padded, rows[:, slot], 0).astype(dtype)
        total = total + (term * probabilities[:, slot, None].astype(dtype) if using_weighted_combine else term)
    return total.astype(x.dtype), probabilities
