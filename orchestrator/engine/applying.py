"""A step's changes: made under `--apply`, and otherwise only listed."""

import asyncio

from orchestrator.changes import settings
from orchestrator.checks.base import about
from orchestrator.engine.context import StepContext
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Session
from orchestrator.record.changes import Change
from orchestrator.record.events import ChangeSeen
from orchestrator.record.results import Problem, Result
from orchestrator.spec.fabric import Port


async def list_changes(context: StepContext) -> None:
    """Blocked ports are included, so that one read-only run shows all that `--apply` would do."""
    check, session = context.planned.check, context.nodes.session()
    # A node that is blocked as a whole cannot be asked, or its device names cannot be trusted.
    ports = (port for node in context.fabric.nodes if not context.blocker(node) for port in node.ports)
    for changes in await asyncio.gather(*(attempt(check.changes(context, session, port)) for port in ports)):
        for change in () if isinstance(changes, Obstacle) else changes:
            context.emit(ChangeSeen(change=change, made=False))


async def make_changes(context: StepContext) -> bool:
    """Bring every unblocked port to the step's desired state, and say whether anything had to be changed."""
    ports = [port for port in context.fabric.ports if not context.blocker(port)]
    sessions = [context.nodes.session() for _ in ports]
    outcomes = await asyncio.gather(*(attempt(_converge(context, *pair)) for pair in zip(sessions, ports, strict=True)))
    for port, session, outcome in zip(ports, sessions, outcomes, strict=True):
        if isinstance(outcome, Obstacle):
            context.report(about(port, Result.of("change", outcome.problem), session))
    context.block_on_results()
    if not any(outcomes):
        return False
    # A link needs both of its ends, so a port can be waiting for a change that was made to another.
    cables = {
        end
        for port, outcome in zip(ports, outcomes, strict=True)
        if outcome is True
        for end in context.fabric.cable(port)
    }
    waiting = [port for port in ports if port in cables and not any(map(context.blocker, context.fabric.cable(port)))]
    await asyncio.gather(*(attempt(context.planned.check.settle(context.nodes.session(), port)) for port in waiting))
    return True


async def _converge(context: StepContext, session: Session, port: Port) -> bool:
    changes = await context.planned.check.changes(context, session, port)
    for change in (change for change in changes if change.refused):
        context.emit(ChangeSeen(change=change, made=False))
    if refused := next((change for change in changes if change.refused), None):
        raise Obstacle(_refusal(refused))
    for change in changes:
        await _make(context, session, change)
    if any(change.setting == "managed" for change in changes):
        # Some versions of NetworkManager switch a port off as they let go of it.
        for change in await context.planned.check.changes(context, session, port):
            await _make(context, session, change)
    return bool(changes)


async def _make(context: StepContext, session: Session, change: Change) -> None:
    context.journal("making", change)
    await settings.write(session, change, change.after)
    context.emit(ChangeSeen(change=change, made=True))


def _refusal(change: Change) -> Problem:
    return Problem(
        status="error",
        cause="carries-ssh",
        parts=(change.port.name,),
        summary=f"railcheck did not {change.summary} on {change.port.node}: {change.refused}.",
        next="Log in over a network that shares no port or subnet with the rails, or make the change by hand.",
    )
