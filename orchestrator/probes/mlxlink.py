"""A port's signal and its transceiver, as the NIC's firmware sees them. It takes root."""

import asyncio
from collections.abc import Sequence

from orchestrator.probes import host, pci
from orchestrator.probes.answers import Obstacle, attempt, tool_missing
from orchestrator.probes.nodes import Session, cached
from orchestrator.record import causes, identity
from orchestrator.record.results import Problem, fault
from orchestrator.topology.model import Port
from orchestrator.transport.requests import Command
from parsers import mlxlink
from parsers.mlxlink import MlxlinkReport, MlxlinkTransceiver

# NVIDIA's MFT has the first, and the open-source mstflint the second.
_PROGRAMS = ("mlxlink", "mstlink")
# It reads a transceiver over I2C, and a node's ports are all asked at once.
_DEADLINE_S = 60


class NoSignal(Obstacle):
    """The port has no bit error rate to read: it is a software device, or a virtual machine's."""


@cached
async def usable(session: Session, node: str) -> str | Problem:
    """The program's name, or why it cannot be run. sudo is tried once a node, and only where the program is."""
    # Every node has sh, so an answer without it does not show that the others are absent.
    found = await host.locate(session, node, *_PROGRAMS, "sh")
    if not found.pop("sh", None):
        return host.unreadable(node, "The search path").problem
    if not found:
        return tool_missing(node, _PROGRAMS[0])
    answer = await session.run(node, "true", sudo=True)
    try:
        answer.text()
    except Obstacle as refusal:
        return refusal.problem
    return next(iter(found))


async def read(session: Session, port: Port) -> list[MlxlinkReport | Obstacle]:
    """One for each plane behind a virtual function, and otherwise one. Changes nothing, and clears no counter."""
    found = await attempt(_planes(session, port))
    return [found] if isinstance(found, Obstacle) else found


async def transceiver(session: Session, port: Port) -> MlxlinkTransceiver:
    first, *_ = await read(session, port)
    if isinstance(first, Obstacle):
        raise first
    return first.module


def cable_facts(planes: Sequence[MlxlinkReport | Obstacle]) -> dict[str, str]:
    """Always the first plane's, so that two runs can be compared."""
    if not planes or isinstance(planes[0], Obstacle):
        return {}
    return identity.cable(planes[0].module.vendor, planes[0].module.part_number, planes[0].module.serial)


async def _planes(session: Session, port: Port) -> list[MlxlinkReport | Obstacle]:
    program, physical = await usable(session, port.node), await pci.physical_functions(session, port)
    if not physical.functions or (physical.software and isinstance(program, Problem)):
        summary = f"{port} shows no physical PCI function of its own, which is how mlxlink finds a port."
        remedy = "If the node is a virtual machine, run railcheck on its host."
        raise NoSignal(fault(causes.TOOL_FAILED, (port.name,), summary, remedy, "error"))
    if isinstance(program, Problem):
        raise Obstacle(program)
    queries = (_query(session, port.node, program, each.address, physical.software) for each in physical.functions)
    return await asyncio.gather(*map(attempt, queries))


async def _query(session: Session, node: str, program: str, address: str, software: bool) -> MlxlinkReport:
    """By PCI address: it knows no device name but mlx5_N, and takes no port number on a NIC."""
    command = Command((program, "-d", address, "-m", "-c", "--json"), _DEADLINE_S, sudo=True)
    answer = await session.ask(node, command, together=True)
    report = answer.parsed(mlxlink.parse, answer.ran().combined)
    if report.error:
        obstacle = answer.unreadable(report.error)
        raise NoSignal(obstacle.problem) if software else obstacle
    return report
