"""dcgmi's list of GPUs and its diagnostic, as DCGM 4.5 prints them (dcgmi/Diag.cpp and nvvs/ in its source)."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from orchestrator.sim import versions
from orchestrator.sim.faults.kind import GPU, NODE, SLOWER, Site, needs, reads, remaining_share, simulates
from orchestrator.sim.hosts import Host, SimGpu
from orchestrator.sim.process import Exit, Process, has_gpus, installed
from orchestrator.sim.tools.cuda import working
from orchestrator.sim.tools.dmesg import UP_S, KernelRing
from orchestrator.sim.tools.nvidia_smi import GpuHealth, bus_id

VERSION = "4.5.2"
FOUND_ERROR, MUST_ISOLATE = 226, 205
_ISOLATE = 2
# Each with its category, the level that first has it, and its seconds. Those of the last three are DCGM's defaults.
_TESTS = {
    "software": ("Deployment", 1, 5),
    "memory": ("Hardware", 2, 20),
    "pcie": ("Integration", 2, 100),
    "nvbandwidth": ("Hardware", 3, 240),
    "nccl_tests": ("Hardware", 3, 0),
    "memory_bandwidth": ("Stress", 3, 10),
    "targeted_stress": ("Stress", 3, 30),
    "targeted_power": ("Stress", 3, 120),
    "diagnostic": ("Hardware", 3, 180),
    "memtest": ("Stress", 4, 600),
}
# Each with its products in a pass, for one of FP64, and a guess at an H100's TFLOPS.
_PRECISIONS = {"h": (4, 600), "s": (2, 50), "d": (1, 50)}
_BLACKWELL, _BLACKWELL_GAIN = re.compile(r"\bG?B[23]00\b"), 2.27
"""By the data sheets' dense FP16, 2,250 and 989 TFLOPS. All other models are given the H100's rates."""
_MATRIX = 8192
_STRESS_TARGET_SHARE = 0.75
"""Of what a healthy GPU gives (nvvs/diag-skus.yaml.in)."""


@dataclass
class HostEngine:
    running: bool = True
    diagnosing: bool = False
    gpus: list[SimGpu] = field(default_factory=list)
    """By id, where that is not by PCI address."""


@dataclass
class Compute:
    share: float = 1.0
    """Of a healthy GPU's rate."""


def _by_id(host: Host) -> list[SimGpu]:
    return host.state(HostEngine).gpus or sorted(host.gpus, key=bus_id)


@installed("dcgmi", where=has_gpus)
async def dcgmi(process: Process, args: list[str]) -> None:
    engine = process.host.state(HostEngine)
    if args == ["discovery", "-l"]:
        _discover(process)
    elif args == ["diag"] and "DCGMI_STOP_DIAG_HOSTNAME" in process.env:
        engine.diagnosing = False
    elif args[:1] == ["diag"] and "-j" in args and engine.running:
        await _diagnose(process, dict(process.options(args[1:], "r:i:p:j")[0]))
    else:
        process.not_modelled(args)


def _discover(process: Process) -> None:
    if not process.host.state(HostEngine).running:
        process.quit(
            "Error: unable to establish a connection to the specified host: localhost",
            "Error: Unable to connect to host engine. Host engine connection invalid/disconnected.",
            status=235,
        )
    gpus = [(n, gpu) for n, gpu in enumerate(_by_id(process.host)) if not gpu.state(GpuHealth).lost]
    rule = f"+{'-' * 8}+{'-' * 70}+"
    process.say(f"{len(gpus)} GPU{'s' * (len(gpus) != 1)} found (Active).", rule)
    process.say(f"| GPU ID | {'Device Information':69}|", rule)
    for number, gpu in gpus:
        cells = {f"Name: {gpu.name}": str(number), f"PCI Bus ID: {bus_id(gpu)}": "", f"Device UUID: {gpu.uuid}": ""}
        process.say(*(f"| {first:7}| {second:69}|" for second, first in cells.items()), rule)


