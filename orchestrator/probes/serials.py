"""The serials and part numbers of a node's chassis, GPUs and NICs. One that cannot be read is `unknown`."""

from dataclasses import replace

from orchestrator.probes import gpus, host, pci
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Session
from orchestrator.record.identity import CHASSIS, GPU, NIC
from orchestrator.record.run import Facts
from orchestrator.topology.model import Node
from orchestrator.topology.parts import Part
from orchestrator.transport.requests import RemoteGrep
from parsers import pcie

_DMI = "/sys/class/dmi/id"
# Only root may read the serials.
_DMI_FILES = {
    "sys_vendor": "chassis vendor",
    "product_name": "chassis model",
    "product_sku": "chassis part",
    "product_serial": CHASSIS.serial,
    "board_serial": "mainboard serial",
}


async def chassis(session: Session, node: str, *, root: bool) -> Facts:
    """`chassis_serial` is left aside: the nodes of one enclosure share it."""
    found = await attempt(host.read(session, node, *(f"{_DMI}/{file}" for file in _DMI_FILES), sudo=root))
    files = {} if isinstance(found, Obstacle) else found
    return {node: CHASSIS.read({name: files.get(f"{_DMI}/{file}") for file, name in _DMI_FILES.items()})}


async def of_gpus(session: Session, node: str) -> Facts:
    """From the query that the run makes anyway."""
    if isinstance(found := await attempt(gpus.compute(session, node)), Obstacle):
        return {str(Part.gpu(node, n)): GPU.read({}) for n in range(session.fabric.design_of(node).gpus.count)}
    labels = {gpu.uuid: gpu.label for gpu in await gpus.listed(session, node)}
    return {
        gpu.name: GPU.read(
            {
                "model": gpu.model,
                GPU.serial: (label := labels[gpu.uuid]).serial,
                "gpu uuid": gpu.uuid,
                "board part": label.board_part,
                "gpu part": label.gpu_part,
                "board id": label.board_id,
                "module id": label.module_id,
            }
        )
        | {"pci address": gpu.address}
        for gpu in found
    }


async def nics(session: Session, node: Node, *, root: bool) -> Facts:
    found = await attempt(_product_data(session, node)) if root and node.ports else {}
    data = {} if isinstance(found, Obstacle) else found
    return {port.name: NIC.read(data.get(port.name, {})) for port in node.ports}


async def _product_data(session: Session, node: Node) -> dict[str, dict[str, str | None]]:
    """A virtual function has none of its own, and a card's functions all give the same."""
    functions = {port.name: (await pci.physical_functions(session, port)).functions for port in node.ports}
    addresses = {name: own[0].address for name, own in functions.items() if own}
    if not addresses:
        return {}
    cards = {address.rpartition(".")[0]: address for address in sorted(addresses.values(), reverse=True)}
    grep = RemoteGrep.of(session.program("lspci"), "-vvDs", sorted(cards.values()), "N] ")
    answer = await session.ask(node.name, replace(grep, sudo=True))
    fields = pcie.parse_grepped_vpd(answer.output.stdout)
    return {
        name: {NIC.serial: own.get("SN"), "nic part": own.get("PN"), "pci address": address}
        for name, address in addresses.items()
        for own in [fields.get(cards[address.rpartition(".")[0]], {})]
    }
