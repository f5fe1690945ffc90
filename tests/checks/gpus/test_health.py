"""`gpu-health`: the judgement of real captures, of what they would say if something were wrong, and of whole runs."""

import asyncio
import json
import re
from pathlib import Path

import pytest

from orchestrator.checks.gpus import health, xid
from orchestrator.probes.answers import Obstacle
from orchestrator.probes.gpu_health import Sample
from orchestrator.record import causes
from orchestrator.record.results import fault
from orchestrator.sim.tools.dmesg import UP_S, KernelRing
from orchestrator.sim.tools.nvidia_smi import GpuHealth
from orchestrator.spec.fabric import Gpus
from parsers import kernel_log, nvidia_smi
from tests.faults.small import STATIONS
from tests.parsers.logs import CORPUS
from tests.verdicts.lasting import PAIR, found, lasting

HGX = Gpus(count=8, nvlinks=18)
H100, GB200 = "machines/nvidia-smi-query/h100.xml", "machines/nvidia-smi-query/gb200.xml"
A10G, RTX = "gpu-health/nvidia-smi-xml/a10g.xml", "gpu-health/nvidia-smi-xml/rtx-4000-sff-ada-v13.xml"
BURN = "gpu-health/gpu-burn/a100-8-gpus-ok.txt"
needs_corpus = pytest.mark.skipif(not CORPUS, reason="RAILCHECK_CORPUS is not set")
# The tool, how many GPUs or lines pass, and those that fail.
CAPTURES = {
    H100: ("nvidia-smi-xml", 8, []),
    "machines/nvidia-smi-query/b200.xml": ("nvidia-smi-xml", 8, []),
    GB200: ("nvidia-smi-xml", 4, []),
    "machines/nvidia-smi-query/gb300.xml": ("nvidia-smi-xml", 4, []),
    "gpu-health/nvidia-smi-xml/a100-sxm4-v12.xml": ("nvidia-smi-xml", 1, []),
    A10G: ("nvidia-smi-xml", 1, []),
    RTX: ("nvidia-smi-xml", 1, []),
    BURN: ("gpu-burn", 8, []),
    "gpu-health/xid/dmesg-xid-119.txt": ("kernel-log", 0, [("0000:9b:00", 119)]),
    "gpu-health/xid/lines-79-149-154.txt": (
        "kernel-log",
        0,
        [
            *(("0000:01:00", 79), ("0000:05:00", 79), ("0008:01:00", 149), ("0009:01:00", 149)),
            *(("0018:01:00", 154), ("0019:01:00", 154)),
        ],
    ),
}


@needs_corpus
def test_every_capture_has_a_row():
    folders = "gpu-health", "machines/nvidia-smi-query"
    listed = {
        f"{f}/{entry['file']}" for f in folders for entry in json.loads((CORPUS / f / "manifest.json").read_text())
    }
    assert {name for name in listed if "dcgmi-diag" not in name} == CAPTURES.keys()


@needs_corpus
@pytest.mark.parametrize("name", CAPTURES)
def test_a_capture_is_judged_rightly(railcheck, name):
    tool, passing, failing = CAPTURES[name]
    outcome = railcheck("parse", tool, CORPUS / name, "--json")
    results = outcome.json["results"]
    assert len({each["subject"] for each in results if each["status"] == "pass"}) == passing
    wrong = [each for each in results if each["status"] not in ("pass", "skipped")]
    assert [(each["subject"], int(re.search(r"Xid (\d+)", each["reason"])[1])) for each in wrong] == failing
    assert (outcome.exit_status, outcome.json["verdict"]) == ((1, "fail") if failing else (0, "pass"))


@needs_corpus
@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("GPU 3: OK", "GPU 3: FAULTY", "fail"),
        ("\tGPU 7: OK", "", "incomplete"),
        (r"d: \d+ \(", "d: -1 (", "incomplete"),
    ],
)
def test_a_burn_that_went_wrong(railcheck, old, new, verdict):
    Path("burn.log").write_text(re.sub(old, new, (CORPUS / BURN).read_text()))
    assert railcheck("parse", "gpu-burn", "burn.log", "--json").json["verdict"] == verdict


def sample(xml, log="[1.0] start", time_s=0, boot="one", nvlinks=None):
    gpus = {f"a:gpu{gpu.index}": gpu for gpu in nvidia_smi.parse_gpus(xml).gpus}
    slots = {gpu.bus_id[:-2]: part for part, gpu in gpus.items()}
    return Sample("a", boot, time_s, gpus, slots, kernel_log.parse(log), nvlinks or {})


