"""lspci and rdma_topo."""

import json

from orchestrator.sim import pci, serials
from orchestrator.sim.hosts import Host
from orchestrator.sim.process import SBIN, Exit, Process, installed
from orchestrator.sim.sysfs import current_speed_gts

_ACS_BITS = ("SrcValid", "TransBlk", "ReqRedir", "CmpltRedir", "UpstreamFwd", "EgressCtrl", "DirectTrans")
_PORT_TYPES = {"root": "Root Port (Slot+)", "upstream": "Upstream Port", "downstream": "Downstream Port (Slot+)"}
_TOPO_FAILED = 100


@installed("lspci")
async def lspci(process: Process, args: list[str]) -> None:
    options, _ = process.options(args, "vDs:")
    flags = dict(options)
    if options.count(("-v", "")) < 2 or "-D" not in flags:
        process.not_modelled(args)
    wanted = flags.get("-s", "").lower()
    if wanted.strip("0123456789abcdef:."):
        process.fail("lspci: -s: Invalid slot number")
    chosen = (device for device in process.host.tree.devices if device.address.endswith(wanted))
    for device in sorted(chosen, key=lambda each: each.address):
        process.say(f"{device.address} {_title(process, device)}", f"\tNUMA node: {device.numa_node}")
        process.say(*_bus_range(process.host.tree, device))
        process.say(*(_capabilities(process, device) if process.root else ["\tCapabilities: <access denied>"]), "")


def _title(process: Process, device: pci.PciDevice) -> str:
    ports = (*process.host.ports, *process.host.other_ports)
    own = next((port for port in ports if port.function is device), next(iter(ports), None))
    nic = f"Mellanox Technologies {own.socket.nic.model if own else 'Device'}"
    titles = {
        "nic": f"Ethernet controller: {nic}",
        "dma": f"DMA controller: {nic} Data Direct Interface",
        "gpu": "3D controller: NVIDIA Corporation Device 31c2 (rev a1)",
        "root": "PCI bridge: Device 22b2 (prog-if 00 [Normal decode])",
    }
    return titles.get(device.role, f"PCI bridge: {nic} PCIe Bridge (prog-if 00 [Normal decode])")


def _bus_range(tree: pci.PciTree, bridge: pci.PciDevice) -> list[str]:
    below = [device.bus for device in tree.devices if device.domain == bridge.domain and bridge in device.chain[:-1]]
    if not below:
        return []
    return [f"\tBus: primary={bridge.bus:02x}, secondary={min(below):02x}, subordinate={max(below):02x}, sec-latency=0"]


def _acs_flags(register: int) -> str:
    return " ".join(f"{name}{'+' if register >> bit & 1 else '-'}" for bit, name in enumerate(_ACS_BITS))


def _capabilities(process: Process, device: pci.PciDevice) -> list[str]:
    speed_gts, faces_down = current_speed_gts(process.host, device), device.role in ("root", "downstream")
    # A port that faces down is not at fault for what is plugged into it, so lspci marks only the other end.
    slow, narrow = (
        " (downgraded)" * (less and not faces_down)
        for less in (speed_gts < device.speed_gts, device.width < device.full_width)
    )
    lines = [
        f"\tCapabilities: [60] Express (v2) {_PORT_TYPES.get(device.role, 'Endpoint')}, MSI 00",
        f"\t\tLnkCap:\tPort #0, Speed {device.speed_gts:g}GT/s, Width x{device.full_width}, ASPM not supported",
        "\t\tLnkCtl:\tASPM Disabled; RCB 64 bytes, Disabled- CommClk+",
        f"\t\tLnkSta:\tSpeed {speed_gts:g}GT/s{slow}, Width x{device.width}{narrow}",
    ]
    if ports := [port for port in (*process.host.ports, *process.host.other_ports) if port.function is device]:
        lines += [
            *("\tCapabilities: [48] Vital Product Data", "\t\tRead-only fields:"),
            f"\t\t\t[PN] Part number: {'SIM-NIC-01':<25}",
            f"\t\t\t[SN] Serial number: {serials.of_nic(ports):<15}",
            "\t\tEnd",
        ]
    if faces_down:
        lines += [
            "\tCapabilities: [170 v1] Access Control Services",
            f"\t\tACSCap:\t{_acs_flags(0b1011111)}",
            f"\t\tACSCtl:\t{_acs_flags(device.acs)}",
        ]
    return lines


