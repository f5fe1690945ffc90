"""Where the simulated cables lead, and what a switch says of itself to whoever is at their other end."""

from dataclasses import dataclass

from orchestrator.sim.ports import RailPort


@dataclass
class Identity:
    """Of a switch."""

    name: str | None = None
    """Its host name, where that is not its name in the design."""
    version: str = "5.11.0"


@dataclass
class Lldpd:
    """Of a node."""

    running: bool = True


def swap_plugs(one: RailPort, other: RailPort) -> None:
    """Pull two plugs from their nodes' cages, and put each in the other's."""
    for first, second in zip(one.halves or [one], other.halves or [other], strict=True):
        for port in (first, second):
            if port.segment.members.get(port.host) is port:
                del port.segment.members[port.host]
        first.segment, second.segment = second.segment, first.segment
        first.switch, second.switch = second.switch, first.switch
        first.switch_port, second.switch_port = second.switch_port, first.switch_port
        first.module, second.module = second.module, first.module
        for port in (first, second):
            port.segment.members.setdefault(port.host, port)
