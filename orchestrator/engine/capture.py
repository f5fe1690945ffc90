"""Reads one node, read-only, into a machine file that says nothing of whose node it is."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import yaml

from orchestrator.engine.rails import most, never_rails
from orchestrator.engine.survey import Rails, SeenNode
from orchestrator.lists import grouped
from orchestrator.probes import answers, gpus, host, pci
from orchestrator.probes.answers import Answer, Obstacle, attempt
from orchestrator.probes.nics import RdmaPort
from orchestrator.probes.nodes import Session
from orchestrator.probes.rdma import DEVICES
from orchestrator.spec import machine as file
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.machine import Machine
from parsers import nvidia_smi

_NIC_DRIVER = "/sys/module/mlx5_core/version"
_BENCHMARKS = ("nvbandwidth", "all_reduce_perf", "alltoall_perf", "sendrecv_perf")
# What Soft-RoCE gives in the RDMA lab's guests.
_SOFTWARE_RDMA = {"host_memory_gbps": 0.5, "latency_us": 800}
_COPY_SHARE = 0.8
# udev's names of this kind end in a MAC address or a GUID.
_HARDWARE_ADDRESS = re.compile(r"[0-9a-f]{12,}")
_NEUTRAL = "node"


async def capture(session: Session, seen: SeenNode, design: Fabric, rails: Rails, usual: Machine) -> Machine:
    """`usual` is a machine of the node's platform. It gives the rates that only a benchmark could measure."""
    node = seen.node.name
    listed = await gpus.listed(session, node) if seen.gpus else []
    addresses = [*(gpu.bus_id for gpu in listed), *(port.address for port in seen.nics.ports if port.address)]
    identity, tree, (software, unread) = await asyncio.gather(
        host.identity(session, node), pci.survey(session, node, addresses), _software(session, node, listed)
    )
    cards = _gpus(listed, tree, design)
    nvlinks = await session.run(node, "nvidia-smi", "nvlink", "-s") if listed else None
    pairs = await attempt(pci.data_direct_pairs(session, node)) if "data-direct" in design.gpus.gpudirect else {}
    if isinstance(pairs, Obstacle):
        unread, pairs = [*unread, f"Data Direct is left out: {pairs.problem.summary}"], {}
    functions = await pci.survey(session, node, [pair.dma for pair in pairs.values()]) if pairs else None
    dma = {nic: functions.of_address(pair.dma).route[1:] for nic, pair in pairs.items() if functions}
    firmware = await host.read(session, node, f"{DEVICES}/*/fw_ver")
    ports = [port.found for rail in rails for port in rail]
    rates: dict[str, Any] = {
        name: getattr(usual, name) for name in ("cores_per_socket", "host_memory_gbps", "latency_us")
    }
    if ports and not any(port.route for port in ports):
        rates |= _SOFTWARE_RDMA
    return Machine.model_construct(
        None,
        description="Captured from a real node.",
        sources={"The PCI tree, the devices and their state, the GPUs and the versions": "railcheck capture"},
        guesses=("The cores, the rates of memory and of copies, the latency, and the time to retrain.", *unread),
        planes=len(rails[0]) if rails else 1,
        halves=bool(rails) and design.halves,
        unified_memory=any(gpu.memory_total_mib is None for gpu in listed),
        peer_access=not (sum(card.compute for card in cards) > 1 and await _without_peers(session, node)),
        c2c_gbytes_s=usual.c2c_gbytes_s,
        nvlink=_nvlink(nvlinks, usual) if nvlinks and "GB/s" in nvlinks.output.stdout else None,
        software=software.having(kernel=identity.kernel),
        gpus=cards,
        nics=tuple(_nic(own, seen, design, ports, tree, dma, firmware) for own in _by_card(seen, ports)),
        **rates,
    )