@installed("rdma_topo", directory=SBIN, where=lambda fabric: fabric.machine.data_direct)
async def rdma_topo(process: Process, args: list[str]) -> None:
    if args not in (["check"], ["topo", "--json"]):
        process.not_modelled(args)
    host = process.host
    if not process.root:
        path = f"/sys/bus/pci/devices/{host.tree.devices[0].address}/vpd"
        process.quit(f"E: Cannot read sysfs path: {path}. Are you root?", status=_TOPO_FAILED)
    complexes = []
    for nic, dma in sorted(host.tree.dma_functions.items(), key=lambda pair: pair[0].address):
        if nic.address not in host.tree.by_address:
            continue
        if not (gpu := next((gpu.function for gpu in host.gpus if gpu.function.shares_switch(dma)), None)):
            reason = f"CX DMA function PCIDevice({dma.address}) does not have a nearby GPU"
            plea = "Are you running on a production system? If yes, please report this issue."
            process.quit(f"E: Unexpected topology structure: {reason}. {plea}", status=_TOPO_FAILED)
        complexes.append((nic, dma, gpu))
    if not complexes:
        process.quit("E: No supported topology detected", status=_TOPO_FAILED)
    if args[0] == "topo":
        process.say(*json.dumps([_complex(host, *each) for each in complexes], indent=4).splitlines())
        return
    lines = ["OK\tAll ConnectX DMA functions have correct PCI topology"]
    bridges = sorted(host.tree.devices, key=lambda each: each.address)
    lines += [_acs_line(bridge, bridge.acs_needed) for bridge in bridges if bridge.acs_needed]
    for group, (_, dma, gpu) in enumerate(complexes, start=20):
        subject = f"Kernel iommu_group for DMA {dma.address} and GPU {gpu.address} are"
        split = f"FAIL\t{subject} not equal {group} != {group + 20}"
        lines.append(split if host.iommu_groups_split else f"OK\t{subject} both {group}")
    process.say(*lines)
    if any(line.startswith("FAIL") for line in lines):
        raise Exit(_TOPO_FAILED)


def _complex(host: Host, nic: pci.PciDevice, dma: pci.PciDevice, gpu: pci.PciDevice) -> dict[str, object]:
    """A virtual function has no vital product data, by which the tool matches functions, and is not listed."""
    subsystems: dict[str, dict[str, list[str]]] = {}
    for name, ports in host.rdma_devices.items():
        if (port := next(iter(ports.values()))).function is nic and not port.uplinks:
            subsystems.setdefault(port.pci_address, {"infiniband": []})["infiniband"].append(name)
    addresses = {"rdma_nic_pf_bdf": nic.address, "rdma_dma_bdf": dma.address, "gpu_bdf": gpu.address}
    return {**addresses, "subsystems": subsystems, "numa_node": nic.numa_node}


def _acs_line(bridge: pci.PciDevice, needed: str) -> str:
    now = bridge.acs
    right = now & int(needed.replace("x", "1"), 2) | int(needed.replace("x", "0"), 2)
    subject = f"ACS for {'grace_rp' if bridge.role == 'root' else 'cx_switch'} {bridge.address} has"
    if now == right:
        return f"OK\t{subject} correct values {now:07b} = {needed}"
    return f"FAIL\t{subject} incorrect values {now:07b} != {needed}, ({now:#x} != {right:#x})"
