"""What the user asked for."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from paddle_dist.launch.paddle_path import is_on_path
from paddle_dist.launchers import DEFAULT_TIMEOUT

if TYPE_CHECKING:
    from paddle_dist.launch.config import Config

_MOST_NODES = 10_000


class LaunchError(Exception):
    """The job cannot start. The message is written for the user."""


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


class NodeRange(NamedTuple):
    """How many nodes a job can run on."""

    least: int
    most: int

    @staticmethod
    def parse(text: str) -> "NodeRange":
        """Reads N or MIN:MAX, or raises ValueError with the end of a sentence."""
        least, colon, most = text.partition(":")
        try:
            return NodeRange(int(least), int(most if colon else least))
        except ValueError:
            raise ValueError(f"must be a whole number, or MIN:MAX such as 2:4, not {text!r}") from None

    def __str__(self) -> str:
        return str(self.most) if self.least == self.most else f"{self.least}:{self.most}"


@dataclass(frozen=True)
class Job:
    """A script and where to run it. The fields are the options of `paddle-dist launch`."""

    script: str
    args: Sequence[str] = ()
    nproc: int | None = None
    nodes: int | tuple[int, int] | None = None  # N, or (MIN, MAX)
    address: str | None = None
    gpus: Sequence[int] | None = None
    timeout: float = DEFAULT_TIMEOUT
    env: Mapping[str, str] = field(default_factory=dict)
    exclude: Sequence[str] = ()
    config: "Config | None" = None
    max_restarts: int | None = None  # None: only a job with a range of nodes restarts, and only when it loses one
    node_wait: float | None = None
    grace: float = 30.0
    log_dir: str | None = None
    as_paddle: bool = field(default_factory=is_on_path)

    def __post_init__(self) -> None:
        for option, count in ("--nproc", self.nproc), ("--nodes", self.node_range.least):
            if count is not None and count < 1:
                raise LaunchError(f"{option} must be at least 1, not {count}.")
        if self.node_range.least > self.node_range.most:
            raise LaunchError(f"--nodes {self.node_range} must be MIN:MAX, with the smaller number first.")
        if self.node_range.most > _MOST_NODES:
            raise LaunchError(f"--nodes can be {_MOST_NODES} at most, not {self.node_range.most}.")
        if self.max_restarts is not None and self.max_restarts < 0:
            raise LaunchError(f"--max-restarts must be 0 or more, not {self.max_restarts}.")
        for option, seconds in ("--grace", self.grace), ("--node-wait", self.node_wait):
            if seconds is not None and not 0 <= seconds < math.inf:
                raise LaunchError(f"{option} must be a number of seconds from 0 up, not {seconds:g}.")
        if self.log_dir == "":
            raise LaunchError("--log-dir must name a folder, but it is empty.")
        if not 0 < self.timeout < math.inf:
            raise LaunchError(f"--timeout must be a positive number of seconds, not {self.timeout:g}.")
        if self.gpus and (min(self.gpus) < 0 or len(set(self.gpus)) < len(self.gpus)):
            raise LaunchError(
                f"--gpus must list different indices from 0 up, not {','.join(map(str, self.gpus))}; "
                "to put several ranks on a card, raise --nproc."
            )
        if self.nproc:
            self.node_counts(self.nproc)
        if not os.path.exists(self.script):
            raise LaunchError(f"the script {self.script!r} does not exist (the working folder is {os.getcwd()}).")
        if os.path.isdir(self.script):
            raise LaunchError(f"{self.script!r} is a folder; name the Python script to run.")

    @property
    def node_range(self) -> NodeRange:
        nodes = 1 if self.nodes is None else self.nodes
        return NodeRange(nodes, nodes) if isinstance(nodes, int) else NodeRange(*nodes)

    def node_counts(self, nproc: int) -> Sequence[int]:
        """The numbers of nodes that the job can run on, from the least up. Raises LaunchError if there is none."""
        least, most = self.node_range
        if not self.config:
            return range(least, most + 1)
        counts = [count for count in range(least, most + 1) if self.config.fits(count * nproc)]
        if not counts:
            self.config.require_fit(most * nproc)
        return counts

    @property
    def ray_address(self) -> str:
        return self.address or os.environ.get("RAY_ADDRESS") or "auto"

    @property
    def uses_ray(self) -> bool:
        return self.nodes is not None or self.address is not None
