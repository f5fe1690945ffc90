"""What the person behind a run has agreed to. Consent to a drill is never assumed."""

import os

from orchestrator.checks.operator import Operator
from orchestrator.engine.plan import Plan
from orchestrator.launch.errors import Refusal
from orchestrator.launch.login import login_name
from orchestrator.launch.request import Request
from orchestrator.record.results import Result
from orchestrator.record.run import Record
from orchestrator.transport.base import Prompter

_LONGEST_NAME = 100


def operator_for(request: Request, plan: Plan, prompter: Prompter | None, earlier: Record | None) -> Operator:
    """`earlier` is the run that is resumed or replayed."""
    if earlier and request.replay:
        # No link goes down in a replay, but a run that drilled asked its nodes more.
        drilled = bool(earlier.invocation and earlier.invocation.allow_drills)
        return Operator(allows_drills=drilled, answered=_answers(plan, earlier))
    answered = _answers(plan, earlier) if earlier else {}
    return Operator(request.allow_drills, frozenset(request.confirm), prompter, _name(request), answered)


def refuse_contradictions(request: Request, plan: Plan) -> None:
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


def _name(request: Request) -> str:
    return (request.operator or os.environ.get("SUDO_USER") or login_name()).strip()


def _answers(plan: Plan, earlier: Record) -> dict[int, Result]:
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
