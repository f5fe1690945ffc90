"""What every CUDA program sees of a node: its GPUs, their NVLinks and its NVLink domain. Also nvidia-imex-ctl."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from orchestrator.sim import versions
from orchestrator.sim.hosts import Host, SimGpu, stable_uuid
from orchestrator.sim.process import Process, installed
from orchestrator.sim.traffic import ACS_REDIRECT_SHARE
from orchestrator.sim.world import World

DEFAULT_CLIQUE = 32766

Breakage = Literal["fabric", "clique", "imex", "channel"]


@dataclass
class NvlinkState:
    """Of one GPU."""

    down: int = 0
    speed_share: float = 1.0
    """Of the speed at which they should train."""
    carried_share: float = 1.0
    """What errors and retries leave of the speed that they report."""


@dataclass
class Tray:
    broken: Breakage | None = None


def link_speeds(host: Host, gpu: SimGpu) -> list[float]:
    """In GB/s, with 0 for a link that is down."""
    built, own = host.machine.nvlink, gpu.state(NvlinkState)
    if not (gpu.compute and built):
        return []
    return [built.gbytes_s * own.speed_share * (number >= own.down) for number in range(built.links)]


def copy_gbytes_s(host: Host, gpu: SimGpu) -> float:
    """What a copy gets through this GPU's NVLinks. 0 where it has none."""
    built, own = host.machine.nvlink, gpu.state(NvlinkState)
    if not (gpu.compute and built):
        return 0
    return built.copy_gbytes_s * (1 - own.down / built.links) * own.speed_share * own.carried_share * gpu.clock_share


def partition(world: World, host: Host) -> tuple[str, int] | None:
    """Its cluster UUID and clique. None until it has joined a fabric that spans nodes."""
    size, broken = world.fabric.gpus.nvlink_nodes, host.state(Tray).broken
    if size == 1 or broken == "fabric":
        return None
    cluster = stable_uuid("cluster", world.nvlink_domains[host.name].label)
    return str(cluster), 1 if broken == "clique" else DEFAULT_CLIQUE


def shares_memory(host: Host) -> bool:
    return host.state(Tray).broken not in ("imex", "channel")


@installed("nvidia-imex-ctl", where=lambda fabric: fabric.gpus.nvlink_nodes > 1)
async def imex_ctl(process: Process, args: list[str]) -> None:
    if args != ["-N"]:
        process.not_modelled(args)
    if process.host.state(Tray).broken == "imex":
        process.fail("Failed to connect to the IMEX command service: connection refused")
    hosts = [process.world.hosts[node.name] for node in process.world.nvlink_domains[process.host.name].nodes]
    # By node, the driver version of a service that is running.
    drivers = [
        h.state(versions.HostVersions).gpu_driver if h.reachable and h.state(Tray).broken != "imex" else ""
        for h in hosts
    ]
    process.say("Connectivity Table Legend:", "C - Connected - Ready for operation", "", "Nodes:")
    for number, (host, driver) in enumerate(zip(hosts, drivers, strict=True)):
        address = host.management.addresses[0].ip
        named = f"* {address} *" if host is process.host else f"- {address}"
        process.say(f"Node #{number:<3} {named:20} - {'READY' if driver else 'UNAVAILABLE':20} - Version: {driver}")
    process.say("", " Nodes From\\To " + "".join(f"{number:^4}" for number in range(len(hosts))))
    for number, own in enumerate(drivers):
        cells = ("I" if not own else "N" if not other else "C" if other == own else "!V!" for other in drivers)
        process.say(f"{number:8}       " + "".join(f"{cell:^4}" for cell in cells))
    process.say(f"Domain State: {'UP' if all(drivers) else 'DEGRADED'}")


THROUGH_HOST_SHARE = 0.83
"""Without peer access. Four RTX 5090s then all-reduce at the 35 GB/s of https://github.com/NVIDIA/nccl/issues/1639."""

UPLINK_COPY_SHARE = 0.869
"""A B300 copies 55.6 GB/s through the Gen5 x16 link above its NIC's switch."""


def visible_gpus(host: Host, env: Mapping[str, str]) -> list[SimGpu]:
    """CUDA_VISIBLE_DEVICES holds ordinals or the starts of UUIDs. CUDA stops at the first that it cannot use."""
    if "CUDA_VISIBLE_DEVICES" not in env:
        return host.gpus
    visible: list[SimGpu] = []
    for word in env["CUDA_VISIBLE_DEVICES"].split(","):
        named = [gpu for n, gpu in enumerate(host.gpus) if word == str(n) or (word[4:] and gpu.uuid.startswith(word))]
        if len(named) != 1:
            break
        visible += named
    return visible


@contextmanager
def working(gpus: Sequence[SimGpu], *, kernels: bool = True) -> Iterator[None]:
    for gpu in gpus:
        gpu.benchmarks += 1
        gpu.transfers += not kernels
    try:
        yield
    finally:
        for gpu in gpus:
            gpu.benchmarks -= 1
            gpu.transfers -= not kernels


def peer_access(host: Host, one: SimGpu, other: SimGpu) -> bool:
    return host.machine.peer_access and one is not other and one.compute and other.compute


def host_copy_gbytes_s(host: Host, gpu: SimGpu, *, to_gpu: bool) -> float:
    c2c = host.machine.c2c_gbytes_s
    if c2c and gpu.compute:
        return c2c[0 if to_gpu else 1] * gpu.clock_share
    above = (bridge.speed_gts * bridge.width * UPLINK_COPY_SHARE for bridge in gpu.function.chain)
    return min(gpu.function.payload_gbps, *above) / 8 * gpu.clock_share


def peer_copy_gbytes_s(host: Host, one: SimGpu, other: SimGpu) -> float:
    if over_nvlink := min(copy_gbytes_s(host, one), copy_gbytes_s(host, other)):
        return over_nvlink
    share = ACS_REDIRECT_SHARE if one.function.redirected or other.function.redirected else 1
    share = share if host.machine.peer_access else THROUGH_HOST_SHARE
    share *= min(one.clock_share, other.clock_share)
    return share * min(one.function.payload_gbps, other.function.payload_gbps) / 8
