"""InfiniBand switches, read in band from a node. Nothing here sets anything, or clears a counter."""

import asyncio
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from orchestrator.lists import grouped
from orchestrator.probes import host, rdma
from orchestrator.probes.answers import Answer, Obstacle, attempt
from orchestrator.probes.nodes import Session
from orchestrator.record import causes
from orchestrator.record.results import fault
from orchestrator.topology.model import Port
from orchestrator.transport.requests import Command
from parsers import subnet
from parsers.subnet import Socket
from parsers.switch import PortCounters, Switch

TOOLS = ("iblinkinfo", "sminfo", "ibqueryerrors")
_DEADLINE_S = 120
_NODES_TRIED, _TRIES_PER_LEAF = 3, 2
# One switch's data counters take about 22 kB, and one answer may have 8 MiB.
_SWITCHES_AT_ONCE = 256
# Without --skip-sl it asks for a path to every port first, and checks nothing if that times out. A site's thresholds
# would hide small counts.
_COUNTERS = ("ibqueryerrors", "--switch", "--skip-sl", "--threshold-file", "/dev/null")
_GID = re.compile(r"(?:[0-9a-f]{4}:){7}[0-9a-f]{4}")

Counters = dict[tuple[str, int], PortCounters]


@dataclass(frozen=True)
class Subnets:
    switches: tuple[Switch, ...]
    """All that are on these subnets, whether the design has them or not."""
    adapters: Mapping[str, Port]
    """By port GUID, which is the `id` of a switch port's neighbour."""
    obstacles: tuple[Obstacle, ...]
    """Why some switches, speeds or counters are missing."""


async def read(session: Session, ports: Sequence[Port], *, counters: bool = True) -> Subnets:
    """Each subnet that these ports are on is swept from one of them. Rails and planes may be subnets of their own."""
    by_node = grouped((port.node, port) for port in ports)
    looks = await asyncio.gather(*(attempt(_own(session, node, own)) for node, own in by_node.items()))
    own = {port: each for look in looks if not isinstance(look, Obstacle) for port, each in look.items()}
    sockets, found, obstacles = list[Socket](), Counters(), list[Obstacle]()
    seen, failed, spent, tries = set[str](), dict[str, Obstacle](), set[str](), Counter[object]()
    # A port that no manager has activated can follow directed routes, but not read counters.
    for port, (guid, status) in sorted(own.items(), key=lambda item: item[1][1].state != "ACTIVE"):
        leaf = session.fabric.topology.leaf(port)
        if guid in seen or not status.linked or port.node in spent or tries[leaf] >= _TRIES_PER_LEAF:
            continue
        sweep = await attempt(_sweep(session, port, guid, status, counters=counters))
        if isinstance(sweep, Obstacle):
            failed[guid] = sweep
            spent.add(port.node)
            if len(spent) == _NODES_TRIED:
                break
        elif sweep is None:
            failed[guid] = _silent(port)
            tries[leaf] += 1
        else:
            sockets += (each for each in sweep.sockets if each.guid not in seen)
            found, obstacles = found | sweep.counters, obstacles + sweep.obstacles
            seen |= {each.guid for each in sweep.sockets}
    if any(guid not in seen and status.linked for guid, status in own.values()):
        obstacles += [each for guid, each in failed.items() if guid not in seen][:1] or list(failed.values())[:1]
    if not (sockets or obstacles):
        obstacles.append(next((look for look in looks if isinstance(look, Obstacle)), _no_way_in(ports)))
    return Subnets(subnet.switches(sockets, found), {guid: port for port, (guid, _) in own.items()}, tuple(obstacles))


class _Sweep(NamedTuple):
    sockets: Sequence[Socket]
    counters: Counters
    obstacles: list[Obstacle]


class _Disagreeing(Obstacle):
    """Two tools saw different switches, so neither is believed."""


async def _sweep(session: Session, port: Port, guid: str, status: rdma.PortStatus, *, counters: bool) -> _Sweep | None:
    """None where the far end of its cable does not answer."""
    sockets = await _links(session, port)
    if not (own := next((each for each in sockets if each.guid == guid and each.far), None)):
        return None
    obstacles = list(filter(None, [_doubt_of_speeds(port, status, own)]))
    if obstacles:
        sockets = [replace(each, lanes=None, speed_gbps=None) for each in sockets]
    counts = await attempt(_counters(session, port, own, sockets)) if counters else {}
    if isinstance(counts, _Disagreeing):
        raise counts
    if isinstance(counts, Obstacle):
        # There may be no manager, and then it is no link's fault that it was not activated.
        return _Sweep([replace(each, up=each.up or bool(each.far)) for each in sockets], {}, [*obstacles, counts])
    return _Sweep(sockets, counts, obstacles)


