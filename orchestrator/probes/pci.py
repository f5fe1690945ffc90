"""Where a device sits on the PCIe tree, and how its links trained."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.probes import host, rdma
from orchestrator.probes.nodes import Session
from orchestrator.spec.fabric import Port
from parsers import lspci, rdma_topo

_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_BUS = "/sys/bus/pci/devices"
_LINK_FILES = ("current_link_speed", "current_link_width", "max_link_speed", "max_link_width")


@dataclass(frozen=True)
class Link:
    speed_gts: float
    width: int

    @property
    def rate_gbps(self) -> float:
        """After line coding and before packet overhead."""
        return self.speed_gts * self.width * (0.8 if self.speed_gts < 8 else 128 / 130)

    def __str__(self) -> str:
        return f"{self.speed_gts:g} GT/s x{self.width}"


@dataclass(frozen=True)
class Hop:
    """The link above one device."""

    address: str
    trained: Link
    possible: Link
    """The best that both of its ends can do."""


@dataclass(frozen=True)
class Place:
    route: tuple[str, ...]
    """The host bridge, then each PCI address down to the device's own."""
    numa_node: int | None
    hops: tuple[Hop, ...]
    """From the device upward. Empty where the links cannot be seen, as in some virtual machines."""

    @property
    def address(self) -> str:
        return self.route[-1]

    def shared_with(self, other: "Place") -> int:
        """How much of their routes two devices have in common. In a tree, routes that part never meet again."""
        return sum(mine == theirs for mine, theirs in zip(self.route, other.route, strict=False))

    def shares_switch(self, other: "Place") -> bool:
        """The first two of a route are the host bridge and the root port. Devices that part there meet in the CPU."""
        return self.shared_with(other) > 2


async def local_cpus(session: Session, port: Port) -> str | None:
    """The CPUs on the NIC's NUMA node, where it has one."""

    async def learn() -> str | None:
        base = f"{rdma.DEVICES}/{port.device}/device"
        found = await host.read(session, port.node, f"{base}/numa_node", f"{base}/local_cpulist")
        cpus = found.get(f"{base}/local_cpulist", "")
        return cpus if found.get(f"{base}/numa_node", "").isdecimal() and re.fullmatch(r"\d[\d,-]*", cpus) else None

    return await session.once(port.name, "cpus", learn)


async def of_port(session: Session, port: Port) -> Place:
    return await _place(session, port.node, f"{rdma.DEVICES}/{port.device}/device")


async def of_address(session: Session, node: str, address: str) -> Place:
    return await _place(session, node, f"{_BUS}/{address}")


async def best_link(session: Session, node: str, address: str) -> Link | None:
    """What the narrowest link between a device and the CPU could do if it trained well."""
    hops = (await of_address(session, node, address)).hops
    return slowest(hop.possible for hop in hops)


def slowest(links: Iterable[Link | None]) -> Link | None:
    return min(filter(None, links), key=lambda link: link.rate_gbps, default=None)


async def _place(session: Session, node: str, link: str) -> Place:
    names = host.content(await host.resolve(session, node, link), node, link).split("/")
    addresses = [name for name in names if _ADDRESS.fullmatch(name)]
    if not addresses:
        raise host.unreadable(node, f"The PCI address of {link}")
    numa_file = f"{_BUS}/{addresses[-1]}/numa_node"
    found = await host.read(
        session, node, numa_file, *(f"{_BUS}/{a}/{name}" for a in addresses for name in _LINK_FILES)
    )
    if not found:
        raise host.unreadable(node, f"{_BUS}/{addresses[-1]}")
    hops = []
    # A link joins a device to the port above it. That port's parent is the same switch, with no link between them.
    for index in range(len(addresses) - 1, -1, -2):
        trained = _link(found, addresses[index], "current")
        ends = [best for end in addresses[max(index - 1, 0) : index + 1] if (best := _link(found, end, "max"))]
        if trained and ends:
            possible = Link(min(end.speed_gts for end in ends), min(end.width for end in ends))
            hops.append(Hop(addresses[index], trained, possible))
    numa_node = found.get(numa_file, "")
    bridge = names[names.index(addresses[0]) - 1]
    return Place((bridge, *addresses), int(numa_node) if numa_node.isdecimal() else None, tuple(hops))


def _link(found: dict[str, str], address: str, which: str) -> Link | None:
    speed = re.match(r"(\d+(?:\.\d+)?) GT/s", found.get(f"{_BUS}/{address}/{which}_link_speed", ""))
    width = found.get(f"{_BUS}/{address}/{which}_link_width", "")
    return Link(float(speed[1]), int(width)) if speed and width.isdecimal() and 0 < int(width) <= 32 else None


async def redirects(session: Session, node: str, bridge: str) -> bool:
    """Whether access control on this bridge sends peer-to-peer traffic up through the CPU."""
    answer = await session.run(node, "lspci", "-vvv", "-D", "-s", bridge, sudo=True)
    devices = answer.parsed(lspci.parse).devices
    if not devices or devices[0].access_denied:
        raise answer.unreadable(f"it does not show the capabilities of {bridge}")
    control = devices[0].acs_control or {}
    return bool(control.get("ReqRedir") or control.get("CmpltRedir"))


async def data_direct_check(session: Session, node: str) -> rdma_topo.Check:
    answer = await session.run(node, "rdma_topo", "check", sudo=True)
    check = answer.parsed(rdma_topo.parse_check, answer.ran().everything)
    if not (check.failed or check.no_topology) and not (answer.output.ok and check.passed):
        raise answer.unreadable(check.error or "it checked nothing")
    return check
