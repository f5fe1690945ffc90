"""The network that this SSH login came in by."""

import asyncio
from ipaddress import IPv4Address, IPv4Network, ip_address

from orchestrator.probes import host, network
from orchestrator.probes.nodes import Session


async def _login(session: Session, node: str) -> tuple[str, str]:
    """The addresses of this login's client and server."""

    async def learn() -> tuple[str, str]:
        answer = await session.run(node, "printenv", "SSH_CONNECTION")
        words = [word.partition("%")[0] for word in answer.text().split()]
        if len(words) != 4:
            raise answer.unreadable("SSH_CONNECTION does not say which interface carries this login")
        return words[0], words[2]

    return await session.once(node, "login", learn)


async def diverts_ssh(session: Session, node: str, subnet: IPv4Network) -> bool:
    """Whether a new route to this subnet could take the login's packets, or those for its gateway."""
    (client, _), names, found = await asyncio.gather(
        _login(session, node), carrying_ssh(session, node), network.interfaces(session, node)
    )
    own = [address.network for name in names & found.keys() for address in network.ipv4(found[name])]
    return ip_address(client) in subnet or any(map(subnet.overlaps, own))


async def carrying_ssh(session: Session, node: str) -> frozenset[str]:
    """The interfaces that this login depends on, with those under them where it is a bond, bridge or VLAN."""

    async def learn() -> frozenset[str]:
        (client, server), found = await asyncio.gather(_login(session, node), network.interfaces(session, node))
        names = {name for name, entry in found.items() if any(a.cidr.startswith(f"{server}/") for a in entry.addresses)}
        if not server.startswith("fe80") and (way_back := await network.route_netdev(session, node, client, server)):
            names.add(way_back)
        while (
            under := {
                name
                for name, entry in found.items()
                if entry.master in names or any(found[upper].parent == name for upper in names & found.keys())
            }
            - names
        ):
            names |= under
        return frozenset(names)

    return await session.once(node, "carrying-ssh", learn)


async def address(session: Session, node: str) -> IPv4Address:
    """An address by which the other nodes can reach this one without the rails."""

    async def learn() -> IPv4Address:
        (_, server), found = await asyncio.gather(_login(session, node), network.interfaces(session, node))
        # The login's own, unless that came by IPv6 or through a tunnel to loopback.
        held = [own.ip for entry in found.values() if entry.carrier for own in network.ipv4(entry)]
        usable = [own for own in held if not (own.is_loopback or own.is_link_local)]
        if not usable:
            raise host.unreadable(node, "An IPv4 address")
        return next((own for own in usable if str(own) == server), usable[0])

    return await session.once(node, "management address", learn)
