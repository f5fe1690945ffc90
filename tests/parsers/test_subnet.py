"""The readers of a whole InfiniBand subnet, on captures and on lines written from the tools' source."""

import pytest

from parsers import subnet
from parsers.switch import PortCounters
from parsers.text import NotThisTool
from tests.parsers.logs import CORPUS

needs_corpus = pytest.mark.skipif(not CORPUS, reason="RAILCHECK_CORPUS is not set")


def capture(name):
    return (CORPUS / "switches" / name).read_text(encoding="utf-8")


def links(text):
    found = subnet.parse_links(text)
    ports = {(s.name, port.name): port for s in subnet.switches(found.sockets, {}) for port in s.ports}
    return {
        "whole": not found.error,
        "sockets": len(found.sockets),
        "switches": len({name for name, _ in ports}),
        "adapters": sum(not each.is_switch for each in found.sockets),
    } | {
        key: (port.neighbor.device, port.neighbor.port, port.lanes, port.speed_gbps) if port.up else "down"
        for key, port in ports.items()
    }


def counts(text):
    found = subnet.parse_ibqueryerrors(text)
    return {"error": found.error, "nodes": found.nodes, "values": found.values}


NARROW_AND_SLOW = {
    "whole": True,
    "switches": 4,
    "adapters": 4,
    ("leaf1", "1"): ("n1", "1", 4, 200),
    ("leaf2", "5"): ("spine1", "2", 1, 50),
    ("spine2", "2"): ("leaf2", "6", 4, 100),
}
BAD_UPLINK = {"SymbolErrorCounter": 120, "LinkDownedCounter": 3, "PortRcvErrors": 45, "PortXmitDiscards": 7}
CAPTURES = {
    "iblinkinfo/line-narrow-and-slow.txt": (links, NARROW_AND_SLOW | {("leaf2", "3"): "down"}),
    "ibnetdiscover/ibsim-narrow-and-slow.txt": (links, NARROW_AND_SLOW),
    "ibnetdiscover/ndr-two-tier-dgx.txt": (
        links,
        {
            "whole": True,
            "switches": 40,
            "adapters": 582,
            ("leaf01", "35"): ("spine02", "32", 4, 400),
            ("leaf10", "1"): ("node018 HCA-6", "1", 4, 400),
            ("leaf01", "65"): None,
        },
    ),
    "ibnetdiscover/ports-edr.txt": (
        links,
        {
            "whole": False,
            "sockets": 9,
            ("switch41", "10"): ("node120 HCA-1", "1", 4, 100),
            ("switch42", "37"): "down",
            ("switch44", "80"): "down",
        },
    ),
    "ibqueryerrors/clean.txt": (counts, {"error": None, "nodes": 8, "values": {}}),
    "ibqueryerrors/one-bad-uplink.txt": (
        counts,
        {"error": None, "values": {("0000000000200000", 5): BAD_UPLINK | {"PortXmitWait": 99999}}},
    ),
    "ibqueryerrors/no-subnet-manager.txt": (
        counts,
        {"error": "Query SA failed: Connection timed out; sa call path_query failed", "nodes": None},
    ),
}
# perfquery takes a call for each port, and ibtracert one for each pair of ports, so railcheck runs neither.
NOT_RUN = (
    "perfquery/extended-switch-two-ports.txt",
    "perfquery/rcv-error-details.txt",
    "ibtracert/leaf-spine-leaf.txt",
)


@needs_corpus
@pytest.mark.parametrize("name", CAPTURES)
def test_a_capture_gives_its_values(name):
    read, expected = CAPTURES[name]
    found = read(capture(name))
    assert {key: found.get(key) for key in expected} == expected


@needs_corpus
@pytest.mark.parametrize("name", NOT_RUN)
@pytest.mark.parametrize("parse", [subnet.parse_links, subnet.parse_ibqueryerrors, subnet.parse_sminfo])
def test_another_tools_output_is_refused(name, parse):
    with pytest.raises(NotThisTool):
        parse(capture(name))


@needs_corpus
def test_no_capture_is_overlooked():
    folders = (path for pattern in ("ib*/*", "perfquery/*") for path in (CORPUS / "switches").glob(pattern))
    assert {f"{path.parent.name}/{path.name}" for path in folders} == {*CAPTURES, *NOT_RUN}


@needs_corpus
def test_a_topology_file_that_is_cut_after_any_line_says_so():
    lines = capture("ibnetdiscover/ibsim-narrow-and-slow.txt").splitlines(keepends=True)
    first = next(n for n, line in enumerate(lines) if line.startswith("[1]"))
    assert all(subnet.parse_links("".join(lines[:n])).error for n in range(first + 1, len(lines)))


