"""The run record, which holds all that a run found and changed, and the events that give it when applied in order."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from orchestrator.frozen import Frozen
from orchestrator.lists import some
from orchestrator.record.deferrals import Deferral
from orchestrator.record.gauges import Forecast, Signal
from orchestrator.record.results import Finding, Result, Status, node_of
from orchestrator.record.switches import SeenCable, SeenSwitch
from orchestrator.record.throughput import Throughput
from orchestrator.spec.fabric import Declinable, Waiver
from orchestrator.topology.model import Port

RoceSetting = Literal["trust", "dscp", "pause", "pfc", "tos"]
BootSetting = Literal["netplan", "profile", "unit", "enabled"]
"""These are on the node's disk. A restart undoes all others."""
Setting = Literal["managed", "state", "mtu", "vlan", "vrf-table", "vrf", "address", RoceSetting, BootSetting]


class Change(Frozen):
    """To a node, held as data so that it can be shown, journalled and undone."""

    port: Port
    netdev: str
    upper: str | None = None
    """The VLAN or VRF above `netdev`, where the change is to that."""
    profile: str | None = None
    """The name or UUID of the NetworkManager profile, where the change is to one."""
    setting: Setting
    before: str | None
    after: str | None
    """None stands for something absent, such as an address or a file."""
    summary: str
    refused: str | None = None
    """Why `--apply` will not make this change."""

    @property
    def lasts(self) -> bool:
        return self.setting in get_args(BootSetting)

    @property
    def kept_by(self) -> str:
        """The check whose step keeps such a setting over a restart, under `--persist`."""
        return "roce" if self.setting in (*get_args(RoceSetting), "unit", "enabled") else "addressing"

    def __str__(self) -> str:
        return f"{self.port.name}: {self.summary}" + (f" (refused: {self.refused})" if self.refused else "")


class Undoing(Frozen):
    change: Change
    outcome: Literal["undone", "not-in-place", "failed"]
    """`not-in-place` means that the setting was as before the change, or that somebody else has set it since."""
    reason: str = ""


class LastReading(Frozen):
    run_id: str
    """The latest run that judged this port's counters."""
    age_s: float
    boot: str | None
    counters: dict[str, int]
    changed: bool = False
    """`--apply`, `revert` or a drill has touched its cable since."""
    repaired: bool = False
    """A run has since failed its cable, node or leaf, so somebody may have worked on that."""
    strict: bool = False
    """Growth may fail this run. Between the runs that people attend, they also plug cables."""
    serials: dict[str, str] = {}
    """Of its NIC and its cable at that time, named as in the facts."""


class GpuTotals(Frozen):
    """One GPU, as `gpu-health` last read it."""

    uuid: str
    boot: str
    kernel_log_s: float | None
    """The time of the newest line in its node's kernel log. None where that could not be read."""
    counters: dict[str, int]
    """Those that it has. `ecc_corrected`, `ecc_uncorrected` and `rows_remapped_*` last for its life."""


class LastGpuReading(Frozen):
    """Its fields mean what those of `LastReading` do."""

    run_id: str
    age_s: float
    totals: GpuTotals
    repaired: bool = False
    strict: bool = False


BETWEEN_RUNS = "since last run"
"""Ends the name of a metric of that growth."""


FORMAT = 1
Verdict = Literal["pass", "fail", "incomplete"]
Facts = dict[str, dict[str, str]]
"""Configuration by part, then by name: versions, MTU, serial numbers."""
BOOT = "boot"
"""The fact that changes when a node restarts."""
PERSIST = "persist"
"""The metric that says whether a port will come back from a restart as its step found it."""
# These make a test show the network, and would slow a job.
_FOR_TESTS = ("NCCL_ALGO", "NCCL_MNNVL_ENABLE", "NCCL_DEBUG", "NCCL_TESTS_")


def fit_for_a_job(variable: str) -> bool:
    """A job has GPUs and libraries of its own, so it takes only NCCL's settings from a test."""
    return variable.startswith("NCCL_") and not variable.startswith(_FOR_TESTS)


class Simulation(Frozen):
    """How the simulator was set up, so that the run can be repeated. Nothing that judges a run reads this."""

    faults: tuple[str, ...] = ()
    seed: int = 0
    machine: str | None = None
    """A shipped one's name, or a path. None for the platform's stand-in."""


