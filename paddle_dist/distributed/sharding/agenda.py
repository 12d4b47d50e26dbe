"""How ranks that take different paths through a model still make the same collective calls.

Before each move, every rank names what it wants next, and all carry out the earliest of those wishes. A rank can serve
any move at any time: it always has its shards, and a reduction is linear, so it gives the gradients that it has so far.
The order of wishes follows a usual step, which brings a rank that has skipped ahead back in line with the others.
"""

import enum
from typing import NamedTuple

import numpy as np

from paddle_dist import _core
from paddle_dist.collectives import Buffer, Communicator, ReduceOp

_ABSENCE = (
    "has not joined in gathering or reducing this sharded model. It may have run out of data, or left the model to "
    "other ranks."
)
_ADVICE = (
    "A sharded model is used by all ranks together: each runs as many batches, calls step() and set_state_dict() as "
    "often, and at stage 3 reads the weights when the others do. To save it, call save_group_sharded_model() on all."
)


class Move(enum.IntEnum):
    GATHER = 0
    LAST_REDUCE = 1  # No more gradients are expected for the unit, so the replicas can start to average it.
    REDUCE = 2
    PAUSE = 3  # Serves the others until they have come as far.
    SETTLE = 4  # The last of all wishes, so it is granted only when every rank has it.


class Wish(NamedTuple):
    move: Move
    unit: int = 0


class Agenda:
    def __init__(self, ranks: Communicator, units: int) -> None:
        self.ranks = ranks.subgroup(range(ranks.size), "sharding", absence=_ABSENCE, purpose="sharding")
        self.steps = self.loads = 0
        self._units = units + 1
        self._code = np.zeros(1, np.int64)
        self._buffer = Buffer.of(self._code)

    def _turn(self, wish: Wish, backward: bool) -> int:
        end = self._units
        if wish.move == Move.SETTLE:
            return 5 * end + 1
        if wish.move == Move.PAUSE:
            return 5 * end if backward else end
        if wish.move == Move.GATHER and not backward:
            return wish.unit
        # Backward prefetches the unit before the one at work, and then reduces the one at work.
        return 4 * end - 2 * wish.unit - 3 * (wish.move == Move.GATHER)

    def next(self, wish: Wish, backward: bool) -> Wish:
        """The wish that all ranks must now carry out."""
        self._code[0] = (self._turn(wish, backward) * len(Move) + wish.move) * self._units + wish.unit
        self._combine(self._buffer, ReduceOp.MIN)
        rest, unit = divmod(self._code.item(), self._units)
        return Wish(Move(rest % len(Move)), unit)

    def on_any_rank(self, flags: list[bool]) -> list[bool]:
        array = np.array(flags, bool)
        self._combine(Buffer.of(array), ReduceOp.MAX)
        return list(array.tolist())

    def _combine(self, buffer: Buffer, op: ReduceOp) -> None:
        # The counts are in the signature, so that shards of different ages are never put together.
        name = f"sharding's vote after {self.steps} steps and {self.loads} loaded weights "
        try:
            self.ranks.all_reduce(buffer, buffer, op, name=name)
        except _core.comm.CollectiveError as error:
            error.add_note(_ADVICE)
            raise
