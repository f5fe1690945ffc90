"""Renders requests as POSIX sh for `supervisor.sh`. All quoting happens here."""

import re
from collections.abc import Sequence
from importlib.resources import files
from shlex import quote

from orchestrator.transport.requests import DEFAULT_DEADLINE_S, Command, Locate, Read, Request, Resolve, Write

GRACE_S = 3
"""From TERM to KILL."""
SILENCE_S = 4
"""The node ends everything after this long without a heartbeat, or up to half as long again."""

LOGIN_COMMAND = "exec /bin/sh"
"""All that the login shell reads. It means the same to bash, tcsh and fish."""
HEARTBEAT = "rc_beat\n"

_OWN_DIRECTORIES = '"$HOME/.railcheck/bin" /opt/railcheck/bin'
_USUAL_DIRECTORIES = (
    "/usr/local/sbin /usr/local/bin /usr/sbin /usr/bin /sbin /bin /usr/local/cuda/bin"
    " /usr/mpi/gcc/*/bin /opt/mellanox/*/bin"
)
_SUPERVISOR = "".join(
    files(__package__).joinpath(name).read_text(encoding="utf-8") for name in ("processes.sh", "supervisor.sh")
)


def needs_root(request: Request) -> bool:
    return isinstance(request, Write) or (isinstance(request, Command | Read) and request.sudo)


def deadline_s(request: Request) -> float:
    # To `timeout`, zero means never.
    return max(request.deadline_s, 0.01) if isinstance(request, Command) else DEFAULT_DEADLINE_S


def is_look(request: Request) -> bool:
    """Whether it should be over at once. `timeout` would double its cost, so the control host times it."""
    if isinstance(request, Command):
        return request.deadline_s == DEFAULT_DEADLINE_S and not request.env
    return not isinstance(request, Write)


def opening(session_id: str, search: Sequence[str], *, root: bool, with_password: bool = False) -> str:
    """Turn the login's `sh` into a fresh one in its own process session, through sudo if need be.

    Its records are marked with `session_id`: `user UID`, `password` each time sudo asks, and `ready`.
    A shell reads ahead, so nothing but a password may be sent before `ready`.
    """
    directories = " ".join(f'"$HOME"/{_word(d[2:])}' if d.startswith("~/") else _word(d) for d in search)
    asking = f"-S -p '{session_id}password\n'" if with_password else "-n"
    hand_over = f"echo {session_id}ready; exec setsid -w /bin/sh"
    return f"""{{
while read -r rc_key rc_ rc_user rc_ && [ "$rc_key" != Uid: ]; do :; done </proc/self/status
rc_path= rc_root_path=
echo "{session_id}user $rc_user"
echo "{session_id}user $rc_user" >&2
IFS=:
for rc_directory in {directories} {_OWN_DIRECTORIES} $PATH {_USUAL_DIRECTORIES}; do
    case $rc_directory in */\\*/bin | [!/]* | '') continue ;; esac
    rc_path=$rc_path:$rc_directory
    case $rc_directory/ in "${{HOME%/}}"/*) [ "$HOME" = / ] || continue ;; esac
    rc_root_path=$rc_root_path:$rc_directory
done
unset LANGUAGE
export LC_ALL=C PATH="${{rc_path#:}}"
if {"true" if root else "false"} && [ "$rc_user" != 0 ]; then
    PATH=${{rc_root_path#:}}
    command -v sudo >/dev/null || {{ echo 'sudo is not installed' >&2; exit 127; }}
    exec sudo {asking} -- /bin/sh -c 'export PATH="$1" LC_ALL=C; {hand_over}' sh "$PATH"
fi
{hand_over}
}}
"""


def supervisor(session_id: str, mark: str) -> str:
    """Define the orders below and start the watchdog. It answers with the record `supervising`."""
    settings = f"rc_mark={mark} rc_id={session_id} rc_grace_s={GRACE_S} rc_silence_s={SILENCE_S}"
    return f"{{\n{settings}\n{_SUPERVISOR}}}\n"


def batch(
    requests: Sequence[Request], *, together: bool, live: bool = False, ports: Sequence[int] = (), watched: bool = False
) -> str:
    """Run requests in the background, so that the shell goes on hearing heartbeats.

    The braces keep a batch that arrives only in part from running at all. `ports` are surveyed before it starts.
    `watched` says that the caller ends a look which overruns.
    """
    calls = [
        f"{index} {_call(request, timed=not (watched and is_look(request)))}" for index, request in enumerate(requests)
    ]
    if together:
        lines = [
            # Without this option, mawk waits for a full buffer. Other awks ignore it.
            f"rc_awk_options={'-Winteractive' if live else ''}",
            "{",
            *(f"rc_alongside {call} &" for call in calls),
            f"wait; }} 8>&1 | rc_after_all {len(calls)}",
        ]
    else:
        lines = [f"rc_in_turn {call}" for call in calls]
    before = [_listeners(ports)] if ports else []
    return "\n".join(["{", *before, *lines, "rc_say_on_both done", "} </dev/null & rc_batch=$!", ""])


def survey(ports: Sequence[int]) -> str:
    """Report the sockets that listen on these ports."""
    return f"{_listeners(ports)} &\n"


def _listeners(ports: Sequence[int]) -> str:
    return f"rc_listeners '{'|'.join(f'{port:04X}' for port in ports)}'"


def _call(request: Request, *, timed: bool) -> str:
    seconds = f"{deadline_s(request):.2f}" if timed else "''"
    match request:
        case Command(argv=argv, env=env):
            if not argv or any(not name or "=" in name for name in env):
                raise ValueError(f"not a command that can be run: {request}")
            if not timed:
                return f"rc_look {_words(argv)}"
            path = _word(env["PATH"]) if "PATH" in env else '"$PATH"'
            settings = f"env -- {_words([f'{name}={value}' for name, value in env.items()])}" if env else ""
            return f'rc_command {_word(argv[0])} {path} {settings} "$rc_timeout" -k {GRACE_S} {seconds} {_words(argv)}'
        case Read(patterns=patterns):
            return f"rc_read {seconds} {' '.join(map(_pattern, patterns))}"
        case Resolve(patterns=patterns):
            return f"rc_resolve {seconds} {' '.join(map(_pattern, patterns))}"
        case Locate(names=names):
            return f"rc_locate {_words(names)}"
        case Write(path=path, text=text):
            return f"rc_write {seconds} {_words([path, text])}"


def _pattern(pattern: str) -> str:
    return "".join(part if part in ("*", "?") else _word(part) for part in re.split(r"([*?])", pattern))


def _words(words: Sequence[str]) -> str:
    return " ".join(map(_word, words))


def _word(word: str) -> str:
    if "\0" in word:
        raise ValueError(f"a NUL character cannot be sent to a node: {word!r}")
    return quote(word)
