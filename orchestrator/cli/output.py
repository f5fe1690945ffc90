"""How commands answer: text or one JSON document, and errors with a stable code."""

import dataclasses
import os
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

from pydantic_core import to_json
from rich.console import RenderableType
from typer import TyperException

from orchestrator.spec.problems import SpecError
from orchestrator.store.files import StoreError
from orchestrator.views import terminal
from orchestrator.views.words import printable

EXIT = {"pass": 0, "fail": 1, "incomplete": 3}
BAD_INPUT = 2


class Refusal(Exception):
    """A command cannot do what it was asked."""

    def __init__(self, code: str, message: str, exit_status: int = BAD_INPUT) -> None:
        super().__init__(message)
        self.code = code
        self.exit_status = exit_status


def require_writable(path: Path) -> None:
    """Checked before the work, so that a typing mistake does not cost a run."""
    if path.is_dir() or not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise Refusal("bad-usage", f"{path} cannot be written. Give a file in a directory that exists.")


def answer(document: object, lines: Iterable[RenderableType], *, as_json: bool) -> None:
    if as_json:
        print(to_json(document, indent=1, ensure_ascii=True, inf_nan_mode="null").decode())
    else:
        terminal.show(lines)


def fail(error: Exception, *, as_json: bool) -> int:
    """Report an error that ended a command, and give the exit status."""
    detail: dict[str, object] = {}
    message, status = str(error), BAD_INPUT
    match error:
        case Refusal():
            code, status = error.code, error.exit_status
        case StoreError():
            # A fabric that is in use could not be measured; the command itself was fine.
            code, status = error.code, EXIT["incomplete"] if error.code == "nodes-locked" else BAD_INPUT
        case SpecError():
            code, detail = "bad-input", {"problems": [dataclasses.asdict(problem) for problem in error.problems]}
        case TyperException():
            code, message = "bad-usage", f"{error.format_message()} See `railcheck --help`."
        case OSError():
            code, status = "io-error", EXIT["incomplete"]
        case _:
            # Python's own status for this would be 1, which here means that a fabric was measured and is wrong.
            code, message, status = "internal-error", f"railcheck itself failed: {error!r}", EXIT["incomplete"]
            traceback.print_exception(error)
    if as_json:
        answer({"error": {"code": code, "message": message, **detail}}, (), as_json=True)
    else:
        print(printable(message, lines=True), file=sys.stderr)
    return status
