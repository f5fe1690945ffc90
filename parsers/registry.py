"""The tools whose saved logs `railcheck parse` reads."""

from collections.abc import Callable
from dataclasses import Field
from typing import Any, ClassVar, Protocol

from parsers import (
    dcgm,
    ethtool,
    gpu_burn,
    infiniband,
    kernel_log,
    lldpctl,
    mlnx_qos,
    mlxlink,
    nccl_tests,
    nvbandwidth,
    nvidia_smi,
    pcie,
    perftest,
    ping,
)


class Parsed(Protocol):
    """A dataclass whose `error` says what a failed or cut-off log shows, and is None for a complete one."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    @property
    def error(self) -> str | None: ...


TOOLS: dict[str, Callable[[str], Parsed]] = {
    "perftest-bw": perftest.parse_bandwidth,
    "perftest-lat": perftest.parse_latency,
    "nccl-tests": nccl_tests.parse,
    "nvbandwidth": nvbandwidth.parse,
    "dcgmi-diag": dcgm.parse,
    "ping": ping.parse,
    "ethtool": ethtool.parse_link,
    "ethtool-driver": ethtool.parse_driver,
    "ethtool-stats": ethtool.parse_stats,
    "ethtool-module": ethtool.parse_transceiver,
    "ibstat": infiniband.parse_ibstat,
    "mlxlink": mlxlink.parse,
    "lldpctl": lldpctl.parse,
    "ibv-devinfo": infiniband.parse_ibv_devinfo,
    "show-gids": infiniband.parse_show_gids,
    "mlnx-qos": mlnx_qos.parse,
    "lspci": pcie.parse_lspci,
    "kernel-log": kernel_log.parse,
    "gpu-burn": gpu_burn.parse,
    "nvidia-smi-xml": nvidia_smi.parse_gpus,
    "nvidia-smi-nvlink": nvidia_smi.parse_nvlinks,
    "nvidia-smi-topo": nvidia_smi.parse_topology,
}
