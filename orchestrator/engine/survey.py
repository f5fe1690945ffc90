"""Looks at nodes, read-only, to find their platform and what their inventory should say."""

import asyncio
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.engine.rails import Card, Untold, cards_of, choose, most, never_rails, rail_ports_by_node
from orchestrator.lists import grouped
from orchestrator.probes import ethtool, gpus, host, network, nics, pci, rdma
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nics import Nics, RdmaPort
from orchestrator.probes.nodes import Nodes, Session
from orchestrator.record import causes
from orchestrator.spec.fabric import Fabric, Infiniband
from orchestrator.spec.values import Device
from orchestrator.topology.ip import Subnet
from orchestrator.topology.model import Node, Port
from parsers.iproute import IpInterface


@dataclass(frozen=True)
class SeenPort:
    found: RdmaPort
    speed_gbps: float | None = None
    """None without a link."""
    infiniband: Infiniband | None = None
    """None on Ethernet."""
    interface: IpInterface | None = None
    carries_login: bool = False
    vlans: tuple[IpInterface, ...] = ()

    @property
    def device(self) -> str:
        """With its port number after a colon, where that is not 1."""
        return str(self.found.device)

    @property
    def held(self) -> list[tuple[IpInterface, Subnet]]:
        """Each subnet that it or a VLAN on it has an address in, with that interface."""
        stack = (self.interface, *self.vlans) if self.interface else ()
        return [(entry, own.network) for entry in stack for own in network.cidrs(entry) if not own.is_link_local]

    @property
    def holder(self) -> IpInterface | None:
        """The interface with its address, or else its own."""
        return next((entry for entry, _ in self.held), self.interface)

    @property
    def subnet(self) -> Subnet | None:
        return next((subnet for _, subnet in self.held), None)


@dataclass(frozen=True)
class SeenNode:
    node: Node
    nics: Nics
    ports: Mapping[Device, SeenPort]
    """Those that could be rails."""
    gpus: Counter[str]
    """By name, as nvidia-smi lists them."""
    unlisted_gpus: int = 0
    """How many more are on the PCI bus."""
    networks: tuple[Subnet, ...] = ()
    nvlink_cluster: str | None = None
    """The UUID of the NVLink domain that its GPUs have joined. Their clique is left for a run to judge."""


async def survey(nodes: Nodes) -> list[SeenNode | Obstacle]:
    """It leaves `nodes` with a fabric in which every port that could be a rail is one."""
    fabric = nodes.fabric
    found = await asyncio.gather(*(attempt(_listed(nodes.session(), node)) for node in fabric.nodes))
    # The probes look for a node's ports in the fabric, and for IPoIB in its partition.
    known = [each for each in found if not isinstance(each, Obstacle)]
    partitions = Counter(wanted for each in known for wanted in each.infiniband.values())
    usual = partitions.most_common(1)[0][0] if partitions else None
    nodes.fabric = fabric.having(nodes=tuple(each.node for each in known), infiniband=usual)
    seen = await asyncio.gather(*(attempt(_node(nodes.session(), each)) for each in known))
    return [*(each for each in found if isinstance(each, Obstacle)), *seen]


@dataclass(frozen=True)
class _Listed:
    node: Node
    nics: Nics
    ports: Mapping[Port, RdmaPort]
    infiniband: Mapping[Port, Infiniband]


async def _listed(session: Session, node: Node) -> _Listed:
    found = await nics.survey(session, node.name)
    never = never_rails(found)
    usable = enumerate(each for each in found.ports if each not in never)
    ports = {Port(node=node.name, rail=n, device=own.device.name, number=own.device.number): own for n, own in usable}
    native = {port: own for port, own in ports.items() if own.infiniband}
    pkeys = await host.read(session, node.name, f"{rdma.DEVICES}/*/ports/*/pkeys/?") if native else {}
    wanted = {port: _infiniband(port, own, pkeys) for port, own in native.items()}
    return _Listed(node.having(ports=tuple(ports)), found, ports, wanted)


def _infiniband(port: Port, found: RdmaPort, pkeys: Mapping[str, str]) -> Infiniband:
    """Its width, and the first partition of which it is a full member."""
    usual, status = Infiniband(), found.status
    table = (pkeys.get(f"{rdma.port_dir(port)}/pkeys/{slot}", "") for slot in range(10))
    full = (int(key, 16) - rdma.FULL_MEMBER for key in table if re.fullmatch("0x[89a-f][0-9a-f]{3}", key))
    pkey = next(filter(None, full), usual.pkey)
    return Infiniband(width=status.width if status.width and status.linked else usual.width, pkey=pkey)


async def _node(session: Session, listed: _Listed) -> SeenNode:
    node = listed.node
    interfaces, seen, found, on_pci = await asyncio.gather(
        network.detailed_interfaces(session, node.name),
        asyncio.gather(*(_port(session, port, listed) for port in node.ports)),
        attempt(gpus.listed(session, node.name)),
        pci.gpu_count(session, node.name),
    )
    # nvidia-smi fails where there is no GPU.
    if isinstance(found, Obstacle) and on_pci and found.problem.cause != causes.TOOL_MISSING:
        raise found
    cards = [] if isinstance(found, Obstacle) else found
    names = Counter(gpu.name for gpu in cards)
    return SeenNode(
        node,
        listed.nics,
        {port.found.device: port for port in seen},
        names,
        max(0, on_pci - names.total()),
        tuple(address.network for entry in interfaces.values() for address in network.cidrs(entry)),
        next((uuid for gpu in cards if (uuid := gpu.fabric.cluster_uuid) and uuid.strip("0-")), None),
    )


