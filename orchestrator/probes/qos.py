"""RoCE quality of service on a ConnectX port."""

from typing import Literal

from orchestrator.probes import rdma
from orchestrator.probes.nodes import Session
from orchestrator.spec.fabric import Port, Roce
from parsers import cma_roce_tos, mlnx_qos

QosSetting = Literal["trust", "pfc", "tos"]
NAMES: dict[QosSetting, str] = {"trust": "priority trust", "pfc": "PFC priorities", "tos": "RoCE ToS"}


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
    answer = await session.run(port.node, "mlnx_qos", "-i", await rdma.netdev(session, port))
    found = answer.parsed(mlnx_qos.parse)
    value = found.trust if setting == "trust" else _priorities(found.pfc)
    if found.error or not value:
        raise answer.unreadable(found.error or "it does not show the trust state")
    return value
