"""Switches get one SSH exec channel for each command. Some log in to a command line of their own, and not a shell."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from orchestrator.transport.base import NodeUnavailable
from orchestrator.transport.passwords import SWITCH_VARIABLE, NoPassword, Password, PromptQueue
from orchestrator.transport.requests import Ending, Output, Show
from orchestrator.transport.shell import WANTS_PASSWORD, Connector, gather_or_cancel
from orchestrator.transport.supervisor import STDERR, STDOUT, STREAM_CAP_BYTES, Stream

AT_ONCE = 4
"""On one switch, whose CPU is small and has routing to do."""


class Switches:
    def __init__(self, connector: Connector, questions: PromptQueue) -> None:
        self._connector = connector
        self._password = Password(SWITCH_VARIABLE, "Password for sudo on the switches", questions)
        self._turns: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(AT_ONCE))

    async def show(self, switch: str, requests: Sequence[Show]) -> list[Output]:
        spent_s = 0.0

        async def in_turn(show: Show) -> Output:
            """Once the batch has taken as long as one command may, the rest are not begun."""
            nonlocal spent_s
            async with self._turns[switch]:
                if spent_s >= AT_ONCE * show.deadline_s:
                    return Output(exit_status=None, ending="deadline")
                output = await self._show(switch, show)
                spent_s += output.duration_s
                return output

        return await gather_or_cancel(map(in_turn, requests))

    async def close(self) -> None:
        await self._connector.close()

    async def _show(self, switch: str, show: Show) -> Output:
        output = await self._exec(switch, "sudo -n " * show.sudo + show.line, show.deadline_s)
        if show.sudo and any(words in output.stderr for words in WANTS_PASSWORD):
            with suppress(NoPassword):
                async with self._password.attempt() as password:
                    output = await self._exec(switch, f"sudo -S -p '' {show.line}", show.deadline_s, password)
                    if _refused(output):
                        self._password.refused(switch)
                    elif output.ending == "exited":
                        self._password.accepted()
        return replace(output, exit_status=None, ending="no-root") if show.sudo and _refused(output) else output

    async def _exec(self, switch: str, line: str, deadline_s: float, password: str = "") -> Output:
        """Reading twice does no harm, so a connection that was lost, as an idle one may be, gets one more try."""
        for _ in range(2):
            reply = _Reply()
            channel = await self._connector.open(switch, line, reply)
            began = time.monotonic()
            try:
                if password:
                    channel.write(f"{password}\n".encode(errors="surrogateescape"))
                    channel.write_eof()
                await asyncio.wait([reply.ended], timeout=deadline_s)
            finally:
                channel.close()
            if not (lost := reply.ended.result() if reply.ended.done() else None):
                stdout, stderr = (data.decode(errors="replace") for data in reply.streams.values())
                status = channel.exit_status() if reply.ended.done() else None
                ending: Ending = "exited" if reply.ended.done() else "deadline"
                return Output(stdout, stderr, status, ending, time.monotonic() - began, reply.truncated)
        assert lost
        raise lost


def _refused(output: Output) -> bool:
    signs = (*WANTS_PASSWORD, "incorrect password", "Sorry, ", "not in the sudoers", "Authentication failed")
    return not output.ok and any(words in output.stderr for words in signs)


class _Reply:
    def __init__(self) -> None:
        self.streams = {STDOUT: bytearray(), STDERR: bytearray()}
        self.truncated = False
        self.ended: asyncio.Future[NodeUnavailable | None] = asyncio.get_running_loop().create_future()

    def received(self, stream: Stream, data: bytes) -> None:
        room = STREAM_CAP_BYTES - len(self.streams[stream])
        self.streams[stream] += data[:room]
        self.truncated |= len(data) > room

    def closed(self, failure: NodeUnavailable | None) -> None:
        if not self.ended.done():
            self.ended.set_result(failure)
