"""Cumulus Linux. A call of NVUE is charged a second, and more for each port that it has to ask the ASIC about."""

import re
from typing import Any

from orchestrator.sim.switch_cli.view import LANES, VTYSH, View, host_name, not_modelled, printed, vtysh
from orchestrator.sim.switch_ports import HIGH_ALARM_C, LOW_ALARM_DBM, PortState
from orchestrator.transport.requests import Output

_NV_S = 1.0
_SINCE = {"platform transceiver detail": (5, 11), "interface qos-roce-counters": (5, 14)}


def answer(view: View, line: str, root: bool) -> Output:
    if line == VTYSH:
        return vtysh(view, root)
    if line == "ip -j -s -s link show":
        return printed([_kernel_link(name, port) for name, port in view.ports.items()], 0.1)
    if line == "l1-show all -p" and root:
        return printed("\n".join(_physical_layer(name, port) for name, port in view.ports.items()), 1, 0.1)
    asked = re.fullmatch("nv show (.+) -o json", line)
    return (asked and _nv_show(view, asked[1])) or not_modelled(line)


def _nv_show(view: View, what: str) -> Output | None:
    if tuple(map(int, re.findall(r"\d+", view.version))) < _SINCE.get(what, ()):
        return Output(stderr="Error: The requested item does not exist.\n", exit_status=1, duration_s=_NV_S)
    match what.split():
        case ["system"]:
            return printed({"hostname": host_name(view.switch), "version": {"product-release": view.version}}, _NV_S)
        case ["platform"]:
            return printed({"manufacturer": "Nvidia", "product-name": view.model, "serial-number": view.serial}, _NV_S)
        case ["qos", "roce"]:
            return printed(_roce(view), _NV_S)
        case ["interface"]:
            return printed(
                {name: {"link": _link(port), "type": "swp"} for name, port in view.ports.items()}, _NV_S, 0.03
            )
        case ["interface", "lldp-detail"]:
            return printed({name: _lldp(view, port) for name, port in view.ports.items()}, _NV_S, 0.02)
        case ["interface", "qos-roce-counters"]:
            return printed({name: _roce_counters(port) for name, port in view.ports.items()}, _NV_S, 0.05)
        case ["interface", name, "counters", "qos"] if port := view.ports.get(name):
            pauses = {"rx-pause-frames": port.pauses, "tx-pause-frames": port.pauses}
            return printed(
                {"pfc-stats": {3: pauses}, "egress-queue-stats": {3: {"ecn-marked-frames": port.ecn_marks}}}, _NV_S
            )
        case ["platform", "transceiver", "detail"]:
            return printed({name: _module(port) for name, port in view.ports.items()}, _NV_S, 0.1)
    return None


def _link(port: PortState) -> dict[str, Any]:
    state = "up" if port.up else "down"
    trained = {"speed": f"{port.speed_gbps:g}G", "fec": port.fec} if port.up else {}
    return {"admin-status": "up", "mtu": port.mtu, "oper-status": state, "state": {state: {}}, **trained}


def _kernel_link(name: str, port: PortState) -> dict[str, Any]:
    rx = {"bytes": port.rx_bytes, "errors": port.damaged_frames, "dropped": 0}
    tx = {
        "bytes": port.tx_bytes,
        "errors": 0,
        "dropped": port.discards,
        "carrier_changes": 2 * port.link_downs + port.up,
    }
    return {"ifname": name, "mtu": port.mtu, "operstate": "UP" if port.up else "DOWN", "stats64": {"rx": rx, "tx": tx}}


def _lldp(view: View, port: PortState) -> dict[str, Any]:
    if not (far := view.heard(port)):
        return {}
    chassis = {"chassis-id": far.chassis, "system-description": far.system, "system-name": far.name}
    said = {"chassis": chassis, "port": {"description": far.port_description, "name": far.port, "type": far.port_type}}
    return {"lldp": {"neighbor": {far.name: said}}}


def _roce(view: View) -> dict[str, Any]:
    roce = view.switch.roce
    return {
        "congestion-control": {"congestion-mode": "ECN", "enabled-tc": "0,3" if roce.ecn else "-"},
        "mode": "lossless" if roce.lossless else "lossy",
        "pfc": {"pfc-priority": ",".join(map(str, sorted(roce.pfc if roce.lossless else ()))) or "-"},
        "trust": {"trust-mode": "pcp,dscp" if roce.trusts_dscp else "pcp"},
    }


def _roce_counters(port: PortState) -> dict[str, Any]:
    pauses = {"pause-packets": port.pauses}
    sent = {"tx-ecn-stats": {"ecn-marked-packets": port.ecn_marks}, "tx-pfc-stats": pauses}
    return {"qos": {"roce": {"counters": {"rx-stats": {"rx-pfc-stats": pauses}, "tx-stats": sent}}}}


def _module(port: PortState) -> dict[str, Any]:
    power = f"{10 ** (port.rx_power_dbm / 10):.4f} mW / {port.rx_power_dbm:.2f} dBm"
    lane = {"rx-power": {"low-alarm-threshold": f"{LOW_ALARM_DBM:.2f} dBm", "power": power}}
    return {
        "channel": {f"channel-{number + 1}": lane for number in range(LANES)},
        "temperature": {"high-alarm-threshold": f"{HIGH_ALARM_C:.2f} C", "temperature": f"{port.temperature_c:.2f} C"},
        "vendor-sn": port.serial,
    }


def _physical_layer(name: str, port: PortState) -> str:
    lines = [f"Port:  {name}"]
    for kind, rate in (("raw", port.raw_ber), ("effective", port.effective_ber)):
        coefficient, magnitude = map(int, f"{rate:.0e}".split("e")) if rate else (15, -255)
        lines += [f"  {kind}_ber_magnitude: {magnitude}", f"  {kind}_ber_coef: {coefficient}"]
    return "\n".join(lines)
