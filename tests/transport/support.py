"""Helpers for the tests of the transport, here and in the SSH lab."""

import asyncio
import functools
import time

from orchestrator.transport.requests import Command


def synchronous(test):
    """Run an async test on a loop of its own. The limit turns a hang into a failure."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 90))

    return run


def sh(script, *words, **options):
    return Command(("sh", "-c", script, "sh", *map(str, words)), **options)


async def eventually(condition, timeout_s=10.0):
    """Poll, leaving the loop free for heartbeats, and return the condition's last value."""
    give_up_at = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > give_up_at:
            break
        await asyncio.sleep(0.05)
    return value
