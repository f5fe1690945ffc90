"""The `switch` check in whole runs."""

import csv
import io

import pytest

from orchestrator.sim.switch_cli import eos
from orchestrator.views.cables import sheet_csv
from orchestrator.views.reports.ports import heat_maps
from tests.faults.uplinks import ETHERNET, INFINIBAND, RAIL, SIX
from tests.rig import STATIONS

ALONE = ["title: Links, check: link", "title: Switches, check: switch"]


def found(record):
    return [(finding.cause, " ".join(finding.parts)) for finding in record.findings]


@pytest.mark.parametrize("playbook", ["cluster", "nightly"])
def test_without_an_os_the_run_passes_and_says_that_the_switches_were_not_read(railcheck, tmp_path, playbook):
    (tmp_path / "fabric.yaml").write_text(SIX.replace(", os: cumulus", ""))
    run = railcheck("run", playbook, "--sim", "--baseline", "none", "--summary")
    assert run.exit_status == 0
    railcheck("report", "latest", "-o", "report.html")
    for view in (run.stdout, railcheck("show", "latest").stdout, (tmp_path / "report.html").read_text()):
        assert "The switches were not read" in view


def test_one_bad_uplink_marks_no_port_and_drains_no_node(rig):
    fabric = rig("wrong-link-speed@leaf1:uplink0", inventory=SIX)
    record = fabric.run("cluster")
    assert (found(record), record.drain) == ([("wrong-link-speed", "leaf1:uplink0")], [])
    assert any(result.is_path and result.status == "fail" for _, result in record.results())
    assert "fail" not in {cell.result.status for cell in heat_maps(record, fabric.found)[0].cells.values()}


def test_a_slow_port_is_not_hidden_by_a_bad_uplink(rig):
    record = rig("link-down@leaf1:uplink0", "slow-path@c:rail0=70%", inventory=SIX).run("cluster")
    assert set(found(record)) == {("link-down", "leaf1:uplink0"), ("below-limit", "c:rail0")}


@pytest.mark.parametrize(("inventory", "end"), [(SIX, "leaf0 port swp2 (serial"), (INFINIBAND, "leaf0 port 2")])
def test_a_nodes_bad_optic_gets_its_switch_port(rig, inventory, end):
    (finding,) = rig("dirty-optic-ber@b:rail0", inventory=inventory).run("cluster").findings
    assert finding.parts == ("b:rail0",)
    assert f"Its cable ends at {end}" in finding.summary


@pytest.mark.parametrize(
    ("decline", "verdict", "causes"), [("", "incomplete", ["not-covered"]), ("switch-trust", "pass", [])]
)
def test_trust_that_the_switches_do_not_state_is_not_a_pass(rig, monkeypatch, decline, verdict, causes):
    config = eos._config
    monkeypatch.setattr(eos, "_config", lambda view: (line for line in config(view) if "qos trust" not in line))
    inventory = SIX.replace("cumulus", "eos") + f"decline: [{decline}]\n"
    record = rig(inventory=inventory).run(["check: link", "check: cabling", "check: switch"])
    assert (record.verdict, [finding.cause for finding in record.findings]) == (verdict, causes)


def test_uplinks_that_nothing_loaded_are_listed_as_untested(rig):
    record = rig(inventory=SIX).run(ALONE)
    assert record.verdict == "pass"
    assert record.untested[0].startswith("6 of 6 uplinks carried no test traffic")


def test_spare_uplinks_get_loads_of_their_own(rig):
    spare = f"{ETHERNET}nodes: [a, b]\nswitches: {{nodes_per_leaf: 1, uplinks: 4, spines: 2, os: sonic}}\n"
    steps = [ALONE[0], "title: Pairs, check: write-bw", ALONE[1] + ", with: {most_loads: %d}"]
    only_read, loaded = (rig(inventory=spare).run([*steps[:2], steps[2] % most]) for most in (0, 30))
    assert (len(only_read.untested), loaded.untested) == (1, [])
    assert all(cable.loaded for cable in loaded.cables)


