"""How each collective moves its bytes, as seen from one member. Pure functions; any transport can carry a plan out.

Members are numbered by their place in the group. Each sends `sends[m]` to member m. Without a reduction, what member m
sends lands in `receives[m]`. With one, what the members send is folded into this member's result, in member order; the
result may go on to other members, and member m's result lands in `receives[m]`.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from paddle_dist.collectives.buffer import CPU, Buffer, Span

NOTHING: Span = (0, 0)

# Below this much traffic, one round in which everyone sends everything beats two rounds that share out the work.
_SMALL_BYTES = 64 << 10


class ReduceOp(IntEnum):
    """How the members' values are combined."""

    SUM = 0
    MAX = 1
    MIN = 2
    PROD = 3
    AVG = 4


class Reduction(NamedTuple):
    result: Span
    dtype: str
    op: int
    contributors: Sequence[bool]
    recipients: Sequence[bool]


class Plan(NamedTuple):
    """An empty sequence stands for NOTHING with every member."""

    sends: Sequence[Span] = ()
    receives: Sequence[Span] = ()
    reduction: Reduction | None = None
    # Where sizes differ between pairs, words for each send and receive, which the two ends compare.
    offers: Sequence[str] = ()
    expectations: Sequence[str] = ()


def only(member: int, span: Span, size: int) -> list[Span]:
    return [span if other == member else NOTHING for other in range(size)]


def _shares(buffer: Buffer, size: int) -> list[Span]:
    quotient, remainder = divmod(buffer.size, size)
    return buffer.parts([quotient + (member < remainder) for member in range(size)])


def _takes_one_round(buffer: Buffer, size: int) -> bool:
    # Two members move the same bytes either way. A GPU would need scratch memory for both copies, though.
    return (size - 1) * buffer.nbytes <= _SMALL_BYTES or (size == 2 and buffer.device == CPU)


def all_reduce(output: Buffer, input: Buffer, op: int, me: int, size: int) -> Plan:
    everyone = [True] * size
    if _takes_one_round(input, size):
        return Plan([input.span] * size, (), Reduction(output.span, input.dtype, op, everyone, [False] * size))
    results = _shares(output, size)
    return Plan(_shares(input, size), results, Reduction(results[me], input.dtype, op, everyone, everyone))


def reduce(output: Buffer | None, input: Buffer, op: int, root: int, me: int, size: int) -> tuple[Plan, Buffer]:
    """Also returns the buffer that the plan writes: the root's output, and on other members a spare one."""
    everyone = [True] * size
    if _takes_one_round(input, size) or input.device != CPU:
        reduction = Reduction(output.span, input.dtype, op, everyone, [False] * size) if output else None
        return Plan(only(root, input.span, size), (), reduction), output or input
    shares, to_root = _shares(input, size), [member == root for member in range(size)]
    if output:
        results = _shares(output, size)
        return Plan(shares, results, Reduction(results[me], input.dtype, op, everyone, to_root)), output
    spare = Buffer.of(np.empty(shares[me][1], np.uint8))
    return Plan(shares, (), Reduction(spare.span, input.dtype, op, everyone, to_root)), spare


def reduce_scatter(output: Buffer, parts: list[Span], op: int) -> Plan:
    return Plan(parts, (), Reduction(output.span, output.dtype, op, [True] * len(parts), [False] * len(parts)))


def broadcast(buffer: Buffer, root: int, me: int, size: int) -> Plan:
    if _takes_one_round(buffer, size):
        return (
            Plan([buffer.span] * size, only(me, buffer.span, size))
            if me == root
            else Plan((), only(root, buffer.span, size))
        )
    # The root deals out shares and the members pass them around, so it sends the data twice and not size - 1 times.
    shares = _shares(buffer, size)
    from_root = [member == root for member in range(size)]
    relay = Reduction(shares[me], buffer.dtype, ReduceOp.SUM, from_root, [not is_root for is_root in from_root])
    return Plan(shares, (), relay) if me == root else Plan((), shares, relay)
