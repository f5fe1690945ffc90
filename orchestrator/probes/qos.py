"""RoCE quality of service on a ConnectX port."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal

from orchestrator.probes import pci, rdma
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Session
from orchestrator.record import causes
from orchestrator.record.results import fault
from orchestrator.spec.fabric import Roce
from orchestrator.topology.model import Port
from parsers import mlnx_qos

QosSetting = Literal["trust", "pfc", "tos"]
NAMES: dict[QosSetting, str] = {"trust": "priority trust", "pfc": "PFC priorities", "tos": "RoCE ToS"}
NO_PAUSE = "rx off tx off"
# Ports that are set up alike give the same text.
_parse = lru_cache(mlnx_qos.parse)


@dataclass(frozen=True)
class PortQos:
    settings: Mapping[QosSetting, str | Obstacle]
    """Each that the design asks for. In a virtual machine, only the ToS can be seen."""
    trust: str | None = None
    priorities: Mapping[int, int] = field(default_factory=dict)
    """By DSCP. Empty unless the port trusts DSCP."""
    parent: str | None = None
    """For a virtual function, the physical one's interface that all but the ToS were read from."""


def _listed(enabled: tuple[int, ...]) -> str:
    return ",".join(map(str, sorted(enabled))) or "off"


def wanted(roce: Roce) -> dict[QosSetting, str]:
    """The settings that the design asks for, spelt as `read` spells them."""
    settings: dict[QosSetting, str | None] = {
        "trust": roce.trust,
        "pfc": None if roce.pfc is None else _listed(roce.pfc),
        "tos": None if roce.tos is None else str(roce.tos),
    }
    return {name: value for name, value in settings.items() if value is not None}


def roce_dscp(roce: Roce) -> int | None:
    """The DSCP that has to land in a priority with PFC, if the design has both. The ToS ends in two bits of ECN."""
    return roce.tos >> 2 if roce.pfc and roce.tos is not None else None


def default_priority(dscp: int) -> int:
    return dscp >> 3


def tos_command(port: Port) -> tuple[str, ...]:
    return ("cma_roce_tos", "-d", port.device, "-p", str(port.number))


def command(port: Port, netdev: str, setting: str, value: str) -> tuple[str, ...]:
    """What gives the port this trust, entry of the DSCP map, global pause, PFC or ToS."""
    flags = ("1" if str(priority) in value.split(",") else "0" for priority in range(8))
    return {
        "trust": ("mlnx_qos", "-i", netdev, "--trust", value),
        "dscp": ("mlnx_qos", "-i", netdev, "--dscp2prio", f"set,{value}"),
        "pause": ("ethtool", "-A", netdev, *value.split()),
        "pfc": ("mlnx_qos", "-i", netdev, "--pfc", ",".join(flags)),
        "tos": (*tos_command(port), "-t", value),
    }[setting]


async def read(session: Session, port: Port, setting: QosSetting) -> str:
    if setting == "tos":
        answer = await session.run(port.node, *tos_command(port), sudo=True)
        if "Module rdma_cm is not loaded" in answer.combined:
            summary = f"The RoCE ToS cannot be read on {port.node}: the module rdma_cm is not loaded."
            remedy = "Run `sudo modprobe rdma_cm` there."
            raise Obstacle(fault(causes.TOOL_FAILED, (port.node,), summary, remedy, "error"))
        return str(answer.parsed(mlnx_qos.parse_roce_tos))
    return _spelt(await _query(session, port.node, await rdma.netdev(session, port)), setting)


async def priorities(session: Session, port: Port) -> dict[int, int]:
    return _by_dscp(await _query(session, port.node, await rdma.netdev(session, port)))


def _spelt(found: mlnx_qos.Qos, setting: QosSetting) -> str:
    return _listed(found.pfc) if setting == "pfc" else str(found.trust)


def _by_dscp(found: mlnx_qos.Qos) -> dict[int, int]:
    """The driver gives priority 0 to a DSCP whose entry was deleted."""
    return {dscp: found.dscp_to_priority.get(dscp, 0) for dscp in range(64)} if found.trust == "dscp" else {}


async def _query(session: Session, node: str, netdev: str) -> mlnx_qos.Qos:
    answer = await session.run(node, "mlnx_qos", "-i", netdev)
    found = answer.parsed(_parse)
    if found.error or found.trust not in ("dscp", "pcp"):
        raise answer.unreadable(found.error or "it shows neither DSCP nor PCP trust")
    if found.trust == "dscp" and not found.dscp_to_priority:
        raise answer.unreadable("it does not show the DSCP map")
    return found


def _as_designed(roce: Roce, found: mlnx_qos.Qos) -> bool:
    dscp, priorities = roce_dscp(roce), _by_dscp(found)
    lossless = dscp is None or not priorities or priorities[dscp] in found.pfc
    return lossless and all(_spelt(found, name) == value for name, value in wanted(roce).items() if name != "tos")


async def _of_nic(session: Session, port: Port, names: list[QosSetting]) -> PortQos:
    """Of the planes behind a virtual function, it gives the first that is not as designed."""
    planes = {netdev: await _query(session, port.node, netdev) for netdev in await pci.physical_netdevs(session, port)}
    if not planes:
        return PortQos({})
    netdev = min(planes, key=lambda each: _as_designed(session.fabric.roce, planes[each]))
    found, parent = planes[netdev], netdev if (await pci.physical_functions(session, port)).virtual else None
    return PortQos({name: _spelt(found, name) for name in names}, found.trust, _by_dscp(found), parent)


async def read_wanted(session: Session, port: Port) -> PortQos:
    """With one run of each tool."""
    names = wanted(session.fabric.roce)
    of_nic: list[QosSetting] = [name for name in names if name != "tos"]
    found = await attempt(_of_nic(session, port, of_nic)) if of_nic else PortQos({})
    if isinstance(found, Obstacle):
        found = PortQos(dict.fromkeys(of_nic, found))
    if "tos" in names:
        return replace(found, settings={**found.settings, "tos": await attempt(read(session, port, "tos"))})
    return found
