"""Pings that are bound to one port. An unbound ping passes on crossed rails, as Linux answers ARP on any port."""

import asyncio
from dataclasses import replace

from orchestrator.probes import network, rdma
from orchestrator.probes.nodes import Session
from orchestrator.topology import ip
from orchestrator.topology.model import Port
from orchestrator.transport.requests import Command
from parsers import ping

_ICMP_BYTES = 8
SMALL_BYTES = 84
# The shortest that every version of ping allows without root.
INTERVAL_S = 0.2
_SIZES_AT_ONCE = 9


async def send(session: Session, source: Port, target: ip.Address, packet_bytes: int, count: int) -> ping.Ping:
    """Send `count` IP packets of this size, which may not be fragmented."""
    data_bytes = packet_bytes - ip.HEADER_BYTES[target.version] - _ICMP_BYTES
    argv = (
        *("ping", "-n", "-I", await network.rail_netdev(session, source), "-M", "do"),
        *("-s", str(data_bytes), "-c", str(count), "-i", str(INTERVAL_S), "-W", "1", str(target)),
    )
    answer = await session.ask(source.node, Command(argv, deadline_s=count * INTERVAL_S + 15), together=True)
    log = answer.parsed(ping.parse, answer.ran().combined)
    if target.version == 6 and log.unreachable and log.transmitted is None:
        # With no route, IPv4 looks for the target on the link and loses every packet. IPv6 sends none.
        return replace(log, transmitted=count, received=0)
    if log.transmitted != count or log.received is None:
        raise answer.unreadable(log.error or f"it did not send {count} packets")
    return log


async def passes(session: Session, source: Port, target: ip.Address, packet_bytes: int = SMALL_BYTES) -> bool:
    return bool((await send(session, source, target, packet_bytes, count=2)).received)


async def largest_packet(session: Session, source: Port, target: ip.Address, failing_bytes: int) -> int | None:
    """The largest IP packet that gets through, or None if even a small one is lost."""
    if not await passes(session, source, target):
        return None
    good, bad = SMALL_BYTES, failing_bytes
    while bad - good > 1:
        # Each lost ping costs a second, so several sizes go at once.
        stride = -(-(bad - good) // (_SIZES_AT_ONCE + 1))
        sizes = range(good + stride, bad, stride)
        arrived = await asyncio.gather(*(passes(session, source, target, size) for size in sizes))
        good = max((size for size, ok in zip(sizes, arrived, strict=True) if ok), default=good)
        bad = min((size for size in sizes if size > good), default=bad)
    return good


async def far_ends(session: Session, port: Port) -> dict[str, str | None]:
    """Whoever answers a link-local multicast on this port: their IPv6 addresses, with the MAC where it is known.

    This needs no IPv4 address and no root. Only those who answer now count, since the neighbour table can still
    hold what was at the far end before a cable was moved.
    """
    netdev = await rdma.netdev(session, port)
    # A switch may drop what is untagged, or put it in one VLAN for all rails. A crossed cable shows only untagged.
    if session.fabric.vlan(port) and session.fabric.topology.leaf(port):
        tagged = await network.find_rail_interface(session, port)
        netdev = tagged.name if tagged else netdev
    # Asking twice keeps ping listening for a second after the first answer, so that it hears everyone.
    command = Command(("ping", "-6", "-n", "-L", "-c", "2", "-w", "3", f"ff02::1%{netdev}"))
    answer = (await session.ask(port.node, command, together=True)).ran()
    if not answer.output.stdout.strip():
        return {}
    responders = answer.parsed(ping.parse, answer.combined).responders
    macs = await network.neighbours(session, port.node, netdev)
    return {address: macs.get(address) for address in responders}
