"""Parts that run another version than the rest."""

from orchestrator.sim.faults.kind import Fault, Site, SwitchSite, require, simulates
from orchestrator.sim.network import SwitchIdentity
from orchestrator.sim.versions import GpuVersions, HostVersions, PortVersions, nic_firmware
from orchestrator.spec.fabric import Fabric

_ON_HOST = {"kernel": "5.15.0-119-generic", "nic_driver": "23.10-3.2.2", "rdma_core": "47.0", "gpu_driver": "570.86.15"}
_ON_PORT = {"nic_psid": "LNV0000000058", "cable_part": "SIM-OTHER-01", "cable_firmware": "46.120.10"}
_PORT_ITEMS = ("nic_firmware", *_ON_PORT)
_GPU_ITEMS = ("gpu_vbios", "gpu_driver", "nccl")
_ITEMS = tuple(dict.fromkeys((*_PORT_ITEMS, *_ON_HOST, *_GPU_ITEMS)))


def _check(fault: Fault, fabric: Fabric) -> None:
    if fault.switch:
        require(fault.value is None, "a switch has only its software, so give no value")
        return
    valid = _PORT_ITEMS if fault.rail is not None else ("gpu_vbios",) if fault.gpu is not None else _ITEMS
    require(fault.value in (None, *valid), f"the value must be one of {', '.join(valid)}, not {fault.value!r}")
    require(fabric.gpus.count or fault.value not in _GPU_ITEMS, "the inventory has no GPUs")
    require(fabric.ports or fault.value not in _PORT_ITEMS, "the inventory has no rails")


def _skew_switch(site: SwitchSite) -> None:
    site.switch.state(SwitchIdentity).version = "5.13.1"


@simulates(
    "firmware-skew@station-b",
    ("NODE", "NODE:railN", "NODE:gpuN", "SWITCH", "SPINE"),
    _check,
    value="a key of the matrix, such as kernel (default: the part's own firmware)",
    in_switch=_skew_switch,
)
def _skew(site: Site) -> None:
    """One version differs from the rest of the fabric's. Nothing is slower for it."""
    item = site.value or ("nic_firmware" if site.ports else "gpu_vbios")
    if item in _ON_HOST:
        setattr(site.host.state(HostVersions), item, _ON_HOST[item])
    elif item == "nccl":
        site.host.software.nccl_version = (2, 27, 3)
    elif item == "gpu_vbios":
        for gpu in site.gpus:
            gpu.state(GpuVersions).vbios = "97.00.5E.00.03"
    else:
        for port in site.ports:
            # A NIC's firmware begins with the number of its chip.
            older = f"{nic_firmware(port).partition('.')[0]}.39.1002"
            setattr(port.state(PortVersions), item, _ON_PORT.get(item, older))
