"""What the user asked for."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from paddle_dist.launch.config import Config


class LaunchError(Exception):
    """The job cannot start. The message is written for the user."""


@dataclass(frozen=True)
class Job:
    """A script and where to run it. The fields are the options of `paddle-dist launch`."""

    script: str
    args: Sequence[str] = ()
    nproc: int | None = None
    nodes: int | None = None
    address: str | None = None
    gpus: Sequence[int] | None = None
    timeout: float = 300.0
    env: Mapping[str, str] = field(default_factory=dict)
    exclude: Sequence[str] = ()
    config: "Config | None" = None

    def __post_init__(self) -> None:
        for option, count in ("--nproc", self.nproc), ("--nodes", self.nodes):
            if count is not None and count < 1:
                raise LaunchError(f"{option} must be at least 1, not {count}.")
        if not 0 < self.timeout < math.inf:
            raise LaunchError(f"--timeout must be a positive number of seconds, not {self.timeout:g}.")
        if self.gpus and (min(self.gpus) < 0 or len(set(self.gpus)) < len(self.gpus)):
            raise LaunchError(
                f"--gpus must list different indices from 0 up, not {','.join(map(str, self.gpus))}; "
                "to put several ranks on a card, raise --nproc."
            )
        if self.config and self.nproc:
            self.config.require_fit(self.nproc * (self.nodes or 1))
        if self.exclude and not self.uses_ray:
            raise LaunchError("--exclude needs --nodes: a job on one machine ships no files.")
        if not os.path.exists(self.script):
            raise LaunchError(f"the script {self.script!r} does not exist (the working folder is {os.getcwd()}).")
        if os.path.isdir(self.script):
            raise LaunchError(f"{self.script!r} is a folder; name the Python script to run.")

    @property
    def uses_ray(self) -> bool:
        return self.nodes is not None or self.address is not None
