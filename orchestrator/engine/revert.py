"""Undoes a run's changes from its journal, which also holds those that it was killed in the middle of."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from orchestrator.changes import settings
from orchestrator.probes import login
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Nodes, Session
from orchestrator.record.changes import Change, Undoing
from orchestrator.spec.fabric import Port
from orchestrator.store.runs import Run
from orchestrator.transport.base import Transport


async def revert(run: Run, transport: Transport) -> list[Undoing]:
    nodes = Nodes(run.fabric(), transport, keep=lambda _: None)
    by_port: dict[Port, list[Change]] = defaultdict(list)
    for change in reversed(run.changes_in_place()):
        by_port[change.port].append(change)
    if by_port:
        run.reopen_journal()
    try:
        done = await asyncio.gather(*(_undo_port(run, nodes.session(), changes) for changes in by_port.values()))
    finally:
        await nodes.close()
    return [undoing for port in done for undoing in port]


async def _undo_port(run: Run, session: Session, changes: Sequence[Change]) -> list[Undoing]:
    return [await _undo(run, session, change) for change in changes]


async def _undo(run: Run, session: Session, change: Change) -> Undoing:
    try:
        needed = await settings.current(session, change) != change.before
        if needed and change.netdev in await login.carrying_ssh(session, change.port.node):
            return Undoing(change=change, outcome="failed", reason=f"{change.netdev} now carries this SSH login.")
        if needed:
            await settings.write(session, change, change.before)
    except Obstacle as obstacle:
        return Undoing(change=change, outcome="failed", reason=obstacle.problem.summary)
    run.journal("undone", change)
    return Undoing(change=change, outcome="undone" if needed else "not-in-place")


async def make_again(run: Run, transport: Transport) -> None:
    """Make a run's changes again. A simulated fabric ends with its run, and needs this before it can be reverted."""
    session = Nodes(run.fabric(), transport, keep=lambda _: None).session()
    for change in run.changes_in_place():
        if await settings.current(session, change) != change.after:
            await attempt(settings.write(session, change, change.after))