def problems(results):
    return [(each.problem.cause, each.status, *each.problem.parts) for each in results if each.problem]


def changed(xml, tag, value):
    """In the first GPU."""
    xml, count = re.subn(rf"({tag}>)[^<]+(</)", rf"\g<1>{value}\2", xml, count=1)
    assert count
    return xml


@needs_corpus
@pytest.mark.parametrize(
    ("name", "tag", "value", "expected"),
    [
        (H100, "dram_uncorrectable", "1", ("ecc-uncorrected", "fail")),
        (H100, "sram_uncorrectable_parity", "2", ("ecc-uncorrected", "fail")),
        (A10G, "sram_uncorrectable", "2", ("ecc-uncorrected", "fail")),
        (H100, "sram_threshold_exceeded", "Yes", ("ecc-uncorrected", "fail")),
        (H100, "dram_correctable", "500", None),
        (H100, "remapped_row_unc", "2", None),
        (H100, "remapped_row_failure", "Yes", ("row-remap-failed", "fail")),
        (H100, "remapped_row_pending", "Yes", ("gpu-needs-reset", "warn")),
        (H100, "gpu_recovery_action", "Reset", ("gpu-needs-reset", "fail")),
        (H100, "reason_sw_power_cap", "Active", None),
        (H100, "counters_sw_power_cap", "9015662857 us", None),
        (H100, "reason_hw_slowdown", "Active", None),
        (H100, "reason_hw_thermal_slowdown", "Active", ("gpu-throttled", "fail")),
        (A10G, "reason_hw_power_brake_slowdown", "Active", ("gpu-throttled", "fail")),
        (H100, "counters_hw_power_brake", "2000000 us", ("gpu-throttled", "fail")),
        (GB200, "counters_sw_therm_slowdown", "7322346 us", None),
        (GB200, "counters_sw_therm_slowdown", "60000000 us", ("gpu-throttled", "fail")),
        (RTX, "counters_sw_therm_slowdown", "60000000 us", ("gpu-throttled", "warn")),
        (RTX, "reason_sw_thermal_slowdown", "Active", None),
        (GB200, "reason_sw_thermal_slowdown", "Active", None),
        (H100, "replay_counter", "180", None),
        (H100, "replay_counter", "9000", ("pcie-replays", "warn")),
    ],
)
def test_one_field_that_changes_during_the_run(name, tag, value, expected):
    xml = (CORPUS / name).read_text()
    results = health.judge_run(Gpus(), sample(xml), sample(changed(xml, tag, value), time_s=300))
    assert problems(results) == ([(*expected, "a:gpu0")] if expected else [])


@needs_corpus
@pytest.mark.parametrize(
    ("thermal_s", "capped_s", "active_at_c", "status"),
    [(200, 200, None, "warn"), (200, 200.4, None, "warn"), (200, 280, None, "fail"), (200, 200, 87, "fail")],
)
def test_software_slowdown_that_only_repeats_the_power_cap(thermal_s, capped_s, active_at_c, status):
    before = (CORPUS / "machines/nvidia-smi-query/gb300.xml").read_text()
    after = changed(before, "counters_sw_therm_slowdown", f"{thermal_s * 1e6:.0f} us")
    after = changed(after, "counters_sw_power_cap", f"{capped_s * 1e6:.0f} us")
    if active_at_c:
        after = changed(changed(after, "reason_sw_thermal_slowdown", "Active"), "<gpu_temp", f"{active_at_c} C")
    results = health.judge_run(Gpus(), sample(before), sample(after, time_s=300))
    assert problems(results) == [("gpu-throttled", status, "a:gpu0")]


@needs_corpus
def test_a_field_without_a_value_is_unmeasured():
    xml = changed((CORPUS / H100).read_text(), "dram_uncorrectable", "Unknown Error")
    assert problems(health.judge_run(Gpus(), sample(xml), sample(xml))) == [("tool-failed", "error", "a")]


@needs_corpus
@pytest.mark.parametrize(
    ("state", "failed", "expected"),
    [("Completed", False, None), ("Completed", True, "warn"), ("In Progress", True, "fail")],
)
def test_fabric_manager(state, failed, expected):
    gpus = nvidia_smi.parse_gpus(changed((CORPUS / H100).read_text(), "<state", state)).gpus
    result = health.judge_fabric(HGX, "a", gpus, service_failed=failed)
    assert problems([result]) == ([("fabric-manager-down", expected, "a")] if expected else [])


