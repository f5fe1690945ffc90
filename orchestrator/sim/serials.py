"""The serials of a simulated node's chassis and cards. Each has the shape of a real one."""

from dataclasses import dataclass

from orchestrator.sim.files import Entry, Private
from orchestrator.sim.hosts import Host, SimGpu, stable_uuid
from orchestrator.sim.ports import RailPort


@dataclass
class Delivery:
    """Of a node."""

    spare: bool = False
    """It has taken the place of the one that was there."""


def number(digits: int, *seed: object) -> str:
    return f"{stable_uuid(*seed).int % 10**digits:0{digits}}"


def dmi(host: Host) -> dict[str, Entry]:
    """A machine built from shop parts has a serial only on its mainboard."""
    own = number(10, host.name, host.state(Delivery).spare)
    self_built = any("GeForce" in gpu.name for gpu in host.compute_gpus)
    return {
        "sys_vendor": "Simulated",
        "product_name": "System Product Name" if self_built else "Simulated node",
        "product_serial": Private("To be filled by O.E.M." if self_built else f"S{own}"),
        "board_serial": Private(f"M{own}"),
    }


def of_gpu(host: Host, gpu: SimGpu) -> str:
    """On a Grace tray, two GPUs are one board. GeForce cards and a GB10 have none."""
    if "GeForce" in gpu.name or host.machine.unified_memory:
        return "N/A"
    return f"165{number(10, board(host, gpu)[0].uuid)}"


def board(host: Host, gpu: SimGpu) -> list[SimGpu]:
    if not (host.machine.c2c_gbytes_s and gpu.compute):
        return [gpu]
    return [each for each in host.compute_gpus if each.card.numa == gpu.card.numa]


def of_nic(ports: list[RailPort]) -> str:
    """`ports` are all those of the card. A Spark's has two PCIe links."""
    return f"MT2340J{number(5, ports[0].halves[0].mac)}"
