"""The gpu-diag check: what DCGM's diagnostic says of each GPU, and which GPUs compute slower than their peers."""

from collections.abc import Collection, Hashable, Iterator, Sequence

from pydantic import Field

from orchestrator.checks.base import Benchmark, Context, Requires, about, passed
from orchestrator.diagnosis import limits
from orchestrator.diagnosis.peers import PeerLoss, Peers
from orchestrator.diagnosis.rounds import (
    Group,
    Procedure,
    Round,
    blocked,
    round_name,
    side_by_side,
    testable,
    untested,
)
from orchestrator.probes import dcgm, gpus
from orchestrator.probes.answers import Obstacle
from orchestrator.probes.gpus import ComputeGpu
from orchestrator.record import causes
from orchestrator.record.causes import Cause
from orchestrator.record.results import Problem, Result, Status, fault, node_of
from orchestrator.spec.fabric import Fabric
from parsers.dcgm import Complaint, Outcome

TESTS, THROUGHPUT = "tests", "throughput"
DIAG_FAILED = Cause("gpu-diag-failed", "DCGM's diagnostic finds a GPU faulty.", symptom=True)
GPU_SLOW = Cause("gpu-slow", "A GPU computes slower than its like peers.", symptom=True)
NOT_TESTED = Cause("gpu-diag-skipped", "DCGM skipped a test, or could not carry it out.", node_wide=True)
REMARK = Cause("gpu-diag-warning", "DCGM remarks on a setting or a reading, and finds no fault.", fabric_wide=True)

# By the level that first has them. The others come in packages of their own, and count if they are listed.
_REQUIRED = {"memory": 2, "pcie": 2, "diagnostic": 3, "targeted_stress": 3, "targeted_power": 3, "memtest": 4}
# They run only where a site has set them up, and other checks measure the same.
_OPTIONAL = ("nvbandwidth", "nccl_tests", "eud", "cpu_eud", "eud_test", "cpu_eud_test", "rist")
# They need figures that DCGM has only for the models that it lists, and it skips them elsewhere with no complaint.
# Up to 4.6 it lists no GeForce card, GB10 or DGX Station's GB300, and no pulse test for many others.
_BY_MODEL = ("targeted_stress", "targeted_power", "sm_stress", "memory_bandwidth", "pulse_test")
_NO_ECC = "ECC Memory is not turned on or is unsupported"
# As DCGM 3 names them.
_SETTING_TESTS = ("persistence_mode", "environment_variables", "graphics_processes")

# The numbers are those of dcgm_errors.h.
_SETTINGS = (25, 28, 29)
# DCGM's figures for a PCIe link are the model's, and `topology` has the design's.
_PCIE_LINK = (45, 46)
_HARDWARE_CATEGORIES = (1, 2, 5, *range(9, 16))
_UNREADABLE_POWER, _EUD_FAILED = 11, 95
_CONFIG, _SERIOUS = 5, (2, 6)
# What another check also sees has that check's cause, and so is one finding. Each accounts for those after it.
_CAUSES = {
    **dict.fromkeys((80,), causes.ROW_REMAP_FAILED),
    **dict.fromkeys((4, 57, 103, 106), causes.ECC_UNCORRECTED),
    **dict.fromkeys((81, 101), causes.XID),
    **dict.fromkeys((10, 40, 41, 43), causes.GPU_THROTTLED),
    **dict.fromkeys((6, 83, 85, 125, 126, 128), causes.GPU_NEEDS_RESET),
    **dict.fromkeys((109,), causes.SXID),
    **dict.fromkeys((3, 98, 104, 107), causes.PCIE_REPLAYS),
    **dict.fromkeys((13, 70, 71, 119, 121), causes.NVLINK_ERRORS),
    **dict.fromkeys((14, 99), causes.NVLINK_DOWN),
    **dict.fromkeys((50, 110), GPU_SLOW),
}


def _of_hardware(complaint: Complaint) -> bool:
    hardware = complaint.category in _HARDWARE_CATEGORIES and complaint.code != _UNREADABLE_POWER
    return (hardware and complaint.severity != _CONFIG) or complaint.code == _EUD_FAILED


def _weigh(outcome: Outcome, complaint: Complaint | None) -> Status:
    """Only what DCGM puts down to hardware fails a GPU. With any other complaint, the test was not carried out."""
    if outcome.test in _SETTING_TESTS or (complaint and complaint.code in (*_SETTINGS, *_PCIE_LINK)):
        return "warn"
    if complaint and _of_hardware(complaint):
        return "fail" if outcome.status == "fail" or complaint.severity in _SERIOUS else "warn"
    return "warn" if outcome.test in _OPTIONAL or outcome.status == "warn" else "error"


