import pytest

from orchestrator.spec.fabric import Fabric

HEAD = "platform: generic\nrails: 1\nspeed: 400 Gb/s\nsubnet: 10.1.0.0/16\nnodes: n[1-5]\nswitches:\n  wiring:\n"
UNEVEN = """\
    a:
      1-2,5: n[1-3]:rail0
      11-12: s1:[1-2]
      9: s2:1
    b:
      swp[1-2]s0: n[4-5]:rail0
      any: [s1, "s2:swp3"]
"""
THREE_TIERS = """\
    a: {1-3: "n[1-3]:rail0", 5-8: "s[1-2]:[1-2]"}
    b: {1-2: "n[4-5]:rail0", 5-6: "s3:[1-2]"}
    s1: {9-10: "c[1-2]:1"}
    s2: {9-10: "c[1-2]:2"}
    s3: {9-10: "c[1-2]:3"}
"""


@pytest.fixture
def wired(fabric):
    """The switches begin on line 8."""
    return lambda lines: fabric(HEAD + lines)


def cables(topology):
    return [(link.part, *((end.device, end.label) for end in link.ends)) for link in topology.uplinks()]


def test_uplinks_are_counted_in_the_order_of_the_lower_switchs_ports(wired):
    assert cables(wired(UNEVEN).topology) == [
        ("a:uplink0", ("a", "9"), ("s2", "1")),
        ("a:uplink1", ("a", "11"), ("s1", "1")),
        ("a:uplink2", ("a", "12"), ("s1", "2")),
        ("b:uplink0", ("b", None), ("s1", None)),
        ("b:uplink1", ("b", None), ("s2", "swp3")),
    ]


def test_each_node_is_on_its_stated_leaf_and_port(wired):
    loaded = wired(UNEVEN)
    ends = [loaded.topology.link(port).ends[1] for port in loaded.ports]
    assert [(end.device, end.number, end.label) for end in ends] == [
        *(("a", 1, "1"), ("a", 2, "2"), ("a", 5, "5")),
        *(("b", 1, "swp1s0"), ("b", 2, "swp2s0")),
    ]
    assert [[node.name for node in group.nodes] for group in loaded.topology.leaf_groups] == [
        ["n1", "n2", "n3"],
        ["n4", "n5"],
    ]


def test_a_third_tier_joins_pods(wired):
    loaded = wired(THREE_TIERS)
    topology, (first, second, *_, last) = loaded.topology, loaded.ports
    assert topology.switches == ("a", "b", "s1", "s2", "s3", "c1", "c2")
    assert cables(topology)[-1] == ("s3:uplink1", ("s3", "10"), ("c2", "3"))
    assert [pod.spines for pod in topology.route(first, last).pods] == [("s1", "s2"), ("s3",)]
    assert min(topology.bottlenecks(*topology.leaves).values()) == 800
    losses = {name: topology.failure_domain(name).loss(topology, first, last) for name in ("s1", "s3", "c1")}
    assert losses == {"s1": 0.5, "s3": 1, "c1": 0.5}
    assert not topology.failure_domain("c1").narrows(topology, first, second)


@pytest.mark.parametrize(
    "switches", ["  wiring:\n" + THREE_TIERS, "  {nodes_per_leaf: 3, uplinks: 4, spines: 2}"], ids=["stated", "counted"]
)
def test_cables_keep_their_ports_when_other_nodes_are_left_out(fabric, switches):
    whole = fabric(HEAD.removesuffix("  wiring:\n") + switches)
    every, left = ({link.part: link.ends for link in f.topology.uplinks()} for f in (whole, whole.keeping({"n5"})))
    assert 0 < len(left) < len(every)
    assert left.items() <= every.items()


def test_a_far_port_may_be_any(wired):
    assert cables(wired(UNEVEN.replace("[s1,", '["s1:Any",')).topology) == cables(wired(UNEVEN).topology)


def test_leaves_from_topology_conf_are_not_dropped(wired, write, refused):
    write("SwitchName=x Nodes=n[1-5]\n", "topology.conf")
    refused(wired, UNEVEN + "topology_conf: topology.conf\n", (7, "both `topology_conf` and `wiring`"))


def test_too_many_cables_are_one_problem(wired, refused):
    lines = "".join(f'    s{n}: {{1-4096: "c{n}:[1-4096]"}}\n' for n in range(200))
    refused(wired, UNEVEN + lines, (7, "more than 500,000 cables"))


def test_a_stored_design_has_the_same_cables(wired):
    loaded = wired(UNEVEN)
    assert cables(Fabric.model_validate_json(loaded.model_dump_json()).topology) == cables(loaded.topology)


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("1-2,5", "1-2", 9, "the number of ports in '1-2' is 2, and that of their far ends is 3"),
        ("n[1-3]:rail0", "n[1-2,9]:rail0", 9, "unknown node 'n9'"),
        ("n[1-3]:rail0", "n[1-3]:rail1", 9, "Write one of: n1:rail0"),
        ("n[4-5]", "n[3,5]", 13, "n3:rail0 has two cables, the first on line 9"),
        ("9: s2:1", "9: S1:01", 11, "s1 port 1 has two cables"),
        ("9: s2:1", "5: s2:1", 11, "a port 5 has two cables"),
        ("9: s2:1", "9: s2:$(id)", 11, "cannot be a switch's port"),
        ("9: s2:1", "9: b:7", 7, "a lists a cable to b, which is not in the tier above it"),
        ("1-2,5: n[1-3]", "1-2: n[1-2]", 7, "no switch has n3:rail0"),
        ('      any: [s1, "s2:swp3"]\n', "", 7, "a and b both have rail0, and no spine or core joins them"),
        ("      9: s2:1\n", "", 7, 'accept it with `oversubscription: "1.5:1"`'),
        ("    b:\n", "    s9: {1: c1}\n    b:\n", 7, "s9 lists cables, and is neither a leaf"),
        ("    b:\n", "    c: {}\n    b:\n", 12, "'c' has no cables"),
        ("    a:\n", "    n1:\n      7: s1\n    a:\n", 9, "n1 is a node"),
        ('"s2:swp3"]\n', '"s2:swp3"]\n  spines: 2\n', 7, "there are both `wiring` and `spines`"),
    ],
)
def test_wiring_that_cannot_be_is_refused(wired, refused, old, new, line, words):
    refused(wired, UNEVEN.replace(old, new), (line, words))
