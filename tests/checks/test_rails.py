"""The judging functions of the checks that look at ports, a table each."""

from dataclasses import replace
from ipaddress import IPv4Address, IPv4Interface

import pytest

from orchestrator.checks import addressing, cabling, counters, jumbo_ping, limits, link, preflight, roce, schedule
from orchestrator.checks.base import Path
from orchestrator.record.results import Result
from parsers.iproute import Address, Interface
from tests.checks.designs import FOUR, PAIR, STATIONS, design, port, said

A0, A1, B0 = map(port, ("a0", "a1", "b0"))
SHARED = design("ab", shared_subnet=True, subnets=(PAIR.subnets[0],) * 2)
DARK = {"carrier": False, "rdma_state": "DOWN", "speed_gbps": None}


@pytest.mark.parametrize(
    ("fabric", "near", "far", "expected"),
    [
        (PAIR, {}, {}, "pass"),
        (PAIR, {"speed_gbps": 200}, {}, "fail wrong-link-speed a0 b0"),
        (FOUR, {"speed_gbps": 200}, None, "fail wrong-link-speed a0"),
        (PAIR, {"speed_gbps": 800}, {}, "warn wrong-link-speed a0 b0"),
        (PAIR, {"speed_gbps": None}, {}, "error tool-failed a0"),
        (PAIR, {"rdma_state": "INIT"}, {}, "fail link-down a0"),
        (PAIR, DARK | {"switched_on": False}, {}, "fail unconfigured a0"),
        (PAIR, DARK, DARK, "fail link-down a0 b0"),
        (PAIR, DARK, DARK | {"down_reason": "Overheat"}, "fail module-overheat a0 b0"),
        (PAIR, DARK, DARK | {"switched_on": False}, "blocked"),
        (PAIR, DARK, None, "blocked"),
        (FOUR, DARK, None, "fail link-down a0"),
    ],
)
def test_link(fabric, near, far, expected):
    up = link.State(A0, switched_on=True, carrier=True, rdma_state="ACTIVE", speed_gbps=400)
    assert (
        said(link.judge(fabric, replace(up, **near), None if far is None else replace(up, port=B0, **far))) == expected
    )


@pytest.mark.parametrize(
    ("fabric", "heard", "expected"),
    [
        (PAIR, "b0", "pass"),
        (PAIR, "b1", "fail rails-crossed a0 a1 b0 b1"),
        (PAIR, "a1", "fail rails-crossed a0 a1 b0 b1"),
        (PAIR, "", "warn cabling-unknown a0"),
        (PAIR, "a1 b0 b1", "warn cabling-unknown a0"),
        (FOUR, "b0 c0 d0", "pass"),
        (FOUR, "b1 c0 d0", "pass"),
        (FOUR, "b0 b1 c0 d0", "pass"),
        (FOUR, "b1 c1 d1", "fail rails-crossed a0"),
        (FOUR, "a1 b1 c1 d1", "fail rails-crossed a0"),
        (FOUR, "b0 c1 d1", "fail rails-crossed a0 c1"),
        (FOUR, "a1 b0 b1 c0 c1 d0 d1", "warn cabling-unknown a0"),
        (FOUR, "a1 b0 b1 c0 c1 d1", "warn cabling-unknown a0"),
    ],
)
def test_cabling(fabric, heard, expected):
    assert said(cabling.judge(fabric, A0, list(map(port, heard.split())), [])) == expected


@pytest.mark.parametrize(
    ("mtu", "addressed", "rail_mtus", "expected"),
    [
        (9000, True, {9000, 1500}, "pass"),
        (1500, True, {9000, 1500}, "fail mtu-host-mismatch a0"),
        (9216, True, {9000, 9216}, "fail mtu-host-mismatch a0"),
        (1500, True, {1500}, "fail mtu-1500-everywhere a0"),
        (1500, False, {1500}, "fail unconfigured a0"),
    ],
)
def test_mtu(mtu, addressed, rail_mtus, expected):
    assert said(addressing.judge_mtu(PAIR, A0, mtu, addressed=addressed, rail_mtus=rail_mtus)) == expected


