"""Fabrics that are not regular two-tier fat trees: runs on them, and what `init` drafts of them."""

import re
from pathlib import Path

import pytest

from orchestrator.checks.catalog import CATALOG
from orchestrator.diagnosis import schedule
from orchestrator.launch import transports
from orchestrator.sim.network import SwitchIdentity
from orchestrator.spec.load import load_fabric
from tests.parsers.logs import CORPUS

NODES = "platform: generic\nspeed: 400 Gb/s\nrails: 2\nnodes: n[1-7]\n"
LAYERS = {"infiniband": "link_layer: infiniband\n", "ethernet": "subnet: 10.1.0.0/16\n"}
UNEVEN = """\
switches:
  oversubscription: 1.34
  wiring:
    a0: {"1-2,4,7": "n[1-4]:rail0", 11-13: "s[1-3]:1"}
    a1: {"1-2,4,7": "n[1-4]:rail1", 11-14: "s[1-4]:2"}
    b0: {1-3: "n[5-7]:rail0", 12-14: "s[2-4]:3"}
    b1: {1-3: "n[5-7]:rail1", 11-14: "s[1-4]:4"}
"""
THREE_TIERS = """\
switches:
  oversubscription: 2
  wiring:
    a0: {1-4: "n[1-4]:rail0", 11-14: "s[1-2]:[1-2]"}
    a1: {1-4: "n[1-4]:rail1", 11-14: "s[1-2]:[3-4]"}
    b0: {1-3: "n[5-7]:rail0", 11-14: "s[3-4]:[1-2]"}
    b1: {1-3: "n[5-7]:rail1", 11-14: "s[3-4]:[3-4]"}
    s1: {21-22: "c[1-2]:1"}
    s2: {21-22: "c[1-2]:2"}
    s3: {21-22: "c[1-2]:3"}
    s4: {21-22: "c[1-2]:4"}
"""
WIRINGS = {"uneven": UNEVEN, "three-tiers": THREE_TIERS}
FAT_TREE = NODES.replace("1-7", "1-8") + "switches: {nodes_per_leaf: 4, uplinks: 4, spines: 2%s}\n"
each_wiring = pytest.mark.parametrize("wiring", WIRINGS)
each_layer = pytest.mark.parametrize("layer", LAYERS)


@each_wiring
@each_layer
def test_a_healthy_fabric_passes(rig, wiring, layer):
    inventory = NODES + LAYERS[layer] + WIRINGS[wiring] + "  os: cumulus\n" * (layer == "ethernet")
    record = rig(inventory=inventory).run("cluster")
    assert (record.verdict, [finding.summary for finding in record.findings]) == ("pass", [])


@each_layer
def test_it_passes_with_a_node_absent_and_for_a_few_nodes(rig, railcheck, layer):
    nodes = NODES.replace("n[1-7]", "[n1, {name: n2, absent: true}, 'n[3-7]']")
    rig(inventory=nodes + LAYERS[layer] + THREE_TIERS)
    record = railcheck("run", "--sim", "--nodes", "n4", "--json").json
    assert (record["verdict"], record["findings"]) == ("pass", [])


@pytest.mark.parametrize(("wiring", "gbps"), [("uneven", {800 / 3, 1200 / 1.005 / 3}), ("three-tiers", {1600 / 6})])
def test_a_full_load_expects_no_more_than_the_narrowest_cut_carries(rig, wiring, gbps):
    fabric = rig(inventory=NODES + LAYERS["infiniband"] + WIRINGS[wiring]).fabric
    (paths,) = schedule.full_load(schedule.Field.whole(fabric))
    crossing = {
        round(each) for path, each in schedule.expected_gbps(fabric, paths).items() if schedule.ways(fabric, path)
    }
    assert crossing == set(map(round, gbps))


def test_switches_whose_names_cannot_stand_in_an_inventory_go_by_their_guids(rig, init, tmp_path):
    true = rig(inventory=NODES + LAYERS["infiniband"] + THREE_TIERS)
    for name, called in {"a0": "row 1 (top)", "s1": "twin", "s3": "twin", "c2": "the core"}.items():
        true.transport._world.switches[name].state(SwitchIdentity).name = called
    _, true.fabric, said = init(true)
    assert (sum(name.startswith("0x") for name in true.fabric.topology.switches), said) == (4, [])
    record = true.run(["check: cabling", "check: switch"])
    assert (record.verdict, record.findings) == ("pass", [])


