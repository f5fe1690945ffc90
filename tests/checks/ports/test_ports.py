"""The judging functions of the checks that look at one port, a table each."""

from dataclasses import replace
from ipaddress import IPv4Address, IPv4Interface, IPv4Network

import pytest

from orchestrator.checks.nodes import preflight
from orchestrator.checks.ports import addressing, counters, link, roce
from orchestrator.engine import rails
from orchestrator.probes.rdma import PortStatus
from orchestrator.spec.fabric import Infiniband
from parsers.iproute import IpAddress, IpInterface
from parsers.mlxlink import MlxlinkReport, MlxlinkTransceiver
from tests.checks.designs import FOUR, PAIR, design, port, said

A0, A1, B0 = map(port, ("a0", "a1", "b0"))
SHARED = design("ab", shared_subnet=True, subnets=(PAIR.subnets[0],) * 2)
ROUTED = design("abcd", routed="leaf")
IPOIB = design("abcd", infiniband=Infiniband(), mtu=2044)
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
        said(link.judge_speed(fabric, replace(up, **near), None if far is None else replace(up, port=B0, **far)))
        == expected
    )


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
    address = IpAddress("192.168.100.9/24", 4, "global", tentative=False, dynamic=False)
    interfaces = {
        name: IpInterface(name, None, 9000, True, True, None, None, (address,)) for name in {"eth0", rival} - {None}
    }
    peer = IPv4Address("192.168.100.2")
    assert (
        said(
            addressing.judge_route(
                fabric, A0, addressing.RouteReading(peer, used, {A0: "eth0", A1: "eth1"}, interfaces)
            )
        )
        == expected
    )


@pytest.mark.parametrize(
    ("mtu", "active", "status"),
    [(9000, 4096, "pass"), (9000, 1024, "fail"), (4200, 2048, "fail"), (1500, 1024, "pass")],
)
def test_rdma_mtu(mtu, active, status):
    assert roce.judge_mtu(design("ab", mtu=mtu), A0, active).status == status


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
    results = counters.judge_growth(
        PAIR, A0, *(counters.Snapshot(QUIET | each, "boot", 0, ()) for each in (before, after))
    )
    assert [said(result) for result in results if result.status != "pass"] == expected


@pytest.mark.parametrize(
    ("full", "grown", "expected"),
    [
        ({"link_downed": 255}, {}, "error counters-full a0"),
        ({"symbol_error": 65535}, {}, "error counters-full a0"),
        ({"symbol_error": 65535}, {"port_rcv_errors": 1}, "fail dirty-optic-ber a0"),
    ],
)
def test_a_full_infiniband_counter_never_passes(full, grown, expected):
    before = QUIET | {"link_error_recovery": 0, "port_rcv_errors": 0} | full
    results = counters.judge_growth(
        IPOIB, A0, *(counters.Snapshot(each, "boot", 0, ()) for each in (before, before | grown))
    )
    assert [said(result) for result in results if result.status != "pass"] == [expected]


def test_a_restart_voids_the_counters():
    results = counters.judge_growth(PAIR, A0, *(counters.Snapshot(QUIET, boot, 0, ()) for boot in "12"))
    assert list(map(said, results)) == ["error counters-reset a"]


@pytest.mark.parametrize(
    ("limit_bytes", "expected"),
    [(float("inf"), "pass"), (2**30, "pass"), (2**30 - 1, "fail memlock-low a"), (0, "fail memlock-low a")],
)
def test_locked_memory(limit_bytes, expected):
    assert said(preflight.judge_memlock("a", limit_bytes)) == expected


@pytest.mark.parametrize(("mtu", "expected"), [(2044, "pass"), (4092, "pass"), (1500, "fail mtu-host-mismatch a0")])
def test_ipoib_may_have_a_larger_mtu(mtu, expected):
    assert said(addressing.judge_mtu(IPOIB, A0, mtu, addressed=True, rail_mtus={2044, mtu})) == expected


@pytest.mark.parametrize(("prefix", "expected"), [(31, "pass"), (24, "pass"), (16, "warn wrong-route a0")])
def test_a_routed_address_is_in_a_part_of_the_rail(prefix, expected):
    held = IPv4Interface(f"192.168.100.1/{prefix}")
    assert said(addressing.judge_address(ROUTED, A0, held, [A0], "unmanaged")) == expected