@pytest.mark.parametrize(
    ("prefix", "holders", "manager", "expected"),
    [
        (24, [A0], "unmanaged", "pass"),
        (24, [A0], "connected", "pass"),
        (24, [A0, B0], "unmanaged", "fail duplicate-address a0 b0"),
        (24, [A0], "connecting (getting IP configuration)", "warn address-wiped a0"),
        (16, [A0], "unmanaged", "warn wrong-route a0"),
    ],
)
def test_address(prefix, holders, manager, expected):
    held = IPv4Interface(f"192.168.100.1/{prefix}")
    assert said(addressing.judge_address(PAIR, A0, held, holders, manager)) == expected


@pytest.mark.parametrize(
    ("fabric", "used", "rival", "expected"),
    [
        (PAIR, "eth0", None, "pass"),
        (PAIR, None, None, "fail wrong-route a0"),
        (PAIR, "eno1", None, "fail wrong-route a0"),
        (PAIR, "eth0", "eth1", "fail same-subnet-arp-flux a0 a1"),
        (PAIR, "eno1", "eno1", "fail same-subnet-arp-flux a0"),
        (SHARED, "eth0", "eth1", "pass"),
        (SHARED, "eth1", "eth1", "fail same-subnet-arp-flux a0 a1"),
    ],
)
def test_route(fabric, used, rival, expected):
    address = Address("192.168.100.9/24", 4, "global", tentative=False, dynamic=False)
    interfaces = {
        name: Interface(name, None, 9000, True, True, None, None, (address,)) for name in {"eth0", rival} - {None}
    }
    peer = IPv4Address("192.168.100.2")
    assert said(addressing.judge_route(fabric, A0, peer, used, {A0: "eth0", A1: "eth1"}, interfaces)) == expected


@pytest.mark.parametrize(("ignore", "expected"), [(2, "pass"), (0, "fail same-subnet-arp-flux a0")])
def test_arp(ignore, expected):
    assert said(addressing.judge_arp(A0, {"arp_ignore": ignore, "arp_announce": 1})) == expected


@pytest.mark.parametrize(
    ("mtu", "active", "status"),
    [(9000, 4096, "pass"), (9000, 1024, "fail"), (4200, 2048, "fail"), (1500, 1024, "pass")],
)
def test_rdma_mtu(mtu, active, status):
    assert roce.judge_mtu(design("ab", mtu=mtu), A0, active).status == status


@pytest.mark.parametrize(("found", "expected"), [("dscp", "pass"), ("pcp", "fail pfc-ecn-mismatch a0")])
def test_qos(found, expected):
    assert said(roce.judge_qos(A0, "trust", found, "dscp")) == expected


@pytest.mark.parametrize(
    ("losses", "expected"), [([0], "pass"), ([20, 0], "warn packet-loss a0 b0"), ([20, 40], "fail packet-loss a0 b0")]
)
def test_ping_loss(losses, expected):
    assert said(jumbo_ping.judge_loss(PAIR, Path(A0, B0), losses)) == expected


@pytest.mark.parametrize(("largest", "cause"), [(1500, "mtu-switch-blackhole"), (None, "no-path")])
def test_large_pings_lost(largest, cause):
    assert jumbo_ping.too_big(FOUR, Path(A0, B0), largest).cause == cause


