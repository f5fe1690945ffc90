"""Starts a shell on this machine, for Slurm's commands where railcheck runs on the login host itself."""

import asyncio
import os
from typing import cast

from orchestrator.transport.answer import STDERR, STDOUT
from orchestrator.transport.passwords import SSH_VARIABLE, SUDO_VARIABLE
from orchestrator.transport.session import Channel, Receiver


class _Shell(asyncio.SubprocessProtocol):
    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._input = cast(asyncio.WriteTransport, self._process.get_pipe_transport(0))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._receiver.received(STDOUT if fd == STDOUT else STDERR, data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._receiver.closed(None)

    def write(self, data: bytes) -> None:
        if not self._input.is_closing():
            self._input.write(data)

    def write_eof(self) -> None:
        self._input.write_eof()

    def close(self) -> None:
        self._process.close()


async def start(command: str, receiver: Receiver) -> Channel:
    """In a session of its own, so that Ctrl-C reaches only railcheck, which then stops things in order."""
    env = {name: value for name, value in os.environ.items() if name not in (SSH_VARIABLE, SUDO_VARIABLE)}
    loop = asyncio.get_running_loop()
    return (await loop.subprocess_shell(lambda: _Shell(receiver), command, env=env, start_new_session=True))[1]