class Invocation(Frozen):
    """How a run was asked for, so that `--resume` needs only its id."""

    inventory: str
    playbook: str | None
    steps: str | None
    nodes: str | None = None
    persist: bool = False
    allow_drills: bool = False
    unattended: bool = False
    notifies: bool = False
    runs_dir: str | None
    """None for the default."""
    baseline: str | None
    baselines_dir: str


class Delivery(Frozen):
    """What came of `notify`. Where there was no news, nothing is sent and there is no error."""

    sent: bool
    error: str | None


Hardware = Literal["chassis", "GPU", "NIC", "cable", "far transceiver"]


class ConfigChange(Frozen):
    part: str
    name: str
    before: str
    after: str
    replaced: Hardware | None = None
    """Another piece is in this place. `before` and `after` are then their serials, or failing that their UUIDs."""
    moved_from: str | None = None
    """Where the new one was."""
    also: tuple[str, ...] = ()
    """The other ports of that NIC or cable."""

    @property
    def now(self) -> str:
        return self.after + (f", moved from {self.moved_from}" if self.moved_from else "")

    def __str__(self) -> str:
        if self.replaced:
            piece = "" if self.replaced in ("chassis", "GPU") else f"the {self.replaced} of "
            return f"{piece}{some((self.part, *self.also))} was replaced ({self.before} -> {self.now})"
        return f"{self.part} " + ("restarted" if self.name == BOOT else f"{self.name}: {self.before} -> {self.after}")


class BaselineUse(Frozen):
    """How a run as a whole stands to its baseline. Each result holds its own comparison."""

    version: int
    marks: tuple[str, ...] = ()
    """Why the baseline had to be forced, if it was."""
    compared: int = 0
    uncompared: int = 0
    """How many measurements had a like one in the baseline, and how many had not."""
    missing: tuple[str, ...] = ()
    """The parts that the baseline has measurements of, and this run has not."""
    new: tuple[str, ...] = ()
    """The parts that this run measured, and the baseline has not."""
    config_changes: tuple[ConfigChange, ...] = ()


class Stall(Frozen):
    """A pause of the control host, or an outage of the network to some nodes."""

    step: int | None = None
    """None before the first."""
    summary: str
    nodes: tuple[str, ...]
    """Those that were found cut off."""
    lost: tuple[str, ...] = ()
    """Those of them that could not be used again."""
    waited_s: float
    ended_s: float
    """From the start of the run."""
    repeated: tuple[str, ...] = ()
    """The rounds that were thrown away and begun again: each one's replay key, and its number under that key."""


