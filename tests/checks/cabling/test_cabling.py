import random
from dataclasses import replace

import pytest

from orchestrator import sim
from orchestrator.checks.cabling import check, labels, placement
from orchestrator.checks.cabling.placement import Misplaced, Right, Survey
from orchestrator.checks.cabling.schedule import Wanted, designed
from orchestrator.probes.discovery import Neighbour, Unseen
from orchestrator.record.results import Problem
from orchestrator.topology.wiring import Switching
from tests.checks.designs import FOUR, PAIR, design, port
from tests.faults.wiring import BY_LINK, ETHERNET, INFINIBAND, NO_DESIGN, SHARED_LEAVES

A0 = port("a0")
EIGHT = design("abcdefgh", switching=Switching(nodes_per_leaf=4))
NAMED = design("abcdefgh", switching=Switching(nodes_per_leaf=4, leaf_names=("w", "x", "y", "z")))
CABLING = ["check: cabling"]


def said(outcome):
    if isinstance(outcome, Problem):
        return " ".join([outcome.cause, *(part.replace(":rail", "") for part in outcome.parts)])
    return "unseen" if isinstance(outcome, Unseen) else "right"


def found(record):
    return [(finding.cause, " ".join(finding.parts)) for finding in record.findings]


@pytest.mark.parametrize(
    ("heard", "expected"),
    [("b0", "right"), ("b1", "rails-crossed a0 a1 b0 b1"), ("a1", "rails-crossed a0 a1 b0 b1"), ("a1 b0 b1", "unseen")],
)
def test_a_direct_cable(heard, expected):
    assert said(check.judge_direct(PAIR, A0, list(map(port, heard.split())))) == expected


@pytest.mark.parametrize(
    ("heard", "expected"),
    [
        ("b0 c0 d0", "right"),
        ("b1 c0 d0", "right"),
        ("b0 b1 c0 d0", "right"),
        ("b1 c1 d1", "rails-crossed a0"),
        ("a1 b1 c1 d1", "rails-crossed a0"),
        ("b0 c1 d1", "rails-crossed a0 c1"),
        ("a1 b0 b1 c0 c1 d0 d1", "unseen"),
        ("a1 b0 b1 c0 c1 d1", "unseen"),
    ],
)
def test_a_port_among_its_neighbours(heard, expected):
    where = placement.place(FOUR, [A0, *map(port, heard.split())], {})[A0]
    assert said(placement.misplaced_problems(FOUR, [where])[A0] if isinstance(where, Misplaced) else where) == expected


def as_built(fabric, name=lambda leaf: f"sw-{leaf}", label=lambda number: f"swp{number}"):
    return {
        end: Neighbour(f"id-{leaf.name}", name(leaf.name), label(fabric.topology.switch_port(end)))
        for leaf in fabric.topology.leaves
        for end in leaf.ports
        if end in fabric.topology.plugs
    }


def judged(fabric, seen, schedule=None):
    placed = Survey(fabric, schedule or designed(fabric), seen, set(fabric.ports) - seen.keys()).placings()
    problems = placement.misplaced_problems(
        fabric, [where for where in placed.values() if isinstance(where, Misplaced)]
    )
    return {said(problems.get(end, where)) for end, where in placed.items()} - {"right"}


def move(seen, *names):
    """Each of these ports takes the next one's cable."""
    ends = [port(name, EIGHT) for name in names]
    return seen | {end: seen[other] for end, other in zip(ends, [*ends[1:], ends[0]], strict=True)}


@pytest.mark.parametrize("name", [lambda leaf: None, lambda leaf: "cumulus", lambda leaf: f"leaf{int(leaf[4:]) + 1}"])
def test_names_and_ports_that_nobody_stated_are_not_judged(name):
    seen = as_built(EIGHT, name, lambda number: f"Ethernet1/{40 - 3 * number}")
    assert judged(EIGHT, seen) == set()
    assert judged(EIGHT, move(seen, "b0", "g0")) == {"cables-swapped b0 g0"}


def test_any_two_cables_on_different_leaves_are_named_exactly():
    seen, dice = as_built(EIGHT), random.Random(1)
    for _ in range(100):
        ends = sorted(dice.sample(EIGHT.ports, 2), key=EIGHT.ports.index)
        names = [f"{end.node}{end.rail}" for end in ends]
        apart = EIGHT.topology.leaf(ends[0]) is not EIGHT.topology.leaf(ends[1])
        assert [sorted(each.split()[1:]) for each in judged(EIGHT, move(seen, *names))] == [names] * apart


