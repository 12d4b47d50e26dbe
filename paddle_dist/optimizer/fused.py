"""What one call of the fused update is given."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from paddle_dist import _core
from paddle_dist.optimizer.state import Slot
from paddle_dist.precision import auto_cast
from paddle_dist.regularizer import WeightDecayRegularizer
from paddle_dist.tensor import Tensor, repeats


class Numbers(NamedTuple):
    """All that changes from step to step. csrc/math/update.h says what each rule makes of them."""

    step: float
    keep: float = 1.0
    l1: float = 0.0
    l2: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    beta1: float = 0.0
    beta2: float = 0.0
    unbias2: float = 1.0
    epsilon: float = 0.0
    extra: float = 0.0
    least: float = 0.0
    most: float = 0.0


# Gives a recorded update other numbers for its next run. None if nothing is being recorded to be repeated.
Renew: TypeAlias = Callable[[Numbers], None] | None


def update(
    rule: str,
    weights: Sequence[Tensor],
    grads: Sequence[Tensor],
    states: Sequence[Sequence[Tensor]],
    mirrors: Sequence[Tensor] | None,
    scale: Tensor | None,
    numbers: Numbers,
) -> Renew:
    call = _core.renewable_update if repeats.current.notes else _core.update
    return call(rule, weights, grads, states, mirrors, scale, numbers)


class Traits(NamedTuple):
    """All that makes one parameter's update differ from its neighbours' in a group."""

    rate: float
    regularizer: WeightDecayRegularizer | None
    clipped: bool
    device: int
    has_master: bool
    steps: int
    decays: bool = True  # Whether the weight decay that is part of the rule applies.
    by_rows: bool = False  # Whether its gradient is that of a sparse embedding.


@dataclass
class Cohort:
    """Parameters with equal traits, which one call of the core updates."""

    traits: Traits
    places: list[int] = field(default_factory=list)
    slots: list[Slot] = field(default_factory=list)
    targets: list[Tensor] = field(default_factory=list)  # The parameters, or their shards.
    weights: list[Tensor] = field(default_factory=list)
    states: list[list[Tensor]] = field(default_factory=list)
    mirrors: list[Tensor] | None = None
    versions: list[int] = field(default_factory=list)

    def gather(self) -> None:
        self.targets = [slot.param for slot in self.slots]
        self.weights = [slot.param if slot.master is None else slot.master for slot in self.slots]
        self.states = [list(column) for column in zip(*(slot.states for slot in self.slots), strict=True)]
        self.mirrors = self.targets if self.traits.has_master else None
        self.versions = self.mirror_versions()

    def follow_mirrors(self) -> None:
        if self.versions != self.mirror_versions():
            repeats.only_while(lambda: False)  # Later steps need not catch up again.
            with auto_cast(enable=False):
                for slot in self.slots:
                    slot.follow(slot.param, True)

    def count_step(self, change: int = 1) -> None:
        steps = self.slots[0].steps + change
        for slot in self.slots:
            slot.steps = steps

    def mirror_versions(self) -> list[int]:
        return [mirror.inplace_version for mirror in self.mirrors or ()]


@dataclass
class Plan:
    """A group's cohorts. They hold for as long as `basis` describes its parameters."""

    basis: list[object]
    cohorts: list[Cohort]