@pytest.mark.parametrize("fault", ["switch-unreachable@spine1", "tool-missing@a=iblinkinfo"])
def test_infiniband_switches_that_cannot_be_read_have_to_be_declined(rig, fault):
    faults = [fault.replace("@a=", f"@{node}=") for node in "abcdefgh"]
    unread = rig(*faults, inventory=INFINIBAND).run(ALONE)
    assert (unread.verdict, len(unread.findings)) == ("incomplete", 1)
    assert "decline: [switches]" in unread.findings[0].next
    declined = rig(*faults, inventory=f"{INFINIBAND}decline: [switches]\n").run(ALONE)
    assert (declined.verdict, declined.declined) == ("pass", ["switches"])


def test_a_spines_version_is_compared_with_the_matrix(rig, tmp_path):
    (tmp_path / "matrix.yaml").write_text("switch_software: 5.14.*")
    inventory = f"{SIX}settings: {{firmware: {{matrix: matrix.yaml}}}}\n"
    record = rig("firmware-skew@spine1", inventory=inventory).run(["title: Versions, check: firmware", *ALONE])
    assert (record.verdict, found(record)) == ("fail", [("firmware-skew", "spine1")])
    assert not any("software" in reason for reason in record.untested)


def test_the_schedules_uplinks_are_judged_and_a_replay_needs_no_file(railcheck, rig, tmp_path):
    rows = list(csv.reader(io.StringIO(sheet_csv(rig(inventory=SIX).found))))
    with (tmp_path / "cables.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    (tmp_path / "fabric.yaml").write_text(f"{SIX}settings: {{cabling: {{schedule: cables.csv}}}}\n")
    assert railcheck("run", "--sim").exit_status == 0
    run = railcheck("run", "--sim", "--json", "--fault", "cables-swapped@leaf0:uplink0=leaf0:uplink1").json
    (tmp_path / "cables.csv").unlink()
    replay = railcheck("run", "--replay", run["run_id"], "--json").json
    for record in (run, replay):
        assert [(f["cause"], f["parts"]) for f in record["findings"]] == [
            ("cables-swapped", ["leaf0:uplink0", "leaf0:uplink1"])
        ]


PODS = f"""{RAIL}link_layer: infiniband
nodes: n[1-8]
switches:
  wiring:
    a: {{1-2: "n[1-2]:rail0", 5-6: "s[1-2]:1"}}
    b: {{1-2: "n[3-4]:rail0", 5-6: "s[1-2]:2"}}
    c: {{1-2: "n[5-6]:rail0", 5-6: "s[3-4]:1"}}
    d: {{1-2: "n[7-8]:rail0", 5-6: "s[3-4]:2"}}
""" + "".join(f'    s{n}: {{9-10: "c[1-2]:{n}"}}\n' for n in range(1, 5))
SPARKS = "platform: dgx-spark\nnodes: n[1-4]\nswitches: {nodes_per_leaf: 2, uplinks: 2, spines: 2, os: sonic}\n"


@pytest.mark.parametrize(
    ("inventory", "fault"),
    [
        *((PODS, fault) for fault in ("switch-down@s3", "slow-uplink@s2:uplink1", "slow-uplink@a:uplink1")),
        (SPARKS, "slow-uplink@leaf1:uplink1"),
    ],
    ids=lambda each: each[:24],
)
def test_three_tiers_and_halved_ports_give_one_finding_too(rig, inventory, fault):
    assert found(rig(fault, inventory=inventory).run("cluster")) == [tuple(fault.split("@"))]


@pytest.mark.parametrize(("design", "said"), [("", False), ("switches: {}\n", True)])
def test_two_towers_on_a_switch_are_told_that_it_was_not_read(rig, design, said):
    record = rig(inventory=STATIONS + design).run("acceptance")
    assert (record.verdict, any("switches were not read" in line for line in record.untested)) == ("pass", said)


def test_a_node_whose_switch_port_is_not_known_leaves_the_run_incomplete(rig):
    faults = [f"lldp-silent@{node}" for node in "ab"]
    assert rig(*faults, inventory=SIX).run(ALONE).verdict == "incomplete"
    assert rig(*faults, inventory=f"{SIX}decline: [wiring]\n").run(ALONE).verdict == "pass"


def test_a_leafs_low_mtu_is_one_finding_though_every_path_shows_it(rig):
    inventory = SIX.replace("a, b, c, d, e, f", "a, b, c")
    assert found(rig("mtu-switch-blackhole@leaf0", inventory=inventory).run("cluster")) == [
        ("mtu-switch-blackhole", "leaf0")
    ]