async def _software(
    session: Session, node: str, listed: Sequence[nvidia_smi.SmiGpu]
) -> tuple[file.Software, list[str]]:
    tools = (*answers.PACKAGES, *_BENCHMARKS)
    found, files, memlock_bytes = await asyncio.gather(
        host.locate(session, node, *tools), host.read(session, node, _NIC_DRIVER), host.memlock_bytes(session, node)
    )
    facts: dict[str, Any] = {
        "nic_driver": files.get(_NIC_DRIVER),
        "memlock_bytes": memlock_bytes,
        "missing": tuple(tool for tool in tools if tool not in found),
    }
    if not listed:
        return file.Software().having(**facts), []
    driver = await gpus.driver(session, node)
    facts |= {"peermem": driver.peermem, "dmabuf": driver.dmabuf}
    facts |= {"gpu_driver": listed[0].driver} if listed[0].driver else {}
    return file.Software().having(**facts), ["NCCL's version."]


def _place(place: pci.PciLocation) -> dict[str, Any]:
    links = tuple(
        file.Link(hop.possible.speed_gts, hop.trained.width, max(hop.possible.width, hop.trained.width))
        for hop in reversed(place.hops)
    )
    numa = -1 if place.numa_node is None else place.numa_node
    return {"pci": place.route[1:], "numa": numa} | ({"pcie": links} if links else {})


def _gpus(listed: Sequence[nvidia_smi.SmiGpu], tree: pci.PciSurvey, design: Fabric) -> tuple[file.Gpu, ...]:
    largest = max(listed, key=lambda gpu: gpu.memory_total_mib or 0, default=None)

    def card(gpu: nvidia_smi.SmiGpu) -> file.Gpu:
        # A container can hide the PCI tree.
        place = tree.places.get(pci.address_link(gpu.bus_id))
        desktop = (each for each in gpu.processes if each.name and gpus.of_desktop(each, each.type))
        return file.Gpu.model_construct(
            None,
            name=gpu.name,
            memory_mib=gpu.memory_total_mib or 131072,
            vbios=gpu.vbios or "unknown",
            compute=bool(largest and gpu.name == largest.name),
            processes=tuple(
                file.GpuProcess(
                    name=PurePosixPath(str(each.name).split()[0]).name, memory_mib=each.used_memory_mib or 0
                )
                for each in desktop
            ),
            **(_place(place) if place else {"pci": (gpu.bus_id,)}),
        )

    return tuple(map(card, listed))


async def _without_peers(session: Session, node: str) -> bool:
    answer = await attempt(session.run(node, "nvidia-smi", "topo", "-p2p", "w"))
    if isinstance(answer, Obstacle) or not answer.output.ok:
        return False
    access = answer.parsed(nvidia_smi.parse_peer_access)
    return bool(access) and "OK" not in access.values()


def _nvlink(answer: Answer, usual: Machine) -> file.Nvlink:
    found = answer.parsed(nvidia_smi.parse_nvlinks).gpus
    links = max(len(gpu.active_gbytes_s) + len(gpu.inactive) for gpu in found)
    fastest = max(speed for gpu in found for speed in gpu.active_gbytes_s.values())
    known = usual.nvlink or file.Nvlink(
        links=links, gbytes_s=fastest, copy_gbytes_s=round(_COPY_SHARE * links * fastest)
    )
    return known.having(links=links, gbytes_s=fastest)


def _by_card(seen: SeenNode, rails: Sequence[RdmaPort]) -> list[list[RdmaPort]]:
    """The rails' cards come first and in their order, which is how a machine file numbers its rails."""
    order = {port.card: n for n, port in reversed(list(enumerate(rails)))}
    cards = grouped((port.card, port) for port in seen.nics.ports)
    return [cards[card] for card in sorted(cards, key=lambda card: (order.get(card, len(rails)), card))]


