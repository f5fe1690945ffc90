"""The programs on a simulated node."""

from pathlib import PurePosixPath

from orchestrator.sim.hardware import hardware_of
from orchestrator.sim.process import Tool
from orchestrator.sim.tools import (
    ethtool,
    ip,
    mpi,
    netconfig,
    nvbandwidth,
    nvidia_smi,
    pcie,
    perftest,
    ping,
    roce,
    shell,
)
from orchestrator.sim.tools.nccl import job
from orchestrator.sim.tools.nccl.rates import COLLECTIVES
from orchestrator.spec.fabric import Fabric

_EVERYWHERE: dict[str, Tool] = {
    "cma_roce_tos": roce.cma_roce_tos,
    "env": shell.env,
    "ethtool": ethtool.ethtool,
    "ib_write_bw": perftest.perftest,
    "ib_write_lat": perftest.perftest,
    "ibv_devinfo": roce.ibv_devinfo,
    "id": shell.user_id,
    "ip": ip.ip,
    "lspci": pcie.lspci,
    "mlnx_qos": roce.mlnx_qos,
    "netplan": netconfig.netplan,
    "nmcli": netconfig.nmcli,
    "ping": ping.ping,
    "printenv": shell.printenv,
    "rm": shell.rm,
    "sh": shell.sh,
    "taskset": shell.taskset,
    "true": shell.true,
}
_WITH_GPUS: dict[str, Tool] = {
    "mpirun": mpi.mpirun,
    "nvbandwidth": nvbandwidth.nvbandwidth,
    "nvidia-smi": nvidia_smi.nvidia_smi,
    "orted": mpi.orted,
    **dict.fromkeys(COLLECTIVES, job.alone),
}
_WITH_DATA_DIRECT: dict[str, Tool] = {"rdma_topo": pcie.rdma_topo}
TOOLS = _EVERYWHERE | _WITH_GPUS | _WITH_DATA_DIRECT
_IN_SBIN = {"cma_roce_tos", "ethtool", "ip", "netplan", "rdma_topo"}


def installed_programs(fabric: Fabric) -> dict[str, str]:
    """Each program's path: where the inventory says that it is, or else where its package puts it."""
    names = [*_EVERYWHERE, *fabric.tools.prefix[:1]]
    if fabric.gpus.count:
        names += [*_WITH_GPUS, *(_WITH_DATA_DIRECT if hardware_of(fabric.platform).data_direct else ())]
    paths = {name: str(PurePosixPath("/usr/sbin" if name in _IN_SBIN else "/usr/bin", name)) for name in names}
    if "mpirun" in paths and "mpirun" in fabric.tools.paths:
        paths["orted"] = str(PurePosixPath(fabric.tools.paths["mpirun"]).with_name("orted"))
    return {name: fabric.tools.paths.get(name, path) for name, path in paths.items()}
