"""The order in which each stage works, and a simulator that plays it.

A model is cut into `stages * chunks` *segments*. Segment `s` is on stage `s % stages`. A schedule is a pure function of
the numbers of stages, micro-batches and chunks, and gives a list of actions for each stage. Sends never wait, so an
action waits only for the one before it on its stage, and for its input.
"""

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from paddle_dist.distributed.mesh import even_part


class Pass(enum.Enum):
    FORWARD = "F"
    BACKWARD = "B"
    INPUTS = "I"  # The part of backward that the segment before waits for,
    WEIGHTS = "W"  # and the rest.


class Action(NamedTuple):
    kind: Pass
    segment: int
    micro: int

    def __repr__(self) -> str:
        return f"{self.kind.value}{self.micro}@{self.segment}"


Plan = list[list[Action]]
Schedule = Callable[[int, int, int], Plan]


def _plan(stages: int, count: int, chunks: int, lead: int, lag: int = 0) -> Plan:
    """Stages alternate forward and backward passes. Each runs `lead` more forward passes ahead than the next stage, and
    puts off `lag` more weight passes than the stage before."""
    # A stage changes chunk after each round. With `stages` micro-batches in it, the first is back by then.
    parts = max(1, count // stages)
    rounds = [even_part(count, parts, index) for index in range(parts)]
    order = [(chunk, micro) for micros in rounds for chunk in range(chunks) for micro in micros]
    plan = []
    for stage in range(stages):
        ahead = (chunks - 1) * max(map(len, rounds)) + lead * (stages - 1 - stage)
        forwards = [Action(Pass.FORWARD, chunk * stages + stage, micro) for chunk, micro in order]
        actions, owed = forwards[:ahead], []
        for index, (chunk, micro) in enumerate(order):
            actions += forwards[ahead + index : ahead + index + 1]
            segment = (chunks - 1 - chunk) * stages + stage
            if lag and segment:  # Nobody waits for the first segment's backward pass.
                actions.append(Action(Pass.INPUTS, segment, micro))
                owed.append(Action(Pass.WEIGHTS, segment, micro))
            else:
                actions.append(Action(Pass.BACKWARD, segment, micro))
            if len(owed) > lag * stage:
                actions.append(owed.pop(0))
        plan.append(actions + owed)
    return plan


def forward_only(stages: int, count: int, chunks: int = 1) -> Plan:
    return [[action for action in own if action.kind is Pass.FORWARD] for own in _plan(stages, count, chunks, 1)]


def gpipe(stages: int, count: int, chunks: int = 1) -> Plan:
    """All forward passes, and then all backward passes."""
    return [sorted(own, key=lambda action: action.kind is not Pass.FORWARD) for own in _plan(stages, count, chunks, 1)]


def one_f_one_b(stages: int, count: int, chunks: int = 1) -> Plan:
    """GPipe's bubble, with a stage holding the activations of only as many micro-batches as there are stages."""
    return _plan(stages, count, chunks, 1 if chunks == 1 else 2)


def interleaved(stages: int, count: int, chunks: int = 1) -> Plan:
    """Divides the bubble by `chunks`. Its longer lead gives each transfer a whole pass in which to arrive."""
    return _plan(stages, count, chunks, 2)


def zero_bubble(stages: int, count: int, chunks: int = 1) -> Plan:
    """Fills the start with forward passes and the end with weight passes, for twice 1F1B's activations."""
    return _plan(stages, count, chunks, 2, 2)


def lean_zero_bubble(stages: int, count: int, chunks: int = 1) -> Plan:
    """Every stage holds what 1F1B's first does. It matches zero_bubble only if weight passes are as long as others."""
    return _plan(stages, count, chunks, 1 if chunks == 1 else 2, 1)


SCHEDULES: Mapping[str, Schedule] = {
    "gpipe": gpipe,
    "1f1b": one_f_one_b,
    "interleaved": interleaved,
    "zero-bubble": zero_bubble,
    # Paddle's names.
    "FThenB": gpipe,
    "Eager1F1B": interleaved,
    "VPP": interleaved,
    "ZBH1": lean_zero_bubble,
    "ZBVPP": zero_bubble,
}


def schedule_named(name: str) -> Schedule:
    """Case does not count, and `_` stands for `-`."""
    for known, schedule in SCHEDULES.items():
        if known.lower() == str(name).lower().replace("_", "-"):
            return schedule
    raise ValueError(f"pipeline: there is no schedule {name!r}; use one of {', '.join(SCHEDULES)}.")


class Simulation(NamedTuple):
    length: float  # From the step's start until the last stage ends.
    idle: float  # The mean time, within that, in which a stage does nothing.
    held: list[int]  # For each stage, the most forward passes whose activations it holds at once.

    @property
    def bubble(self) -> float:
        return self.idle / self.length if self.length else 0.0


def simulate(
    plan: Sequence[Sequence[Action]], forward: float = 1, inputs: float = 1, weights: float = 1, transfer: float = 0
) -> Simulation:
    """Plays a plan, given each pass's time over a whole stage. It raises if the plan would deadlock or miss a pass."""
    _require_complete(plan)
    last = max(action.segment for own in plan for action in own)
    share = len(plan) / (last + 1)
    times = {Pass.FORWARD: forward, Pass.BACKWARD: inputs + weights, Pass.INPUTS: inputs, Pass.WEIGHTS: weights}
    ends: dict[Action, float] = {}
    clocks, positions = [0.0] * len(plan), [0] * len(plan)

    def earliest(action: Action) -> float | None:
        kind, segment, micro = action
        if kind is Pass.WEIGHTS:
            return ends.get(Action(Pass.INPUTS, segment, micro))
        if kind is not Pass.FORWARD and Action(Pass.FORWARD, segment, micro) not in ends:
            return None
        kind, source = (kind, segment - 1) if kind is Pass.FORWARD else (Pass.INPUTS, segment + 1)
        if not 0 <= source <= last:
            return 0.0
        sent = ends.get(Action(kind, source, micro))
        return None if sent is None else sent + transfer

    while waiting := [stage for stage, own in enumerate(plan) if positions[stage] < len(own)]:
        before = list(positions)
        for stage in waiting:
            while positions[stage] < len(plan[stage]):
                action = plan[stage][positions[stage]]
                if (start := earliest(action)) is None:
                    break
                clocks[stage] = max(clocks[stage], start) + share * times[action.kind]
                ends[action._replace(kind=Pass.INPUTS) if action.kind is Pass.BACKWARD else action] = clocks[stage]
                positions[stage] += 1
        if positions == before:
            stuck = ", ".join(f"stage {stage} at {plan[stage][positions[stage]]}" for stage in waiting)
            raise ValueError(f"simulate: the schedule deadlocks, with {stuck}.")
    busy = sum(share * times[action.kind] for own in plan for action in own) / len(plan)
    return Simulation(max(clocks), max(clocks) - busy, [_most_held(own) for own in plan])


def _require_complete(plan: Sequence[Sequence[Action]]) -> None:
    passes: dict[tuple[int, int], str] = {}
    for stage, own in enumerate(plan):
        for action in own:
            if action.segment % len(plan) != stage:
                raise ValueError(f"simulate: stage {stage} has {action}, which is another stage's.")
            passes[action[1:]] = passes.get(action[1:], "") + action.kind.value
    segments, count = (1 + max((key[axis] for key in passes), default=0) for axis in range(2))
    for segment in range(max(segments, len(plan))):
        for micro in range(count):
            if (found := passes.get((segment, micro), "none")) not in ("FB", "FIW"):
                raise ValueError(
                    f"simulate: the passes of micro-batch {micro} in segment {segment} are {found}, not FB or FIW."
                )


def _most_held(actions: Sequence[Action]) -> int:
    held = most = 0
    for action in actions:
        held += {Pass.FORWARD: 1, Pass.INPUTS: 0}.get(action.kind, -1)
        most = max(most, held)
    return most
