"""Runs a job."""

import contextlib
import os

from paddle_dist.launch.job import Job, LaunchError
from paddle_dist.launch.link import LocalLink
from paddle_dist.launch.placement import Host, local_gpus, place
from paddle_dist.launch.supervisor import Supervisor


def run(job: Job) -> int:
    """Returns the job's exit status once all its processes are gone. Raises LaunchError if it cannot start."""
    if job.uses_ray:
        raise LaunchError("--nodes is not available yet.")
    with contextlib.closing(LocalLink()) as link:
        (plan,) = place(job, job.script, [Host.here(os.getcwd(), local_gpus(job))])
        link.send(plan)
        return Supervisor([link], len(plan.environments), job.timeout).run()
