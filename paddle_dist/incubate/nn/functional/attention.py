"""Attention over padded batches and caches. Operands are [batch, position, head, depth] unless it says otherwise."""

import math

from paddle_dist import _core
from paddle_dist.incubate.nn.functional.options import in_compute_dtype, refuse_quantised
from paddle_dist.nn.functional import scaled_dot_product_attention, spans
from paddle_dist.nn.functional.attention import next_draw
from paddle_dist.nn.functional.common import check_dropout
from paddle_dist.nn.layer.attention import _convert_attention_mask
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import checked, named, require_tensors
from paddle_dist.tensor.creation import positions


def by_head(
    call: str, x: Tensor, weight: Tensor, bias: Tensor | None, features_last: bool, key_heads: int = -1
) -> list[Tensor]:
    """The queries, keys and values, from one product.

    Apart from its axis of features, the weight is [3, head, depth], or given `key_heads` [head + 2 * key_heads, depth].
    """
    require_tensors(call, x, weight)
    own = weight.shape[:-1] if features_last else weight.shape[1:]
    fits = len(own) == 2 and own[0] > 2 * key_heads if key_heads > 0 else len(own) == 3 and own[0] == 3
    if not fits or x.ndim != 3 or x.shape[2] != weight.shape[-1 if features_last else 0]:
        heads = "heads + 2 * gqa_group_size, depth" if key_heads > 0 else "3, heads, depth"
        raise ValueError(
            f"{call}: x {x.shape} must be [batch, position, features], and the weight of the queries, keys and values "
            f"{weight.shape} must be {f'[{heads}, features]' if features_last else f'[features, {heads}]'}."
        )
    width, features = math.prod(own), x.shape[2]
    matrix = _core.reshape(weight, [width, features]).T if features_last else _core.reshape(weight, [features, width])
    joined = named(call, _core.linear, x, matrix, None if bias is None else bias.flatten())
    heads_in_all, key_heads = math.prod(own[:-1]), key_heads if key_heads > 0 else own[1]
    joined = _core.reshape(joined, [*x.shape[:2], heads_in_all, own[-1]])
    return _core.split(joined, [heads_in_all - 2 * key_heads, key_heads, key_heads], 2)


def attend(
    call: str,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    rate: float = 0.0,
    training: bool = False,
    mode: str = "upscale_in_train",
    lengths: Tensor | None = None,
) -> Tensor:
    """With the heads joined. Each sample sees its first `lengths` keys."""
    check_dropout(call, rate, mode)
    unseen = None
    if lengths is not None:
        hidden = (positions(k.shape[1], k._device) >= lengths[:, None])[:, None]
        unseen = spans.joined(hidden, 0, _core.where(hidden, spans.PAST_ALL, 0), 0, 0)
    options = _convert_attention_mask(mask, q.dtype), unseen, None, False, next_draw(call, q, rate, training), False
    mixed = named(call, _core.attend, q, k, v, *options)[0].flatten(2)
    return mixed * (1 - rate) if mode == "downscale_in_infer" else mixed


def each_sample(call: str, name: str, values: Tensor, batch: int, most: int) -> Tensor:
    """A length or a position for each sample, as an int64 vector."""
    if checked(call, values).shape not in ([batch], [batch, 1]):
        raise ValueError(f"{call}: {name} has shape {values.shape}; it must be [{batch}] or [{batch}, 1].")
    return spans.checked_up_to(call, f"{name} must lie from 0 to {most}", values.flatten(), most)


def turned(call: str, q: Tensor, k: Tensor, table: Tensor | None, dims: int, halves: bool) -> list[Tensor]:
    """After rotary embedding by `table`, which holds the cosines and then the sines of these positions."""
    if dims not in (0, 1) or (table is None) != (dims == 0):
        raise ValueError(f"{call}: rotary_emb_dims={dims} must be 1 with a table of rotary embeddings, and 0 without.")
    if table is None:
        return [q, k]
    batch, length, _, depth = q.shape
    if table.shape not in ([2, batch, 1, length, depth], [2, 1, 1, length, depth]):
        raise ValueError(
            f"{call}: the rotary table has shape {table.shape}; it must be {[2, batch, 1, length, depth]}."
        )
    cos, sin = _core.unbind(_core.swap_axes(table, 2, 3), 0)
    return [_core.rotary(x, sin, cos, not halves) for x in (q, k)]


def cache_capacity(call: str, cache: Tensor, k: Tensor) -> int:
    batch, _, heads, depth = k.shape
    if checked(call, cache).shape[:3] + cache.shape[4:] != [2, batch, heads, depth]:
        raise ValueError(
            f"{call}: the cache has shape {cache.shape}; it must be [2, {batch}, {heads}, length, {depth}]."
        )
    return cache.shape[3]


def decode(call: str, q: Tensor, k: Tensor, v: Tensor, cache: Tensor, at: Tensor | int, mask: Tensor | None) -> Tensor:
    """Writes one key and value of each sample to the cache, at a position or each at its own, and attends up to it."""
    batch, capacity = q.shape[0], cache_capacity(call, cache, k)
    if q.shape[1] != 1:
        raise ValueError(f"{call}: a step of decoding takes one position of each sample, and got {q.shape[1]}.")
    by_position, own = _core.swap_axes(cache, 2, 3), _core.stack([k[:, 0], v[:, 0]], 0)
    if isinstance(at, Tensor):
        at = each_sample(call, "the position of each sample", at, batch, capacity - 1)
        by_position[:, positions(batch, at._device), at] = own
        length, lengths = int(at.max()) + 1 if batch else 1, at + 1
    elif 0 <= at < capacity:
        by_position[:, :, at] = own
        length, lengths = at + 1, None
    else:
        raise ValueError(f"{call}: position {at} is outside a cache that holds {capacity}.")
    k, v = _core.unbind(by_position[:, :, :length].astype(q.dtype), 0)
    return attend(call, q, k, v, None if mask is None else mask[..., :length], lengths=lengths)


