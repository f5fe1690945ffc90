"""mlxlink, in its JSON form and with only the main fields of each section."""

import json
import math
import re

from orchestrator.sim import counters, versions
from orchestrator.sim.ports import RailPort
from orchestrator.sim.process import Process, installed
from orchestrator.sim.switch_ports import LIGHT_DBM, LOW_ALARM_DBM, NO_LIGHT_DBM
from orchestrator.sim.tools.ethtool import with_signal

QUERY_S = 1.0
DIRTY_EFFECTIVE_BER = 2e-10


@installed("mlxlink")
async def mlxlink(process: Process, args: list[str]) -> None:
    flags = dict(process.options(args, "d:p:mc", ("json",))[0])
    if "--json" not in flags or "-d" not in flags:
        process.not_modelled(args)
    port = _open(process, flags["-d"])
    if flags.get("-p", "1") != "1":
        process.fail(f"-E- Please Provide the Physical Device of Port {flags['-p']}")
    await process.world.clock.sleep(QUERY_S)
    opcode, advice = _trouble(port)
    sections: dict[str, object] = {
        "Operational Info": _operation(port),
        "Troubleshooting Info": {"Group Opcode": "N/A", "Recommendation": advice, "Status Opcode": str(opcode)},
    }
    if "-m" in flags:
        sections["Module Info"] = _module_info(port)
    if "-c" in flags:
        sections["Physical Counters and BER Info"] = _errors(process, port)
    process.say(json.dumps({"result": {"output": sections}, "status": {"code": 0, "message": "success"}}))


def _open(process: Process, name: str) -> RailPort:
    """As mstflint's mtcr_parse_name does. A name stands for its device's PCI function, and so for its first port."""
    host, refusal = process.host, f'-E- Failed to open device: "{name}", '
    if re.match(r"mlx5_[0-9a-f]", name):
        port = next(iter(host.rdma_ports(name).values()), None)
    elif re.fullmatch(r"[0-9a-f]+:[0-9a-f]+:[0-9a-f]+\.[0-7]", name):
        port = next((each for each in (*host.ports, *host.other_ports) if each.pci_address == name), None)
    else:
        process.fail(f"Unable to parse device name {name}", f"{refusal}Invalid argument")
    if not (port and process.root):
        process.fail(refusal + ("Permission denied" if port else "Invalid argument"))
    if port.physical_function:
        process.not_modelled(["-d", name])
    return with_signal(port)


def _trouble(port: RailPort) -> tuple[int, str]:
    if not port.plugged:
        return 1024, "Cable is unplugged."
    if port.overheated:
        return 1030, "Module temperature shutdown."
    if not port.carrier:
        return 2, "Auto-negotiation no partner detected."
    return (15, "Bad signal integrity.") if port.dirty or port.marginal else (0, "No issue was observed")


def _operation(port: RailPort) -> dict[str, str]:
    if not port.carrier:
        return {"State": "Polling", "Physical state": "ETH_AN_FSM_ENABLE", "Speed": "N/A", "Width": "N/A"}
    return {
        "State": "Active",
        "Physical state": "LinkUp" if port.infiniband else "ETH_AN_FSM_ENABLE",
        "Speed": f"IB-{port.lane_speed}" if port.infiniband else f"{port.speed_gbps:g}G",
        "Width": f"{port.width}x",
    }


def _module_info(port: RailPort) -> dict[str, str]:
    transceiver = port.transceiver
    temperature_c = transceiver.alarm_c + 5 if port.overheated else transceiver.temperature_c
    fields = {
        "FW Version": port.state(versions.PortVersions).cable_firmware,
        "Rx Power Current [dBm]": _light(port),
        "Temperature [C]": f"{temperature_c:.0f} [-10..{transceiver.alarm_c:.0f}]",
        "Vendor Name": "NVIDIA",
        "Vendor Part Number": versions.cable_part(port),
        "Vendor Serial Number": transceiver.serial,
    }
    return fields if port.plugged else dict.fromkeys(fields, "N/A")


def _light(port: RailPort) -> str:
    """Two nodes are joined by copper."""
    if not port.switch:
        return "N/A"
    signal = "dirty" if port.dirty else "marginal" if port.marginal else "clean"
    dbm = LIGHT_DBM[signal] - port.transceiver.loss_db if port.carrier else NO_LIGHT_DBM
    return ",".join([f"{dbm:.3f}"] * counters.LANES) + f" [{LOW_ALARM_DBM:g}..6.999]"


def _ber(rate: float) -> str:
    if not rate:
        return "15E-255"
    magnitude = math.ceil(-math.log10(rate))
    return f"{round(rate * 10**magnitude)}E-{magnitude}"


def _errors(process: Process, port: RailPort) -> dict[str, object]:
    seconds = counters.UPTIME_S + process.world.clock.now_s
    raw = counters.DIRTY_RAW_BER if port.dirty or port.marginal else counters.HEALTHY_RAW_BER
    unrepaired = _ber(DIRTY_EFFECTIVE_BER if port.dirty else 0)
    of_a_lane = str(round(raw * seconds * port.speed_gbps * 1e9 / counters.LANES))
    fields: dict[str, object] = {
        "Effective Physical BER": unrepaired,
        "Link Down Counter": str(counters.link_downs(process.world, port)),
        "Raw Physical BER": _ber(raw),
        "Raw Physical Errors Per Lane": {"values": [of_a_lane] * counters.LANES},
        "Time Since Last Clear [Min]": f"{seconds / 60:.1f}",
        **({"Symbol BER": unrepaired} if port.infiniband else {}),
    }
    return fields if port.carrier else dict.fromkeys(fields, "N/A")
