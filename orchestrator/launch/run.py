"""One run, from its request to its record."""

import dataclasses
import os
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from orchestrator.checks.base import Check, Operator
from orchestrator.checks.cabling.check import Cabling
from orchestrator.checks.catalog import CATALOG
from orchestrator.engine import partners
from orchestrator.engine.plan import Plan, make_plan
from orchestrator.engine.replay import Recording
from orchestrator.engine.resume import ResumedRun
from orchestrator.engine.runner import Runner
from orchestrator.launch import transports
from orchestrator.launch.errors import EXIT, Refusal, refusals
from orchestrator.launch.notifying import Notifier, no_hook, selection
from orchestrator.launch.request import INVENTORY, Request, login_name
from orchestrator.probes import slurm
from orchestrator.probes.answers import Obstacle
from orchestrator.probes.nodes import Nodes
from orchestrator.record import causes
from orchestrator.record.notices import Series
from orchestrator.record.results import Result
from orchestrator.record.run import Event, Invocation, Record
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.kubernetes import Kubernetes
from orchestrator.spec.load import load_fabric, load_playbook
from orchestrator.spec.names import MAX_NODES, expand_names
from orchestrator.spec.notify import load_hook
from orchestrator.spec.playbook import Playbook
from orchestrator.spec.problems import BadValue, InputProblem, SpecError, quoted
from orchestrator.spec.shipped import is_path
from orchestrator.spec.slurm import Slurm, by_number, hostlist
from orchestrator.store import locks
from orchestrator.store.baselines import Baseline, BaselineSeries
from orchestrator.store.files import StoreError
from orchestrator.store.latest import RunKind, note_outcome
from orchestrator.store.runs import Run, Runs
from orchestrator.topology.parts import Part
from orchestrator.transport import via_kubectl
from orchestrator.transport.base import Prompter, Transport
from orchestrator.views import words

_LONGEST_NAME = 100
_RUNS_CONSULTED = 20

T = TypeVar("T")


def _operator(request: Request, plan: Plan, prompter: Prompter | None, earlier: Record | None) -> Operator:
    """`earlier` is the run that is resumed or replayed."""
    if earlier and request.replay:
        # No link goes down in a replay, but a run that drilled asked its nodes more.
        drilled = bool(earlier.invocation and earlier.invocation.allow_drills)
        return Operator(allows_drills=drilled, answered=_earlier_confirmations(plan, earlier))
    answered = _earlier_confirmations(plan, earlier) if earlier else {}
    return Operator(request.allow_drills, frozenset(request.confirm), prompter, _operator_name(request), answered)


