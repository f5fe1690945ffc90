"""Changes that the node undoes by itself, whatever becomes of railcheck, such as a port taken down for a drill."""

import asyncio
import math
import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from orchestrator.probes import network, rdma
from orchestrator.probes.answers import Obstacle
from orchestrator.probes.nodes import Session
from orchestrator.record import causes
from orchestrator.record.causes import Cause
from orchestrator.record.results import fault
from orchestrator.record.run import Change
from orchestrator.topology.model import Port
from orchestrator.transport.base import cancel_and_wait
from orchestrator.transport.requests import Command
from parsers.iproute import TableRoute, parse_neighbours, parse_table

Argv = Sequence[str]

UNDO_TRIES = 30
"""A second apart. A route may have to wait for its link, and a directory for its last file to be closed."""
_HELD, _REFUSED = "held", "refused: "
# Its arguments are the seconds to hold for, the change, and the commands that undo it.
# The inner shell leaves the session and its mark behind, so the watchdog does not stop it. It reads from `sleep`,
# which the watchdog does stop: the end of that pipe is its cue. Being one process, it cannot undo before it has done.
_SCRIPT = f"""seconds=$1; shift
sleep "$seconds" | RAILCHECK_SESSION= setsid sh -c 'trap "" HUP INT PIPE TERM
said=$(eval "$1" 2>&1) || {{ printf "{_REFUSED}%s\\n" "$said"; exit; }}
echo {_HELD}; exec >/dev/null 2>&1; shift; cat; tries={UNDO_TRIES}
for undo; do until eval "$undo" || [ $((tries -= 1)) -le 0 ]; do sleep 1; done; done' "$0" "$@"
"""


def self_undoing(change: Argv, undo: Sequence[Argv], longest_s: float, *, sudo: bool) -> Command:
    seconds = math.ceil(longest_s)
    argv = ("sh", "-c", _SCRIPT, "railcheck-hold", str(seconds), *map(shlex.join, (change, *undo)))
    return Command(argv, deadline_s=seconds + UNDO_TRIES, sudo=sudo)


@asynccontextmanager
async def applied(session: Session, node: str, hold: Command, part: str, action: str) -> AsyncIterator[None]:
    """Enter once the change is made. Leaving sets off its undoing, and does not wait for that to end.

    `action` says what is done to `part`, as in "take eth1 down".
    """
    said: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    def hear(line: str) -> None:
        if not said.done() and line.startswith((_HELD, _REFUSED)):
            said.set_result(line.strip())

    running = asyncio.create_task(session.nodes.run(node, [hold], on_line=hear))
    try:
        either: list[asyncio.Future[object]] = [said, running]  # type: ignore[list-item]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not said.done():
            (answer,) = running.result()
            raise _failed(part, f"railcheck could not {action} on {node}: {session.cite(answer).ran().error_text}.")
        if said.result() != _HELD:
            raise _failed(part, f"railcheck could not {action} on {node}: {said.result().removeprefix(_REFUSED)}.")
        yield
        if running.done() and not running.cancelled():
            session.cite(running.result()[0])
            raise _failed(part, f"railcheck did {action} on {node}, but the node undid that before the test was over.")
    finally:
        await cancel_and_wait(running)


def _failed(part: str, summary: str) -> Obstacle:
    remedy = "Put that right, and run again. Nothing has to be undone."
    return Obstacle(fault(causes.CHANGE_FAILED, (part,), summary, remedy, "error"))


# The kernel and routing daemons put their own back, and whether they do is part of the test.
_BY_HAND = ("boot", "static")


@dataclass(frozen=True)
class PortSetup:
    """What a port has before it is switched off, and should have afterwards.

    Linux forgets an interface's routes, ARP entries and IPv6 addresses when it is switched off. A pulled cable would
    not cost it those.
    """

    port: Port
    netdev: str
    holder: str
    """Of all that follows: `netdev`, or its VLAN, which goes off and on with it."""
    addresses: tuple[str, ...]
    static_ipv6: tuple[str, ...]
    routes: tuple[tuple[str, TableRoute], ...]
    """Each with its family's flag. The kernel's own follow from the addresses, and are left out."""
    neighbours: tuple[tuple[str, str], ...]
    """Its permanent entries: an IP address and its MAC address."""

    @property
    def change(self) -> Change:
        summary = f"take {self.netdev} down for a drill"
        return Change(port=self.port, netdev=self.netdev, setting="state", before="up", after="down", summary=summary)

    def lacking_in(self, now: "PortSetup") -> list[str]:
        routes = {(family, route.words) for family, route in now.routes}
        return [
            *(f"the address {address}" for address in self.addresses if address not in now.addresses),
            *(f"the route {' '.join(r.words)}" for family, r in self.routes if (family, r.words) not in routes),
            *(f"the ARP entry of {entry[0]}" for entry in self.neighbours if entry not in now.neighbours),
        ]


