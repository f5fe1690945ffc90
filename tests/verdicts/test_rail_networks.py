"""Rails that are IPv6, on a VLAN, in a VRF or at a service level: from the inventory to the verdict, and back."""

import pytest
import yaml

from orchestrator.checks.base import Operator
from orchestrator.checks.catalog import CATALOG
from orchestrator.diagnosis import limits
from orchestrator.engine.changes import revert
from orchestrator.launch import transports
from orchestrator.spec.load import load_fabric
from orchestrator.spec.machine import load_machine
from orchestrator.spec.problems import SpecError
from orchestrator.transport.requests import Output
from tests.engine.changing import SET_UP, Meddler, as_root, state
from tests.faults.rail_networks import FOUR, IPV4, IPV6, LEAVES, PAIR, SPECTRUM_X, VLAN, VRF, rails

STATIONS = "platform: dgx-station-gb300\nnodes: [a, b]\n"
EVERYTHING = STATIONS + IPV6 + rails(VLAN, VRF)
RING = f"platform: dgx-spark\nnodes: [a, b, c]\ntopology: ring\n{IPV6}"
FRESH = ("unconfigured@a", "unconfigured@b")
DESIGNS = {
    "ipv6": f"{STATIONS}{IPV6}",
    "vlan": STATIONS + rails(VLAN),
    "everything": EVERYTHING,
    "switched": FOUR + IPV6 + rails(VLAN),
    "by-leaf": f"{FOUR}{IPV6}{LEAVES}routed: leaf\nrails: 2\n",
    "spectrum-x": SPECTRUM_X,
    "ring": RING,
}


def loaded(tmp_path, text):
    (tmp_path / "fabric.yaml").write_text(text)
    return load_fabric(tmp_path / "fabric.yaml", CATALOG)


def found(record):
    return [(finding.cause, " ".join(finding.parts)) for finding in record.findings]


def commands(fabric, *args):
    """The record of a run, and every request that it made."""
    asked, run, serve = [], fabric.transport.run, fabric.transport.serve
    fabric.transport.run = lambda node, requests, **options: asked.extend(requests) or run(node, requests, **options)
    fabric.transport.serve = lambda node, servers: asked.extend(s.command for s in servers) or serve(node, servers)
    return fabric.run(*args), [str(request) for request in asked]


@pytest.mark.parametrize(
    ("text", "subnets"),
    [
        (f"{PAIR}{IPV6}rails: 2", "fd02::/64 fd02:0:0:1::/64"),
        (f"{PAIR}{IPV6}rails: 2\nplanes: 2", "fd02::/64 fd02:0:0:1::/64 fd02:0:0:2::/64 fd02:0:0:3::/64"),
        (f"{PAIR}subnet: FD02:0::/64\nrails: 2", "fd02::/65 fd02::8000:0:0:0/65"),
        (f"{PAIR}rails: [{{subnet: fd02::/56}}]", "fd02::/56"),
        (SPECTRUM_X, "fd02::/49 fd02:0:0:8000::/49"),
    ],
)
def test_a_link_gets_a_64_and_a_routed_rail_its_share(tmp_path, text, subnets):
    assert " ".join(map(str, loaded(tmp_path, text).subnets)) == subnets


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{PAIR}rails: [{{subnet: 'fd02::/64'}}, {{subnet: 10.0.0.0/24}}]", "all IPv4 or all IPv6"),
        (f"{PAIR}rails: 1\nsubnet: fe80::/64", "cannot address a port"),
        (f"{PAIR}rails: 1\nsubnet: fd02::1/64", "Write fd02::/64"),
        (f"{PAIR}rails: 1\nsubnet: fd02::%eth0/64", "names an interface"),
        (f"{PAIR}rails: 1\n{IPV6}mtu: 1000", "at least 1280"),
        (PAIR + IPV4 + rails("vlan: 4095"), "4094"),
        (PAIR + IPV4 + rails("vlan: [1, 2]"), "one for each plane"),
        (PAIR + IPV4 + rails("vrf: 'a; reboot'"), "not a VRF's name"),
        (PAIR + IPV4 + rails("vrf: default"), "Leave `vrf` out"),
        (f"{PAIR}link_layer: infiniband\n{rails(VLAN)}", "InfiniBand has no VLANs"),
        (RING + rails(VLAN), "both ends of a cable"),
        (RING.replace("/48", "/64"), "Make it a /61"),
    ],
)
def test_a_design_that_cannot_work_is_refused(tmp_path, text, message):
    with pytest.raises(SpecError, match=message):
        loaded(tmp_path, text)


