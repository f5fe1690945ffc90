"""What `parse` prints under --json: for each tool, the fields that its parser gives."""

import dataclasses
import functools
from typing import Any, Literal, get_args, get_origin, get_type_hints

from pydantic import create_model

from orchestrator.record.results import Result
from orchestrator.record.run import Verdict
from orchestrator.spec.fabric import Frozen
from orchestrator.views.documents import omitted_if_none
from parsers.registry import TOOLS


class ParsedLog(Frozen):
    tool: str
    verdict: Verdict | None = omitted_if_none()
    results: tuple[Result, ...] | None = omitted_if_none()
    """Like `verdict`, only where the log was judged against limits."""


@functools.cache
def log_model(tool: str) -> type[ParsedLog]:
    parsed = get_type_hints(TOOLS[tool])["return"]
    plain = get_origin(parsed) or parsed
    # A generic log, such as perftest's, has its kind of row put into the fields that hold rows.
    types = {
        name: kind[get_args(parsed)] if getattr(kind, "__parameters__", ()) else kind
        for name, kind in get_type_hints(plain).items()
    }
    fields: dict[str, Any] = {field.name: types[field.name] for field in dataclasses.fields(plain)}
    fields["tool"] = Literal[tool]
    return create_model(f"Parsed{tool.title().replace('-', '')}", __base__=ParsedLog, **fields)
