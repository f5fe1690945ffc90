"""`report` and `matrix`: documents written from a stored run."""

from pathlib import Path
from typing import Literal

from orchestrator.checks.firmware.check import Firmware
from orchestrator.checks.firmware.matrix import draft
from orchestrator.cli.output import answer, as_file, note, require_new, require_writable
from orchestrator.launch.errors import Refusal
from orchestrator.record.run import Record
from orchestrator.store import files
from orchestrator.store.runs import Runs
from orchestrator.views import terminal, words
from orchestrator.views.documents import DraftedMatrix, WrittenReport
from orchestrator.views.reports import junit, markdown, page, table
from orchestrator.views.vendor import archive
from orchestrator.views.vendor import report as vendor

_Kind = Literal["html", "md", "csv", "junit"]
_BY_SUFFIX: dict[str, _Kind] = {".md": "md", ".csv": "csv", ".xml": "junit"}


def report(runs_dir: Path, name: str, kind: _Kind | None, output: Path | None, as_json: bool) -> int:
    if output:
        require_writable(output)
        if output.suffix.lower() == ".zip":
            raise Refusal("bad-usage", "An archive is of one part. Say which with --part, as in --part gpu01:rail3.")
    kind = kind or _BY_SUFFIX.get(output.suffix.lower() if output else "", "html")
    run = Runs(runs_dir).find(name)
    # In this order, a run that ends meanwhile never lends its hash to an unfinished record.
    sha256, record = run.record_sha256(), run.record()
    missing = len(run.missing_evidence(record))
    if missing:
        note(words.missing_evidence(missing))
    if kind == "html":
        text = page.render(record, run.fabric(), run.evidence, missing, sha256)
    elif kind == "md":
        text = markdown.render(record, run.fabric(), missing, sha256)
    else:
        text = {"csv": table, "junit": junit}[kind].render(record)
    if output:
        files.replace(output, text)
        answer(
            WrittenReport.of(record, kind=kind, missing_evidence=missing, path=str(output), text=None),
            [terminal.text(f"Wrote {output}.")],
            as_json=as_json,
        )
    elif as_json:
        answer(WrittenReport.of(record, kind=kind, missing_evidence=missing, path=None, text=text), (), as_json=True)
    else:
        as_file(text)
    return 0


def for_vendor(runs_dir: Path, name: str, part: str, kind: _Kind | None, output: Path | None, as_json: bool) -> int:
    if kind or (output and output.suffix.lower() != ".zip"):
        raise Refusal("bad-usage", "--part writes an archive. Give -o a name that ends in .zip, and no --format.")
    if output:
        require_writable(output)
    runs = Runs(runs_dir)
    found = vendor.build(runs, runs.find(name), part.strip())
    if output:
        files.replace(output, archive.archive(found))
        lines = [f"Wrote {output}. Its first page is README.txt.", *found.withheld]
        answer(found.having(path=str(output), commands=None), map(terminal.text, lines), as_json=as_json)
    elif as_json:
        answer(found, (), as_json=True)
    else:
        as_file(f"{archive.page(found)}\n`-o FILE.zip` writes this page with the commands and their output.\n")
    return 0


def matrix(runs_dir: Path, name: str, output: Path | None, force: bool, as_found: bool, as_json: bool) -> int:
    if output:
        require_writable(output)
        require_new(output, force)
    run = Runs(runs_dir).find(name)
    record = run.record()
    _require_good(record, as_found)
    text, left_out = draft(record, run.fabric())
    lines = text.splitlines()
    if output:
        files.replace(output, text)
        lines += ["", f"Wrote {output}. Name it in the inventory: settings: {{firmware: {{matrix: {output}}}}}"]
    document = DraftedMatrix.of(record, path=output and str(output), matrix=text, left_out=left_out)
    if output or as_json:
        answer(document, map(terminal.text, lines), as_json=as_json)
    else:
        as_file(text)
    return 0


def _require_good(record: Record, as_found: bool) -> None:
    results = [result for step, result in record.results() if step.check == Firmware.name]
    if not any(result.status in ("pass", "warn", "fail") for result in results):
        message = f"Run {record.run_id} read no versions. Run a `firmware` step first: railcheck run handover --steps 9"
        raise Refusal("unfit-run", message)
    poor = next((result for result in results if result.status not in ("pass", "skipped") and result.parts), None)
    if not as_found and (poor or record.verdict == "fail"):
        why = poor.reason.rstrip(".") if poor else "It failed"
        message = f"Run {record.run_id} is not one to approve. {why}. To list what it found anyway, add --as-found."
        raise Refusal("unfit-run", message)
