"""`parse`."""

import codecs
import dataclasses
import sys
from contextlib import suppress
from pathlib import Path

from orchestrator.checks import saved_logs
from orchestrator.checks.catalog import CATALOG
from orchestrator.cli import output
from orchestrator.launch.errors import EXIT, Refusal
from orchestrator.record.results import worst
from orchestrator.record.run import Verdict
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.load import load_fabric, load_platform
from orchestrator.spec.problems import unknown
from orchestrator.views import logs
from orchestrator.views.logs import log_model
from parsers.registry import TOOLS, Parsed
from parsers.text import NotThisTool

_MAX_MIB = 64


def _read(file: str) -> str:
    most = _MAX_MIB * 2**20
    try:
        with sys.stdin.buffer if file == "-" else Path(file).open("rb") as source:
            data = source.read(most + 1)
    except OSError as error:
        raise Refusal("bad-input", f"{file} cannot be read: {error.strerror}.") from error
    if len(data) > most:
        raise Refusal("bad-input", f"{file} is larger than {_MAX_MIB} MiB. Cut it down to the run that you mean.")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        message = (
            f"{file} is UTF-16, as PowerShell's > writes it. Save it as UTF-8, or use `| Out-File -Encoding utf8`."
        )
        raise Refusal("bad-input", message)
    # Web pages, mail and chat turn spaces into no-break ones.
    return data.decode("utf-8-sig", errors="replace").replace("\N{NO-BREAK SPACE}", " ")


def _design(tool: str, platform: str | None, inventory: Path | None) -> Fabric | None:
    if platform and inventory:
        raise Refusal("bad-usage", "Give --platform or --inventory, not both.")
    if (platform or inventory) and tool not in saved_logs.JUDGED:
        raise Refusal("bad-usage", f"Only these logs have limits to be judged by: {', '.join(saved_logs.JUDGED)}.")
    if inventory:
        return load_fabric(inventory, CATALOG)
    return load_platform(platform, CATALOG) if platform else None


def _parsed(tool: str, file: str, text: str) -> tuple[str, Parsed]:
    """`ethtool` also stands for `ethtool-driver` and the others that one program prints."""
    try:
        return tool, TOOLS[tool](text)
    except NotThisTool as error:
        for other in (name for name in TOOLS if name.startswith(f"{tool}-")):
            with suppress(NotThisTool):
                return other, TOOLS[other](text)
        hint = " It holds NUL bytes: if it is UTF-16, save it as UTF-8." if "\0" in text else ""
        raise Refusal("not-this-tool", f"{file}: {error}.{hint}") from error


def parse(
    tool: str, file: str, platform: str | None, inventory: Path | None, collective: str | None, as_json: bool
) -> int:
    if (tool := tool.replace("_", "-")) not in TOOLS:
        raise Refusal("bad-usage", str(unknown("tool", tool, TOOLS)))
    fabric, text = _design(tool, platform, inventory), _read(file)
    tool, log = _parsed(tool, file, text)
    results = saved_logs.judge(fabric, text, log, collective) if fabric and saved_logs.can_judge(log, log.error) else []
    results += [] if log.error else saved_logs.judge_health(log)
    status = worst([result.status for result in results] or ["error" if log.error else "pass"])
    verdict: Verdict = "fail" if status == "fail" else "pass" if status in ("pass", "warn") else "incomplete"
    judged = {"verdict": verdict, "results": results} if fabric or results or tool in saved_logs.OF_HEALTH else {}
    document = log_model(tool).model_validate({"tool": tool, **vars(log), **judged})
    lines = logs.lines({"tool": tool, **dataclasses.asdict(log)}, results, verdict if judged else None)
    output.answer(document, lines, as_json=as_json)
    return EXIT[verdict]
