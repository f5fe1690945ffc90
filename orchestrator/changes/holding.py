"""A change that lasts only while railcheck holds it. The node undoes it, whatever becomes of railcheck."""

import asyncio
import math
import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from orchestrator.probes.answers import Obstacle
from orchestrator.probes.nodes import Session
from orchestrator.record.results import Problem
from orchestrator.transport.requests import Command

Argv = Sequence[str]

UNDO_TRIES = 30
"""A second apart. A route may have to wait for its link, and a directory for its last file to be closed."""
_HELD, _REFUSED = "held", "refused: "
# Its arguments are the seconds to hold for, the change, and the commands that undo it.
# The inner shell leaves the session and its mark behind, so the watchdog does not stop it. It reads from `sleep`,
# which the watchdog does stop: the end of that pipe is its cue. Being one process, it cannot undo before it has done.
_SCRIPT = f"""seconds=$1; shift
sleep "$seconds" | RAILCHECK_SESSION= setsid sh -c 'trap "" HUP INT PIPE TERM
said=$(eval "$1" 2>&1) || {{ printf "{_REFUSED}%s\\n" "$said"; exit; }}
echo {_HELD}; exec >/dev/null 2>&1; shift; cat; tries={UNDO_TRIES}
for undo; do until eval "$undo" || [ $((tries -= 1)) -le 0 ]; do sleep 1; done; done' "$0" "$@"
"""


def command(change: Argv, undo: Sequence[Argv], longest_s: float, *, sudo: bool) -> Command:
    seconds = math.ceil(longest_s)
    argv = ("sh", "-c", _SCRIPT, "railcheck-hold", str(seconds), *map(shlex.join, (change, *undo)))
    return Command(argv, deadline_s=seconds + UNDO_TRIES, sudo=sudo)


@asynccontextmanager
async def held(session: Session, node: str, hold: Command, part: str, deed: str) -> AsyncIterator[None]:
    """Enter once the change is made. Leaving sets off its undoing, and does not wait for that to end.

    `deed` says what is done to `part`, as in "take eth1 down".
    """
    said: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    def hear(line: str) -> None:
        if not said.done() and line.startswith((_HELD, _REFUSED)):
            said.set_result(line.strip())

    running = asyncio.create_task(session.nodes.run(node, [hold], on_line=hear))
    try:
        either: list[asyncio.Future[object]] = [said, running]  # type: ignore[list-item]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not said.done():
            (answer,) = running.result()
            raise _failed(part, f"railcheck could not {deed} on {node}: {session.cite(answer).ran().complaint}.")
        if said.result() != _HELD:
            raise _failed(part, f"railcheck could not {deed} on {node}: {said.result().removeprefix(_REFUSED)}.")
        yield
        if running.done():
            session.cite(running.result()[0])
            raise _failed(part, f"railcheck did {deed} on {node}, but the node undid that before the test was over.")
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)


def _failed(part: str, summary: str) -> Obstacle:
    remedy = "Put that right, and run again. Nothing has to be undone."
    return Obstacle(Problem(status="error", cause="change-failed", parts=(part,), summary=summary, next=remedy))
