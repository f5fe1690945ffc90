"""NCCL left to choose its own algorithm."""

import pytest

from orchestrator.checks.nccl.choice import in_words
from parsers import nccl_debug
from tests.rig import STATIONS
from tests.test_machines import MACHINES, short_inventory

AUTO = "check: nccl, with: {collectives: [all_reduce], scopes: [all], algorithm: auto, max_mib: 16384}"
H100 = "platform: hgx-h100\nnodes: n[1-4]\n"


@pytest.mark.parametrize(
    ("platform", "nodes", "public", "chosen"),
    [
        # NVIDIA/nccl-tests issue 309
        ("hgx-h100", 1, 480, "NVLS (NVLink SHARP)"),
        ("hgx-h100", 2, 470, "NVLS_TREE (NVLink SHARP and a tree), over the rails"),
        ("hgx-h100", 4, 366, "RING (a ring), over the rails"),
        # oracle-quickstart/oci-gpu-quickstarts
        ("gb300-nvl72", 16, 930, "NVLS (NVLink SHARP), over NVLink between nodes"),
        ("gb300-nvl72", 36, 738, "NVLS_TREE (NVLink SHARP and a tree), over NVLink between nodes and the rails"),
    ],
)
def test_a_public_figure_passes_with_what_was_chosen(rig, platform, nodes, public, chosen):
    record = rig(inventory=f"platform: {platform}\nnodes: n[1-{nodes}]\n").run([AUTO])
    ((_, result),) = record.results()
    assert (record.verdict, record.findings, result.reason) == ("pass", [], f"NCCL chose {chosen}")
    assert result.value == pytest.approx(public, rel=0.04)


@pytest.mark.parametrize("machine", [name for name, (_, rails) in MACHINES.items() if rails])
def test_healthy_machines_pass(rig, machine):
    record = rig(inventory=short_inventory(machine), machine=machine).run([AUTO.replace(", max_mib: 16384", "")])
    assert (record.verdict, record.findings) == ("pass", [])


def test_a_slow_choice_warns_and_blames_no_part(rig):
    record = rig("nccl-slow@n2=60%", inventory=H100).run([AUTO])
    assert (record.verdict, [(f.cause, f.parts) for f in record.findings]) == ("pass", [("nccl-choice-slow", ())])


@pytest.mark.parametrize("kind", ["nccl-wrong-values", "nccl-socket-fallback"])
def test_a_run_that_is_not_valid_still_fails_its_node(rig, kind):
    record = rig(f"{kind}@n2", inventory=H100).run([AUTO])
    assert (record.verdict, [(f.cause, f.parts) for f in record.findings]) == ("fail", [(kind, ("n2",))])


def test_it_leaves_the_environment_that_the_ring_proved(rig):
    fabric, ring = rig(inventory=f"{H100}link_layer: infiniband\n"), "check: nccl, with: {collectives: [all_reduce]}"
    assert fabric.run([ring, AUTO]).nccl_env == fabric.run([ring]).nccl_env != {}


def test_a_ring_of_cables_leaves_no_choice(rig):
    (step,) = rig(inventory="platform: dgx-spark\nnodes: [a, b, c, d]\ntopology: ring\n").run([AUTO]).steps
    assert step.status == "skipped"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("1024 Bytes -> Algo 2 proto 2 time 61.5", "COLLNET_DIRECT (in-network SHARP)"),
        ("AllReduce: 1024 Bytes -> Algo 0 proto 2 time 61.5", "TREE (a tree)"),
        ("AllReduce: 1024 Bytes -> Algo NVLS proto SIMPLE", "NVLS (NVLink SHARP and in-network SHARP)"),
        ("AllReduce: 1024 Bytes -> Algo NEW proto SIMPLE", "NEW"),
    ],
)
def test_each_releases_line_gives_the_choice(line, words):
    ((_, algorithm),) = nccl_debug.parse(f"a:7:7 [0] NCCL INFO {line}\n").hosts["a"].algorithms
    assert in_words(algorithm, over_rails=True, over_nvlink=False) == f"NCCL chose {words}, over the rails"


def test_two_towers_that_ask_for_two_collectives_take_three_minutes(rig):
    record = rig(inventory=f"{STATIONS}settings: {{nccl: {{collectives: [all_reduce, alltoall]}}}}\n").run()
    assert (record.verdict, record.duration_s <= 180) == ("pass", True)
