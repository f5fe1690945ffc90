"""A step's changes: listed, made under `--apply`, and undone from the journal, even after a run was killed."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.changes import links, pending, settings
from orchestrator.checks.base import about, passed, tested
from orchestrator.checks.nodes import idle
from orchestrator.engine.stalls import Stalls
from orchestrator.engine.step import StepLog
from orchestrator.lists import grouped
from orchestrator.probes import host, netplan, network
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Nodes, Session
from orchestrator.record import causes
from orchestrator.record.results import Problem, Result, fault
from orchestrator.record.run import BOOT, PERSIST, Change, ChangeSeen, Record, Undoing
from orchestrator.spec.fabric import Fabric
from orchestrator.store.files import StoreError
from orchestrator.store.runs import Run, Runs
from orchestrator.topology.model import Port
from orchestrator.transport.base import Transport


async def list_changes(log: StepLog) -> None:
    """Blocked ports are included, so that one read-only run shows all that `--apply` would do."""
    context = log.context
    check, session = context.planned.check, context.nodes.session()
    # A node that is blocked as a whole cannot be asked, or its device names cannot be trusted.
    nodes = (node for node in context.fabric.nodes if node.name not in context.fabric.partners)
    ports = (port for node in nodes if not context.blocker(node) for port in node.ports)
    for changes in await asyncio.gather(*(attempt(check.changes(context, session, port)) for port in ports)):
        for change in () if isinstance(changes, Obstacle) else changes:
            log.emit(ChangeSeen(change=change, made=False))


def _changeable(log: StepLog) -> list[Port]:
    context = log.context
    return [p for p in context.fabric.ports if p.node not in context.fabric.partners and not context.blocker(p)]


async def make_changes(log: StepLog) -> bool:
    """Bring every unblocked port to the step's desired state, and say whether anything had to be changed."""
    context, ports = log.context, _changeable(log)
    sessions = [context.nodes.session() for _ in ports]
    before = await links.snapshot(context.nodes, ports)
    made: list[Change] = []
    outcomes = await asyncio.gather(
        *(attempt(_converge(log, *pair, made)) for pair in zip(sessions, ports, strict=True))
    )
    for port, session, outcome in zip(ports, sessions, outcomes, strict=True):
        if isinstance(outcome, Obstacle):
            log.add(about(port, Result.of("change", outcome.problem), session))
    for port, session in (await links.settle(context.nodes, before, made)).items():
        ends = context.fabric.topology.cable(port)
        remedy = "Reseat the cable at both ends, and see that no switch has disabled its port. Then run again."
        lost = fault(causes.LINK_DOWN, ends, links.describe_lost(ends), remedy)
        log.add(about(port, Result.of("change", lost), session))
    log.block()
    return bool(made)


async def _converge(log: StepLog, session: Session, port: Port, made: list[Change]) -> None:
    """Adds to `made` each change that it attempts: one that fails may still have taken the link down."""
    context = log.context
    for _ in range(2):
        changes = await context.planned.check.changes(context, session, port)
        await _make(log, session, changes, made)
        # Some versions of NetworkManager switch a port off as they let go of it.
        # A port shows its DSCP map only once it trusts DSCP.
        if not any(change.setting in ("managed", "trust") for change in changes):
            return


async def _make(log: StepLog, session: Session, changes: Sequence[Change], made: list[Change]) -> None:
    context = log.context
    for change in (change for change in changes if change.refused):
        log.emit(ChangeSeen(change=change, made=False))
    if refused := next((change for change in changes if change.refused), None):
        raise Obstacle(_refusal(refused))
    for change in changes:
        context.journal("making", change)
        made.append(change)
        try:
            await settings.write(session, change, change.after)
        except settings.Rejected:
            # Whoever makes the same change later keeps it when this run is reverted.
            if await attempt(settings.current(session, change)) == change.before:
                context.journal("undone", change)
            raise
        log.emit(ChangeSeen(change=change, made=True))


async def persist(log: StepLog) -> None:
    """Keep over a restart what the step has just found right. A port that cannot be kept can still be tested."""
    context = log.context
    unproven = {part for result in log.results if result.status in ("fail", "error") for part in result.parts}
    ports = [port for port in _changeable(log) if unproven.isdisjoint((port.name, port.node))]

    async def keep(session: Session, port: Port) -> list[Result]:
        try:
            changes = await context.planned.check.persistence(session, port)
            await _make(log, session, changes or (), [])
        except Obstacle as obstacle:
            return [Result.of(PERSIST, obstacle.problem.nonblocking())]
        return [] if changes is None else [passed(PERSIST, "written for boot" if changes else "already set at boot")]

    log.add(*await tested(context, PERSIST, ports, keep))