@each_layer
@pytest.mark.parametrize(
    ("fault", "ends"),
    [
        ("link-down@s3:uplink1", r"s3 port \w*22\b.* to c2 port \w*3\b"),
        ("slow-uplink@a1:uplink2", r"a1 port \w*13\b.* to s2 port \w*3\b"),
    ],
)
def test_a_bad_cable_in_either_tier_is_named_by_its_stated_ports(rig, layer, fault, ends):
    inventory = NODES + LAYERS[layer] + THREE_TIERS + "  os: cumulus\n" * (layer == "ethernet")
    (finding,) = rig(fault, inventory=inventory).run("cluster").findings
    assert (finding.cause, finding.parts[0]) == tuple(fault.split("@"))
    assert re.search(ends, finding.summary)


def test_a_slow_core_is_one_finding_that_suspects_it(rig):
    fabric = rig("bad-leaf-spine@c1=70%", inventory=NODES + LAYERS["infiniband"] + THREE_TIERS)
    (finding,) = fabric.run(["check: write-bw"]).findings
    assert finding.parts[:2] == ("c1", "c2")


def test_paths_across_the_cores_are_a_kind_of_their_own_with_more_time(rig):
    record = rig(inventory=NODES + LAYERS["infiniband"] + THREE_TIERS).run(["check: write-lat"])
    limits = {(result.parameters["hop"], result.limit.max) for result in record.steps[0].results}
    assert limits == {("switch", 5), ("core", 8.33)}


@each_layer
def test_two_cables_in_each_others_stated_ports_are_named(rig, layer):
    record = rig("cables-swapped@n3:rail0=n4:rail0", inventory=NODES + LAYERS[layer] + UNEVEN).run(["check: cabling"])
    assert [(finding.cause, finding.parts) for finding in record.findings] == [
        ("cables-swapped", ("n3:rail0", "n4:rail0"))
    ]


def test_the_cable_sheet_has_the_stated_ports_and_is_a_schedule_that_passes(rig, railcheck):
    fabric = rig(inventory=NODES + LAYERS["infiniband"] + THREE_TIERS)
    assert railcheck("cables", "--csv", "-o", "sheet.csv").exit_status == 0
    assert ",s4,22,c2,4," in (fabric.directory / "sheet.csv").read_text()
    assert fabric.run(["check: cabling, with: {schedule: sheet.csv}"]).verdict == "pass"


@pytest.fixture
def init(rig, railcheck, monkeypatch, tmp_path):
    """Gives the true fabric, the drafted one, and what the draft says to check."""

    def run(inventory, *faults, options=()):
        true = rig(*faults, inventory=inventory) if isinstance(inventory, str) else inventory
        monkeypatch.setattr(transports, "over_ssh", lambda *_, **__: true.transport)
        text = railcheck("init", *(n.name for n in true.fabric.nodes), *options, "-o", "seen.yaml", "--json").json
        said = [line.removeprefix("# - ") for line in text["inventory"].splitlines() if line.startswith("# - ")]
        return true.fabric, load_fabric(tmp_path / "seen.yaml", CATALOG), said

    return run


def cables(fabric):
    links = (*fabric.topology.links, *fabric.topology.uplinks())
    return {link.part: [(end.device, end.number) for end in link.ends] for link in links}


@each_wiring
def test_init_drafts_every_cable(init, wiring):
    true, seen, said = init(NODES + LAYERS["infiniband"] + WIRINGS[wiring])
    assert cables(seen) == cables(true)
    assert seen.switching.oversubscription == true.switching.oversubscription
    lacking = ["a0 has other cables than its peers: 0 of 1 to s4.", "b0 has other cables than its peers: 0 of 1 to s1."]
    assert said == (lacking if wiring == "uneven" else [])


@pytest.mark.parametrize("system", ["cumulus", "eos", "sonic"])
def test_init_drafts_three_tiers_from_the_switches_lldp(init, rig, system):
    inventory = f"{NODES}{LAYERS['ethernet']}{THREE_TIERS}  os: {system}\n"
    true, seen, said = init(inventory, options=("--switch-os", system, "--switch-user", "admin"))
    devices = [{part: [device for device, _ in ends] for part, ends in cables(each).items()} for each in (true, seen)]
    assert (devices[1], said, seen.switch_login.os, seen.switch_login.user) == (devices[0], [], system, "admin")
    same = rig(inventory=inventory)
    same.fabric = seen
    assert same.run(["check: cabling"]).verdict == "pass"


