"""`plan`, `run` and `demo`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.checks.catalog import CATALOG
from orchestrator.cli import connecting, options, output
from orchestrator.cli.output import Refusal
from orchestrator.engine.plan import Plan, make_plan, outline
from orchestrator.engine.runner import Runner
from orchestrator.record.run import Simulation
from orchestrator.spec.load import example, load_fabric, load_playbook
from orchestrator.spec.problems import SpecError
from orchestrator.store.runs import Runs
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
    if not request.sim and (request.faults or request.seed is not None):
        raise Refusal("bad-usage", "--fault and --seed are for the simulator. Add --sim.")
    if request.persist and not request.apply:
        raise Refusal(
            "bad-usage", "--persist changes the nodes. Add --apply, or see it with `railcheck plan --persist`."
        )
    planned, progress = _plan(inventory, request), Progress()
    simulation = Simulation(faults=tuple(request.faults), seed=request.seed or 0) if request.sim else None
    if simulation:
        transport = connecting.simulated(planned.fabric, simulation)
    else:
        transport = connecting.over_ssh(planned.fabric, request.accept_new_host_keys, progress.paused)
    try:
        stored = Runs(request.runs_dir).create(planned.fabric)
    except OSError as error:
        raise Refusal("io-error", f"The run cannot be kept: {error}. Choose another place with --runs-dir.") from error
    with progress:
        runner = Runner(planned, transport, stored, progress, simulation)
        record, signalled = connecting.finish(runner.run(), virtual_time=request.sim)
    output.answer(record, terminal.summary(record), as_json=request.as_json)
    return signalled or output.EXIT[record.verdict]
