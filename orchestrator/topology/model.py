"""Devices, their ports, the links between them, and what can be asked of the whole."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from pydantic import ConfigDict, Field

from orchestrator.frozen import Frozen
from orchestrator.topology.ip import Subnet
from orchestrator.topology.parts import Part


class Port(Frozen):
    """One node's end of one rail, or of one plane of a rail that is split."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    node: str
    rail: int
    plane: int | None = None
    """None where the rail is whole."""
    index: int = Field(
        validation_alias="lane", serialization_alias="lane", default_factory=lambda given: given.get("rail", 0)
    )
    """Its position among its node's ports."""
    device: str = ""
    """The RDMA device, such as mlx5_0. Empty where the inventory names none, until it is found on the node."""
    number: int = 1
    """The port number on that device."""
    label: str | None = None
    """What is printed beside the cage, such as QSFP0."""

    @property
    def rail_name(self) -> str:
        return f"rail{self.rail}" if self.plane is None else f"rail{self.rail}.{self.plane}"

    @cached_property
    def part(self) -> Part:
        return Part.rail(self.node, self.rail, self.plane)

    @cached_property
    def name(self) -> str:
        return str(self.part)

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        if self.label and self.device:
            return f"{self.node} {self.label} ({self.device})"
        return f"{self.node} {self.label or self.device or self.rail_name}"


class Node(Frozen):
    name: str
    host: str
    user: str | None = None
    ssh_port: int | None = None
    local: bool = False
    """railcheck runs on it, and `host` says which machine that is."""
    ports: tuple[Port, ...] = ()
    """By rail, then by plane."""
    rails_found: bool = False
    """Its ports' devices were found on it by a run, and are not the inventory's."""
    rack: str | None = None
    unit: str | None = None
    leaf: str | None = None
    nvlink_domain: str | None = None
    """Nodes with the same label are one group. Where no node has a label of some kind, their order decides."""
    platform: str | None = None
    """Where it is not the fabric's."""

    @property
    def names_devices(self) -> bool:
        return not self.rails_found and any(port.device for port in self.ports)


class End(NamedTuple):
    """Where a cable is plugged in."""

    device: str
    ports: tuple[Port, ...] = ()
    """On a node: one port, or the halves that share the cage."""
    number: int | None = None
    """On a switch: its port, from 1."""
    label: str | None = None
    """The switch's own name for that port, where the design states it. Otherwise any port will do."""

    @property
    def port_name(self) -> str:
        return self.label or str(self.number)


@dataclass(frozen=True, eq=False)
class Link:
    """One cable: from a node to a node or a leaf, or from a switch to one in the tier above."""

    part: Part
    """NODE:railN or NODE:railN.P at its first end, or SWITCH:uplinkN."""
    ends: tuple[End, End]
    subnets: tuple[Subnet | None, ...] = ()
    """One for each port of a node's end. On routed rails, the block that holds the link's own."""
    gbps: float = 0
    """Of a cable between switches."""

    @property
    def ports(self) -> tuple[Port, ...]:
        return self.ends[0].ports + self.ends[1].ports

    @property
    def between_nodes(self) -> bool:
        return bool(self.ends[1].ports)


@dataclass(frozen=True, eq=False)
class Pod:
    """Spines that share leaves. Cores join one pod to another."""

    spines: tuple[str, ...]
    uplinks: tuple[Link, ...] = ()

    @cached_property
    def cores(self) -> Counter[str]:
        """With the number of cables to each."""
        return Counter(link.ends[1].device for link in self.uplinks)

    @cached_property
    def capacity_gbps(self) -> float:
        return sum(link.gbps for link in self.uplinks)


@dataclass(frozen=True, eq=False)
class Leaf:
    """A switch that nodes are cabled to."""

    name: str
    ports: tuple[Port, ...]
    """The nodes' ports at the far ends of its downlinks."""
    downlinks: int
    """Its cables to nodes. The halves of a port share one."""
    uplinks: int = 0
    uplink_gbps: float = 0
    spines: tuple[str, ...] = ()
    """All those of its pod, even one that it has no cable to."""
    place: int = 0
    """Among the leaves under those spines."""
    stated: tuple[Link, ...] = ()
    """Its uplinks, where the design lists them."""
    pod: Pod | None = None
    """Likewise."""

    @cached_property
    def uplinks_name(self) -> str:
        return str(Part.uplinks(self.name))

    @cached_property
    def above(self) -> tuple[str, ...]:
        """Its spines and their cores."""
        return (*self.spines, *(self.pod.cores if self.pod else ()))

    @property
    def capacity_gbps(self) -> float:
        """What its uplinks carry, each way."""
        return self.uplinks * self.uplink_gbps

    @cached_property
    def uplink_spines(self) -> tuple[str, ...]:
        """The spine of each uplink. Unless stated, they go to the spines in turn."""
        if self.stated or not self.spines:
            return tuple(link.ends[1].device for link in self.stated)
        return tuple(self.spines[number % len(self.spines)] for number in range(self.uplinks))

    @cached_property
    def per_spine(self) -> Counter[str]:
        return Counter(self.uplink_spines)

    def cables_up(self) -> Iterator[Link]:
        """Unless stated, they follow its downlinks, and a spine takes one leaf's after another's."""
        yield from self.stated
        for number, spine in enumerate(() if self.stated else self.uplink_spines):
            above = self.place * self.per_spine[spine] + number // len(self.spines) + 1
            ends = End(self.name, number=self.downlinks + number + 1), End(spine, number=above)
            yield Link(Part.uplink(self.name, number), ends, gbps=self.uplink_gbps)