QUIET = {"link_downed": 7, "symbol_error": 900}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({}, {}, []),
        ({"rx_corrected_bits_phy": 1}, {"rx_corrected_bits_phy": 10**6}, []),
        ({}, {"link_downed": 8}, ["fail link-flap a0 b0"]),
        ({}, {"symbol_error": 901}, ["fail dirty-optic-ber a0 b0"]),
        ({"module_high_temp": 0}, {"module_high_temp": 1}, ["fail module-overheat a0 b0"]),
        ({"out_of_sequence": 0}, {"out_of_sequence": 5}, ["warn packet-loss a0 b0"]),
        ({}, {"symbol_error": 0}, ["error counters-reset a0"]),
        ({"link_downed": 254}, {"link_downed": 255}, ["fail link-flap a0 b0"]),
        ({"link_downed": 255}, {"link_downed": 255}, ["error tool-failed a0"]),
        ({"link_downed": 255, "carrier_down_count": 255}, {"link_downed": 255, "carrier_down_count": 255}, []),
        ({"rx_crc_errors_phy": 0}, {}, ["error tool-failed a0"]),
    ],
)
def test_counters(before, after, expected):
    results = counters.judge(PAIR, A0, *(counters.Snapshot(QUIET | each, "boot", 0, ()) for each in (before, after)))
    assert [said(result) for result in results if result.status != "pass"] == expected


def test_a_restart_voids_the_counters():
    results = counters.judge(PAIR, A0, *(counters.Snapshot(QUIET, boot, 0, ()) for boot in "12"))
    assert list(map(said, results)) == ["error counters-reset a"]


@pytest.mark.parametrize(
    ("limit_bytes", "expected"),
    [(None, "pass"), (2**30, "pass"), (2**30 - 1, "fail memlock-low a"), (0, "fail memlock-low a")],
)
def test_locked_memory(limit_bytes, expected):
    assert said(preflight.judge_memlock("a", limit_bytes, ["nccl"])) == expected


def test_each_missing_tool_blocks_only_its_users():
    results = preflight.judge_tools("a", ["ip"], {"ip": ["link"], "ping": ["cabling"], "lspci": []})
    assert [(r.metric, r.problem.blocks) for r in results] == [("tool ping", ("cabling",)), ("tool lspci", ())]


@pytest.mark.parametrize(("names", "expected"), [("a", "pass"), ("ab", "error duplicate-node a b")])
def test_names(names, expected):
    assert said(preflight.judge_names(list(names))) == expected


@pytest.mark.parametrize(
    ("fabric", "check", "value", "expected"),
    [
        (PAIR, "write-bw", 360, "pass"),
        (PAIR, "write-bw", 359.9, "fail below-limit a0 b0"),
        (PAIR, "write-bw", 0, "fail below-limit a0 b0"),
        (STATIONS, "write-bw", 196, "fail below-limit a0 b0"),
        (PAIR, "write-lat", 5, "pass"),
        (PAIR, "write-lat", 5.01, "fail below-limit a0 b0"),
        (design("ab", limits={}), "write-bw", 400, "error no-limit a0 b0"),
    ],
)
def test_limits(fabric, check, value, expected):
    measured, limit = Result(metric="", status="pass", value=value), limits.of_line_rate(fabric, check, "")
    assert said(limits.judge_path(fabric, Path(A0, B0), measured, limit, "It")) == expected


def ends(paths):
    return [end for path in paths for end in (path.source, path.target)]


@pytest.mark.parametrize("count", range(2, 8))
def test_a_ring_has_every_port_send_and_receive_once(count):
    ports = design("abcdefg"[:count]).lanes[0]
    rounds = schedule.ring(ports)
    assert all(len(set(ends(paths))) == 2 * len(paths) for paths in rounds)
    paths = [path for paths in rounds for path in paths]
    assert (len(paths), {p.source for p in paths}, {p.target for p in paths}) == (count, set(ports), set(ports))


@pytest.mark.parametrize(
    ("nodes", "failed", "expected"),
    [("ab", "ab", ""), ("abc", "ab", "ac cb"), ("abcd", "ab bc", ""), ("abcde", "ab cd", "ae eb ce ed")],
)
def test_cross_checks(nodes, failed, expected):
    tested = [path for paths in schedule.ring(design(nodes).lanes[0]) for path in paths]
    rounds = schedule.cross_checks([p for p in tested if p.source.node + p.target.node in failed.split()], tested)
    assert ["".join(end.node for end in ends(paths)) for paths in rounds] == expected.split()
