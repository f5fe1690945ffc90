"""The addresses that a simulated fabric starts with, and its leaves' gateways."""

from collections import Counter
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface, IPv4Network

from orchestrator.spec.fabric import Fabric, Port

_LINK_PREFIX = 31
_USUAL_PREFIX = 24


@dataclass(frozen=True)
class Lease:
    address: IPv4Interface
    gateway: IPv4Address | None = None


def leases(fabric: Fabric) -> dict[Port, Lease]:
    if not fabric.addressed:
        return {}
    by_subnet: dict[IPv4Network, list[Port]] = {}
    for lane in fabric.lanes:
        by_subnet.setdefault(fabric.subnet(lane[0]), []).extend(lane)
    divide = {None: _flat, "leaf": _by_leaf, "link": _by_link}[fabric.routed]
    return {port: lease for subnet, ports in by_subnet.items() for port, lease in divide(fabric, subnet, ports).items()}


def _nth(subnet: IPv4Network, offset: int, prefix: int) -> IPv4Interface:
    return IPv4Interface((int(subnet.network_address) + offset, prefix))


def _flat(fabric: Fabric, subnet: IPv4Network, ports: list[Port]) -> dict[Port, Lease]:
    return {port: Lease(_nth(subnet, n, subnet.prefixlen)) for n, port in enumerate(ports, 1)}


def _by_link(fabric: Fabric, subnet: IPv4Network, ports: list[Port]) -> dict[Port, Lease]:
    return {port: Lease(own := _nth(subnet, 2 * n, _LINK_PREFIX), own.ip + 1) for n, port in enumerate(ports)}


def _by_leaf(fabric: Fabric, subnet: IPv4Network, ports: list[Port]) -> dict[Port, Lease]:
    """Each leaf has an equal block, and keeps its last address for itself."""
    places = [(port.lane, fabric.leaf(port)) for port in ports]
    sizes = Counter(places)
    blocks = {place: n for n, place in enumerate(sizes)}
    roomy = min(_USUAL_PREFIX, 32 - (max(sizes.values()) + 2).bit_length())
    prefix = max(subnet.prefixlen + (len(blocks) - 1).bit_length(), roomy)
    size, taken, found = 2 ** (32 - prefix), Counter[object](), {}
    for port, place in zip(ports, places, strict=True):
        taken[place] += 1
        start = blocks[place] * size
        found[port] = Lease(_nth(subnet, start + taken[place], prefix), subnet[start + size - 2])
    return found
