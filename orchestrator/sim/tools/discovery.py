"""lldpctl, which says what is at the far end of a cable."""

from orchestrator.sim.network import Lldpd
from orchestrator.sim.ports import RailPort
from orchestrator.sim.process import SBIN, Process, installed
from orchestrator.sim.switch_cli.view import announcement

_INTERVAL_S = 30
_FIRST_VLAN = 100


@installed("lldpctl", directory=SBIN, where=lambda fabric: not fabric.infiniband)
async def lldpctl(process: Process, args: list[str]) -> None:
    options, names = process.options(args, "f:u:dhv")
    if options != [("-f", "keyvalue")]:
        process.not_modelled(args)
    if not process.host.state(Lldpd).running:
        why = "unable to connect to socket /run/lldpd.socket: No such file or directory"
        process.fail(f"2026-01-01T00:00:00 [WARN/control] {why}")
    last_sent_s = process.world.clock.now_s // _INTERVAL_S * _INTERVAL_S
    linked = (port for port in process.host.ports if port.carrier and port.linked_since_s <= last_sent_s)
    heard = (port for port in linked if not names or port.name in names)
    lines = [
        f"lldp.{port.name}.{line}"
        for number, port in enumerate(heard, 1)
        if (said := _announcement(process, port))
        for line in ("via=LLDP", f"rid={number}", "age=0 day, 02:11:07", *said)
    ]
    process.say(*lines, "")


def _announcement(process: Process, port: RailPort) -> list[str]:
    if not (switch := port.switch):
        far = port.far_end
        if not (far and far.host.state(Lldpd).running):
            return []
        chassis = [f"chassis.mac={far.host.management.mac}", f"chassis.name={far.host.name}"]
        return [*chassis, "chassis.descr=Ubuntu 24.04 LTS Linux", f"port.mac={far.mac}", f"port.descr={far.name}"]
    fabric = process.world.fabric
    # A switch port is in the VLAN of whichever cable it was set up for.
    designed = fabric.as_designed.topology
    whole = next(leaf for leaf in designed.leaves if leaf.name == switch.name) if fabric.omitted else switch.design
    meant = next(each for each in whole.ports if designed.switch_port(each) == port.switch_port)
    vlan = [] if fabric.routed == "link" else [f"vlan.vlan-id={_FIRST_VLAN + meant.index}", "vlan.pvid=yes"]
    said = announcement(process.world, switch, port.switch_port)
    return [
        f"chassis.mac={said.chassis}",
        f"chassis.name={said.name}",
        f"chassis.descr={said.system}",
        f"port.{said.port_type}={said.port}",
        f"port.descr={said.port_description}",
        *vlan,
    ]
