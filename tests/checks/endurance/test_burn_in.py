"""The soak with the GPUs under load too."""

import asyncio
import subprocess

import pytest

from orchestrator.probes.gpu_burn import _SCRIPT
from orchestrator.sim.process import TOOLS
from parsers import gpu_burn
from tests.faults.small import STATIONS
from tests.verdicts.lasting import found, lasting

BURN_IN = ["check: soak, with: {seconds: 60, window_seconds: 20, burn_in: true}", "check: gpu-health"]
WITH_GPU_BURN = f"{STATIONS}tools: {{paths: {{gpu_burn: /opt/gpu-burn/gpu_burn}}}}\n"
BOTH_TOOLS = pytest.mark.parametrize("inventory", [STATIONS, WITH_GPU_BURN], ids=["dcgm", "gpu-burn"])


def findings(record):
    return [(finding.cause, *finding.parts) for finding in record.findings]


@BOTH_TOOLS
def test_gpus_and_fabric_are_loaded_together_and_sampled(rig, inventory):
    fabric = rig(inventory=inventory)
    record = fabric.run(BURN_IN)
    assert (record.verdict, record.findings) == ("pass", [])
    figures = {result.metric: result.value for result in record.steps[0].results if result.subject == "b:gpu0"}
    assert figures == {"gpu load": 100, "gpu temperature": 68, "gpu clock": 1830, "gpu errors": None}
    evidence = [entry for entry in fabric.runs.all()[-1].evidence() if entry.node == "a" and entry.duration_s > 15]
    burns = [entry for entry in evidence if "ib_write_bw" not in entry.command]
    assert len(burns) == 3 < len(evidence)
    for write in (entry for entry in evidence if entry not in burns):
        began_s = write.ended_s - write.duration_s
        assert any(burn.ended_s - burn.duration_s < began_s and write.ended_s < burn.ended_s for burn in burns)


@pytest.mark.parametrize("fault", ["gpu-throttled@a:gpu0=hot", "xid@a:gpu0=79,80s", "ecc-uncorrected@a:gpu0=80s"])
def test_a_gpu_that_fails_under_load_is_one_finding(rig, fault):
    record = rig(fault, inventory=STATIONS).run(BURN_IN)
    assert findings(record) == [(fault.partition("@")[0], "a:gpu0")]
    assert record.findings[0].summary.count("into the soak") == 1


@pytest.mark.parametrize(("decline", "verdict"), [("", "incomplete"), ("decline: [burn-in]\n", "pass")])
def test_a_node_with_no_tool_is_said_not_to_be_loaded(rig, decline, verdict):
    record = rig("tool-missing@a=dcgmi", inventory=STATIONS + decline).run(BURN_IN)
    assert (record.verdict, findings(record)) == (verdict, [] if decline else [("gpus-not-loaded", "a")])


def test_a_tool_that_says_ok_and_leaves_the_gpus_idle_proves_nothing(rig, monkeypatch):
    async def idle(process, args):
        process.say("100.0%  proc'd: 9 (9 Gflop/s)   errors: 0", "Tested 1 GPUs:", "\tGPU 0: OK")

    monkeypatch.setitem(TOOLS, "gpu_burn", idle)
    record = rig(inventory=WITH_GPU_BURN).run(BURN_IN)
    assert (record.verdict, findings(record)) == ("incomplete", [("gpus-not-loaded", "a:gpu0", "b:gpu0")])


@BOTH_TOOLS
def test_an_interrupted_burn_in_leaves_no_load(rig, inventory):
    fabric = rig(inventory=inventory)
    gpus = [gpu for host in fabric.transport._world.hosts.values() for gpu in host.compute_gpus]

    async def interrupted():
        run = asyncio.create_task(fabric.runner(BURN_IN).run())
        await asyncio.sleep(28)
        assert all(gpu.benchmarks for gpu in gpus)
        run.cancel()
        return await run

    assert fabric.wait(interrupted()).verdict == "incomplete"
    assert not any(gpu.benchmarks for gpu in gpus)


def test_a_burn_in_replays(railcheck, monkeypatch, tmp_path):
    lasting(monkeypatch, STATIONS, "gpu-throttled@b:gpu0=hot")
    steps = "".join(f"  - {{number: {number}, {step}}}\n" for number, step in enumerate(BURN_IN, 1))
    (tmp_path / "burn.yaml").write_text(f"steps:\n{steps}")
    first = railcheck("run", "burn.yaml", "--json").json
    again = railcheck("run", "--replay", first["run_id"], "--json").json
    assert found(first) == found(again) == [("gpu-throttled", ["b:gpu0"])]


@pytest.mark.parametrize("path", ["gpu_burn", "bin/gpu_burn"])
def test_a_real_shell_runs_gpu_burn_beside_its_kernel_and_keeps_its_last_progress(tmp_path, path):
    stand_in = tmp_path / "gpu_burn"
    progress = "".join(f"\\r{n}.0%%  proc'd: {n} (900 Gflop/s)   errors: 0   temps: 60 C " for n in (1, 2, 3))
    stand_in.write_text(f'#!/bin/sh\ncat compare.ptx && printf "{progress}\\nTested 1 GPUs:\\n\\tGPU 0: OK\\n"\n')
    stand_in.chmod(0o755)
    (tmp_path / "compare.ptx").touch()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/gpu_burn").symlink_to(stand_in)
    printed = subprocess.check_output(["sh", "-c", _SCRIPT, "railcheck-burn", tmp_path / path], text=True)
    assert (printed.count("proc'd"), gpu_burn.parse(printed).gpus[0].multiplications) == (1, 3)
