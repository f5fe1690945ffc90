"""Every simulated fault gives the right verdict, and one finding that names its cause and its parts."""

import ast
from importlib.resources import files
from pathlib import Path

import pytest

import orchestrator
from orchestrator import sim
from orchestrator.checks.catalog import CHECKS
from orchestrator.diagnosis.causes import CAUSES

STATIONS = "platform: dgx-station-gb300\nnodes: [a, b]\n"
RAILS = "rails: [{device: mlx5_0, subnet: 192.168.100.0/24}, {device: mlx5_1, subnet: 192.168.101.0/24}]\n"
THREE, FOUR, FIVE = (f"platform: generic\nnodes: [{', '.join('abcde'[:n])}]\n{RAILS}" for n in (3, 4, 5))
FOUR_WITH_GPUS = f"{FOUR}gpus: 2\n"
WORKSTATION = files("playbooks").joinpath("examples/workstation.yaml").read_text(encoding="utf-8")
INCOMPLETE = {"node-unreachable", "no-sudo", "tool-missing", "tool-hangs", "perftest-unsuitable", "gpu-busy"}

# A fault, the parts of its finding and, where that is not the fault's own id, the cause.
ON_STATIONS = [
    ("link-down@a:rail1", "a:rail1 b:rail1"),
    ("wrong-link-speed@a:rail1=200G", "a:rail1 b:rail1"),
    ("rails-crossed@b", "a:rail0 a:rail1 b:rail0 b:rail1"),
    ("module-overheat@b:rail0", "a:rail0 b:rail0"),
    ("link-flap@a:rail0", "a:rail0 b:rail0"),
    ("dirty-optic-ber@b:rail1", "a:rail1 b:rail1"),
    ("slow-path@b:rail0", "a:rail0 b:rail0", "below-limit"),
    ("mtu-host-mismatch@b:rail0", "b:rail0"),
    ("mtu-1500-everywhere@a:rail0", "a:rail0 b:rail0"),
    ("mtu-switch-blackhole@a:rail1", "a:rail1 b:rail1"),
    ("address-wiped@b:rail1", "b:rail1"),
    ("same-subnet-arp-flux@a:rail0", "a:rail0 a:rail1"),
    ("gid-index-drift@a:rail0", ""),
    ("unconfigured@b", "b:rail0 b:rail1"),
    ("node-unreachable@b", "b"),
    ("no-sudo@a", "a"),
    ("firewall-blocks-control@b", "b"),
    ("memlock-low@a", "a"),
    ("tool-missing@b", "b"),
    ("tool-hangs@b", "b"),
    ("pcie-downtrain@a", "a:rail0 a:rail1"),
    ("pcie-downtrain@a:gpu0", "a:gpu0"),
    ("acs-redirect@a", "a"),
    ("data-direct-acs@b", "b"),
    ("gdr-missing@b", "b"),
    ("perftest-no-cuda@a", "a", "perftest-unsuitable"),
    ("wrong-numa@a:rail0", "a:rail0"),
    ("gpu-busy@b:gpu0", "b:gpu0"),
    ("nccl-socket-fallback@b", "b"),
    ("one-rail-only@a:rail1", "a:rail1"),
    ("mpi-singletons@a", "a b"),
    ("mpirun-wrong-interface@b", "a b"),
    ("version-skew@b", "a b"),
    ("nccl-wrong-values@a", "a b"),
    ("nccl-slow@a=40%", "a b", "below-limit"),
]
ON_THREE = [
    ("slow-path@a:rail0", "a:rail0", "below-limit"),
    ("mtu-switch-blackhole@c:rail0", "c:rail0"),
    ("rails-crossed@a", "a:rail0 a:rail1"),
]
ON_FOUR = [
    ("link-down@a:rail1", "a:rail1"),
    ("wrong-link-speed@b:rail0", "b:rail0"),
    ("rails-crossed@b", "b:rail0 b:rail1"),
    ("module-overheat@d:rail0", "d:rail0"),
    ("link-flap@c:rail0", "c:rail0"),
    ("dirty-optic-ber@b:rail1", "b:rail1"),
    ("slow-path@d:rail1", "d:rail1", "below-limit"),
    ("mtu-host-mismatch@b:rail0", "b:rail0"),
    ("mtu-1500-everywhere@a:rail0", "a:rail0 b:rail0 c:rail0 d:rail0"),
    ("mtu-switch-blackhole@a:rail1", "a:rail1"),
    ("address-wiped@b:rail1", "b:rail1"),
    ("same-subnet-arp-flux@a:rail0", "a:rail0 a:rail1"),
    ("gid-index-drift@a:rail0", ""),
    ("unconfigured@b", "b:rail0 b:rail1"),
    ("firewall-blocks-control@b", "b"),
    ("memlock-low@a", "a"),
    ("tool-missing@b", "b"),
    ("tool-hangs@b", "b"),
    ("link-down@switch1", "switch1"),
    ("link-flap@switch0", "switch0"),
    ("slow-path@switch0", "switch0", "below-limit"),
]
ON_FIVE = [
    ("rails-crossed@e", "e:rail0 e:rail1"),
    ("slow-path@e:rail0", "e:rail0", "below-limit"),
    ("mtu-switch-blackhole@e:rail0", "e:rail0"),
    ("node-unreachable@c", "c"),
    ("wrong-link-speed@switch0", "switch0"),
    ("mtu-switch-blackhole@switch1", "switch1"),
]
ON_FOUR_WITH_GPUS = [
    ("pcie-downtrain@a:rail1", "a:rail1"),
    ("pcie-downtrain@c:gpu1", "c:gpu1"),
    ("acs-redirect@a", "a"),
    ("gdr-missing@b", "b"),
    ("wrong-numa@a:rail0", "a:rail0"),
    ("gpu-busy@b:gpu0", "b:gpu0"),
]
ON_WORKSTATION = [
    ("pcie-downtrain@workstation:gpu1", "workstation:gpu1"),
    ("gpu-busy@workstation:gpu2", "workstation:gpu2"),
    ("node-unreachable@workstation", "workstation"),
    ("tool-missing@workstation=nvbandwidth", "workstation"),
    ("tool-hangs@workstation=nvbandwidth", "workstation"),
    ("nccl-wrong-values@workstation", "workstation"),
    ("nccl-slow@workstation=70%", "workstation", "below-limit"),
]
TABLES = {
    "stations": (STATIONS, ON_STATIONS),
    "three": (THREE, ON_THREE),
    "four": (FOUR, ON_FOUR),
    "five": (FIVE, ON_FIVE),
    "four-with-gpus": (FOUR_WITH_GPUS, ON_FOUR_WITH_GPUS),
    "workstation": (WORKSTATION, ON_WORKSTATION),
}


