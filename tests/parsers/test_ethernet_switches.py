"""The Ethernet switches' parsers: on the captures in RAILCHECK_CORPUS, and on shapes that it lacks."""

import json

import pytest

from parsers import cumulus, eos, frr, sonic
from parsers.switch import BgpSession, Neighbor, Roce, Transceiver
from parsers.switch_queries import Facts, Query, assemble, neighbor
from parsers.text import NotThisTool
from tests.parsers.logs import CORPUS, manifest

UNNUMBERED = tuple(BgpSession(f"fe80::{n}%Et{4 - n}", "Established", port=f"Ethernet{4 - n}") for n in (1, 2, 3))
AGES = (("old", "900"), ("new", "5"), ("older", "7000"))
SWP52 = BgpSession("swp52", "Established", 0, "swp52")
# A file, its parser, and what it says: by port, and under "" of the switch.
READ = [
    ("nvue/system-5.6.json", cumulus.system, {"": {"version": "5.6.0", "hostname": "leaf2"}}),
    ("nvue/system-5.14.json", cumulus.system, {"": {"version": "5.14.0"}}),
    ("nvue/platform-sn5600.json", cumulus.platform, {"": {"model": "SN5600", "serial": "MT0000X00001"}}),
    ("nvue/interface.json", cumulus.ports, {"swp10": {"up": False, "speed_gbps": None, "mtu": 9216}, "eth0": None}),
    (
        "nvue/interface.json",
        cumulus.neighbors,
        {"eth0": {"neighbor": Neighbor("leaf1.example", "Ethernet2", None, True)}, "swp1": {"neighbor": None}},
    ),
    (
        "frr/bgp-summary-established.json",
        frr.sessions,
        {"": {"bgp": (BgpSession("swp51", "Established", 0, "swp51"), SWP52)}},
    ),
    ("frr/bgp-summary-one-down.json", frr.sessions, {"": {"bgp": (BgpSession("swp51", "Idle", 1, "swp51"), SWP52)}}),
    (
        "eos/show-version.json",
        eos.version,
        {"": {"version": "4.15.5M", "model": "DCS-7280SR-48C6-M-R", "serial": None}},
    ),
    (
        "eos/show-version-ceos.json",
        eos.version,
        {"": {"version": "4.30.0F", "model": "cEOSLab", "serial": "SN00000001"}},
    ),
    (
        "eos/show-interfaces-counters.json",
        eos.ports,
        {"Ethernet1": {"up": False, "enabled": True, "mtu": 9214, "link_changes": 2}, "Port-Channel1": None},
    ),
    (
        "eos/show-interfaces-veos.json",
        eos.ports,
        {"Ethernet2": {"up": True, "speed_gbps": None, "rx_bytes": 180591, "tx_bytes": 16386}, "Management1": None},
    ),
    (
        "eos/show-lldp-neighbors-detail-host.json",
        eos.neighbors,
        {"Ethernet22": {"neighbor": Neighbor("linux", "eth0", "02000000000b", False)}},
    ),
    ("eos/show-ip-bgp-summary-unnumbered.json", eos.sessions, {"": {"bgp": UNNUMBERED}}),
    ("eos/show-ip-bgp-summary-no-bgp.json", eos.sessions, {"": {"bgp": ()}}),
    ("eos/phy-detail-clean.json", eos.bit_errors, {"Ethernet1/1": {"errors": {"uncorrectedCodewords": 0}}}),
    (
        "eos/phy-detail-uncorrected.json",
        eos.bit_errors,
        {
            "Ethernet1/1": {"raw_ber": 1.3399973239803202e-22, "errors": {"uncorrectedCodewords": 20}},
            "Ethernet1/2": {"raw_ber": None},
        },
    ),
    (
        "eos/dom-thresholds-low-rx.json",
        eos.transceivers,
        {
            "Ethernet2/1": {
                "serial": "SN00000003",
                "rx_power_dbm": (-30.08242460465652, -0.09972101229705288, -40, -1.4630178822382547),
                "rx_low_alarm_dbm": -13.29754146925876,
            },
            "Ethernet1/1": {"serial": None, "rx_power_dbm": ()},
        },
    ),
    ("eos/dom-thresholds-temperature.json", eos.transceivers, {"Ethernet1/2": {"temperature_c": 75.7575}}),
    ("eos/show-inventory.json", eos.serials, {"Ethernet2": {"serial": "SN00000007"}}),
    ("eos/ecn-counters.json", eos.ecn_marks, {"Ethernet10/28/1": {"ecn_marks": 0}, "Ethernet10/3/1": {"ecn_marks": 2}}),
    ("eos/pfc-counters.json", eos.pauses, {"Ethernet3/2/1": {"rx_pauses": 0, "tx_pauses": 2}}),
    (
        "sonic/interfaces-status.txt",
        sonic.ports,
        {
            "Ethernet0": {"up": False, "enabled": True, "mtu": 9100, "fec": "rs"},
            "Ethernet28": {"up": True, "speed_gbps": 1, "fec": None},
            "Ethernet124": {"speed_gbps": 40, "fec": None, "alias": "etp32"},
            "PortChannel0001": None,
        },
    ),
    ("sonic/interfaces-fec-status.txt", sonic.fec, {"Ethernet0": {"fec": None}, "Ethernet124": {"fec": "rs"}}),
    (
        "sonic/counters.txt",
        sonic.counters,
        {"Ethernet4": {"errors": {"RX_ERR": 0}, "discards": 1000}, "Ethernet8": {"errors": {"RX_ERR": 100}}},
    ),
    ("sonic/counters-fec-stats.txt", sonic.bit_errors, {"Ethernet0": {"errors": {"FEC_UNCORR": 3}}}),
    ("sonic/pfc-counters.txt", sonic.pauses, {"Ethernet0": {"rx_pauses": 2628, "tx_pauses": 2708}}),
    ("sonic/queue-wredcounters.json", sonic.ecn_marks, {"Ethernet8": {"ecn_marks": 1261}}),
    (
        "sonic/transceiver-dom-qsfp-dd.txt",
        sonic.transceivers,
        {"Ethernet8": {"temperature_c": 44.9883, "rx_power_dbm": (-3.8595,), "rx_low_alarm_dbm": -11.9044}},
    ),
    (
        "sonic/transceiver-dom-osfp.txt",
        sonic.transceivers,
        {"Ethernet72": {"serial": "SN00000000", "rx_power_dbm": ()}},
    ),
]
NOT_ASKED = {
    "sonic/queue-counters.json": "queues are polled only every 10 s, and the ports' own bytes every second",
    "eos/counters-errors.json": "`show interfaces` has the same counters",
    "eos/counters-discards.json": "`show interfaces` has the same counters",
    "eos/show-interfaces-transceiver.json": "`dom thresholds` has the same figures, with their alarms",
}
EVERY_QUERY = list(dict.fromkeys((*cumulus.QUERIES, *eos.QUERIES, *sonic.QUERIES, cumulus.qos_counters("swp1"))))
with_corpus = pytest.mark.skipif(not manifest(), reason="RAILCHECK_CORPUS is not set")