def test_three_cables_moved_round_are_each_told_where_to_go():
    assert judged(EIGHT, move(as_built(EIGHT), "a0", "e0", "f1")) == {
        "miscabled a0",
        "rails-crossed e0",
        "rails-crossed f1",
    }


def test_a_cable_on_a_switch_that_is_not_in_the_design():
    assert judged(EIGHT, as_built(EIGHT) | {A0: Neighbour("other", "storage-1", "swp1")}) == {"miscabled a0"}


def test_stated_names_are_judged_whatever_the_company():
    assert judged(NAMED, as_built(NAMED, lambda leaf: f"{leaf.upper()}.dc.example")) == set()
    exchanged = as_built(NAMED, lambda leaf: {"w": "y", "y": "w"}.get(leaf, leaf))
    assert judged(NAMED, exchanged) == {
        f"cables-swapped {one}0 {other}0" for one, other in zip("abcd", "efgh", strict=True)
    }


def test_a_switch_with_another_name_than_stated_is_a_warning():
    survey = Survey(NAMED, designed(NAMED), as_built(NAMED))
    assert survey.placings()[A0] == Right("w")
    assert (survey.misnamed(A0).status, survey.misnamed(A0).parts) == ("warn", ("w",))


def test_one_port_alone_does_not_show_which_leaf_it_is_on():
    assert judged(EIGHT, {A0: as_built(EIGHT)[A0]}) == {"unseen"}
    assert judged(NAMED, {A0: as_built(NAMED, str)[A0]}) == set()


def test_with_no_design_a_rail_may_span_switches_and_share_them():
    assert {said(where) for where in placement.by_switch(EIGHT, as_built(EIGHT)).values()} == {"right"}
    one = {end: Neighbour("only", vlan=str(end.rail)) for end in FOUR.ports}
    assert {said(where) for where in placement.by_switch(FOUR, one).values()} == {"right"}
    flat = {end: replace(each, vlan="1") for end, each in one.items()}
    assert {said(where) for where in placement.by_switch(FOUR, flat).values()} == {"unseen"}


def _twin(number):
    return f"1/{(number + 1) // 2}/{2 - number % 2}"


@pytest.mark.parametrize(
    ("stated", "label"),
    [
        (str, "swp{}".format),
        ("swp{}".format, "Ethernet1/{}".format),
        ("Ethernet1/{}".format, "Eth1/{}".format),
        (str, "Ethernet{}/1".format),
        ("1/{}/1".format, "swp{}".format),
        ("Port {:02}".format, "et-0/0/{}.0".format),
        (_twin, str),
        (_twin, lambda number: f"swp{(number + 1) // 2}s{1 - number % 2}"),
    ],
)
def test_port_spellings(stated, label):
    schedule = {
        link.ports[0]: Wanted(f"sw-{link.ends[1].device}", stated(link.ends[1].number)) for link in EIGHT.topology.links
    }
    seen = as_built(EIGHT, label=label)
    assert judged(EIGHT, seen, schedule) == set()
    assert judged(EIGHT, move(seen, "a0", "b0"), schedule) == {"cables-swapped a0 b0"}


def test_ports_that_are_counted_in_another_way_are_neither_right_nor_wrong():
    spelling = labels.learn((str(number), f"Ethernet{8 * number - 8}") for number in range(1, 33))
    assert spelling.same("2", "Ethernet8") is None
    assert spelling.same("2", "swp3") is False


def test_a_port_on_the_wrong_leaf_blocks_only_its_own_paths(rig):
    steps = [*CABLING, "check: write-bw, needs: [1]"]
    record = rig("cables-swapped@n2:rail1", inventory=ETHERNET).run(steps)
    moved = {"n2:rail1", "n4:rail1"}
    assert {result.status for result in record.step(2).results if moved & set(result.parts)} == {"blocked"}
    assert {result.status for result in record.step(2).results if not moved & set(result.parts)} == {"pass"}
    facts = record.facts["n2:rail1"]
    assert (facts["switch"], facts["switch port"], "5.14.0" in facts["switch version"]) == ("leaf3", "swp1", True)


