"""A port's physical link and its transceiver."""

import asyncio
from collections.abc import Sequence
from functools import lru_cache

from orchestrator.probes import pci, rdma
from orchestrator.probes.answers import Answer, Obstacle, last_lines
from orchestrator.probes.nodes import Session
from orchestrator.record import identity
from orchestrator.topology.model import Port
from orchestrator.transport.requests import RemoteGrep
from parsers import ethtool
from parsers.text import NotThisTool


async def link(session: Session, port: Port) -> ethtool.EthtoolLink:
    answer = await session.run(port.node, "ethtool", await rdma.netdev(session, port))
    found = answer.parsed(ethtool.parse_link)
    if found.link_detected is None:
        raise answer.unreadable("it does not say whether there is a link")
    return found


async def planes_gbps(session: Session, port: Port) -> float | None:
    """The sum of its uplinks, for a virtual function that spans several. It reports the speed of the first alone."""
    netdevs = (await pci.physical_functions(session, port)).netdevs
    if len(netdevs) < 2:
        return None
    answers = await asyncio.gather(*(session.run(port.node, "ethtool", netdev) for netdev in netdevs))
    links = [answer.parsed(ethtool.parse_link) for answer in answers]
    if unsaid := [answer for answer, own in zip(answers, links, strict=True) if own.link_detected is None]:
        raise unsaid[0].unreadable("it does not say whether there is a link")
    return sum(own.speed_mbps or 0 for own in links if own.link_detected) / 1000


async def pause(session: Session, port: Port) -> str:
    """Global pause, in the words that `ethtool -A` takes."""
    answer = await session.run(port.node, "ethtool", "-a", await rdma.netdev(session, port))
    return "rx {} tx {}".format(*answer.parsed(ethtool.parse_pause))


async def statistics(session: Session, node: str, netdev: str) -> dict[str, int]:
    """The driver's counters; none where the driver keeps none."""
    answer = (await session.run(node, "ethtool", "-S", netdev)).ran()
    if "no stats available" in answer.combined:
        return {}
    return dict(answer.parsed(ethtool.parse_stats).counters)


async def cage_request(session: Session, node: str, ports: Sequence[Port]) -> RemoteGrep:
    netdevs = await rdma.netdevs(session, node)
    return _cage_grep(session.program("ethtool"), tuple([netdevs[port] for port in ports]))


@lru_cache(maxsize=256)
def _cage_grep(program: str, netdevs: tuple[str, ...]) -> RemoteGrep:
    return RemoteGrep.of(program, "-S", netdevs, "_bytes_phy")


async def cage_bytes(session: Session, node: str, ports: Sequence[Port]) -> dict[Port, dict[str, int] | Obstacle]:
    """The byte counters that are taken at each port's cage; none where the driver keeps none."""
    request = await cage_request(session, node, ports)
    answer = await session.ask(node, request)
    found = answer.parsed(ethtool.parse_grepped_stats)
    complaint = last_lines(answer.output.stderr.replace("no stats available\n", ""))
    netdevs = await rdma.netdevs(session, node)
    return {port: found.get(netdevs[port]) or (answer.unreadable(complaint) if complaint else {}) for port in ports}


async def _eeprom(session: Session, port: Port) -> Answer:
    netdev = next(iter(await pci.physical_netdevs(session, port)), None) or await rdma.netdev(session, port)
    return await session.run(port.node, "ethtool", "-m", netdev, sudo=True)


async def transceiver(session: Session, port: Port) -> ethtool.EthtoolTransceiver:
    answer = await _eeprom(session, port)
    found = answer.parsed(ethtool.parse_transceiver)
    if found.error:
        raise answer.unreadable(found.error)
    return found


async def cable_facts(session: Session, port: Port) -> dict[str, str]:
    """What the cable says of itself. Nothing is judged on this, so a port that will not tell gives nothing."""
    answer = await _eeprom(session, port)
    try:
        cable = ethtool.parse_transceiver(answer.output.stdout)
    except NotThisTool:
        return {}
    return identity.cable(cable.vendor, cable.part_number, cable.serial)