TWO = "<nvidia_smi_log>{}</nvidia_smi_log>".format(
    "".join(f'<gpu id="00000000:0{n}:00.0"><product_name>H100</product_name><uuid>GPU-{n}</uuid></gpu>' for n in (1, 2))
)
RESTART = "154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)"


def line(bus, text):
    return f"[50.0] NVRM: Xid (PCI:0000:0{bus}:00): {text}\n"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([line(2, "79, GPU has fallen off the bus.")], [("xid", "fail", "a:gpu1")]),
        (["[50.0] NVRM: GPU 0000:02:00.0: GPU has fallen off the bus.\n"], [("xid", "fail", "a:gpu1")]),
        ([line(1, f"{code}, pid=1, name=job, its own") for code in (13, 31, 43, 45)], []),
        ([line(1, "94, Contained: SM")], [("xid", "warn", "a:gpu0")]),
        ([line(1, "999, something new")], [("xid", "warn", "a:gpu0")]),
        ([line(1, "145, pid=1, name=Fatal, RLW_REMAP Nonfatal XC0 i0 Link 00")], []),
        ([line(1, "74, NVLink"), line(2, "79, gone"), line(1, RESTART)], [("xid", "fail", "a:gpu1")]),
        ([line(1, "119, GSP"), line(2, "120, GSP")], [("xid", "fail", "a:gpu0"), ("xid", "fail", "a:gpu1")]),
        (["[50.0] nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 3\n"], [("sxid", "fail", "a")]),
        (["[50.0] nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 3\n"], []),
    ],
)
def test_lines_logged_during_the_run(lines, expected):
    results = health.judge_run(Gpus(), sample(TWO), sample(TWO, "[1.0] start\n" + "".join(lines)))
    assert problems(results) == expected


def test_a_wrapped_log_is_unmeasured_and_what_is_left_of_it_counts():
    results = health.judge_run(Gpus(), sample(TWO), sample(TWO, line(1, "119, GSP")))
    assert problems(results) == [("xid", "fail", "a:gpu0"), ("kernel-log-lost", "error", "a")]


def test_a_hung_nvidia_smi_is_put_down_to_the_xid_before_it():
    before = sample(TWO, line(2, "119, GSP"))
    hung = Obstacle(fault(causes.TOOL_HANGS, ["a"], "It hung.", "Look.", "error"))
    after = Sample("a", "one", 9, hung, {}, before.log)
    assert problems(health.judge_run(Gpus(), before, after))[0] == ("xid", "fail", "a:gpu1")


def test_a_reset_makes_history_of_what_came_before_it():
    cleared = line(1, "119, GSP") + line(1, "154, GPU recovery action changed from 0x1 (Reset) to 0x0 (None)")
    assert not xid.since_reset(kernel_log.parse(cleared).xids)
    assert problems(health.judge_earlier(sample(TWO, cleared), {})) == []
    assert problems(health.judge_earlier(sample(TWO, line(1, "119, GSP")), {})) == [("xid", "warn", "a:gpu0")]


@pytest.mark.parametrize(
    ("counter", "count", "expected"),
    [
        ("Recovery Errors", 1, "fail"),
        ("Link recovery failed events", 1, "fail"),
        ("Replay Errors", 3, "warn"),
        ("Effective Errors", 3, "warn"),
        ("Rx General Errors", 3, "warn"),
        ("Raw Errors Lane 0", 82, None),
        ("CRC Errors", 500, None),
        ("CRC Errors", 50_000, "warn"),
        ("FEC Errors - 0", 10**10, None),
    ],
)
def test_nvlink_counters(counter, count, expected):
    def read(count, time_s):
        links = "\t Link 0: Symbol Errors: 7\n\t Link 1: {}: {}\n"
        text = "".join(f"GPU {n}: H100 (UUID: GPU-{n + 1})\n{links.format(counter, count * n)}" for n in (0, 1))
        return sample(TWO, time_s=time_s, nvlinks=nvidia_smi.parse_nvlink_errors(text).gpus)

    results = health.judge_run(HGX, read(0, 0), read(count, 60))
    assert problems(results) == ([("nvlink-errors", expected, "a:gpu1")] if expected else [])


