"""RDMA devices as sysfs shows them: their netdev, state, GIDs, MTU and InfiniBand partitions."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv6Address

from orchestrator.probes import host
from orchestrator.probes.answers import Obstacle
from orchestrator.probes.nodes import RunState, Session, cached
from orchestrator.record import causes
from orchestrator.record.identity import stated
from orchestrator.record.results import Problem, fault
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.ip import Address
from orchestrator.topology.model import Port
from orchestrator.transport.requests import Read
from parsers import infiniband, procfs

DEVICES = "/sys/class/infiniband"
# IP, UDP and RoCE headers that must fit in the netdev's MTU beside the payload, as the kernel counts them.
_HEADROOM_BYTES = 96
FULL_MEMBER = 0x8000
"""The bit of a partition key that lets its holder talk to every other."""
_GUID = "sys_image_guid"
"""The card's, which anybody may read."""
_GID_TABLES = ("gids", "gid_attrs/types", "gid_attrs/ndevs")
_LINK_LAYER = re.compile(rf"{DEVICES}/([^/]+)/ports/([0-9]{{1,3}})/link_layer")
_USUAL_GID = 3
_IPV4_MAPPED = bytes(10) + b"\xff\xff"
_GID_SLOTS = RunState(dict[str, dict[int, int]])
"""By node and port index, where each GID last was."""


def port_dir(port: Port) -> str:
    return f"{DEVICES}/{port.device}/ports/{port.number}"


def mtu_for(netdev_mtu: int) -> int:
    """The RDMA MTU that a netdev MTU allows."""
    return next((size for size in (4096, 2048, 1024, 512) if size + _HEADROOM_BYTES <= netdev_mtu), 256)


async def link_layers(session: Session, node: str) -> dict[tuple[str, int], str]:
    """Every RDMA port of a node, by device and port number."""
    pattern, layers = f"{DEVICES}/*/ports/*/link_layer", {}
    for path, layer in (await host.read_whole(session, node, pattern)).items():
        if not (named := _LINK_LAYER.fullmatch(path)):
            raise host.unreadable(node, pattern)
        layers[named[1], int(named[2])] = layer
    return layers


def designed_layer(fabric: Fabric) -> str:
    return "InfiniBand" if fabric.infiniband else "Ethernet"


def device_missing(port: Port, devices: Iterable[str]) -> Problem:
    others = ", ".join(sorted(set(devices))) or "none"
    summary = f"{port.node} has no RDMA device {port.device} with a port {port.number}; it has: {others}."
    remedy = (
        "Correct the name under the node's `devices` in the inventory. If the name is right, look for "
        "the NIC in `lspci` and for driver errors in `dmesg`."
    )
    return fault(causes.DEVICE_MISSING, (port.name,), summary, remedy)


def unsuitable(fabric: Fabric, port: Port, layers: Mapping[tuple[str, int], str]) -> Problem | None:
    """Why the node has no such port as the design asks for. `layers` is as from `link_layers`."""
    layer, wanted = layers.get((port.device, port.number)), designed_layer(fabric)
    if layer is None:
        return device_missing(port, (device for device, _ in layers))
    if layer == wanted:
        return None
    summary = f"{port} runs {layer}; the design is {wanted}."
    remedy = (
        f"Run `sudo mlxconfig -d {shlex.quote(port.device)} set LINK_TYPE_P{port.number}="
        f"{1 if fabric.infiniband else 2}` there (P2 for a card's second cage), and reboot. If {layer} is what was "
        "meant, correct `link_layer` in the inventory."
    )
    return fault(causes.WRONG_LINK_LAYER, (port.name,), summary, remedy)


async def require_port(session: Session, port: Port) -> None:
    if problem := unsuitable(session.fabric, port, await link_layers(session, port.node)):
        raise Obstacle(problem)


@cached
async def netdevs(session: Session, node: str) -> Mapping[Port, str]:
    """The network interface of each of the node's ports that has one. InfiniBand has them only with IPoIB."""
    found = await _read_netdevs(session, node)
    # The whole run goes by this, and a port that is left out is not known to carry the login.
    if session.fabric.addressed and len(found) < len(session.fabric.node(node).ports):
        found |= await _read_netdevs(session, node)
    return found