async def _own(session: Session, node: str, ports: Sequence[Port]) -> dict[Port, tuple[str, rdma.PortStatus]]:
    """A port's first GID ends in its GUID."""
    files, statuses = await asyncio.gather(
        host.read(session, node, f"{rdma.DEVICES}/*/ports/*/gids/0"), rdma.port_statuses(session, node)
    )
    return {
        port: (gid.replace(":", "")[16:], status)
        for port in ports
        if _GID.fullmatch(gid := files.get(f"{rdma.port_dir(port)}/gids/0", ""))
        and (status := statuses.get((port.device, port.number)))
    }


async def _ask(session: Session, port: Port, tool: str, *options: str) -> Answer:
    argv = (session.program(tool), "-C", port.device, "-P", str(port.number), *options)
    return (await session.ask(port.node, Command(argv, _DEADLINE_S, sudo=True))).ran()


async def _links(session: Session, port: Port) -> Sequence[Socket]:
    """Unlike ibnetdiscover, this tells a link that is down from one that is not active, or whose far end is silent."""
    answer = await _ask(session, port, "iblinkinfo", "-l")
    found = answer.parsed(subnet.parse_links)
    if found.error:
        raise answer.unreadable(found.error)
    return found.sockets


async def _counters(session: Session, port: Port, own: Socket, sockets: Sequence[Socket]) -> Counters:
    answer = await _ask(session, port, "sminfo")
    if not answer.parsed(subnet.parse_sminfo, answer.combined):
        summary = f"No subnet manager answers {port}, so nothing routes its subnet, and the counters were not read."
        remedy = "Start opensm, UFM or the switch's own manager. `sudo sminfo` on a node shows when there is one."
        raise Obstacle(fault(causes.IB_SM_OR_PKEY, (port.name,), summary, remedy, "error"))
    by_switch = grouped((each.guid, each) for each in sockets if each.is_switch)

    async def counts(switches: int, *options: str) -> subnet.Counts:
        answer = await _ask(session, port, *_COUNTERS, *options)
        found = answer.parsed(subnet.parse_ibqueryerrors, answer.combined)
        if found.error:
            raise answer.unreadable(found.error)
        if found.nodes != switches:
            raise _Disagreeing(answer.unreadable(f"it checked {found.nodes} switches of {switches}").problem)
        return found

    if len(by_switch) <= _SWITCHES_AT_ONCE:
        errors, every = await asyncio.gather(counts(len(by_switch)), counts(len(by_switch), "--counters"))
        data = dict.fromkeys(by_switch, every)
    else:
        errors = await counts(len(by_switch))
        routes = _directed_routes(own, by_switch)
        one_by_one = await asyncio.gather(*(counts(1, "--counters", "-D", routes[guid]) for guid in by_switch))
        data = dict(zip(by_switch, one_by_one, strict=True))
    return {
        (each.guid, each.number): subnet.port_counters(each, errors, data[each.guid])
        for each in sockets
        if each.is_switch
    }


def _directed_routes(start: Socket, by_switch: Mapping[str, Sequence[Socket]]) -> dict[str, str]:
    """To each switch, the ports by which a query leaves each device on the way."""
    routes, waiting = dict[str, str](), [("0", start)]
    for route, socket in waiting:
        if socket.far and socket.far[0] not in routes:
            routes[socket.far[0]] = f"{route},{socket.number}"
            waiting += ((routes[socket.far[0]], each) for each in by_switch.get(socket.far[0], ()))
    return routes


def _doubt_of_speeds(port: Port, status: rdma.PortStatus, socket: Socket) -> Obstacle | None:
    """Tools that are older than the hardware show a speed that they do not know as a slow one."""
    if status.rate_gbps in (None, socket.speed_gbps):
        return None
    said = f"{socket.speed_gbps:g} Gb/s" if socket.speed_gbps else "no known speed"
    summary = f"iblinkinfo gives {port} {said} and its driver {status.rate_gbps:g} Gb/s, so no link's speed is known."
    remedy = f"Install an infiniband-diags on {port.node} that is as new as its driver."
    return Obstacle(fault(causes.TOOL_FAILED, (port.node,), summary, remedy, "error"))


def _silent(port: Port) -> Obstacle:
    summary = f"The switch of {port} does not answer management queries."
    remedy = "Check that the subnet's M_Key lets nodes ask, and that the port is not a virtual function."
    return Obstacle(fault(causes.TOOL_FAILED, (port.node,), summary, remedy, "error"))


def _no_way_in(ports: Sequence[Port]) -> Obstacle:
    summary = "No node has a linked InfiniBand port from which the switches could be read."
    nodes = tuple(port.node for port in ports[:1])
    return Obstacle(fault(causes.TOOL_FAILED, nodes, summary, "Mend the links, and run again.", "error"))