def _check_consent(request: Request, plan: Plan) -> None:
    playbook = plan.playbook
    if request.replay and (request.allow_drills or request.confirm):
        message = "--replay judges a run as it was, and goes with neither --allow-drills nor --confirm."
        raise Refusal("bad-usage", message)
    if request.allow_drills and playbook.unattended:
        raise Refusal("bad-usage", f"The playbook {playbook.name} is unattended, and never takes a link down.")
    manual = [planned.step.number for planned in plan.steps if planned.check.confirmable]
    for number in request.confirm:
        if number not in manual:
            choice = f"Choose from {', '.join(map(str, manual))}." if manual else "It has none."
            raise Refusal("bad-usage", f"--confirm {number}: that is not a manual step of {playbook.name}. {choice}")
    name = request.operator
    if name is not None and not (name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
        raise Refusal("bad-usage", f"--operator takes a name: one line of 1 to {_LONGEST_NAME} characters.")


def _operator_name(request: Request) -> str:
    return (request.operator or os.environ.get("SUDO_USER") or login_name()).strip()


def _earlier_confirmations(plan: Plan, earlier: Record) -> dict[int, Result]:
    """A confirmation holds for the same question about the same nodes, whatever number the step now has."""
    nodes = {node.name for node in plan.fabric.nodes}
    given = [(step, result) for step, result in earlier.results() if result.confirmation and nodes <= set(result.parts)]
    answers = {}
    for now in plan.playbook.steps:
        same = (pair for pair in given if (pair[0].title, pair[0].settings) == (now.title, now.settings))
        if found := next(same, None):
            given.remove(found)
            answers[now.number] = found[1].model_copy(update={"carried_from": found[1].carried_from or earlier.run_id})
    return answers


def _recording(request: Request) -> Recording | None:
    if request.replay is None:
        return None
    simulating = request.sim or request.machine or request.faults or request.seed is not None
    if request.apply or request.persist or request.resume or request.nodes is not None or simulating:
        message = (
            "--replay contacts no node, and goes with none of --apply, --persist, --sim, --fault, --seed, --resume, "
            "--nodes."
        )
        raise Refusal("bad-usage", message)
    found = Recording(_find_recorded(request.replay, Runs(request.runs_dir)))
    if original := found.record.replay_of:
        raise Refusal("bad-usage", f"Run {found.record.run_id} is itself a replay. Replay {original}.")
    return found


def _find_recorded(name: str, runs: Runs) -> Run:
    """`latest` is the latest run that is not a replay."""
    if name == "latest":
        return next((run for run in reversed(runs.all()) if not run.record().replay_of), None) or runs.find(name)
    return Run(Path(name)) if name and Path(name, "fabric.json").is_file() else runs.find(name)


def _replay_plan(request: Request, recording: Recording) -> Plan:
    """What is not given is read from the files that the run was made with or, where they are gone, from the run."""
    record, before = recording.record, recording.record.invocation
    inventory = request.inventory
    # Files that name a cable schedule which is gone would not load.
    schedules = [step.settings.get("schedule") for step in record.steps if step.check == Cabling.name]
    intact = all(Path(schedule).is_file() for schedule in schedules if schedule)
    if inventory is None and before and intact and Path(before.inventory).is_file():
        inventory = Path(before.inventory)
    found = [node.name for node in recording.fabric.as_designed.nodes]
    fabric = load_fabric(inventory, CATALOG, found) if inventory else recording.fabric
    if record.nodes:
        fabric = fabric.selecting(_chosen(fabric, ",".join(record.nodes)), record.partners)
    name = request.playbook or (before and (before.playbook or fabric.playbook))
    at_hand = name and (request.playbook or not is_path(name) or (intact and Path(name).is_file()))
    playbook = load_playbook(name, CATALOG) if name and at_hand else recording.playbook()
    steps = request.steps or (None if request.playbook else record.narrowed)

    def prepare(check: Check, fabric: Fabric) -> Check:
        if isinstance(check, Cabling) and not (request.inventory or request.playbook):
            return check.as_recorded(fabric, record.facts)
        return check.prepared(fabric)

    try:
        # No change is made, but a run that may make them asks its nodes more.
        return make_plan(fabric, playbook, steps, apply=record.apply, prepare=prepare)
    except (KeyError, ValidationError) as error:
        message = f"Run {record.run_id} has a step that this railcheck cannot take. Name a playbook to replay it with."
        raise Refusal("bad-input", message) from error


def _finish(look: Coroutine[Any, Any, T], *, virtual_time: bool) -> T:
    """In a thread, because the caller may be inside an event loop of its own."""
    work = transports.Cancellable[T](virtual_time=virtual_time)
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(work.finish, look).result()
        finally:
            work.stop()


def _chosen(fabric: Fabric, written: str) -> list[str]:
    """The nodes that `--nodes` names, as the inventory spells them."""
    known = {node.name.lower(): node.name for node in fabric.as_designed.nodes}
    try:
        asked = expand_names(written, "nodes", MAX_NODES)
    except BadValue as bad:
        raise Refusal("bad-usage", f"--nodes: {bad}.") from None
    if strange := [name for name in asked if name.lower() not in known]:
        message = f"--nodes: the inventory has no node {quoted(strange[0])}. It has {hostlist(known.values())}."
        raise Refusal("bad-usage", message)
    names = list(dict.fromkeys(known[name.lower()] for name in asked))
    if absent := [name for name in names if name in fabric.absent]:
        message = f"--nodes: the inventory has {hostlist(absent)} as absent. If it is back, remove its `absent`."
        raise Refusal("bad-usage", message)
    return names


def _blamed(runs: Runs, fabric: Fabric, *, simulated: bool) -> set[str]:
    """The nodes that failed the latest run that tested them."""
    blamed, cleared = set[str](), set[str]()
    for run in reversed(runs.all()[-_RUNS_CONSULTED:]):
        first = run.announced()
        if not first or first.replay_of or (first.fabric, first.simulated) != (fabric.name, simulated):
            continue
        with suppress(StoreError, OSError):
            record = run.record()
            parts = (part for each in record.findings if each.status == "fail" for part in each.parts)
            blamed |= {Part(part).device for part in parts} - cleared
            if record.finished and not record.narrowed:
                break
            cleared |= set(record.nodes if record.verdict == "pass" else ())
    return blamed


def _with_partners(request: Request, plan: Plan, whole: Fabric, prompter: Prompter | None) -> Plan:
    """The plan with partners that have been looked at, in place of the nearest."""
    if request.sim:
        transport = transports.simulated(whole, transports.simulation_of(request))
    else:
        transport = transports.over_ssh(whole, request.accept_new_host_keys, prompter, request.fabric_config)
    blamed = _blamed(Runs(request.runs_dir), whole, simulated=request.sim)
    fabric = _finish(partners.find(whole, transport, plan.fabric.selected, blamed), virtual_time=request.sim)
    return _plan_on(fabric, request)


def _partition_nodes(fabric: Fabric, settings: Slurm, request: Request, prompter: Prompter | None) -> list[str]:
    """All of them, whatever their state, since a node's position decides its leaf."""
    assert settings.login, "an inventory without nodes has a login host"
    login = settings.login
    bare = Fabric(**fabric.model_dump(exclude={"nodes", "slurm"}), nodes=(), slurm=Slurm(login=login))
    transport = transports.over_ssh(bare, request.accept_new_host_keys, prompter, request.fabric_config)

    async def look() -> list[str]:
        reach = Nodes(bare, transport, lambda evidence: None)
        try:
            listed = await slurm.states(reach.session(), login.name, settings.partition)
        except Obstacle as obstacle:
            raise _no_partition(f"{obstacle.problem.summary} {obstacle.problem.next}") from None
        finally:
            await reach.close()
        return sorted({node.name for node in listed}, key=by_number)

    names = _finish(look(), virtual_time=False)
    if not names:
        raise _no_partition(
            f"Slurm on {login.name} has no nodes in a partition {settings.partition}. See `sinfo -s -a`."
        )
    if settings.count and len(names) != settings.count:
        raise _no_partition(
            f"The partition {settings.partition} has {len(names)} nodes, {hostlist(names)}, and the inventory expects "
            f"{settings.count}. Correct `count`, or list all of the design's nodes under `nodes`."
        )
    return names


def _refuse_shifted(fabric: Fabric, names: Sequence[str]) -> None:
    """A node that has left the partition or the selector would move each one after it, some to the wrong leaf."""
    size = fabric.switching.nodes_per_leaf if fabric.switching else len(names)
    scheduler = fabric.slurm or fabric.kubernetes
    stated = (scheduler and scheduler.count) or any(node.leaf for node in fabric.nodes)
    if not stated and len(names) > size and len(names) % size and "," in hostlist(names):
        source, key = ("partition", "slurm") if fabric.slurm else ("selector", "kubernetes")
        raise Refusal(
            "no-partition" if fabric.slurm else "no-nodes",
            f"The {source} has {hostlist(names)}, which do not fill leaves of {size}, so their places would be a "
            "guess. List the design's nodes under `nodes`, with `absent: true` for any that is out. If none is, set "
            f"`count: {len(names)}` under `{key}`.",
            EXIT["incomplete"],
        )


def _no_partition(message: str) -> Refusal:
    return Refusal("no-partition", message, EXIT["incomplete"])


def selected_nodes(settings: Kubernetes) -> list[str]:
    try:
        return _finish(via_kubectl.selected_nodes(settings), virtual_time=False)
    except via_kubectl.NoNodes as error:
        raise Refusal("no-nodes", str(error), EXIT["incomplete"]) from None


_SLOWEST_PACE = 100


def fabric_for(request: Request, found: Sequence[str] | None = None) -> Fabric:
    """`found` are the nodes of the inventory's Slurm partition, once that has been asked."""
    path = request.inventory or INVENTORY
    if path == INVENTORY and not path.exists():
        remedy = "`railcheck init HOST...` writes one, `railcheck example` lists some to try, and -i names another"
        raise SpecError([InputProblem(str(path), None, "there is no such inventory here", remedy)])
    return load_fabric(path, CATALOG, found)


def plan_for(request: Request, found: Sequence[str] | None = None) -> Plan:
    """What is wrong with the inventory and with the playbook is reported together."""
    try:
        fabric = fabric_for(request, found)
    except SpecError as first:
        try:
            if request.playbook:
                load_playbook(request.playbook, CATALOG)
        except SpecError as second:
            raise SpecError([*first.problems, *second.problems]) from None
        raise
    # A partition's stand-ins have other names than its nodes, which a real run is about to look up.
    stand_ins = fabric.pending and not request.sim
    if (
        request.nodes is not None
        and not stand_ins
        and len(chosen := _chosen(fabric, request.nodes)) < len(fabric.nodes)
    ):
        fabric = fabric.selecting(chosen, partners.pick(fabric.topology, chosen))
    return _plan_on(fabric, request)


def _plan_on(fabric: Fabric, request: Request) -> Plan:
    playbook = load_playbook(request.playbook or fabric.playbook, CATALOG)
    return make_plan(fabric, playbook, request.steps, apply=request.apply, persist=request.persist)


class Launch:
    """Making one reads and checks every input, and contacts no node. It raises only `Refusal`.

    It does look up a partition's or selector's nodes, and the partners for `--nodes`. `may_ask_now` says that the
    prompter can serve those logins too.
    """

    def __init__(self, request: Request, prompter: Prompter | None = None, *, may_ask_now: bool = False) -> None:
        with _telling_of_loss(lambda: _refused_series(request), request), _noting_refusal(request), refusals():
            recording = _recording(request)
            self._earlier = None if request.resume is None else ResumedRun(Runs(request.runs_dir).find(request.resume))
            self.request = request = _with_resumed_options(request, self._earlier.record) if self._earlier else request
            self.plan = _replay_plan(request, recording) if recording else plan_for(request)
            _check_options(request, self.plan, self._earlier)
            _check_consent(request, self.plan)
            narrowed = selection(request.steps, request.nodes) if self.plan.narrowed else None
            self._series = _series(request, self.plan.fabric.name, self.plan.playbook, narrowed)
            self._notifier = _notifier(request) if self._series else None
            if request.notify and not self._notifier:
                replay = Refusal("bad-usage", "A replay says nothing of the fabric now. Leave out --notify.")
                raise replay if recording else no_hook(request.inventory or INVENTORY)
            simulated = recording.record.simulated if recording else request.sim
            self.baseline = _baseline(request, self.plan, recording, simulated=simulated)
            if self.baseline and request.baseline is None and not recording:
                self.request = request = dataclasses.replace(request, baseline="latest")
            # Last, since bad input is refused before any host is contacted.
            asks = None if self.plan.playbook.unattended or recording else prompter
            fabric = self.plan.fabric
            if (pending := fabric.pending) and not (request.sim or recording):
                if isinstance(pending, Slurm):
                    found = _partition_nodes(fabric, pending, request, asks if may_ask_now else None)
                else:
                    found = selected_nodes(pending)
                self.plan = plan_for(request, found)
                fabric = self.plan.fabric
                _refuse_shifted(fabric.as_designed, found)
            if fabric.selected and not recording:
                # Whoever is not tested is still on the network.
                fabric = fabric.unselected
                self.plan = _with_partners(request, self.plan, fabric, asks if may_ask_now else None)
        if self._earlier and _secrets_may_differ(request, fabric, self._earlier.record):
            self._earlier.rounds.clear()
        self._simulation = transports.simulation_of(request) if request.sim else None
        before = recording or self._earlier
        operator = _operator(request, self.plan, asks, before.record if before else None)
        self.plan = dataclasses.replace(self.plan, operator=operator)
        self._transport: Transport
        self._offline = request.sim or recording is not None
        if recording:
            self._transport, self._simulation = recording, recording.record.simulation
        elif self._simulation:
            needs = [check.requires(fabric) for check in self.plan.checks]
            programs = [program for need in needs for program in (*need.tools, *need.partly)]
            self._transport = transports.simulated(fabric, self._simulation, programs=programs)
        else:
            self._transport = transports.over_ssh(
                fabric, request.accept_new_host_keys, asks, request.fabric_config, self.plan.playbook
            )
        self._work = transports.Cancellable[Record](virtual_time=self._offline, pace=request.pace)
        self._run: Run | None = None
        self.kind = RunKind(fabric.name, self.plan.playbook.name, simulated, self.plan.narrowed is not None)

    def run(self, listener: Callable[[Event], None] | None = None) -> Record:
        """Blocks until the run ends. The listener is called in this thread, and must not keep it for seconds."""
        with _telling_of_loss(lambda: self._series, self.request):
            if self._notifier:
                self._notifier.tell_of_killed(self._series)
            record = self._measure(listener)
        if self._notifier:
            record.notification = self._notifier.finished(record)
        return record

    def _measure(self, listener: Callable[[Event], None] | None) -> Record:
        notifies = bool(self._notifier)
        invocation = None if self.request.replay else _invocation(self.request, self.plan).having(notifies=notifies)
        lock = nullcontext() if self._offline else locks.holding(self.plan.fabric, self.request.inventory or INVENTORY)
        with refusals(), self._noting_outcome(), lock:
            runner = Runner(
                self.plan,
                self._transport,
                self._create(),
                listener,
                self._simulation,
                self.baseline,
                earlier=self._earlier,
                invocation=invocation,
                rotation=Runs(self.request.runs_dir).next_rotation(),
            )
            return self._work.finish(runner.run())

    @property
    def untried_hook(self) -> bool:
        """It is a simulated night, from which the inventory's owner may well expect a message."""
        request = self.request
        silent = request.sim and request.notify is None and self.plan.playbook.unattended
        return silent and _notifier(request) is not None

    def stop(self) -> None:
        """From any thread. `run` then cleans up the nodes, saves the record and returns it."""
        self._work.stop()

    def give_way(self, seconds: float) -> None:
        """From any thread. A simulated run computes flat out, and rests for so long. One on hardware is not held up."""
        self._work.give_way(seconds)

    def _create(self) -> Run:
        try:
            self._run = Runs(self.request.runs_dir).create(self.plan.fabric)
        except OSError as error:
            message = f"The run cannot be kept: {error}. Choose another place with --runs-dir."
            raise Refusal("io-error", message) from error
        return self._run

    @contextmanager
    def _noting_outcome(self) -> Iterator[None]:
        """Whoever watches the fabric must not go on seeing the verdict of the run before."""
        runs = Runs(self.request.runs_dir)
        try:
            yield
        except Exception as error:
            with suppress(OSError):
                if self._run and self._run.empty:
                    self._run.remove()
            if voids_verdict(self.request, error):
                note_outcome(runs, self.kind, stored=False)
            raise
        if not self.request.replay:
            note_outcome(runs, self.kind, stored=True)


def _baseline(request: Request, plan: Plan, recording: Recording | None, *, simulated: bool) -> Baseline | None:
    directory = _baselines_dir(request, recording.record.invocation if recording else None)
    series = BaselineSeries(directory, plan.fabric.name, simulated)
    if request.baseline is not None:
        return None if request.baseline == "none" else series.load(request.baseline)
    if recording:
        return _baseline_of(recording.record, series)
    # As `nightly` does: a baseline of the fabric's acceptance fits it, unless its chosen steps give no figure.
    if not (plan.playbook.unattended and plan.playbook.like_acceptance and series.versions()):
        return None
    latest = series.load("latest")
    held = {measurement.check for measurement in latest.measurements}
    return latest if any(check.name in held for check in plan.checks) else None


def _baselines_dir(request: Request, before: Invocation | None) -> Path:
    """That of the run which is resumed or replayed, unless it is gone or another is named."""
    own = before and request.baselines_dir == Request.baselines_dir and Path(before.baselines_dir)
    return own if own and own.is_dir() else request.baselines_dir


def _baseline_of(recorded: Record, series: BaselineSeries) -> Baseline | None:
    """A recording may travel without its baseline, unless it would then pass what it failed."""
    if recorded.baseline is None:
        return None
    if (version := recorded.baseline.version) in series.versions():
        return series.load(str(version))
    if any(finding.cause == causes.REGRESSION for finding in recorded.findings):
        raise Refusal(
            "no-such-baseline",
            f"Run {recorded.run_id} found a regression against baseline {version}, which is not in {series.directory}. "
            "Name its place with --baselines-dir, or judge by the limits alone with --baseline none.",
        )
    return None


def voids_verdict(request: Request, error: Exception) -> bool:
    """A replay says nothing of the fabric, and whoever holds the lock will."""
    return not (request.replay or (isinstance(error, Refusal | StoreError) and error.code == "nodes-locked"))


def repeated(request: Request) -> Record | None:
    """How the latest run of the same command began. It names the fabric of an inventory that can no longer be read."""
    inventory, narrowed = str((request.inventory or INVENTORY).absolute()), bool(request.steps or request.nodes)
    with suppress(OSError):
        for run in reversed(Runs(request.runs_dir).all() if request.resume is None else []):
            if (first := run.announced()) and (before := first.invocation):
                then = before.inventory, before.playbook, first.simulated, bool(before.steps or before.nodes)
                if then == (inventory, _playbook_name(request), request.sim, narrowed):
                    return first
    return None


@contextmanager
def _noting_refusal(request: Request) -> Iterator[None]:
    """Nobody sees the message of an unattended run. A mistyped option is taken for a person's."""
    try:
        yield
    except Refusal as refusal:
        first = repeated(request) if refusal.code != "bad-usage" and voids_verdict(request, refusal) else None
        if first and first.invocation and first.invocation.unattended:
            note_outcome(Runs(request.runs_dir), RunKind.of(first), stored=False)
        raise


def _series(request: Request, fabric: str, playbook: Playbook | None, narrowed: str | None) -> Series | None:
    """None for a run that tells nobody. Unasked, only a real, whole and unattended one does."""
    usual = playbook and playbook.unattended and not (request.sim or narrowed)
    if not playbook or request.replay or not (usual if request.notify is None else request.notify):
        return None
    return Series(fabric=fabric, playbook=playbook.name, simulated=request.sim, narrowed=narrowed)


def _refused_series(request: Request) -> Series | None:
    """From whichever of its files can still be read, or else from the last run of the same command."""
    if request.resume is not None or not (hook := load_hook(request.inventory or INVENTORY)):
        return None
    playbook = None
    with suppress(SpecError):
        playbook = load_playbook(request.playbook or fabric_for(request).playbook, CATALOG)
    if not playbook and (first := repeated(request)) and first.invocation:
        playbook = Playbook(name=first.playbook, steps=(), unattended=first.invocation.unattended)
    return _series(request, hook.fabric, playbook, selection(request.steps, request.nodes))


def _notifier(request: Request) -> Notifier | None:
    hook = load_hook(request.inventory or INVENTORY)
    return hook and Notifier(hook, Runs(request.runs_dir))


@contextmanager
def _telling_of_loss(series: Callable[[], Series | None], request: Request) -> Iterator[None]:
    """A mistyped option or run id is taken for a person's."""
    try:
        yield
    except Exception as error:
        typed = isinstance(error, Refusal) and error.code in ("bad-usage", "bad-fault", "no-such-run")
        if not typed and (own := series()) and (notifier := _notifier(request)):
            delivery = notifier.lost(own, error)
            if delivery and delivery.error:
                error.args = (f"{error} {words.delivery(delivery)}",)
        raise


def _playbook_name(request: Request) -> str | None:
    playbook = request.playbook
    return str(Path(playbook).absolute()) if playbook and is_path(playbook) else playbook


def _invocation(request: Request, plan: Plan) -> Invocation:
    return Invocation(
        inventory=str((request.inventory or INVENTORY).absolute()),
        playbook=_playbook_name(request),
        steps=request.steps,
        nodes=request.nodes,
        persist=request.persist,
        allow_drills=request.allow_drills,
        unattended=plan.playbook.unattended,
        runs_dir=None if request.runs_dir == Request.runs_dir else str(request.runs_dir),
        baseline=request.baseline,
        baselines_dir=str(request.baselines_dir.absolute()),
    )


def _secrets_may_differ(request: Request, fabric: Fabric, earlier: Record) -> bool:
    same_file = earlier.invocation and Path(earlier.invocation.inventory) == (request.inventory or INVENTORY).absolute()
    return any(not same_file or secret.saved > earlier.started.timestamp() for secret in fabric.secrets.values())


def _with_resumed_options(request: Request, earlier: Record) -> Request:
    """What is not given again is as in the run that is resumed, but for --apply and faults, which are never assumed."""
    # A simulated run's inventory need not name anyone's real hosts.
    machine = request.machine or (earlier.simulation.machine if earlier.simulation else None)
    request = dataclasses.replace(request, sim=request.sim or earlier.simulated, machine=machine)
    if not (before := earlier.invocation):
        return request
    if request.baseline is None and before.baseline is not None:
        request = dataclasses.replace(request, baseline=before.baseline, baselines_dir=_baselines_dir(request, before))
    return dataclasses.replace(
        request,
        inventory=request.inventory or Path(before.inventory),
        playbook=request.playbook or before.playbook,
        nodes=before.nodes if request.nodes is None else request.nodes,
        steps=request.steps or (None if request.playbook else before.steps),
    )


def _check_options(request: Request, plan: Plan, earlier: ResumedRun | None) -> None:
    transports.refuse_without_simulator(request)
    if not 0 <= request.pace <= _SLOWEST_PACE:
        raise Refusal("bad-usage", f"--pace is real seconds for each simulated one, from 0 to {_SLOWEST_PACE}.")
    if request.persist and not request.apply:
        raise Refusal("bad-usage", "--persist changes nodes. Add --apply, or see it with `railcheck plan --persist`.")
    if plan.fabric.kubernetes:
        _check_pods_can(request, plan.fabric.kubernetes)
    if request.apply and plan.playbook.unattended:
        raise Refusal("bad-usage", f"The playbook {plan.playbook.name} is unattended, and never changes a node.")
    if earlier and (original := earlier.record.replay_of):
        raise Refusal(
            "bad-usage", f"Run {earlier.record.run_id} is a replay, and cannot be resumed. Resume {original}."
        )
    if earlier and (earlier.record.simulated, earlier.record.fabric) != (request.sim, plan.fabric.name):
        kind = "simulated" if earlier.record.simulated else "real"
        raise Refusal(
            "not-comparable", f"Run {earlier.record.run_id} was of the {kind} fabric {earlier.record.fabric}."
        )


def _check_pods_can(request: Request, pods: Kubernetes) -> None:
    if request.persist:
        why = "--persist: a pod cannot write its node's network configuration. Leave it out"
    elif request.apply and not pods.host_network:
        why = "--apply: these pods have networks of their own, and cannot change their nodes'. Leave it out"
    elif request.allow_drills:
        why = "--allow-drills: a pod that is evicted in a drill could not bring the port back. Leave it out"
    else:
        return
    raise Refusal("bad-usage", f"{why}, or use an inventory without `kubernetes`, over SSH.")
