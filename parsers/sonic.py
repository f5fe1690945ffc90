"""Community SONiC, through the `show` of sonic-utilities."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from parsers import frr
from parsers import switch_queries as q
from parsers.switch import Roce
from parsers.switch_queries import Facts, Query
from parsers.text import first, pairs, sections

_PORT = r"Ethernet\d+"
_UP = {"up": True, "down": False, "N/A": False}
Row = dict[str, str]


def _tables(output: str) -> Iterator[list[tuple[str, Row]]]:
    """Each table's rows, with their first cell. Cells have spaces, so the heading's rule gives the columns."""
    lines = output.split("\n")[:-1]
    rules = [number for number, line in enumerate(lines) if number and re.fullmatch(r"-+(  -+)+\s*", line)]
    for rule, end in zip(rules, [*rules[1:], len(lines)], strict=True):
        columns = [slice(*dashes.span()) for dashes in re.finditer("-+", lines[rule])]
        heading, _, *rows = ([line[column].strip() for column in columns] for line in lines[rule - 1 : end])
        yield [(row[0], dict(zip(heading, row, strict=True))) for row in rows]


def _rows(output: str) -> Iterator[tuple[str, Row]]:
    (table,) = _tables(output)
    return q.named(dict(table), _PORT)


def ports(output: str) -> Facts:
    return Facts(
        {
            name: {
                "up": _UP[row["Oper"]],
                "enabled": _UP[row["Admin"]],
                "speed_gbps": q.speed_gbps(row["Speed"]),
                "mtu": q.count(row["MTU"]),
                "fec": q.fec(row["FEC"]),
                "alias": q.word(row["Alias"]),
            }
            for name, row in _rows(output)
        }
    )


def fec(output: str) -> Facts:
    return Facts({name: {"fec": q.fec(row["FEC Oper"])} for name, row in _rows(output)})


def version(output: str) -> Facts:
    said = pairs(output.split("\n")[:-1])
    label = {"model": said["HwSKU"], "serial": q.word(said.get("Serial Number"))}
    return Facts(switch={"version": said["SONiC Software Version"].removeprefix("SONiC."), **label})


def hostname(output: str) -> Facts:
    return Facts(switch={"hostname": q.word(q.document(output)["localhost"]["hostname"])})


def neighbors(output: str) -> Facts:
    """A SONiC neighbour gives its port's alias."""
    listed, closing, _ = output.partition("Total entries displayed")
    (table,) = _tables(listed if closing else "")
    heard = defaultdict(list)
    for name, row in (each for each in table if re.fullmatch(_PORT, each[0])):
        far = q.neighbor(row["RemoteDevice"], row["RemotePortID"], row["RemotePortDescr"])
        forwards = far and far.is_switch is None and set(row["Capability"]) & set("BR")
        heard[name].append((replace(far, is_switch=True) if far and forwards else far, 0))
    return Facts({name: {"neighbor": q.present(own)} for name, own in heard.items()})


def counters(output: str) -> Facts:
    return Facts(
        {
            name: {"errors": {"RX_ERR": q.count(row["RX_ERR"])}, "discards": q.total((row["RX_DRP"], row["TX_DRP"]))}
            for name, row in _rows(output)
        }
    )


def flaps(output: str) -> Facts:
    return Facts(
        {name: {"link_changes": q.count(row["Flap Count"].replace("Never", "0"))} for name, row in _rows(output)}
    )


def bit_errors(output: str) -> Facts:
    """Older releases have the counts without the rates."""
    found = {}
    for name, row in _rows(output):
        rates = {"raw_ber": q.word(row.get("FEC_PRE_BER")), "effective_ber": q.word(row.get("FEC_POST_BER"))}
        errors = {"FEC_UNCORR": q.count(row["FEC_UNCORR"])}
        found[name] = {key: float(rate) for key, rate in rates.items() if rate} | {"errors": errors}
    return Facts(found)


def pauses(output: str) -> Facts:
    def frames(row: Row) -> int | None:
        return q.total(row[f"PFC{priority}"] for priority in range(8))

    rx, tx = map(dict, _tables(output))
    return Facts({name: {"rx_pauses": frames(row), "tx_pauses": frames(tx[name])} for name, row in q.named(rx, _PORT)})