async def _read_netdevs(session: Session, node: str) -> dict[Port, str]:
    fabric = session.fabric
    found = await host.read(
        session,
        node,
        *(f"{DEVICES}/*/{path}" for path in ("ports/*/gid_attrs/ndevs/0", "parent", "device/net/*/dev_port")),
        *([f"{DEVICES}/*/device/net/*/broadcast"] if fabric.infiniband else []),
    )
    return {port: name for port in fabric.node(node).ports if (name := _netdev(fabric, port, found))}


def _netdev(fabric: Fabric, port: Port, found: Mapping[str, str]) -> str | None:
    # The first GID names it, but not on InfiniBand, and a port that is down may have none. A PCI device lists its
    # interfaces, and a software device names its parent.
    if name := found.get(f"{port_dir(port)}/gid_attrs/ndevs/0") or found.get(f"{DEVICES}/{port.device}/parent"):
        return name
    net = f"{DEVICES}/{port.device}/device/net/"
    listed = [
        path.removeprefix(net).removesuffix("/dev_port")
        for path, index in found.items()
        if path.startswith(net) and path.endswith("/dev_port") and index == str(port.number - 1)
    ]
    if fabric.infiniband:
        # IPoIB has a child interface for each further partition.
        # Its key is in its broadcast address, which unlike `pkey` every child has.
        pkey = (FULL_MEMBER | fabric.infiniband.pkey).to_bytes(2).hex(":").split(":")
        listed.sort(key=lambda name: (found.get(f"{net}{name}/broadcast", "").split(":")[8:10] != pkey, len(name)))
    return next(iter(listed), None)


async def netdev(session: Session, port: Port) -> str:
    """The port's network interface."""
    if name := (await netdevs(session, port.node)).get(port):
        return name
    # It may have come since: a DGX Spark shows its NIC only once a cable is in.
    again = await _read_netdevs(session, port.node)
    netdevs.update({**await netdevs(session, port.node), **again}, session, port.node)
    if name := again.get(port):
        return name
    await require_port(session, port)
    if not session.fabric.infiniband:
        raise host.unreadable(port.node, f"{port_dir(port)}/gid_attrs/ndevs/0")
    summary = f"{port} has no IPoIB interface."
    remedy = (
        "Run `sudo modprobe ib_ipoib` there. If the rails are not to carry IP, take their subnets out of the inventory."
    )
    raise Obstacle(fault(causes.IPOIB_MISSING, (port.name,), summary, remedy))


async def state(session: Session, port: Port) -> str:
    """Such as ACTIVE or DOWN."""
    path = f"{port_dir(port)}/state"
    return host.content(await host.read(session, port.node, path), port.node, path).partition(":")[2].strip()


async def facts(session: Session, port: Port) -> dict[str, str]:
    return (await node_facts(session, port.node))[port]


async def node_facts(session: Session, node: str) -> dict[Port, dict[str, str]]:
    names = {"fw_ver": "firmware", "board_id": "board"}
    found = await host.read_whole(session, node, *(f"{DEVICES}/*/{file}" for file in (*names, _GUID)))
    return {
        port: {name: text for file, name in names.items() if (text := found.get(f"{DEVICES}/{port.device}/{file}"))}
        | stated({"nic guid": found.get(f"{DEVICES}/{port.device}/{_GUID}")})
        for port in session.fabric.node(node).ports
    }


def gid_request(session: Session, node: str, ports: Iterable[Port]) -> Read:
    """The first request of `gid_indexes`: the slot in which each port's GID last was."""
    last = _last_slots(session, node)
    return _gid_files(tuple([(port.device, port.number, last.get(port.index, _USUAL_GID)) for port in ports]))


def _last_slots(session: Session, node: str) -> dict[int, int]:
    return _GID_SLOTS.of(session.nodes).setdefault(node, {})


@lru_cache(maxsize=256)
def _gid_files(slots: tuple[tuple[str, int, int | str], ...]) -> Read:
    return Read(tuple(f"{DEVICES}/{name}/ports/{n}/{table}/{slot}" for name, n, slot in slots for table in _GID_TABLES))


