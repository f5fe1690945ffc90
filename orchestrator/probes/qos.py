"""RoCE quality of service on a ConnectX port."""

from functools import lru_cache
from typing import Literal

from orchestrator.probes import rdma
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Session
from orchestrator.spec.fabric import Port, Roce
from parsers import cma_roce_tos, mlnx_qos

QosSetting = Literal["trust", "pfc", "tos"]
NAMES: dict[QosSetting, str] = {"trust": "priority trust", "pfc": "PFC priorities", "tos": "RoCE ToS"}
# Ports that are set up alike give the same text.
_parse = lru_cache(mlnx_qos.parse)


def _priorities(enabled: tuple[int, ...]) -> str:
    return ",".join(map(str, sorted(enabled))) or "off"


def wanted(roce: Roce) -> dict[QosSetting, str]:
    """The settings that the design asks for, spelt as `read` spells them."""
    settings: dict[QosSetting, str | None] = {
        "trust": roce.trust,
        "pfc": None if roce.pfc is None else _priorities(roce.pfc),
        "tos": None if roce.tos is None else str(roce.tos),
    }
    return {name: value for name, value in settings.items() if value is not None}


def tos_command(port: Port) -> tuple[str, ...]:
    return ("cma_roce_tos", "-d", port.device, "-p", str(port.number))


async def read(session: Session, port: Port, setting: QosSetting) -> str:
    if setting == "tos":
        return str((await session.run(port.node, *tos_command(port), sudo=True)).parsed(cma_roce_tos.parse))
    return (await _priority_settings(session, port))[setting]


async def _priority_settings(session: Session, port: Port) -> dict[QosSetting, str]:
    answer = await session.run(port.node, "mlnx_qos", "-i", await rdma.netdev(session, port))
    found = answer.parsed(_parse)
    if found.error or not found.trust:
        raise answer.unreadable(found.error or "it does not show the trust state")
    return {"trust": found.trust, "pfc": _priorities(found.pfc)}


async def read_wanted(session: Session, port: Port) -> dict[QosSetting, str | Obstacle]:
    """Each setting that the design asks for, with one run of each tool."""
    names = list(wanted(session.fabric.roce))
    found: dict[QosSetting, str | Obstacle] = {}
    if priorities := [name for name in names if name != "tos"]:
        both = await attempt(_priority_settings(session, port))
        found = {name: both if isinstance(both, Obstacle) else both[name] for name in priorities}
    if "tos" in names:
        found["tos"] = await attempt(read(session, port, "tos"))
    return found
