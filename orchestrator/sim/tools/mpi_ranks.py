"""The programs that mpirun and srun can start as the ranks of one job."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from orchestrator.sim.hosts import Host
from orchestrator.sim.process import Process


@dataclass(frozen=True)
class Start:
    """One process of the job."""

    host: Host
    env: Mapping[str, str]
    program: str
    args: list[str]


Job = Callable[[Process, list[Start]], Awaitable[None]]
"""Plays all the ranks, in rank order, and prints through the launcher's process."""

JOBS: dict[str, Job] = {}


def parallel(*names: str) -> Callable[[Job], Job]:
    """Make a function what a launcher runs for the programs of these names."""

    def register(job: Job) -> Job:
        JOBS.update(dict.fromkeys(names, job))
        return job

    return register
