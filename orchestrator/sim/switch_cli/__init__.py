"""A login to an Ethernet switch, and the command line that answers there."""

import asyncio
from dataclasses import dataclass, field, replace

from orchestrator.sim.switch_cli import cumulus, eos, sonic
from orchestrator.sim.switch_cli.view import View, host_name, system_of
from orchestrator.sim.switches import Switch
from orchestrator.sim.world import World
from orchestrator.transport.base import NodeUnavailable
from orchestrator.transport.requests import Output, Show
from orchestrator.transport.switches import AT_ONCE

LOGIN_S = 1.0
NO_ANSWER_S = 20.0
_COMMAND_LINES = {"cumulus": cumulus.answer, "eos": eos.answer, "sonic": sonic.answer}


@dataclass
class _Logins:
    """Of the world: the turns on each switch that a run, which has a loop of its own, has logged in to."""

    turns: dict[tuple[asyncio.AbstractEventLoop, str], asyncio.Semaphore] = field(default_factory=dict)


async def show(world: World, name: str, request: Show) -> Output:
    """What a command costs is an estimate: see each command line."""
    switch, logins = _find(world, name), world.state(_Logins)
    if not (switch and switch.powered and switch.managed):
        await world.clock.sleep(NO_ANSWER_S)
        summary = f"Could not connect to {name}: no answer within {NO_ANSWER_S:g} s."
        raise NodeUnavailable(
            name, "node-unreachable", summary, "Check that the host is up, and that its name is right."
        )
    key = asyncio.get_running_loop(), name
    await world.clock.sleep(LOGIN_S * (key not in logins.turns))
    async with logins.turns.setdefault(key, asyncio.Semaphore(AT_ONCE)):
        world.clock.catch_up()
        output = _COMMAND_LINES[system_of(world)](View(world, switch), request.line, request.sudo)
        await world.clock.sleep(min(output.duration_s, request.deadline_s))
    if output.duration_s > request.deadline_s:
        return Output(exit_status=None, ending="deadline", duration_s=request.deadline_s)
    return replace(output, stdout=output.stdout and output.stdout + "\n")


def _find(world: World, name: str) -> Switch | None:
    return world.switches.get(name) or next((each for each in world.switches.values() if host_name(each) == name), None)
