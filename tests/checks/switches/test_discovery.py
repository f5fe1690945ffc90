"""InfiniBand subnets that the inventory describes in part, or not at all."""

import pytest

from orchestrator.checks.catalog import CATALOG
from orchestrator.checks.switches import discovery, matching
from orchestrator.sim.network import SwitchIdentity
from orchestrator.spec.load import load_fabric
from parsers import subnet
from tests.checks.switches.test_switch_runs import PODS, found
from tests.faults.uplinks import RAIL
from tests.parsers.logs import CORPUS

NODES = f"{RAIL}link_layer: infiniband\nnodes: n[1-8]\n"
TWO_RAILS, TWO_PLANES = NODES.replace("rails: 1", "rails: 2"), f"{NODES}planes: 2\n"
STEPS = ["check: link", "check: switch"]


def tree(nodes_per_leaf=4, uplinks=4, spines=2, more=""):
    return f"switches: {{nodes_per_leaf: {nodes_per_leaf}, uplinks: {uplinks}, spines: {spines}{more}}}\n"


TREE, SHORT_PODS = NODES + tree(), NODES + tree(2, 2, 2)
RAILS_APART = """switches:
  wiring:
    l0: {1-4: "n[1-4]:rail0", 5-6: "s0:[1-2]", 7-8: "s1:[1-2]"}
    l1: {1-4: "n[5-8]:rail0", 5-6: "s0:[3-4]", 7-8: "s1:[3-4]"}
    l2: {1-4: "n[1-4]:rail1", 5-6: "s2:[1-2]", 7-8: "s3:[1-2]"}
    l3: {1-4: "n[5-8]:rail1", 5-6: "s2:[3-4]", 7-8: "s3:[3-4]"}
"""


@pytest.fixture
def site(rig, tmp_path):
    def build(true, stated, *faults, renamed=True):
        fabric = rig(*faults, inventory=true)
        for name, switch in fabric.transport._world.switches.items() if renamed else ():
            switch.state(SwitchIdentity).name = f"ib-{name}"
        (tmp_path / "stated.yaml").write_text(stated)
        fabric.fabric = load_fabric(tmp_path / "stated.yaml", CATALOG)
        return fabric

    return build


@pytest.mark.parametrize(
    ("true", "stated", "switches", "cables", "described"),
    [
        (TREE, TREE, 4, 8, True),
        (TREE, NODES, 4, 8, False),
        (PODS, NODES, 10, 16, False),
        (PODS, SHORT_PODS, 10, 16, False),
        (NODES + tree(spines=4), TREE, 6, 8, False),
        (TWO_RAILS + "switches: {rails_per_leaf: 2}\n", TWO_RAILS, 2, 0, True),
        (TWO_RAILS + RAILS_APART, TWO_RAILS + tree(), 8, 16, False),
    ],
    ids=[
        "other names",
        "no switches",
        "three tiers unstated",
        "three tiers as two",
        "more spines",
        "one switch",
        "apart",
    ],
)
def test_a_healthy_subnet_passes_with_every_cable_judged(site, true, stated, switches, cables, described):
    fabric = site(true, stated)
    record = fabric.run(STEPS)
    assert (record.verdict, record.findings) == ("pass", [])
    assert sorted(len(cable.ends) for cable in record.cables) == [1] * len(fabric.fabric.ports) + [2] * cables
    assert [switch.read for switch in record.switches] == [True] * switches
    assert any("does not describe" in line for line in record.untested) != described


def test_a_name_that_the_inventory_does_not_state_decides_nothing(site):
    true = TWO_PLANES + tree(more=", spine_names: [spine0, spine2, spine1, spine3]")
    assert found(site(true, TWO_PLANES + tree(), renamed=False).run(STEPS)) == []


@pytest.mark.parametrize(
    ("true", "stated", "fault", "words"),
    [
        (TREE, NODES, "dirty-optic-ber@leaf1:uplink1", "ib-leaf1 port 6 to ib-spine1 port 3"),
        (PODS, SHORT_PODS, "wrong-link-speed@s3:uplink1=1X", "ib-s3 port 10 to ib-c2 port 3, runs at 100 Gb/s on 1X"),
        (PODS, SHORT_PODS, "link-down@c:uplink1", "ib-c port 6 to ib-s4"),
        (TREE, TREE, "switch-down@spine0", "none of its 4 cables has a link"),
        (TREE, TREE, "cables-swapped@leaf0:uplink0=leaf1:uplink1", "in each other's place"),
        (SHORT_PODS.replace("1-8", "1-4"), SHORT_PODS.replace("1-8", "1-4"), "link-down@leaf1:uplink1", "ib-spine1"),
    ],
    ids=["no switches", "to a core", "in a pod", "a dead spine", "a swap", "a spine with one cable left"],
)
def test_its_bad_cable_is_the_one_finding(site, true, stated, fault, words):
    record = site(true, stated, fault).run(STEPS)
    (finding,) = record.findings
    assert (record.verdict, finding.cause, record.drain) == ("fail", fault.partition("@")[0], [])
    assert words in finding.summary


@pytest.mark.parametrize(("true", "stated"), [(TREE, NODES), (PODS, SHORT_PODS)], ids=["no switches", "three tiers"])
def test_the_whole_playbook_passes_on_it_and_has_a_report(site, railcheck, true, stated):
    assert found(site(true, stated).run("cluster")) == []
    assert railcheck("report", "latest", "-o", "report.html").exit_status == 0


@pytest.mark.parametrize(("more", "busy"), [("", "gpu-busy"), ("slurm: {partition: gpu}\n", "slurm-node-taken")])
def test_a_leaf_whose_nodes_are_all_busy_does_not_spoil_the_night(site, more, busy):
    inventory = f"name: lab\n{TREE}gpus: 1\n{more}"
    assert site(inventory, inventory).run("nightly").verdict == "pass"
    record = site(inventory, inventory, *(f"{busy}@n{n}" for n in range(5, 9))).run("nightly")
    assert (record.verdict, record.findings) == ("pass", [])


@pytest.mark.skipif(not CORPUS, reason="RAILCHECK_CORPUS is not set")
def test_a_real_subnet_with_no_design_has_all_its_uplinks_judged(tmp_path):
    sockets = subnet.parse_links((CORPUS / "switches/ibnetdiscover/ndr-two-tier-dgx.txt").read_text()).sockets
    switches = subnet.switches(sockets, {})
    leaves = [switch for switch in switches if switch.name.startswith("leaf")]
    hosts = [next(far.id for port in leaf.ports if not (far := port.neighbor).is_switch) for leaf in leaves]
    (tmp_path / "fabric.yaml").write_text(NODES.replace("1-8", f"1-{len(hosts)}"))
    fabric = load_fabric(tmp_path / "fabric.yaml", CATALOG)
    seen = discovery.identify(fabric, switches, dict(zip(hosts, fabric.ports, strict=True)))
    assert {(seen.switches[name].name[:-2], tier) for name, tier in seen.tiers.items()} == {("leaf", 0), ("spine", 1)}
    uplinks = sum(port.neighbor.is_switch for leaf in leaves for port in leaf.ports)
    assert (len(seen.tiers), len(matching.cables(fabric, seen, ()))) == (40, uplinks)