def _gid(address: Address) -> str:
    return (_IPV4_MAPPED + address.packed)[-16:].hex(":", 2)


async def gid_address(session: Session, port: Port, slot: int) -> Address | None:
    """The address whose RoCE v2 GID is in this slot."""
    paths = _gid_files(((port.device, port.number, slot),)).patterns
    found = await host.read_whole(session, port.node, *paths)
    if found.get(paths[1]) != "RoCE v2":
        return None
    try:
        gid = IPv6Address(found.get(paths[0], ""))
    except ValueError:
        raise host.unreadable(port.node, paths[0]) from None
    return gid.ipv4_mapped or gid


async def gid_indexes(
    session: Session, node: str, addresses: Mapping[Port, Address], names: Mapping[Port, str]
) -> dict[Port, int]:
    """Where the RoCE v2 GID of each address is now, if it has one. A flap moves it, so it is read every time.

    `names` are the interfaces that hold the addresses. A VLAN's GIDs are in its parent's table, and name the VLAN.
    """
    last, left, indexes = _last_slots(session, node), addresses, {}
    # Tables have up to 1,024 slots. The one wanted is nearly always where it last was, or else among the first ten.
    for slots in ("", "?", "*"):
        if not left:
            break
        wild = _gid_files(tuple((port.device, port.number, slots) for port in left)) if slots else None
        read, lacking = host.read_whole if slots == "*" else host.read, {}
        found = await read(session, node, *(wild or gid_request(session, node, left)).patterns)
        for port, address in left.items():
            base = port_dir(port)
            listed = _slots_listed(base, found) if slots else (last.get(port.index, _USUAL_GID),)
            gid = (_gid(address), "RoCE v2", names.get(port))
            for slot in listed:
                if gid == tuple([found.get(f"{base}/{table}/{slot}") for table in _GID_TABLES]):
                    indexes[port] = last[port.index] = slot
                    break
            else:
                lacking[port] = address
        left = lacking
    return indexes


def _slots_listed(base: str, found: Iterable[str]) -> list[int]:
    return [int(slot) for path in found if (slot := path.removeprefix(f"{base}/gids/")).isdecimal()]


def gid_lacking(port: Port, address: Address) -> Problem:
    summary = f"{port} has the address {address} but no RoCE v2 GID for it."
    remedy = (
        "Check that its interface is up, and that RoCE is on: `devlink dev param show` should list enable_roce as true."
    )
    return fault(causes.GID_WRONG_TYPE, (port.name,), summary, remedy)


async def active_mtu(session: Session, port: Port) -> int:
    # One listing serves all of a node's ports, unless a device that cannot be opened cuts it short.
    answer = await session.run(port.node, "ibv_devinfo")
    if not answer.ran().output.ok:
        answer = await session.run(port.node, "ibv_devinfo", "-d", port.device)
    for found in answer.parsed(infiniband.parse_ibv_devinfo).devices:
        for entry in found.ports:
            if (found.name, entry.number) == (port.device, port.number) and entry.active_mtu:
                return entry.active_mtu
    raise answer.unreadable(f"it shows no active MTU for {port.device}")


_STATUS_FILES = ("link_layer", "state", "phys_state", "rate", "sm_lid")
_PATTERNS = tuple(f"{DEVICES}/*/ports/*/{name}" for name in _STATUS_FILES)
_RATE = re.compile(r"([0-9]{1,5}(?:\.[0-9])?) Gb/sec(?: \(([0-9]{1,2})X)?")
# The kernel prints a state as its number and then its name. ACTIVE_DEFER (5) is a moment's recovery.
_STATES = {"1": "DOWN", "2": "INIT", "3": "ARMED", "4": "ACTIVE", "5": "ACTIVE"}
_PKEY = re.compile(r"0x[0-9a-f]{4}")


@dataclass(frozen=True)
class PortStatus:
    """RoCE ports have one too, in InfiniBand's words."""

    layer: str
    state: str
    """DOWN, INIT, ARMED or ACTIVE; empty for any other."""
    physical: str
    """Such as LinkUp, Polling or Disabled."""
    rate_gbps: float | None
    """A port that is down still shows one."""
    width: int | None
    manager_lid: str

    @property
    def linked(self) -> bool:
        return self.state in ("INIT", "ARMED", "ACTIVE")


