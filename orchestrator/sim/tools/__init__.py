"""The programs on a simulated node."""

from orchestrator.sim.process import Tool
from orchestrator.sim.tools import ethtool, ip, netconfig, perftest, ping, roce, shell
from orchestrator.spec.fabric import Fabric

TOOLS: dict[str, Tool] = {
    "cma_roce_tos": roce.cma_roce_tos,
    "env": shell.env,
    "ethtool": ethtool.ethtool,
    "ib_write_bw": perftest.perftest,
    "ib_write_lat": perftest.perftest,
    "ibv_devinfo": roce.ibv_devinfo,
    "id": shell.user_id,
    "ip": ip.ip,
    "mlnx_qos": roce.mlnx_qos,
    "netplan": netconfig.netplan,
    "nmcli": netconfig.nmcli,
    "ping": ping.ping,
    "printenv": shell.printenv,
    "rm": shell.rm,
    "taskset": shell.taskset,
    "true": shell.true,
}
_IN_SBIN = {"cma_roce_tos", "ethtool", "ip", "netplan"}


def installed_programs(fabric: Fabric) -> dict[str, str]:
    """Each program's path: where the inventory says that it is, or else where its package puts it."""
    return {
        name: fabric.tools.paths.get(name, f"/usr/{'sbin' if name in _IN_SBIN else 'bin'}/{name}") for name in TOOLS
    }