def found(record):
    return [(finding.cause, " ".join(finding.parts)) for finding in record.findings]


@pytest.mark.parametrize(
    ("inventory", "row"),
    [pytest.param(text, row, id=f"{name}-{row[0]}") for name, (text, rows) in TABLES.items() for row in rows],
)
def test_one_fault_gives_one_finding(rig, inventory, row):
    fault, parts, cause = (*row, row[0].partition("@")[0])[:3]
    record = rig(fault, inventory=inventory).run()
    assert found(record) == ([(cause, parts)] if parts else [])
    assert record.verdict == ("pass" if not parts else "incomplete" if cause in INCOMPLETE else "fail")


def test_every_kind_has_a_row():
    assert {row[0].partition("@")[0] for row in ON_STATIONS} == {kind.id for kind in sim.KINDS}


@pytest.mark.parametrize("name", ["five", "four-with-gpus", "workstation"])
def test_no_fault_gives_no_finding(rig, name):
    record = rig(inventory=TABLES[name][0]).run()
    assert (record.verdict, found(record)) == ("pass", [])


@pytest.mark.parametrize("kind", ["link-down", "address-wiped", "slow-path"])
def test_a_fault_on_rail_1_leaves_rail_0_measured(rig, kind):
    record = rig(f"{kind}@a:rail1", inventory=STATIONS).run()
    passed = {(step.check, result.subject) for step, result in record.results() if result.status == "pass"}
    paths = ("a:rail0->b:rail0", "b:rail0->a:rail0")
    assert passed >= {(check, path) for check in ("write-bw", "write-lat", "gpudirect-bw") for path in paths}


