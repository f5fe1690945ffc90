import re
from pathlib import Path

import pytest

from orchestrator.record.results import Evidence, Finding, Limit, Problem, Result
from orchestrator.record.run import Change, RunStarted, StepStarted, Undoing
from orchestrator.store.history import History, Point, Trend
from orchestrator.topology.model import Port
from orchestrator.views import baselines, runs, terminal
from orchestrator.views.documents import RevertedRun
from orchestrator.views.progress import Progress
from orchestrator.views.summary import summarise

HOSTILE = "[bold]x[/bold] \x1b[2J\x9b1A\x07\r\u202e:smile:\nVerdict: PASS"


def test_text_from_a_node_cannot_style_move_or_forge(rig, capsys):
    record = rig("link-down@station-a:rail1").run(["check: link"])
    record.findings[0] = record.findings[0].model_copy(update={"summary": HOSTILE, "parts": (HOSTILE,)})
    record.steps[0].title = HOSTILE
    terminal.show(runs.run_summary(record))
    text = capsys.readouterr().out
    assert "[bold]x[/bold] \\x1b[2J\\x9b1A\\x07\\r\\u202e:smile: Verdict" in text
    assert [line.split()[1] for line in text.splitlines() if line.startswith("Verdict:")] == ["FAIL"]


def test_raw_output_keeps_its_lines_and_loses_its_control_codes(rig, capsys):
    record = rig().run(["check: access"])
    entry = Evidence(
        id=1, node="a", command="id", exit_status=0, ending="exited", duration_s=1, stdout=HOSTILE, stderr=""
    )
    terminal.show(runs.result_detail(record, record.steps[0].results[0], [entry]))
    text = capsys.readouterr().out
    assert not set(text) & set("\x1b\x9b\x07\r\u202e")
    assert ":smile:\n" in text


def test_a_large_run_fits_on_a_screen_or_two_and_names_every_node(rig, capsys):
    record = rig("link-down@station-a:rail1").run(["check: link"])
    nodes = [f"gpu{n:04}" for n in range(1, 1281)]
    record.findings = [record.findings[0].model_copy(update={"parts": (f"{node}:rail1",)}) for node in nodes]
    record.drain = nodes
    ports = [Port(node=node, rail=0, device="x") for node in nodes]
    record.changes = [Change(port=p, netdev="e", setting="mtu", before="1", after="2", summary="MTU 2") for p in ports]
    terminal.show(runs.run_summary(record))
    text = capsys.readouterr().out
    assert len(text.splitlines()) < 50
    assert "1277 x link-down  gpu[0004-1280]:rail1" in text
    assert "mtu on gpu[0001-1280]:rail0" in text
    assert "\n  gpu[0001-1280]\n" in text


def test_a_large_step_shows_its_spread_and_the_results_nearest_their_limit(rig, capsys):
    record, floor = rig().run(["check: access"]), Limit(min=100, basis="")
    record.steps[0].results = [
        Result(id=f"1.{n}", subject=f"path{n}", metric="rate", status="pass", value=1100 - n, unit="Gb/s", limit=floor)
        for n in range(1, 1000)
    ]
    terminal.show(runs.step_detail(record, record.steps[0]))
    text = capsys.readouterr().out
    assert "999 x rate  101 to 1099 Gb/s, median 600" in text
    assert [line.split()[2] for line in text.splitlines() if line.startswith("1.")] == [
        f"path{999 - n}" for n in range(8)
    ]


def test_one_findings_many_results_do_not_hide_anothers(rig, capsys):
    record = rig().run(["check: access"])
    problem = Problem(status="fail", cause="below-limit", parts=(), summary="", next="")
    record.steps[0].results = [
        Result(id=f"1.{n}", metric="rate", status="fail", value=n, limit=Limit(min=360, basis=""), problem=problem)
        for n in range(1, 101)
    ]
    ids = [result.id for result in record.steps[0].results]
    record.findings = [
        Finding(cause="c", status="fail", parts=(), summary="", next="", results=some) for some in (ids[:99], ids[99:])
    ]
    terminal.show(runs.step_detail(record, record.steps[0]))
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line.startswith("1.")]
    assert (listed[:3], len(listed)) == (["1.1", "1.100", "1.2"], 32)


def test_a_step_that_was_blocked_only_in_part_says_so(rig):
    record = rig("link-down@station-a:rail1").run(steps="5")
    step = record.step(5)
    assert (step.status, runs.step_row(step)[1].plain) == ("blocked", "PARTIAL")
    step.results = [result for result in step.results if result.status == "blocked"]
    assert runs.step_row(step)[1].plain == "BLOCKED"


