from contextlib import suppress
from functools import cache

import pytest

from orchestrator.checks.catalog import CATALOG
from orchestrator.sim import KINDS, FaultError, parse_fault
from orchestrator.spec.fabric import Gpus
from orchestrator.spec.load import example, load_fabric
from orchestrator.spec.shipped import shipped

DEMO = {"nodes": ("station-a", "station-b"), "station": True}


@cache
def _example(name):
    return load_fabric(example(name), CATALOG)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.id)
def test_every_example_suits_a_shipped_inventory(kind):
    for name in sorted(shipped("example"), key=lambda name: name != "two-stations"):
        with suppress(FaultError):
            fault = parse_fault(kind.example, _example(name))
            assert (fault.kind, str(fault)) == (kind.id, kind.example)
            return
    pytest.fail(f"no example inventory can have {kind.example}")


@pytest.mark.parametrize(
    ("text", "design", "complaint"),
    [
        ("link-dwn@a", {}, "did you mean link-down"),
        ("link-down", {}, "say where"),
        ("link-down@station-c", DEMO, "did you mean station-"),
        ("link-down@a:rail2", {}, "its parts are: rail0, rail1"),
        ("link-down@a=1", {}, "takes no value"),
        ("link-down@switch0", {}, "cabled directly"),
        ("link-down@switch0:uplinks", {"nodes": "abc"}, "no uplinks"),
        ("link-down@a", {"rails": 0}, "no rails"),
        ("node-unreachable@a:rail0", {}, "takes NODE"),
        ("rails-crossed@a", {"rails": 1}, "two rails"),
        ("wrong-link-speed@a=400G", {}, "below 400"),
        ("slow-path@a=nan", {}, "must be a number"),
        ("slow-path@a=", {}, "after the ="),
        ("mtu-host-mismatch@a", {"mtu": 1500}, "only 1500"),
        ("tool-missing@a=emacs", {}, "no 'emacs'"),
        ("gpu-busy@a", {}, "no GPUs"),
        ("data-direct-acs@a", {"gpus": Gpus(count=1)}, "no Data Direct"),
        ("one-rail-only@a", {"station": True}, "takes NODE:railN"),
    ],
)
def test_refusals_say_why(fabric, text, design, complaint):
    with pytest.raises(FaultError, match=complaint):
        parse_fault(text, fabric(**design))


@pytest.mark.parametrize(("part", "down"), [("a", {"a0", "a1"}), ("switch1", {"a1", "b1", "c1"})])
def test_a_node_or_a_switch_stands_for_all_its_ports(bench, part, down):
    lab = bench(f"link-down@{part}", nodes="abc")
    state = "/sys/class/infiniband/mlx5_{}/ports/1/state"
    assert {f"{n}{rail}" for n in "abc" for rail in (0, 1) if "DOWN" in lab.file(n, state.format(rail))} == down
