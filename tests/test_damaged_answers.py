"""An answer that is empty, cut short, garbled or failed never hides a fault, and never breaks railcheck.

DAMAGE_ROUNDS=50 makes a wide sweep of it. `Rig.run` itself fails on an internal error.
"""

import os
import re
from collections import defaultdict
from dataclasses import replace
from functools import partial
from random import Random

import pytest

from orchestrator.checks.base import Operator
from orchestrator.checks.catalog import CATALOG
from orchestrator.probes import replay_key
from orchestrator.probes.nodes import Exchange
from orchestrator.spec.load import load_playbook
from orchestrator.transport.requests import Output
from tests.faults import handover

ROUNDS = range(int(os.environ.get("DAMAGE_ROUNDS", "1")))
RAIL = "rails: [{device: mlx5_0, subnet: 10.0.0.0/16}]\n"
LEAVES = "nodes: [a, b, c, d]\nswitches: {nodes_per_leaf: 2, uplinks: 2, uplink_speed: 400 Gb/s, spines: 1}\n"
FABRICS = {
    "stations": "platform: dgx-station-gb300\nnodes: [a, b]\n"
    "settings: {storage: {directory: /mnt/scratch, jobs: 2, per_job: 14 GB/s}, soak: {seconds: 120}}\n",
    "approved": handover.ALONE[0][3],
    "roce": f"{LEAVES}{RAIL}gpus: 1\nrouted: leaf\n",
    "infiniband": f"{LEAVES}rails: [mlx5_0]\nlink_layer: infiniband\ngpus: 1\n",
    "planes": "nodes: [a, b, c]\nspeed: 800 Gb/s\nplanes: 2\n"
    "rails: [{device: [mlx5_0, mlx5_1], subnet: 10.0.0.0/16}]\n",
    "nvl72": "platform: gb300-nvl72\nnodes: [a, b]\n",
    "slurm": f"nodes: [a, b]\n{RAIL}gpus: 1\nslurm: {{partition: batch}}\n",
}
# A fault, and the check that shows it. It runs alone, since other steps would give it a second chance to be seen.
PLANTED = [
    ("stations", "wrong-link-speed@a:rail1", "link"),
    ("stations", "mtu-host-mismatch@b:rail0", "addressing"),
    ("stations", "same-subnet-arp-flux@a:rail0", "addressing"),
    ("stations", "mtu-host-mismatch@b:rail0", "roce"),
    ("stations", "mtu-switch-blackhole@a:rail1", "jumbo-ping"),
    ("stations", "slow-path@a:rail0", "write-bw"),
    ("stations", "link-flap@a:rail0", "counters"),
    ("stations", "dirty-optic-ber@b:rail1", "counters"),
    ("stations", "dirty-optic-ber@b:rail1=repaired", "counters"),
    ("stations", "data-direct-acs@a", "topology"),
    ("stations", "acs-redirect@a", "gpudirect-bw"),
    ("stations", "gpu-busy@a", "nvbandwidth"),
    ("stations", "xid@a:gpu0=119", "gpu-health"),
    ("stations", "gpu-throttled@b:gpu0", "gpu-health"),
    ("nvl72", "row-remap-failed@b:gpu2", "gpu-health"),
    ("stations", "slow-storage@b", "storage"),
    ("approved", "firmware-skew@a", "firmware"),
    ("stations", "link-stays-down@a:rail0", "drill"),
    ("roce", "route-missing@c:rail0", "addressing"),
    ("roce", "bad-leaf-spine@leaf1:uplinks", "load"),
    ("roce", "pfc-ecn-mismatch@leaf1", "incast"),
    ("roce", "cables-swapped@a:rail0", "cabling"),
    ("infiniband", "ib-sm-or-pkey@b:rail0", "link"),
    ("infiniband", "ib-mtu-low@c:rail0", "link"),
    ("infiniband", "link-flap@c:rail0", "counters"),
    ("planes", "wrong-link-speed@b:rail0.1", "link"),
    ("nvl72", "nvlink-down@b:gpu3", "nvlink"),
    ("slurm", "slurm-node-taken@b", "write-bw"),
    ("slurm", "nccl-wrong-values@a", "nccl"),
]
HARMS = {
    "failed": lambda output, _: replace(output, stdout="", stderr="Killed\n", exit_status=137, ending="exited"),
    "empty": lambda output, _: replace(output, stdout=""),
    "cut": lambda output, chance: replace(output, stdout=output.stdout[: chance.randint(0, len(output.stdout))]),
    "garbled": lambda output, chance: replace(
        output, stdout=re.sub(r"\d+", lambda number: chance.choice([number[0], "\ufffd"]), output.stdout)
    ),
}


