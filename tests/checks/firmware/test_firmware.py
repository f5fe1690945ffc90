from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from orchestrator.checks.firmware.matrix import load_matrix
from orchestrator.cli import reference
from orchestrator.record.versions import ITEMS
from orchestrator.spec.problems import SpecError
from tests.faults.small import FOUR_WITH_GPUS

STEPS = ["check: access", "check: firmware, needs: [1], with: {matrix: matrix.yaml}"]


@pytest.fixture
def judged(rig, tmp_path):
    def run(matrix, *faults, inventory=FOUR_WITH_GPUS):
        (tmp_path / "matrix.yaml").write_text(matrix)
        record = rig(*faults, inventory=inventory).run(STEPS)
        return record.verdict, [(finding.cause, " ".join(finding.parts)) for finding in record.findings]

    return run


@pytest.mark.parametrize(
    ("matrix", "faults", "verdict", "findings"),
    [
        ("nic_firmware: 28.43.*", "firmware-skew@b", "fail", [("firmware-skew", "b")]),
        ("nic_firmware: 28.39 to 28.43", "firmware-skew@b", "pass", []),
        ("gpu_driver: 570.86.15", "", "fail", [("firmware-skew", "a b c d")]),
        (
            "nic_firmware: {MT_0000000838: '*'}\nnic_psid: '*'",
            "firmware-skew@c:rail1=nic_psid",
            "fail",
            [("firmware-skew", "c:rail1")],
        ),
        ("cable_part: SIM-CABLE-01", "firmware-skew@c:rail1=cable_part", "fail", [("firmware-skew", "c:rail1")]),
        ("switch_software: '>=5.14'", "firmware-skew@switch1", "fail", [("firmware-skew", "switch1")]),
        ("switch_software: '>=5.14'", "lldp-silent@b", "pass", []),
        ("nccl: '>=2.28'", "firmware-skew@d=kernel", "pass", [("version-differs", "d")]),
        ("nccl: '>=2.28'", "tool-missing@d=all_reduce_perf", "incomplete", [("tool-missing", "d")]),
        ("cable_firmware: 46.140.3", "no-sudo@a", "incomplete", [("no-sudo", "a")]),
        ("cable_firmware: 46.140.3", "tool-missing@a=mlxlink", "pass", []),
    ],
)
def test_against_a_matrix(judged, matrix, faults, verdict, findings):
    assert judged(matrix, *faults.split()) == (verdict, findings)


def test_a_switch_version_that_is_asked_for_and_not_seen_is_no_pass(judged):
    inventory = "platform: hgx-h100\nnodes: [a, b, c]\nlink_layer: infiniband\n"
    assert judged("cable_part: SIM-*", inventory=inventory) == ("pass", [])
    verdict, [(cause, _)] = judged("switch_software: 3.12.*", inventory=inventory)
    assert (verdict, cause) == ("incomplete", "version-not-seen")


def test_a_bad_matrix_gives_every_problem_with_its_line(tmp_path):
    path = tmp_path / "matrix.yaml"
    path.write_text("kernal: 6.8\nnic_firmware:\n  MT_1: 28.40\n  MT_2: 28.39 - 28.43\nnccl: []\ngpu_driver: {a: b}\n")
    with pytest.raises(SpecError) as caught:
        load_matrix(path)
    assert [problem.line for problem in caught.value.problems] == [1, 4, 5, 6]
    assert "'kernel'" in caught.value.problems[0].remedy


def test_a_version_stays_text_and_an_empty_matrix_is_refused(tmp_path):
    path = tmp_path / "matrix.yaml"
    path.write_text("nic_firmware: 28.40\n")
    assert [rule.text for _, rule in load_matrix(path).nic_firmware] == ["28.40"]
    path.write_text("format: 1\n")
    with pytest.raises(SpecError, match="approves nothing"):
        load_matrix(path)


def test_a_matrix_from_a_good_run_passes_it_and_fails_a_change(railcheck):
    Path("fabric.yaml").write_text(FOUR_WITH_GPUS)
    Path("versions.yaml").write_text("steps: [{number: 1, check: firmware}]\n")
    run = ("run", "versions.yaml", "--sim")
    assert railcheck(*run, "--fault", "firmware-skew@b").exit_status == 0
    assert railcheck("matrix", "latest", "--json").json["error"]["code"] == "unfit-run"
    assert "28.39.1002" in railcheck("matrix", "latest", "--as-found").stdout
    railcheck(*run)
    assert railcheck("matrix", "latest", "-o", "matrix.yaml").exit_status == 0
    assert railcheck("matrix", "latest", "-o", "matrix.yaml", "--json").json["error"]["code"] == "file-exists"
    written = yaml.safe_load(Path("matrix.yaml").read_text())
    assert list(written) == [item.key for item in ITEMS]
    Draft202012Validator(reference.published("matrix")).validate(written)
    Path("fabric.yaml").write_text(FOUR_WITH_GPUS + "settings: {firmware: {matrix: matrix.yaml}}\n")
    assert railcheck(*run).exit_status == 0
    assert railcheck(*run, "--fault", "firmware-skew@b=nccl").exit_status == 1
    Path("matrix.yaml").write_text("nccl: 2.28.x\n")
    assert railcheck(*run, "--json").json["error"]["problems"][0]["line"] == 1