def _complaints(outcomes: Sequence[Outcome], status: Status) -> list[tuple[Outcome, Complaint | None]]:
    """None stands for a result that is neither a pass nor a skip, and for which DCGM gives no reason."""
    explained = {outcome.test for outcome in outcomes if outcome.complaints}
    unexplained = (o for o in outcomes if o.status not in ("pass", "skip") and o.test not in explained)
    every = [*((o, each) for o in outcomes for each in o.complaints), *((o, None) for o in unexplained)]
    return [each for each in every if _weigh(*each) == status]


def _quoted(outcome: Outcome, complaint: Complaint | None) -> str:
    said = complaint.text[:300].rstrip(".") if complaint else f"its result is {outcome.status}, with no reason"
    return f"DCGM's {outcome.test} test: {said}."


def _failure(part: str, outcomes: Sequence[Outcome]) -> Problem | None:
    if not (found := [(outcome, each) for outcome, each in _complaints(outcomes, "fail") if each]):
        return None
    ranks = {code: rank for rank, code in enumerate(_CAUSES)}
    outcome, complaint = min(found, key=lambda each: ranks.get(each[1].code or 0, len(ranks)))
    part = node_of(part) if outcome.gpu is None else part
    remedy = "Drain the node, reset its GPUs and run again. If it stays so, send the vendor `nvidia-bug-report.sh`."
    cause = _CAUSES.get(complaint.code or 0, DIAG_FAILED)
    return fault(cause, (part,), f"{part} fails {_quoted(outcome, complaint)}", remedy)


def _not_tested(part: str, why: str, remedy: str) -> Problem:
    summary = f"{part} was not fully tested. {why}"
    return fault(NOT_TESTED, (part,), summary, remedy, "error", blocks=(), declinable="dcgm")


def judge_outcomes(part: str, outcomes: Sequence[Outcome], required: Collection[str] = ()) -> Iterator[Result]:
    """Of one GPU."""
    if problem := _failure(part, outcomes):
        yield Result.of(TESTS, problem)
        return
    skips = [o for o in outcomes if o.status == "skip" and o.test not in _OPTIONAL]
    never = [o.test for o in skips if _NO_ECC in " ".join(o.info) or (o.test in _BY_MODEL and not o.complaints)]
    skipped = [o.test for o in skips if o.test not in never]
    absent = [test for test in required if all(o.test != test or o.gpu is None for o in outcomes)]
    if stopped := _complaints(outcomes, "error"):
        remedy = "That says nothing against the GPU. See to what DCGM says, with no job on the node."
        yield Result.of(TESTS, _not_tested(part, _quoted(*stopped[0]), remedy))
    elif skipped or absent or not outcomes:
        why = f"DCGM {'skipped' if skipped else 'has no result of'} {', '.join(skipped or absent or ['any test'])}."
        remedy = "Install a DCGM that lists this model, with the plug-ins for the driver's CUDA, and turn ECC on."
        yield Result.of(TESTS, _not_tested(part, why, remedy))
    elif ran := [o.test for o in outcomes if o.status != "skip"]:
        yield passed(TESTS, ", ".join(dict.fromkeys(ran)))
    if remarks := _complaints(outcomes, "warn"):
        summary = f"{part} has a warning from {_quoted(*remarks[0])}"
        yield Result.of("warnings", fault(REMARK, (part,), summary, "See to it before jobs run.", "warn"))
    if never:
        yield untested("inapplicable", f"this DCGM cannot run {', '.join(never)} on this model")


def judge_gpu(diagnosis: dcgm.Diagnosis, gpu: ComputeGpu, required: Collection[str]) -> list[Result]:
    results = list(judge_outcomes(gpu.name, diagnosis.of(gpu), required))
    # One GPU's fault can end a test for all of them.
    if any(_failure(other.name, diagnosis.of(other)) for other in diagnosis.ids):
        stopped = Result(metric=TESTS, status="blocked", reason="DCGM found a fault in another GPU of this node")
        return [stopped if result.status == "error" else result for result in results]
    return results


def judge_throughput(diagnosis: dcgm.Diagnosis, gpu: ComputeGpu, seconds: int) -> Result:
    verdict, gflops = judge_gpu(diagnosis, gpu, ["diagnostic"])[0], diagnosis.gflops(gpu)
    if verdict.status != "pass":
        return verdict.having(metric=THROUGHPUT)
    if not gflops:
        remedy = "Install DCGM 4.2.3 or later. Earlier releases of DCGM 4 drop most of their messages."
        return Result.of(THROUGHPUT, _not_tested(gpu.name, "DCGM gave no figure for its throughput.", remedy))
    # Releases differ in how they count operations.
    parameters: dict[str, str | int] = {"model": gpu.model, "dcgm": diagnosis.log.version or "", "seconds": seconds}
    return Result(metric=THROUGHPUT, status="pass", value=round(gflops / 1e3, 3), unit="TFLOPS", parameters=parameters)


