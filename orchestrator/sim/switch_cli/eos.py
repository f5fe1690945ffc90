"""Arista EOS. Starting its command line is charged a second, and each port's share of the answer more."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from orchestrator.sim.switch_cli.view import LANES, View, host_name, not_modelled, printed
from orchestrator.sim.switch_ports import LOW_ALARM_DBM, PortState
from orchestrator.sim.switches import JUMBO_MTU
from orchestrator.transport.requests import Output

_CLI_S = 1.0
_MOST_MTU = JUMBO_MTU - 2
_ENCODINGS = {"rs": "reedSolomon544", "off": "disabled"}


def answer(view: View, line: str, root: bool) -> Output:
    def of_ports(key: str, entry: Callable[[PortState], object], per_port_s: float = 0.005) -> Output:
        return printed({key: {name: entry(port) for name, port in view.ports.items()}}, _CLI_S, per_port_s)

    command, _, then = line.partition(" | ")
    if command == "show running-config" and then.startswith("include "):
        return printed("\n".join(filter(re.compile(then.removeprefix("include ")).search, _config(view))), _CLI_S, 0.01)
    slots = {re.sub(r"^Ethernet|/\d+$", "", name): {"serialNum": port.serial} for name, port in view.ports.items()}
    answers: dict[str, Callable[[], Output]] = {
        "show version": lambda: printed(
            {"modelName": view.model, "serialNumber": view.serial, "version": view.version}, _CLI_S
        ),
        "show hostname": lambda: printed(dict.fromkeys(("hostname", "fqdn"), host_name(view.switch)), _CLI_S),
        "show interfaces": lambda: of_ports("interfaces", _interface, 0.02),
        "show interfaces phy detail": lambda: of_ports("interfacePhyStatuses", _phy, 0.04),
        "show interfaces transceiver dom thresholds": lambda: of_ports("interfaces", _monitors, 0.02),
        "show interfaces error-correction": lambda: of_ports(
            "interfaceErrCorrStatuses", lambda port: {"errCorrEncodingStatus": _ENCODINGS[port.fec]}
        ),
        "show priority-flow-control counters": lambda: of_ports(
            "interfaceCounters", lambda port: {"rxFrames": port.pauses, "txFrames": port.pauses}
        ),
        "show qos interfaces ecn counters queue": lambda: of_ports(
            "intfQueueCounters", lambda port: {"queueCounters": {0: "-", 3: str(port.ecn_marks)}}
        ),
        "show lldp neighbors detail": lambda: of_ports(
            "lldpNeighbors", lambda port: {"lldpNeighborInfo": _neighbors(view, port)}
        ),
        "show inventory": lambda: printed({"xcvrSlots": slots}, _CLI_S),
        "show bgp summary vrf all": lambda: printed({"vrfs": {"default": {"peers": _peers(view)}}}, _CLI_S),
    }
    return answers[command]() if then == "json" and command in answers else not_modelled(line)


def _interface(port: PortState) -> dict[str, Any]:
    return {
        "lineProtocolStatus": "up" if port.up else "down",
        "interfaceStatus": "connected" if port.up else "notconnect",
        "bandwidth": int(port.speed_gbps * 1e9),
        "mtu": min(port.mtu, _MOST_MTU),
        "interfaceCounters": {
            "inOctets": port.rx_bytes,
            "outOctets": port.tx_bytes,
            "inDiscards": 0,
            "outDiscards": port.discards,
            "linkStatusChanges": 2 * port.link_downs + port.up,
            "totalInErrors": port.damaged_frames,
            "inputErrorsDetail": {"fcsErrors": port.damaged_frames, "alignmentErrors": 0, "symbolErrors": 0},
        },
    }


def _phy(port: PortState) -> dict[str, Any]:
    rate = {"preFecBer": {"value": port.raw_ber}} if port.up else {}
    return {"phyStatuses": [{"fec": {"uncorrectedCodewords": {"value": port.damaged_frames}}, **rate}]}


def _monitors(port: PortState) -> dict[str, Any]:
    light = {
        "channels": dict.fromkeys(range(1, LANES + 1), port.rx_power_dbm),
        "threshold": {"lowAlarm": LOW_ALARM_DBM},
    }
    return {
        "vendorSn": port.serial,
        "parameters": {"rxPower": light, "temperature": {"channels": {"-": port.temperature_c}}},
    }


def _neighbors(view: View, port: PortState) -> list[dict[str, Any]]:
    if not (far := view.heard(port)):
        return []
    if far.port_type == "mac":
        name = ".".join(re.findall("....", far.port.replace(":", "")))
        ids = {"interfaceIdType": "macAddress", "interfaceId": name, "interfaceId_v2": name}
    else:
        ids = {"interfaceIdType": "interfaceName", "interfaceId": f'"{far.port}"', "interfaceId_v2": far.port}
    interface = {**ids, "interfaceDescription": far.port_description}
    return [{"systemName": far.name, "systemDescription": far.system, "neighborInterfaceInfo": interface}]


def _peers(view: View) -> dict[str, Any]:
    return {
        f"fe80::{port.number:x}%{name.replace('Ethernet', 'Et')}": {
            "peerState": "Established" if port.bgp_established else "Active" if port.up else "Idle"
        }
        for name, port in view.ports.items()
        if port.bgp_established is not None
    }


def _config(view: View) -> Iterator[str]:
    roce = view.switch.roce
    yield "username admin privilege 15 role network-admin secret sha512 $6$simulated"
    yield from ("qos profile ROCE", f"   qos trust {'dscp' if roce.trusts_dscp else 'cos'}")
    if roce.lossless:
        yield "   priority-flow-control on"
        yield from (f"   priority-flow-control priority {priority} no-drop" for priority in sorted(roce.pfc))
    if roce.ecn:
        yield from (
            "   uc-tx-queue 3",
            "      random-detect ecn minimum-threshold 256 kbytes maximum-threshold 512 kbytes",
        )
    for name, port in view.ports.items():
        yield from (f"interface {name}", f"   mtu {min(port.mtu, _MOST_MTU)}", "   service-profile ROCE", "!")