def _nic(
    ports: Sequence[RdmaPort],
    seen: SeenNode,
    design: Fabric,
    rails: Sequence[RdmaPort],
    tree: pci.PciSurvey,
    dma: Mapping[str, tuple[str, ...]],
    firmware: Mapping[str, str],
) -> file.Nic:
    first = min(ports, key=lambda port: (bool(port.physical), port.position))
    by_name = grouped((port.device.name, port) for port in ports)
    devices = sorted(by_name.values(), key=lambda own: (own[0].address or "", not own[0].verbs))
    return file.Nic.model_construct(
        None,
        model=f"Device {first.chip}" if first.chip else "Software device",
        pci_id=first.chip or "0x0000",
        board=first.board,
        firmware=firmware.get(f"{DEVICES}/{first.device.name}/fw_ver") or None,
        dma=dma.get(first.card, ()),
        devices=tuple(_device(own, first, seen, design, rails) for own in devices),
        **(_place(tree.of_address(first.address)) if first.address else {}),
    )


def _function(address: str | None) -> int:
    slot, _, function = (address or "0.0").rpartition(":")[2].partition(".")
    return int(slot, 16) * 8 + int(function)


def _device(
    ports: Sequence[RdmaPort], first: RdmaPort, seen: SeenNode, design: Fabric, rails: Sequence[RdmaPort]
) -> file.RdmaDevice:
    never = never_rails(seen.nics)
    on_rail = [port for port in ports if port in rails]
    caged = sorted(on_rail or [port for port in ports if port.device in seen.ports], key=lambda port: port.device)
    own = (caged or ports)[0]
    use: file.Use
    if on_rail or not own.verbs:
        use = "rail" if on_rail else "smi"
    elif own in never and not own.infiniband:
        use = "representors"
    else:
        use = "spare" if any(own.card == rail.card for rail in rails) and not own.gbps else "other"
    state = seen.ports.get(own.device)
    interface = state.interface if state else None
    up = not interface or interface.up
    # A port that is down shows a rate that means nothing.
    unlinked_gbps = design.link_gbps if on_rail else own.status.rate_gbps
    return file.RdmaDevice.model_construct(
        None,
        name=own.device.name,
        use=use,
        layer="infiniband" if own.infiniband else "ethernet",
        gbps=(state and state.speed_gbps) or own.gbps or unlinked_gbps or 1,
        width=own.status.width if own.gbps and own.status.width else 4,
        function=max(0, _function(own.address) - _function(first.address)),
        virtual_of=_function(own.physical) % 8 if own.physical else None,
        ports=max(port.device.number for port in ports),
        data_ports=tuple(port.device.number for port in caged) if len(caged) < len(ports) else (),
        netdevs=tuple(each.name for port in caged if (each := seen.ports[port.device].interface)),
        # One that is switched off shows no link, whatever is plugged in.
        linked=most(port.gbps for port in caged or ports) or not (up or own.infiniband),
        up=up,
        configured=not on_rail or own.infiniband or bool(state and state.subnet),
        mtu=state.holder.mtu if on_rail and state and state.holder and state.subnet else None,
    )


def anonymous_text(machine: Machine, host_names: Sequence[str]) -> str:
    """Serial numbers, GUIDs and addresses are never read. Names can hold one, or the host's name, and are replaced."""
    own = {part.lower() for name in host_names for part in (name, name.partition(".")[0])}
    words = "|".join(map(re.escape, sorted(own, key=len, reverse=True)))
    named = re.compile(rf"(?<![a-z0-9])(?:{words})(?![a-z0-9])", re.IGNORECASE)
    numbers: dict[str, str] = {}

    def replaced(text: str) -> str:
        text = _HARDWARE_ADDRESS.sub(lambda found: numbers.setdefault(found[0], f"{len(numbers):012x}"), text)
        return named.sub(_NEUTRAL, text)

    content = machine.model_dump(mode="json", exclude_defaults=True, exclude_none=True)
    content["software"]["kernel"] = replaced(machine.software.kernel)
    for device in (device for nic in content.get("nics", ()) for device in nic["devices"]):
        device["name"] = replaced(device["name"])
        if "netdevs" in device:
            device["netdevs"] = list(map(replaced, device["netdevs"]))
    return yaml.safe_dump({"format": machine.format, **content}, sort_keys=False, default_flow_style=None, width=120)
