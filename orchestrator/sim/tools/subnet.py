"""The programs of infiniband-diags, which see an InfiniBand subnet from one port."""

import asyncio
from collections.abc import Iterator, Sequence

from orchestrator.sim import switch_ports
from orchestrator.sim.ports import RailPort
from orchestrator.sim.process import SBIN, Process, installed
from orchestrator.sim.switch_cli.view import chassis_id, host_name
from orchestrator.sim.switch_ports import PortState
from orchestrator.sim.switches import Switch
from orchestrator.spec.fabric import Fabric

_SIGNALLING = {
    2.5: "2.5",
    5: "5.0",
    10: "10.0",
    14: "14.0625",
    25: "25.78125",
    50: "53.125",
    100: "106.25",
    200: "212.5",
}
_FIRST_SWITCH_LID = 40_000
_SWEEP_S_PER_SWITCH = 0.02
_BYTES_PER_WORD, _BYTES_PER_PACKET = 4, 4096
_DIRECTED = "DR path slid 65535; dlid 65535;"
_AGGREGATION_NODE = "Mellanox Technologies Aggregation Node"

Swept = dict[Switch, dict[int, PortState]]


def on_infiniband(fabric: Fabric) -> bool:
    return bool(fabric.infiniband)


def guid(end: Switch | RailPort) -> int:
    if isinstance(end, RailPort):
        return int(end.guid.replace(":", ""), 16)
    return int.from_bytes(chassis_id(end)) << 16


def description(end: Switch | RailPort) -> str:
    if isinstance(end, RailPort):
        return f"{end.host.name} {end.device}"
    return f"MF0;{host_name(end)}:MQM9700/U1"


def port_count(swept: dict[int, PortState]) -> int:
    """The last is inside it, and leads to SHARP's aggregation node."""
    return max(64, *swept) + 1


def _open(
    process: Process, args: list[str], short: str = "", long: Sequence[str] = (), arguments: int = 0
) -> tuple[RailPort, dict[str, str], list[str]]:
    options, words = process.options(args, f"C:P:{short}", long, status=2)
    flags = dict(options)
    if len(words) != arguments or not flags.keys() >= {"-C", "-P"}:
        process.not_modelled(args)
    device, number = flags.pop("-C"), flags.pop("-P")
    port = next((p for p in process.host.ports if (p.device, str(p.number)) == (device, number)), None)
    if not (port and process.root):
        process.warn(f"ibwarn: [{process.pid}] mad_rpc_open_port: can't open UMAD port ({device}:{number})")
        if process.program == "iblinkinfo":
            process.fail(f"Failed to open {device} port {number}")
        process.fail(f"{process.program}: iberror: failed: Failed to open '{device}' port '{number}'", status=255)
    return port, flags, words


@installed("smpquery", directory=SBIN, where=on_infiniband)
async def smpquery(process: Process, args: list[str]) -> None:
    port, flags, (query, route) = _open(process, args, "D", arguments=2)
    if flags.keys() != {"-D"} or query not in ("nodeinfo", "nodedesc") or route.count(",") > 1:
        process.not_modelled(args)
    far = (port.switch or port.far_end) if port.carrier and route == f"0,{port.number}" else None
    if not isinstance(end := port if route == "0" else far, Switch | RailPort):
        process.warn(f"ibwarn: [{process.pid}] mad_rpc: _do_madrpc failed; dport ({_DIRECTED} {route})")
        process.fail(f"smpquery: iberror: failed: operation {query}: node info query failed", status=255)
    if query == "nodedesc":
        process.say(f"Node Description:{description(end):.>32}")
    else:
        fields = _node_info(end, port.switch_port)
        process.say(f"# Node info: {_DIRECTED} {route}", *(f"{f'{k}:':.<33}{v}" for k, v in fields.items()))


def _node_info(end: Switch | RailPort, switch_port: int) -> dict[str, object]:
    if isinstance(end, Switch):
        kind, ports, arrival = "Switch", max(64, end.design.downlinks + end.design.uplinks), switch_port
    else:
        kind, ports, arrival = "Channel Adapter", len(end.host.rdma_ports(end.device)), end.number
    identity = dict.fromkeys(("SystemGuid", "Guid", "PortGuid"), f"0x{guid(end):016x}")
    return {"BaseVers": 1, "ClassVers": 1, "NodeType": kind, "NumPorts": ports, **identity, "LocalPort": arrival}


async def _sweep(process: Process, port: RailPort) -> Swept:
    found: Swept = {}
    waiting = [port.switch] if port.switch and port.carrier else []
    for switch in waiting:
        if switch not in found and switch.powered and switch.managed:
            found[switch] = {each.number: each for each in switch_ports.ports(process.world, switch)}
            linked = (each.far for each in found[switch].values() if each.up)
            waiting += (far.switch for far in linked if not isinstance(far, RailPort))
    await asyncio.sleep(_SWEEP_S_PER_SWITCH * len(found))
    return found


def _row(near: tuple[int, str, int, int], link: str, far: tuple[int, str, int, int] | None) -> str:
    """An end is a GUID, a description, a LID and a port."""
    end = '           [  ] "" ( )' if "Down" in link else '    "Port not available"'
    if far:
        end = f'0x{far[0]:016x} {far[2]:6} {far[3]:4}[  ] "{far[1]}" ( )'
    return f'0x{near[0]:016x} "{near[1]:>30}" {near[2]:6} {near[3]:4}[  ] ==({link})==>  {end}'


def _link(*, up: bool, width: int = 4, gbps: float = 400, active: bool = True) -> str:
    if not up:
        return "                Down/ Polling"
    speed = f"{_SIGNALLING.get(gbps / width, '2.5')} Gbps"
    return f"{width:2}X {speed:>18} {'Active' if active else 'Initialize'}/  LinkUp"


