"""Asks Slurm which nodes a partition has, before a run is planned on them."""

from concurrent.futures import ThreadPoolExecutor

from orchestrator.launch import transports
from orchestrator.launch.errors import EXIT, Refusal
from orchestrator.launch.request import Request
from orchestrator.probes import slurm
from orchestrator.probes.answers import Obstacle
from orchestrator.probes.nodes import Nodes
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.slurm import Slurm, by_number, hostlist
from orchestrator.transport.base import Prompter


def nodes_of(fabric: Fabric, settings: Slurm, request: Request, prompter: Prompter | None) -> list[str]:
    """All of them, whatever their state, since a node's position decides its leaf."""
    assert settings.login, "an inventory without nodes has a login host"
    login = settings.login
    bare = Fabric(**fabric.model_dump(exclude={"nodes", "slurm"}), nodes=(), slurm=Slurm(login=login))
    transport = transports.over_ssh(bare, request.accept_new_host_keys, prompter, request.fabric_config)

    async def look() -> list[str]:
        reach = Nodes(bare, transport, lambda evidence: None)
        try:
            listed = await slurm.states(reach.session(), login.name, settings.partition)
        except Obstacle as obstacle:
            raise _refusal(f"{obstacle.problem.summary} {obstacle.problem.next}") from None
        finally:
            await reach.close()
        return sorted({node.name for node in listed}, key=by_number)

    work = transports.Work[list[str]](virtual_time=False)
    # In a thread, because the caller may be inside an event loop of its own.
    with ThreadPoolExecutor(1) as thread:
        try:
            names = thread.submit(work.finish, look()).result()
        finally:
            work.stop()
    if not names:
        raise _refusal(f"Slurm on {login.name} has no nodes in a partition {settings.partition}. See `sinfo -s -a`.")
    if settings.count and len(names) != settings.count:
        raise _refusal(
            f"The partition {settings.partition} has {len(names)} nodes, {hostlist(names)}, and the inventory expects "
            f"{settings.count}. Correct `count`, or list all of the design's nodes under `nodes`."
        )
    return names


def _refusal(message: str) -> Refusal:
    return Refusal("no-partition", message, EXIT["incomplete"])