class StepRecord(BaseModel):
    model_config = ConfigDict(extra="forbid")

    number: int
    title: str
    check: str
    needs: tuple[int, ...] = ()
    layer: int | None = None
    """Which of the eight layers of a hand-over it belongs to."""
    settings: dict[str, Any] = {}
    traits: tuple[str, ...] = ()
    """What its check declares that it measures."""
    status: Status = "blocked"
    """`blocked` until the step has run."""
    duration_s: float = 0.0
    results: list[Result] = []


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal[1] = 1
    run_id: str
    verdict: Verdict = "incomplete"
    simulated: bool
    simulation: Simulation | None = None
    fabric: str
    platform: str
    playbook: str
    railcheck_version: str
    narrowed: str | None = None
    """The steps that were asked for, where `--steps` or `--nodes` left anything out."""
    nodes: tuple[str, ...] = ()
    """Those that `--nodes` named."""
    partners: tuple[str, ...] = ()
    """The others that they were tested against."""
    absent: tuple[str, ...] = ()
    """The nodes that the inventory has as absent, which were not contacted."""
    apply: bool = False
    invocation: Invocation | None = None
    resumed_from: str | None = None
    replay_of: str | None = None
    """The run whose raw output this one judged again, without contacting a node."""
    rotation: int = 0
    """Picks the partners. It goes up by one from run to run."""
    started: datetime
    finished: datetime | None = None
    duration_s: float = 0.0
    """On the fabric's clock, which is virtual in a simulated run."""
    steps: list[StepRecord]
    findings: list[Finding] = []
    drain: list[str] = []
    """The nodes that the findings suggest taking out of service. railcheck never drains."""
    baseline: BaselineUse | None = None
    waivers: tuple[Waiver, ...] = ()
    """All that the inventory has, expired ones too."""
    declined: list[Declinable] = []
    """What this run did not measure, with the inventory's consent."""
    untested: list[str] = []
    """What the fabric, as it is built, did not let it measure."""
    excuse_s: float | None = None
    """How long ago a busy node may have passed, for this run to pass without it. None where it excuses none."""
    in_use: list[str] = []
    """The nodes that it found busy."""
    deferred: list[Deferral] = []
    """What a run with `excuse_s` left untested for them, and when that was last measured."""
    stalls: list[Stall] = []
    changes: list[Change] = []
    """What `--apply` did."""
    not_persisted: list[str] = []
    """The ports on which a restart will undo some of that."""
    pending_changes: list[Change] = []
    """What `--apply` would do, or refused to."""
    facts: Facts = {}
    counters: dict[str, dict[str, int]] = {}
    """Each port's error counters as last read."""
    last_readings: dict[str, LastReading] = {}
    """Each port's error counters as earlier runs left them."""
    switches: list[SeenSwitch] = []
    cables: list[SeenCable] = []
    """As the `switch` step found them. Both are empty where the switches were not read."""
    signals: dict[str, tuple[Signal, ...]] = {}
    """Each port's end of its cable as last read: one for each plane behind a virtual function, and otherwise one."""
    forecasts: tuple[Forecast, ...] | None = None
    """What this run and earlier ones show to be wearing out. None if it was narrowed or stopped, or read no gauge."""
    gpus: dict[str, GpuTotals] = {}
    """Each GPU's error counters as last read."""
    last_gpu_readings: dict[str, LastGpuReading] = {}
    """The same, as earlier runs left them."""
    nccl_env: dict[str, dict[str, str]] = {}
    """By node, the settings under which NCCL passed, without those that only a test should have."""
    notification: Delivery | None = Field(None, exclude_if=lambda value: value is None)
    """Only for whoever started the run: it is stored before anybody is told."""

    def __repr__(self) -> str:
        """asyncio takes the repr of a finished task's result, and a large fabric's in full takes seconds."""
        return f"Record({self.run_id}, {self.verdict})"

    @property
    def put_off(self) -> tuple[str, ...]:
        """The nodes and switches of `deferred`."""
        return tuple(dict.fromkeys(node_of(part) for each in self.deferred for part in each.parts))

    def results(self) -> Iterator[tuple[StepRecord, Result]]:
        return ((step, result) for step in self.steps for result in step.results)

    def step(self, number: int) -> StepRecord:
        for step in self.steps:
            if step.number == number:
                return step
        raise KeyError(number)


# A node can print megabytes where a name belongs. The evidence keeps all of it.
_LONGEST_FACT = 1000
_LONGEST_SENTENCE = 10_000


def _shortened(result: Result) -> Result:
    if result.reason and len(result.reason) > _LONGEST_SENTENCE:
        result = result.model_copy(update={"reason": f"{result.reason[: _LONGEST_SENTENCE - 3]}..."})
    if (problem := result.problem) and len(problem.summary) > _LONGEST_SENTENCE:
        problem = problem.model_copy(update={"summary": f"{problem.summary[: _LONGEST_SENTENCE - 3]}..."})
        result = result.model_copy(update={"problem": problem})
    return result


def _note_busy(record: Record, result: Result) -> None:
    if result.in_use and result.problem:
        record.in_use = list(dict.fromkeys([*record.in_use, *map(node_of, result.problem.parts)]))


class _Event(Frozen):
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))

    def apply(self, record: Record) -> None:
        """Bring the record up to date with this event."""


class RunStarted(_Event):
    event: Literal["run-started"] = "run-started"
    record: Record


class StepStarted(_Event):
    event: Literal["step-started"] = "step-started"
    step: int


class ResultTaken(_Event):
    event: Literal["result"] = "result"
    step: int
    result: Annotated[Result, AfterValidator(_shortened)]

    def apply(self, record: Record) -> None:
        record.step(self.step).results.append(self.result)
        _note_busy(record, self.result)


class ResultRevised(_Event):
    """Takes the place of the result with the same id, where retests, the baseline or a waiver conclude otherwise."""

    event: Literal["result-revised"] = "result-revised"
    step: int
    result: Result

    def apply(self, record: Record) -> None:
        record.step(self.step).results[self.result.position] = self.result
        _note_busy(record, self.result)