def test_a_share_of_line_rate_allows_for_the_longer_headers(tmp_path):
    plain, longer = (
        limits.of_line_rate(loaded(tmp_path, text), "write-bw", "")
        for text in (f"{FOUR}{IPV4}rails: 2", DESIGNS["switched"])
    )
    assert longer.min / plain.min == pytest.approx((4096 + 82) / (4096 + 82 + 20 + 4))


@pytest.mark.parametrize("name", DESIGNS)
def test_a_site_that_is_set_up_passes_read_only_with_what_init_drafts(rig, railcheck, monkeypatch, tmp_path, name):
    fabric = rig(inventory=DESIGNS[name])
    true = fabric.fabric
    monkeypatch.setattr(transports, "over_ssh", lambda *_, **__: fabric.transport)
    assert railcheck("init", *(node.name for node in true.nodes), "-o", "seen.yaml").exit_status == 0
    fabric.fabric = seen = load_fabric(tmp_path / "seen.yaml", CATALOG)
    assert (seen.ip_version, seen.vlans, seen.vrfs, seen.routed) == (
        true.ip_version,
        true.vlans,
        true.vrfs,
        true.routed,
    )
    assert true.routed or seen.subnets == true.subnets
    record = fabric.run()
    assert (record.verdict, found(record), record.pending_changes) == ("pass", [], [])


def test_a_virtual_function_is_a_rail_like_any_other(rig):
    vrfs = ", ".join(f"{{vrf: rail{n}}}" for n in range(4))
    inventory = f"platform: gb300-nvl72\nnodes: [a, b]\nlink_layer: ethernet\n{IPV6}rails: [{vrfs}]\n"
    fabric = rig(*FRESH, inventory=inventory, machine="gb300-roce")
    record = fabric.run([*SET_UP, "check: jumbo-ping, needs: [4]", "check: write-bw, needs: [5]"], apply=True)
    assert (record.verdict, found(record)) == ("pass", [])
    assert {change.port.device for change in record.changes} == {f"rdma_vf_rail{n}" for n in range(4)}


def test_nccl_is_told_which_gid_to_take(rig):
    record, asked = commands(rig("router-advertisement@a", inventory=EVERYTHING), ["check: jumbo-ping", "check: nccl"])
    assert record.verdict == "pass"
    assert any("NCCL_IB_ADDR_FAMILY=AF_INET6" in each and "NCCL_IB_ADDR_RANGE=fd02::/63" in each for each in asked)
    assert all(" -s 8952 " in each for each in asked if each.startswith("ping"))


@pytest.mark.parametrize(("index", "findings"), [(5, []), (3, ["wrong-gid-index"]), (4, ["wrong-gid-index"])])
def test_a_pinned_gid_index_has_to_be_the_rails(rig, index, findings):
    inventory = f"{EVERYTHING}nccl: {{env: {{NCCL_IB_GID_INDEX: {index}}}}}\n"
    record = rig(inventory=inventory).run(["check: roce", "check: nccl, needs: [1]"])
    assert [cause for cause, _ in found(record)] == findings


@pytest.mark.parametrize(
    ("settings", "level"),
    [
        ("link_layer: infiniband\ninfiniband: {service_level: 2}\n", 2),
        (f"roce: {{trust: pcp, pfc: 3}}\n{rails(VLAN)}", 3),
    ],
)
def test_benchmarks_send_at_the_service_level(rig, settings, level):
    record, asked = commands(rig(inventory=STATIONS + settings), ["check: write-bw", "check: nccl"])
    writes = [each for each in asked if "ib_write_bw -d" in each]
    assert record.verdict == "pass" and writes and all(f" --sl={level} " in each for each in writes)
    assert any(f"NCCL_IB_SL={level}" in each for each in asked)


def test_a_dead_rail_is_no_path_though_perftest_connects_by_another_network(rig):
    record = rig("rails-crossed@a", inventory=DESIGNS["ipv6"]).run(["check: write-bw"])
    assert {cause for cause, _ in found(record)} == {"no-path"}


@pytest.mark.parametrize("inventory", [EVERYTHING, STATIONS + rails("vrf: gpu"), RING], ids=["all", "one-vrf", "ring"])
def test_apply_creates_what_is_missing_and_revert_removes_it(rig, inventory):
    fabric = rig(*FRESH, inventory=inventory)
    before = state(fabric)
    assert {cause for cause, _ in found(fabric.run(SET_UP))} == {"unconfigured"}
    applied = fabric.run([*SET_UP, "check: jumbo-ping, needs: [4]"], apply=True, persist=True)
    assert (applied.verdict, found(applied)) == ("pass", [])
    assert fabric.run(SET_UP, apply=True, persist=True).changes == []
    undone = fabric.wait(revert(fabric.runs.to_revert(applied.run_id), fabric.transport))
    assert [each.reason for each in undone if each.outcome == "failed"] == []
    assert state(fabric) == before


