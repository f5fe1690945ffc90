"""Cumulus Linux 5, through NVUE. Each call costs a second or more, so commands are for all ports at once."""

import re
from typing import Any

from parsers import frr
from parsers import switch_queries as q
from parsers.switch import Roce
from parsers.switch_queries import Facts, Fields, Query
from parsers.text import pairs, sections

_PORT = r"swp\d+(s\d+)?"
_STATES = {"up": True, "down": False}


def ports(output: str) -> Facts:
    return Facts({name: _link(entry["link"]) for name, entry in q.named(q.document(output), _PORT)})


def _link(link: dict[str, Any]) -> Fields:
    """Older releases have only `state`, whose value is a key."""
    (state,) = [link["oper-status"]] if "oper-status" in link else link["state"]
    return {
        "up": False if state in ("lowerlayerdown", "dormant") else _STATES[state],
        "enabled": _STATES.get(link.get("admin-status", "")),
        "speed_gbps": q.speed_gbps(link.get("speed")),
        "mtu": q.count(link["mtu"]),
        "fec": q.fec(link.get("fec")),
    }


def system(output: str) -> Facts:
    said = q.document(output)
    release = said["version"]["product-release"] if "version" in said else said["build"]
    return Facts(switch={"version": release.split()[-1], "hostname": q.word(said.get("hostname"))})


def platform(output: str) -> Facts:
    said = q.document(output)
    return Facts(switch={"model": q.word(said["product-name"]), "serial": q.word(said.get("serial-number"))})


def neighbors(output: str) -> Facts:
    found = {}
    for name, entry in q.document(output).items():
        heard = []
        for each in entry.get("lldp", {}).get("neighbor", {}).values():
            box, port = each["chassis"], each["port"]
            far = q.neighbor(
                box.get("system-name"), port["name"], port.get("description"), box.get("system-description")
            )
            heard.append((far, -float(each.get("age", 0))))
        found[name] = {"neighbor": q.present(heard)}
    return Facts(found)


def counters(output: str) -> Facts:
    """switchd copies the ASIC's counters to the kernel every two seconds, and NVUE's `link stats` are these."""
    found = {}
    for name, link in q.named({link["ifname"]: link for link in q.document(output)}, _PORT):
        rx, tx = link["stats64"]["rx"], link["stats64"]["tx"]
        found[name] = {
            "rx_bytes": q.count(rx["bytes"]),
            "tx_bytes": q.count(tx["bytes"]),
            "errors": {"in-errors": q.count(rx["errors"])},
            "discards": q.total((rx["dropped"], tx["dropped"])),
            "link_changes": q.count(tx["carrier_changes"]),
        }
    return Facts(found)


def roce_counters(output: str) -> Facts:
    """The names are the manual's. How deep this view nests them is not documented."""
    paths = {
        "rx_pauses": ("rx-pfc-stats", "pause-packets"),
        "tx_pauses": ("tx-pfc-stats", "pause-packets"),
        "ecn_marks": ("tx-ecn-stats", "ecn-marked-packets"),
    }
    found = {
        name: {key: q.total(stats[leaf] for stats in q.anywhere(entry, group)) for key, (group, leaf) in paths.items()}
        for name, entry in q.named(q.document(output), _PORT)
    }
    if not all(any(port[key] is not None for port in found.values()) for key in paths):
        raise ValueError("a counter is on no port")
    return Facts(found)


def qos_counters(port: str) -> Query:
    def parse(output: str) -> Facts:
        said = q.document(output)
        pauses, queues = said["pfc-stats"].values(), said["egress-queue-stats"].values()
        found = {f"{way}_pauses": q.total(each[f"{way}-pause-frames"] for each in pauses) for way in ("rx", "tx")}
        return Facts({port: found | {"ecn_marks": q.total(queue["ecn-marked-frames"] for queue in queues)}})

    return Query(f"nv show interface {port} counters qos -o json", parse)


def roce(output: str) -> Facts:
    said = q.document(output)
    if said.get("enable") == "off" or said.get("state") == "disabled":
        return Facts(switch={"roce": Roce(lossless=False)})
    found = Roce(
        lossless={"lossless": True, "lossy": False}[said["mode"].partition("-")[0]],
        pfc_priorities=q.priorities(said["pfc"]["pfc-priority"]),
        trusts_dscp="dscp" in said["trust"]["trust-mode"],
        ecn=bool(q.priorities(said["congestion-control"]["enabled-tc"])),
    )
    return Facts(switch={"roce": found})


def transceivers(output: str) -> Facts:
    found = {}
    for name, module in q.named(q.document(output), _PORT):
        lanes = [channel["rx-power"] for channel in module.get("channel", {}).values() if "rx-power" in channel]
        light = (q.measured(lane["power"], "dBm") for lane in lanes)
        found[name] = {
            "serial": q.word(module.get("vendor-sn")),
            "temperature_c": q.measured(module.get("temperature", {}).get("temperature"), "C"),
            "high_alarm_c": q.measured(module.get("temperature", {}).get("high-alarm-threshold"), "C"),
            "rx_power_dbm": tuple(dbm for dbm in light if dbm is not None),
            "rx_low_alarm_dbm": q.measured(lanes[0].get("low-alarm-threshold"), "dBm") if lanes else None,
        }
    return Facts(found)


def bit_errors(output: str) -> Facts:
    found = {}
    for block in sections("Port:", map(str.strip, output.splitlines())):
        said = pairs(block)
        found[said["Port"]] = {
            f"{kind}_ber": _ber(said[f"{kind}_ber_coef"], said[f"{kind}_ber_magnitude"])
            for kind in ("raw", "effective")
            if f"{kind}_ber_coef" in said
        }
    if not any(found.values()):
        raise ValueError("no rates")
    return Facts(found)


def _ber(coefficient: str, magnitude: str) -> float | None:
    """15E-255 is how the ASIC says that it has seen no error. A magnitude of 0 is no measurement."""
    exponent = int(re.sub("^-", "", magnitude))
    return 0.0 if exponent == 255 else float(f"{int(coefficient)}e-{exponent}") if exponent else None


QUERIES = (
    Query("nv show interface -o json", ports),
    Query("nv show platform transceiver detail -o json", transceivers, ("transceivers",)),
    Query("l1-show all -p", bit_errors, ("ber",), sudo=True),
    Query("ip -j -s -s link show", counters, ("counters",), counts=True),
    Query(
        "nv show interface qos-roce-counters -o json",
        roce_counters,
        ("pauses", "ecn"),
        counts=True,
        for_one_port=qos_counters,
    ),
    Query("nv show interface lldp-detail -o json", neighbors, ("neighbors",)),
    Query("nv show system -o json", system, ("version",)),
    Query("nv show platform -o json", platform, ("model",)),
    Query("nv show qos roce -o json", roce, ("roce",)),
    frr.BGP,
)
