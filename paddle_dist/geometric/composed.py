"""The core's choose_edges(), renumber() and run_owners() in tensor ops, for a GPU. They give the same results."""

from paddle_dist import _core
from paddle_dist.geometric.lists import extreme
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import named
from paddle_dist.tensor.creation import positions
from paddle_dist.tensor.dtypes import DTypeLike

# A table with an entry for every id is used up to this many entries for each id that is given. Few are ever touched.
_TABLE_SPREAD = 256


class _Runs:
    """Runs of these lengths, none negative, laid end to end."""

    def __init__(self, lengths: Tensor) -> None:
        self._ends = _core.scan("sum", lengths, 0)
        self.starts = self._ends - lengths
        self.total: int = _core.item(self._ends[-1]) if lengths.size else 0

    def owners(self) -> Tensor:
        """For each element, the number of its run."""
        marks = _core.full([self.total + 1], 0, "int64", self._ends._device)
        _core.scatter("runs", "vector", marks, self._ends, 0, 1, "add", True)
        return _core.scan("sum", marks[:-1], 0)


def _first_edges(starts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor, _Runs]:
    """So many edges from each start, and which start each belongs to."""
    runs = _Runs(counts)
    owners = runs.owners()
    return positions(runs.total, starts._device) + _core.take(starts - runs.starts, owners, 0), owners, runs


def _distinct_below(limits: Tensor, uniforms: Tensor) -> Tensor:
    """For each of `limits`, [n, 1], a different number below it for each of its row of `uniforms`.

    This is Floyd's method with all its steps at once. Step j draws a number up to its top, limit - count + j, and takes
    that top if the number has been taken: because an earlier step drew it, or had it for its top and took that.
    """
    call, count = "sample_neighbors", uniforms.shape[1]
    steps, base = positions(count, limits._device), limits - count
    tops = base + steps
    drawn = _core.cast(uniforms * (tops + 1), "int64")
    ordered, order = _core.sort(call, drawn, 1, None, False)
    # A step links to the one whose top it drew, or to itself; or, if it repeats a draw, to a spare last column.
    links = _core.pad(_core.where(drawn >= base, drawn - base, steps), [0, 0], [0, 1], count)
    _core.scatter(call, "along", links, order[:, 1:], 1, (ordered[:, 1:] == ordered[:, :-1]) * count, "amax", True)
    for _ in range((count - 1).bit_length()):  # Each round follows the links twice as far.
        links = _core.gather(call, "along", links, links, 1)
    return _core.where(links[:, :-1] == count, tops, drawn)


def choose_edges(
    call: str, colptr: Tensor, edges: int, nodes: Tensor, size: int, weights: Tensor | None, seed: int, stream: int, /
) -> tuple[Tensor, Tensor]:
    ends = named(call, _core.take, colptr[1:], nodes, 0, False).astype("int64")
    starts = _core.take(colptr, nodes, 0).astype("int64")
    degrees = ends - starts
    if nodes.size and (extreme("min", _core.minimum(starts, degrees)) < 0 or extreme("max", ends) > edges):
        raise ValueError(f"{call}: colptr must rise from 0 to at most {edges}, the length of row.")
    counts = degrees if size < 0 else _core.minimum(degrees, size)
    chosen, owners, runs = _first_edges(starts, counts if weights is None or not size else degrees)
    if weights is None and size > 0 and (crowded := _core.nonzero(degrees > size)).size:
        places = (_core.take(runs.starts, crowded, 0) + positions(size, nodes._device)).flatten()
        uniforms = _core.generate("uniform", [crowded.size, size], "float64", nodes._device, seed, stream)
        drawn = _core.take(starts, crowded, 0) + _distinct_below(_core.take(degrees, crowded, 0), uniforms)
        _core.scatter(call, "vector", chosen, places, 0, drawn.flatten(), "assign", True)
    elif weights is not None and size > 0 and runs.total:
        rates = _core.take(weights, chosen, 0).astype("float64")
        if not (least := float(rates.min())) >= 0:
            raise ValueError(f"{call}: edge_weight holds {least}; every weight must be 0 or more.")
        # The edges that ring first, when each waits for an exponential time at the rate of its weight. A node that
        # keeps all its edges keeps their order too.
        uniforms = _core.generate("uniform", chosen.shape, "float32", nodes._device, seed, stream)
        waits = (2.0**-25 - _core.log(1 - uniforms)).astype("float64") / rates.clip(1e-300, 1e300)
        order = _core.argsort(call, _core.where(_core.take(degrees > size, owners, 0), waits, 0), 0, False)
        order = _core.take(order, _core.argsort(call, _core.take(owners, order, 0), 0, False), 0)
        chosen = _core.take(chosen, _core.take(order, _first_edges(runs.starts, counts)[0], 0), 0)
    return chosen, _core.cast(counts, "int32")


def renumber(call: str, nodes: Tensor, others: Tensor, /) -> tuple[Tensor, Tensor]:
    ids, kept = named(call, _core.concat, [nodes, others], 0), nodes.shape[0]
    if not (size := ids.shape[0]):
        return ids, ids
    keys, span = ids, extreme("max", ids) + 1
    if span > _TABLE_SPREAD * size or extreme("min", ids) < 0:
        keys, span = _core.search(_core.sort(call, ids, 0, None, False)[0], ids, False), size
    places, table = positions(size, ids._device), _core.empty([span], "int64", ids._device)
    _core.scatter(call, "vector", table, keys[::-1], 0, places[::-1], "assign", True)  # The last write wins.
    firsts = _core.take(table, keys, 0)
    stays = firsts == places
    stays[:kept] = True
    numbers = _core.take(_core.scan("sum", stays, 0), firsts[kept:], 0) - 1
    return _core.masked_select(ids, stays), numbers.astype(ids.dtype)


def run_owners(call: str, lengths: Tensor, total: int, period: int, dtype: DTypeLike, /) -> Tensor:
    runs = _Runs(lengths)
    if runs.total != total or (lengths.size and extreme("min", lengths) < 0):
        raise ValueError(
            f"{call}: count adds up to {runs.total}; it must share out the {total} neighbors, with no negative element."
        )
    return (runs.owners() % max(period, 1)).astype(dtype)
