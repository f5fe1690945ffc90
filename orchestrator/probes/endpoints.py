"""What a benchmark has to be told of a port, on either link layer."""

from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.probes import network, rdma
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Session
from orchestrator.topology.ip import Address
from orchestrator.topology.model import Port
from orchestrator.transport.requests import Request


class Endpoint(NamedTuple):
    address: Address
    """The port's own, or the node's where the rails carry no IP."""
    gid_index: int | None = None
    """None on InfiniBand, which goes by LID."""
    pkey_index: int | None = None
    """None on Ethernet."""


def prefetch_requests(session: Session, node: str, ports: Sequence[Port]) -> list[Request]:
    """What `of_node` asks of a healthy node."""
    listing: list[Request] = [network.listing(session.fabric)] if session.fabric.addressed else []
    return listing if session.fabric.infiniband or not ports else [*listing, rdma.gid_request(session, node, ports)]


async def of_node(session: Session, node: str, ports: Sequence[Port]) -> dict[Port, Endpoint | Obstacle]:
    """These ports of one node as they are now, in two requests. What stands in the way of them all is raised."""
    fabric = session.fabric
    addresses: dict[Port, Address | Obstacle] = (
        await network.addresses(session, node, ports)
        if fabric.addressed
        else dict.fromkeys(ports, await network.management_address(session, node))
    )
    held = {port: address for port, address in addresses.items() if not isinstance(address, Obstacle)}
    found: dict[Port, Endpoint | Obstacle] = {port: why for port, why in addresses.items() if isinstance(why, Obstacle)}
    if fabric.infiniband:
        for port, index in (await rdma.pkey_indexes(session, node, list(held))).items():
            found[port] = index if isinstance(index, Obstacle) else Endpoint(held[port], pkey_index=index)
        return found
    gids = await rdma.gid_indexes(session, node, held, await network.rail_netdevs(session, node))
    for port, address in held.items():
        slot = gids.get(port)
        index = await attempt(network.gid_index(session, port, address)) if slot is None else slot
        found[port] = index if isinstance(index, Obstacle) else Endpoint(address, index)
    return found
