"""Runs gpu-burn on a node's compute GPUs."""

from collections.abc import Sequence

from orchestrator.probes.gpus import ComputeGpu
from orchestrator.probes.nodes import Session
from orchestrator.transport.requests import Command
from parsers import gpu_burn

TOOLS = ("gpu_burn", "gpu-burn")
"""As it is built, and as distributions name it."""
# It looks for its compare kernel in the working directory, and is often linked into the PATH from where it was built.
# Of its many lines of progress, only the last is kept.
_SCRIPT = r"""built=$(readlink -f "$1") && cd "${built%/*}" || exit
"$@" 2>&1 | tr '\r' '\n' | awk '/ proc.d: / { last = $0; next } NF; END { print last }'"""
_SPARE_S = 120


async def run(session: Session, path: str, gpus: Sequence[ComputeGpu], seconds: int) -> Sequence[gpu_burn.BurntGpu]:
    """In the order of `gpus`. It leaves memory for perftest, and for a host that shares its own with the GPU."""
    memory = "4096" if gpus[0].free_mib is None else "50%"
    # Without -stts it always waits 30 s for its children at the end.
    argv = ("sh", "-c", _SCRIPT, "railcheck-burn", path, "-tc", "-m", memory, "-stts", "5", str(seconds))
    env = {**session.fabric.tools.env, "CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus)}
    answer = (await session.ask_unbatched(gpus[0].node, Command(argv, seconds + _SPARE_S, env))).ran(TOOLS[0])
    log = answer.parsed(gpu_burn.parse, tool=TOOLS[0])
    if len(log.gpus) != len(gpus):
        raise answer.unreadable(log.error or f"it tested {len(log.gpus)} GPUs, not {len(gpus)}", TOOLS[0])
    return log.gpus