def _slow(gpu: str, result: Result) -> Result:
    remedy = "Compare its clocks, power limit and temperature under load with another GPU's, in `nvidia-smi -q`."
    return limits.judge(result, result.limit, [gpu], f"{gpu} computes at", remedy).amended(cause=GPU_SLOW, blocks=())


_LEVEL_S = {1: 10, 2: 120, 3: 900, 4: 3600}


class GpuDiag(Benchmark):
    """DCGM's diagnostic, on all idle nodes at once. It needs `dcgmi` and a running host engine on each node.

    A GPU fails only by what DCGM puts down to hardware. A setting such as persistence mode is a warning. A test that
    was skipped or not carried out leaves the run incomplete, unless DCGM has none for the model or the inventory
    declines `dcgm`. A diagnostic that is cut off is stopped in the host engine too.

    Then DCGM multiplies FP16 matrices on every GPU. That figure has no floor: it is compared with those of the other
    GPUs of the same model.
    """

    name = "gpu-diag"
    unit = "TFLOPS"
    uses_rails = False
    uses_gpus = True
    causes = (DIAG_FAILED, GPU_SLOW, NOT_TESTED, REMARK)

    level: int = Field(3, ge=1, le=4, description="1 takes seconds, 2 about 2 minutes, 3 about 15 and 4 an hour.")
    timeout_s: int | None = Field(
        None, ge=5, le=86_400, description="For the diagnostic. Default: three times that, and 5 minutes."
    )
    throughput_s: int = Field(
        120, ge=60, le=3600, description="How long the matrices take. The figure moves in steps of 1 to 2 s."
    )
    peer_loss_percent: PeerLoss = 6

    @property
    def loads(self) -> bool:
        return True

    def requires(self, fabric: Fabric) -> Requires:
        return Requires(tools=("nvidia-smi",) if "dcgm" in fabric.declined else ("nvidia-smi", dcgm.TOOL))

    def estimate_s(self, fabric: Fabric) -> float:
        return _LEVEL_S[self.level] + self.throughput_s + dcgm.START_S

    def procedure(self, context: Context) -> Procedure[None]:
        def each(metric: str, nodes: Collection[str], again: str = "") -> Procedure[list[Result]]:
            return side_by_side(
                Round([node], round_name(metric, again, node), metric, record=not again, inside_node=True)
                for node in nodes
            )

        def retake(doubtful: Sequence[str], word: str) -> Procedure[dict[str, Result]]:
            fresh = {r.subject: r for r in (yield from each(THROUGHPUT, dict.fromkeys(map(node_of, doubtful)), word))}
            # What stopped the tool is one result, for all the GPUs of its node.
            return {gpu: fresh[node_of(gpu)] for gpu in doubtful if node_of(gpu) in fresh} | fresh

        def kind(_: str, result: Result) -> Hashable:
            return tuple(result.parameters.values())

        nodes, held = testable(context, TESTS, context.fabric.nodes)
        yield from held
        tests = yield from each(TESTS, [node.name for node in nodes])
        faulty, subjects = {node_of(r.subject) for r in tests if r.status == "fail"}, {r.subject for r in tests}
        tested = [node for node in nodes if node.name not in subjects]
        yield from (blocked(node, THROUGHPUT, "DCGM found a fault in it") for node in tested if node.name in faulty)
        first = yield from each(THROUGHPUT, [node.name for node in tested if node.name not in faulty])
        peers = Peers(self.peer_loss_percent, "like GPUs", kind, _slow, retake)
        yield from (yield from peers.compared({result.subject: result for result in first}, "first")).values()

    async def measure(self, context: Context, nodes: Sequence[str], metric: str) -> list[Result]:
        session, node = context.nodes.session(), context.fabric.node(*nodes)
        try:
            found = await gpus.idle(session, node.name)
            if metric == TESTS:
                deadline_s = self.timeout_s or 3 * _LEVEL_S[self.level] + 300
                diagnosis = await dcgm.diagnose(session, node.name, found, self.level, deadline_s)
                required = [test for test, level in _REQUIRED.items() if level <= self.level]
                results = [(gpu, result) for gpu in found for result in judge_gpu(diagnosis, gpu, required)]
            else:
                diagnosis = await dcgm.burn(session, node.name, found, self.throughput_s)
                results = [(gpu, judge_throughput(diagnosis, gpu, self.throughput_s)) for gpu in found]
        except Obstacle as obstacle:
            problem = obstacle.problem
            if problem.cause in (causes.TOOL_MISSING, causes.DCGM_STOPPED):
                problem = problem.having(declinable="dcgm")
            return [about(node, Result.of(metric, problem), session)]
        return [limits.on_platforms(about(Group(gpu.name, (gpu.name,)), r, session), [node]) for gpu, r in results]

    async def end(self, context: Context) -> None:
        await dcgm.stop_unfinished(context.nodes)
