"""Two leaves under two spines, as tables of ports. The site's uplinks are not on the ports that the design guesses."""

from dataclasses import replace

import pytest

from orchestrator.checks.cabling.schedule import WantedUplink
from orchestrator.checks.catalog import CATALOG
from orchestrator.checks.switches import matching, settings
from orchestrator.checks.switches.cables import Readings, judge_uplink, together
from orchestrator.spec.fabric import Roce as Design
from orchestrator.spec.load import load_fabric
from parsers import sonic
from parsers.switch import BgpSession, Neighbor, PortCounters, Roce, Switch, SwitchPort, Transceiver
from parsers.switch_queries import Facts, assemble
from tests.faults.uplinks import ETHERNET

BEFORE = PortCounters(rx_bytes=5, tx_bytes=5, errors={"crc": 7}, discards=3, link_changes=2, ecn_marks=0)
AFTER = replace(BEFORE, rx_bytes=10**12, tx_bytes=10**12, rx_pauses=900, ecn_marks=10**6)
SITE = {
    (f"leaf{leaf}", f"swp{61 + n}"): (f"spine{n // 2}", f"swp{10 + 2 * leaf + n % 2}")
    for leaf in range(2)
    for n in range(4)
}
NEAR, FAR = ("leaf1", "swp62"), ("spine0", "swp13")
DOWN = {"up": False, "neighbor": None, "speed_gbps": None}


@pytest.fixture(scope="module")
def fabric(tmp_path_factory):
    path = tmp_path_factory.mktemp("fabric") / "fabric.yaml"
    path.write_text(f"{ETHERNET}nodes: n[1-8]\nswitches: {{nodes_per_leaf: 4, uplinks: 4, spines: 2, os: cumulus}}\n")
    return load_fabric(path, CATALOG)


def switches(changes=None, site=SITE):
    ports = {name: {} for name in ("leaf0", "leaf1", "spine0", "spine1")}
    for lower, upper in site.items():
        for near, far in ((lower, upper), (upper, lower)):
            optic = Transceiver("-".join(near), rx_power_dbm=(1.0, -40.0), rx_low_alarm_dbm=-8)
            port = SwitchPort(
                near[1], True, True, 400, None, 9216, "rs", Neighbor(f"dc-{far[0]}", far[1]), AFTER, optic
            )
            ports[near[0]][near[1]] = replace(port, **(changes or {}).get(near, {}))
    empty = {f"swp{n}": SwitchPort(f"swp{n}", up=False) for n in range(1, 65)}
    return {name: Switch(name, tuple((empty | own).values()), hostname=f"dc-{name}") for name, own in ports.items()}


def judged(fabric, read, schedule=()):
    before = {name: {port.name: BEFORE for port in switch.ports} for name, switch in read.items()}
    found = matching.on_ethernet(fabric, read, {})
    cables = matching.cables(fabric, found, schedule)
    readings = Readings(fabric, found.switches, before, {(end.switch, end.name) for c in cables for end in c.ends})
    assert len(cables) >= 8
    problems = together(readings, {cable: judge_uplink(readings, cable) for cable in cables})
    return list(dict.fromkeys(filter(None, problems.values())))


def brief(problems):
    return [(problem.status, problem.cause, " ".join(problem.parts)) for problem in problems]


def counting(**counters):
    return {"counters": replace(AFTER, **counters)}


def test_a_sound_fabric_passes_on_ports_of_its_own_with_pauses_marks_and_old_errors(fabric):
    assert judged(fabric, switches()) == []


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({NEAR: DOWN, FAR: DOWN}, "fail", "link-down"),
        ({NEAR: DOWN | {"fec": "off"}, FAR: DOWN}, "fail", "fec-mismatch"),
        ({NEAR: {"speed_gbps": 200}}, "fail", "wrong-link-speed"),
        ({FAR: {"mtu": 1500} | counting(errors={"crc": 90})}, "fail", "mtu-switch-blackhole"),
        ({FAR: counting(errors={"crc": 8})}, "fail", "dirty-optic-ber"),
        ({NEAR: counting(link_changes=4, errors={"crc": 90})}, "fail", "link-flap"),
        ({FAR: {"transceiver": Transceiver("spine0-swp13", 50, (1.0, -9.5), -8)}}, "fail", "dirty-optic-ber"),
        ({NEAR: {"raw_ber": 1e-4}}, "warn", "dirty-optic-ber"),
        ({NEAR: counting(discards=10**5)}, "warn", "packet-loss"),
    ],
)
def test_a_bad_cable_is_named_by_both_ends(fabric, changes, status, cause):
    (problem,) = judged(fabric, switches(changes))
    assert brief([problem]) == [(status, cause, "leaf1:uplink1")]
    assert "dc-leaf1 port swp62 (serial leaf1-swp62) to dc-spine0 port swp13 (serial spine0-swp13)" in problem.summary


