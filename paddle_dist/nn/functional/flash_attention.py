"""FlashAttention's calls, on the kernels of scaled_dot_product_attention: for any device and float dtype.

Where queries and keys differ in number, `causal` and windows line the last query up with the last key.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from paddle_dist import _core
from paddle_dist.nn.functional import spans
from paddle_dist.nn.functional.attention import Draw, next_draw
from paddle_dist.nn.functional.attention import scaled_dot_product_attention as scaled_dot_product_attention
from paddle_dist.nn.functional.common import check_dropout
from paddle_dist.nn.functional.spans import PAST_ALL, Extents, Reach, checked_up_to
from paddle_dist.tensor import Tensor, repeats, to_tensor
from paddle_dist.tensor.arguments import named, require_tensors
from paddle_dist.tensor.creation import positions
from paddle_dist.tensor.forms import op

# Not flash_attention: in nn.functional, that name is this module's.
__all__ = [
    "flash_attention_v3_varlen",
    "flash_attn_qkvpacked",
    "flash_attn_varlen_qkvpacked",
    "flashmask_attention",
    "sdp_kernel",
]

_MASK_BLOCK = 128


@contextlib.contextmanager
def sdp_kernel(
    enable_math: bool = False, enable_flash: bool = True, enable_mem_efficient: bool = True
) -> Iterator[None]:
    """A tuning hint, which has no effect: one kernel serves every case."""
    yield


def _require_axes(call: str, axes: str, *operands: Tensor) -> None:
    require_tensors(call, *operands)
    if any(x.ndim != axes.count(",") + 1 for x in operands):
        raise ValueError(f"{call}: it takes [{axes}], and got {', '.join(str(list(x.shape)) for x in operands)}.")


def _draw(
    call: str, query: Tensor, p: float, training: bool, fixed_seed_offset: Tensor | None, rng_name: str
) -> Draw | None:
    if p and training and fixed_seed_offset is not None:
        check_dropout(call, p, "upscale_in_train")
        if fixed_seed_offset.shape != [2] or not fixed_seed_offset.dtype.is_integer:
            raise ValueError(f"{call}: fixed_seed_offset must be two integers, and got {fixed_seed_offset}.")
        repeats.forbid(f"{call} is given a fixed_seed_offset")
        seed, stream = fixed_seed_offset.tolist()
        return float(p), seed % 2**64, stream % 2**64
    if p and training and rng_name:
        raise NotImplementedError(
            f"{call}: rng_name={rng_name!r} is not supported; make the call inside "
            f"`with get_rng_state_tracker().rng_state({rng_name!r})`."
        )
    return next_draw(call, query, p, training)


def _attend(
    call: str,
    operands: Sequence[Tensor],
    hidden: Tensor | None,
    scale: float | None,
    causal: bool,
    draw: Draw | None,
    with_weights: bool,
) -> tuple[Tensor, Tensor | None]:
    query, key, value = operands
    out, _ = named(call, _core.attend, query, key, value, None, hidden, scale, causal, draw, False)
    if not with_weights:
        return out, None
    return out, _core.attention_weights(query, key, None, hidden, scale, causal, draw).astype(out.dtype)


def _batched(
    call: str, operands: Sequence[Tensor], scale: float | None, causal: bool, draw: Draw | None, with_weights: bool
) -> tuple[Tensor, Tensor | None]:
    query, key, _ = operands
    square = query.shape[1] == key.shape[1]
    hidden = spans.of_window(query, key, Reach(after=0)) if causal and not square and query.shape[1] > 1 else None
    return _attend(call, operands, hidden, scale, causal and square, draw, with_weights)


def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    *,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
    softmax_scale: float | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Attention on [batch, position, head, depth], and with `return_softmax` its weights after dropout."""
    call = "flash_attention"
    _require_axes(call, "batch, position, head, depth", query, key, value)
    draw = _draw(call, query, dropout, training, fixed_seed_offset, rng_name)
    return _batched(call, (query, key, value), softmax_scale, causal, draw, return_softmax)


def _unpacked(call: str, qkv: Tensor) -> list[Tensor]:
    if qkv.shape[-3] < 3:
        raise ValueError(f"{call}: qkv has shape {qkv.shape}; axis -3 must hold the queries, a key and a value.")
    if qkv.shape[-3] == 3:
        return _core.unbind(qkv, -3)
    return [part.flatten(-3, -2) for part in _core.split(qkv, [qkv.shape[-3] - 2, 1, 1], -3)]


@op
def flash_attn_qkvpacked(
    qkv: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    *,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor | None]:
    """As flash_attention, for [batch, position, heads / key heads + 2, key head, depth]: queries, key, value."""
    call = "flash_attn_qkvpacked"
    _require_axes(call, "batch, position, part, head, depth", qkv)
    draw = _draw(call, qkv, dropout, training, fixed_seed_offset, rng_name)
    return _batched(call, _unpacked(call, qkv), None, causal, draw, return_softmax)


