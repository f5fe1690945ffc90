"""Runs DCGM's diagnostic on a node's compute GPUs."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.gpus import ComputeGpu
from orchestrator.probes.nodes import Nodes, RunState, Session
from orchestrator.record import causes
from orchestrator.record.results import fault
from orchestrator.transport.requests import Command
from parsers import dcgm

TOOL = "dcgmi"
START_S = 20
"""About what the software tests and the allocation of memory add to a burn."""
_SPARE_S = 180
_UNFINISHED = RunState(set[str])
"""The nodes whose host engine may still be running a diagnostic of ours."""


@dataclass(frozen=True)
class Diagnosis:
    log: dcgm.DiagLog
    ids: Mapping[ComputeGpu, int]
    """DCGM numbers GPUs as its host engine met them, and counts display cards."""

    def of(self, gpu: ComputeGpu) -> list[dcgm.Outcome]:
        """With those of the node as a whole."""
        return [outcome for outcome in self.log.outcomes if outcome.gpu in (None, self.ids[gpu])]

    def gflops(self, gpu: ComputeGpu) -> float | None:
        return next((outcome.gflops for outcome in self.of(gpu) if outcome.gflops), None)


async def diagnose(session: Session, node: str, gpus: Sequence[ComputeGpu], level: int, deadline_s: float) -> Diagnosis:
    """DCGM skips every test on a model that it does not list. Those that need no figure of the model's are allowed."""
    first_levels = {"memory": 2, "pcie": 2, "diagnostic": 3, "memtest": 4}
    allowed = [f"{test}.is_allowed=true" for test, first in first_levels.items() if first <= level]
    return await _run(session, node, gpus, str(level), allowed, deadline_s)


async def burn(session: Session, node: str, gpus: Sequence[ComputeGpu], seconds: int) -> Diagnosis:
    """Matrix products on all these GPUs at once, with their results checked.

    DCGM counts whole passes over the GPU's memory, and divides by the time that was asked for. With its usual three
    precisions in turn the figure moves in steps of up to 6%, so only the quickest is used.
    """
    settings = [f"diagnostic.{each}" for each in ("is_allowed=true", "precision=half", f"test_duration={seconds}")]
    return await _run(session, node, gpus, "diagnostic", settings, seconds + _SPARE_S)


async def _run(
    session: Session, node: str, gpus: Sequence[ComputeGpu], tests: str, settings: Sequence[str], deadline_s: float
) -> Diagnosis:
    ids = await _ids(session, node, gpus)
    chosen, parameters = ",".join(map(str, ids.values())), ("-p", ";".join(settings)) if settings else ()
    command = Command((session.program(TOOL), "diag", "-r", tests, "-i", chosen, *parameters, "-j"), deadline_s)
    unfinished = _UNFINISHED.of(session.nodes)
    if node in unfinished:
        await _stop(session, node)
    unfinished.add(node)
    answer = await session.ask_unbatched(node, command)
    if answer.output.ending in ("deadline", "stopped"):
        await _stop(session, node)
    unfinished.discard(node)
    # It exits with 226 or 205 where a test has found something.
    log = answer.parsed(dcgm.parse, answer.ran().output.stdout)
    if log.error:
        raise answer.unreadable(log.error[:300])
    if not answer.output.ok and not any(each.complaints or each.status != "pass" for each in log.outcomes):
        raise answer.unreadable(f"exit status {answer.output.exit_status}, though it shows no failure")
    return Diagnosis(log, ids)


async def _ids(session: Session, node: str, gpus: Sequence[ComputeGpu]) -> dict[ComputeGpu, int]:
    """This needs the host engine. Without one `dcgmi diag` would start its own, with only the login's rights."""
    answer = (await session.run(node, TOOL, "discovery", "-l")).ran()
    if "unable to connect to host engine" in answer.combined.lower():
        summary, remedy = (
            f"DCGM's host engine is not running on {node}.",
            "Run `sudo systemctl start nvidia-dcgm` there.",
        )
        raise Obstacle(fault(causes.DCGM_STOPPED, (node,), summary, remedy, "error"))
    ids = answer.parsed(dcgm.parse_ids)
    if unknown := [gpu for gpu in gpus if gpu.uuid not in ids]:
        raise answer.unreadable(f"its host engine does not list GPU {unknown[0].number}, and may need a restart")
    return {gpu: ids[gpu.uuid] for gpu in gpus}


async def _stop(session: Session, node: str) -> None:
    """The tests run in the host engine. dcgmi stops them when it is terminated, but not when it is killed."""
    await attempt(session.ask(node, Command((TOOL, "diag"), env={"DCGMI_STOP_DIAG_HOSTNAME": "localhost"})))
    _UNFINISHED.of(session.nodes).discard(node)


async def stop_unfinished(nodes: Nodes) -> None:
    await asyncio.gather(*(_stop(nodes.session(), node) for node in sorted(_UNFINISHED.of(nodes))))
