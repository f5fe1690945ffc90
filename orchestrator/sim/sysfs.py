"""What a node shows under /sys and /proc."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from orchestrator.sim import counters, pci, serials, versions
from orchestrator.sim.files import Entry, FileSnapshot, FileTree, Private, Symlink
from orchestrator.sim.hosts import Host, stable_uuid
from orchestrator.sim.ports import FULL_MEMBER, Interface, RailPort
from orchestrator.sim.world import World

IDLE_GPU_GTS = 2.5
PKEY_SLOTS = 128
_VIRTUAL = "/sys/devices/virtual"
_VIRTUAL_FUNCTION = "0x101e"
_NO_PKEYS = dict.fromkeys(map(str, range(PKEY_SLOTS)), "0x0000")
_PCI_IDS: dict[pci.Role, tuple[str, str]] = {
    "root": ("0x8086", "0x060400"),
    "upstream": ("0x15b3", "0x060400"),
    "downstream": ("0x15b3", "0x060400"),
    "nic": ("0x15b3", "0x020000"),
    "dma": ("0x15b3", "0x080100"),
    "gpu": ("0x10de", "0x030200"),
}


@dataclass
class _Files:
    tree: FileTree | None = None


def snapshot(world: World, host: Host) -> FileSnapshot:
    own = host.state(_Files)
    own.tree = own.tree or FileTree(_root(world, host))
    return FileSnapshot(own.tree)


def forget(host: Host) -> None:
    """For after a restart, or when a VLAN has come or gone."""
    host.state(_Files).tree = None


def _root(world: World, host: Host) -> Entry:
    root: dict[str, Any] = {}

    @cache
    def directory(path: str) -> dict[str, Any]:
        parent, _, name = path.rpartition("/")
        found: dict[str, Any] = directory(parent).setdefault(name, {}) if path else root
        return found

    _add_devices(world, host, directory)
    directory("/proc").update(_proc(world, host))
    if host.gpus:
        driver = host.state(versions.HostVersions).gpu_driver
        version = f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {driver}  Release Build"
        # The closed kernel module is what takes DMA-BUF away.
        directory("/proc/driver/nvidia")["version"] = version if host.software.dmabuf else version.replace("Open ", "")
        if host.software.peermem:
            directory("/sys/module/nvidia_peermem")["initstate"] = "live"
    for path, entries in versions.files(host).items():
        directory(path).update(entries)
    for path in host.files:
        parent, _, name = path.rpartition("/")
        if parent not in host.files:
            directory(parent)[name] = partial(_written, host, path)
    if host.rdma_devices:
        directory("/dev/infiniband")["rdma_cm"] = None
    if (image := world.fabric.tools.image or "").startswith("/") and host.software.has_image:
        parent, _, name = image.rpartition("/")
        directory(parent)[name] = None
    directory("/sys/class/dmi/id").update(serials.dmi(host))
    directory("/etc")["machine-id"] = stable_uuid(host.name, "machine").hex
    return root


def _add_devices(world: World, host: Host, directory: Callable[[str], dict[str, Any]]) -> None:
    def function(device: pci.PciDevice, address: str) -> str:
        home = f"{device.path.rpartition('/')[0]}/{address}"
        directory(home).update(_pci_files(host, device))
        directory("/sys/bus/pci/devices")[address] = Symlink(home)
        return home

    for device in host.tree.devices:
        function(device, device.address)
    for gpu in host.gpus:
        directory("/sys/bus/pci/drivers/nvidia")[gpu.function.address] = Symlink(gpu.function.path)

    homes: dict[Interface, str] = {}
    for index, (name, ports) in enumerate(host.rdma_devices.items()):
        first = next(iter(ports.values()))
        on_pci = first.socket.nic.pci
        for port in (port for port in ports.values() if on_pci and (port is first or port.name in host.interfaces)):
            homes[port] = home = function(port.function, port.pci_address)
            directory(home)["device"] = _VIRTUAL_FUNCTION if port.uplinks else port.socket.nic.pci_id
            if (physical := port.socket.device.virtual_of) is not None:
                directory(home)["physfn"] = Symlink(function(port.function, port.function.address_of(physical)))
        home = homes.get(first, _VIRTUAL)
        directory(f"{home}/infiniband")[name] = _rdma_device(world, ports, home)
        directory("/sys/class/infiniband")[name] = Symlink(f"{home}/infiniband/{name}")
        if first.verbs:
            directory(f"/sys/class/infiniband_verbs/uverbs{index}")["ibdev"] = name
    for port in (port for port in host.ports if port.vlan):
        directory("/sys/class/net")[port.ip_name] = {"ifindex": port.vlan_index}
    for interface in host.interfaces.values():
        home = homes.get(interface, _VIRTUAL)
        directory(f"{home}/net")[interface.name] = partial(_netdev, world, interface, home)
        directory("/sys/class/net")[interface.name] = Symlink(f"{home}/net/{interface.name}")
        if interface.vlan:
            directory("/sys/class/net")[interface.vlan.name] = {"ifindex": interface.vlan_index}


def _written(host: Host, path: str) -> Entry:
    inner = {each.rpartition("/")[2]: _written(host, each) for each in host.files if each.rpartition("/")[0] == path}
    return inner | {name: text if path.startswith("/run") else Private(text) for name, text in host.files[path].items()}


def current_speed_gts(host: Host, device: pci.PciDevice) -> float:
    """An idle GPU slows its link down, and the bridge above it shows the same."""
    resting = any(gpu.idle for gpu in host.gpus if device is gpu.function or device is gpu.function.parent)
    return IDLE_GPU_GTS if resting else device.speed_gts


def _pci_files(host: Host, device: pci.PciDevice) -> dict[str, Entry]:
    cores, socket = host.machine.cores_per_socket, max(device.numa_node, 0)
    vendor, pci_class = _PCI_IDS[device.role]
    if device.role == "gpu" and any(gpu.function is device and not gpu.compute for gpu in host.gpus):
        pci_class = "0x030000"  # a VGA controller
    return {
        "vendor": vendor,
        "class": pci_class,
        "numa_node": device.numa_node,
        "local_cpulist": f"{socket * cores}-{(socket + 1) * cores - 1}",
        "max_link_speed": f"{device.speed_gts:.1f} GT/s PCIe",
        "max_link_width": device.full_width,
        "current_link_speed": lambda: f"{current_speed_gts(host, device):.1f} GT/s PCIe",
        "current_link_width": device.width,
    }


def _netdev(world: World, interface: Interface, home: str) -> Entry:
    up = interface.admin_up
    files: dict[str, Entry] = {
        "address": interface.hardware_address,
        "broadcast": interface.broadcast_address,
        "ifindex": interface.index,
        "mtu": interface.mtu,
        "operstate": "up" if interface.running else "down",
        "carrier": int(interface.running) if up else None,
        "speed": (round(interface.shown_gbps * 1000) if interface.carrier else -1) if up else None,
        "carrier_down_count": partial(counters.link_downs, world, interface),
        "dev_port": 0,
        "statistics": partial(counters.netdev_statistics, interface),
    }
    if isinstance(interface, RailPort):
        device = interface.socket.device
        switched = device.use == "representors"
        files |= {"dev_port": 0 if switched else interface.number - 1, "device": Symlink(home)}
        if not (interface.infiniband or device.virtual_of is not None or home == _VIRTUAL):
            files["phys_port_name"] = f"p{device.function + device.cages.index(interface.number)}"
        if interface.infiniband:
            files |= {"mode": "datagram", "pkey": f"0x{FULL_MEMBER | interface.pkeys[-1]:04x}"}
    return files


def _rdma_device(world: World, ports: dict[int, RailPort], home: str) -> Entry:
    first = next(iter(ports.values()))
    files: dict[str, Entry] = {
        "fw_ver": partial(versions.nic_firmware, first),
        "node_guid": first.guid,
        "sys_image_guid": next(each for each in (*first.host.ports, first) if each.function is first.function).guid,
        "ports": {str(number): _rdma_port(world, port) for number, port in ports.items()},
    }
    if home == _VIRTUAL:
        return files | {"parent": first.name}
    chip = f"MT{int(first.socket.nic.pci_id, 16)}"
    return files | {"board_id": partial(versions.nic_psid, first), "hca_type": chip, "device": Symlink(home)}


def _states(port: RailPort) -> tuple[str, str]:
    """A representor shows itself down, even where its uplink has a link."""
    if not (port.carrier and port.has_gids):
        return "1: DOWN", "2: Polling" if port.infiniband else "3: Disabled"
    return "4: ACTIVE" if port.active else "2: INIT", "5: LinkUp"


def _rdma_port(world: World, port: RailPort) -> Entry:
    return {
        "state": lambda: _states(port)[0],
        "phys_state": lambda: _states(port)[1],
        "rate": partial(_rate, port),
        "link_layer": lambda: port.link_layer,
        "lid": lambda: "0xffff" if port.infiniband and not port.active else f"0x{port.lid:x}",
        "sm_lid": lambda: "0x1" if port.infiniband and port.active else "0x0",
        "pkeys": partial(_pkeys, port),
        "gids": lambda: port.gids.values_shown,
        "gid_attrs": {"types": lambda: port.gids.types_shown, "ndevs": lambda: port.gids.netdevs_shown},
        "counters": partial(counters.port_counters, world, port),
        "hw_counters": partial(counters.queue_counters, port),
    }


def _rate(port: RailPort) -> str:
    if port.carrier or not port.has_gids:
        return f"{port.shown_gbps:g} Gb/sec ({port.width}X {port.lane_speed})"
    return "10 Gb/sec (4X SDR)" if port.infiniband else "40 Gb/sec (4X QDR)"


def _pkeys(port: RailPort) -> Entry:
    return (_NO_PKEYS if port.infiniband else {}) | {str(n): f"0x{key:04x}" for n, key in enumerate(port.pkeys)}


def _proc(world: World, host: Host) -> dict[str, Entry]:
    def arp_settings() -> Entry:
        ignore, announce = (1, 2) if host.rails_kept_apart else (0, 0)
        settings = {"arp_ignore": ignore, "arp_announce": announce, "arp_filter": 0, "rp_filter": 2}
        return dict.fromkeys(
            ("all", "default", "lo", *host.interfaces, *(each.ip_name for each in host.ports)), settings
        )

    def ipv6_settings() -> Entry:
        off = {name: each.ipv6_disabled for each in host.interfaces.values() for name in (each.name, each.ip_name)}
        return {
            name: {"disable_ipv6": int(value), "addr_gen_mode": 0} for name, value in (off | {"default": 0}).items()
        }

    def uptime() -> Entry:
        seconds = counters.UPTIME_S + world.clock.now_s
        return f"{seconds:.2f} {seconds * host.cores:.2f}"

    memlock = host.software.memlock_bytes or "unlimited"
    limits = [
        ("Limit", "Soft Limit", "Hard Limit", "Units"),
        ("Max open files", 1024, 1048576, "files"),
        ("Max locked memory", memlock, memlock, "bytes"),
    ]
    return {
        "uptime": uptime,
        "net": {"tcp": lambda: _sockets([22, *host.listeners], 8), "tcp6": _sockets([22], 32)},
        "self": {
            "limits": "\n".join("{:<25} {:<20} {:<20} {:<10}".format(*row) for row in limits),
            # Every machine's first namespace has this same number.
            "ns": {"net": Symlink("/proc/self/ns/net:[4026531840]"), "net:[4026531840]": None},
        },
        "sys": {
            "kernel": {
                "hostname": host.name,
                "osrelease": host.state(versions.HostVersions).kernel,
                "random": {"boot_id": str(stable_uuid(host.name, "boot" + "+" * host.boots))},
            },
            "net": {"ipv4": {"conf": arp_settings}, "ipv6": {"conf": ipv6_settings}},
        },
    }


def _sockets(listening: list[int], digits: int) -> str:
    anywhere = "0" * digits
    header = "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode"
    rows = (
        f"{n:4}: {anywhere}:{port:04X} {anywhere}:0000 0A 00000000:00000000 00:00000000 00000000     0        0 "
        f"{20000 + port} 1 0000000000000000 100 0 0 10 0"
        for n, port in enumerate(listening)
    )
    return "\n".join((header, *rows))