def _refuse(process: Process, error: str, status: int) -> NoReturn:
    process.quit(json.dumps({"DCGM Diagnostic": {"runtime_error": error, "version": VERSION}}, indent=1), status=status)


async def _diagnose(process: Process, options: Mapping[str, str]) -> None:
    host, run = process.host, options.get("-r", "1")
    engine, ids = host.state(HostEngine), options.get("-i", ",".join(map(str, range(len(host.gpus)))))
    gpus = {number: _by_id(host)[number] for number in map(int, ids.split(","))}
    settings = dict(each.split("=") for each in options.get("-p", "").split(";") if each)
    if len({gpu.name for gpu in gpus.values()}) > 1:
        _refuse(process, "Error: Diagnostic can only be performed on a homogeneous group of GPUs.", 233)
    if engine.diagnosing:
        busy = "A diag instance is already running, cannot run a new diag until the current one finishes"
        _refuse(process, f"Error: Unable to complete diagnostic for entities {ids}. Return: (-39) : {busy}\n", 217)
    names = [
        n for n, (_, first, _) in _TESTS.items() if (first <= int(run) if run.isdecimal() else n in ("software", run))
    ]
    tests: dict[str, list[dict[str, Any]]] = {}
    # It stays set if dcgmi is cut off: the worst case, in which it is killed before it has told the host engine.
    engine.diagnosing = True
    with working(list(gpus.values())):
        for name in names:
            seconds = float(settings.get(f"{name}.test_duration", _TESTS[name][2]))
            running = [n for n, gpu in gpus.items() if _runs(host, gpu, name, settings)]
            await process.world.clock.sleep(seconds if running else 0)
            tests[name] = [
                {"entity_group": "GPU", "entity_group_id": 1, "entity_id": n}
                | (_result(process, name, n, gpu, seconds, settings) if n in running else {"status": "Skip"})
                for n, gpu in gpus.items()
            ]
    engine.diagnosing = False
    _report(process, tests)


def _runs(host: Host, gpu: SimGpu, test: str, settings: Mapping[str, str]) -> bool:
    # A Station's GB300 is device 31c3, and DCGM lists only a tray's 31c2.
    station = "GB300" in gpu.name and len(host.compute_gpus) == 1
    listed = not (station or "GeForce" in gpu.name or host.machine.unified_memory)
    allowed = test != "nccl_tests" and (listed or settings.get(f"{test}.is_allowed") == "true")
    health = gpu.state(GpuHealth)
    return test == "software" or (allowed and not (health.remap_failed or health.remap_pending))


def _warning(code: int, category: int, severity: int, text: str) -> dict[str, object]:
    return {"error_category": category, "error_id": code, "error_severity": severity, "warning": text}


def _ill_health(process: Process, test: str, number: int, gpu: SimGpu, seconds: float) -> Iterator[dict[str, object]]:
    """A test sees only the Xids that are logged while it runs."""
    health = gpu.state(GpuHealth)
    if health.remap_failed:
        yield _warning(80, 10, 6, f"GPU {number} had uncorrectable memory errors and row remapping failed.")
    if health.remap_pending:
        yield _warning(85, 10, 6, f"GPU {number} had memory errors and row remappings are pending")
    if health.slowdown and test in ("diagnostic", "targeted_stress", "targeted_power"):
        yield _warning(
            43, 15, 1, f"Clocks event for GPU {number} because of clocks event starting 0.0 seconds into the test."
        )
    began_s, own = UP_S + process.world.clock.now_s - seconds, re.escape(gpu.function.address.rpartition(".")[0])
    for at_s, line in process.host.state(KernelRing).lines if test != "software" else ():
        if at_s >= began_s and (xid := re.search(rf"Xid \(PCI:{own}\): (\d+)", line)):
            yield _warning(101, 5, 4, f"Detected XID {xid[1]} for GPU {number}")


