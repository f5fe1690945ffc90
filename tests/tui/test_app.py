import asyncio
import re
import threading

from orchestrator.launch.run import Launch
from orchestrator.record.run import StepStarted
from orchestrator.spec.load import example
from orchestrator.store.baselines import BaselineSeries
from orchestrator.store.runs import Runs
from orchestrator.tui import app
from orchestrator.tui.app import Dashboard
from orchestrator.tui.board import LiveFeed
from orchestrator.tui.dialogs import DashboardPrompter
from tests.tui.driving import demo, drive, ends, opens, screen, sees, until

SLOW = "wrong-link-speed@station-a:rail1"


def test_a_failing_run_leads_to_its_evidence_and_filters_to_its_problems(tmp_path):
    async def script(pilot):
        page = await ends(pilot)
        assert page.startswith(" FAIL ")
        assert "SIMULATED: no hardware was measured" in page
        assert "▸ 3 FAIL  Links trained" in page
        assert re.search("✓ QSFP0 ┄+ QSFP0 ✓", page)
        assert re.search("F QSFP1 ┄+ wrong-link-speed ┄+ QSFP1 F", page)
        assert "Next: Check that the cable is rated for 400 Gb/s" in page
        await opens(pilot, "enter", "PASS  station-a:rail0 speed")
        await pilot.press("escape")

        await pilot.press("end", "home", "down", "down")
        await pilot.press("p")
        page = await sees(pilot, "p show all")
        assert "PASS  station-a:rail0 speed" not in page
        assert "Reach every node" not in page
        assert "FAIL  station-a:rail1 speed" in page

        await pilot.press("p")
        await sees(pilot, "Reach every node")

        await pilot.press("tab", "end", "right", "right")
        await sees(pilot, "Results of station-b:rail1: station-b QSFP1 (mlx5_1)")
        await pilot.press("enter", "enter")
        page = await sees(pilot, "station-b$ ")
        assert "station-b:rail1 speed  FAIL" in page

        await pilot.press("escape", "tab", "enter")
        await sees(pilot, "Then: railcheck run --resume")
        await pilot.press("escape", "z")
        await until(lambda: "Cables" not in screen(pilot.app))
        assert "SIMULATED" in screen(pilot.app)
        await pilot.press("question_mark")
        await sees(pilot, "save this run as a baseline")

    drive(app.for_new_run(demo(tmp_path, SLOW, steps="3")), script)


def test_after_a_fix_the_run_is_repeated_and_saved_as_a_baseline(tmp_path):
    dashboard = app.for_new_run(demo(tmp_path, SLOW))
    series = BaselineSeries(tmp_path / "baselines", "two-stations", True)

    async def script(pilot):
        await ends(pilot)
        await opens(pilot, "b", "Why this one?")
        await pilot.press("enter")
        await sees(pilot, "This cannot be a baseline")
        await pilot.press("escape")
        await ends(pilot)
        assert series.versions() == []

        assert "--apply" not in await opens(pilot, "r", "fix the planted faults")
        await pilot.press("m")
        await sees(pilot, "RESUMED from")
        assert (await ends(pilot)).startswith(" PASS ")

        await opens(pilot, "b", "Why this one?")
        await pilot.press("o", "k", "enter")
        await sees(pilot, "Saved baseline 1")
        await pilot.press("escape", "q")
        await until(lambda: dashboard.return_code == 0)

    drive(dashboard, script)
    first, second = (run.record() for run in Runs(tmp_path / "runs").all())
    assert (second.resumed_from, second.verdict) == (first.run_id, "pass")
    assert (dashboard.feed.record.run_id, dashboard.interrupted) == (second.run_id, False)
    assert (series.load("1").why, series.load("1").marks) == ("ok", ())


def test_nothing_is_applied_until_its_changes_have_been_seen_and_agreed(tmp_path):
    dashboard = app.for_new_run(demo(tmp_path, "unconfigured@station-b", steps="5"))

    async def script(pilot):
        await ends(pilot)
        pending = min(dashboard.board.record.pending_changes, key=lambda change: change.port.name)
        await opens(pilot, "r", "Run again")
        await opens(pilot, "a", str(pending)[:60])
        await pilot.press("enter", "escape")
        await ends(pilot)
        assert len(Runs(tmp_path / "runs").all()) == 1
        await opens(pilot, "r", "Run again")
        await opens(pilot, "a", "Change the nodes?")
        await pilot.press("y")
        await sees(pilot, "NOT PERSISTED")
        assert (await ends(pilot)).startswith(" PASS ")

    drive(dashboard, script)
    assert dashboard.feed.record.changes