@pytest.mark.parametrize(("counter", "unread"), [("Novel Errors: 4", True), ("Replay Errors: N/A", False)])
def test_nvlink_counters_of_unknown_names_are_not_a_gpu_without_any(counter, unread):
    assert bool(nvidia_smi.parse_nvlink_errors(f"GPU 0: X (UUID: GPU-1)\n\t Link 0: {counter}\n").error) == unread


@pytest.mark.parametrize(("decline", "verdict"), [("", "incomplete"), ("decline: [kernel-log]\n", "pass")])
@pytest.mark.parametrize("obstacle", ["no-sudo@a", "tool-missing@a=dmesg"])
def test_a_kernel_log_that_cannot_be_read(rig, obstacle, decline, verdict):
    record = rig(obstacle, inventory=STATIONS + decline).run(["check: gpu-health"])
    assert (record.verdict, record.declined) == (verdict, ["kernel-log"] if decline else [])
    assert all("decline: [kernel-log]" in finding.next for finding in record.findings)


def test_a_gpu_without_ecc_is_not_faulty(rig):
    record = rig(inventory="platform: dgx-spark\nnodes: [a, b]\n", machine="dgx-spark").run(["check: gpu-health"])
    assert (record.verdict, record.findings) == ("pass", [])
    assert {result.status for _, result in record.results() if result.metric == "ecc"} == {"skipped"}


def test_the_record_keeps_each_gpus_totals(rig):
    record = rig("ecc-uncorrected@b:gpu0", inventory=STATIONS).run(["check: gpu-health"])
    totals = {
        part: (gpu.counters["ecc_uncorrected"], gpu.counters["rows_remapped_uncorrected"])
        for part, gpu in record.gpus.items()
    }
    assert totals == {"a:gpu0": (0, 0), "b:gpu0": (1, 1)}


def test_an_xid_between_nights_fails_the_next_night_only(railcheck, monkeypatch):
    world = lasting(monkeypatch, PAIR).world
    host, night = world.hosts["b"], ("run", "nightly", "--steps", "22", "--json")
    text = f"NVRM: Xid (PCI:{host.compute_gpus[0].function.address[:-2]}): 74, NVLink: fatal error"
    assert found(railcheck(*night).json) == []
    host.state(KernelRing).lines.append((UP_S + world.clock.now_s, text))
    record = railcheck(*night).json
    assert (record["verdict"], found(record)) == ("fail", [("xid", ["b:gpu0"])])
    assert "since run" in record["findings"][0]["summary"]
    assert found(railcheck(*night).json) == []
    host.state(KernelRing).lines.append((UP_S + world.clock.now_s, text))
    attended = railcheck("run", "--steps", "20", "--json").json
    assert (attended["verdict"], found(attended)) == ("pass", [("xid", ["b:gpu0"])])


def test_a_throttled_gpu_is_one_finding_when_replayed_and_none_once_mended(railcheck, monkeypatch):
    gpu = lasting(monkeypatch, PAIR, "gpu-throttled@a:gpu0").world.hosts["a"].compute_gpus[0]
    first, throttled = railcheck("run", "--json").json, [("gpu-throttled", ["a:gpu0"])]
    assert found(first) == found(railcheck("run", "--replay", first["run_id"], "--json").json) == throttled
    resumed = railcheck("run", "--resume", first["run_id"], "--json").json
    assert found(resumed) == throttled
    gpu.clock_share, gpu.state(GpuHealth).slowdown = 1, None
    assert found(railcheck("run", "--resume", resumed["run_id"], "--json").json) == []


def test_an_xid_in_a_first_run_that_was_cut_short_is_seen_by_the_next(rig):
    fabric = rig(inventory=STATIONS)
    host = fabric.transport._world.hosts["b"]
    text = f"NVRM: Xid (PCI:{host.compute_gpus[0].function.address[:-2]}): 74, NVLink: fatal error"

    async def interrupted():
        run = asyncio.create_task(fabric.runner(["check: nvbandwidth", "check: gpu-health"]).run())
        await asyncio.sleep(10)
        host.state(KernelRing).lines.append((UP_S + 10, text))
        run.cancel()
        return await run

    assert fabric.wait(interrupted()).verdict == "incomplete"
    (finding,) = fabric.run(["check: gpu-health"]).findings
    assert (finding.cause, finding.parts) == ("xid", ("b:gpu0",))
