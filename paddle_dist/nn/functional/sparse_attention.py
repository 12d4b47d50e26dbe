"""Attention between the pairs of positions that a CSR pattern lists."""

import math

from paddle_dist import _core
from paddle_dist.nn.functional.spans import checked_up_to
from paddle_dist.precision import auto_cast
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import named, require_tensors
from paddle_dist.tensor.creation import positions
from paddle_dist.tensor.forms import op

__all__ = ["sparse_attention"]

_CALL = "sparse_attention"


def _under_mask(operands: list[Tensor], rows: Tensor, columns: Tensor, seen: Tensor) -> Tensor:
    batch, heads, length, _ = operands[0].shape
    none = _core.full([batch * heads * length * length], 0, "int32", rows._device)
    counts = _core.put(none, rows * length + columns % length, 0, _core.cast(seen, "int32"), True)
    mask = _core.reshape(counts > 0, [batch, heads, length, length])
    swapped = [_core.swap_axes(x, 1, 2) for x in operands]
    return _core.swap_axes(named(_CALL, _core.attention, *swapped, mask, None, False), 1, 2)


def _pair_by_pair(operands: list[Tensor], rows: Tensor, columns: Tensor, seen: Tensor) -> Tensor:
    wide = "float64" if operands[0].dtype.label == "float64" else "float32"
    q, k, v = (x.flatten(0, 2).astype(wide) for x in operands)
    scores = (_core.take(q, rows, 0) * _core.take(k, columns, 0)).sum(-1) / math.sqrt(q.shape[-1])
    scores = _core.where(seen, scores, -math.inf)
    zeros = _core.full([len(q)], 0, wide, q._device)
    peaks = (zeros - math.inf).put_along_axis(rows, scores.detach(), 0, "amax")
    weights = _core.exp(scores - _core.where(seen, _core.take(peaks, rows, 0), 0))
    totals = _core.put(zeros, rows, 0, weights, True)[:, None]
    sums = _core.put(
        _core.full(v.shape, 0, wide, q._device), rows, 0, weights[:, None] * _core.take(v, columns, 0), True
    )
    return _core.reshape(sums / _core.where(totals == 0, 1, totals), operands[2].shape).astype(operands[2].dtype)


@op
def sparse_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_csr_offset: Tensor,
    sparse_csr_columns: Tensor,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Attention on [batch, head, position, depth], in which query i sees the keys `columns[offset[i]:offset[i + 1]]`.

    The masks, [batch, key] and [query, key], are 0 where a key is hidden too. A query that sees no key gives zeros.
    """
    require_tensors(_CALL, query, key, value, sparse_csr_offset, sparse_csr_columns)
    if query.ndim != 4 or key.shape != query.shape or value.shape[:-1] != query.shape[:-1]:
        raise ValueError(
            f"{_CALL}: query {query.shape}, key {key.shape} and value {value.shape} must all be "
            "[batch, head, position, depth]."
        )
    if not query.dtype.is_floating_point or not query.dtype == key.dtype == value.dtype:
        raise TypeError(f"{_CALL}: query, key and value must have one float dtype; cast them with astype().")
    batch, heads, length, depth = query.shape
    entries = sparse_csr_columns.shape[-1] if sparse_csr_columns.ndim else 0
    for argument, x, shape in (
        ("sparse_csr_offset", sparse_csr_offset, [batch, heads, length + 1]),
        ("sparse_csr_columns", sparse_csr_columns, [batch, heads, entries]),
        ("key_padding_mask", key_padding_mask, [batch, length]),
        ("attn_mask", attn_mask, [length, length]),
    ):
        if x is not None and x.shape != shape:
            raise ValueError(f"{_CALL}: {argument} has shape {x.shape}, but {shape} is needed.")

    offsets = checked_up_to(_CALL, f"sparse_csr_offset must lie from 0 to {entries}", sparse_csr_offset, entries)
    checked_up_to(_CALL, "sparse_csr_offset must not fall", offsets[..., 1:] - offsets[..., :-1], entries)
    entry = _core.broadcast_to(positions(entries, query._device), sparse_csr_columns.shape)
    rows = _core.search(offsets, entry, True) - 1
    seen = (rows >= 0) & (rows < length)
    rows, columns = _core.where(seen, rows, 0), _core.where(seen, sparse_csr_columns, 0)
    columns = checked_up_to(_CALL, f"sparse_csr_columns must lie from 0 to {length - 1}", columns, length - 1)
    if key_padding_mask is not None:
        seen = seen & (key_padding_mask.take_along_axis(columns.flatten(1), 1, False).reshape(seen.shape) != 0)
    if attn_mask is not None:
        seen = seen & (attn_mask[rows, columns] != 0)

    first = _core.reshape(positions(batch * heads, query._device) * length, [batch, heads, 1])
    # A whole mask is the smaller, unless the pattern is very sparse.
    method = _under_mask if length * length <= entries * depth else _pair_by_pair
    with auto_cast(enable=False):
        return method([query, key, value], (first + rows).flatten(), (first + columns).flatten(), seen.flatten())
