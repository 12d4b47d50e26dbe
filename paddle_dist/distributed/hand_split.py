"""Parameters that a user's own layer has split over mp, and marked with `is_distributed` and `split_axis`."""

import warnings
from collections.abc import Iterable
from dataclasses import replace

from paddle_dist.distributed.mesh import Mesh, even_part
from paddle_dist.distributed.replicas import from_first
from paddle_dist.nn import Parameter
from paddle_dist.nn.layout import Layout
from paddle_dist.tensor import Tensor


def adopt(parameters: Iterable[Tensor], mesh: Mesh | None) -> None:
    """Gives each its layout, without which it would be clipped, saved and equalised as if it were a copy."""
    if mesh is None or (count := mesh.degree("mp")) == 1:
        return
    for parameter in parameters:
        before = mesh.layout(parameter)
        if not (isinstance(parameter, Parameter) and parameter.is_distributed) or "mp" in before.split_over:
            continue
        parameter.initialize()
        whole, axis = list(parameter.shape), getattr(parameter, "split_axis", 0)
        whole[axis] *= count
        layout = Layout.of_whole(mesh, whole).cut(axis, [even_part(whole[axis], count, mesh.index("mp"))], "mp")
        parameter.layout = replace(layout, stages=before.stages)
        if parameter.size and parameter.layout.held:
            _warn_of_copies(parameter, mesh)


def _warn_of_copies(parameter: Parameter, mesh: Mesh) -> None:
    own = parameter.detach()
    first = from_first(own, mesh.group("mp", purpose="initial state"))
    if mesh.index("mp") == 1 and (first == own).all() and own.min() != own.max():
        warnings.warn(
            f"{parameter.name} is marked is_distributed, and its parts start as copies of each other, since ranks draw "
            "the same initial weights. Make the whole weight, and keep this rank's slice of it.",
            stacklevel=4,
        )
