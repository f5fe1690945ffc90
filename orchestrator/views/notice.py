"""A notice as a message: plain text, and one JSON body for Slack, Mattermost and a Teams workflow."""

import json
from collections.abc import Iterator, Sequence

from orchestrator.record.notices import FORECASTS, Fault, Notice, Outcome
from orchestrator.record.run import Record
from orchestrator.views import ranges, words
from orchestrator.views.reports.opening import clipped

# Together they stay under the 3,000 characters of a Slack section, and the 28 KB of a Teams message.
_MOST_LINE, _MOST_TEXT, _MOST_FAULTS, _MOST_CAVEATS, _MOST_PARTS, _MOST_BYTES = 300, 2800, 5, 3, 16, 24_000
# Mattermost expands <!channel> and <URL|text> even in a code block, and shows an entity there as it is written.
_HARMLESS = str.maketrans({"<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}", "@": "\uff20", "`": "'"})


def outcome_of(record: Record, narrowed: str | None) -> Outcome:
    """Other warnings than forecasts are only counted, since noise brings and takes them."""
    found = [
        Fault(**finding.model_dump(include=set(Fault.model_fields)), undecided=bool(finding.suspects))
        for finding in words.varied(record.findings)
    ]
    faults = tuple(each for each in found if each.status != "warn")
    return Outcome(
        **record.model_dump(include={"fabric", "playbook", "simulated", "run_id", "verdict"}),
        narrowed=narrowed,
        time=record.started,
        faults=faults,
        forecasts=tuple(each for each in found if each.cause in FORECASTS),
        warnings=len(found) - len(faults),
        caveats=tuple(words.caveats(record)),
    )


def text(notice: Notice, most: int = _MOST_TEXT) -> str:
    *lines, last = (clipped(words.printable(line), _MOST_LINE) for line in _lines(notice))
    return "\n".join((clipped("\n".join(lines), most - len(last) - 1), last))


def _lines(notice: Notice) -> Iterator[str]:
    now = notice.outcome
    if notice.change == "test":
        yield f"TEST: {now.fabric}"
        yield "railcheck can reach you. This says nothing of the fabric."
        return
    state = {"recovered": "RECOVERED", "warning": "EARLY WARNING"}.get(notice.change, now.verdict.upper())
    yield f"{'SIMULATED ' * now.simulated}{state}: {now.fabric}, {now.playbook}, {now.time:%Y-%m-%d %H:%M} UTC"
    yield from _listed("New", notice.new, _MOST_FAULTS, whole=True)
    yield from _listed("Early warning", notice.forecasts, _MOST_FAULTS, whole=True)
    yield from _listed("Still", notice.lasting, _MOST_FAULTS)
    # Another fault can keep a part from being tested, so only a pass says that it is well.
    yield from _listed("Cleared" if now.verdict == "pass" else "Not seen in this run", notice.gone, _MOST_FAULTS)
    yield from now.caveats[:_MOST_CAVEATS]
    warnings = f"{words.count(now.warnings, 'warning')}. " * bool(now.warnings)
    yield f"{warnings}See: railcheck show {now.run_id}" if now.run_id else "No run was stored."


def _listed(label: str, faults: Sequence[Fault], most: int, *, whole: bool = False) -> Iterator[str]:
    for fault in faults[:most]:
        yield f"{label}: {fault.cause}{f' on {ranges.brief(fault.parts)}' if fault.parts else ''}"
        if whole:
            yield from (f"  {sentence}" for sentence in (fault.summary, fault.next) if sentence)
    if faults[most:]:
        yield f"{label}: {len(faults[most:])} more"


def body(notice: Notice) -> bytes:
    """Slack shows `blocks`, Mattermost `text`, and Teams `attachments`. `railcheck` is for programs."""
    most_text, most_faults = _MOST_TEXT, _MOST_FAULTS * 4
    while len(found := _body(notice, most_text, most_faults)) > _MOST_BYTES and most_faults:
        most_text, most_faults = max(most_text * 3 // 4, _MOST_LINE * 2), most_faults // 2
    return found


def _body(notice: Notice, most_text: int, most_faults: int) -> bytes:
    safe = text(notice, most_text).translate(_HARMLESS).replace("://", ":\N{DIVISION SLASH}\N{DIVISION SLASH}")
    title, *rest = safe.split("\n")
    # Unlike a TextBlock, a TextRun takes no Markdown.
    runs = [{"text": title, "weight": "Bolder"}, *({"text": line} for line in rest)]
    lines = [{"type": "RichTextBlock", "spacing": "Small", "inlines": [{"type": "TextRun", **run}]} for run in runs]
    card = {"type": "AdaptiveCard", "version": "1.2", "body": lines}
    groups = {"new": notice.new, "lasting": notice.lasting, "gone": notice.gone, "forecasts": notice.forecasts}
    facts = {
        "change": notice.change,
        **notice.outcome.model_dump(mode="json", exclude={"faults", "forecasts", "caveats"}),
        **{name: [_brief(fault) for fault in faults[:most_faults]] for name, faults in groups.items()},
        "left_out": sum(len(faults[most_faults:]) for faults in groups.values()),
    }
    message = {
        "type": "message",
        "text": f"```\n{safe}\n```",
        "unfurl_links": False,
        "blocks": [{"type": "section", "text": {"type": "plain_text", "text": safe, "emoji": False}}],
        "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}],
        "railcheck": facts,
    }
    return f"{json.dumps(message)}\n".encode()


def _brief(fault: Fault) -> dict[str, object]:
    return {
        "cause": fault.cause,
        "status": fault.status,
        "parts": fault.parts[:_MOST_PARTS],
        "more_parts": len(fault.parts[_MOST_PARTS:]),
        "summary": clipped(fault.summary, _MOST_LINE),
        "next": clipped(fault.next, _MOST_LINE),
    }
