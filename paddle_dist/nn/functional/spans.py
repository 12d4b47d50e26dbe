"""Masks whose size grows with the keys alone: for each key, two ranges of queries that do not see it.

They are int32 [batch or 1, key head or 1, key, 4], with the start and the end of each range.
"""

from typing import NamedTuple

from paddle_dist import _core
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.creation import positions

PAST_ALL = 2**31 - 1


class Reach(NamedTuple):
    """How many keys before and after its own a query sees; None is all. The last query's own key is the last."""

    before: int | None = None
    after: int | None = None


class Extents(NamedTuple):
    """Where each of several sequences lies, along an axis that holds them all."""

    starts: Tensor
    ends: Tensor


def joined(like: Tensor, *bounds: Tensor | int) -> Tensor:
    """The spans with these four bounds, each a number or a tensor of like's shape."""
    columns = [
        _core.full(like.shape, bound, "int32", like._device) if isinstance(bound, int) else _core.cast(bound, "int32")
        for bound in bounds
    ]
    spans = _core.stack(columns, -1)
    return spans if spans.ndim == 4 else spans[None, None]


def within_reach(own: Tensor, reach: Reach) -> tuple[Tensor | int, Tensor | int]:
    """The start and the end of the queries that see each key, given the query whose own key it is."""
    first = 0 if reach.after is None else (own - min(reach.after, PAST_ALL)).clip(0, PAST_ALL)
    return first, PAST_ALL if reach.before is None else (own + (min(reach.before, PAST_ALL) + 1)).clip(0, PAST_ALL)


def own_queries(query: Tensor, key: Tensor) -> Tensor:
    return positions(key.shape[1], key._device) + (query.shape[1] - key.shape[1])


def of_window(query: Tensor, key: Tensor, reach: Reach) -> Tensor:
    own = own_queries(query, key)
    first, last = within_reach(own, reach)
    return joined(own, 0, first, last, PAST_ALL)


def of_sequences(queries: Extents, keys: Extents, key_count: int, reach: Reach) -> Tensor:
    """Each sequence's queries see its own keys only."""
    key = positions(key_count, keys.starts._device)
    sequence = (_core.search(keys.starts, key, True) - 1).clip(0)
    query_start, query_end, key_start, key_end = (_core.take(x, sequence, 0) for x in (*queries, *keys))
    first, last = within_reach(key - key_end + query_end, reach)
    last = _core.where((key >= key_start) & (key < key_end), _core.minimum(query_end, last), 0)
    return joined(key, 0, _core.maximum(query_start, first), last, PAST_ALL)


def checked_up_to(call: str, rule: str, values: Tensor, limit: int) -> Tensor:
    """`values` as int64, having refused any outside 0 to `limit`. The look-up that checks them makes no GPU wait."""
    try:
        return _core.take(positions(limit + 1, values._device), values, 0, False)
    except IndexError:
        raise ValueError(f"{call}: {rule}; got values from {int(values.min())} to {int(values.max())}.") from None
    except TypeError:
        raise TypeError(f"{call}: {rule}, as int32 or int64; got {values.dtype.label}.") from None