async def read_setup(session: Session, port: Port) -> PortSetup:
    parent, netdev = await rdma.netdev(session, port), await network.rail_netdev(session, port)

    async def routes(family: str) -> list[tuple[str, TableRoute]]:
        answer = await session.run(port.node, "ip", "-j", family, "route", "show", "table", "all", "dev", netdev)
        return [(family, route) for route in answer.parsed(parse_table) if route.protocol != "kernel"]

    entry, ipv4, ipv6, no_link_local, static = await asyncio.gather(
        network.rail_interface(session, port),
        routes("-4"),
        routes("-6"),
        network.makes_no_link_local(session, port.node, netdev),
        session.run(port.node, "ip", "-j", "neigh", "show", "dev", netdev, "nud", "permanent"),
    )
    neighbours = tuple((each.address, each.mac) for each in static.parsed(parse_neighbours) if each.mac)
    # An IPv6 address that was leased or made up may come back as another.
    kept = [a for a in entry.addresses if a.family == 4 or (not a.dynamic and (a.scope != "link" or no_link_local))]
    static_ipv6 = tuple(address.cidr for address in kept if address.family == 6)
    addresses = tuple(address.cidr for address in kept)
    return PortSetup(port, parent, netdev, addresses, static_ipv6, (*ipv4, *ipv6), neighbours)


async def refuse_login_port(session: Session, port: Port) -> None:
    """Raises an obstacle if this login would go with the port's link."""
    if not session.fabric.infiniband:
        await rdma.netdev(session, port)  # An Ethernet port whose interface is unknown may be the one.
    netdev = (await rdma.netdevs(session, port.node)).get(port)
    if netdev in await network.carrying_ssh(session, port.node):
        summary = f"railcheck does not drill {port}: {netdev} carries this SSH login."
        raise _refusal(causes.CARRIES_SSH, port, summary, "Log in over a network of its own, or drill another `port`.")


async def restorable(session: Session, port: Port) -> PortSetup:
    """The port's setup, provided that switching it off would lose nothing for good."""
    setup, everything = await asyncio.gather(read_setup(session, port), network.interfaces(session, port.node))
    # A port stays in its VRF while it is off.
    master = None if everything[setup.netdev].vrf else everything[setup.netdev].master
    others = [
        name for name, entry in everything.items() if entry.parent in (setup.netdev, setup.holder) or name == master
    ]
    # Only one interface's settings are put back.
    others = [name for name in others if name != setup.holder or network.cidrs(everything[setup.netdev])]
    odd = [route for _, route in setup.routes if route.protocol in _BY_HAND and route.unsaid]
    if others or odd:
        why = f"{others[0]} depends on it" if others else f"its route {odd[0].words[0]} has `{odd[0].unsaid[0]}`"
        summary = f"railcheck does not switch {port} off: {why}, which railcheck could not put back as it is."
        raise _refusal(
            causes.DRILL_REFUSED, port, summary, "Drill another `port`, or pull its cable with `by_hand: true`."
        )
    return setup


def port_down_command(session: Session, setup: PortSetup, longest_s: float) -> Command:
    ip, device, link = session.program("ip"), ("dev", setup.holder), ("link", "set", "dev", setup.netdev)
    # A gateway has to be reachable before a route can name it.
    routes = sorted((each for each in setup.routes if each[1].protocol in _BY_HAND), key=lambda e: "via" in e[1].words)
    undo = [
        (ip, *link, "up"),
        *((ip, "-6", "addr", "replace", address, *device) for address in setup.static_ipv6),
        *((ip, family, "route", "replace", *route.words, *device) for family, route in routes),
        *((ip, "neigh", "replace", to, "lladdr", mac, *device, "nud", "permanent") for to, mac in setup.neighbours),
    ]
    return self_undoing((ip, *link, "down"), undo, longest_s, sudo=True)


def _refusal(cause: Cause, port: Port, summary: str, remedy: str) -> Obstacle:
    return Obstacle(fault(cause, (port.name,), summary, remedy, "error", blocks=()))
