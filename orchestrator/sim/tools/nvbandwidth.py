"""nvbandwidth's one-way copy tests, in its text form."""

import re
from collections.abc import Sequence

from orchestrator.sim.model import Gpu
from orchestrator.sim.process import Process
from orchestrator.sim.programs import has_gpus, installed
from orchestrator.sim.sysfs import DRIVER_VERSION
from orchestrator.sim.tools.cuda import host_copy_gbytes_s, peer_copy_gbytes_s, visible_gpus, working
from orchestrator.sim.tools.nvidia_smi import bus_id

RUN_S = 30.0
BUFFERS_MIB = 1024
_VERSION = ("nvbandwidth Version: v0.8", "Built from Git version: v0.8", "")
_HEADINGS = {
    "host_to_device_memcpy": "CPU(row) -> GPU(column)",
    "device_to_host_memcpy": "CPU(row) <- GPU(column)",
    "device_to_device_memcpy_read": "GPU(row) -> GPU(column)",
    "device_to_device_memcpy_write": "GPU(row) <- GPU(column)",
}
_OTHER_TESTS = re.compile(r"bidirectional|all_to_|_to_all|latency|device_local_copy")


@installed("nvbandwidth", where=has_gpus)
async def nvbandwidth(process: Process, args: list[str]) -> None:
    process.say(*_VERSION)
    if args in (["--help"], ["-h"]):
        process.say("nvbandwidth CLI:", "  -t [ --testcase ] arg   Testcase(s) to run (by name or index)")
        return
    names = args[1:]
    if args[:1] not in (["-t"], ["--testcase"]) or any(n.startswith("-") or _OTHER_TESTS.search(n) for n in names):
        process.not_modelled(args)
    if not names:
        process.fail("ERROR: Invalid Arguments ")
    gpus = visible_gpus(process.host, process.env)
    if not gpus:
        _cuda_error(process, "[CUDA_ERROR_NO_DEVICE] no CUDA-capable device is detected", "cuInit(0)")
    process.say("CUDA Runtime Version: 13000", "CUDA Driver Version: 13000", f"Driver Version: {DRIVER_VERSION}", "")
    process.say(process.host.name, *(f"Device {n}: {gpu.name} ({bus_id(gpu)[:-2]})" for n, gpu in enumerate(gpus)), "")
    with working(gpus):
        for name in names:
            await process.world.clock.sleep(RUN_S / len(names))
            _run(process, name, gpus)
    process.say(
        "NOTE: The reported results may not reflect the full capabilities of the platform.",
        "Performance can vary with software drivers, hardware clocks, and system topology.",
        "",
    )


def _cuda_error(process: Process, error: str, expression: str) -> None:
    process.fail(f"{error} in expression {expression} on {process.host.name}, rank = 0 in main() : nvbandwidth.cpp:220")


def _run(process: Process, name: str, gpus: Sequence[Gpu]) -> None:
    test, _, engine = name.rpartition("_")
    if test not in _HEADINGS or engine not in ("ce", "sm"):
        process.say(f"ERROR: Testcase {name} not found!")
        return
    between_gpus = test.startswith("device_to_device")
    if between_gpus and sum(gpu.compute for gpu in gpus) < 2:
        process.say("Waived: ", "")
        return
    process.say(f"Running {name}.")
    if any(gpu.free_mib < BUFFERS_MIB for gpu in gpus):
        _cuda_error(
            process, "[CUDA_ERROR_OUT_OF_MEMORY] out of memory", "cuMemAlloc((CUdeviceptr*)&buffer, bufferSize)"
        )
    host, world = process.host, process.world
    rates: list[list[float | None]] = [[host_copy_gbytes_s(host, gpu, to_gpu=test.startswith("host")) for gpu in gpus]]
    if between_gpus:
        rates = [
            [peer_copy_gbytes_s(host, a, b) if a is not b and a.compute and b.compute else None for b in gpus]
            for a in gpus
        ]
    dice = world.dice(f"nvbandwidth {host.name} {name}")
    rows = [[rate and rate * world.jitter(dice) for rate in row] for row in rates]
    process.say(
        f"memcpy {engine.upper()} {_HEADINGS[test]} bandwidth (GB/s)",
        "  " + "".join(f"{n:10}" for n in range(len(gpus))),
        *(f"{n:2}" + "".join(f"{x:10.2f}" if x else f"{'N/A':>10}" for x in row) for n, row in enumerate(rows)),
        "",
        f"SUM {name} {sum(rate or 0 for row in rows for rate in row):.2f}",
        "",
    )