def row(guid, name, port, link, far):
    return f'0x{guid:016x} "{name:>30}" {guid:6} {port:4}[  ] ==({link})==>  {far}\n'


def test_links_that_carry_nothing_and_switches_without_a_name_of_their_own():
    ndr, chip = " 4X        106.25 Gbps", "Quantum-2 Mellanox Technologies"
    text = row(1, chip, 1, f"{ndr} Initialize/  LinkUp", f'0x{2:016x}      2    9[  ] "MF0;a:CS8500/L01/U1" ( )')
    text += row(1, chip, 2, f"{ndr} Active/  LinkUp", '    "Port not available"')
    text += row(2, "MF0;a:CS8500/L01/U1", 9, f"{ndr} Initialize/  LinkUp", f'0x{1:016x}      1    1[  ] "{chip}" ( )')
    for guid, port in ((2, 10), (3, 1), (3, 2)):
        text += row(guid, f"MF0;a:CS8500/L0{guid - 1}/U1", port, " " * 16 + "Down/Disabled", '           [  ] "" ( )')
    first, second, third = subnet.switches(subnet.parse_links(text).sockets, {})
    assert [each.name for each in (first, second, third)] == [f"0x{guid:016x}" for guid in (1, 2, 3)]
    assert [(port.up, port.neighbor and port.neighbor.device) for port in first.ports] == [
        (False, second.name),
        (True, None),
    ]
    assert [port.enabled for port in second.ports] == [True, False]


SUMMARY = "\n## Summary: 1 nodes checked, 1 bad nodes found\n## Thresholds: \n{}## Suppressed:\n"
DATA = "   GUID 0x7 port 5: [PortXmitData == 250 (1000.000B)] [PortRcvData == 10 (40.000B)]\n"


def counters(errors, data=DATA, failures=""):
    reports = (
        subnet.parse_ibqueryerrors(text) for text in (errors + SUMMARY.format(failures), data + SUMMARY.format(""))
    )
    return subnet.port_counters(subnet.Socket(f"{7:016x}", 5, True, "leaf", lid=3), *reports)


def test_congestion_and_another_cables_damage_are_no_errors():
    found = counters("   GUID 0x7 port 5: [PortRcvRemotePhysicalErrors == 9] [PortXmitWait == 4294967295]\n")
    assert (sum(found.errors.values()), found.saturated, found.tx_bytes, found.rx_bytes) == (0, set(), 1000, 40)


@pytest.mark.parametrize(
    ("count", "stuck"),
    [
        ("SymbolErrorCounter == 65535", {"SymbolErrorCounter"}),
        ("SymbolErrorCounter == 65535 (63.999K)", set()),
        ("LinkDownedCounter == 255", {"LinkDownedCounter"}),
        ("PortRcvErrors == 255", set()),
    ],
)
def test_a_narrow_counter_stops_at_its_largest_value(count, stuck):
    assert counters(f"   GUID 0x7 port 5: [{count}]\n").saturated == stuck


def test_a_data_counter_that_has_stopped_gives_no_bytes():
    assert counters("", DATA.replace("250", "4294967295")).tx_bytes is None


@pytest.mark.parametrize(
    ("query", "port"), [("IB_GSI_PORT_COUNTERS", 5), ("IB_GSI_PORT_COUNTERS", 255), ("classportinfo", 0)]
)
def test_a_port_that_did_not_answer_is_not_taken_for_a_clean_one(query, port):
    warning = f"ibwarn: [9] print_errors: {query} query failed on leaf, Lid 3 port {port}\n"
    assert counters(warning, failures="##          1 PMA query failures\n") == PortCounters()


@pytest.mark.parametrize(
    ("text", "master"),
    [
        ("sminfo: sm lid 1 sm guid 0x100001, activity count 170 priority 0 state 3 SMINFO_MASTER\n", True),
        ("sminfo: sm lid 1 sm guid 0x100001, activity count 170 priority 0 state 2 SMINFO_STANDBY\n", False),
        ("/usr/sbin/sminfo: iberror: failed: query\n", False),
    ],
)
def test_only_a_master_counts_as_a_subnet_manager(text, master):
    assert subnet.parse_sminfo(text) is master


def test_failures_that_name_no_port_spoil_the_whole_report():
    assert subnet.parse_ibqueryerrors(SUMMARY.format("##          2 PMA query failures\n")).error
