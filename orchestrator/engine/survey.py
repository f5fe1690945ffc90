"""Looks at nodes, read-only, to find what their inventory should say."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network

from orchestrator.probes import ethtool, gpus, network, rdma
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Nodes, Session
from orchestrator.spec.fabric import Fabric, Node, Port
from orchestrator.transport.base import Transport


@dataclass(frozen=True)
class SeenPort:
    device: str
    """With its port number after a colon, where that is not 1."""
    subnet: IPv4Network | None
    speed_gbps: float | None
    """None without a link."""


@dataclass(frozen=True)
class SeenNode:
    node: Node
    ports: tuple[SeenPort, ...]
    """Its Ethernet RDMA ports, but for any that carries the login."""
    gpus: Counter[str]
    networks: tuple[IPv4Network, ...]


async def survey(fabric: Fabric, transport: Transport) -> list[SeenNode | Obstacle]:
    nodes = Nodes(fabric, transport, keep=lambda _: None)
    try:
        return await asyncio.gather(*(attempt(_node(nodes.session(), node)) for node in fabric.nodes))
    finally:
        await nodes.close()


async def _node(session: Session, node: Node) -> SeenNode:
    layers, interfaces = await asyncio.gather(
        rdma.link_layers(session, node.name), network.interfaces(session, node.name)
    )
    # By length first, so that mlx5_10 comes after mlx5_2.
    found = sorted((key for key, layer in layers.items() if layer == "Ethernet"), key=lambda key: (len(key[0]), key))
    ports = [Port(node=node.name, rail=index, device=name, number=number) for index, (name, number) in enumerate(found)]
    seen = await asyncio.gather(*(_port(session, port) for port in ports))
    listed = await attempt(gpus.listed(session, node.name))
    if isinstance(listed, Obstacle) and listed.problem.cause != "tool-missing":
        raise listed
    return SeenNode(
        node,
        tuple(filter(None, seen)),
        Counter(() if isinstance(listed, Obstacle) else (gpu.name for gpu in listed)),
        tuple(address.network for entry in interfaces.values() for address in network.ipv4(entry)),
    )


async def _port(session: Session, port: Port) -> SeenPort | None:
    entry = await network.interface(session, port)
    if entry.name in await network.carrying_ssh(session, port.node):
        return None
    link = await attempt(ethtool.link(session, port))
    speed_mbps = link.speed_mbps if entry.carrier and not isinstance(link, Obstacle) else None
    return SeenPort(
        port.device if port.number == 1 else f"{port.device}:{port.number}",
        next((address.network for address in network.ipv4(entry) if not address.is_link_local), None),
        speed_mbps / 1000 if speed_mbps else None,
    )


def matching_platform(platforms: Sequence[Fabric], seen: Sequence[SeenNode]) -> Fabric | None:
    """The platform whose GPUs and number of rails every node has."""

    def fits(platform: Fabric, node: SeenNode) -> bool:
        model = (platform.gpus.model or "").lower()
        count = sum(number for name, number in node.gpus.items() if model in name.lower())
        return bool(model) and count == platform.gpus.count and len(node.ports) == len(platform.subnets)

    return next((platform for platform in platforms if all(fits(platform, node) for node in seen)), None)
