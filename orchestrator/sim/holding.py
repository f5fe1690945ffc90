"""The shell script that makes a change, and undoes it when its time is up or it is stopped."""

import shlex

from orchestrator.sim.process import Exit, Process

_TRIES = 30


async def hold(process: Process, args: list[str]) -> None:
    seconds, change, *undo = args
    if complaint := await _complaint(process, change):
        process.say(f"refused: {complaint}")
    else:
        process.say("held")
    try:
        await process.world.clock.sleep(float(seconds))
    finally:
        process.world.clock.catch_up()
        tries = _TRIES
        for line in () if complaint else undo:
            while await _complaint(process, line) and (tries := tries - 1) > 0:
                await process.world.clock.sleep(1)


async def _complaint(process: Process, line: str) -> str:
    """Run a command, and give what it said if it failed."""
    child = Process(process.world, process.host, process.tools, process.root, dict(process.env), process.pid + 1)
    try:
        await child.exec(shlex.split(line), "sh: 1: eval: {}: not found")
    except Exit as end:
        return "\n".join(child.stderr or [f"exit status {end.status}"]) if end.status else ""
    return ""
