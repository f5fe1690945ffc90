"""A control process for the tests to interrupt and kill: `python -m tests.lab.ssh.controller KIND SSH_CONFIG`."""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path

from tests.lab.ssh.support import connect, server
from tests.transport.support import sh

# A tool that prints as it tidies up, and descendants that ignore TERM: in its group, in another, and in a new session.
STUBBORN = """
(trap '' TERM INT HUP; sleep 601 & setsid sleep 601 & exec env -i perl -e 'setpgrp; exec "sleep", 601') &
trap 'echo tidying >&2; touch /tmp/tidied-$1' TERM
while :; do sleep 602 & wait $!; done
"""
SLEEPERS = 4 * 3
TIDIED = ["tidied-alone", "tidied-alone-root", "tidied-root", "tidied-user"]


async def keep_busy(transport):
    def stubborn(name):
        return sh(STUBBORN, name, sudo=name.endswith("root"), deadline_s=60)

    async with transport.serve("n1", [server(5000), server(5001, sudo=True)]):
        await asyncio.gather(
            transport.run("n1", [stubborn("user"), stubborn("root"), sh("sleep 603")], together=True),
            transport.run("n1", [stubborn("alone"), sh("touch /tmp/ran-on")]),
            transport.run("n1", [stubborn("alone-root")]),
        )


async def main(kind, config):
    async with connect(kind, Path(config), ["n1"]) as transport:
        await keep_busy(transport)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(main(*sys.argv[1:]))
