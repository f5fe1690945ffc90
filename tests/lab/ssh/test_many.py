"""More nodes than log in at once."""

import asyncio
import socket

from tests.lab.ssh.support import refusal
from tests.transport.support import synchronous

TIMEOUT_S = 6


@synchronous
async def test_hung_nodes_wait_out_their_timeouts_together(network, reach):
    """Each has a port of this test's own that accepts a connection and never speaks."""
    listeners = {f"hung{number}": socket.create_server(("127.0.0.1", 0)) for number in range(100)}
    hosts = "".join(f"Host {name}\n  Port {own.getsockname()[1]}\n" for name, own in listeners.items())
    network.configure(f"HostName 127.0.0.1\nConnectTimeout {TIMEOUT_S}\n{hosts}")
    async with reach(list(listeners)) as transport:
        refusals = [asyncio.create_task(refusal(transport, name)) for name in listeners]
        await asyncio.wait(refusals, return_when=asyncio.FIRST_COMPLETED)
        assert not (await asyncio.wait(refusals, timeout=TIMEOUT_S - 0.5))[1]
        assert {task.result().cause for task in refusals} == {"node-unreachable"}
    for own in listeners.values():
        own.close()
