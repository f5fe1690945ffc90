"""Arista EOS."""

import re
from typing import Any

from parsers import switch_queries as q
from parsers.switch import BgpSession, Roce
from parsers.switch_queries import Facts, Fields, Query
from parsers.text import first, sections

_PORT = r"Ethernet\d+(/\d+)*"
_UP = {"up": True} | dict.fromkeys(("down", "notPresent", "lowerLayerDown", "dormant", "testing"), False)


def ports(output: str) -> Facts:
    return Facts({name: _port(entry) for name, entry in q.named(q.document(output)["interfaces"], _PORT)})


def _port(entry: dict[str, Any]) -> Fields:
    """`totalInErrors` includes frames that are only too long, which say nothing of the cable."""
    stats = entry["interfaceCounters"]
    return {
        "up": _UP[entry["lineProtocolStatus"]],
        "enabled": entry["interfaceStatus"] != "disabled",
        "speed_gbps": entry["bandwidth"] / 1e9 or None,
        "mtu": q.count(entry["mtu"]),
        "rx_bytes": q.count(stats["inOctets"]),
        "tx_bytes": q.count(stats["outOctets"]),
        "errors": {
            name: q.count(stats["inputErrorsDetail"][name]) for name in ("fcsErrors", "alignmentErrors", "symbolErrors")
        },
        "discards": q.total((stats["inDiscards"], stats["outDiscards"])),
        "link_changes": q.count(stats["linkStatusChanges"]),
    }


def version(output: str) -> Facts:
    said = q.document(output)
    label = {"model": q.word(said["modelName"]), "serial": q.word(said.get("serialNumber"))}
    return Facts(switch={"version": re.split("[- ]", said["version"])[0], **label})


def hostname(output: str) -> Facts:
    return Facts(switch={"hostname": q.word(q.document(output)["hostname"])})


def neighbors(output: str) -> Facts:
    found = {}
    for name, entry in q.document(output)["lldpNeighbors"].items():
        heard = []
        for each in entry["lldpNeighborInfo"]:
            port = each["neighborInterfaceInfo"]
            port_id, description = port.get("interfaceId_v2") or port["interfaceId"], port.get("interfaceDescription")
            far = q.neighbor(each.get("systemName"), port_id, description, each.get("systemDescription"))
            heard.append((far, float(each.get("lastContactTime", 0))))
        found[name] = {"neighbor": q.present(heard)}
    return Facts(found)


def fec(output: str) -> Facts:
    statuses = q.document(output)["interfaceErrCorrStatuses"]
    return Facts({name: {"fec": q.fec(each.get("errCorrEncodingStatus"))} for name, each in statuses.items()})


def pauses(output: str) -> Facts:
    return Facts(
        {
            name: {"rx_pauses": q.count(each["rxFrames"]), "tx_pauses": q.count(each["txFrames"])}
            for name, each in q.document(output)["interfaceCounters"].items()
        }
    )


def ecn_marks(output: str) -> Facts:
    queues = q.document(output)["intfQueueCounters"]
    return Facts({name: {"ecn_marks": q.total(each["queueCounters"].values())} for name, each in queues.items()})


def serials(output: str) -> Facts:
    """By cage. Unlike the monitors' command, it has those of copper cables too."""
    slots = q.document(output)["xcvrSlots"]
    return Facts({f"Ethernet{slot}": {"serial": q.word(each["serialNum"])} for slot, each in slots.items()})


def transceivers(output: str) -> Facts:
    found = {}
    for name, entry in q.document(output)["interfaces"].items():
        light, heat = (entry.get("parameters", {}).get(key, {"channels": {}}) for key in ("rxPower", "temperature"))
        alarm = light.get("threshold", {}).get("lowAlarm")
        too_hot = heat.get("threshold", {}).get("highAlarm")
        found[name] = {
            "serial": q.word(entry.get("vendorSn")),
            "temperature_c": max(map(float, heat["channels"].values()), default=None),
            "high_alarm_c": None if too_hot is None else float(too_hot),
            "rx_power_dbm": tuple(max(float(dbm), -40) for dbm in light["channels"].values()),
            "rx_low_alarm_dbm": None if alarm is None else float(alarm),
        }
    return Facts(found)


def bit_errors(output: str) -> Facts:
    """A port with a gearbox has several PHYs, and is as bad as the worst."""
    found = {}
    for name, entry in q.document(output)["interfacePhyStatuses"].items():
        phys = entry["phyStatuses"]
        lost = (each["value"] for phy in phys for each in q.anywhere(phy.get("fec"), "uncorrectedCodewords"))
        found[name] = {
            "raw_ber": max((float(phy["preFecBer"]["value"]) for phy in phys if phy.get("preFecBer")), default=None),
            "errors": {"uncorrectedCodewords": q.total(lost)},
        }
    return Facts(found)


def roce(output: str) -> Facts:
    """From the lines of the configuration that bear on it. A port's own come before its QoS profile's."""
    listed = sections(r"\S", output.splitlines())
    blocks = {head.strip(): [line.strip() for line in body] for head, *body in listed}
    found = {}
    for head, lines in q.named(blocks, f"interface {_PORT}"):
        lines += blocks.get(f"qos profile {first(r'^service-profile (.+)', lines)}", [])
        no_drop = re.findall(r"(?m)^priority-flow-control priority (\d) no-drop", "\n".join(lines))
        pfc = frozenset(map(int, no_drop) if first("^priority-flow-control (?:mode )?(on)", lines) else ())
        trust = first(r"^qos trust (\w+)", lines)
        setting = Roce(
            lossless=bool(pfc),
            pfc_priorities=pfc,
            # What is trusted by default depends on the platform.
            trusts_dscp=None if trust is None else trust == "dscp",
            ecn=any(line.startswith("random-detect ecn") for line in lines),
        )
        found[head.removeprefix("interface ")] = {"roce": setting}
    return Facts(found)


def sessions(output: str) -> Facts:
    found = []
    for peer, entry in (each for vrf in q.document(output)["vrfs"].values() for each in vrf["peers"].items()):
        port = re.search(r"%Et(?:hernet)?([\d/]+)", peer)
        found.append(BgpSession(peer, q.word(entry["peerState"]) or "", port=port and f"Ethernet{port[1]}"))
    return Facts(switch={"bgp": tuple(found)})


# The filter runs on the switch, so that the configuration's secrets never leave it.
_QOS_LINES = "^interface|^qos.profile|^...priority-flow|^...qos.trust|^...service-profile|^......random-detect.ecn"

QUERIES = (
    Query("show interfaces | json", ports, counts=True),
    Query("show interfaces phy detail | json", bit_errors, ("ber",), counts=True),
    Query("show interfaces transceiver dom thresholds | json", transceivers, ("transceivers",)),
    Query("show inventory | json", serials, ("transceivers",)),
    Query("show priority-flow-control counters | json", pauses, ("pauses",), counts=True),
    Query("show qos interfaces ecn counters queue | json", ecn_marks, ("ecn",), counts=True),
    Query("show lldp neighbors detail | json", neighbors, ("neighbors",)),
    Query("show interfaces error-correction | json", fec, ("fec",)),
    Query("show version | json", version, ("version",)),
    Query("show hostname | json", hostname, ("hostname",)),
    Query(f"show running-config | include {_QOS_LINES}", roce, ("roce",)),
    Query("show bgp summary vrf all | json", sessions, ("bgp",), means_none=("BGP inactive",)),
)