async def _port(session: Session, port: Port, listed: _Listed) -> SeenPort:
    found = listed.ports[port]
    names, entries, in_use = await asyncio.gather(
        rdma.netdevs(session, port.node),
        network.detailed_interfaces(session, port.node),
        network.carrying_ssh(session, port.node),
    )
    entry, speed_gbps = entries.get(names.get(port, "")), found.gbps
    vlans = tuple(network.vlans_on(entry.name, entries)) if entry else ()
    if speed_gbps and found.physical and not found.infiniband:
        speed_gbps = await ethtool.planes_gbps(session, port) or speed_gbps
    return SeenPort(found, speed_gbps, listed.infiniband.get(port), entry, bool(entry and entry.name in in_use), vlans)


Rails = tuple[tuple[SeenPort, ...], ...]
"""A node's ports by rail, and then by plane. Empty where they cannot all be told."""
_MOST_PLANES = 8


def matching_platform(platforms: Sequence[Fabric], seen: Sequence[SeenNode]) -> Fabric | None:
    """The one that half the nodes or more are like. A node that has lost a GPU or a NIC is still like its platform."""

    def likeness(platform: Fabric, node: SeenNode) -> float:
        model, wanted = (platform.gpus.model or "").lower(), platform.gpus.count
        listed = sum(number for name, number in node.gpus.items() if model and model in name.lower())
        if not (0 < listed <= wanted and (choice := choose(platform, node.nics, cards_of(node.nics)))):
            return 0
        gpus, cards = min(1, (listed + node.unlisted_gpus) / wanted), min(1, len(choice.cards) / choice.needed)
        return gpus + cards + choice.told if gpus > 0.5 or choice.told else 0

    scores = [[likeness(platform, node) for node in seen] for platform in platforms]
    like = {n: sum(own) for n, own in enumerate(scores) if 2 * sum(map(bool, own)) >= len(seen)}
    return platforms[max(like, key=like.__getitem__)] if like else None


def find_rails(platform: Fabric, seen: Sequence[SeenNode]) -> tuple[Fabric, list[Rails], list[str]]:
    """The platform with the link layer and planes that were seen, each node's rails, and why some were not told."""
    if not platform.rails:
        return platform, [tuple((port,) for port in _without_design(node)) for node in seen], []
    design = _as_seen(platform, seen)
    by_node = rail_ports_by_node(design, {each.node.name: each.nics for each in seen})
    found: list[Rails] = []
    for each, own in zip(seen, by_node.values(), strict=True):
        ports = [] if isinstance(own, Untold) else [each.ports[port.device] for port in own if port]
        whole = ports if len(ports) == len(design.subnets) else []
        found.append(tuple(tuple(whole[n : n + design.planes]) for n in range(0, len(whole), design.planes)))
    return design, found, [f"{node}: {why}" for node, why in by_node.items() if isinstance(why, Untold)]


def _as_seen(platform: Fabric, seen: Sequence[SeenNode]) -> Fabric:
    choices = [choice for node in seen if (choice := choose(platform, node.nics, cards_of(node.nics)))]
    ports = [port for choice in choices for card in choice.cards for port in card.ports]
    if not ports:
        return platform
    planes = platform.planes
    if not platform.halves and choices[0].needed == platform.rails:
        # A card's ports are the planes of its rail, unless one of them carries a whole rail.
        fastest = max(port.gbps or 0 for port in ports)
        linked, every = ({port.position for port in ports if port.gbps or idle} for idle in (False, True))
        enough = fastest * len(linked) >= platform.speed_gbps or len(every) > _MOST_PLANES
        planes = 1 if fastest >= platform.speed_gbps else min(len(linked if enough else every) or 1, _MOST_PLANES)
    infiniband = (platform.infiniband or Infiniband()) if most(port.infiniband for port in ports) else None
    return platform.having(planes=planes, subnets=(None,) * platform.rails * planes, infiniband=infiniband)


def _without_design(node: SeenNode) -> list[SeenPort]:
    """Every port of one kind of card: that which is beside the GPUs, or else has the most PCIe, or the most ports."""

    def free(card: Card) -> list[SeenPort]:
        return [seen for port in card.ports if not (seen := node.ports[port.device]).carries_login]

    def weight(alike: Sequence[Card]) -> tuple[float, ...]:
        ports = [port for card in alike for port in free(card)]
        fastest = max(port.found.pcie_gbps or 0 for port in ports)
        return sum(card.near_gpu for card in alike), fastest, len(alike), max(port.speed_gbps or 0 for port in ports)

    usable = [card for card in cards_of(node.nics) if free(card)]
    cards = max(grouped((card.kind, card) for card in usable).values(), key=weight, default=[])
    if boards := {card.board for card in cards if card.near_gpu}:
        cards = [card for card in cards if card.board in boards]
    ports = [port for card in cards for port in free(card)]
    # Of a device with many ports, only some have a cage.
    sizes, linked = Counter(port.found.device.name for port in ports), {p.found.position for p in ports if p.speed_gbps}
    return [port for port in ports if sizes[port.found.device.name] <= 2 or not linked or port.found.position in linked]
