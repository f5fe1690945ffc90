"""The dashboard's rows and pages as styled text. A state is always a word or a letter as well as a colour."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from orchestrator.record.results import Finding, Limit, Result, amount
from orchestrator.record.run import Record, StepRecord
from orchestrator.record.throughput import Throughput
from orchestrator.store.runs import Run
from orchestrator.topology.parts import Part
from orchestrator.tui.board import Board
from orchestrator.views import ranges, runs, terminal
from orchestrator.views.headline import Headline
from orchestrator.views.terminal import Lines, text


class StateStyle(NamedTuple):
    word: str
    letter: str
    colour: str
    meaning: str


STATES = {
    "pass": StateStyle("PASS", "✓", "green", "measured, and within its limits"),
    "warn": StateStyle("WARN", "W", "yellow", "worth a look, or a waived failure"),
    "fail": StateStyle("FAIL", "F", "bold bright_red", "measured, and wrong"),
    "error": StateStyle("ERROR", "E", "bold magenta", "tried, and could not be measured"),
    "blocked": StateStyle("BLOCK", "b", "", "not tested: something that it needs did not pass"),
    "partial": StateStyle("PART", "~", "", "what was tested passed; the rest was blocked, declined or untested"),
    "declined": StateStyle("DECL", "d", "", "not measured, and the inventory accepts that"),
    "untested": StateStyle("UNTST", "u", "", "could not be tested, such as an uplink that no traffic took"),
    "unread": StateStyle("UNRD", "○", "dim", "a switch or an uplink that was not read"),
    "involved": StateStyle("?", "?", "dim", "in a test that did not pass, but no finding names this part"),
    "skipped": StateStyle("SKIP", "-", "dim", "left out, or the platform has no such part"),
    "running": StateStyle("NOW", ">", "bold cyan", "the step that is running"),
    "waiting": StateStyle("·", "·", "dim", "not reached yet"),
}
WORD_WIDTH = 5
_QUIET_S = 60
NOTES_SHOWN = 3
_ROOM_FOR_WORDS = 64


def fit(content: str, width: int, style: str = "") -> Text:
    line = text(content, style)
    line.truncate(max(width, 1), overflow="ellipsis", pad=True)
    return line


def state(name: str) -> Text:
    return fit(STATES[name].word, WORD_WIDTH, STATES[name].colour)


def sign(name: str, count: int | None = None) -> Text:
    return Text(f"{count or ''}{STATES[name].letter}", STATES[name].colour)


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02}"


def heading(board: Board, activity: str, width: int) -> Text:
    record = board.record
    if record.finished:
        word, times = record.verdict.upper(), f"took {clock(record.duration_s)}"
        style = STATES.get(record.verdict, STATES["error"]).colour
    else:
        word, style, times = activity, STATES["running"].colour, clock(sum(map(board.elapsed_s, record.steps)))
        quiet_s = (datetime.now(UTC) - board.last_event).total_seconds()
        if activity == "FOLLOWING" and quiet_s > _QUIET_S:
            times = f"silent for {clock(quiet_s)}"
        elif board.feed.estimates_s:
            times += f", about {clock(sum(map(board.left_s, record.steps)))} left"
    room = width - len(word) - len(times) - 5
    about = f"{record.playbook} on {record.fabric}"
    if cell_len(longer := f"{about}, run {record.run_id}") <= room:
        about = longer
    return Text.assemble((f" {word} ", f"{style} reverse"), " ", fit(about, room, "bold"), " ", times)


def notes(board: Board, width: int) -> Text:
    shown = board.notes
    if (more := len(shown) - NOTES_SHOWN) > 0:
        shown = [*shown[: NOTES_SHOWN - 1], f"{more + 1} more notes are under ? (help)."]
    return Text("\n").join(fit(note, width - 1, "yellow") for note in shown)


def key_hints(keys: Mapping[str, str], separator: str = "  ") -> Text:
    hints = (Text.assemble((key, "bold cyan"), " ", text(meaning)) for key, meaning in keys.items())
    return Text(separator).join(hints)


def keys(board: Board, only_problems: bool) -> Text:
    offered = {"tab": "pane", "enter": "open", "z": "zoom", "p": "show all" if only_problems else "problems"}
    offered |= {"r": "rerun", "b": "baseline"} if board.record.finished else {}
    return key_hints(offered | {"?": "help", "q": "quit"})


def step_row(board: Board, step: StepRecord, width: int) -> Text:
    now, said = board.step_row(step)
    estimate_s = board.feed.estimates_s.get(step.number)
    times = clock(board.elapsed_s(step))
    if now == "waiting":
        times = f"~{clock(estimate_s)}" if estimate_s else ""
    elif now == "running" and estimate_s:
        times += f"/{clock(estimate_s)}"
    both = min(max(cell_len(other.title) for other in board.record.steps) + 10, width - 9)
    title_width = both - len(times) - 1
    style = {"waiting": "dim", "running": "bold"}.get(now, "")
    row = Text.assemble(
        f"{step.number:>2} ",
        state(now),
        " ",
        fit(step.title, title_width, style),
        (f" {times}", style),
    )
    if (room := width - row.cell_len - 2) >= 16:
        row += Text("  ") + fit(said, room, "dim")
    return row


_VALUE_WIDTH = 12
_ROOM_FOR_SPREAD = 88


def figure_row(headline: Headline, title_width: int, width: int, *, final: bool) -> Text:
    title, figure = headline.title, headline.figure
    if not figure:
        said = f"{'not measured' if final else 'to come':>{_VALUE_WIDTH}}"
        row = Text.assemble(sign("blocked" if final else "waiting"), " ", fit(title, title_width), " ", said)
        return row if final else Text(row.plain, "dim")
    value, colour = headline.worst, STATES[headline.state].colour
    shown = text(f"{amount(value, figure.unit):>{_VALUE_WIDTH}}", "bold" if figure.status == "pass" else colour)
    row = Text(" ").join([sign(headline.state), fit(title, title_width), shown, Text()])
    room = width - row.cell_len
    bar_width = room - _ROOM_FOR_SPREAD + 20 if room >= _ROOM_FOR_SPREAD else max(room - 25, 6)
    said = runs.standing(value, figure.limit)
    if room >= _ROOM_FOR_SPREAD and figure.count > 1:
        said = f"{said:<24} {runs.spread(figure)}"
    return row + bar(value, figure.limit, colour, bar_width) + Text(" ") + fit(said, room - bar_width - 1)


_LEVELS = "▁▂▃▄▅▆▇"


def live(board: Board, width: int) -> Text:
    """The latest round's slowest rate, and then that of each round of its step, on a scale from zero."""
    if not board.rounds:
        return Text("\n").join([_rule(Text("Throughput"), width), Text("  None has been measured yet.", "dim")])
    latest = board.rounds[-1]
    rates, now = latest.throughput, latest.step == board.running
    said = f"{board.record.step(latest.step).title}: {_round_scope(rates)}"
    said += f" is {rates.slowest}" if rates.count > 1 and width >= _ROOM_FOR_SPREAD else ""
    title = Text.assemble(("LIVE ", STATES["running"].colour) if now else "Last: ", text(said))
    limit = Limit(min=rates.floor, reference=rates.ideal, basis="")
    row = Text("  ") + text(f"{amount(rates.low, rates.unit)} ", "bold" if now else "")
    row += bar(rates.low, limit, _live_colour(rates, now), width // 6) + text(f" {runs.standing(rates.low, limit)}  ")
    age = Text(f" {clock((datetime.now(UTC) - latest.time).total_seconds())} ago", "dim")
    recent = [each.throughput for each in board.rounds][-max(width - row.cell_len - age.cell_len, 1) :]
    highest = max(each.high for each in recent)
    for each in recent:
        share = each.low / (each.ideal or highest or 1)
        row.append(_LEVELS[min(int(share * len(_LEVELS)), len(_LEVELS) - 1)], _live_colour(each, now))
    row += age
    row.truncate(width, overflow="ellipsis")
    return Text("\n").join([_rule(title, width), row])


def _round_scope(rates: Throughput) -> str:
    """What a round's lowest rate is the rate of."""
    if rates.count == 1:
        return rates.slowest if rates.total is not None else f"{rates.metric}, {rates.slowest}"
    if rates.total is None:
        return f"{rates.metric}, slowest of {rates.count:,}"
    total = amount(rates.total / 1000, "Tb/s") if rates.total >= 1000 else amount(rates.total, rates.unit)
    return f"{total} in all, slowest of {rates.count:,}"


def _rule(title: Text, width: int) -> Text:
    title.truncate(width - 2, overflow="ellipsis")
    return Text.assemble(("─", "dim"), title, ("─" * (width - title.cell_len - 1), "dim"))


def _live_colour(rates: Throughput, now: bool) -> str:
    """Neither green nor red, since a round is no verdict."""
    return "yellow" if rates.floor and rates.low < rates.floor else "cyan" if now else "dim"


def subject(result: Result) -> str:
    """A path along one rail names it once."""
    if not result.is_path:
        return result.subject
    source, target = map(Part, result.parts)
    return f"{source.device}->{target}" if source.piece == target.piece else result.subject


def result_row(result: Result, subject_width: int, metric_width: int, width: int) -> Text:
    row = Text(" ").join([state(result.status), fit(subject(result), subject_width), fit(result.metric, metric_width)])
    room = width - row.cell_len - 1
    if result.value is None:
        return Text.assemble(row, " ", fit(result.reason, room, "dim" if result.status == "pass" else ""))
    row += text(f" {amount(result.value, result.unit):>10} ", "bold")
    roomy = room >= _ROOM_FOR_WORDS
    if result.unit not in (None, "%") or (result.limit and result.limit.min):
        bar_width = max(room // 3 if roomy else room - 23, 6)
        row += bar(result.value, result.limit, STATES[result.status].colour, bar_width, _baseline(result)) + Text(" ")
    return row + fit(_marks(result, roomy), width - row.cell_len, "dim")


def _baseline(result: Result) -> float | None:
    return next((c.expected for c in result.comparisons if c.against == "baseline"), None)


def bar(value: float, limit: Limit | None, colour: str, width: int, baseline: float | None = None) -> Text:
    """From zero. A mark never lies on the wrong side of the value's end, however close the two are."""
    bounds = [(limit.reference, "]"), (limit.min, "|"), (limit.max, "|")] if limit else []
    marks = [(at, sign) for at, sign in ((baseline, "◆"), *bounds) if at is not None]
    scale = max([value, *(at for at, _ in marks)]) or 1
    # Each mark takes a cell of its own, so that two close ones are both seen.
    track = width - len(marks)
    filled = round(value / scale * track)
    if any(at > value for at, _ in marks):
        filled = min(filled, *(round(at / scale * track) - 1 for at, _ in marks if at > value))
    cells = [("━", colour) if n < filled else ("·", "dim") for n in range(track)]
    for at, sign in sorted(marks, key=lambda mark: (mark[0], mark[1] == "]"), reverse=True):
        position = round(at / scale * track)
        cells.insert(position if at > value else min(position, max(filled, 0)), (sign, "bold"))
    return Text.assemble(*(("".join(c for c, _ in run), style) for style, run in groupby(cells, key=lambda c: c[1])))


def _marks(result: Result, roomy: bool) -> str:
    limit = result.limit
    figures = [
        ("≥", "floor ", limit.min if limit else None),
        ("≤", "at most ", limit.max if limit else None),
        ("◆", "baseline ", _baseline(result)),
        ("of ", "line rate ", limit.reference if limit and (roomy or not _baseline(result)) else None),
    ]
    said = [f"{long if roomy else short}{amount(at, None)}" for short, long, at in figures if at is not None]
    said += [word for word, holds in (("waived", result.waiver), ("carried over", result.carried_from)) if holds]
    return (", " if roomy else " ").join(said)


def finding_heading(finding: Finding) -> Text:
    return Text.assemble(
        state(finding.status), " ", text(finding.cause, "bold"), "  ", text(ranges.brief(finding.parts))
    )


def legend() -> Sequence[Text]:
    return [
        Text.assemble(state(name), " ", (style.letter, style.colour), f"  {style.meaning}")
        for name, style in STATES.items()
    ]


_KEYS = {
    "tab": "go to the next pane; arrows, PgUp, PgDn, Home and End move in it",
    "enter": "open a figure, step or part; on a result or finding, its raw output",
    "esc": "go back, and follow the running step again",
    "z": "give the pane the whole screen, or put it back",
    "p": "show only problems, or everything",
    "r": "run again what failed, after a fix; what still holds is kept",
    "b": "save this run as a baseline",
    "q": "stop the run, clean up the nodes and quit; Ctrl-C does not ask first",
}
_BAR = "━━━━━━|━◆·]  ━ measured, | floor or ceiling, ◆ baseline, ] line rate"


def help_page(notes: list[str]) -> Lines:
    yield terminal.grid((text(key, "bold cyan"), meaning) for key, meaning in _KEYS.items())
    yield Text()
    yield Text(_BAR)
    yield Text()
    yield from legend()
    yield Text("The grid's first column (n) is the node itself, with its GPUs. A dot heads a rail's next plane.")
    yield Text("A dotted cable is drawn as designed: the run has not traced it. 31✓ counts uplinks in that state.")
    yield Text("LIVE is the latest round. Each column is one round's slowest rate, from zero to line rate.")
    yield from (text(note, "yellow") for note in notes)


def result_page(run: Run, record: Record, result: Result) -> Lines:
    yield from runs.result_detail(record, result, run.evidence(set(result.evidence)))


def finding_page(run: Run, record: Record, finding: Finding, first_result: Result | None) -> Lines:
    yield from runs.finding_detail(record, finding)
    if first_result:
        yield Text()
        yield from result_page(run, record, first_result)
