"""How commands answer: text or one JSON document, and errors with a stable code."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel
from pydantic_core import to_json
from rich.console import RenderableType
from typer import TyperException

from orchestrator.launch.errors import Refusal, as_refusal, own_fault
from orchestrator.views import terminal
from orchestrator.views.documents import FailureEvent
from orchestrator.views.words import printable

# Windows reports a write to a closed pipe as an invalid argument.
_READER_GONE = {errno.EPIPE, errno.EINVAL} if sys.platform == "win32" else {errno.EPIPE}


def require_writable(path: Path) -> None:
    """Checked before the work, so that a typing mistake does not cost a run."""
    directory = path.resolve().parent
    # Writing is by renaming, which would put a file in the place of a device or a pipe.
    if (path.exists() and not path.is_file()) or not directory.is_dir() or not os.access(directory, os.W_OK):
        raise Refusal("bad-usage", f"{path} cannot be written. Give a regular file in a directory that exists.")


@contextmanager
def reader_may_leave() -> Iterator[None]:
    """As under `| head`. That must neither end a run nor change its exit status."""
    try:
        yield
    except OSError as error:
        if error.errno not in _READER_GONE:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def answer(document: BaseModel, lines: Iterable[RenderableType], *, as_json: bool) -> None:
    with reader_may_leave():
        if as_json:
            print(to_json(document, indent=1, ensure_ascii=True, inf_nan_mode="null").decode(), flush=True)
        else:
            terminal.show(lines)


def as_file(text: str) -> None:
    """Prints the bytes that a file would hold, whatever the system's encoding and line ending are."""
    with reader_may_leave():
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()


def fail(error: Exception, *, as_json: bool, as_event: bool = False) -> int:
    """Report an error that ended a command, and give the exit status."""
    refusal = as_refusal(error)
    if isinstance(error, TyperException):
        refusal = Refusal("bad-usage", f"{error.format_message()} See `railcheck --help`.")
    if refusal is None:
        refusal = own_fault(error)
    document = refusal.document()
    if as_json or as_event:
        line = FailureEvent(error=document.error, time=datetime.now(UTC)) if as_event else document
        print(line.model_dump_json(ensure_ascii=True))
    else:
        print(printable(str(refusal), lines=True), file=sys.stderr)
    return refusal.exit_status