def not_persisted(record: Record) -> tuple[str, ...]:
    """The ports on which a restart will undo something that the run changed."""
    kept = {(step.check, r.subject) for step, r in record.results() if (r.metric, r.status) == (PERSIST, "pass")}
    return tuple(sorted({c.port.name for c in record.changes if not c.lasts and (c.kept_by, c.port.name) not in kept}))


def _refusal(change: Change) -> Problem:
    summary = f"railcheck did not {change.summary} on {change.port.node}: {change.refused}."
    remedy = (
        "Keep the rails apart from the login, which that change could cut off. If their subnet overlaps its "
        "network, give them another `subnet` in the inventory. If it rides on a rail, set the node's `host` to its "
        "management address."
    )
    return fault(causes.CARRIES_SSH, (change.port.name,), summary, remedy, "error")


@dataclass(frozen=True)
class _Since:
    """What has happened since a run."""

    later: Mapping[object, tuple[str, Change]]
    """By what it sets, the first change of a later run that is still in place, with that run's id."""
    restarted: set[str]
    kept: set[object]
    """What this run or a later one made a node set at boot, so that it is still railcheck's after a restart."""
    busy: Mapping[str, Problem]
    joined: set[tuple[str, str]]
    """The interfaces that the run itself put in a VRF, each with its node."""


async def revert(run: Run, transport: Transport) -> list[Undoing]:
    nodes = Nodes(run.fabric(), Stalls(transport), keep=lambda _: None)
    by_port = grouped((change.port, change) for change in reversed(run.changes_in_place()))
    if by_port:
        run.reopen_journal()
    try:
        since = await _look_back(run, nodes, by_port)
        before = await links.snapshot(nodes, _cable_ends(nodes, by_port))
        ports = await asyncio.gather(*(_undo_port(run, nodes.session(), own, since) for own in by_port.values()))
        done = [undoing for port in ports for undoing in port]
        lost = await links.settle(nodes, before, (each.change for each in done if each.outcome != "not-in-place"))
    finally:
        await nodes.close()
    for ends in dict.fromkeys(map(nodes.fabric.topology.cable, lost)):
        undone = [each for each in done if each.change.port in ends and each.outcome == "undone"]
        if culprit := next((each for each in undone if each.change.setting == "pfc"), next(iter(undone), None)):
            reason = f"was undone. {links.describe_lost(ends)}"
            done[done.index(culprit)] = Undoing(change=culprit.change, outcome="failed", reason=reason)
    return done


def _cable_ends(nodes: Nodes, ports: Iterable[Port]) -> list[Port]:
    return list(dict.fromkeys(end for port in ports for end in nodes.fabric.topology.cable(port)))


def _target(fabric: Fabric, change: Change) -> object:
    """The one thing that a change sets. Runs may call a node and its rails by different names."""
    node = fabric.node(change.port.node)
    entry = str(change.after).partition(",")[0] if change.setting in ("address", "dscp") else None
    return node.host.lower(), node.ssh_port, change.upper or change.netdev, change.setting, entry or change.profile


def _kept(fabric: Fabric, change: Change) -> object:
    node = fabric.node(change.port.node)
    return node.host.lower(), node.ssh_port, change.netdev, change.kept_by


def _later_changes(run: Run) -> tuple[dict[object, tuple[str, Change]], set[object]]:
    """The `later` and the `kept` of `_Since`. A later run counts for the second even if it was reverted just now."""
    found, kept, simulated = dict[object, tuple[str, Change]](), set[object](), run.record().simulated
    for other in reversed(Runs(run.directory.parent).all()):
        with suppress(StoreError, OSError):
            if other.id >= run.id and other.has_journal and (record := other.record()).simulated == simulated:
                fabric, changes = other.fabric(), other.changes_in_place()
                kept |= {_kept(fabric, change) for change in (*record.changes, *changes) if change.lasts}
                if other.id > run.id:
                    found |= {_target(fabric, change): (other.id, change) for change in reversed(changes)}
    return found, kept


async def _look_back(run: Run, nodes: Nodes, by_port: Mapping[Port, Sequence[Change]]) -> _Since:
    # The files are read before any login, whose heartbeats they could hold up.
    (later, kept), facts, session = _later_changes(run), run.record().facts, nodes.session()
    names = list(dict.fromkeys(end.node for end in _cable_ends(nodes, by_port)))
    identities = await asyncio.gather(*(attempt(host.identity(session, name)) for name in names))
    boots = {name: each.boot_id for name, each in zip(names, identities, strict=True) if not isinstance(each, Obstacle)}
    restarted = {name for name, boot in boots.items() if facts.get(name, {}).get(BOOT, boot) != boot}
    uses = await asyncio.gather(*(attempt(idle.in_use(session, nodes.fabric.node(name))) for name in boots))
    return _Since(
        later,
        restarted,
        kept,
        {name: use for name, use in zip(boots, uses, strict=True) if isinstance(use, Problem)},
        {(port.node, c.upper or c.netdev) for port, own in by_port.items() for c in own if c.setting == "vrf"},
    )