class ThroughputSeen(_Event):
    """After each round of a benchmark, retests included, and each window of a soak. The record does not keep it."""

    event: Literal["throughput"] = "throughput"
    step: int
    throughput: Throughput


class BaselineCompared(_Event):
    event: Literal["baseline"] = "baseline"
    baseline: BaselineUse

    def apply(self, record: Record) -> None:
        record.baseline = self.baseline


class ChangeSeen(_Event):
    event: Literal["change"] = "change"
    change: Change
    made: bool

    def apply(self, record: Record) -> None:
        (record.changes if self.made else record.pending_changes).append(self.change)


class FactsSeen(_Event):
    event: Literal["facts"] = "facts"
    part: str
    facts: dict[str, Annotated[str, AfterValidator(lambda text: text[:_LONGEST_FACT])]]

    def apply(self, record: Record) -> None:
        record.facts.setdefault(self.part, {}).update(self.facts)


class CountersSeen(_Event):
    event: Literal["counters"] = "counters"
    part: str
    counters: dict[str, int]

    def apply(self, record: Record) -> None:
        record.counters.setdefault(self.part, {}).update(self.counters)


class SwitchesSeen(_Event):
    event: Literal["switches"] = "switches"
    switches: tuple[SeenSwitch, ...]
    cables: tuple[SeenCable, ...]

    def apply(self, record: Record) -> None:
        record.switches, record.cables = list(self.switches), list(self.cables)


class GpuSeen(_Event):
    event: Literal["gpu-totals"] = "gpu-totals"
    part: str
    totals: GpuTotals

    def apply(self, record: Record) -> None:
        record.gpus[self.part] = self.totals


class SignalsSeen(_Event):
    event: Literal["signals"] = "signals"
    part: str
    signals: tuple[Signal, ...]

    def apply(self, record: Record) -> None:
        record.signals[self.part] = self.signals


class ForecastsMade(_Event):
    event: Literal["forecasts"] = "forecasts"
    forecasts: tuple[Forecast, ...]

    def apply(self, record: Record) -> None:
        record.forecasts = self.forecasts


class NcclProved(_Event):
    event: Literal["nccl-env"] = "nccl-env"
    env: dict[str, dict[str, str]]

    def apply(self, record: Record) -> None:
        record.nccl_env = self.env


class StallBegan(_Event):
    """The run waits until `stall`, which follows within about a minute."""

    event: Literal["stall-began"] = "stall-began"
    summary: str


class StallEnded(_Event):
    event: Literal["stall"] = "stall"
    stall: Stall

    def apply(self, record: Record) -> None:
        record.stalls.append(self.stall)


class StepFinished(_Event):
    event: Literal["step-finished"] = "step-finished"
    step: int
    status: Status
    duration_s: float
    deferred: tuple[Deferral, ...] = ()

    def apply(self, record: Record) -> None:
        record.deferred = [*record.deferred, *self.deferred]
        step = record.step(self.step)
        step.status, step.duration_s = self.status, self.duration_s
        record.declined = sorted({*record.declined, *(result.declined for result in step.results if result.declined)})
        record.untested = list(dict.fromkeys([*record.untested, *(r.reason for r in step.results if r.untested)]))


class RunFinished(_Event):
    event: Literal["run-finished"] = "run-finished"
    verdict: Verdict
    findings: tuple[Finding, ...]
    drain: tuple[str, ...] = ()
    not_persisted: tuple[str, ...] = ()
    duration_s: float

    def apply(self, record: Record) -> None:
        record.verdict, record.findings = self.verdict, list(self.findings)
        record.drain, record.not_persisted = list(self.drain), list(self.not_persisted)
        record.finished, record.duration_s = self.time, self.duration_s


Event = Annotated[
    RunStarted
    | StepStarted
    | ResultTaken
    | ResultRevised
    | ThroughputSeen
    | BaselineCompared
    | ChangeSeen
    | FactsSeen
    | CountersSeen
    | GpuSeen
    | SignalsSeen
    | ForecastsMade
    | SwitchesSeen
    | NcclProved
    | StallBegan
    | StallEnded
    | StepFinished
    | RunFinished,
    Field(discriminator="event"),
]
