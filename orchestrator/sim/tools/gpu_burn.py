"""gpu-burn, on nodes whose inventory says where it is."""

from orchestrator.sim.process import Process, installed
from orchestrator.sim.tools import cuda

_START_S = 10.0
_GFLOPS, _GFLOP_EACH = 350_000, 1100


@installed("gpu_burn", where=lambda fabric: "gpu_burn" in fabric.tools.paths)
async def gpu_burn(process: Process, args: list[str]) -> None:
    """Only the last of its lines of progress. Its time includes its start."""
    if len(args) != 6 or (args[0], args[1], args[3]) != ("-tc", "-m", "-stts"):
        process.not_modelled(args)
    clock, seconds, gpus = process.world.clock, int(args[5]), cuda.visible_gpus(process.host, process.env)
    process.say("Using compare file: compare.fatbin", f"Burning for {seconds} seconds.")
    if not gpus:
        process.quit("No CUDA devices", status=19)
    await clock.sleep(_START_S)
    with cuda.working(gpus):
        await clock.sleep(working_s := max(seconds - _START_S, 0))
    rates = [_GFLOPS * gpu.clock_share for gpu in gpus]
    work = " - ".join(f"{rate * working_s / _GFLOP_EACH:.0f} ({rate:.0f} Gflop/s)" for rate in rates)
    errors, temperatures = (" - ".join([word] * len(gpus)) for word in ("0", "68 C"))
    process.say(f"100.0%  proc'd: {work}   errors: {errors}   temps: {temperatures} ")
    process.say("Killing processes with SIGTERM (soft kill)")
    await clock.sleep(int(args[4]))
    process.say("done", "", f"Tested {len(gpus)} GPUs:", *(f"\tGPU {n}: OK" for n in range(len(gpus))))
