"""lldpctl and smpquery, which say what is at the far end of a cable."""

from orchestrator.sim.network import Lldpd
from orchestrator.sim.ports import RailPort
from orchestrator.sim.process import SBIN, Process, installed
from orchestrator.sim.switch_cli.view import announcement, chassis_id, host_name
from orchestrator.sim.switches import Switch

_INTERVAL_S = 30
_FIRST_VLAN = 100
_DIRECTED = "DR path slid 65535; dlid 65535;"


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


@installed("smpquery", directory=SBIN, where=lambda fabric: bool(fabric.infiniband))
async def smpquery(process: Process, args: list[str]) -> None:
    options, words = process.options(args, "C:P:D", status=2)
    flags = dict(options)
    if flags.keys() != {"-C", "-P", "-D"} or len(words) != 2 or words[0] not in ("nodeinfo", "nodedesc"):
        process.not_modelled(args)
    device, number, (query, route) = flags["-C"], flags["-P"], words
    port = next((p for p in process.host.ports if (p.device, str(p.number)) == (device, number)), None)
    if not (port and process.root):
        process.warn(f"ibwarn: [{process.pid}] mad_rpc_open_port: can't open UMAD port ({device}:{number})")
        process.fail(f"smpquery: iberror: failed: Failed to open '{device}' port '{number}'", status=255)
    if route.count(",") > 1:
        process.not_modelled(args)
    end = port if route == "0" else (port.switch or port.far_end) if port.carrier and route == f"0,{number}" else None
    if not isinstance(end, Switch | RailPort):
        process.warn(f"ibwarn: [{process.pid}] mad_rpc: _do_madrpc failed; dport ({_DIRECTED} {route})")
        process.fail(f"smpquery: iberror: failed: operation {query}: node info query failed", status=255)
    if query == "nodedesc":
        said = f"MF0;{host_name(end)}:MQM9700/U1" if isinstance(end, Switch) else f"{end.host.name} {end.device}"
        process.say(f"Node Description:{said:.>32}")
    else:
        fields = _node_info(end, port.switch_port)
        process.say(f"# Node info: {_DIRECTED} {route}", *(f"{f'{k}:':.<33}{v}" for k, v in fields.items()))


def _node_info(end: Switch | RailPort, switch_port: int) -> dict[str, object]:
    if isinstance(end, Switch):
        kind, ports, arrival = "Switch", max(64, end.design.downlinks + end.design.uplinks), switch_port
        guid = f"0x{chassis_id(end).hex()}0000"
    else:
        kind, ports, arrival = "Channel Adapter", len(end.host.rdma_ports(end.device)), end.number
        guid = f"0x{end.guid.replace(':', '')}"
    identity = dict.fromkeys(("SystemGuid", "Guid", "PortGuid"), guid)
    return {"BaseVers": 1, "ClassVers": 1, "NodeType": kind, "NumPorts": ports, **identity, "LocalPort": arrival}
