"""Parts that have been exchanged for sound ones."""

from orchestrator.sim import serials
from orchestrator.sim.faults.kind import Fault, Site, require, simulates
from orchestrator.sim.hosts import stable_uuid
from orchestrator.sim.ports import RailPort
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.parts import Part


def _check(fault: Fault, fabric: Fabric) -> None:
    if fault.rail is not None:
        require(fault.value in (None, "cable", "nic"), f"the value must be cable or nic, not {fault.value!r}")
    elif fault.value:
        gpus = {Part.gpu(node.name, n) for node in fabric.nodes for n in range(fabric.gpus.count)}
        require(fault.gpu is not None, "a whole node takes no value")
        require(fault.value in gpus, f"there is no GPU {fault.value!r} to change places with")


def _new_cards(site: Site, ports: list[RailPort]) -> None:
    for port in (*site.host.ports, *site.host.other_ports):
        if any(port.function is each.function for each in ports):
            vars(port)["mac"] = f"06{port.mac[2:]}"
            vars(port).pop("guid", None)


def _new_cables(site: Site) -> None:
    old = {port.transceiver.serial for port in site.ports}
    for port in (port for host in site.world.hosts.values() for port in host.ports):
        if port.transceiver.serial in old:
            port.transceiver.serial = f"MT2611{serials.number(6, port.transceiver.serial)}"


@simulates(
    "part-replaced@station-a:gpu0",
    ("NODE:gpuN", "NODE:railN", "NODE"),
    _check,
    value="for a port, cable (default) or nic; for a GPU, another that it has changed places with",
)
def _replaced(site: Site) -> None:
    """A sound spare has taken the part's place. Only its serial shows it, against a baseline."""
    if site.gpus and site.value:
        other = Part(site.value)
        one, two = site.gpus[0], site.world.hosts[other.device].compute_gpus[other.number or 0]
        one.uuid, two.uuid = two.uuid, one.uuid
        return
    for gpu in {mate for each in site.gpus for mate in serials.board(site.host, each)}:
        gpu.uuid = f"GPU-{stable_uuid(gpu.uuid, 'spare')}"
    if site.whole:
        site.host.state(serials.Delivery).spare = True
    if site.whole or site.value == "nic":
        _new_cards(site, site.ports)
    else:
        _new_cables(site)
