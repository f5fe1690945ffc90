"""DCGM's diagnostic: what each of its answers comes to, and how it is run."""

import json

import pytest

from orchestrator.checks.gpus.diag import judge_outcomes
from orchestrator.sim.tools.dcgmi import HostEngine
from orchestrator.transport.requests import Command
from parsers import dcgm
from parsers.dcgm import Complaint, Outcome
from tests.parsers.logs import CORPUS, SAMPLES
from tests.test_machines import MACHINES, short_inventory

DIAG = ["check: gpu-diag"]
SERVERS = "platform: hgx-h100\nnodes: [a, b]\n"
CAPTURES = {
    "gb10-level1.json": ("pass", ["pass", "warn"]),
    "gb10-level2-plugins-allowed.json": ("pass", ["pass", "warn"]),
    "gb10-level2-partial-skip.json": ("incomplete", ["error", "warn"]),
    "gb10-level2-plugins-gated.json": ("incomplete", ["error", "warn"]),
    # It fails for persistence mode alone.
    "older-shape-fail.json": ("pass", ["pass", "warn"]),
}


def found(record):
    return [(finding.cause, finding.status, " ".join(finding.parts)) for finding in record.findings]


@pytest.mark.skipif(not CORPUS, reason="RAILCHECK_CORPUS is not set")
@pytest.mark.parametrize("name", CAPTURES)
def test_a_capture_gets_its_judgement(railcheck, name):
    folder = CORPUS / "gpu-health/dcgmi-diag"
    assert {path.name for path in folder.iterdir()} == CAPTURES.keys()
    read = railcheck("parse", "dcgmi-diag", folder / name, "--json").json
    assert (read["verdict"], [result["status"] for result in read["results"]]) == CAPTURES[name]


def test_the_older_shape_names_its_gpu_and_gives_the_figure(railcheck):
    outcome = railcheck("parse", "dcgmi-diag", SAMPLES / "dcgmi-diag/dcgm-3-one-bad-gpu.txt", "--json")
    assert [(r["subject"], r["status"]) for r in outcome.json["results"]] == [("gpu0", "pass"), ("gpu1", "fail")]
    assert (outcome.exit_status, [o["gflops"] for o in outcome.json["outcomes"] if o["gflops"]]) == (1, [801.25])


def said(test, status, *numbers, gpu=0, info=()):
    return Outcome(test, gpu, status, None, (Complaint("words", *numbers),) if numbers else (), info)


NO_ECC = ("ECC Memory is not turned on or is unsupported. Skipping test.",)


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        (said("memory", "pass"), [("pass", None)]),
        (said("memory", "fail", 58, 10, 2), [("fail", "gpu-diag-failed")]),
        (said("memory", "pass", 58, 10, 2), [("fail", "gpu-diag-failed")]),
        (said("memory", "pass", 56, 8, 4), [("error", "gpu-diag-skipped")]),
        (said("memory", "pass", 5, 10, 1), [("pass", None), ("warn", "gpu-diag-warning")]),
        (said("memory", "skip"), [("error", "gpu-diag-skipped")]),
        (said("memory", "skip", info=NO_ECC), [("pass", None), ("skipped", None)]),
        (said("memory", "fail"), [("error", "gpu-diag-skipped")]),
        (said("memory", "splendid"), [("error", "gpu-diag-skipped")]),
        (said("memory", "fail", 999, None, None), [("error", "gpu-diag-skipped")]),
        (said("diagnostic", "fail", 101, 5, 4), [("fail", "xid")]),
        (said("diagnostic", "fail", 43, 15, 1), [("fail", "gpu-throttled")]),
        (said("targeted_power", "skip", 72, 14, 5), [("error", "gpu-diag-skipped")]),
        (said("targeted_power", "skip"), [("pass", None), ("skipped", None)]),
        (said("targeted_stress", "skip", 47, 8, 5), [("error", "gpu-diag-skipped")]),
        (said("nccl_tests", "skip"), [("pass", None)]),
        (said("nvbandwidth", "fail", 44, 16, 4), [("pass", None), ("warn", "gpu-diag-warning")]),
    ],
)
def test_an_outcome_gets_its_judgement(outcome, expected):
    results = judge_outcomes("a:gpu0", [said("software", "pass"), outcome])
    assert [(result.status, result.problem and result.problem.cause) for result in results] == expected


def test_a_test_of_the_level_that_is_not_listed_is_no_pass():
    (result,) = judge_outcomes("a:gpu0", [said("software", "pass")], ["memory"])
    assert (result.status, "no result of memory" in result.reason) == ("error", True)


