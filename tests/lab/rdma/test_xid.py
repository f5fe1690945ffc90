"""Xid lines in a guest's real kernel log, read through sudo and the real dmesg. nvidia-smi is a stand-in."""

import pytest

from tests.lab.rdma.command import document, eventually, findings, results

A, B = "station-a", "station-b"
STAND_IN = "/tmp/nvidia-smi-stand-in"
SCRIPT = """#!/bin/sh
[ "$*" = "-q -x" ] || exit 0
echo '<nvidia_smi_log><driver_version>580.95.05</driver_version><gpu id="00000000:9B:00.0">
<product_name>Stand-in</product_name><uuid>GPU-stand-in</uuid><gpu_recovery_action>None</gpu_recovery_action>
</gpu></nvidia_smi_log>'
"""
GATE = "/tmp/xid-gate"


@pytest.fixture
def watched(lab, railcheck):
    """Runs the check after a step that waits for a file."""
    lab.on_all(lambda node: f"cat > {STAND_IN} <<'END'\n{SCRIPT}END\nchmod 755 {STAND_IN}; touch {GATE}")
    lab.on_all(lambda node: "sysctl -q kernel.dmesg_restrict=1 && dmesg -C")
    ssh = next(line for line in lab.inventory().splitlines() if line.startswith("ssh:"))
    gpus = f"gpus: {{count: 1, gpudirect: []}}\ntools: {{paths: {{nvidia-smi: {STAND_IN}}}}}\n"
    railcheck.inventory.write_text(f"platform: generic\n{ssh}\nnodes: [{A}, {B}]\n{gpus}")
    wait = f"[sh, -c, 'touch {GATE}.waiting; until [ -e {GATE} ]; do sleep 0.1; done']"
    steps = "check: gpu-health", f"check: command, with: {{run: {wait}}}", "check: gpu-health"
    yield "run", str(railcheck.playbook(*steps))
    lab.on_all(lambda node: f"rm -f {STAND_IN} {GATE} {GATE}.waiting")


def log(lab, node, text):
    lab.sh(node, f"echo '{text}' > /dev/kmsg")


def in_mid_run(lab, railcheck, run, act, exits):
    lab.sh(B, f"rm -f {GATE} {GATE}.waiting")
    with railcheck.started(*run) as process:
        assert eventually(lambda: lab.run(B, f"test -e {GATE}.waiting").returncode == 0 or process.poll() is not None)
        act()
        lab.sh(B, f"touch {GATE}")
        return document(process, exits)


def test_an_xid_in_mid_run_is_read_and_one_from_before_the_last_run_is_history(lab, railcheck, watched):
    log(lab, A, "NVRM: Xid (PCI:0000:9b:00): 74, NVLink: fatal error detected on link 3")
    log(lab, B, "audit: none of the business of railcheck")
    assert railcheck(*watched)["findings"] == []

    def fail():
        log(lab, B, "NVRM: Xid (PCI:0000:9b:00): 119, pid=7, name=job, Timeout after 6s of waiting for RPC response")
        log(lab, A, "NVRM: Xid (PCI:0000:9b:00): 13, pid=7, name=job, Graphics Exception")

    record = in_mid_run(lab, railcheck, watched, fail, exits=1)
    assert [(finding["cause"], finding["parts"]) for finding in record["findings"]] == [("xid", [f"{B}:gpu0"])]
    assert "Xid 119 during the run" in record["findings"][0]["summary"]
    earlier = [result for result in results(record, "gpu-health") if result["metric"] == "xid since last run"]
    assert [(result["subject"], result["status"]) for result in earlier] == [(A, "pass"), (B, "pass")]
    evidence = "".join(entry["stdout"] for entry in railcheck.lines("evidence.jsonl"))
    assert "): 74, NVLink" in evidence and "audit" not in evidence
    assert railcheck(*watched)["findings"] == []


def test_a_log_that_is_cleared_in_mid_run_is_unmeasured(lab, railcheck, watched):
    log(lab, B, "the last line before the run")
    record = in_mid_run(lab, railcheck, watched, lambda: lab.sh(B, "dmesg -C"), exits=3)
    assert findings(record) == [("kernel-log-lost", [B])]