@with_corpus
@pytest.mark.parametrize(("file", "parse", "expected"), READ, ids=[row[0] for row in READ])
def test_a_capture(file, parse, expected):
    facts = parse((CORPUS / "switches" / file).read_text())
    said = {"": facts.switch, **facts.ports}
    assert {
        name: said.get(name) and {key: said[name][key] for key in own or ()} for name, own in expected.items()
    } == expected


@with_corpus
def test_every_ethernet_capture_is_accounted_for():
    files = {each["file"] for each in json.loads((CORPUS / "switches/manifest.json").read_text())}
    ethernet = {file for file in files if file.startswith(("nvue/", "eos/", "sonic/", "frr/"))}
    assert ethernet == {row[0] for row in READ} | NOT_ASKED.keys()


@with_corpus
@pytest.mark.parametrize(("file", "parse"), [row[:2] for row in READ if "transceiver-dom" not in row[0]])
def test_a_cut_capture_gives_no_wrong_value(file, parse):
    text = (CORPUS / "switches" / file).read_text()
    whole = parse(text)
    for end in range(0, len(text) - 2, 1 + len(text) // 150):
        try:
            facts = Query("", parse).read(text[:end])
        except NotThisTool:
            continue
        assert facts.ports.items() <= whole.ports.items()


@pytest.mark.parametrize("query", EVERY_QUERY, ids=lambda query: query.command[:50])
def test_what_is_not_an_answer_is_refused(query):
    for text in ("", "% Invalid input\n", "null", "[1]", '{"swp1": 3, "Ethernet0": 3, "vrfs": 3}', "[" * 5000):
        with pytest.raises(NotThisTool):
            query.read(text)


def test_newer_cumulus_says_whether_a_port_is_enabled_and_a_banner_is_passed_over():
    link = {"admin-status": "down", "oper-status": "down", "state": {"down": {}}, "mtu": 9216}
    said = cumulus.ports("Welcome\n" + json.dumps({"swp1s0": {"link": link}, "swp1s0.100": {"link": link}}))
    assert [(name, port["up"], port["enabled"]) for name, port in said.ports.items()] == [("swp1s0", False, False)]


def test_a_port_has_its_cage_s_module_without_the_dark_lanes_of_another_leg():
    listing = Facts({"swp10s0": {"up": True}, "swp10s1": {"up": False, "speed_gbps": 400}, "swp9": {"up": True}})
    lanes = [{"rx-power": {"power": power}} for power in ("0.1000 mW / -10.00 dBm", "0.0000 mW / -inf dBm")]
    modules = cumulus.transceivers(json.dumps({"swp10": {"vendor-sn": "MT1 ", "channel": dict(enumerate(lanes))}}))
    assert [(port.name, port.speed_gbps, port.transceiver) for port in assemble("a", listing, [modules], {}).ports] == [
        ("swp9", None, None),
        ("swp10s0", None, Transceiver("MT1", rx_power_dbm=(-10,))),
        ("swp10s1", None, Transceiver("MT1", rx_power_dbm=(-10, -40))),
    ]


def test_eos_writes_no_light_as_minus_infinity():
    text = '{"interfaces": {"Ethernet1": {"parameters": {"rxPower": {"channels": {"1": -Infinity}}}}}}'
    assert eos.transceivers(text).ports["Ethernet1"]["rx_power_dbm"] == (-40,)


def test_eos_qos_comes_from_a_port_and_its_profile():
    text = """qos profile ROCE
   qos trust dscp
   priority-flow-control on
   priority-flow-control priority 3 no-drop
      random-detect ecn minimum-threshold 1 mbytes maximum-threshold 2 mbytes
interface Ethernet1/1
   service-profile ROCE
interface Ethernet2/1
   qos trust cos
   service-profile ROCE
interface Ethernet3/1
   priority-flow-control priority 3 no-drop
interface Loopback0
"""
    assert [port["roce"] for port in eos.roce(text).ports.values()] == [
        Roce(True, frozenset({3}), True, True),
        Roce(True, frozenset({3}), False, True),
        Roce(False, frozenset(), None, False),
    ]


@pytest.mark.parametrize("sign", ["", "-"])
def test_the_asic_s_way_to_write_a_bit_error_rate(sign):
    text = f"Port:  swp1\n raw_ber_coef: 3\n raw_ber_magnitude: {sign}8\n"
    text += f" effective_ber_coef: 15\n effective_ber_magnitude: {sign}255\nPort:  swp2\n"
    assert cumulus.bit_errors(text).ports == {"swp1": {"raw_ber": 3e-8, "effective_ber": 0}, "swp2": {}}


def test_a_nameless_neighbor_gives_way():
    def entry(mac, **chassis):
        return {"chassis": chassis, "port": {"name": mac, "description": "rail0"}}

    heard = {"nic": entry("02:00:00:00:00:01"), "n1": entry("02:00:00:00:00:02", **{"system-name": "n1"})}
    said = cumulus.neighbors(json.dumps({"swp1": {"lldp": {"neighbor": heard}}}))
    assert said.ports["swp1"]["neighbor"] == Neighbor("n1", "rail0", "020000000002", False)
    assert neighbor("spine1", '"Ethernet1/1"', "to leaf1") == Neighbor("spine1", "Ethernet1/1")


def test_a_moved_cable_s_former_neighbor_is_never_taken_for_the_present_one():
    heard = {name: {"age": age, "chassis": {"system-name": name}, "port": {"name": "swp1"}} for name, age in AGES}
    said = cumulus.neighbors(json.dumps({"swp1": {"lldp": {"neighbor": heard}}}))
    assert said.ports["swp1"]["neighbor"].device == "new"
    port = {"interfaceId": "swp1"}
    heard = [
        {"lastContactTime": 1e9 - int(age), "systemName": name, "neighborInterfaceInfo": port} for name, age in AGES
    ]
    said = eos.neighbors(json.dumps({"lldpNeighbors": {"Ethernet1": {"lldpNeighborInfo": heard}}}))
    assert said.ports["Ethernet1"]["neighbor"].device == "new"
    table = """LocalPort    RemoteDevice    RemotePortID    Capability    RemotePortDescr
-----------  --------------  --------------  ------------  -----------------
Ethernet0    old             etp1            BR
Ethernet0    new             etp1            BR
Ethernet4    spine1          etp2            BR            to leaf1
--------------------------------------------------
Total entries displayed:  3
"""
    assert sonic.neighbors(table).ports == {
        "Ethernet0": {"neighbor": None},
        "Ethernet4": {"neighbor": Neighbor("spine1", "etp2", None, True)},
    }


def test_bgp_in_every_vrf_and_family_counts_a_session_once():
    peers = {"peers": {"swp1.10": {"state": "Active", "idType": "interface"}, "10.0.0.1": {"state": "Established"}}}
    said = frr.sessions(json.dumps({"default": {}, "red": {"ipv4Unicast": peers, "ipv6Unicast": peers}}))
    assert said.switch["bgp"] == (BgpSession("swp1.10", "Active", port="swp1"), BgpSession("10.0.0.1", "Established"))
    assert frr.sessions('{"default": {}}').switch["bgp"] == ()


@pytest.mark.parametrize(("of_all", "trusts"), [({"global": {"dscp_to_tc_map": "AZURE"}}, True), ({}, None)])
def test_sonic_may_give_its_dscp_map_once_for_all_ports(of_all, trusts):
    said = sonic.roce(json.dumps({"Ethernet0": {"pfc_enable": "3"}, **of_all}))
    assert said.ports["Ethernet0"]["roce"].trusts_dscp is trusts