def any_harm(chance):
    name = chance.choice(list(HARMS))
    return lambda output: HARMS[name](output, chance)


def without(output, pattern):
    return replace(output, stdout=re.sub(pattern, "", output.stdout, flags=re.MULTILINE))


@pytest.fixture
def run(rig, monkeypatch):
    """Runs checks, none of which needs another. `choose` is given each answer's step and kind, and may give a harm."""
    honest = Exchange.answered

    def run(fabric, faults, checks, choose):
        def answered(exchange, outputs):
            outputs = list(outputs)
            for place, request in enumerate(exchange.distinct):
                if harm := choose(replay_key.current().partition("/")[0], re.sub(r"\d+", "", str(request))):
                    outputs[place] = harm(outputs[place])
                    print(f"Harmed {request}: {outputs[place]}")
            return honest(exchange, outputs)

        monkeypatch.setattr(Exchange, "answered", answered)
        steps = [f"check: {check}" for check in checks]
        return rig(*faults, inventory=FABRICS[fabric]).run(steps, operator=Operator(allows_drills=True))

    return run


@pytest.mark.parametrize("row", PLANTED, ids=" ".join)
def test_one_damaged_answer_never_hides_a_fault(run, row):
    fabric, fault, check = row
    kinds = []
    assert run(fabric, [fault], [check], lambda *kind: kinds.append(kind)).verdict != "pass"
    for seed in ROUNDS:
        chance = Random(f"{row} {seed}")
        # By kind first, so that what is asked once is hit as often as what is asked for every port.
        kind = chance.choice(sorted(set(kinds)))
        victim = chance.choice([place for place, each in enumerate(kinds) if each == kind])
        turns = iter([None] * victim + [any_harm(chance)])
        assert run(fabric, [fault], [check], lambda *_, turns=turns: next(turns, None)).verdict != "pass"


@pytest.mark.parametrize("seed", ROUNDS)
@pytest.mark.parametrize(
    ("fabric", "playbook"),
    [("stations", "handover"), *((fabric, "cluster") for fabric in ("roce", "infiniband", "planes", "nvl72", "slurm"))],
)
def test_a_damaged_answer_in_each_step_is_never_an_internal_error(run, fabric, playbook, seed):
    chance, seen, harmed = Random(f"{fabric} {seed}"), defaultdict(set), set()

    def choose(step, kind):
        if step in harmed or kind in seen[step]:
            return None
        seen[step].add(kind)
        if chance.random() > 1 / 5:
            return None
        harmed.add(step)
        return any_harm(chance)

    checks = dict.fromkeys(step.check for step in load_playbook(playbook, CATALOG).steps if step.check != "manual")
    record = run(fabric, [], checks, choose)
    assert harmed
    assert record.verdict == "pass" or record.findings


@pytest.mark.parametrize(
    ("fabric", "faults", "check", "command", "harm"),
    [
        ("stations", [], "counters", "ethtool -S", lambda output: without(output, "^.*_err.*\n")),
        ("roce", ["acs-redirect@a"], "topology", "lspci", lambda output: without(output, r"^\s*ACSCtl(?s:.*)")),
        ("nvl72", [], "nvlink", "nvidia-imex-ctl", lambda output: HARMS["failed"](output, None)),
        ("nvl72", ["nvlink-domain-broken@b=imex"], "nvlink", "imex-ctl", lambda output: replace(output, stderr="")),
        ("nvl72", [], "nvlink", "-q -x", lambda output: without(output, "^</nvidia_smi_log>")),
    ],
    ids=["late counters", "lspci cut between lines", "a killed tool", "a silent failure", "XML without its end"],
)
def test_damage_that_looks_like_an_answer_is_neither_a_pass_nor_a_failure(run, fabric, faults, check, command, harm):
    def choose(step, kind):
        return harm if command in kind and (check != "counters" or step == "begin") else None

    record = run(fabric, faults, [check], choose)
    assert (record.verdict, {finding.cause for finding in record.findings}) == ("incomplete", {"tool-failed"})