def _result(
    process: Process, test: str, number: int, gpu: SimGpu, seconds: float, settings: Mapping[str, str]
) -> dict[str, object]:
    warnings, info = list(_ill_health(process, test, number, gpu, seconds)), []
    share = gpu.state(Compute).share * gpu.clock_share
    if test == "memory" and "GeForce" in gpu.name:
        return {"info": ["ECC Memory is not turned on or is unsupported. Skipping test."], "status": "Skip"}
    if test == "software" and process.host.machine.unified_memory:
        warnings.append(_warning(29, 8, 5, f"Persistence Mode: Persistence mode for GPU {number} is disabled."))
    elif test == "memory" and gpu.free_mib < 0.75 * gpu.memory_mib:
        warnings.append(_warning(56, 8, 4, f"Couldn't allocate at least 75.0% of GPU memory on GPU {number}"))
    elif test == "targeted_stress" and share < _STRESS_TARGET_SHARE:
        reached = f"Max stress level of {39000 * share:.1f} did not reach desired stress level of 29250.0"
        warnings.append(_warning(50, 1, 4, f"{reached} for GPU {number}"))
    elif test == "diagnostic":
        share *= process.world.jitter(process.world.rng(f"dcgmi {gpu.uuid}"))
        gflops = _gflops(gpu, share, seconds, settings.get("diagnostic.precision", "hsd"))
        info.append(f"GPU {number} calculated at approximately {gflops:.2f} gigaflops during this test")
    said = {"info": info, "status": "Fail" if warnings else "Pass", "warnings": warnings}
    return {key: value for key, value in said.items() if value}


def _gflops(gpu: SimGpu, share: float, seconds: float, precisions: str) -> float:
    """The pass that is under way when the time is up is finished and counted, and its extra time is not."""
    products, each_gflop = math.floor(0.9 * (gpu.free_mib << 20) / (8 * _MATRIX**2)), 2 * _MATRIX**3 / 2**30
    passes = [(count * products * each_gflop, rate) for key, (count, rate) in _PRECISIONS.items() if key in precisions]
    share *= _BLACKWELL_GAIN if _BLACKWELL.search(gpu.name) else 1
    done_gflop, elapsed_s, turn = 0.0, 0.0, 0
    while products > 0 and elapsed_s <= seconds:
        gflop, tflops = passes[turn % len(passes)]
        done_gflop, elapsed_s, turn = done_gflop + gflop, elapsed_s + gflop / (1e3 * tflops * share), turn + 1
    return done_gflop / seconds


def _report(process: Process, tests: Mapping[str, Sequence[dict[str, Any]]]) -> None:
    categories: dict[str, list[dict[str, object]]] = {}
    for name, results in tests.items():
        status = next(word for word in ("Fail", "Pass", "Skip") if any(each["status"] == word for each in results))
        warnings = [warning for each in results for warning in each.get("warnings", ())]
        summary = {"status": status, **({"warnings": warnings} if warnings else {})}
        categories.setdefault(_TESTS[name][0], []).append({"name": name, "results": results, "test_summary": summary})
    document = {
        "DCGM Diagnostic": {"test_categories": [{"category": name, "tests": own} for name, own in categories.items()]},
        "metadata": {
            "Driver Version Detected": process.host.state(versions.HostVersions).gpu_driver,
            "version": VERSION,
        },
    }
    process.say(json.dumps(document, indent="\t", separators=(",", " : ")))
    if severities := {w["error_severity"] for own in tests.values() for r in own for w in r.get("warnings", ())}:
        raise Exit(MUST_ISOLATE if _ISOLATE in severities else FOUND_ERROR)


_HAS_GPUS = needs(has_gpus, "this design has no GPUs")


@simulates("gpu-slow@gpu01:gpu3=10%", GPU[:1], _HAS_GPUS, reads(remaining_share), value=SLOWER)
def _slow(site: Site) -> None:
    """The GPU computes slower, and reports nothing wrong."""
    for gpu in site.gpus:
        gpu.state(Compute).share = remaining_share(site.value)


@simulates("dcgm-stopped@gpu01", NODE, _HAS_GPUS)
def _stop(site: Site) -> None:
    """DCGM's host engine is not running."""
    site.host.state(HostEngine).running = False
