"""The state of the simulated interfaces and RDMA ports. Faults and commands change it; tools describe it."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import IPv6Address
from typing import TYPE_CHECKING

from orchestrator.sim import pci
from orchestrator.sim.state import Stateful
from orchestrator.sim.switches import Switch
from orchestrator.spec.machine import Socket
from orchestrator.topology.ip import Address, Cidr, Subnet
from orchestrator.topology.model import Port

if TYPE_CHECKING:
    from orchestrator.sim.hosts import Host, SimGpu


GID_SLOTS = 16
FIRST_GID = 2
_EMPTY = dict.fromkeys(map(str, range(GID_SLOTS)), bytes(16).hex(":", 2))


@dataclass(frozen=True)
class Gid:
    value: IPv6Address
    version: int
    netdev: str = ""

    @cached_property
    def address(self) -> Address:
        return self.value.ipv4_mapped or self.value

    @cached_property
    def decimal(self) -> str:
        """As perftest writes it."""
        return ":".join(f"{byte:02}" for byte in self.value.packed)


class GidSlots(dict[int, Gid]):
    """The filled slots. It is never changed: a port whose addresses change gets another."""

    @cached_property
    def values_shown(self) -> Mapping[str, str]:
        return _EMPTY | {str(slot): gid.value.packed.hex(":", 2) for slot, gid in self.items()}

    @cached_property
    def types_shown(self) -> Mapping[str, str]:
        """An empty slot's cannot be read."""
        return {str(slot): "RoCE v2" if gid.version == 2 else "IB/RoCE v1" for slot, gid in self.items()}

    @cached_property
    def netdevs_shown(self) -> Mapping[str, str]:
        return {str(slot): gid.netdev for slot, gid in self.items() if gid.netdev}


def roce_gids(port: RailPort, addresses: Sequence[Cidr]) -> GidSlots:
    """Each address takes two slots, RoCE v1 and then v2. A VLAN's are in its parent's table, its link-local one too."""
    link_local = IPv6Address(port.link_local)
    values = [link_local] * bool(port.vlan)
    values += [IPv6Address(0xFFFF << 32 | int(own) if own.version == 4 else int(own)) for own in addresses]
    slots = zip(range(port.first_gid, GID_SLOTS, 2), values, strict=False)
    filled = [(0, link_local, port.name), *((slot, value, port.ip_name) for slot, value in slots)]
    return GidSlots({n + version - 1: Gid(value, version, name) for n, value, name in filled for version in (1, 2)})


ROCE_HEADERS_BYTES = 44
"""IPv4, UDP, BTH and ICRC, which have to fit in the interface's MTU beside the payload."""
RDMA_MTUS = (256, 512, 1024, 2048, 4096)
LANE_SPEEDS = {2.5: "SDR", 5: "DDR", 10: "QDR", 14: "FDR", 25: "EDR", 50: "HDR", 100: "NDR", 200: "XDR"}
DEFAULT_PKEY = 0x7FFF
FULL_MEMBER = 0x8000


@dataclass(eq=False)
class Segment:
    """Interfaces that hear each other: the two ends of a cable, or all on one switch."""

    switched: bool
    members: dict[Host | Interface, Interface] = field(default_factory=dict)
    """By host. The second end of a cable that is looped back to its node is by itself."""
    gateway: Address | None = None
    """The leaf's own address, where it routes."""
    subnet: Subnet | None = None
    """What the other leaves route to this segment."""
    vlan: int | None = None
    """The tag that a switch takes its frames with. A cable carries any."""


@dataclass
class Vlan:
    """An interface above a port. The model has one at most, and all of the port's addresses and routes are its."""

    name: str
    id: int
    mtu: int
    admin_up: bool = True


def vlan_name(parent: str, vlan: int) -> str:
    return f"{parent}.{vlan}"[-15:]


