"""What Slurm's controller knows, and the host from which it is asked."""

import asyncio
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from orchestrator.sim.hosts import Host
from orchestrator.sim.software import Software
from orchestrator.sim.world import World
from orchestrator.spec.fabric import Fabric

DEFAULT_PARTITION = "batch"


def has_slurm(fabric: Fabric) -> bool:
    return fabric.slurm is not None


@dataclass(eq=False)
class Job:
    id: str
    hosts: list[Host]
    hostlist: str
    has_gpus: bool
    ended: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class Slurmd:
    """One node, as the controller sees it."""

    state: str = "idle"
    """When it is not in one of our jobs."""
    reason: str = "none"
    snatched: bool = False
    """Someone else's job starts on it just before ours asks."""
    revoked_after_s: float | None = None
    """How long a job that has this node lasts before it is cancelled."""
    job: Job | None = None


@dataclass
class Controller:
    jobs: dict[str, Job] = field(default_factory=dict)
    ids: Iterator[int] = field(default_factory=lambda: itertools.count(4101))
    login: Host | None = None

    def end(self, job: Job) -> None:
        if self.jobs.pop(job.id, None):
            for host in job.hosts:
                host.state(Slurmd).job = None
            job.ended.set()


def login_host(world: World) -> Host:
    """A machine beside the fabric, which no node's fault touches."""
    controller = world.state(Controller)
    if controller.login is None:
        model = next(iter(world.hosts.values()))
        paths = world.fabric.tools.paths
        programs = {name: paths.get(name, f"/usr/bin/{name}") for name in ("sinfo", "salloc", "squeue", "scancel")}
        software = Software(programs, peermem=False)
        controller.login = replace(model, name="login", software=software, ports=[], gpus=[])
    return controller.login
