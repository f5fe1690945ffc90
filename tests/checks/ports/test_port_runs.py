"""The port checks at work on each kind of rail: what they skip, what they change, and what they leave alone."""

import pytest

from orchestrator import sim
from orchestrator.probes import endpoints
from orchestrator.probes.nodes import Nodes
from orchestrator.transport.requests import Command
from tests.faults.ports import BY_LINK, ETHERNET, INFINIBAND, IPOIB, PLANES, SPARKS, STEPS
from tests.rig import Rig

SET_UP = STEPS[:5]


def causes(record):
    return [(finding.cause, " ".join(finding.parts)) for finding in record.findings]


def results(record, metric):
    return [result for _, result in record.results() if result.metric == metric]


def test_bare_infiniband_skips_what_needs_ip_and_says_why(rig):
    record = rig(inventory=INFINIBAND).run(SET_UP)
    skipped = {step.check: step.results[0].reason for step in record.steps if step.status == "skipped"}
    assert skipped.keys() == {"addressing", "roce"}
    assert "IPoIB" in skipped["addressing"] and "InfiniBand" in skipped["roce"]


@pytest.mark.parametrize("inventory", [IPOIB, PLANES, SPARKS], ids=["ipoib", "planes", "halves"])
def test_apply_sets_up_a_fresh_node(rig, inventory):
    bench = rig("unconfigured@b", inventory=inventory)
    record = bench.run(STEPS[:6], apply=True)
    assert (record.verdict, causes(record)) == ("pass", [])
    assert {change.port.node for change in record.changes} == {"b"}


def test_apply_gives_a_routed_port_no_address(rig):
    record = rig("unconfigured@b:rail0", inventory=BY_LINK).run(SET_UP, apply=True, persist=True)
    assert {change.setting for change in record.changes if change.port.name == "b:rail0"} == {"state", "mtu"}
    assert [cause for cause, _ in causes(record)] == ["address-missing"]
    assert "--apply cannot" in record.findings[0].next


def test_a_routed_port_loses_its_route_with_its_link_until_the_advice_is_followed(rig):
    bench = rig(inventory=BY_LINK)

    def run_on_b(line):
        return bench.wait(bench.transport.run("b", [Command(tuple(line.split()), sudo=True)]))[0]

    netdev = bench.run(SET_UP).facts["b:rail1"]["netdev"]
    assert run_on_b(f"ip link set dev {netdev} down").ok
    (finding,) = bench.run(SET_UP, apply=True).findings
    assert (finding.cause, finding.parts) == ("route-missing", ("b:rail1",))
    assert run_on_b(finding.next.split("`")[1].removeprefix("sudo ")).ok
    assert bench.run(STEPS[:6]).verdict == "pass"


def test_a_renumbered_node_is_left_alone_and_passes_with_the_devices_that_were_advised(rig, tmp_path):
    bench = rig("unconfigured@b", "hca-set-differs@b", inventory=ETHERNET)
    record = bench.run(SET_UP, apply=True)
    assert (causes(record), record.changes) == ([("hca-set-differs", "b")], [])
    devices = record.findings[0].next.split("`")[3]
    mended = Rig(tmp_path, ETHERNET.replace(" b,", f" {{name: b, {devices}}},"), ())
    mended.transport = bench.transport
    assert mended.run(SET_UP, apply=True).verdict == "pass"


@pytest.mark.parametrize(
    ("fault", "why"), [("no-sudo@b", "sudo was refused"), ("tool-missing@b=mlxlink", "no mlxlink")]
)
@pytest.mark.parametrize("wish", ["try", "require"])
def test_a_ber_that_cannot_be_read_is_said(rig, fault, why, wish):
    record = rig(fault, inventory=ETHERNET).run([f"title: Errors, check: counters, with: {{ber: {wish}}}"])
    unread = [result for result in results(record, "ber") if result.status != "pass"]
    assert [(result.subject, result.status) for result in unread] == [("b:rail0", "error"), ("b:rail1", "error")]
    assert why in unread[0].reason
    assert record.verdict == "incomplete"


@pytest.mark.parametrize(
    ("inventory", "expected"),
    [(ETHERNET, ("10.1.0.2", 3, None)), (INFINIBAND, ("198.18.0.3", None, 0)), (IPOIB, ("10.1.0.2", None, 1))],
)
def test_what_a_benchmark_is_told_of_a_port(rig, inventory, expected):
    bench = rig(inventory=inventory)
    session = Nodes(bench.fabric, bench.transport, keep=lambda _: None).session()
    (end,) = bench.wait(endpoints.of_node(session, "b", bench.fabric.node("b").ports[1:2])).values()
    assert (str(end.address), end.gid_index, end.pkey_index) == expected


@pytest.mark.parametrize(
    ("inventory", "fault", "reason"),
    [
        (INFINIBAND, "address-wiped@a", "carry no IP"),
        (INFINIBAND, "mtu-host-mismatch@a", "carry no IP"),
        (IPOIB, "gid-index-drift@a", "takes Ethernet"),
        (ETHERNET, "ib-sm-or-pkey@a", "takes InfiniBand"),
        (ETHERNET, "wrong-link-speed@a=2X", "only InfiniBand"),
        (ETHERNET, "route-missing@a", "not routed"),
        (SPARKS, "rails-crossed@a", "two rails"),
    ],
)
def test_a_fault_that_the_rails_cannot_have_is_refused(rig, inventory, fault, reason):
    with pytest.raises(sim.FaultError, match=reason):
        rig(fault, inventory=inventory)