async def _undo_port(run: Run, session: Session, changes: Sequence[Change], since: _Since) -> list[Undoing]:
    done: list[Undoing] = []
    for change in changes:
        # Undoing PFC clears global pause, so that has to come after it.
        if change.setting == "pause" and ("pfc", "failed") in ((each.change.setting, each.outcome) for each in done):
            done.append(Undoing(change=change, outcome="failed", reason="PFC has to be undone first."))
        else:
            done.append(await _undo(run, session, change, since))
    return done


async def _undo(run: Run, session: Session, change: Change, since: _Since) -> Undoing:
    other, later = since.later.get(_target(session.fabric, change), ("", None))
    if later and (later.before == change.after or change.setting == "profile"):
        return Undoing(change=change, outcome="failed", reason=f"Run {other} has changed it again. Revert that first.")
    try:
        gone = f"Run {other} has set it since." if later else await _why_gone(session, change, since)
        if gone is None:
            if harm := await _harm(session, change, since):
                return Undoing(change=change, outcome="failed", reason=harm)
            await settings.write(session, change, change.before)
    except Obstacle as obstacle:
        return Undoing(change=change, outcome="failed", reason=obstacle.problem.summary)
    run.journal("undone", change)
    if gone is not None:
        return Undoing(change=change, outcome="not-in-place", reason=gone)
    return Undoing(change=change, outcome="undone", reason=await _lingering(session, change, since))


async def _lingering(session: Session, change: Change, since: _Since) -> str:
    """Having systemd-networkd read its files again would reconfigure every interface, the login's too."""
    if change.setting == "netplan" and change.port.node in since.restarted:
        device = await attempt(netplan.device(session, change.port.node, change.netdev))
        if not isinstance(device, Obstacle) and device.networkd_file:
            return "systemd-networkd goes by it until `netplan apply` or a restart."
    return ""


async def _why_gone(session: Session, change: Change, since: _Since) -> str | None:
    """None where the setting is still as this run made it."""
    now = await settings.current(session, change)
    if now == change.before:
        return ""
    half_written = (
        change.setting in settings.FILES and now is not None and str(change.after).startswith(now.rstrip("\n"))
    )
    if now != change.after and not half_written:
        return "It has been changed since, and was left so."
    its_own = change.port.node in since.restarted and _kept(session.fabric, change) not in since.kept
    return "The node has restarted, and set it so itself." if its_own else None


async def _other_user(session: Session, change: Change, since: _Since) -> str | None:
    """What would go with a VLAN or VRF that is deleted. The run's own addresses have gone by then."""
    node, name = change.port.node, str(change.upper)
    found = await network.interfaces(session, node)
    members = [each.name for each in found.values() if name in (each.master, each.parent)]
    addresses = (
        [a.cidr for a in found[name].addresses if a.scope == "global" and not a.dynamic] if name in found else []
    )
    return next((each for each in (*members, *addresses) if (node, each) not in since.joined), None)


async def _harm(session: Session, change: Change, since: _Since) -> str | None:
    carrier = await pending.login_at_risk(session, change.port, change.netdev, change.setting)
    if not carrier and change.setting == "vrf-table":  # Another port may share the VRF.
        node = change.port.node
        found, logins = await network.interfaces(session, node), await network.carrying_ssh(session, node)
        carrier = next((name for name, entry in found.items() if name in logins and entry.vrf == change.upper), None)
    if carrier:
        return f"{carrier} now carries this SSH login."
    if change.setting in ("vlan", "vrf-table") and (user := await _other_user(session, change, since)):
        return f"{change.upper} now has {user}, which this run did not give it."
    # Bringing up a port that a drill left down can only help a job.
    users = (since.busy.get(end.node) for end in session.fabric.topology.cable(change.port) if change.before != "up")
    return next((user.summary for user in users if user), None)


async def make_again(run: Run, transport: Transport) -> None:
    """Make a run's changes again. A simulated fabric ends with its run, and needs this before it can be reverted."""
    nodes, changes = Nodes(run.fabric(), transport, keep=lambda _: None), run.changes_in_place()
    session, before = nodes.session(), await links.snapshot(nodes, _cable_ends(nodes, (each.port for each in changes)))
    for change in changes:
        if await settings.current(session, change) != change.after:
            await attempt(settings.write(session, change, change.after))
    await links.settle(nodes, before, changes)