@pytest.mark.parametrize("more", ["", ", rails_per_leaf: 2, oversubscription: 2, uplink_speed: 800 Gb/s"])
def test_init_drafts_a_regular_fat_tree_in_the_short_form(init, more):
    true, seen, said = init(FAT_TREE % more + LAYERS["infiniband"])
    assert (seen.switching.wiring, said, cables(seen)) == ((), [], cables(true))
    assert seen.switching.uplink_gbps == true.switching.uplink_gbps


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("cables-swapped@n2:rail0=n6:rail0", "n2:rail0 is on leaf2, where like nodes have it on leaf0."),
        ("rails-crossed@n3", "n3:rail0 is on leaf1, where like nodes have it on leaf0."),
        ("cables-swapped@n2:rail0=n3:rail0", "in the same port of each of their leaves, and these are not: n[2-3]."),
        ("link-down@n6:rail1", "n6:rail1 was seen on no switch, so leaf3 is a guess."),
        ("link-down@leaf1:uplink0", "leaf1 has other cables than its peers: 1 of 2 to spine0."),
        ("cables-swapped@leaf1:uplink0=leaf1:uplink1", "Ports 5, 6 of leaf1 lead to other switches"),
        ("wrong-link-speed@leaf1:uplink0=1X", "leaf1 port 5, to spine0, runs at 100 Gb/s on 1X"),
        ("switch-unreachable@leaf3", "n[5-8]:rail1 was seen on no switch"),
    ],
)
def test_init_says_what_looks_irregular(init, fault, words):
    assert words in " ".join(init(FAT_TREE % "" + LAYERS["infiniband"], fault)[2])


def test_init_says_when_the_switches_could_not_be_read(init):
    _, seen, said = init(FAT_TREE % "" + LAYERS["infiniband"], *(f"no-sudo@n{n}" for n in range(1, 9)))
    assert seen.switching is None
    assert said[0].startswith("Not all switches were read: sudo was refused on n1")


DUMP = CORPUS and CORPUS / "switches/ibnetdiscover/ndr-two-tier-dgx.txt"
needs_corpus = pytest.mark.skipif(not CORPUS, reason="RAILCHECK_CORPUS is not set")


@needs_corpus
def test_a_real_dump_of_forty_switches_drafts_a_valid_inventory(railcheck, tmp_path):
    text = railcheck("init", "--ibnetdiscover", DUMP, "--json").json["inventory"]
    assert railcheck("plan").exit_status == 0
    topology = load_fabric(tmp_path / "fabric.yaml", CATALOG).topology
    stated = [link for link in topology.uplinks() if link.ends[0].label]
    assert (len(topology.nodes), len({end.device for link in stated for end in link.ends})) == (119, 40)
    between_switches = sum(
        '"S-' in line and "(" not in line for line in DUMP.read_text().splitlines() if line[:1] == "["
    )
    assert 2 * len(stated) == between_switches
    assert [(end.device, end.label) for end in stated[0].ends] == [("leaf01", "35"), ("spine02", "32")]
    assert "node029:rail2 is on leaf12, where like nodes have it on leaf14" in text
    assert "node[110-119]:rail2 was seen on no switch" in text
    assert "leaf11 has other cables than its peers: 0 of 2 to spine04, 0 of 2 to spine13" in text
    assert len(text.splitlines()) < 150


@needs_corpus
def test_hosts_choose_among_the_nodes_of_a_dump(railcheck, tmp_path):
    assert railcheck("init", "--ibnetdiscover", DUMP, "node[074-109]").exit_status == 0
    topology = load_fabric(tmp_path / "fabric.yaml", CATALOG).topology
    assert (len(topology.nodes), len(topology.leaves), len(topology.spines), topology.cores) == (36, 8, 9, ())


@needs_corpus
@pytest.mark.parametrize(
    ("edit", "hosts", "words"),
    [
        (lambda text: text[: len(text) // 2], (), "cut off"),
        (lambda text: "", (), "not the output of ibnetdiscover"),
        (
            lambda text: text.replace('"node', '"a b node').replace("ufm", "u f m").replace("ubu", "u b u"),
            (),
            "names its host",
        ),
        (str, ("gpu1",), "no adapter in it names gpu1"),
    ],
)
def test_a_dump_that_cannot_be_used_is_refused(railcheck, tmp_path, edit, hosts, words):
    (tmp_path / "dump").write_text(edit(DUMP.read_text()))
    outcome = railcheck("init", "--ibnetdiscover", "dump", *hosts)
    assert (outcome.exit_status, (tmp_path / "fabric.yaml").exists()) == (2, False)
    assert words in outcome.stderr


def test_names_that_begin_with_a_number_draft_a_valid_inventory(railcheck):
    railcheck("init", "[1-4]-gpu", "--sim", "--machine=dgx-h100", "--fault=link-down@2-gpu:rail0")
    assert '1-4: "[1-4]-gpu:rail7"' in Path("fabric.yaml").read_text()
    assert railcheck("cables", "--csv").exit_status == 0