@pytest.mark.parametrize(
    ("check", "command", "harm"),
    [
        *(("counters", "mlxlink -d", harm) for harm in HARMS),
        ("counters", "command -v mlxlink", "empty"),
        ("counters", "sudo true", "failed"),
        ("soak, with: {seconds: 4}", "mlxlink -d", "cut"),
    ],
)
def test_a_ber_that_is_only_tried_is_still_unmeasured_when_its_answer_is_damaged(run, check, command, harm):
    def damaged(output):
        # Only the rates, so that the JSON stays whole.
        if harm == "garbled":
            return replace(output, stdout=re.sub(r"\dE-", "\ufffdE-", output.stdout))
        return HARMS[harm](output, Random(1))

    faults = ["dirty-optic-ber@b:rail0=repaired"]
    record = run("planes", faults, [check], lambda _, kind: damaged if command in kind else None)
    assert (record.verdict, {finding.cause for finding in record.findings}) == ("incomplete", {"tool-failed"})


def test_a_device_that_mlxlink_refuses_is_incomplete_with_its_words(run):
    refusal = Output(stderr="-E- Device is not supported\n", exit_status=1)
    record = run("planes", [], ["counters"], lambda _, kind: (lambda _: refusal) if "mlxlink -d" in kind else None)
    (finding,) = record.findings
    assert (record.verdict, "Device is not supported" in finding.summary) == ("incomplete", True)


@pytest.mark.parametrize(
    ("fabric", "check", "command", "lost"),
    [
        ("stations", "gpudirect-bw", "/proc/driver/nvidia", "(?s:.*)"),
        ("nvl72", "nvlink", "nvlink -s", "(?s:.*)"),
        ("nvl72", "nvlink", "nvlink -s", "^GPU 3(?s:.*)"),
        ("nvl72", "nvlink", "nvlink -s", r"^\s*Link.*\n"),
        ("nvl72", "gpu-health", "nvlink -e", "^GPU 3(?s:.*)"),
        ("stations", "gpu-health", "railcheck-xid", "(?s:.*)"),
        ("stations", "gpu-health", "railcheck-xid", "^end\n"),
        ("approved", "firmware", "board_id", "^.*board_id.*\n"),
        ("infiniband", "idle", "port_xmit_data", "(?s:.*)"),
        ("stations", "link", "/sys/class/infiniband", "(?s:.*)"),
        ("stations", "soak, with: {seconds: 4}", "/sys/class/infiniband", "(?s:.*)"),
        ("stations", "drill", "/sys/class/infiniband", "(?s:.*)"),
        ("planes", "roce", "/gids/", "(?s:.*)"),
    ],
)
def test_what_an_answer_leaves_out_is_not_taken_to_be_absent(run, fabric, check, command, lost):
    record = run(fabric, [], [check], lambda _, kind: partial(without, pattern=lost) if command in kind else None)
    assert record.verdict == "incomplete"


@pytest.mark.parametrize(
    ("fault", "check", "cause"),
    [("mtu-switch-blackhole@a:rail1", "jumbo-ping", "mtu-switch-blackhole"), ("ssh-on-rail@a:rail0", "drill", None)],
)
def test_an_empty_list_of_interfaces_does_not_hold_for_the_run(run, fault, check, cause):
    harms = iter([lambda output: replace(output, stdout="")] * 2)
    record = run("stations", [fault], [check], lambda _, kind: next(harms, None) if "dev_port" in kind else None)
    assert [finding.cause for finding in record.findings] == ([cause] if cause else [])
    assert "a:rail0" not in [result.subject for _, result in record.results()]
