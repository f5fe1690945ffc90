"""Looks at nodes, read-only, to find what their inventory should say."""

import asyncio
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import IPv4Network

from orchestrator.probes import ethtool, gpus, host, infiniband, login, network, rdma
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.infiniband import Status
from orchestrator.probes.nodes import Nodes, Session
from orchestrator.spec.fabric import Fabric, Infiniband, Node, Port
from orchestrator.spec.slurm import by_number
from orchestrator.spec.values import Device
from orchestrator.transport.base import Transport


@dataclass(frozen=True)
class SeenPort:
    device: str
    """With its port number after a colon, where that is not 1."""
    subnet: IPv4Network | None
    speed_gbps: float | None
    """None without a link."""
    infiniband: Infiniband | None = None
    """None on Ethernet."""
    mtu: int | None = None
    pci_address: str | None = None
    board: str | None = None
    """The kind of card, by its PSID."""

    @property
    def card(self) -> str:
        """What the functions of one card have in common."""
        return self.pci_address.rpartition(".")[0] if self.pci_address else self.device


@dataclass(frozen=True)
class SeenNode:
    node: Node
    ports: tuple[SeenPort, ...]
    """Its RDMA ports in order of name, but for any that carries the login."""
    gpus: Counter[str]
    networks: tuple[IPv4Network, ...]


async def survey(fabric: Fabric, transport: Transport) -> list[SeenNode | Obstacle]:
    nodes = Nodes(fabric, transport, keep=lambda _: None)
    try:
        found = await asyncio.gather(*(attempt(_listed(nodes.session(), node)) for node in fabric.nodes))
        # The probes look for a node's ports in the fabric, and for IPoIB in its partition.
        known = [each for each in found if not isinstance(each, Obstacle)]
        partitions = Counter(wanted for each in known for wanted in each.infiniband.values())
        usual = partitions.most_common(1)[0][0] if partitions else None
        nodes.fabric = Fabric(
            **fabric.model_dump(exclude={"nodes", "infiniband"}),
            nodes=tuple(each.node for each in known),
            infiniband=usual,
        )
        seen = await asyncio.gather(*(attempt(_node(nodes.session(), each)) for each in known))
        return [*(each for each in found if isinstance(each, Obstacle)), *seen]
    finally:
        await nodes.close()


@dataclass(frozen=True)
class _Listed:
    node: Node
    statuses: Mapping[tuple[str, int], Status]
    infiniband: Mapping[Port, Infiniband]


async def _listed(session: Session, node: Node) -> _Listed:
    statuses = await infiniband.statuses(session, node.name)
    keys = sorted(statuses, key=lambda key: (len(key[0]), by_number(key[0]), key[1]))
    ports = [Port(node=node.name, rail=index, device=name, number=number) for index, (name, number) in enumerate(keys)]
    native = [port for port in ports if statuses[port.device, port.number].layer == "InfiniBand"]
    pkeys = await host.read(session, node.name, f"{rdma.DEVICES}/*/ports/*/pkeys/?") if native else {}
    wanted = {port: _infiniband(port, statuses[port.device, port.number], pkeys) for port in native}
    return _Listed(node.model_copy(update={"ports": tuple(ports)}), statuses, wanted)


def _infiniband(port: Port, status: Status, pkeys: Mapping[str, str]) -> Infiniband:
    """Its width, and the first partition of which it is a full member."""
    usual = Infiniband()
    table = (pkeys.get(f"{rdma.port_dir(port)}/pkeys/{slot}", "") for slot in range(10))
    full = (int(key, 16) - rdma.FULL_MEMBER for key in table if re.fullmatch("0x[89a-f][0-9a-f]{3}", key))
    pkey = next(filter(None, full), usual.pkey)
    return Infiniband(width=status.width if status.width and status.physical == "LinkUp" else usual.width, pkey=pkey)


async def _node(session: Session, listed: _Listed) -> SeenNode:
    node = listed.node
    interfaces, seen, found = await asyncio.gather(
        network.interfaces(session, node.name),
        asyncio.gather(*(_port(session, port, listed) for port in node.ports)),
        attempt(gpus.listed(session, node.name)),
    )
    if isinstance(found, Obstacle) and found.problem.cause != "tool-missing":
        raise found
    return SeenNode(
        node,
        tuple(filter(None, seen)),
        Counter(() if isinstance(found, Obstacle) else (gpu.name for gpu in found)),
        tuple(address.network for entry in interfaces.values() for address in network.ipv4(entry)),
    )


async def _port(session: Session, port: Port, listed: _Listed) -> SeenPort | None:
    board = f"{rdma.DEVICES}/{port.device}/board_id"
    entries, in_use, addresses, boards = await asyncio.gather(
        network.rail_interfaces(session, port.node),
        login.carrying_ssh(session, port.node),
        rdma.pci_addresses(session, port.node),
        host.read(session, port.node, f"{rdma.DEVICES}/*/board_id"),
    )
    entry, status = entries.get(port), listed.statuses[port.device, port.number]
    if entry and entry.name in in_use:
        return None
    speed_gbps = None
    if port in listed.infiniband:
        speed_gbps = status.rate_gbps if status.physical == "LinkUp" else None
    elif entry and entry.carrier and not isinstance(link := await attempt(ethtool.link(session, port)), Obstacle):
        speed_gbps = link.speed_mbps / 1000 if link.speed_mbps else None
    held = network.ipv4(entry) if entry else []
    return SeenPort(
        str(Device(port.device, port.number)),
        next((address.network for address in held if not address.is_link_local), None),
        speed_gbps,
        listed.infiniband.get(port),
        entry.mtu if entry else None,
        addresses.get(port.device),
        boards.get(board),
    )
