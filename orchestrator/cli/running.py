"""`plan`, `run` and `demo`."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from orchestrator.checks.catalog import CATALOG
from orchestrator.cli import connecting, options, output
from orchestrator.cli.output import Refusal
from orchestrator.engine.plan import Plan, make_plan, outline
from orchestrator.engine.runner import Runner
from orchestrator.record.run import Record, Simulation
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.load import example, load_fabric, load_playbook
from orchestrator.spec.problems import SpecError
from orchestrator.store import files, locks
from orchestrator.store.baselines import Series
from orchestrator.store.runs import Run, Runs
from orchestrator.views import terminal
from orchestrator.views.progress import Progress


@dataclass(frozen=True, kw_only=True)
class Request:
    playbook: str | None = None
    steps: str | None = None
    apply: bool = False
    persist: bool = False
    sim: bool = False
    faults: Sequence[str] = ()
    seed: int | None = None
    accept_new_host_keys: bool = False
    as_json: bool = False
    runs_dir: Path = options.RUNS
    baseline: str | None = None
    baselines_dir: Path = options.BASELINES
    junit: Path | None = None
    prom: Path | None = None


def _plan(inventory: Path, request: Request) -> Plan:
    try:
        fabric = load_fabric(inventory, CATALOG)
    except SpecError as first:
        try:
            if request.playbook:
                load_playbook(request.playbook, CATALOG)
        except SpecError as second:
            raise SpecError([*first.problems, *second.problems]) from None
        raise
    playbook = load_playbook(request.playbook or fabric.playbook, CATALOG)
    return make_plan(fabric, playbook, request.steps, apply=request.apply, persist=request.persist)


def plan(inventory: Path, request: Request) -> int:
    planned = outline(_plan(inventory, request))
    output.answer(planned, terminal.plan(planned), as_json=request.as_json)
    return 0


def demo(request: Request) -> int:
    return run(example("two-stations"), request)


def run(inventory: Path, request: Request) -> int:
    planned, progress = _plan(inventory, request), Progress()
    _refuse_contradictions(planned, request)
    fabric = planned.fabric
    baseline = None
    if request.baseline is not None:
        baseline = Series(request.baselines_dir, fabric.name, request.sim).load(request.baseline)
    simulation = Simulation(faults=tuple(request.faults), seed=request.seed or 0) if request.sim else None
    if simulation:
        transport = connecting.simulated(fabric, simulation)
    else:
        pause = None if planned.playbook.unattended else progress.paused
        transport = connecting.over_ssh(fabric, request.accept_new_host_keys, pause)
    with nullcontext() if simulation else locks.holding(fabric), progress:
        runner = Runner(planned, transport, _create(request.runs_dir, fabric), progress, simulation, baseline)
        record, signalled = connecting.finish(runner.run(), virtual_time=request.sim)
    _write_files(record, request)
    output.answer(record, terminal.summary(record), as_json=request.as_json)
    return signalled or output.EXIT[record.verdict]


def _refuse_contradictions(planned: Plan, request: Request) -> None:
    if not request.sim and (request.faults or request.seed is not None):
        raise Refusal("bad-usage", "--fault and --seed are for the simulator. Add --sim.")
    if request.persist and not request.apply:
        raise Refusal("bad-usage", "--persist changes nodes. Add --apply, or see it with `railcheck plan --persist`.")
    if request.apply and planned.playbook.unattended:
        raise Refusal("bad-usage", f"The playbook {planned.playbook.name} is unattended, and never changes a node.")
    for path in filter(None, (request.junit, request.prom)):
        output.require_writable(path)


def _create(runs_dir: Path, fabric: Fabric) -> Run:
    try:
        return Runs(runs_dir).create(fabric)
    except OSError as error:
        raise Refusal("io-error", f"The run cannot be kept: {error}. Choose another place with --runs-dir.") from error


def _write_files(record: Record, request: Request) -> None:
    if request.junit:
        from orchestrator.views.reports import junit

        files.replace(request.junit, junit.render(record))
    if request.prom:
        from orchestrator.views import metrics

        files.replace(request.prom, metrics.render([record]))
