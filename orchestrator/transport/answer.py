"""Reads what `supervisor.sh` sends back. Pure: bytes go in, outputs come out."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from orchestrator.transport.requests import Command, Ending, Output, Read, Request, Resolve
from orchestrator.transport.script import deadline_s

STREAM_CAP_BYTES = 8 * 1024 * 1024
"""What is kept of each stream of each request."""

Stream = Literal[1, 2]
STDOUT: Stream = 1
STDERR: Stream = 2
Record = list[str]

_TIMEOUT_STATUSES = (124, 137)
_CLOCK_STEP_S = 0.02
_PIECE = re.compile(rb"([12]) (\d+) ([+.!])(.*)", re.DOTALL)


class Splitter:
    """Splits one stream into data and records. A record runs from the mark to the end of its line."""

    def __init__(self, mark: str) -> None:
        self._mark = mark.encode()
        self._held = b""

    def feed(self, data: bytes) -> Iterator[bytes | Record]:
        self._held += data
        while self._held:
            before, found, after = self._held.partition(self._mark)
            if not found:
                before = before[: len(before) - self._possible_mark_length()]
            if before:
                self._held = self._held[len(before) :]
                yield before
            if not found or b"\n" not in after:
                return
            record, _, self._held = after.partition(b"\n")
            yield _text(record).split(" ")

    def _possible_mark_length(self) -> int:
        if self._held[-1] not in self._mark:  # As when it ends a line.
            return 0
        return next((n for n in range(len(self._mark) - 1, 0, -1) if self._held.endswith(self._mark[:n])), 0)


@dataclass
class _Capture:
    data: bytearray = field(default_factory=bytearray)
    cut: bool = False
    whole: bool = False
    owes_newline: bool = False

    def add(self, data: bytes) -> None:
        room = STREAM_CAP_BYTES - len(self.data)
        self.data += data[:room]
        self.cut |= len(data) > room


@dataclass
class _Reply:
    request: Request
    streams: dict[int, _Capture] = field(default_factory=lambda: {STDOUT: _Capture(), STDERR: _Capture()})
    ending: Ending | None = None
    status: int = 0
    duration_s: float = 0.0
    open_line: bytearray = field(default_factory=bytearray)
    owes_blank_line: bool = False


class Answer:
    """Collects the answer to one batch."""

    def __init__(
        self, requests: Sequence[Request], *, together: bool, on_line: Callable[[str], None] | None = None
    ) -> None:
        self._replies = [_Reply(request) for request in requests]
        self._together = together
        self._on_line = on_line
        self._writing = {} if together else dict.fromkeys((STDOUT, STDERR), self._replies[0])
        self._pieces = b""
        self._done: set[Stream] = set()
        self._sockets_before: set[str] = set()
        self.begun = len(requests) if together else 1
        """How many requests the node has started. The first one is taken to start at once."""
        self.surveys = 0
        self.listening: set[int] = set()
        """Ports with a listener that was not there before the batch."""

    @property
    def complete(self) -> bool:
        return len(self._done) == 2

    @property
    def undisturbed(self) -> bool:
        """Nothing had to be stopped."""
        return all(reply.ending in ("exited", "missing") for reply in self._replies)

    def ended(self, index: int) -> bool:
        return self._replies[index].ending is not None

    def feed(self, stream: Stream, item: bytes | Record) -> None:
        if not isinstance(item, bytes):
            self._note(stream, item)
        elif not self._together:
            if reply := self._writing.get(stream):
                reply.streams[stream].add(item)
                self._show(reply, stream, item)
        elif stream == STDOUT:
            *lines, self._pieces = (self._pieces + item).split(b"\n")
            for line in lines:
                if piece := _PIECE.fullmatch(line):
                    self._add_piece(self._replies[int(piece[2])], int(piece[1]), piece[3], piece[4])

    def output(self, index: int) -> Output:
        """What a request has given so far. One whose end was never reported counts as stopped."""
        reply = self._replies[index]
        stdout, stderr = reply.streams[STDOUT], reply.streams[STDERR]
        ending = reply.ending or "stopped"
        if ending == "missing" and isinstance(reply.request, Command):
            complaint = f"{reply.request.argv[0]}: command not found\n"
        else:
            complaint = _text(stderr.data)
        return Output(
            stdout=_present(reply.request, _text(stdout.data)),
            stderr=complaint,
            exit_status=reply.status if ending == "exited" else None,
            ending=ending,
            duration_s=reply.duration_s,
            truncated=any(capture.cut or not capture.whole for capture in (stdout, stderr)),
        )

    def _note(self, stream: Stream, record: Record) -> None:
        match record:
            case ["begin", index]:
                self._finish_writing(stream)
                self._writing[stream] = self._replies[int(index)]
                self.begun = max(self.begun, int(index) + 1)
            case ["end", index, ending, status, hundredths]:
                reply = self._replies[int(index)]
                reply.status, reply.duration_s = int(status), int(hundredths) / 100
                reply.ending = _ending(reply, ending)
            case ["done"]:
                self._finish_writing(stream)
                self._done.add(stream)
            case ["listener", _, inode] if not self.surveys:
                self._sockets_before.add(inode)
            case ["listener", port, inode] if inode not in self._sockets_before:
                self.listening.add(int(port, 16))
            case ["surveyed"]:
                self.surveys += 1

    def _finish_writing(self, stream: Stream) -> None:
        if reply := self._writing.pop(stream, None):
            reply.streams[stream].whole = True
            if stream == STDOUT and reply.open_line:
                self._show(reply, stream, b"\n")

    def _add_piece(self, reply: _Reply, stream: int, kind: bytes, data: bytes) -> None:
        capture = reply.streams[stream]
        if kind == b"!":
            capture.whole = True
            return
        # The very last newline is the supervisor's, so each one is held until more follows.
        capture.add(b"\n" + data if capture.owes_newline else data)
        capture.owes_newline = kind == b"."
        if stream == STDOUT:
            if reply.owes_blank_line:
                self._show(reply, stream, b"\n")
            reply.owes_blank_line = capture.owes_newline and not (data or reply.open_line)
            if not reply.owes_blank_line:
                self._show(reply, stream, data + b"\n" if capture.owes_newline else data)

    def _show(self, reply: _Reply, stream: int, data: bytes) -> None:
        if self._on_line is None or stream != STDOUT:
            return
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, reply.open_line = reply.open_line + end, bytearray()
            for shown in _present(reply.request, _text(line) + "\n").split("\n")[:-1]:
                self._on_line(shown)
        reply.open_line += rest[: STREAM_CAP_BYTES - len(reply.open_line)]


def _ending(reply: _Reply, reported: str) -> Ending:
    if reported == "missing":
        return "missing"
    # A tool may exit with the statuses of `timeout` too, but not just as its time is up.
    if reply.status in _TIMEOUT_STATUSES and reply.duration_s >= deadline_s(reply.request) - _CLOCK_STEP_S:
        return "deadline"
    return "stopped" if reported == "stopped" else "exited"


def _present(request: Request, stdout: str) -> str:
    """Put what grep and realpath print into the form that the request promises."""
    if isinstance(request, Read):
        return re.sub(r"(?m)^([^\0\n]*)\0", "\\1\t", stdout)
    if isinstance(request, Resolve):
        paths, _, targets = stdout.partition("\0\0")
        pairs = zip(paths.split("\0"), targets.split("\0")[:-1], strict=False)
        return "".join(f"{path}\t{target}\n" for path, target in pairs)
    return stdout


def _text(data: bytes | bytearray) -> str:
    return data.decode(errors="replace")
