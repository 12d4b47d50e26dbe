"""Where a sparse tensor's values are. Tensors that differ only in their values share a pattern, and what it knows."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from paddle_dist import _core
from paddle_dist.tensor.keys import compressed_rows, coordinates_of, grouped, keys_of, owners

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor

Note = TypeVar("Note")


def bounds(x: Tensor) -> tuple[list[int], list[int]]:
    """The least of each row of integers, and one more than the greatest."""
    if not x.shape[1]:
        return [0] * len(x), [0] * len(x)
    least, most = (_core.tolist(_core.reduce(kind, x, [1], False)) for kind in ("min", "max"))
    return least, [each + 1 for each in most]


class Pattern:
    """`places` are COO's [indices], or CSR's [crows, cols]. `sizes` are those of the axes that they cover."""

    __slots__ = "_notes", "_writes", "blanks", "compressed", "places", "sizes", "total"

    def __init__(
        self, places: Sequence[Tensor], sizes: Sequence[int], notes: dict[Hashable, Any] | None = None
    ) -> None:
        self.places, self.sizes, self.compressed = places, [*sizes], len(places) == 2
        self.total = math.prod(sizes)
        self.blanks: dict[Hashable, Tensor] = {}  # What the core sees of tensors of these sizes, by dtype and block.
        self._notes = notes or {}
        self._writes = places[0].inplace_version + places[-1].inplace_version

    @property
    def notes(self) -> dict[Hashable, Any]:
        """What has been worked out. It is forgotten, and the places are checked again, if they were written to."""
        writes = self.places[0].inplace_version + self.places[-1].inplace_version
        if writes != self._writes:
            self.check("a sparse tensor whose indices were written to")
            self._notes, self._writes = {}, writes
        return self._notes

    def _noted(self, name: Hashable, make: Callable[[Pattern], Note]) -> Note:
        if (note := self.notes.get(name)) is None:
            # To a program that is being traced the places are constants, whether or not this was noted before.
            tracer = _core.set_interceptor(None)
            try:
                note = self._notes[name] = make(self)
            finally:
                _core.set_interceptor(tracer)
        return note

    def twin(self, places: Sequence[Tensor] | None = None) -> Pattern:
        """The same pattern, whose later notes are its own. `places` are copies, in another dtype or place."""
        if places:
            return Pattern(places, self.sizes, {name: note for name, note in self.notes.items() if type(note) is bool})
        twin = Pattern(self.places, self.sizes, self.notes.copy())
        twin.blanks = self.blanks
        return twin

    def check(self, call: str) -> None:
        least, reach = bounds(self.places[1][None] if self.compressed else self.places[0])
        name, sizes = ("cols", self.sizes[-1:]) if self.compressed else ("indices", self.sizes)
        if min(least) < 0:
            raise ValueError(f"{call}: {name} must not be negative, and hold {min(least)}")
        if any(map(int.__lt__, sizes, reach)):
            raise ValueError(f"{call}: the {name} need sizes of at least {reach}, and the shape gives them {sizes}")
        if self.compressed:
            crows, cols = self.places
            lengths = self.row_lengths()
            if crows[:: self.sizes[-2] + 1].any() or (lengths < 0).any() or len(cols) != int(lengths.sum()):
                raise ValueError(f"{call}: crows must rise from 0, in each matrix, and count the {len(cols)} cols")

    def row_lengths(self) -> Tensor:
        """Of a CSR pattern's rows, with its matrices end to end."""
        starts = _core.reshape(self.places[0].astype("int64"), [math.prod(self.sizes[:-2]), self.sizes[-2] + 1])
        return _core.flatten(starts[:, 1:] - starts[:, :-1], 0, 1)

    @property
    def coordinates(self) -> list[Tensor]:
        """An int64 vector for each axis."""
        return self._noted("coordinates", Pattern._coordinates)

    def _coordinates(self) -> list[Tensor]:
        if not self.compressed:
            return _core.unbind(self.places[0].astype("int64"), 0)
        if "keys" in self._notes:
            return _core.unbind(coordinates_of(self._notes["keys"], self.sizes), 0)
        cols = self.places[1].astype("int64")
        rows = owners(_core.scan("sum", self.row_lengths(), 0), len(cols))
        return [*coordinates_of(rows, self.sizes[:-1]), cols]

    def _keys(self) -> Tensor:
        keys = keys_of(self.coordinates, self.sizes)
        # Other patterns note them too, so they must not be a view of indices that a user can write to.
        return keys.clone() if len(self.sizes) == 1 else keys

    def keys(self, axes: Sequence[int] | None = None) -> Tensor:
        """Each value's key in the grid of these axes, or of all."""
        if axes is None:
            return self._noted("keys", Pattern._keys)
        coordinates = self.coordinates
        if len(axes) == 1:
            return coordinates[axes[0]]
        if not axes:
            return _core.filled_like("zeros", coordinates[0], 0)
        return keys_of([coordinates[axis] for axis in axes], [self.sizes[axis] for axis in axes])

    def is_ordered(self) -> bool:
        """Whether the keys rise."""
        return self._noted("ordered", Pattern._rises)

    def _rises(self) -> bool:
        keys = self.keys()
        return bool((keys[1:] > keys[:-1]).all())

    def is_distinct(self) -> bool:
        """Whether no place is repeated."""
        return self._noted("distinct", Pattern._differs)

    def _differs(self) -> bool:
        return self.is_ordered() or len(grouped(self.keys(), self.total)[0]) == len(self.keys())

    def alike(
        self, keys: Tensor, sizes: Sequence[int], ordered: bool = True, compressed: bool | None = None
    ) -> Pattern:
        """As of_keys(), with indices as narrow as these if they fit, and by default in this layout."""
        narrow = self.places[-1].dtype.itemsize < 8 and max(len(keys), *sizes) < 2**31
        pattern = of_keys(keys, sizes, ordered, self.compressed if compressed is None else compressed, narrow)
        if pattern.sizes == self.sizes:
            pattern.blanks = self.blanks
        return pattern


def of_keys(keys: Tensor, sizes: Sequence[int], ordered: bool, compressed: bool, narrow: bool = False) -> Pattern:
    """`ordered` says that the keys rise. For CSR, their rows at least must be in order."""
    places = compressed_rows(keys, sizes) if compressed else [coordinates_of(keys, sizes)]
    notes: dict[Hashable, Any] = {"keys": keys, "ordered": True, "distinct": True} if ordered else {"keys": keys}
    return Pattern([_core.cast(x, "int32") for x in places] if narrow else places, sizes, notes)