@pytest.mark.parametrize(
    ("cidr", "gateway"),
    [("192.168.100.8/31", "192.168.100.9"), ("192.168.100.10/30", "192.168.100.9"), ("192.168.100.9/28", "GATEWAY")],
)
def test_a_gateway_is_named_only_where_it_is_certain(cidr, gateway):
    entry = IpInterface("eth0", None, 9000, True, True, None, None, (IpAddress(cidr, 4, "global", False, False),))
    peer = IPv4Address("192.168.100.99")
    result = addressing.judge_route(ROUTED, A0, addressing.RouteReading(peer, "eno1", {A0: "eth0"}, {"eth0": entry}))
    assert said(result) == "fail route-missing a0"
    assert f"ip route add 192.168.100.0/24 via {gateway} dev eth0" in result.problem.next


@pytest.mark.parametrize(("leaves", "own", "expected"), [(4, 0, [1, 3]), (4, 2, [0, 3]), (2, 1, [0]), (1, 0, [0])])
def test_routes_are_asked_to_the_first_and_last_other_subnet(leaves, own, expected):
    peers = {IPv4Network(f"10.0.{n}.0/24"): [IPv4Address(f"10.0.{n}.{host}") for host in (1, 2)] for n in range(leaves)}
    asked = addressing.route_targets(ROUTED, IPv4Interface(f"10.0.{own}.2/24"), peers)
    assert list(map(str, asked)) == [f"10.0.{n}.1" for n in expected]


@pytest.mark.parametrize(
    ("raw", "effective", "symbol", "opcode", "expected"),
    [
        (5e-10, 0, None, 0, "pass"),
        (1e-7, 0, None, 15, "pass"),
        (2e-7, 0, None, 15, "fail dirty-optic-ber a0 b0"),
        (2e-6, 0, None, 0, "pass"),
        (2e-5, 0, None, 0, "warn dirty-optic-ber a0 b0"),
        (5e-10, 3e-11, None, 0, "warn dirty-optic-ber a0 b0"),
        (5e-10, 3e-11, 0, 0, "pass"),
        (None, None, None, 0, "error tool-failed a0"),
    ],
)
def test_ber(raw, effective, symbol, opcode, expected):
    report = MlxlinkReport(
        "Active", None, None, None, opcode, None, raw, effective, symbol, MlxlinkTransceiver(*[None] * 6), None
    )
    assert said(counters.judge_ber(PAIR, A0, [report])) == expected


def cards(node, layout, names=None):
    """`layout` has a word for each of mlx5_0 and up: its PCI slot, then its speed if that is not 400, or 0 if down."""
    found = {f"mlx5_{n}": (word[0], float(word[1:] or 400)) for n, word in enumerate(layout.split())}
    statuses = {
        (name, 1): PortStatus("Ethernet", "ACTIVE" if gbps else "DOWN", "", gbps or 40, 4, "0x0")
        for name, (_, gbps) in found.items()
    }
    own = FOUR.node(node)
    if names:
        ports = (p.model_copy(update={"device": f"mlx5_{n}"}) for p, n in zip(own.ports, names, strict=True))
        own = own.model_copy(update={"ports": tuple(ports)})
    return rails.Cards(own, {name: slot for name, (slot, _) in found.items()}, statuses)


@pytest.mark.parametrize(
    ("usual", "odd", "names", "expected"),
    [
        pytest.param("x y s100", "s100 x y", None, "[mlx5_1, mlx5_2]", id="a slower storage NIC comes first"),
        pytest.param("x y s", "x s y", None, "[mlx5_0, mlx5_2]", id="a storage NIC of the same speed"),
        pytest.param("x0 y0 s100", "x0 s100 y0", None, "[mlx5_0, mlx5_2]", id="before the ports are brought up"),
        pytest.param("x y s100", "s100 x y", "12", None, id="the advice was followed"),
        pytest.param("x y s100", "y s100", None, "no RDMA device at x", id="a card is gone and the next has its name"),
        pytest.param("x y", "p q", None, None, id="another model of server"),
        pytest.param("x y", "y x", None, None, id="the same cards in another order are for cabling"),
        pytest.param("x y z0", "x y0 z", "02", None, id="another cage on purpose"),
        pytest.param("x y z0", "x y0 z200", "02", None, id="another cage on purpose, with a slow cable"),
        pytest.param("x y", "x y200", None, None, id="a slow cable"),
    ],
)
def test_device_numbering(usual, odd, names, expected):
    problems = rails.compare(FOUR, [cards("a", odd, names), *(cards(node, usual) for node in "bcd")])
    assert list(problems) == (["a"] if expected else [])
    assert not expected or expected in problems["a"].summary + problems["a"].next


def test_two_nodes_that_both_suit_the_design_cannot_outvote_each_other():
    assert rails.compare(PAIR, [cards("a", "x y s"), cards("b", "x s y")]) == {}
