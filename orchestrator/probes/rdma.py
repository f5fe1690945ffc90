"""RDMA devices: their netdev, state, GIDs and MTU."""

from ipaddress import IPv4Address, IPv6Address
from pathlib import PurePosixPath

from orchestrator.probes import host
from orchestrator.probes.answers import Obstacle
from orchestrator.probes.nodes import Session
from orchestrator.record.results import Problem
from orchestrator.spec.fabric import Port
from parsers import ibv_devinfo

DEVICES = "/sys/class/infiniband"
# IP, UDP and RoCE headers that must fit in the netdev's MTU beside the payload, as the kernel counts them.
_HEADROOM_BYTES = 96


def port_dir(port: Port) -> str:
    return f"{DEVICES}/{port.device}/ports/{port.number}"


def mtu_for(netdev_mtu: int) -> int:
    """The RDMA MTU that a netdev MTU allows."""
    return next((size for size in (4096, 2048, 1024, 512) if size + _HEADROOM_BYTES <= netdev_mtu), 256)


async def link_layers(session: Session, node: str) -> dict[tuple[str, int], str]:
    """Every RDMA port of a node, by device and port number."""
    found = await host.read(session, node, f"{DEVICES}/*/ports/*/link_layer")
    return {(parts[-4], int(parts[-2])): layer for path, layer in found.items() if (parts := path.split("/"))}


async def require_ethernet(session: Session, port: Port) -> None:
    layers = await link_layers(session, port.node)
    layer = layers.get((port.device, port.number))
    if layer is None:
        others = ", ".join(sorted({device for device, _ in layers})) or "none"
        raise Obstacle(
            Problem(
                status="fail",
                cause="device-missing",
                parts=(port.name,),
                summary=f"{port.node} has no RDMA device {port.device} with a port {port.number}; it has: {others}.",
                next="Correct the name under the node's `devices` in the inventory. If the name is right, look for "
                "the NIC in `lspci` and for driver errors in `dmesg`.",
            )
        )
    if layer != "Ethernet":
        raise Obstacle(
            Problem(
                status="fail",
                cause="wrong-link-layer",
                parts=(port.name,),
                summary=f"{port} runs {layer}, and RoCE needs Ethernet.",
                next=f"Run `sudo mlxconfig -d {port.device} set LINK_TYPE_P{port.number}=2` there, and reboot.",
            )
        )


async def netdev(session: Session, port: Port) -> str:
    """The port's network interface."""

    async def learn() -> str:
        # The first GID names it, but a port that is down may have none. A PCI device lists its interfaces, and a
        # software device names its parent.
        first_gid, parent = f"{port_dir(port)}/gid_attrs/ndevs/0", f"{DEVICES}/{port.device}/parent"
        found = await host.read(session, port.node, first_gid, parent, f"{DEVICES}/{port.device}/device/net/*/dev_port")
        listed = [
            PurePosixPath(path).parent.name
            for path, index in found.items()
            if path.endswith("/dev_port") and index == str(port.number - 1)
        ]
        if name := found.get(first_gid) or found.get(parent) or next(iter(listed), None):
            return name
        await require_ethernet(session, port)
        raise host.unreadable(port.node, first_gid)

    return await session.once(port.name, "netdev", learn)


async def state(session: Session, port: Port) -> str:
    """Such as ACTIVE or DOWN."""
    path = f"{port_dir(port)}/state"
    return host.content(await host.read(session, port.node, path), port.node, path).partition(":")[2].strip()


async def facts(session: Session, port: Port) -> dict[str, str]:
    names = {f"{DEVICES}/{port.device}/fw_ver": "firmware", f"{DEVICES}/{port.device}/board_id": "board"}
    found = await host.read(session, port.node, *names)
    return {name: found[path] for path, name in names.items() if found.get(path)}


def _ipv4(gid: str) -> IPv4Address | None:
    try:
        return IPv6Address(gid).ipv4_mapped
    except ValueError:
        return None


async def gid_index(session: Session, port: Port, address: IPv4Address) -> int:
    """Where the RoCE v2 GID of this address is now. A flap or a re-added address moves it, so it is never kept."""
    base, interface = port_dir(port), await netdev(session, port)
    # Tables have up to 1,024 slots, and the one wanted is nearly always among the first ten.
    for slots in ("?", "*"):
        found = await host.read(
            session, port.node, *(f"{base}/{table}/{slots}" for table in ("gids", "gid_attrs/types", "gid_attrs/ndevs"))
        )
        for path, gid in found.items():
            slot = path.removeprefix(f"{base}/gids/")
            if (
                slot.isdecimal()
                and _ipv4(gid) == address
                and found.get(f"{base}/gid_attrs/types/{slot}") == "RoCE v2"
                and found.get(f"{base}/gid_attrs/ndevs/{slot}") == interface
            ):
                return int(slot)
    raise Obstacle(
        Problem(
            status="fail",
            cause="gid-wrong-type",
            parts=(port.name,),
            summary=f"{port} has the address {address} but no RoCE v2 GID for it.",
            next=f"Check that {interface} is up, and that RoCE is on: `devlink dev param show` should list "
            "enable_roce as true.",
        )
    )


async def active_mtu(session: Session, port: Port) -> int:
    answer = await session.run(port.node, "ibv_devinfo", "-d", port.device)
    for found in answer.parsed(ibv_devinfo.parse).devices:
        for entry in found.ports:
            if (found.name, entry.number) == (port.device, port.number) and entry.active_mtu:
                return entry.active_mtu
    raise answer.unreadable(f"it shows no active MTU for {port.device}")
