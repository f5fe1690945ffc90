"""What can be asked of a node, and what comes back."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

DEFAULT_DEADLINE_S = 30.0
_quote = lru_cache(maxsize=65536)(shlex.quote)


@dataclass(frozen=True)
class Command:
    """Run one program. No shell reads `argv` or `env`, so every word arrives literally."""

    argv: tuple[str, ...]
    deadline_s: float = DEFAULT_DEADLINE_S
    env: Mapping[str, str] = field(default_factory=dict, hash=False)
    sudo: bool = False
    simulated: "Simulated | None" = field(default=None, compare=False, repr=False, kw_only=True)
    start_s: float = field(default=0.0, kw_only=True)
    """The part of the deadline that is for starting a container. A server has that much longer to listen."""

    def __str__(self) -> str:
        settings = ("env", *(f"{name}={value}" for name, value in self.env.items())) if self.env else ()
        return "sudo " * self.sudo + " ".join(map(_quote, (*settings, *self.argv)))


_GREP_SCRIPT = 'command -v "$2" >/dev/null || exit 127; w=$1 p=$2 o=$3; shift 3; '
_GREP_SCRIPT += 'for s; do "$p" "$o" "$s" | grep -FH --label="$s" -e "$w"; done; true'


@dataclass(frozen=True, kw_only=True)
class RemoteGrep(Command):
    """Run a program on each subject, and grep its output for a word on the node.

    Answers `SUBJECT:LINE`, and exits 127 if the program is missing. `ethtool -S` prints thousands of lines a port.
    """

    commands: dict[str, Command] = field(compare=False)
    """By subject."""
    word: str

    @classmethod
    def of(cls, program: str, option: str, subjects: Sequence[str], word: str) -> "RemoteGrep":
        commands = {subject: Command((program, option, subject)) for subject in subjects}
        return cls(("sh", "-c", _GREP_SCRIPT, "sh", word, program, option, *subjects), commands=commands, word=word)

    def filtered(self, subject: str, stdout: str) -> str:
        """One subject's part of the answer, given all that the program printed for it."""
        return "".join([f"{subject}:{line}\n" for line in stdout.split("\n") if self.word in line])


_READ_ONLY = re.compile(
    r"(nv )?show [a-z0-9 -]+( \| json| \| include [a-z^|.-]+)?"
    r"|vtysh -c 'show [a-z ]+'|ip -j -s -s link show|l1-show all -p|sonic-cfggen -d --var-json [A-Z_]+"
    r"|(sonic-db-dump -n COUNTERS_DB -k '[\w:?]+'( && |$))+"
)


@dataclass(frozen=True)
class Show(Command):
    """All that can be asked of a switch: one line, which its own command line reads, and which can change nothing."""

    def __post_init__(self) -> None:
        if not _READ_ONLY.fullmatch(self.line):
            raise ValueError(f"`{self.line}` is not known to be read-only")

    @property
    def line(self) -> str:
        return " ".join(self.argv)

    def __str__(self) -> str:
        return "sudo " * self.sudo + self.line


@dataclass(frozen=True)
class Read:
    """Read small text files. Answers `PATH<tab>LINE` for each line; an absent or unreadable file gives nothing.

    In a pattern, `*` and `?` are wildcards within one path component and all else is literal.
    """

    patterns: tuple[str, ...]
    sudo: bool = False

    def __str__(self) -> str:
        return f"{'sudo ' if self.sudo else ''}grep -H '' {' '.join(self.patterns)}"


@dataclass(frozen=True)
class Resolve:
    """Follow links. Answers `PATH<tab>REAL_PATH` for each path that exists. Patterns are as in `Read`."""

    patterns: tuple[str, ...]

    def __str__(self) -> str:
        return f"realpath {' '.join(self.patterns)}"


@dataclass(frozen=True)
class Locate:
    """Find programs as `Command` would. Answers `NAME<tab>PATH` for each one found."""

    names: tuple[str, ...]

    def __str__(self) -> str:
        return f"command -v {shlex.join(self.names)}"


@dataclass(frozen=True)
class Write:
    """Replace a file with `text` in one step, as root and readable by root alone."""

    path: str
    text: str

    def __str__(self) -> str:
        return f"sudo tee {shlex.quote(self.path)} <<'END'\n{self.text}END"


Request = Command | Read | Resolve | Locate | Write


class Server(NamedTuple):
    """A command that will listen on a TCP port."""

    command: Command
    port: int


Ending = Literal["exited", "missing", "deadline", "stopped", "no-root"]
"""How a request ended: by itself; its program was not found; it ran out of time; we stopped it; sudo refused."""


@dataclass(frozen=True, slots=True)
class Output:
    """What one request printed. `exit_status` is None unless it ended by itself."""

    stdout: str = ""
    stderr: str = ""
    exit_status: int | None = 0
    ending: Ending = "exited"
    duration_s: float = 0.0
    truncated: bool = False

    @property
    def ok(self) -> bool:
        return self.exit_status == 0 and not self.truncated


@dataclass(frozen=True)
class Simulated:
    """What a program that the simulator has no model of prints there. A real node never sees this."""

    healthy: Output
    faulty: Output = Output(exit_status=1)
    """Under the fault `command-failed`."""


def needs_root(request: Request) -> bool:
    return isinstance(request, Write) or (isinstance(request, Command | Read) and request.sudo)
