"""The switches that a design puts between its ports."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.spec.parts import Frozen, Port


class Switching(Frozen):
    """Rail-optimised leaves under spines. Each plane has leaves and spines of its own."""

    nodes_per_leaf: int
    rails_per_leaf: int = 1
    uplinks: int = 0
    """Of each leaf, spread evenly over its plane's spines."""
    uplink_gbps: float = 0
    spines: int = 0
    """In each plane."""
    oversubscription: float = 1
    """The most downlink over uplink that the owner accepts."""
    leaf_ports: int | None = None
    spine_ports: int | None = None
    """How many ports such a switch has, where the design says."""
    leaf_names: tuple[str, ...] = ()
    spine_names: tuple[str, ...] = ()
    """As the switches call themselves, in the order of their numbers. Left out, they are leafN and spineN."""


@dataclass(frozen=True, eq=False)
class Leaf:
    """A switch that nodes are cabled to."""

    name: str
    ports: tuple[Port, ...]
    uplinks: int = 0
    uplink_gbps: float = 0
    spines: tuple[str, ...] = ()

    @property
    def uplinks_name(self) -> str:
        """Hosts cannot tell one uplink from another, so together they are one part."""
        return f"{self.name}:uplinks"

    @property
    def capacity_gbps(self) -> float:
        """What its uplinks carry, each way."""
        return self.uplinks * self.uplink_gbps


def lay_out(nodes: Sequence[Sequence[Port]], design: Switching | None, *, halves: bool) -> tuple[Leaf, ...]:
    """The leaves for these nodes' ports, by plane, then group of nodes, then rail. With no design, one a rail."""
    groups: dict[tuple[int, ...], list[Port]] = defaultdict(list)
    for position, ports in enumerate(nodes):
        for port in ports:
            plane = 0 if halves else port.plane or 0
            place = (position // design.nodes_per_leaf, port.rail // design.rails_per_leaf) if design else (port.rail,)
            groups[plane, *place].append(port)
    if design is None:
        return tuple(
            Leaf(f"switch{ports[0].rail if halves else ports[0].lane_name.removeprefix('rail')}", tuple(ports))
            for ports in groups.values()
        )
    spines = {
        plane: tuple(_name("spine", plane * design.spines + n, design.spine_names) for n in range(design.spines))
        for plane in {key[0] for key in groups}
    }
    return tuple(
        Leaf(
            _name("leaf", n, design.leaf_names), tuple(groups[key]), design.uplinks, design.uplink_gbps, spines[key[0]]
        )
        for n, key in enumerate(sorted(groups))
    )


def ratio_text(downlink_over_uplink: float) -> str:
    return f"{round(downlink_over_uplink, 2):g}:1"


def _name(kind: str, number: int, names: Sequence[str]) -> str:
    return names[number] if number < len(names) else f"{kind}{number}"