def masked_multihead_attention(
    x: Tensor,
    cache_kv: Tensor | None = None,
    bias: Tensor | None = None,
    src_mask: Tensor | None = None,
    cum_offsets: Tensor | None = None,
    sequence_lengths: Tensor | None = None,
    rotary_tensor: Tensor | None = None,
    beam_cache_offset: Tensor | None = None,
    qkv_out_scale: Tensor | None = None,
    out_shift: Tensor | None = None,
    out_smooth: Tensor | None = None,
    seq_len: int = 1,
    rotary_emb_dims: int = 0,
    use_neox_rotary_style: bool = False,
    compute_dtype: str = "default",
    out_scale: float = -1,
    quant_round_type: int = 1,
    quant_max_bound: float = 127.0,
    quant_min_bound: float = -127.0,
) -> tuple[Tensor, Tensor]:
    """One step of decoding, from each sample's joined query, key and value. It gives the result, and the cache.

    The key and value are written to `cache_kv`, [2, batch, head, length, depth]: at `sequence_lengths`, or else at the
    last position of `src_mask`. `rotary_tensor` is the step's cosines and sines, [2, batch, 1, 1, depth]; it turns the
    halves of a head with `use_neox_rotary_style`, and otherwise neighbours.
    """
    call = "masked_multihead_attention"
    refuse_quantised(
        call, "out_scale", out_scale, qkv_out_scale=qkv_out_scale, out_shift=out_shift, out_smooth=out_smooth
    )
    if cum_offsets is not None or beam_cache_offset is not None:
        raise NotImplementedError(f"{call}: cum_offsets and beam_cache_offset are not supported; reorder the cache.")
    at: Tensor | int | None = sequence_lengths
    if at is None and src_mask is not None and checked(call, src_mask).ndim:
        at = src_mask.shape[-1] - 1
    if cache_kv is None or at is None or checked(call, cache_kv).ndim != 5:
        raise ValueError(
            f"{call}: it needs cache_kv, [2, batch, head, length, depth], and sequence_lengths or src_mask."
        )
    _, batch, key_heads, _, depth = cache_kv.shape
    if (
        checked(call, x).ndim != 2
        or x.shape[0] != batch
        or not depth
        or x.shape[1] % depth
        or x.shape[1] < 3 * key_heads * depth
    ):
        raise ValueError(f"{call}: x has shape {x.shape}; it must be [{batch}, (heads + {2 * key_heads}) * {depth}].")
    x = in_compute_dtype(call, x if bias is None else x + checked(call, bias).flatten(), compute_dtype)
    heads = x.shape[1] // depth
    q, k, v = _core.split(_core.reshape(x, [batch, 1, heads, depth]), [heads - 2 * key_heads, key_heads, key_heads], 2)
    q, k = turned(call, q, k, rotary_tensor, rotary_emb_dims, use_neox_rotary_style)
    return decode(call, q, k, v, cache_kv, at, src_mask)[:, 0], cache_kv


def variable_length_memory_efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seq_lens: Tensor,
    kv_seq_lens: Tensor,
    mask: Tensor | None = None,
    scale: float | None = None,
    causal: bool = False,
    pre_cache_length: int = 0,
) -> Tensor:
    """Attention on [batch, head, position, depth], where each sample has its own lengths. Padding gives zeros.

    `pre_cache_length` keys come before each sample's `kv_seq_lens`, and all its queries see them. The mask is added to
    the scores, and may be longer than they are.
    """
    call = "variable_length_memory_efficient_attention"
    if any(checked(call, x).ndim != 4 for x in (query, key, value)) or not 0 <= pre_cache_length <= key.shape[2]:
        raise ValueError(
            f"{call}: the shapes {query.shape}, {key.shape} and {value.shape} must be [batch, head, position, depth], "
            f"and the keys must hold {pre_cache_length=}."
        )
    batch, queries, keys = query.shape[0], query.shape[2], key.shape[2]
    query_ends = each_sample(call, "seq_lens", seq_lens, batch, queries)[:, None, None]
    key_ends = each_sample(call, "kv_seq_lens", kv_seq_lens, batch, keys - pre_cache_length)[:, None, None]
    own = positions(keys, key._device) - pre_cache_length
    ends = _core.where(own < key_ends, query_ends, 0)
    unseen = spans.joined(ends, 0, own.clip(0).expand(ends.shape) if causal else 0, ends, spans.PAST_ALL)
    q, k, v = (_core.swap_axes(x, 1, 2) for x in (query, key, value))
    mask = None if mask is None else checked(call, mask)[..., :queries, :keys]
    return _core.swap_axes(named(call, _core.attend, q, k, v, mask, unseen, scale, False, None, False)[0], 1, 2)


def fused_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scaling_factor: float | None = None,
    training: bool = True,
    name: str | None = None,
) -> Tensor:
    """nn.functional.scaled_dot_product_attention()."""
    return scaled_dot_product_attention(
        query, key, value, attn_mask, dropout_p, is_causal, training, None, scaling_factor
    )