def octets(output: str) -> Facts:
    """Two dumps of COUNTERS_DB: the ports' object ids, and the counters of each. No `show` has a port's bytes."""
    names, end = json.JSONDecoder().raw_decode(output, output.index("{"))
    objects = json.loads(output[end:])
    return Facts(
        {
            name: {
                f"{way}_bytes": q.count(objects[f"COUNTERS:{oid}"]["value"][f"SAI_PORT_STAT_IF_{counter}_OCTETS"])
                for way, counter in (("rx", "IN"), ("tx", "OUT"))
            }
            for name, oid in q.named(names["COUNTERS_PORT_NAME_MAP"]["value"], _PORT)
        }
    )


def ecn_marks(output: str) -> Facts:
    """Beside a port's queues stands the time of the reading."""
    return Facts(
        {
            name: {"ecn_marks": q.total(each["ecnmarkedpacket"] for each in queues.values() if isinstance(each, dict))}
            for name, queues in q.named(q.document(output), _PORT)
        }
    )


def roce(output: str) -> Facts:
    found, table = {}, q.document(output)
    by_default = "dscp_to_tc_map" in table.get("global", ()) or None
    for name, entry in q.named(table, _PORT):
        pfc = q.priorities(entry.get("pfc_enable"))
        trust = True if "dscp_to_tc_map" in entry else False if "dot1p_to_tc_map" in entry else by_default
        found[name] = {"roce": Roce(lossless=bool(pfc), pfc_priorities=pfc, trusts_dscp=trust)}
    return Facts(found)


def transceivers(output: str) -> Facts:
    blocks = sections(rf"{_PORT}: SFP EEPROM", output.split("\n")[:-1])
    found = {}
    for name, block in q.named({block[0].partition(":")[0]: block for block in blocks}, _PORT):
        said = pairs(block)
        # All eight monitors are printed, whatever the module has. A copper cable has no media lanes.
        lanes = int(first(r"Media Lane Count: (\d)\b", block) or 8)
        light = (q.measured(said.get(f"RX{lane}Power"), "dBm") for lane in ("", *range(1, lanes + 1)))
        found[name] = {
            "serial": q.word(said.get("Vendor SN")),
            "temperature_c": q.measured(said.get("Temperature"), "C"),
            "high_alarm_c": q.measured(said.get("TempHighAlarm"), "C"),
            "rx_power_dbm": tuple(dbm for dbm in light if dbm is not None),
            "rx_low_alarm_dbm": q.measured(said.get("RxPowerLowAlarm"), "dBm"),
        }
    return Facts(found)


_DUMP = "sonic-db-dump -n COUNTERS_DB -k"
# An id is the object's type, which is 1 for a port, and twelve more digits. Queues would be twenty times as many.
_OCTETS = f"{_DUMP} 'COUNTERS_PORT_NAME_MAP' && {_DUMP} 'COUNTERS:oid:0x1{'?' * 12}'"

QUERIES = (
    Query("show interfaces status", ports),
    Query(_OCTETS, octets, ("counters",), counts=True),
    Query("show queue wredcounters --json", ecn_marks, ("ecn",), counts=True),
    Query("show interfaces transceiver eeprom --dom", transceivers, ("transceivers",)),
    Query("show interfaces counters", counters, ("counters",), counts=True),
    Query("show interfaces counters fec-stats", bit_errors, ("ber",), counts=True),
    Query("show pfc counters", pauses, ("pauses",), counts=True),
    Query("show interfaces flap", flaps, ("flaps",), counts=True),
    Query("show lldp table", neighbors, ("neighbors",)),
    Query("show interfaces fec status", fec, ("fec",)),
    Query("show version", version, ("version",)),
    Query("sonic-cfggen -d --var-json DEVICE_METADATA", hostname, ("hostname",)),
    Query("sonic-cfggen -d --var-json PORT_QOS_MAP", roce, ("roce",)),
    frr.BGP,
)