@dataclass(frozen=True)
class Group:
    """A rack, a unit, an NVLink domain, or the nodes that share their leaves."""

    name: str
    label: str
    """As the inventory gives it, or else its number."""
    nodes: tuple[Node, ...]


class Route(NamedTuple):
    """The switches between two ports of one network."""

    hop: Literal["cable", "switch", "spine", "core"]
    """The farthest that it goes."""
    leaves: tuple[Leaf, ...] = ()
    """The source's, then the target's if that is another."""

    @property
    def pods(self) -> tuple[Pod, ...]:
        """The source's and the target's, where it crosses the cores."""
        return tuple(leaf.pod for leaf in self.leaves if leaf.pod and self.hop == "core")


@dataclass(frozen=True)
class FailureDomain:
    """What is lost with one switch or cable."""

    switch: str
    ports: frozenset[Port] = frozenset()
    """The ports that lose their link: a leaf's."""
    leaves: tuple[Leaf, ...] = ()
    """Those under a spine or a core."""
    uplink_share: float = 0
    """The largest share of its uplinks that one of them loses, or under a core that its pod loses."""

    def loss(self, topology: "Topology", one: Port, other: Port) -> float:
        """The share of the capacity between the leaves of two ports that went through this spine or core."""
        route = topology.route(one, other)
        if len(route.leaves) < 2:
            return 0
        if not route.pods:
            shared = route.leaves[0].per_spine & route.leaves[1].per_spine
            return shared[self.switch] / (shared.total() or 1)
        shares = [leaf.per_spine[self.switch] / leaf.uplinks for leaf in route.leaves]
        for pod in route.pods:
            lost = sum(self.switch in (end.device for end in link.ends) for link in pod.uplinks)
            shares.append(lost / (len(pod.uplinks) or 1))
        return max(shares)

    def severs(self, topology: "Topology", one: Port, other: Port) -> bool:
        """Whether no path is left between two ports of a network."""
        return one in self.ports or other in self.ports or self.loss(topology, one, other) == 1

    def narrows(self, topology: "Topology", one: Port, other: Port) -> bool:
        """Whether some or all of the paths between two ports of a network went through this spine or core."""
        return self.loss(topology, one, other) > 0


