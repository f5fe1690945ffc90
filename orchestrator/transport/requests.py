"""What can be asked of a node, and what comes back."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

DEFAULT_DEADLINE_S = 30.0


@dataclass(frozen=True)
class Command:
    """Run one program. No shell reads `argv` or `env`, so every word arrives literally."""

    argv: tuple[str, ...]
    deadline_s: float = DEFAULT_DEADLINE_S
    env: Mapping[str, str] = field(default_factory=dict)
    sudo: bool = False

    def __str__(self) -> str:
        settings = [f"{name}={value}" for name, value in self.env.items()]
        return shlex.join([*(["sudo"] if self.sudo else []), *(["env", *settings] if settings else []), *self.argv])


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


@dataclass(frozen=True)
class Server:
    """A command that will listen on a TCP port."""

    command: Command
    port: int


Ending = Literal["exited", "missing", "deadline", "stopped", "no-root"]
"""How a request ended: by itself; its program was not found; it ran out of time; we stopped it; sudo refused."""


@dataclass(frozen=True)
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