def _extents(call: str, side: str, sums: Tensor, total: int, padded_to: int | None, used: Tensor | None) -> Extents:
    require_tensors(call, sums)
    if sums.ndim != 1 or len(sums) < 2:
        raise ValueError(f"{call}: cu_seqlens_{side} has shape {sums.shape}; it must be [sequences + 1].")
    sums = checked_up_to(call, f"cu_seqlens_{side} must lie from 0 to the {total} positions", sums, total)
    starts, longest = sums[:-1], total if padded_to is None else int(padded_to)
    lengths = checked_up_to(call, f"cu_seqlens_{side} must rise by 0 to {longest} a step", sums[1:] - starts, longest)
    if padded_to is not None:
        if len(starts) * longest != total:
            raise ValueError(
                f"{call}: {len(starts)} sequences padded to max_seqlen_{side}={longest} are not the {total} positions "
                "given; if they have no padding, pass varlen_padded=False."
            )
        starts = positions(len(starts), sums._device) * longest
    if used is not None:
        if used.shape != lengths.shape:
            raise ValueError(f"{call}: seqused_{side} has shape {used.shape}, but {lengths.shape} is needed.")
        lengths = _core.minimum(lengths, checked_up_to(call, f"seqused_{side} must lie from 0 to {total}", used, total))
    return Extents(starts, starts + lengths)


def _sequence_spans(
    call: str,
    operands: Sequence[Tensor],
    sums: tuple[Tensor, Tensor],
    reach: Reach,
    padded_to: tuple[int | None, int | None] = (None, None),
    used: tuple[Tensor | None, Tensor | None] = (None, None),
) -> Tensor:
    _require_axes(call, "position, head, depth", *operands)
    queries, keys = (_extents(call, "qk"[i], sums[i], len(operands[i]), padded_to[i], used[i]) for i in range(2))
    if len(queries.starts) != len(keys.starts):
        raise ValueError(f"{call}: cu_seqlens_q {sums[0].shape} and cu_seqlens_k {sums[1].shape} must be as long.")
    return spans.of_sequences(queries, keys, len(operands[1]), reach)


def _end_to_end(
    call: str, operands: Sequence[Tensor], hidden: Tensor, scale: float, draw: Draw | None, with_weights: bool
) -> tuple[Tensor, Tensor | None]:
    out, weights = _attend(call, [x[None] for x in operands], hidden, scale, False, draw, with_weights)
    return out[0], None if weights is None else weights[0]