@pytest.mark.parametrize(
    ("inventory", "faults", "expected"),
    [
        (
            STATIONS,
            "link-flap@a:rail0 slow-path@a:rail1",
            {("link-flap", "a:rail0 b:rail0"), ("below-limit", "a:rail1 b:rail1")},
        ),
        (
            STATIONS,
            "link-flap@a:rail0 tool-hangs@a=nvbandwidth",
            {("link-flap", "a:rail0 b:rail0"), ("tool-hangs", "a")},
        ),
        (
            FIVE,
            "slow-path@a:rail0 slow-path@c:rail0",
            {("below-limit", "a:rail0"), ("below-limit", "c:rail0")},
        ),
    ],
)
def test_two_unrelated_faults_give_two_findings(rig, inventory, faults, expected):
    assert set(found(rig(*faults.split(), inventory=inventory).run())) == expected


def test_fresh_nodes_give_one_short_finding(rig):
    (finding,) = rig("unconfigured@a", "unconfigured@b", inventory=STATIONS).run().findings
    assert finding.cause == "unconfigured"
    assert "--apply" in finding.next and "add addresses" in finding.next
    assert len(finding.summary + finding.next) < 350


def test_one_node_with_rails_has_one_finding(rig):
    record = rig(inventory="platform: dgx-station-gb300\nnodes: [a]\n").run()
    assert (record.verdict, found(record)) == ("incomplete", [("no-partner", "a")])


def test_every_cause_in_the_source_is_known():
    named = {
        value.value
        for path in Path(orchestrator.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        for argument in _cause_arguments(node)
        for value in ((argument.body, argument.orelse) if isinstance(argument, ast.IfExp) else (argument,))
        if isinstance(value, ast.Constant) and isinstance(value.value, str)
    }
    assert {"link-down", "tool-hangs", "below-limit"} <= named <= CAUSES.keys()


def _cause_arguments(node):
    """What is given as `cause=`, or as a hyphenated id to a helper that builds a problem."""
    if not isinstance(node, ast.Call):
        return []
    helper = getattr(node.func, "id", getattr(node.func, "attr", "")) in _BUILDERS
    ids = [a for a in node.args if helper and isinstance(a, ast.Constant) and _is_id(a.value)]
    return [*ids, *(keyword.value for keyword in node.keywords if keyword.arg == "cause")]


_BUILDERS = ("_problem", "_obstacle", "_unmeasured", "_finding", "_own_fault")


def _is_id(value):
    return isinstance(value, str) and "-" in value and " " not in value


# A check, a fault that it must see by itself, and a tool that it cannot do without.
ALONE = [
    ("access", "node-unreachable@a", None),
    ("preflight", "node-unreachable@a", None),
    ("idle", "node-unreachable@a", "ethtool"),
    ("link", "wrong-link-speed@a:rail0", "ethtool"),
    ("cabling", "rails-crossed@b", "ping"),
    ("addressing", "mtu-host-mismatch@b:rail1", "ip"),
    ("roce", "mtu-host-mismatch@b:rail1", "mlnx_qos"),
    ("jumbo-ping", "mtu-switch-blackhole@a:rail0", "ping"),
    ("write-bw", "wrong-link-speed@a:rail0", "ib_write_bw"),
    ("write-lat", "rails-crossed@b", "ib_write_lat"),
    ("counters", "link-flap@b:rail1", "ethtool"),
    ("topology", "data-direct-acs@a", "rdma_topo"),
    ("gpudirect-bw", "acs-redirect@a", "ib_write_bw"),
    ("all-rails", "pcie-downtrain@a:gpu0", "nvidia-smi"),
    ("nvbandwidth", "gpu-busy@a", "nvbandwidth"),
    ("nccl", "one-rail-only@a:rail1", "all_reduce_perf"),
]


def test_every_check_is_tried_alone():
    assert {row[0] for row in ALONE} == CHECKS.keys()


@pytest.mark.parametrize(("check", "fault", "tool"), ALONE)
def test_a_check_alone(rig, check, fault, tool):
    def run(*faults):
        return rig(*faults, inventory=STATIONS).run([f"title: Alone, check: {check}"])

    assert (run().verdict, run(fault).verdict != "pass") == ("pass", True)
    for obstacle in ["node-unreachable@b", *([f"tool-missing@b={tool}"] if tool else [])]:
        record = run(obstacle)
        assert (record.verdict, found(record)) == ("incomplete", [(obstacle.partition("@")[0], "b")])