async def port_statuses(session: Session, node: str, *, brief: bool = False) -> Mapping[tuple[str, int], PortStatus]:
    """Every RDMA port of a node, by device and port number. `brief` reads only the link layer and the state."""
    return (await session.ask(node, Read(_PATTERNS[:2] if brief else _PATTERNS))).parsed(_statuses)


async def is_active(session: Session, port: Port) -> bool:
    path = f"{port_dir(port)}/state"
    number = host.content(await host.read(session, port.node, path), port.node, path).partition(":")[0]
    if number not in _STATES:
        raise host.unreadable(port.node, path)
    return _STATES[number] == "ACTIVE"


def _statuses(text: str) -> dict[tuple[str, int], PortStatus]:
    found = procfs.parse_files(text)
    bases = (path.removesuffix("/link_layer") for path in found if path.endswith("/link_layer"))
    return {
        (parts[-3], int(parts[-1])): _status(*(found.get(f"{base}/{name}", "") for name in _STATUS_FILES))
        for base in bases
        if len(parts := base.split("/")) > 2 and parts[-1].isdecimal()
    }


def _status(layer: str, state: str, physical: str, rate: str, manager_lid: str) -> PortStatus:
    figures = _RATE.match(rate)
    return PortStatus(
        layer,
        _STATES.get(state.partition(":")[0], ""),
        physical.partition(":")[2].strip(),
        float(figures[1]) if figures else None,
        int(figures[2]) if figures and figures[2] else None,
        manager_lid,
    )


async def pkey_indexes(session: Session, node: str, ports: Sequence[Port]) -> dict[Port, int | Obstacle]:
    """Where each port's table has the design's partition, with full membership."""
    design = session.fabric.infiniband
    assert design, "only InfiniBand has partitions"
    wanted, tables = FULL_MEMBER | design.pkey, {port: dict[int, int]() for port in ports}
    # A table has 128 slots, which the manager fills from the start.
    for slots in ("0", "?", "*"):
        if left := [port for port in ports if wanted not in tables[port].values()]:
            read = host.read_whole if slots == "*" else host.read
            found = await read(session, node, *(f"{port_dir(port)}/pkeys/{slots}" for port in left))
            tables |= {port: _pkey_table(f"{port_dir(port)}/pkeys/", found) for port in left}
    indexes: dict[Port, int | Obstacle] = {}
    for port, table in tables.items():
        index = next((index for index, key in table.items() if key == wanted), None)
        indexes[port] = await _not_in_partition(session, port, table, wanted) if index is None else index
    return indexes


def _pkey_table(base: str, found: Mapping[str, str]) -> dict[int, int]:
    slots = ((path.removeprefix(base), text) for path, text in found.items())
    return {int(slot): int(text, 16) for slot, text in slots if slot.isdecimal() and _PKEY.fullmatch(text)}


async def _not_in_partition(session: Session, port: Port, table: Mapping[int, int], wanted: int) -> Obstacle:
    layers = await link_layers(session, port.node)
    if problem := unsuitable(session.fabric, port, layers):
        return Obstacle(problem)
    if not table:
        return host.unreadable(port.node, f"{port_dir(port)}/pkeys")
    partition = wanted & ~FULL_MEMBER
    held = ", ".join(f"0x{key:04x}" for key in table.values() if key & ~FULL_MEMBER) or "none"
    standing = "is only a limited member of" if partition in table.values() else "is not in"
    other = next((f"0x{key & ~FULL_MEMBER:04x}" for key in table.values() if key > FULL_MEMBER), "...")
    summary = f"{port} {standing} the design's partition, 0x{partition:04x}. Its keys are: {held}."
    remedy = (
        "Make its GUID a full member in the subnet manager's partitions. If the cluster uses another "
        f"partition, write `infiniband: {{pkey: {other}}}` in the inventory."
    )
    return Obstacle(fault(causes.IB_SM_OR_PKEY, (port.name,), summary, remedy))
