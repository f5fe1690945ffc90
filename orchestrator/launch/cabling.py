"""The cables of an inventory: as planned, and a watch on them."""

import shlex

from orchestrator.checks.cabling.check import Cabling
from orchestrator.checks.ports.link import Link
from orchestrator.engine.cables import Reconnecting, Watch, planned
from orchestrator.engine.plan import Plan
from orchestrator.launch import transports
from orchestrator.launch.errors import Refusal
from orchestrator.launch.request import Request
from orchestrator.record.cables import Cables
from orchestrator.spec.fabric import Fabric, Gpus
from orchestrator.transport.base import Prompter, Transport


def cabled(fabric: Fabric) -> Fabric:
    if not fabric.ports:
        raise Refusal("bad-input", "The inventory has no rails, and so no cables.")
    return fabric


def _cabling(plan: Plan) -> Cabling:
    """As the platform's playbook has it, or else as the inventory's settings do."""
    steps = (check for check in plan.checks if isinstance(check, Cabling))
    return next(steps, None) or Cabling(**plan.fabric.settings.get(Cabling.name, {})).prepared(plan.fabric)


def as_planned(plan: Plan) -> Cables:
    return planned(plan.fabric, _cabling(plan))


def watch(request: Request, plan: Plan, prompter: Prompter | None) -> Watch:
    def connect(asks: Prompter | None) -> Transport:
        if request.sim:
            return transports.simulated(plan.fabric, transports.simulation_of(request))
        # Pods ask for the design's GPUs, and a second connection would find them held by the first.
        return transports.over_ssh(plan.fabric.having(gpus=Gpus()), request.accept_new_host_keys, asks)

    transport = Reconnecting(connect, prompter)
    return Watch(plan.fabric, transport, _bring_up(request, plan), _cabling(plan), simulated=request.sim)


def _bring_up(request: Request, plan: Plan) -> str:
    """The run that switches the ports on and gives them link-local addresses, and goes no further."""
    numbers = {each.step.check: each.step.number for each in reversed(plan.steps)}
    words = ["railcheck", "run", "--apply"]
    if number := numbers.get(Cabling.name, numbers.get(Link.name)):
        words += ["--steps", str(number)]
    words += ["-i", str(request.inventory)] if request.inventory else []
    words += ["--machine", request.machine] if request.machine else []
    return shlex.join([*words, "--sim"] if request.sim else words)