@pytest.mark.parametrize(
    ("inventory", "faults", "expected"),
    [
        (BY_LINK, ["n4:rail1=n5:rail1", "n4:rail1=n6:rail1"], [("miscabled", f"n{n}:rail1") for n in (4, 5, 6)]),
        (f"{NO_DESIGN}routed: link\n", ["n2:rail0=n3:rail0"], [("cables-swapped", "n2:rail0 n3:rail0")]),
        (f"{SHARED_LEAVES}routed: link\n", ["n1:rail0=n2:rail1"], [("cables-swapped", "n1:rail0 n2:rail1")]),
    ],
    ids=["three moved round", "no design", "two rails on one leaf"],
)
def test_with_a_subnet_for_each_link_the_port_of_the_leaf_matters(rig, inventory, faults, expected):
    assert found(rig(*(f"cables-swapped@{fault}" for fault in faults), inventory=inventory).run(CABLING)) == expected


@pytest.mark.parametrize("answering", [True, False], ids=["addressed as cabled", "the switches answer no pings"])
def test_cables_out_of_order_are_not_enough(rig, answering):
    fleet = rig(inventory=BY_LINK)
    ports = [port for host in fleet.transport._world.hosts.values() for port in host.ports]
    ports[0].switch_port, ports[2].switch_port = ports[2].switch_port, ports[0].switch_port
    for each in () if answering else ports:
        each.segment.gateway = None
    assert found(fleet.run(CABLING)) == []
    assert any(entry.command.startswith("ping") for entry in fleet.runs.find("latest").evidence())


def test_without_lldp_pings_still_find_crossed_rails_and_only_a_few_are_sent(rig):
    silent = [f"lldp-silent@n{number}" for number in range(1, 9)]
    fleet = rig(*silent, "rails-crossed@n7", inventory=NO_DESIGN.replace("1-4", "1-8"))
    record = fleet.run(CABLING)
    assert found(record) == [("rails-crossed", "n7:rail0 n7:rail1")]
    assert sum("ff02::1" in entry.command for entry in fleet.runs.find("latest").evidence()) == 6


def test_a_port_whose_only_leaf_mate_is_down_adds_no_finding(rig):
    pairs = ETHERNET.replace("nodes_per_leaf: 3", "nodes_per_leaf: 2")
    record = rig("link-down@n2:rail0", inventory=pairs).run(["check: link", "check: cabling, needs: [1]"])
    assert found(record) == [("link-down", "n2:rail0")]


def test_a_link_that_was_just_brought_up_is_given_time_to_be_announced(rig):
    record = rig("unconfigured@n2", inventory=ETHERNET).run(["check: link", "check: cabling, needs: [1]"], apply=True)
    assert (found(record), record.step(2).duration_s > 10) == ([], True)


def test_wiring_that_is_not_seen_can_be_accepted(rig):
    record = rig("lldp-silent@n3", inventory=f"{ETHERNET}settings: {{cabling: {{unseen: warn}}}}\n").run(CABLING)
    assert (record.verdict, found(record)) == ("pass", [("cabling-unknown", "n3:rail0 n3:rail1")])


def test_infiniband_without_its_tool_is_not_a_pass(rig):
    record = rig("tool-missing@n3=smpquery", inventory=INFINIBAND).run(CABLING)
    assert (record.verdict, found(record)) == ("incomplete", [("wiring-unseen", "n3:rail0 n3:rail1")])
    assert "infiniband-diags" in record.findings[0].next


@pytest.mark.parametrize(
    "inventory",
    [
        "platform: generic\nspeed: 400 Gb/s\nrails: [mlx5_0, mlx5_1]\nlink_layer: infiniband\nnodes: [a, b]\n",
        "platform: generic\nspeed: 400 Gb/s\nplanes: 2\nsubnet: 10.96.0.0/13\nnodes: [a, b]\n"
        "rails: [{device: [mlx5_0, mlx5_1]}, {device: [mlx5_2, mlx5_3]}]\n",
    ],
    ids=["infiniband", "planes"],
)
def test_a_direct_pair(rig, inventory):
    assert found(rig(inventory=inventory).run(CABLING)) == []
    assert [cause for cause, _ in found(rig("rails-crossed@b", inventory=inventory).run(CABLING))] == ["rails-crossed"]


@pytest.mark.parametrize(
    ("fault", "why"), [("n1:rail0=n1:rail0", "itself"), ("n1:rail0=n9:rail0", "no port"), ("n1", "takes NODE:railN")]
)
def test_a_swap_that_cannot_be(rig, fault, why):
    with pytest.raises(sim.FaultError, match=why):
        rig(f"cables-swapped@{fault}", inventory=ETHERNET)