@dataclass(eq=False, repr=False)
class Interface(Stateful):
    host: Host
    name: str
    index: int
    segment: Segment
    mtu: int = 1500
    admin_up: bool = True
    carrier: bool = True
    speed_gbps: float = 10
    retrain_s: float = 3.0
    """How long its link takes to come up. A cable takes as long as its slower end."""
    addresses: list[Cidr] = field(default_factory=list)
    gateways: dict[Subnet, Address] = field(default_factory=dict)
    """Its static routes."""
    tentative: dict[Cidr, bool] = field(default_factory=dict)
    """The IPv6 addresses that it cannot use, each with whether another host has answered for it."""
    advertised: dict[Cidr, bool] = field(default_factory=dict)
    """Those that it made from a router's advertisement, each with whether it is temporary."""
    ipv6_disabled: bool = False
    vlan: Vlan | None = None
    vrf: str | None = None
    """Of the VLAN, if there is one."""
    link_local_ready: bool = True
    """Duplicate address detection has finished."""
    neighbours: dict[Interface, None] = field(default_factory=dict)
    managed: bool = False
    """NetworkManager has it."""
    dhcp_timeout_s: float | None = None
    """While managed, NetworkManager tries DHCP for this long and then clears the addresses."""
    dhcp_attempt: int = 0
    path_mtu: int = 65535
    """Larger packets vanish on the wire."""
    counts: Counter[str] = field(default_factory=Counter)

    @cached_property
    def mac(self) -> str:
        return (bytes([0x02, 0x1B, 0x21]) + (self.host.index + 1).to_bytes(2) + bytes([self.index])).hex(":")

    @property
    def hardware_address(self) -> str:
        return self.mac

    @property
    def broadcast_address(self) -> str:
        return "ff:ff:ff:ff:ff:ff"

    @cached_property
    def link_local(self) -> str:
        mac = bytes.fromhex(self.mac.replace(":", ""))
        return str(IPv6Address(b"\xfe\x80" + bytes(6) + bytes([mac[0] ^ 2]) + mac[1:3] + b"\xff\xfe" + mac[3:]))

    @property
    def far_end(self) -> Interface | None:
        """The other end of a direct cable."""
        if self.segment.switched:
            return None
        return next((other for other in self.segment.members.values() if other is not self), None)

    @property
    def shown_gbps(self) -> float:
        return self.speed_gbps

    @property
    def running(self) -> bool:
        """It can carry IP."""
        return self.carrier

    def holds(self, address: Address) -> bool:
        return int(address) in map(int, self.addresses)

    @property
    def configured(self) -> list[Cidr]:
        return [own for own in self.addresses if own not in self.advertised] if self.advertised else self.addresses

    def answers_for(self, address: Address) -> bool:
        return self.holds(address) and not any(own.ip == address for own in self.tentative)

    @property
    def ip_name(self) -> str:
        """Of the interface that has the addresses."""
        return (self.vlan or self).name

    @property
    def ip_mtu(self) -> int:
        return min(self.mtu, (self.vlan or self).mtu)

    @property
    def ip_up(self) -> bool:
        return self.admin_up and (self.vlan or self).admin_up

    @property
    def vlan_index(self) -> int:
        return 1000 + self.index

    @property
    def tag(self) -> int | None:
        return self.vlan.id if self.vlan else None


@dataclass
class Transceiver:
    """The plug in a cage."""

    serial: str
    temperature_c: float = 48.0
    alarm_c: float = 80.0
    loss_db: float = 0.0
    """Of the light that it receives, beyond a clean cable's."""