@pytest.mark.parametrize(
    ("changes", "cause", "switch"),
    [
        ({FAR: counting(errors={"crc": 0}), NEAR: counting(link_changes=4)}, "counters-reset", "spine0"),
        ({NEAR: counting(saturated=frozenset({"crc"}))}, "counters-full", "leaf1"),
        ({NEAR: {"counters": PortCounters()}}, "switch-unread", "leaf1"),
        ({NEAR: {"speed_gbps": None}}, "switch-unread", "leaf1"),
        ({NEAR: {"neighbor": None}, FAR: {"neighbor": None}}, "switch-unread", "leaf1"),
    ],
)
def test_what_was_not_measured_neither_passes_nor_blames_the_cable(fabric, changes, cause, switch):
    assert brief(judged(fabric, switches(changes))) == [("error", cause, switch)]


def test_one_end_that_hears_the_other_is_enough(fabric):
    assert judged(fabric, switches({NEAR: {"neighbor": None}})) == []


@pytest.mark.parametrize(("links", "expected"), [({}, ("error", "switch-unread")), (DOWN, ("fail", "switch-down"))])
def test_a_spine_that_does_not_answer_is_dead_only_if_its_links_are_down(fabric, links, expected):
    read = switches({lower: links for lower, upper in SITE.items() if upper[0] == "spine1"})
    del read["spine1"]
    assert set(brief(judged(fabric, read))) == {(*expected, "spine1")}


def test_a_leaf_that_does_not_answer_has_no_cable_blamed(fabric):
    read = switches({NEAR: DOWN, FAR: DOWN})
    del read["leaf1"]
    assert set(brief(judged(fabric, read))) == {("error", "switch-unread", "leaf1")}


def swapped(one, other):
    return switches(site=SITE | {one: SITE[other], other: SITE[one]})


def test_a_swap_that_unbalances_the_spines_fails_without_a_schedule(fabric):
    (problem,) = judged(fabric, swapped(("leaf0", "swp62"), ("leaf1", "swp64")))
    assert problem.cause == "cables-swapped"
    assert [part.partition(":")[0] for part in problem.parts] == ["leaf0", "leaf1"]


def test_a_swap_within_a_leaf_fails_only_against_a_schedule(fabric):
    read = swapped(("leaf0", "swp62"), ("leaf0", "swp63"))
    rows = tuple(WantedUplink(f"dc-{a[0]}", a[1][3:], f"DC-{b[0]}.example", b[1][3:]) for a, b in SITE.items())
    assert judged(fabric, read) == judged(fabric, switches(), rows) == []
    for schedule in (rows, tuple(row.turned() for row in rows)):
        assert brief(judged(fabric, read, schedule)) == [("fail", "cables-swapped", "leaf0:uplink1 leaf0:uplink2")]


@pytest.mark.parametrize(("serial", "expected"), [("SPINE0-SWP13", []), ("X1", ["cable-serial-differs"])])
def test_either_ends_serial_may_be_the_schedules(fabric, serial, expected):
    row = WantedUplink(*NEAR, *FAR, serial)
    assert [problem.cause for problem in judged(fabric, switches(), (row,))] == expected


def test_a_session_by_address_belongs_to_the_idle_cable_between_the_switches_that_lost_one(fabric):
    idle = counting(rx_bytes=900, tx_bytes=900)
    read = switches({NEAR: idle, FAR: idle})
    for name in ("leaf1", "spine0"):
        read[name] = replace(read[name], bgp=(BgpSession("10.0.0.1", "Active"),))
    assert brief(judged(fabric, read)) == [("fail", "bgp-down", "leaf1:uplink1")]
    assert [[r.status for r in settings.judge_bgp("leaf1", read["leaf1"], n)] for n in (0, 1)] == [["warn"], ["pass"]]


