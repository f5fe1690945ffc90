"""railcheck on a routed leaf-spine of namespaces. The switches' NVUE is a stand-in, and the nodes have no RDMA."""

from pathlib import Path

import pytest

from orchestrator.checks.catalog import CATALOG
from orchestrator.spec.load import load_fabric
from tests.lab.leaf_spine.fabric import UPLINKS, LeafSpine
from tests.lab.namespaces import PROGRAMS, Network, wait_until
from tests.lab.prerequisites import require

INVENTORY = """platform: generic
nodes: n[1-4]
rails: [{{device: mlx5_0, subnet: 10.9.0.0/16}}]
routed: link
speed: 10 Gb/s
ssh: {{config: {config}, transport: {transport}}}
switches:
  os: cumulus
{design}"""
COUNTED = """  nodes_per_leaf: 2
  uplinks: 2
  spines: 2
  leaf_names: [leaf-a, leaf-b]
  spine_names: [spine-a, spine-b]
"""
STATED = """  wiring:
    leaf-a: {"swp[1-2]": "n[1-2]:rail0", swp51: "spine-a:swp1", swp52: "spine-b:swp1"}
    leaf-b: {"swp[1-2]": "n[3-4]:rail0", swp51: "spine-a:swp2", swp52: "spine-b:swp2"}
"""
STEPS = "steps: [{number: 1, check: cabling}, {number: 2, check: jumbo-ping}, {number: 3, check: switch}]\n"


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    require(programs=(*PROGRAMS, "ethtool", "lldpd", "ping", "vtysh", "/usr/bin/python3"), root=True)
    with Network(tmp_path_factory.mktemp("leaf-spine")) as network:
        yield network


@pytest.fixture(scope="module")
def built(network):
    return LeafSpine(network)


@pytest.fixture
def lab(built, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    built.recable(UPLINKS)
    return built


@pytest.fixture
def run(railcheck, network, lab):
    def running(design=COUNTED, *options, transport="asyncssh"):
        if design:
            Path("fabric.yaml").write_text(
                INVENTORY.format(config=network.ssh_config, transport=transport, design=design)
            )
        Path("steps.yaml").write_text(STEPS)
        record = railcheck("run", "steps.yaml", "--json", *options).json
        return record, [(each["cause"], each["parts"], each["summary"]) for each in record["findings"]]

    return running


@pytest.mark.parametrize("transport", ["asyncssh", "fabric", "openssh"])
def test_the_healthy_fabric_passes(run, transport):
    record, findings = run(transport=transport)
    assert (record["verdict"], findings) == ("pass", [])


@pytest.mark.parametrize("design", [COUNTED, STATED], ids=["counted", "stated"])
def test_a_downed_uplink_is_named_by_both_ends_and_so_it_is_in_a_replay(run, lab, design):
    lab.hosts["spine-b"].sh("ip link set swp2 down")
    assert wait_until(lambda: "swp52" not in lab.hosts["leaf-b"].sh("ip route show 10.9.1.0/31"))
    record, findings = run(design)
    [(cause, parts, summary)] = findings
    assert (record["verdict"], cause, parts, record["drain"]) == ("fail", "link-down", ["leaf-b:uplink1"], [])
    assert [word for word in ("leaf-b", "swp52", "spine-b", "swp2") if word not in summary] == []
    assert run(design, "--replay", record["run_id"])[1] == findings


@pytest.mark.parametrize(
    ("design", "one", "other", "parts"),
    [
        (COUNTED, ("leaf-a", "swp51"), ("leaf-b", "swp52"), ["leaf-a:uplink0", "leaf-b:uplink1"]),
        (STATED, ("leaf-a", "swp51"), ("leaf-b", "swp52"), ["leaf-a:uplink0", "leaf-b:uplink1"]),
        (STATED, ("leaf-a", "swp51"), ("leaf-a", "swp52"), ["leaf-a:uplink0", "leaf-a:uplink1"]),
    ],
    ids=["counted", "stated", "of one leaf"],
)
def test_a_swapped_pair_of_uplinks_is_named_by_all_four_ends(run, lab, design, one, other, parts):
    """lldpd still lists the former neighbours too."""
    lab.recable(UPLINKS | {one: UPLINKS[other], other: UPLINKS[one]})
    record, findings = run(design)
    [(cause, named, summary)] = findings
    assert (record["verdict"], cause, named, record["drain"]) == ("fail", "cables-swapped", parts, [])
    assert [word for word in (*one, *other, *UPLINKS[one], *UPLINKS[other]) if word not in summary] == []


def test_init_drafts_the_switches_from_lldp(railcheck, network, run):
    railcheck("init", "n[1-4]", "--switch-os", "cumulus", "--ssh-config", network.ssh_config)
    topology = load_fabric(Path("fabric.yaml"), CATALOG).topology
    cables = [tuple(end.device for end in link.ends) for link in topology.uplinks()]
    assert cables == [(leaf, spine) for (leaf, _), (spine, _) in UPLINKS.items()]
    record, findings = run(None)
    assert (record["verdict"], findings) == ("pass", [])
