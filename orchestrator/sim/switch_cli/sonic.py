"""SONiC. `show` is charged a second and a half to start, and more for each port's entries in its databases."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import starmap
from typing import Any

from orchestrator.sim.switch_cli.view import LANES, VTYSH, View, alias, host_name, not_modelled, printed, vtysh
from orchestrator.sim.switch_ports import HIGH_ALARM_C, LOW_ALARM_DBM, PortState
from orchestrator.transport.requests import Output

_SHOW_S = 1.5


def answer(view: View, line: str, root: bool) -> Output:
    def table(heading: str, row: Callable[[PortState], Iterable[object]]) -> str:
        return _tabulated(heading.split(","), [(name, *row(port)) for name, port in view.ports.items()])

    if keys := re.findall("sonic-db-dump -n COUNTERS_DB -k '(.+?)'", line):
        dumps = (json.dumps({k: v for k, v in _counters_db(view) if fnmatchcase(k, pattern)}) for pattern in keys)
        return printed("".join(dumps), 0.5 * len(keys), 0.005)
    priorities = ",".join(f"PFC{priority}" for priority in range(8))
    # What each prints, and the seconds that it takes for each port.
    answers: dict[str, Callable[[], tuple[object, float]]] = {
        "show version": lambda: (
            f"\nSONiC Software Version: SONiC.{view.version}\n\nHwSKU: {view.model}\nSerial Number: {view.serial}",
            0.01,
        ),
        "show interfaces status": lambda: (
            table("Interface,Speed,MTU,FEC,Alias,Vlan,Oper,Admin,Type", partial(_status, view)),
            0.01,
        ),
        "show interfaces fec status": lambda: (table("Interface,FEC Oper,FEC Admin", _fec_status), 0.005),
        "show interfaces counters": lambda: (table("IFACE,STATE,RX_ERR,RX_DRP,TX_ERR,TX_DRP", _counters), 0.01),
        "show interfaces counters fec-stats": lambda: (
            table("IFACE,STATE,FEC_UNCORR,FEC_PRE_BER,FEC_POST_BER", _fec_stats),
            0.01,
        ),
        "show pfc counters": lambda: (
            "\n\n".join(table(f"Port {way},{priorities}", _pauses) for way in ("Rx", "Tx")),
            0.01,
        ),
        "show queue wredcounters --json": lambda: ({name: _queues(port) for name, port in view.ports.items()}, 0.04),
        "show interfaces transceiver eeprom --dom": lambda: ("\n".join(starmap(_eeprom, view.ports.items())), 0.02),
        "show interfaces flap": lambda: (table("Interface,Flap Count,Admin,Oper", _flaps), 0.005),
        "show lldp table": lambda: (_lldp(view), 0.01),
        "sonic-cfggen -d --var-json DEVICE_METADATA": lambda: ({"localhost": {"hostname": host_name(view.switch)}}, 0),
        "sonic-cfggen -d --var-json PORT_QOS_MAP": lambda: (dict.fromkeys(view.ports, _qos_map(view)), 0),
    }
    if line not in answers:
        return vtysh(view, root) if line == VTYSH else not_modelled(line)
    said, per_port_s = answers[line]()
    return printed(said, _SHOW_S, per_port_s)


def _counters_db(view: View) -> Iterator[tuple[str, object]]:
    ids = {name: f"oid:0x1{port.number:012x}" for name, port in view.ports.items()}
    yield "COUNTERS_PORT_NAME_MAP", {"type": "hash", "value": ids}
    for name, port in view.ports.items():
        octets = {"SAI_PORT_STAT_IF_IN_OCTETS": str(port.rx_bytes), "SAI_PORT_STAT_IF_OUT_OCTETS": str(port.tx_bytes)}
        yield f"COUNTERS:{ids[name]}", {"type": "hash", "value": octets}


def _queues(port: PortState) -> dict[str, Any]:
    marks = {"ALL20": "N/A", "UC0": "0", "UC3": f"{port.ecn_marks:,}"}
    return {queue: {"ecnmarkedpacket": count} for queue, count in marks.items()} | {"time": "2026-01-01T00:00:00"}


def _qos_map(view: View) -> dict[str, str]:
    roce = view.switch.roce
    entry = {"pfc_enable": ",".join(map(str, sorted(roce.pfc)))} if roce.lossless else {}
    return entry | {"dscp_to_tc_map" if roce.trusts_dscp else "dot1p_to_tc_map": "AZURE"}


def _fec_status(port: PortState) -> Iterable[object]:
    return _fec(port) if port.up else "N/A", _fec(port)


def _tabulated(heading: Sequence[str], rows: Sequence[Sequence[object]], align: str = ">") -> str:
    """As the tabulate library's `simple` format."""
    widths = [max([len(title) + 2, *(len(str(row[n])) for row in rows)]) for n, title in enumerate(heading)]
    lines = (heading, ["-" * width for width in widths], *rows)
    return "\n".join(
        "  ".join(f"{c!s:{align}{w}}" for c, w in zip(line, widths, strict=True)).rstrip() for line in lines
    )


def _fec(port: PortState) -> str:
    return "none" if port.fec == "off" else port.fec


def _status(view: View, port: PortState) -> Iterable[object]:
    state, module = "up" if port.up else "down", "OSFP 8X Pluggable Transceiver"
    return (
        f"{port.speed_gbps:g}G",
        port.mtu,
        _fec(port),
        alias(view.world, view.switch, port.number),
        "routed",
        state,
        "up",
        module,
    )


def _counters(port: PortState) -> Iterable[object]:
    return "U" if port.up else "D", f"{port.damaged_frames:,}", 0, 0, f"{port.discards:,}"


def _flaps(port: PortState) -> Iterable[object]:
    return 2 * port.link_downs + port.up or "Never", "Up", "Up" if port.up else "Down"


def _fec_stats(port: PortState) -> Iterable[object]:
    return "U" if port.up else "D", f"{port.damaged_frames:,}", f"{port.raw_ber:.2e}", f"{port.effective_ber:.2e}"


def _pauses(port: PortState) -> Iterable[object]:
    return (f"{port.pauses * (priority == 3):,}" for priority in range(8))


def _eeprom(name: str, port: PortState) -> str:
    lines = [
        f"Media Lane Count: {LANES}",
        f"Vendor SN: {port.serial}",
        "ChannelMonitorValues:",
        *(f"        RX{lane + 1}Power: {port.rx_power_dbm if lane < LANES else '-inf'}dBm" for lane in range(8)),
        "ChannelThresholdValues:",
        f"        RxPowerLowAlarm   : {LOW_ALARM_DBM}dBm",
        "ModuleMonitorValues:",
        f"        Temperature: {port.temperature_c}C",
        "ModuleThresholdValues:",
        f"        TempHighAlarm  : {HIGH_ALARM_C:.4f}C",
    ]
    return f"{name}: SFP EEPROM detected\n" + "".join(f"        {line}\n" for line in lines)


def _lldp(view: View) -> str:
    rows = [
        (name, far.name, far.port, "O" if far.port_type == "mac" else "BR", far.port_description)
        for name, port in view.ports.items()
        if (far := view.heard(port))
    ]
    table = _tabulated(("LocalPort", "RemoteDevice", "RemotePortID", "Capability", "RemotePortDescr"), rows, "<")
    legend = "Capability codes: (R) Router, (B) Bridge, (O) Other"
    return f"{legend}\n{table}\n{'-' * 50}\nTotal entries displayed:  {len(rows)}"
