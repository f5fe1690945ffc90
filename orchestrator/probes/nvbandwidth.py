"""Runs nvbandwidth on a node's compute GPUs, or on those of an NVLink domain."""

import re
from collections.abc import Mapping, Sequence

from orchestrator.probes import image, mpi
from orchestrator.probes.answers import Answer, Obstacle
from orchestrator.probes.gpus import ComputeGpu, short_of_memory
from orchestrator.probes.nccl import job_wide
from orchestrator.probes.nodes import Session
from orchestrator.probes.prefix import wrapped
from orchestrator.record import causes
from orchestrator.record.results import fault
from orchestrator.transport.requests import Command
from parsers import nvbandwidth

TOOL = "nvbandwidth"
_NEEDED_MIB = 1536
"""Two buffers of 512 MiB, and a CUDA context."""
_CUDA_ERROR = re.compile(r"\[(CUDA_ERROR_\w{1,60})\].{1,400}? on \S{1,255}, rank = ([0-9]{1,6}) ")


def _env(session: Session, gpus: Sequence[ComputeGpu]) -> dict[str, str]:
    return {**session.fabric.tools.env, "CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus)}


async def run(
    session: Session, node: str, gpus: Sequence[ComputeGpu], tests: Sequence[str]
) -> nvbandwidth.NvbandwidthLog:
    """Row and column N of each matrix are `gpus[N]`."""
    if full := [gpu for gpu in gpus if gpu.free_mib is not None and gpu.free_mib < _NEEDED_MIB]:
        raise short_of_memory(full[0])
    env, deadline_s = _env(session, gpus), 120 + 5 * len(gpus) ** 2
    own = Command(wrapped(session.fabric.tools.prefix, env, session.program(TOOL), "-t", *tests), deadline_s)
    contained = await image.command(session, node, (TOOL, "-t", *tests), env, deadline_s)
    answer = await session.ask(node, contained or own, together=True)
    # A GPU that shares the host's memory does not say beforehand how much is free.
    if gpus[0].free_mib is None and "CUDA_ERROR_OUT_OF_MEMORY" in answer.combined:
        raise short_of_memory(gpus[0])
    return _whole(answer)


async def launch_across(session: Session, gpus: Mapping[str, Sequence[ComputeGpu]], test: str) -> Answer:
    """One process for each GPU. It copies between one pair at a time."""
    ranks = [mpi.Ranks(node, len(own), (TOOL, "-t", test), _env(session, own)) for node, own in gpus.items()]
    return await mpi.launch(session, ranks, deadline_across_s(sum(map(len, gpus.values()))))


def deadline_across_s(gpus: int) -> float:
    return 120 + gpus**2 / 4


def read_across(answer: Answer, gpus: Mapping[str, Sequence[ComputeGpu]], test: str) -> nvbandwidth.NvbandwidthLog:
    """Rows and columns follow the nodes, and each node's GPUs, in order."""
    every = [gpu for own in gpus.values() for gpu in own]
    if errors := [found for found in _CUDA_ERROR.finditer(answer.combined) if int(found[2]) < len(every)]:
        if errors[0][1] == "CUDA_ERROR_OUT_OF_MEMORY":
            raise short_of_memory(every[int(errors[0][2])])
        raise _refused(tuple(dict.fromkeys(every[int(found[2])].node for found in errors)), errors[0][1])
    try:
        if f"Testcase {test} not found" in answer.combined:
            raise answer.unreadable("it was built without -DMULTINODE=1, on this node or another", TOOL)
        log = _whole(answer)
        if [gpu.index for gpu in log.gpus] != [gpu.number for gpu in every]:
            raise answer.unreadable(f"it does not list one process on each of the {len(every)} GPUs", TOOL)
    except Obstacle as obstacle:
        raise job_wide(obstacle, list(gpus)) from obstacle
    return log


def _refused(nodes: tuple[str, ...], error: str) -> Obstacle:
    shares = error in ("CUDA_ERROR_NOT_PERMITTED", "CUDA_ERROR_NOT_SUPPORTED", "CUDA_ERROR_SYSTEM_NOT_READY")
    summary = f"nvbandwidth could not share GPU memory with other nodes on {', '.join(nodes[:4])}: {error}."
    remedy = (
        "Check that /dev/nvidia-caps-imex-channels/channel0 is there, and that this user may open it. "
        "It does not survive a restart."
    )
    cause = causes.NVLINK_DOMAIN_BROKEN if shares else causes.TOOL_FAILED
    return Obstacle(fault(cause, nodes, summary, remedy, "fail" if shares else "error"))


def _whole(answer: Answer) -> nvbandwidth.NvbandwidthLog:
    log = answer.parsed(nvbandwidth.parse, answer.ran(TOOL).combined, TOOL)
    if log.error or not answer.output.ok:
        raise answer.unreadable(log.error or answer.error_text, TOOL)
    return log
