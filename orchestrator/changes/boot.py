"""What the ways of keeping a setting over a restart have in common."""

from dataclasses import dataclass

from orchestrator.probes import host
from orchestrator.probes.answers import Obstacle
from orchestrator.probes.nodes import Session
from orchestrator.record import causes
from orchestrator.record.results import Status, fault
from orchestrator.topology.model import Port
from parsers.iproute import IpInterface

HEADING = "# Written by `railcheck run --apply --persist`; `railcheck revert` removes it.\n"
_BY_HAND = "Give the port its address and MTU in the node's own network configuration."


@dataclass(frozen=True)
class Setup:
    """What a port has now, and is to have at boot."""

    parent: IpInterface
    holder: IpInterface
    """Of the address: `parent`, or a VLAN on it."""
    address: str
    table: int | None
    """Of its VRF."""
    routes: tuple[tuple[str, str], ...] = ()
    """To the rest of a routed rail: each one's destination and gateway."""


def leases(entry: IpInterface, version: int) -> list[str]:
    return [each.cidr for each in entry.addresses if each.family == version and each.dynamic]


def declined(port: Port, why: str, remedy: str = _BY_HAND, status: Status = "error") -> Obstacle:
    summary = f"--persist wrote nothing for {port}: {why}."
    return Obstacle(fault(causes.NOT_PERSISTED, [port], summary, remedy, status))


def left_to(port: Port, owner: str) -> Obstacle:
    """Only a warning, since that may well bring everything back."""
    return declined(port, f"{owner} configures it", "See that this gives the port its address and MTU.", "warn")


async def read_file(session: Session, node: str, path: str) -> str | None:
    text = (await host.read(session, node, path, sudo=True)).get(path)
    return None if text is None else f"{text}\n"
