"""Waiting for the links that changes have taken down or brought up."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence

from orchestrator.changes.settings import write
from orchestrator.probes import ethtool, network, ping, rdma
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Nodes, RunState, Session
from orchestrator.record.run import Change, Setting
from orchestrator.topology.model import Port
from parsers.iproute import IpInterface

TRAIN_S = 90
"""Generous, since a link that is given up too early is called faulty."""
# Spanning tree holds a switch port for 30 s after its link is up. NetworkManager puts addresses back meanwhile.
_FORWARD_S = 45
# The driver hears of a lost link from the firmware, a moment after the command that caused it has returned.
_NOTICE_S = 2
_DUPLICATE_DETECTION_S = 3
_LOOKS_A_SECOND = 8
_PEERS_TRIED = 3
# The kernel switches an interface off and on as it joins or leaves a VRF.
_RETRAINING = ("pfc", "pause", "vrf")
_BOUNCING = ("state", *_RETRAINING)
_OF_THE_INTERFACE = ("managed", "state", "mtu", "address", "vlan", "vrf")

Before = Mapping[Port, IpInterface]
_FORWARDING_BY_S = RunState(dict[str, float])


async def _uppermost(session: Session, port: Port) -> IpInterface:
    """A VLAN has the state of its link as well as the address."""
    return await network.find_rail_interface(session, port) or await network.interface(session, port)


async def snapshot(nodes: Nodes, ports: Sequence[Port]) -> Before:
    """These ports ahead of any change. One that cannot be read will not be waited for."""
    session = nodes.session()
    entries = await asyncio.gather(*(attempt(_uppermost(session, port)) for port in ports))
    return {port: entry for port, entry in zip(ports, entries, strict=True) if isinstance(entry, IpInterface)}


async def settle(nodes: Nodes, before: Before, made: Iterable[Change]) -> dict[Port, Session]:
    """Wait until the changed links carry traffic. Gives the ports that had a link and lost it, with the evidence."""
    fabric = nodes.fabric
    settings: dict[Port, set[str]] = {}
    for change in made:
        # A link needs both of its ends, so a port can be waiting for a change that was made to another.
        for end in (end for end in fabric.topology.cable(change.port) if end in before):
            settings.setdefault(end, set()).add(change.setting)
    sessions = {port: nodes.session() for port in settings if before[port].carrier or "state" in settings[port]}
    retrained = [port for port, own in settings.items() if own.intersection(_RETRAINING)]
    if retrained:
        await asyncio.sleep(_NOTICE_S)

    async def await_link(port: Port) -> bool:
        return await attempt(_await_link(sessions[port], port, before, settings[port])) is False

    late = dict(zip(sessions, await asyncio.gather(*map(await_link, sessions)), strict=True))
    usable = {port: entry for port, entry in before.items() if not late.get(port)}
    await asyncio.gather(
        *(attempt(_await_traffic(sessions[port], port, usable, settings)) for port in sessions if not late[port])
    )
    # What `revert` has just undone stays undone.
    kept = (port for port in retrained if before[port].carrier and settings[port].isdisjoint(_OF_THE_INTERFACE))
    await asyncio.gather(*(attempt(_put_back(sessions[port], port, before[port])) for port in kept if not late[port]))
    return {port: sessions[port] for port in sessions if late[port] and before[port].carrier}


async def _put_back(session: Session, port: Port, before: IpInterface) -> None:
    """When a link returns, NetworkManager applies the port's profile afresh, without what was set beside it.

    That leaves the port as it was, so there is nothing to journal. A routed port's gateway is not known.
    """
    now, address = await _uppermost(session, port), network.held_address(session, port, before)
    lost: dict[Setting, str] = {"mtu": str(before.mtu)} if now.mtu != before.mtu else {}
    if address and not (network.held_address(session, port, now) or session.fabric.routed):
        lost["address"] = str(address)
    for setting, value in lost.items():
        netdev, upper = (now.parent, now.name) if now.vlan and now.parent else (now.name, None)
        change = Change(port=port, netdev=netdev, upper=upper, setting=setting, before=None, after=value, summary="")
        await write(session, change, value)


async def _await_link(session: Session, port: Port, before: Before, settings: set[str]) -> bool | None:
    """Whether it came up; None if an end is switched off, as `revert` may leave it."""
    fabric, clock = session.fabric, asyncio.get_running_loop().time
    far = None if fabric.infiniband else fabric.topology.far_end(port)
    ends = [end for end in fabric.topology.cable(port) if end in (port, far)]
    # An end that cannot be read was on, if there was a link.
    entries = await asyncio.gather(*(network.interface(session, end) for end in ends if end in before))
    if not (all(entry.up for entry in entries) and (len(entries) == len(ends) or before[port].carrier)):
        return None
    deadline_s = clock() + TRAIN_S
    while not await _linked(session, port):
        if clock() >= deadline_s or (not before[port].carrier and await _unplugged(session, ends)):
            return False
        await asyncio.sleep(1)
    for _ in range(_DUPLICATE_DETECTION_S * _LOOKS_A_SECOND):
        if not network.detecting_duplicates(await _uppermost(session, port)):
            break
        await asyncio.sleep(1 / _LOOKS_A_SECOND)
    if settings.intersection(_BOUNCING):
        _FORWARDING_BY_S.of(session.nodes)[port.name] = clock() + _FORWARD_S
    return True


async def _linked(session: Session, port: Port) -> bool:
    if not (await network.interface(session, port)).carrier:
        return False
    status = (await rdma.port_statuses(session, port.node, brief=True)).get((port.device, port.number))
    return not status or status.state != "DOWN"


async def _unplugged(session: Session, ends: Sequence[Port]) -> bool:
    links = [await attempt(ethtool.link(session, end)) for end in ends]
    return any(not isinstance(link, Obstacle) and link.down_reason == "No cable" for link in links)


async def _await_traffic(session: Session, port: Port, usable: Before, settings: Mapping[Port, set[str]]) -> None:
    """A path that stays dead is left to the steps that test paths, which can tell why."""
    clock = asyncio.get_running_loop().time
    deadline_s = _FORWARDING_BY_S.of(session.nodes).get(port.name, 0)
    if clock() >= deadline_s or not session.fabric.addressed:
        return
    same_network = [other for other in session.fabric.topology.network(port) if other in usable]
    place = same_network.index(port)
    ends = (same_network[place:] + same_network[:place])[: 1 + _PEERS_TRIED]

    def due(end: Port) -> bool:
        """It had an address, and no change of ours took that away."""
        return bool(network.held_address(session, end, usable[end])) and "address" not in settings.get(end, ())

    while clock() < deadline_s:
        entries = await asyncio.gather(*(_uppermost(session, end) for end in ends))
        held = {
            end: network.held_address(session, end, entry)
            for end, entry in zip(ends, entries, strict=True)
            if entry.carrier
        }
        expected = [end for end, address in held.items() if address or due(end)]
        if port not in expected or len(expected) == 1:
            return
        for address in (held[end] for end in expected[1:] if held[port]):
            if address and (await ping.send(session, port, address.ip, ping.SMALL_BYTES, count=1)).received:
                return
        await asyncio.sleep(1)


def describe_lost(ends: Sequence[Port]) -> str:
    where = f"at {ends[0]}" if ends[0].node == ends[-1].node else f"between {ends[0]} and {ends[len(ends) // 2]}"
    return f"The link {where} went down for a change, and did not come back in {TRAIN_S} s."
