"""The report's pictures and the dashboard's grid, on leaves and planes."""

from collections import Counter
from types import SimpleNamespace

import pytest

from orchestrator.record.results import Finding, Result
from orchestrator.tui.board import Board
from orchestrator.views import blame
from orchestrator.views.reports import gpus, page, ports, switches
from tests.faults.uplinks import SIX
from tests.faults.wiring import ETHERNET, PLANES
from tests.verdicts.test_real_wiring import THREE_TIERS
from tests.views.test_reports import HOSTILE, fabric_of, page_of, page_of_run, path, record_of, step_of

STEPS = ["check: cabling", "check: write-bw, needs: [1]"]


def test_a_cable_on_another_leaf_is_drawn_crossed_under_its_own(rig):
    fleet = rig("cables-swapped@n2:rail0.1", inventory=PLANES)
    record = fleet.run(STEPS[:1])
    crossed = {name: plug.switch for name, plug in ports.plugs(record, fleet.fabric).items() if plug.crossed}
    assert crossed == {"n2:rail0.1": "leaf2", "n4:rail0.1": "leaf3"}
    html = page.render(record, fleet.fabric, fleet.runs.find("latest").evidence)
    assert (html.count('"wire fail crossed"'), html.count('"wire pass"')) == (2, 10)


def test_a_bad_leaf_shows_on_its_own_ports_and_not_on_their_partners(rig):
    fleet = rig("bad-leaf-spine@leaf1=90%", inventory=ETHERNET)
    record = fleet.run(STEPS)
    own = {"n1:rail1", "n2:rail1", "n3:rail1"}
    assert {name for name, plug in ports.plugs(record, fleet.fabric).items() if plug.switch_findings} == own
    worst = ports.heat_maps(record, fleet.fabric)[0].cells
    assert {name for name, cell in worst.items() if cell.state != "pass"} == own
    assert {worst[name].state for name in own} == {"involved"}
    board = Board(record, SimpleNamespace(fabric=fleet.fabric, idle_steps=()))
    assert "fail" not in {board.cell_state(port.name) for port in fleet.fabric.ports}
    assert [each.switch.name for each in board.digest.switches if each.switch.state == "fail"] == ["leaf1"]


def test_a_finding_on_a_whole_rail_shows_on_each_plane(rig):
    fleet = rig("cables-swapped@n2:rail0.1", inventory=PLANES)
    record = fleet.run(STEPS[:1])
    record.findings = [record.findings[0].model_copy(update={"parts": ("n1:rail0",)})]
    board = Board(record, SimpleNamespace(fabric=fleet.fabric, idle_steps=()))
    assert board.row_states(fleet.fabric.node("n1"))[1:] == ("fail", "fail")


def test_a_ring_is_drawn_with_one_wire_a_cable_and_says_where_a_wrong_one_belongs(rig):
    ring = rig("rails-crossed@b", inventory="platform: dgx-spark\nnodes: [a, b, c]\ntopology: ring\n")
    record = ring.run(STEPS[:1])
    wires = ports.wires(ports.plugs(record, ring.fabric), ring.fabric)
    columns = {(frozenset((wire.near[0].name, wire.far[0].name)), wire.column) for wire in wires}
    assert columns == {
        (frozenset(("a:rail0.0", "b:rail0.0")), 0),
        (frozenset(("b:rail1.0", "c:rail1.0")), 0),
        (frozenset(("a:rail1.0", "c:rail0.0")), 1),
    }
    html = page.render(record, ring.fabric, ring.runs.find("latest").evidence)
    assert (html.count('"wire fail crossed"'), html.count('"wire pass"')) == (4, 2)
    assert ">to b port 0<" in html and ">should be b port 1<" in html


def uplink_states(record, fabric):
    return {each.link.part: each.state for each in blame.uplinks(record, fabric.topology) if each.state != "pass"}


