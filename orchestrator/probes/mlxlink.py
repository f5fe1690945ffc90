"""A port's signal and its module, as the NIC's firmware sees them. It takes root."""

from orchestrator.probes import host
from orchestrator.probes.answers import Obstacle, tool_missing
from orchestrator.probes.nodes import Session
from orchestrator.spec.fabric import Port
from orchestrator.transport.requests import Command
from parsers import mlxlink
from parsers.mlxlink import Report as Report

# NVIDIA's MFT has the first, and the open-source mstflint the second.
_PROGRAMS = ("mlxlink", "mstlink")
# It reads a module over I2C, and a node's ports are all asked at once.
_DEADLINE_S = 60


async def read(session: Session, port: Port) -> Report:
    """Changes nothing, and clears no counter."""

    async def learn() -> str | None:
        return next(iter(await host.locate(session, port.node, *_PROGRAMS)), None)

    program = await session.once(port.node, "mlxlink", learn)
    if program is None:
        raise Obstacle(tool_missing(port.node, _PROGRAMS[0]))
    command = Command((program, "-d", port.device, "-m", "-c", "--json"), _DEADLINE_S, sudo=True)
    answer = await session.ask(port.node, command, together=True)
    report = answer.parsed(mlxlink.parse, answer.ran().everything)
    if report.error:
        raise answer.unreadable(report.error)
    return report