def test_a_refused_second_run_leaves_the_first_on_show(tmp_path):
    inventory = tmp_path / "fabric.yaml"
    inventory.write_text("platform: dgx-station-gb300\nnodes: [a, b]\n")

    async def script(pilot):
        await ends(pilot)
        inventory.write_text("'[bold]': 1\n")
        await opens(pilot, "r", "Run again")
        await pilot.press("r")
        await sees(pilot, "[bold]")
        await pilot.press("escape")
        assert (await ends(pilot)).startswith(" PASS ")

    drive(app.for_new_run(demo(tmp_path, inventory=inventory, steps="1")), script)


def test_findings_come_in_mid_run_and_quitting_stops_the_run_and_saves_it(tmp_path):
    inventory = tmp_path / "fabric.yaml"
    inventory.write_text(example("two-stations").read_text() + "settings: {write-bw: {seconds: 3600}}\n")
    dashboard = app.for_new_run(demo(tmp_path, SLOW, inventory=inventory, pace=0.5))

    async def script(pilot):
        page = await sees(pilot, "Next: Check that the cable")
        assert page.startswith(" RUNNING ")
        assert " left" in page
        await pilot.press("r")
        await sees(pilot, "The run has not ended.")
        await pilot.press("escape")
        await opens(pilot, "q", "Stop the run?")
        await pilot.press("escape")
        await until(lambda: "Stop the run?" not in screen(pilot.app))
        assert not dashboard.leaving
        await opens(pilot, "q", "Stop the run?")
        await pilot.press("y")
        await until(lambda: dashboard.return_code == 0)

    drive(dashboard, script)
    record = Runs(tmp_path / "runs").find("latest").record()
    assert dashboard.interrupted
    assert record.finished
    assert "interrupted" in [finding.cause for finding in record.findings]


def test_questions_are_asked_in_turn_and_withdrawn_when_the_run_stops_waiting(tmp_path):
    questions, answers, seen = DashboardPrompter(), [], threading.Event()

    async def log_in():
        key, password = questions.confirm("Trust [red]a\x1b[2J?"), questions.secret("Password for b")
        answers.extend(await asyncio.gather(key, password, questions.confirm("Trust c?")))
        withdrawn = asyncio.ensure_future(questions.secret("Password for d"))
        await asyncio.to_thread(seen.wait, 60)
        withdrawn.cancel()

    class LoggingIn(LiveFeed):
        def _produce(self):
            asyncio.run(log_in())
            return super()._produce()

    async def script(pilot):
        await sees(pilot, "Trust [red]a\\x1b[2J?")
        await pilot.press("y")
        await sees(pilot, "Password for b")
        await pilot.press("q", "z", "7")
        assert "qz7" not in await sees(pilot, "•••")
        await pilot.press("enter")
        await sees(pilot, "Trust c?")
        await pilot.press("escape")
        await sees(pilot, "Password for d")
        seen.set()
        assert "Password" not in await ends(pilot)

    request = demo(tmp_path, steps="1")
    drive(Dashboard(LoggingIn(Launch(request)), request, questions), script)
    assert answers == [True, "qz7", False]


def test_a_run_in_another_terminal_is_followed_to_its_end(tmp_path):
    request, reached, go_on = demo(tmp_path, SLOW, steps="3"), threading.Event(), threading.Event()

    def hold(event):
        if isinstance(event, StepStarted) and event.step == 3:
            reached.set()
            go_on.wait(60)

    other = threading.Thread(target=Launch(request).run, args=[hold])
    other.start()
    reached.wait(60)

    async def follow(pilot):
        assert (await sees(pilot, "3 NOW   Links trained")).startswith(" FOLLOWING ")
        go_on.set()
        assert "wrong-link-speed  station-a:rail1, station-b:rail1" in await ends(pilot)

    async def look(pilot):
        await ends(pilot)
        assert "2 fail, 2 pass: 200 to 400 Gb/s" in screen(pilot.app)

    drive(app.for_stored_run("latest", request), follow)
    other.join()
    drive(app.for_stored_run("latest", request), look, size=(160, 50))
