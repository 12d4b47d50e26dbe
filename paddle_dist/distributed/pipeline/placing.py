"""Which stage gets what."""

import bisect
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from paddle_dist.distributed.mesh import Mesh
from paddle_dist.nn import lazy
from paddle_dist.tensor import Tensor


def keep_on(tensor: Tensor, stages: Iterable[int], mesh: Mesh) -> None:
    """The other stages let go of its values."""
    lazy.restrict(tensor, replace(mesh.layout(tensor), stages=tuple(sorted(set(stages)))))


def by_count(size: int, count: int) -> list[int]:
    """The bounds of `count` nearly equal parts. As in Paddle, the longer ones come last."""
    return [index * (size // count) + max(0, index - count + size % count) for index in range(count + 1)]


def by_cost(costs: Sequence[float], count: int) -> list[int]:
    """The bounds of `count` parts, none empty, whose dearest is as cheap as can be."""
    sums = [0.0, *itertools.accumulate(costs)]

    def bounds(limit: float) -> list[int]:
        found = [0]
        for left in reversed(range(count)):
            reach = bisect.bisect_right(sums, limit, found[-1], key=lambda total: total - sums[found[-1]]) - 1
            found.append(min(reach, len(costs) - left))
        return found

    def fits(limit: float) -> bool:
        found = bounds(limit)
        return found[-1] == len(costs) and len(set(found)) == len(found)

    limits = sorted(end - start for start, end in itertools.combinations(sums, 2))
    return bounds(limits[bisect.bisect_left(limits, True, key=fits)])