@dataclass(eq=False, repr=False, kw_only=True)
class RailPort(Interface):
    """A ConnectX port: an RDMA port and a network interface, which InfiniBand has only with IPoIB.

    `carrier` is the physical link. On InfiniBand that does not follow `admin_up`, which is IPoIB's alone.
    """

    design: Port
    socket: Socket
    """What the machine file says of it."""
    switch: Switch | None
    """The switch that its cable really leads to."""
    switch_port: int
    rail: int
    device: str
    """Empty where its card is not there."""
    number: int
    function: pci.PciDevice
    """Its card, whose PCIe link the planes of one rail share."""
    function_number: int = 0
    gpu: SimGpu | None = None
    """The one that its card was built to serve."""
    uplinks: list[RailPort] = field(default_factory=list)
    """For a virtual function, the card's physical ports, which share its traffic evenly."""
    serves: RailPort | None = None
    """For such a physical port, the virtual function."""
    transceiver: Transceiver
    halves: list[RailPort] = field(default_factory=list)
    """The PCIe functions behind its cage, itself among them."""
    infiniband: bool = False
    wrong_layer: bool = False
    """Its far end speaks the other link layer."""
    width: int = 4
    has_manager: bool = True
    """A subnet manager has configured it."""
    pkeys: tuple[int, ...] = (FULL_MEMBER | DEFAULT_PKEY,)
    ib_mtu: int = 4096
    top_speed_gbps: float
    """The most that its cable trains at."""
    trust: str
    pfc: frozenset[int]
    tos: int
    plugged: bool = True
    overheated: bool = False
    flapping: bool = False
    earlier_flaps: int = 0
    dirty: bool = False
    marginal: bool = False
    """Its signal is bad, but FEC still repairs everything."""
    send_share: float = 1.0
    first_gid: int = FIRST_GID
    gids_drift: bool = False
    gids_lost: bool = False
    """The kernel failed to add those of its addresses."""
    open_contexts: int = 0
    hidden_from_nccl: bool = False
    linked_since_s: float = 0.0
    linked_before_s: float = 0.0
    _gids: tuple[list[object], GidSlots] | None = None

    def linked_s(self, now_s: float) -> float:
        """How long it has had a link, in all."""
        return self.linked_before_s + (now_s - self.linked_since_s if self.carrier else 0)

    @property
    def active(self) -> bool:
        """It can carry RDMA."""
        return self.carrier and (self.has_manager or not self.infiniband)

    @property
    def running(self) -> bool:
        return self.carrier and self.admin_up and (self.has_manager or not self.infiniband)

    @property
    def link_layer(self) -> str:
        return "InfiniBand" if self.infiniband else "Ethernet"

    @property
    def lane_speed(self) -> str:
        return LANE_SPEEDS.get(self.shown_gbps / self.width, "SDR")

    @property
    def lid(self) -> int:
        assigned = self.infiniband and self.active
        return 2 + self.host.index * len(self.host.ports) + self.design.index if assigned else 0

    @property
    def hardware_address(self) -> str:
        """IPoIB's is a queue pair's number and the port's GID."""
        return f"00:00:10:49:{self.gids[0].value.packed.hex(':')}" if self.infiniband else self.mac

    @property
    def broadcast_address(self) -> str:
        """IPoIB's holds the key of its partition."""
        key = (FULL_MEMBER | self.pkeys[-1]).to_bytes(2).hex(":")
        group = f"00:ff:ff:ff:ff:12:40:1b:{key}:00:00:00:00:00:00:ff:ff:ff:ff"
        return group if self.infiniband else super().broadcast_address

    @property
    def pci_address(self) -> str:
        return self.function.address_of(self.function_number)

    @property
    def physical_function(self) -> RailPort | None:
        return self.uplinks[0] if self.uplinks else None

    @property
    def verbs(self) -> bool:
        return self.socket.device.use != "smi"

    @property
    def has_gids(self) -> bool:
        """Representors have none, and nor has a port that is without a cage."""
        device = self.socket.device
        return self.infiniband or (device.use != "representors" and self.number in device.cages)

    @property
    def shown_gbps(self) -> float:
        """A virtual function reports the speed of its physical one."""
        whole = self.serves or self
        return whole.speed_gbps / (len(whole.uplinks) or 1)

    @property
    def rdma_mtu(self) -> int:
        if self.infiniband:
            return self.ib_mtu
        # The kernel leaves room for the largest RoCE headers, not just those of IPv4.
        return RDMA_MTUS[max(bisect_right(RDMA_MTUS, self.mtu - 96) - 1, 0)]

    @property
    def more_header_bytes(self) -> int:
        """In each RoCE packet, beyond untagged IPv4."""
        return 20 * any(own.version == 6 for own in self.configured[:1]) + 4 * bool(self.vlan)

    @cached_property
    def guid(self) -> str:
        digits = self.mac.replace(":", "")
        return bytes.fromhex(f"{digits[:6]}0300{digits[6:]}").hex(":", 2)

    @property
    def gids(self) -> GidSlots:
        made_of: list[object] = [self.infiniband, self.first_gid, self.gids_lost, self.ip_name, *self.addresses]
        if self._gids is None or self._gids[0] != made_of:
            if not self.has_gids:
                self._gids = made_of, GidSlots()
            elif self.infiniband:
                self._gids = made_of, GidSlots({0: Gid(IPv6Address(f"fe80::{self.guid}"), 1)})
            else:
                self._gids = made_of, roce_gids(self, () if self.gids_lost else self.addresses)
        return self._gids[1]