def test_persist_writes_the_vlan_and_the_vrf(rig):
    record = rig(*FRESH, inventory=EVERYTHING).run(SET_UP, apply=True, persist=True)
    own = {change.setting: change for change in record.changes if change.port.name == "b:rail1"}
    parent, vlan = own["vlan"].netdev, own["vlan"].upper
    renderer = {"renderer": "NetworkManager"}
    tagged = {"id": 101, "link": parent, "mtu": 9000, "optional": True, "addresses": ["fd02:0:0:1::2/64"]}
    assert yaml.safe_load(own["netplan"].after)["network"] == {
        "version": 2,
        "ethernets": {parent: {"mtu": 9000, "dhcp4": False, "optional": True} | renderer},
        "vlans": {vlan: tagged | renderer},
        "vrfs": {"rail1": {"table": int(own["vrf-table"].after), "interfaces": [vlan], "optional": True} | renderer},
    }


@pytest.mark.parametrize("cause", ["wrong-vrf", "wrong-vlan"])
def test_apply_leaves_alone_a_port_that_the_site_has_put_elsewhere(rig, cause):
    record = rig(f"{cause}@a:rail0", inventory=EVERYTHING).run(SET_UP, apply=True)
    assert (found(record), record.changes) == ([(cause, "a:rail0")], [])


def test_revert_keeps_a_vrf_that_something_else_has_joined(rig):
    fabric = rig(*FRESH, inventory=EVERYTHING)
    fabric.run(SET_UP, apply=True)
    as_root(fabric, "a", "ip", "link", "set", "dev", "docker0", "master", "rail0")
    undone = fabric.wait(revert(fabric.runs.to_revert("latest"), fabric.transport))
    assert [each.reason for each in undone if each.outcome == "failed"] == [
        "rail0 now has docker0, which this run did not give it."
    ]


def test_revert_keeps_a_shared_vrf_that_the_login_now_comes_through(rig):
    fabric = rig(*FRESH, inventory=PAIR + IPV4 + rails("vrf: blue"))
    applied = fabric.run(SET_UP, apply=True)
    held = {c.port.name: c.after.partition("/")[0] for c in applied.changes if c.setting == "address"}
    port = fabric.transport._world.hosts["a"].ports[1]

    async def meddle(node, request, answer):
        asked = node == "a" and "SSH_CONNECTION" in str(request)
        return Output(f"{held['b:rail1']} 50000 {held['a:rail1']} 22\n") if asked else await answer()

    undone = fabric.wait(revert(fabric.runs.to_revert("latest"), Meddler(fabric.transport, meddle)))
    own = [each for each in undone if (each.change.port.node, each.change.setting) == ("a", "vrf-table")]
    assert {each.reason for each in own} == {f"{port.name} now carries this SSH login."}
    assert port.vrf == "blue"


@pytest.mark.parametrize("name", ["switched", "spectrum-x"])
def test_a_drill_puts_back_the_address_and_routes_that_go_with_the_port(rig, name):
    fabric = rig(inventory=DESIGNS[name])
    record = fabric.run(["check: drill", "check: addressing"], operator=Operator(allows_drills=True))
    assert (record.verdict, found(record)) == ("pass", [])
    assert "time to recover" in {result.metric for result in record.steps[0].results}


def test_fresh_ports_get_their_vlan_in_time_to_find_their_neighbours_without_lldp(rig):
    faults = (f"{kind}@{node}" for kind in ("unconfigured", "lldp-silent") for node in "abcd")
    record = rig(*faults, inventory=DESIGNS["switched"]).run(SET_UP, apply=True)
    assert (record.verdict, found(record)) == ("pass", [])


def test_a_login_in_a_management_vrf_is_followed_there_and_blames_no_firewall(rig):
    fabric = rig(inventory=DESIGNS["ipv6"])
    for host in fabric.transport._world.hosts.values():
        host.vrfs["mgmt"], host.management.vrf = 1, "mgmt"
    record, asked = commands(fabric, ["check: preflight", "check: write-bw"])
    assert any(each.startswith("ip -j route get") and each.endswith(" vrf mgmt") for each in asked)
    assert record.verdict == "incomplete" and all("in the VRF mgmt" in each.summary for each in record.findings)


def test_capture_takes_such_a_rail_for_one_that_is_set_up(rig, railcheck, monkeypatch):
    fabric = rig(inventory=f"{EVERYTHING}mtu: 4200\n")
    monkeypatch.setattr(transports, "over_ssh", lambda *_, **__: fabric.transport)
    assert railcheck("capture", "a", "-o", "mine.yaml").exit_status == 0
    devices = [socket.device for socket in load_machine("mine.yaml").caged("rail")]
    assert [(device.configured, device.mtu) for device in devices] == [(True, 4200)] * 2