def test_one_bad_uplink_colours_one_cable_and_no_port_or_switch(rig):
    fleet = rig("wrong-link-speed@leaf1:uplink0", inventory=SIX)
    record = fleet.run("cluster")
    assert uplink_states(record, fleet.found) == {"leaf1:uplink0": "fail"}
    assert {each.state for each in blame.switches(record, fleet.found.topology)} == {"pass"}
    states = {cell.state for each in ports.heat_maps(record, fleet.found) for cell in each.cells.values()}
    assert "involved" in states and "fail" not in states
    html = page_of_run(fleet, record)
    assert (html.values("class").count("bundle fail"), html.values("class").count("joint")) == (1, 0)
    (cable,) = (each for each in record.cables if each.part == "leaf1:uplink0")
    assert all(f"{end.called} {end.port} {end.serial}" in html.text for end in cable.ends)


@pytest.mark.parametrize(
    ("fault", "of_spine", "of_its_cables"),
    [("switch-down@spine0", "fail", "involved"), ("switch-unreachable@spine0", "unread", "unread")],
)
def test_a_cable_that_was_idle_or_unread_is_not_drawn_as_good(rig, fault, of_spine, of_its_cables):
    fleet = rig(fault, inventory=SIX)
    record = fleet.run(["check: link", "check: switch"])
    assert {(each.upper, each.state) for each in blame.uplinks(record, fleet.found.topology)} == {
        ("spine0", of_its_cables),
        ("spine1", "idle"),
    }
    assert [each.state for each in blame.switches(record, fleet.found.topology)[-2:]] == [of_spine, "pass"]
    assert not {"bundle pass", "mark pass"} & set(page_of_run(fleet, record).values("class"))


def test_switches_that_were_not_read_are_drawn_as_designed_with_what_the_nodes_found(rig):
    fleet = rig(inventory=SIX.replace(", os: cumulus", ""))
    record = fleet.run(["check: link", "check: switch"])
    record.findings = [Finding(cause="slow-uplink", status="fail", parts=("leaf0:uplinks",), summary="", next="")]
    states = Counter(uplink_states(record, fleet.found).values())
    assert states == {"fail": 2, "unread": 4}
    assert "The switches were not read. They are drawn as designed." in page_of_run(fleet, record).text


def test_every_cable_of_three_tiers_is_in_one_grid(rig):
    topology = rig(inventory=f"platform: dgx-station-gb300\nnodes: n[1-7]\n{THREE_TIERS}").fabric.topology
    found = blame.switches(record_of(), topology), blame.uplinks(record_of(), topology)
    grids = list(switches.grids(*found))
    assert [[each.name for each in grid.columns] for grid in grids] == [["s1", "s2"], ["s3", "s4"], ["c1", "c2"]]
    drawn = [each for g in grids for row in g.rows for top in g.columns for each in g.cells[row.name, top.name]]
    assert Counter(drawn) == Counter(found[1])
    assert [len(row) for row in switches.tiers(*found).rows] == [4, 4, 2]


def test_what_a_switch_says_stays_text(rig):
    fleet = rig(inventory=SIX)
    record = fleet.run(["check: link", "check: switch"])

    def saying(text):
        record.switches = [each.having(called=text, model=text, version=text) for each in record.switches]
        ends = {
            each: tuple(end.having(called=text, port=text, serial=text) for end in each.ends) for each in record.cables
        }
        record.cables = [each.having(ends=own) for each, own in ends.items()]
        return page_of(record, fleet.found)

    assert saying(HOSTILE).shape == saying("plain").shape


def test_only_the_bad_gpu_is_coloured_and_a_lost_nodes_are_not_good(rig):
    fleet = rig("xid@a:gpu2=48", "node-unreachable@b", inventory="platform: hgx-b200\nnodes: [a, b, c]\n")
    record = fleet.run("cluster", steps="20")
    states = {node: [gpu.state for gpu in own] for node, own in gpus.by_node(record, fleet.found).items()}
    assert states == {"a": ["pass", "pass", "fail", *["pass"] * 5], "b": ["blocked"] * 8, "c": ["pass"] * 8}
    assert record.facts["a:gpu2"]["gpu serial"] in page_of_run(fleet, record).text


def test_a_soaks_map_shows_bandwidth_and_not_its_error_counts():
    flaps = Result(subject="n0:rail0", parts=("n0:rail0",), metric="flaps", status="pass", value=0)
    assert ports.heat_maps(record_of(step_of(flaps, path())), fabric_of())[1].cells["n0:rail0"].value == 392