def test_a_large_revert_lists_what_failed_and_folds_the_rest(capsys):
    ports = [Port(node=f"n{n}", rail=0, device="x") for n in range(1, 101)]
    changes = [Change(port=p, netdev="e", setting="mtu", before="1", after="2", summary="MTU 2") for p in ports]
    done = [Undoing(change=change, outcome="undone") for change in changes[:-1]]
    done.append(Undoing(change=changes[-1], outcome="failed", reason="no"))
    terminal.show(runs.undoings(RevertedRun(run_id="r", simulated=False, reverted=False, changes=tuple(done))))
    assert capsys.readouterr().out.splitlines()[1:] == ["failed  n100:rail0: MTU 2 no", "undone  mtu on n[1-99]:rail0"]


def test_progress_keeps_the_running_step_on_a_short_terminal(rig, monkeypatch, capsys):
    record = rig().run(steps="1")
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "LINES": "10", "COLUMNS": "100"}.items():
        monkeypatch.setenv(name, value)
    progress = Progress()
    progress(RunStarted(record=record))
    progress(StepStarted(step=record.steps[-1].number))
    with progress:
        pass
    frame = capsys.readouterr().err
    assert record.steps[-1].title in frame
    assert record.steps[0].title not in frame


def test_a_prompt_where_no_progress_is_shown_starts_none(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    with Progress().paused():
        pass
    assert capsys.readouterr() == ("", "")


def test_a_large_history_gives_medians_and_still_names_what_decays(capsys):
    def trend(number, last):
        points = [Point(time=0, run_id=str(run), value=value, status="pass") for run, value in enumerate((390, last))]
        key = {"check": "write-bw", "metric": "bandwidth", "direction": "send", "parameters": "", "unit": "Gb/s"}
        return Trend(part=f"n{number}:rail0", points=points, decay=0.2 if last < 390 else None, **key)

    history = History(fabric="f", simulated=False, trends=[trend(n, 312 if n == 7 else 391) for n in range(500)])
    terminal.show(baselines.history_lines(history))
    _, medians, _, warning = capsys.readouterr().out.splitlines()
    assert "390 -> 391 Gb/s" in medians
    assert "slow decay: n7:rail0" in warning


def test_the_summary_ends_on_the_figures_and_says_which_are_partial(rig, capsys):
    terminal.show(runs.run_summary(rig().run(steps="11")))
    *_, figure, _, verdict = capsys.readouterr().out.splitlines()
    assert re.fullmatch(r"  PASS  RDMA write, a rail  39[\d.]+ Gb/s  98% of 400, floor 360", figure)
    assert verdict.startswith("Verdict: PASS")
    terminal.show(runs.run_summary(rig("link-down@station-a:rail1").run(steps="11")))
    assert "  PARTIAL  RDMA write, a rail  39" in capsys.readouterr().out


ALL_REDUCE = "nccl, with: {collectives: [all_reduce]}"


@pytest.mark.parametrize(
    ("platform", "fault", "check", "title", "state"),
    [
        ("dgx-spark", (), "write-bw", "RDMA write, a plane", "pass"),
        ("dgx-station-gb300", ("link-down@a:rail1",), "write-bw", "RDMA write, a rail", "partial"),
        (
            "hgx-h100",
            ("link-down@a:rail1",),
            ALL_REDUCE,
            "NCCL all-reduce, 1 node",
            "partial",
        ),
    ],
)
def test_people_and_programs_get_the_same_headline(rig, capsys, platform, fault, check, title, state):
    steps = [f"check: {each}" for each in ("access", "link", check)]
    record = rig(*fault, inventory=f"platform: {platform}\nnodes: [a, b]\n").run(steps)
    terminal.show(runs.run_summary(record))
    assert f"{state.upper()}  {title}  " in capsys.readouterr().out
    assert [(each.title, each.status) for each in summarise(record, Path()).figures] == [(title, state)]


def test_a_step_that_left_something_out_is_no_plain_pass(rig):
    step = rig().run(["check: access"]).steps[0]
    gap = Result(metric="ber", status="skipped", declined="ber")
    step.results.append(gap)
    assert runs.coverage(step) == "partial"
    step.status, step.results = "skipped", [gap]
    assert runs.coverage(step) == "declined"