def flash_attn_unpadded(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    scale: float,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Attention within each of several sequences that lie end to end in [position, head, depth].

    Sequence i runs from `cu_seqlens[i]` to `cu_seqlens[i + 1]`. The weights, if asked for, are [head, query, key].
    """
    call, operands = "flash_attn_unpadded", (query, key, value)
    hidden = _sequence_spans(call, operands, (cu_seqlens_q, cu_seqlens_k), Reach(after=0 if causal else None))
    draw = _draw(call, query, dropout, training, fixed_seed_offset, rng_name)
    return _end_to_end(call, operands, hidden, scale, draw, return_softmax)


@op
def flash_attn_varlen_qkvpacked(
    qkv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    scale: float,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    varlen_padded: bool = True,
    training: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor | None]:
    """As flash_attn_unpadded, for operands packed as in flash_attn_qkvpacked, without its batch axis.

    With `varlen_padded`, each sequence takes up `max_seqlen` positions, and its padding gives zeros.
    """
    call = "flash_attn_varlen_qkvpacked"
    _require_axes(call, "position, part, head, depth", qkv)
    operands, reach = _unpacked(call, qkv), Reach(after=0 if causal else None)
    padded_to = (max_seqlen_q, max_seqlen_k) if varlen_padded else (None, None)
    hidden = _sequence_spans(call, operands, (cu_seqlens_q, cu_seqlens_k), reach, padded_to)
    draw = _draw(call, qkv, dropout, training, fixed_seed_offset, rng_name)
    return _end_to_end(call, operands, hidden, scale, draw, return_softmax)


def _reach(call: str, window_size: int | Sequence[int], causal: bool) -> Reach:
    sizes = [window_size] * 2 if isinstance(window_size, int) else window_size
    if len(sizes) != 2:
        raise ValueError(f"{call}: window_size={window_size} must be one size or two; a size of -1 has no limit.")
    before, after = (None if size < 0 else int(size) for size in sizes)
    return Reach(before, 0 if causal else after)


@op
def flash_attention_v3_varlen(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> tuple[Tensor, Tensor]:
    """As flash_attn_unpadded, and each query's log-sum-exp as [head, position].

    `seqused` shortens sequences, and `window_size` counts the keys seen before and after a query's own. The last three
    arguments are tuning hints, and have no effect.
    """
    call, operands = "flash_attention_v3_varlen", (query, key, value)
    refused = {"qv": qv, "q_descale": q_descale, "k_descale": k_descale, "v_descale": v_descale}
    if given := [name for name, x in (refused | {"softcap": softcap or None}).items() if x is not None]:
        raise NotImplementedError(f"{call}: {', '.join(given)} is not supported; leave it at its default.")
    reach = _reach(call, window_size, causal)
    hidden = _sequence_spans(call, operands, (cu_seqlens_q, cu_seqlens_k), reach, used=(seqused_q, seqused_k))
    out, lse = named(call, _core.attend, *(x[None] for x in operands), None, hidden, softmax_scale, False, None, True)
    return out[0], lse[0]


flash_attn_varlen_func = flash_attention_v3_varlen


def _row_spans(query: Tensor, key: Tensor, rows: Tensor, causal: bool) -> Tensor:
    counts = (1, 2) if causal else (2, 4)
    if rows.ndim != 4 or rows.shape[2] != key.shape[1] or rows.shape[3] not in counts or not rows.dtype.is_integer:
        raise ValueError(
            f"flashmask_attention: startend_row_indices is {rows.dtype.label} {rows.shape}; with causal={causal} it "
            f"must be int32 [batch, key heads or 1, {key.shape[1]}, {counts[0]} or {counts[1]}]."
        )
    start, *rest = _core.unbind(rows, 3)
    if not causal:
        return spans.joined(start, start, *(rest if len(rest) == 3 else (PAST_ALL, 0, rest[0])))
    own = _core.broadcast_to(spans.own_queries(query, key), start.shape)
    return spans.joined(start, start, rest[0] if rest else PAST_ALL, 0, own)


def _spread_blocks(blocks: Tensor, query: Tensor, key: Tensor) -> Tensor:
    (_, queries, heads, _), keys = query.shape, key.shape[1]
    wanted = [-(-count // _MASK_BLOCK) for count in (queries, keys)]
    if blocks.ndim != 4 or blocks.shape[2:] != wanted or blocks.shape[1] not in (1, key.shape[2]):
        raise ValueError(
            f"flashmask_attention: block_mask has shape {blocks.shape}; it must be [batch, key heads or 1] + {wanted}."
        )
    seen = blocks != 0
    if blocks.shape[1] > 1:
        seen = _core.take(seen, positions(heads, seen._device) // (heads // blocks.shape[1]), 1)
    for axis, count in (2, queries), (3, keys):
        seen = _core.take(seen, positions(count, seen._device) // _MASK_BLOCK, axis)
    return seen


@op
def flashmask_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    startend_row_indices: Tensor | None = None,
    *,
    dropout: float = 0.0,
    causal: bool = False,
    window_size: int | tuple[int, int] | None = None,
    return_softmax_lse: bool = False,
    return_seed_offset: bool = False,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
    softmax_scale: float | None = None,
    block_mask: Tensor | None = None,
) -> Any:
    """Attention in which each key names the queries that do not see it; work that is all hidden is skipped.

    `startend_row_indices` is [batch, key heads or 1, key, n]. With `causal`, its rows are `start` or `start, end`.
    Otherwise they are `start, upper_end` or `start, end, upper_start, upper_end`. The queries from each start (or 0)
    up to its end (or the last) are hidden. `block_mask` is 0 for hidden blocks of 128 by 128.
    """
    call = "flashmask_attention"
    _require_axes(call, "batch, position, head, depth", query, key, value)
    square, hidden = query.shape[1] == key.shape[1], None
    if startend_row_indices is not None:
        if window_size is not None:
            raise ValueError(f"{call}: pass startend_row_indices or window_size, and not both.")
        hidden = _row_spans(query, key, startend_row_indices, causal)
    elif window_size is not None or (causal and not square):
        hidden = spans.of_window(query, key, _reach(call, -1 if window_size is None else window_size, causal))
    mask = None if block_mask is None else _spread_blocks(block_mask, query, key)
    draw = _draw(call, query, dropout, training, fixed_seed_offset, rng_name)
    out, lse = named(call, _core.attend, query, key, value, mask, hidden, softmax_scale, causal and square, draw, True)
    extras = [lse] if return_softmax_lse else []
    if return_seed_offset:
        repeats.forbid(f"{call} returns its seed and offset")
        signed = [(number + 2**63) % 2**64 - 2**63 for number in (draw[1:] if draw else (0, 0))]
        extras.append(to_tensor(signed, "int64", "cpu"))
    return [out, *extras] if extras else out