@installed("iblinkinfo", directory=SBIN, where=on_infiniband)
async def iblinkinfo(process: Process, args: list[str]) -> None:
    port, flags, _ = _open(process, args, "l")
    if flags.keys() != {"-l"}:
        process.not_modelled(args)
    swept = await _sweep(process, port)
    lids = {switch: _FIRST_SWITCH_LID + n for n, switch in enumerate(process.world.switches.values())}

    def end(of: Switch | RailPort, number: int) -> tuple[int, str, int, int]:
        return guid(of), description(of), lids[of] if isinstance(of, Switch) else of.lid, number

    def rows(switch: Switch) -> Iterator[str]:
        for number in range(1, port_count(swept[switch])):
            near, state = end(switch, number), swept[switch].get(number)
            if not (state and state.up):
                yield _row(near, _link(up=False), None)
            elif isinstance(far := state.far, RailPort):
                link = _link(up=True, width=state.width, gbps=state.speed_gbps, active=far.active)
                yield from (_row(near, link, end(far, far.number)), _row(end(far, far.number), link, near))
            else:
                link = _link(up=True, width=state.width, gbps=state.speed_gbps)
                yield _row(near, link, end(far.switch, far.number) if far.switch in swept else None)
        inner, sharp = (
            end(switch, port_count(swept[switch])),
            (guid(switch) + 8, _AGGREGATION_NODE, lids[switch] + 4000, 1),
        )
        yield from (_row(inner, _link(up=True), sharp), _row(sharp, _link(up=True), inner))

    own, link = end(port, port.number), _link(up=port.carrier, width=port.width, gbps=port.speed_gbps)
    if isinstance(port.far_end, RailPort) and port.carrier:
        other = end(port.far_end, port.far_end.number)
        process.say(_row(own, link, other), _row(other, link, own))
    elif not swept:
        process.say(_row(own, link, None))
    process.say(*(row for switch in swept for row in rows(switch)))


@installed("sminfo", directory=SBIN, where=on_infiniband)
async def sminfo(process: Process, args: list[str]) -> None:
    port, *_ = _open(process, args)
    if not port.active:
        process.warn(f"ibwarn: [{process.pid}] mad_rpc: _do_madrpc failed; dport (DR path slid 0; dlid 0; 0)")
        process.quit("sminfo: iberror: failed: query", status=255)
    activity = int(process.world.clock.now_s) + 7311
    process.say(
        f"sminfo: sm lid 1 sm guid 0x2c90300a1b2c0, activity count {activity} priority 15 state 3 SMINFO_MASTER"
    )


def _scaled(name: str, value: int) -> str:
    is_data = name.endswith("Data")
    figure = value * (_BYTES_PER_WORD if is_data else 1)
    power = min(max(figure.bit_length() - 1, 0) // 10, 6)
    return f" [{name} == {value} ({figure / 1024**power:5.3f}{' KMGTPE'[power].strip()}{'B' * is_data})]"


def _data(state: PortState | None) -> dict[str, int]:
    sent, received = (state.tx_bytes, state.rx_bytes) if state else (0, 0)
    words = {"PortXmitData": sent // _BYTES_PER_WORD, "PortRcvData": received // _BYTES_PER_WORD}
    return words | {"PortXmitPkts": sent // _BYTES_PER_PACKET, "PortRcvPkts": received // _BYTES_PER_PACKET}


def _errors(state: PortState) -> dict[str, int]:
    counts = {
        "SymbolErrorCounter": state.damaged_frames,
        "LinkDownedCounter": state.link_downs,
        "PortRcvErrors": state.damaged_frames,
        "PortXmitDiscards": state.discards,
        "PortXmitWait": min(state.pauses + state.waits, 2**32 - 1),
    }
    return {name: count for name, count in counts.items() if count}


@installed("ibqueryerrors", directory=SBIN, where=on_infiniband)
async def ibqueryerrors(process: Process, args: list[str]) -> None:
    port, flags, _ = _open(process, args, "D:", ("switch", "skip-sl", "threshold-file=", "counters"))
    if not flags.keys() >= {"--switch", "--skip-sl"} or flags.get("--threshold-file") != "/dev/null":
        process.not_modelled(args)
    swept = await _sweep(process, port)
    if "-D" in flags:
        switch = port.switch
        for number in flags["-D"].split(",")[2:]:
            switch = switch and swept[switch][int(number)].far.switch
        swept = {each: own for each, own in swept.items() if each is switch}
    ports, bad_nodes, bad_ports = sum(port_count(own) + 1 for own in swept.values()), 0, 0
    for switch, own in swept.items():
        if "--counters" in flags:
            title, rows = "Data Counters", {str(n): _data(own.get(n)) for n in range(port_count(own) + 1)}
        elif rows := {str(number): counts for number, state in own.items() if (counts := _errors(state))}:
            bad_nodes, bad_ports = bad_nodes + 1, bad_ports + len(rows)
            names = dict.fromkeys(name for counts in rows.values() for name in counts)
            title, rows = "Errors", {"ALL": {name: sum(c.get(name, 0) for c in rows.values()) for name in names}} | rows
        else:
            continue
        process.say(f'{title} for 0x{guid(switch):x} "{description(switch)}"')
        for number, counts in rows.items():
            process.say(f"   GUID 0x{guid(switch):x} port {number}:{''.join(map(_scaled, counts, counts.values()))}")
    process.quit(
        "",
        f"## Summary: {len(swept)} nodes checked, {bad_nodes} bad nodes found",
        f"##          {ports} ports checked, {bad_ports} ports have errors beyond threshold",
        "## Thresholds: ",
        "## Suppressed:",
        status=min(bad_ports, 1),
    )