def test_a_fault_in_the_summary_alone_is_the_nodes():
    warning = {"warning": "SXid", "error_id": 109, "error_category": 5, "error_severity": 2}
    test = {"name": "pcie", "results": [{"entity_id": 0, "status": "Pass"}]}
    test["test_summary"] = {"status": "Fail", "warnings": [warning]}
    log = dcgm.parse(json.dumps({"DCGM Diagnostic": {"test_categories": [{"tests": [test]}]}}))
    (result,) = judge_outcomes("a:gpu0", log.outcomes)
    assert (result.status, result.problem.parts) == ("fail", ("a",))


@pytest.mark.parametrize("machine", MACHINES)
def test_healthy_machines_pass(rig, machine):
    record = rig(inventory=short_inventory(machine), machine=machine, noise=0.01).run(DIAG)
    warnings = [("gpu-diag-warning", "warn", "a:gpu0 b:gpu0")] if machine == "dgx-spark" else []
    assert (record.verdict, found(record)) == ("pass", warnings)
    unlisted = machine in ("dgx-spark", "dgx-station", "geforce-box")
    assert any(result.untested for _, result in record.results()) == unlisted


@pytest.mark.parametrize("seed", range(3))
def test_a_straggler_is_named_by_its_own_number_after_repeats(rig, seed):
    fabric = rig("gpu-slow@b:gpu2=7%", inventory=SERVERS, noise=0.01, seed=seed)
    host = fabric.transport._world.hosts["b"]
    host.state(HostEngine).gpus = host.gpus[::-1]
    record = fabric.run(DIAG)
    assert found(record) == [("gpu-slow", "fail", "b:gpu2")]
    assert all(len(result.attempts) >= 3 for _, result in record.results() if result.status == "fail")


def test_all_nodes_run_at_once(rig):
    two, four = (rig(inventory=SERVERS.replace("b]", more)).run(DIAG).duration_s for more in ("b]", "b, c, d]"))
    assert four == pytest.approx(two, abs=1)


@pytest.mark.parametrize("limit", ["deadline", "run"])
def test_what_is_cut_off_is_stopped_in_the_host_engine(rig, tmp_path, limit):
    fabric = rig()
    (tmp_path / "short.yaml").write_text("time_limit: 1 min\nsteps: [{number: 1, check: gpu-diag}]\n")
    record = fabric.run(str(tmp_path / "short.yaml") if limit == "run" else ["check: gpu-diag, with: {timeout_s: 60}"])
    assert (record.verdict, record.findings[0].cause) == (
        "incomplete",
        "time-limit" if limit == "run" else "tool-hangs",
    )
    assert not any(host.state(HostEngine).diagnosing for host in fabric.transport._world.hosts.values())


def test_another_users_diagnostic_is_left_running(rig):
    fabric = rig(inventory=SERVERS)
    engine = fabric.transport._world.hosts["a"].state(HostEngine)
    engine.diagnosing = True
    assert (found(fabric.run(DIAG)), engine.diagnosing) == ([("tool-failed", "error", "a")], True)


def test_a_busy_node_is_left_alone(rig):
    record = rig("gpu-busy@a", inventory=SERVERS).run(DIAG)
    assert record.verdict == "incomplete"
    assert {result.subject[0] for _, result in record.results() if result.value} == {"b"}


@pytest.mark.parametrize("fault", ["tool-missing@a=dcgmi", "dcgm-stopped@a"])
def test_a_node_without_dcgm_is_incomplete_unless_that_is_declined(rig, fault):
    steps = ["check: preflight", "check: gpu-diag, needs: [1]"]
    record = rig(fault, inventory=SERVERS).run(steps)
    assert (record.verdict, ["nvidia-dcgm" in finding.next for finding in record.findings]) == ("incomplete", [True])
    assert rig(fault, inventory=f"{SERVERS}decline: [dcgm]\n").run(steps).verdict == "pass"


def test_a_display_card_is_refused_beside_the_others(rig):
    fabric = rig()
    (output,) = fabric.wait(fabric.transport.run("station-a", [Command(("dcgmi", "diag", "-j"))]))
    assert "homogeneous" in dcgm.parse(output.stdout).error


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("row-remap-failed@b:gpu2", "row-remap-failed"),
        ("ecc-uncorrected@b:gpu2", "gpu-needs-reset"),
        ("gpu-throttled@b:gpu2=hot", "gpu-throttled"),
        ("xid@b:gpu2=119,300s", "xid"),
    ],
)
def test_dcgm_by_itself_sees_a_sick_gpu(rig, fault, cause):
    assert found(rig(fault, inventory=SERVERS).run(DIAG)) == [(cause, "fail", "b:gpu2")]
