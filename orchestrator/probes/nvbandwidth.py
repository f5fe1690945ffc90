"""Runs nvbandwidth on a node's compute GPUs."""

from collections.abc import Sequence

from orchestrator.probes.gpus import Gpu
from orchestrator.probes.nodes import Session
from orchestrator.transport.requests import Command
from parsers import nvbandwidth

TOOL = "nvbandwidth"


async def run(session: Session, node: str, gpus: Sequence[Gpu], tests: Sequence[str]) -> nvbandwidth.Log:
    """Row and column N of each matrix are `gpus[N]`."""
    tools = session.fabric.tools
    env = {**tools.env, "CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus)}
    # `env` comes after the prefix, so that the settings reach into a container.
    argv = (*tools.prefix, "env", *map("=".join, env.items()), session.program(TOOL), "-t", *tests)
    answer = await session.ask(node, Command(argv, deadline_s=120 + 5 * len(gpus) ** 2), together=True)
    log = answer.parsed(nvbandwidth.parse, answer.ran(TOOL).everything, TOOL)
    if log.error or not answer.output.ok:
        raise answer.unreadable(log.error or answer.complaint, TOOL)
    return log
