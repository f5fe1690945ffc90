"""The versions that a hand-over lists, and where a record's facts keep them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from orchestrator.record.run import Facts

NO_FIRMWARE = "none"
"""What a passive copper cable has."""
SWITCH = "switch"
"""The fact that names the switch that a port is cabled to."""


@dataclass(frozen=True)
class Item:
    key: str
    """Its name in a matrix."""
    label: str
    fact: str
    of: Literal["node", "port", "gpu", "switch"]
    kind: str | None = None
    """The fact that tells one model of the part from another. Versions compare only within a model."""


KERNEL = Item("kernel", "kernel", "kernel", "node")
NIC_DRIVER = Item("nic_driver", "NIC driver", "nic driver", "node")
RDMA_CORE = Item("rdma_core", "rdma-core", "rdma-core", "node")
NIC_PSID = Item("nic_psid", "NIC PSID", "board", "port")
NIC_FIRMWARE = Item("nic_firmware", "NIC firmware", "firmware", "port", NIC_PSID.fact)
CABLE_PART = Item("cable_part", "cable part", "cable part", "port")
CABLE_FIRMWARE = Item("cable_firmware", "cable firmware", "cable firmware", "port", CABLE_PART.fact)
GPU_DRIVER = Item("gpu_driver", "GPU driver", "gpu driver", "node")
GPU_VBIOS = Item("gpu_vbios", "GPU VBIOS", "vbios", "gpu", "model")
NCCL = Item("nccl", "NCCL", "nccl library", "node")
SWITCH_SOFTWARE = Item("switch_software", "switch software", "switch software", "switch")

ITEMS = (
    *(KERNEL, NIC_DRIVER, RDMA_CORE, NIC_PSID, NIC_FIRMWARE, CABLE_PART, CABLE_FIRMWARE),
    *(GPU_DRIVER, GPU_VBIOS, NCCL, SWITCH_SOFTWARE),
)


@dataclass(frozen=True)
class Reading:
    item: Item
    part: str
    version: str
    kind: str | None


def readings(facts: Facts) -> Iterator[Reading]:
    """A switch's version is a fact of each port that is cabled to it, and is given once."""
    for item in ITEMS:
        having = ((part, own) for part, own in facts.items() if item.fact in own)
        yield from dict.fromkeys(
            Reading(item, own[SWITCH] if item.of == "switch" else part, own[item.fact], own.get(item.kind or ""))
            for part, own in having
        )