@dataclass(frozen=True, eq=False)
class Topology:
    nodes: tuple[Node, ...]
    links: tuple[Link, ...]
    """The nodes' cables. Every port is on exactly one."""
    leaves: tuple[Leaf, ...] = ()
    racks: tuple[Group, ...] = ()
    units: tuple[Group, ...] = ()
    nvlink_domains: tuple[Group, ...] = ()
    leaf_groups: tuple[Group, ...] = ()

    @cached_property
    def spines(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(spine for leaf in self.leaves for spine in leaf.spines))

    @cached_property
    def pods(self) -> tuple[Pod, ...]:
        return tuple(dict.fromkeys(leaf.pod for leaf in self.leaves if leaf.pod))

    @cached_property
    def cores(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(core for pod in self.pods for core in pod.cores))

    @cached_property
    def switches(self) -> tuple[str, ...]:
        return (*(leaf.name for leaf in self.leaves), *self.spines, *self.cores)

    @cached_property
    def switchless(self) -> bool:
        """Every cable joins two nodes."""
        return bool(self.links) and not self.leaves

    @cached_property
    def meshed(self) -> bool:
        """Switchless, and not just two nodes with like cages joined: a rail's number then says nothing of its peer."""
        alike = len(self.nodes) == 2 and all(len({port.rail for port in link.ports}) == 1 for link in self.links)
        return self.switchless and not alike

    @cached_property
    def networks(self) -> tuple[tuple[Port, ...], ...]:
        """The sets of ports that exchange traffic: on switches a rail or a plane, otherwise a cable or a half of it."""
        found: dict[Port | int, list[Port]] = defaultdict(list)
        for port in (port for node in self.nodes for port in node.ports):
            far = self.far_end(port)
            found[port.index if far is None else far if far in found else port].append(port)
        return tuple(map(tuple, found.values()))

    @cached_property
    def plugs(self) -> tuple[Port, ...]:
        """One port for each cable's end at a node."""
        return tuple(port for node in self.nodes for port in node.ports if self.plug(port) is port)

    @cached_property
    def _ends(self) -> dict[str, tuple[Link, End, End]]:
        """By a port's name: its link, its own end and the other."""
        return {
            port.name: (link, near, far)
            for link in self.links
            for near, far in (link.ends, link.ends[::-1])
            for port in near.ports
        }

    @cached_property
    def _leaf_of(self) -> dict[str, Leaf]:
        return {port.name: leaf for leaf in self.leaves for port in leaf.ports}

    @cached_property
    def _network_of(self) -> dict[str, tuple[Port, ...]]:
        return {port.name: network for network in self.networks for port in network}

    def link(self, port: Port) -> Link:
        return self._ends[port.name][0]

    def cable(self, port: Port) -> tuple[Port, ...]:
        """The node ports on this port's cable: every half, of both ends where it joins two nodes."""
        return self.link(port).ports

    def halves(self, port: Port) -> tuple[Port, ...]:
        """The ports that share this one's cage, itself included."""
        return self._ends[port.name][1].ports

    def plug(self, port: Port) -> Port:
        """The port that stands for a cable's end: the first half."""
        return self.halves(port)[0]

    def _half(self, port: Port) -> int:
        return port.index - self.plug(port).index

    def far_end(self, port: Port) -> Port | None:
        """The same half at the other end of its cable. None where that is a switch."""
        far = self._ends[port.name][2]
        return far.ports[self._half(port)] if far.ports else None

    def leaf(self, port: Port) -> Leaf | None:
        """The switch that this port should be cabled to. None where it is cabled to a node."""
        return self._leaf_of.get(port.name)

    def switch_port(self, port: Port) -> int | None:
        """The leaf's port that the design gives it, from 1."""
        return self._ends[port.name][2].number

    def network(self, port: Port) -> tuple[Port, ...]:
        return self._network_of[port.name]

    def subnet(self, port: Port) -> Subnet:
        subnet = self.link(port).subnets[self._half(port)]
        assert subnet, "only an addressed fabric has subnets"
        return subnet

    def ports_in(self, subnet: Subnet) -> list[Port]:
        """In the order in which they get addresses."""
        return [port for network in self.networks if self.subnet(network[0]) == subnet for port in network]

    def route(self, source: Port, target: Port) -> Route:
        up, down = self.leaf(source), self.leaf(target)
        if up is None or down is None:
            return Route("cable")
        if up is down:
            return Route("switch", (up,))
        return Route("core" if up.pod and down.pod and up.pod is not down.pod else "spine", (up, down))

    def bottlenecks(self, up: Leaf, down: Leaf) -> dict[Hashable, float]:
        """What the flows from one leaf to another share besides those leaves' uplinks, and its rate in Gb/s."""
        if not (up.pod and down.pod):
            return {}
        if up.pod is not down.pod:
            cores = (up.pod.cores & down.pod.cores).total() * up.uplink_gbps
            out, back = up.pod.capacity_gbps, down.pod.capacity_gbps
            return {(up.pod, "up"): out, (down.pod, "down"): back, (up.pod, down.pod): cores}
        return {(up, down): (up.per_spine & down.per_spine).total() * up.uplink_gbps}

    def uplinks(self) -> Iterator[Link]:
        """Every cable between two switches: the leaves', and then the spines'."""
        for leaf in self.leaves:
            yield from leaf.cables_up()
        for pod in self.pods:
            yield from pod.uplinks

    def failure_domain(self, switch: str) -> FailureDomain | None:
        """None if there is no switch of that name."""
        if leaf := next((leaf for leaf in self.leaves if leaf.name == switch), None):
            return FailureDomain(switch, ports=frozenset(leaf.ports))
        shares = {leaf: leaf.per_spine[switch] / leaf.uplinks for leaf in self.leaves if switch in leaf.per_spine}
        for leaf in self.leaves:
            if leaf.pod and switch in leaf.pod.cores:
                shares[leaf] = leaf.pod.cores[switch] / len(leaf.pod.uplinks)
        if not (shares or switch in self.spines):
            return None
        return FailureDomain(switch, leaves=tuple(shares), uplink_share=max(shares.values(), default=0))

    def only(self, names: Collection[str]) -> "Topology":
        """These nodes, each in the same groups and on the same switch ports as before."""

        def kept(groups: tuple[Group, ...]) -> tuple[Group, ...]:
            fewer = (replace(group, nodes=tuple(n for n in group.nodes if n.name in names)) for group in groups)
            return tuple(group for group in fewer if group.nodes)

        leaves = (replace(leaf, ports=tuple(p for p in leaf.ports if p.node in names)) for leaf in self.leaves)
        return Topology(
            nodes=tuple(node for node in self.nodes if node.name in names),
            links=tuple(link for link in self.links if all(port.node in names for port in link.ports)),
            leaves=tuple(leaf for leaf in leaves if leaf.ports),
            racks=kept(self.racks),
            units=kept(self.units),
            nvlink_domains=kept(self.nvlink_domains),
            leaf_groups=kept(self.leaf_groups),
        )