@pytest.mark.parametrize(
    ("design", "own", "statuses"),
    [
        (Design(trust="dscp", pfc=(3,)), Roce(True, frozenset({3, 4}), True, True), ["pass"]),
        (Design(trust="dscp", pfc=(3,)), Roce(False, None, True, True), ["fail"]),
        (Design(trust="dscp", pfc=(3,)), Roce(True, frozenset({4}), True, True), ["fail"]),
        (Design(trust="dscp", pfc=(3,)), Roce(True, frozenset({3}), False, True), ["fail"]),
        (Design(trust="dscp", pfc=(3,)), Roce(True, frozenset({3}), True, False), ["warn"]),
        (Design(trust="dscp", pfc=(3,)), Roce(), ["error"]),
        (Design(), Roce(False, frozenset(), False, False), []),
    ],
)
def test_roce_is_compared_with_what_the_nodes_are_to_have(design, own, statuses):
    storage = SwitchPort("swp2", up=True, roce=Roce(lossless=False))
    switch = Switch("leaf0", (SwitchPort("swp1", up=True), storage), roce=own)
    assert [r.status for r in settings.judge_roce(design, "leaf0", switch, ["swp1"])] == statuses


@pytest.mark.parametrize(
    ("errors", "blamed"),
    [({"crc": 50}, []), ({"crc": 500}, ["leaf0:uplink0"]), ({"crc": 50, "FEC_UNCORR": 9}, ["leaf0:uplink0"])],
)
def test_damaged_frames_that_a_spine_passed_on_are_not_the_next_cable_s(fabric, monkeypatch, errors, blamed):
    monkeypatch.setitem(BEFORE.errors, "FEC_UNCORR", 0)
    read = switches({FAR: counting(errors={"crc": 100}), ("leaf0", "swp61"): counting(errors=errors)})
    assert [problem.parts[0] for problem in judged(fabric, read)] == [*blamed, "leaf1:uplink1"]


def test_damaged_frames_that_may_be_from_a_port_outside_the_design_only_warn(fabric):
    read = switches({FAR: counting(errors={"crc": 50})})
    storage = SwitchPort("swp99", up=True, **counting(errors={"crc": 100}))
    read["leaf1"] = replace(read["leaf1"], ports=(*read["leaf1"].ports, storage))
    (problem,) = judged(fabric, read)
    assert (problem.status, "dc-leaf1 port swp99" in problem.summary) == ("warn", True)


@pytest.mark.parametrize(
    ("hostname", "statuses"), [(lambda name: f"sw.{name}.example", set()), (lambda name: "cumulus", {"error"})]
)
def test_switches_whose_host_names_are_alike_are_not_miscabled(fabric, hostname, statuses):
    def renamed(port):
        return replace(
            port, neighbor=port.neighbor and replace(port.neighbor, device=hostname(port.neighbor.device[3:]))
        )

    read = {n: replace(s, hostname=hostname(n), ports=tuple(map(renamed, s.ports))) for n, s in switches().items()}
    assert {problem.status for problem in judged(fabric, read)} == statuses


@pytest.mark.parametrize(("design", "statuses"), [(Design(), []), (Design(pfc=(3,)), ["error"])])
def test_unread_roce_settings_matter_only_where_the_design_has_some(design, statuses):
    switch = Switch("leaf0", (), unread={"roce": "It printed nothing."})
    assert [result.status for result in settings.judge_unread(design, "leaf0", switch, ())] == statuses


def test_a_port_that_sonic_s_qos_map_leaves_out_is_lossy():
    listing = Facts({name: {"up": True} for name in ("Ethernet0", "Ethernet8")})
    said = sonic.roce('{"Ethernet0": {"pfc_enable": "3,4", "dscp_to_tc_map": "AZURE"}}')
    (result,) = settings.judge_roce(Design(pfc=(3,)), "leaf0", assemble("leaf0", listing, [said], {}), listing.ports)
    assert (result.status, result.problem.summary[:27]) == ("fail", "leaf0 on Ethernet8 is lossy")
