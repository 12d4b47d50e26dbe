"""Parameters of which several stages hold a copy."""

from collections.abc import Iterable
from typing import Any

from paddle_dist.distributed.communication import ReduceOp, broadcast
from paddle_dist.distributed.groups import named_group
from paddle_dist.distributed.mesh import Mesh
from paddle_dist.distributed.step import Listener
from paddle_dist.distributed.strays import reduce_gradients
from paddle_dist.nn import lazy
from paddle_dist.nn.layout import stepped
from paddle_dist.tensor import Tensor


class Ties(Listener):
    """Gives all copies the sum of their gradients. An all-reduce gives all the same bits, so they stay equal."""

    def __init__(self, mesh: Mesh, parameters: Iterable[Tensor]) -> None:
        self._tied: dict[tuple[int, ...], list[Tensor]] = {}
        for parameter in parameters:
            layout = mesh.layout(parameter)
            if layout.held and layout.stages and len(layout.stages) > 1:
                self._tied.setdefault(layout.stages, []).append(parameter)
        self._groups = {
            stages: named_group([mesh.rank_at(pp=stage) for stage in stages], f"pp (ties of stages {stages})")
            for stages in sorted(self._tied)
        }
        self._mesh = mesh
        mesh.step.add(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._mesh.step.add(self)

    def equalize(self) -> None:
        """Gives all copies the first one's values, in case the stages were seeded differently."""
        for stages, group in self._groups.items():
            for parameter in self._tied[stages]:
                first = parameter.detach().clone()
                broadcast(first, group.ranks[0], group)
                # A needless write would make the optimizer distrust its float32 copy.
                if not first._shape_only and (first != parameter).any():
                    lazy.write(parameter, first)

    def accumulation_begins(self) -> None:
        # A gradient that is left from an earlier call is a sum already, so only one copy may bring it to the next.
        for stages, group in self._groups.items():
            for parameter in self._tied[stages] if group.rank else ():
                parameter.clear_grad(False)
                stepped(parameter).clear_grad(False)

    def gradients_are_final(self) -> None:
        for stages, group in self._groups.items():
            reduce_gradients([stepped(parameter) for parameter in self._tied[stages]], ReduceOp.SUM, group)
