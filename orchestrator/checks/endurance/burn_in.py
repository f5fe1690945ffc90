"""The soak's load on the GPUs, and what it reads of them in each window."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from orchestrator.checks.base import passed
from orchestrator.checks.gpus import diag, health
from orchestrator.probes import dcgm, gpu_burn, gpu_health, gpus, host
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.gpu_health import Sample
from orchestrator.probes.gpus import ComputeGpu
from orchestrator.probes.nodes import Nodes, Session
from orchestrator.record import causes
from orchestrator.record.results import Limit, Problem, Result, fault
from parsers.gpu_burn import BurntGpu
from parsers.nvidia_smi import SmiGpu

LOAD, ERRORS, TEMPERATURE, CLOCK = "gpu load", "gpu errors", "gpu temperature", "gpu clock"
LEAD_S = 30
"""The GPUs' load starts this long before the fabric's, since it first has to fill their memory."""
_BUSY = Limit(min=80, basis="a GPU that is under load")
_GLANCES, _BETWEEN_GLANCES_S = 3, 1
_GET_A_TOOL = "Install DCGM 4 and start nvidia-dcgm, or put gpu_burn on the nodes with its compare kernel beside it."


def _not_loaded(part: str, why: str, remedy: str = "Read the tool's output in the evidence.") -> Problem:
    return fault(causes.GPUS_NOT_LOADED, [part], f"{part} was not under load in the soak: {why}.", remedy, "error")


def judge_burnt(part: str, gpu: BurntGpu) -> Problem | None:
    if gpu.faulty:
        summary = f"{part} gave wrong results under gpu-burn."
        return fault(causes.GPU_MISCALCULATES, [part], summary, "Drain the node, and return the GPU to the vendor.")
    if gpu.multiplications <= 0:
        return _not_loaded(part, "gpu-burn's process on it died" if gpu.multiplications else "gpu-burn did no work")
    return None


def judge_load(part: str, problem: Problem | None, seen: SmiGpu | Obstacle) -> Result:
    """`problem` is the tool's own. That it ran proves little: the GPU has to be seen busy while the fabric is."""
    busy = None if isinstance(seen, Obstacle) else seen.health.busy_percent
    if not problem and isinstance(seen, Obstacle):
        problem = seen.problem
    elif not problem and (busy is None or _BUSY.miss(busy)):
        problem = _not_loaded(part, f"nvidia-smi gives its utilisation as {'N/A' if busy is None else f'{busy}%'}")
    if problem and problem.status == "error":
        problem = problem.having(declinable="burn-in").nonblocking()
    return Result(metric=LOAD, status="pass", value=busy, unit="%", limit=_BUSY).showing(problem)


def judge_vitals(part: str, gpu: SmiGpu) -> Iterator[Result]:
    """Neither has a limit. The GPU knows its own, and says when it slows down for one."""
    slowed = health.judge_slowdown(part, gpu, health.Growth()).problem
    figures = (TEMPERATURE, gpu.health.temperature_c, "C", None), (CLOCK, gpu.health.clock_mhz, "MHz", slowed)
    for metric, value, unit, problem in figures:
        unknown = Result(metric=metric, status="skipped", reason="the GPU does not report it")
        yield (unknown if value is None else Result(metric=metric, status="pass", value=value, unit=unit)).showing(
            problem
        )


@dataclass
class Burner:
    """One node's GPUs, and what has to be remembered of them from one window to the next."""

    node: str
    gpus: Sequence[ComputeGpu]
    programs: Mapping[str, str]
    """The path of each tool that the node has."""
    sample: Sample

    @classmethod
    async def of(cls, session: Session, node: str) -> "Burner":
        programs = await host.locate(session, node, *gpu_burn.TOOLS, dcgm.TOOL)
        return cls(node, await gpus.compute(session, node), programs, await gpu_health.sample(session, node))

    async def load(self, nodes: Nodes, seconds: int, look_after_s: float) -> list[Result]:
        session = nodes.session()
        burn, look = attempt(self._burn(session, seconds)), attempt(self._look(session, look_after_s))
        problems, seen = await asyncio.gather(burn, look)
        results = list[Result]()
        for gpu in self.gpus:
            problem = problems.problem if isinstance(problems, Obstacle) else problems[gpu]
            state = seen if isinstance(seen, Obstacle) else seen.get(gpu.name) or host.unreadable(self.node, str(gpu))
            vitals = () if isinstance(state, Obstacle) else judge_vitals(gpu.name, state)
            results += (health.of_part(gpu.name, each) for each in (judge_load(gpu.name, problem, state), *vitals))
        return [result.having(evidence=tuple(sorted(set(session.evidence)))) for result in results]

    async def _burn(self, session: Session, seconds: int) -> dict[ComputeGpu, Problem | None]:
        """gpu-burn comes first, since nobody has it by chance, and it runs on any model."""
        if not self.programs:
            raise Obstacle(_not_loaded(self.node, "it has neither dcgmi nor gpu_burn", _GET_A_TOOL))
        await gpus.unused(session, self.node)
        with gpus.under_our_load(session, self.node):
            if path := next((self.programs[tool] for tool in gpu_burn.TOOLS if tool in self.programs), None):
                burnt = await gpu_burn.run(session, path, self.gpus, seconds)
                return {gpu: judge_burnt(gpu.name, own) for gpu, own in zip(self.gpus, burnt, strict=True)}
            diagnosis = await dcgm.burn(session, self.node, self.gpus, seconds)
        verdicts = {gpu: diag.judge_gpu(diagnosis, gpu, ["diagnostic"])[0] for gpu in self.gpus}
        return {gpu: None if verdict.status == "warn" else verdict.problem for gpu, verdict in verdicts.items()}

    async def _look(self, session: Session, after_s: float) -> dict[str, SmiGpu]:
        """Utilisation is that of the last second, which may have fallen between two passes."""
        best = dict[str, SmiGpu]()
        for pause_s in (after_s, *[_BETWEEN_GLANCES_S] * (_GLANCES - 1)):
            await asyncio.sleep(pause_s)
            busy = {part: gpu for part, gpu in best.items() if not _BUSY.miss(gpu.health.busy_percent or 0)}
            best = await gpu_health.by_part(session, self.node) | busy
            if not (self.programs and any(_BUSY.miss(gpu.health.busy_percent or 0) for gpu in best.values())):
                break
        return best

    async def errors(self, nodes: Nodes) -> list[Result]:
        """Since the last look."""
        session, before = nodes.session(), self.sample
        after = await attempt(gpu_health.sample(session, self.node))
        if isinstance(after, Obstacle):
            results = [health.of_part(self.node, Result.of(ERRORS, after.problem))]
        else:
            # A GPU that is lost keeps its number.
            self.sample = replace(after, slots={**after.slots, **before.slots})
            judged = health.judge_run(nodes.fabric.design_of(self.node).gpus, before, after, "in one window")
            results = [each.having(metric=ERRORS) for each in judged if each.problem]
            troubled, read = {each.subject for each in results}, () if isinstance(after.gpus, Obstacle) else after.gpus
            results += (health.of_part(part, passed(ERRORS, "none")) for part in read if part not in troubled)
        return [result.having(evidence=tuple(sorted({*before.evidence, *session.evidence}))) for result in results]
