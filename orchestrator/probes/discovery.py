"""What is at the far end of a port's cable, as it describes itself: by LLDP, or to a directed InfiniBand query."""

import asyncio
import re
from dataclasses import dataclass

from orchestrator.probes import pci, rdma
from orchestrator.probes.answers import Answer, Obstacle, last_lines
from orchestrator.probes.nodes import RunState, Session, cached
from orchestrator.record import causes
from orchestrator.topology.model import Port
from orchestrator.transport.requests import Output, Resolve
from parsers import infiniband, lldpctl, subnet
from parsers.text import NotThisTool

_LLDPCTL = ("lldpctl", "-f", "keyvalue")
_SOCKETS = ("/run/lldpd.socket", "/run/lldpd/lldpd.socket")
_RUN_LLDPD = "Install and start lldpd on the nodes."
_PORT_NAME = re.compile(
    r"(?:swp|port|[a-z]*eth[a-z]*|[a-z0-9]*gig?e?|[a-z]{2}-) ?[0-9]+(?:[/:.s][0-9]+)*", re.IGNORECASE
)


@dataclass(frozen=True)
class Neighbour:
    chassis: str
    """What tells one switch from another: its chassis id, or its GUID."""
    name: str | None = None
    port: str | None = None
    description: str | None = None
    """LLDP's system description, which usually holds the software version."""
    vlan: str | None = None
    port_guid: str | None = None
    """Of an InfiniBand adapter, where the cable leads to one instead of a switch."""

    @property
    def switch(self) -> str:
        return self.name or self.chassis


@dataclass(frozen=True)
class Unseen:
    why: str
    remedy: str


NOT_ANNOUNCED = Unseen(
    "no switch announces itself there by LLDP",
    "Turn LLDP on at the switch and off in the NIC's firmware, and give a new link 30 s to be announced.",
)


async def neighbour(session: Session, port: Port) -> Neighbour | Unseen:
    if session.fabric.infiniband:
        return await _smp_neighbour(session, port)
    netdev, heard = await asyncio.gather(rdma.netdev(session, port), _lldp(session, port.node))
    if isinstance(heard, Unseen):
        return heard
    if heard and netdev not in heard:  # A virtual function's LLDP frames stop at its physical one.
        netdev = next((each for each in await pci.physical_netdevs(session, port) if each in heard), netdev)
    # A switch that does not speak LLDP may pass on what other nodes send.
    nodes = await _host_names(session)
    found = [each for each in heard.get(netdev, ()) if (each.name or "").partition(".")[0].lower() not in nodes]
    if len({each.chassis for each in found}) > 1:
        names = ", ".join(each.switch for each in found[:3])
        return Unseen(f"it hears LLDP from several devices ({names})", "If a cable was just moved, wait two minutes.")
    return found[0] if found else NOT_ANNOUNCED


@cached
async def _host_names(session: Session) -> frozenset[str]:
    fabric = session.fabric
    return frozenset(name.partition(".")[0].lower() for node in fabric.nodes for name in (node.name, node.host))


_PARSED = RunState(dict[str, tuple[Output, dict[str, list[Neighbour]] | Unseen]])


async def _lldp(session: Session, node: str) -> dict[str, list[Neighbour]] | Unseen:
    """By interface. A node's ports share one request and one parse."""
    answer = await session.run(node, *_LLDPCTL)
    # Debian lets only root and the group adm run it. Root is asked for only where there is a daemon to ask.
    if not answer.output.ok and (await session.ask(node, Resolve(_SOCKETS))).output.stdout.strip():
        answer = await session.run(node, *_LLDPCTL, sudo=True)
    parsed = _PARSED.of(session.nodes)
    if node not in parsed or parsed[node][0] is not answer.output:
        parsed[node] = answer.output, _lldp_neighbours(answer)
    return parsed[node][1]


def _lldp_neighbours(answer: Answer) -> dict[str, list[Neighbour]] | Unseen:
    if unseen := _failure(answer, _RUN_LLDPD):
        return unseen
    heard: dict[str, list[Neighbour]] = {}
    try:
        log = lldpctl.parse(answer.output.stdout) if answer.output.stdout.strip() else lldpctl.LldpNeighbours((), None)
    except NotThisTool as error:
        log = lldpctl.LldpNeighbours((), str(error))
    if log.error:
        return _unreadable(answer, log.error)
    for each in log.neighbours:
        found = Neighbour(each.chassis_id, each.system_name, _port_name(each), each.description, each.vlan)
        heard.setdefault(each.interface, []).append(found)
    return heard


def _port_name(each: lldpctl.LldpNeighbour) -> str | None:
    """Where the id is a MAC or an SNMP index, the name is in the description, unless that holds a note."""
    port_id = each.port_id or ""
    if each.port_id_type != "mac" and not port_id.isdecimal():
        return each.port_id
    if _PORT_NAME.fullmatch(each.port_description or ""):
        return each.port_description
    is_number = port_id.isdecimal() and len(port_id) <= 2 and each.port_description in (None, port_id)
    return port_id if is_number else None


def _failure(answer: Answer, remedy: str) -> Unseen | None:
    try:
        answer.ran()
    except Obstacle as obstacle:
        problem = obstacle.problem
        return Unseen(problem.summary.rstrip("."), remedy if problem.cause == causes.TOOL_MISSING else problem.next)
    said = last_lines(answer.output.stderr).rpartition("] ")[2] or answer.error_text
    return None if answer.output.ok else Unseen(f'{answer.tool} says "{said}"', remedy)


def _unreadable(answer: Answer, why: str) -> Unseen:
    problem = answer.unreadable(why).problem
    return Unseen(problem.summary.rstrip("."), problem.next)


async def _smp_neighbour(session: Session, port: Port) -> Neighbour | Unseen:
    """One hop by directed route needs no subnet manager, and does not sweep the fabric as ibnetdiscover does."""
    route = f"0,{port.number}"
    info, text = await asyncio.gather(*(_smp(session, port, query, route) for query in ("nodeinfo", "nodedesc")))
    if isinstance(info, Unseen):
        return info
    said = "" if isinstance(text, Unseen) else text.description or ""
    adapter = None if info.node_type == "Switch" else info.port_guid
    return Neighbour(info.guid or "", subnet.switch_name(said), str(info.local_port), port_guid=adapter)


async def own_guid(session: Session, port: Port) -> str | None:
    info = await _smp(session, port, "nodeinfo", "0")
    return None if isinstance(info, Unseen) else info.port_guid


async def _smp(session: Session, port: Port, query: str, route: str) -> infiniband.SmpNode | Unseen:
    argv = ("smpquery", "-C", port.device, "-P", str(port.number), "-D", query, route)
    answer = await session.run(port.node, *argv, sudo=True)
    remedy = "It takes smpquery, from infiniband-diags, and a subnet whose M_Key lets nodes ask."
    if unseen := _failure(answer, remedy):
        return unseen
    try:
        found = infiniband.parse_smpquery(answer.output.stdout)
    except NotThisTool as error:
        return _unreadable(answer, str(error))
    return _unreadable(answer, found.error) if found.error else found
