"""The Python function, as its page describes it."""

import asyncio
import inspect
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from orchestrator import api
from orchestrator.launch.run import Launch
from orchestrator.record.results import Confirmation, Limit, Suspect
from orchestrator.sim import Simulator
from orchestrator.store.runs import Runs
from tests.rig import STATIONS

DOCS = Path(__file__).parents[2] / "docs"
OPTIONS = {
    "steps": None,
    "nodes": None,
    "apply": False,
    "persist": False,
    "allow_drills": False,
    "confirm": (),
    "operator": None,
    "sim": False,
    "machine": None,
    "faults": (),
    "seed": None,
    "resume": None,
    "notify": None,
    "replay": None,
    "baseline": None,
    "accept_new_host_keys": False,
    "runs_dir": "runs",
    "baselines_dir": "baselines",
    "on_event": None,
    "fabric_config": None,
}
FIELDS = {
    api.Record: "run_id verdict simulated narrowed replay_of steps findings drain",
    api.StepRecord: "number title check layer status results",
    api.Result: "id subject metric status value unit limit reason parts confirmation",
    api.Finding: "cause status parts summary next command results suspects",
    Limit: "min max basis",
    Suspect: "cause parts test",
    Confirmation: "by at through",
}


@pytest.fixture(autouse=True)
def inventory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("fabric.yaml").write_text(STATIONS)


def quick(**options):
    return api.run("fabric.yaml", sim=True, steps=3, **options)


def test_the_promised_surface():
    assert api.__all__ == ["Event", "Finding", "Record", "Refusal", "Result", "StepRecord", "run"]
    first, second, *rest = inspect.signature(api.run).parameters.values()
    assert (first.name, second.name, second.default) == ("inventory", "playbook", None)
    assert {p.name: p.default for p in rest if p.kind is p.KEYWORD_ONLY} == OPTIONS
    assert [names for model, names in FIELDS.items() if not set(names.split()) <= model.model_fields.keys()] == []
    page = (DOCS / "reference/python.md").read_text()
    assert [
        name for name in (*api.__all__, *OPTIONS, *" ".join(FIELDS.values()).split()) if f"`{name}`" not in page
    ] == []


def test_a_failure_is_returned_in_silence(capfd):
    events = []
    record = quick(faults="link-down@station-a:rail0", on_event=lambda e: events.append((e, threading.get_ident())))
    assert (record.verdict, record.findings[0].cause) == ("fail", "link-down")
    assert record == Runs(Path("runs")).find("latest").record()
    assert (events[0][0].event, events[-1][0].event) == ("run-started", "run-finished")
    assert {thread for _, thread in events} == {threading.get_ident()}
    assert capfd.readouterr() == ("", "")


def test_paths_are_files_even_with_the_name_of_a_shipped_playbook():
    Path("nightly").write_text("steps: [{number: 7, check: access}]")
    record = api.run(Path("fabric.yaml"), Path("nightly"), sim=True, runs_dir=Path("kept"))
    again = api.run(None, replay=Path("kept", record.run_id))
    assert ([step.number for step in again.steps], again.verdict, again.replay_of) == ([7], "pass", record.run_id)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"playbook": "absent.yaml"}, "bad-input"),
        ({"faults": ["gremlins@station-a"]}, "bad-fault"),
        ({"persist": True}, "bad-usage"),
        ({"baseline": 3}, "no-such-baseline"),
        ({"resume": "latest"}, "no-such-run"),
        ({"runs_dir": "fabric.yaml"}, "io-error"),
    ],
)
def test_refusals(options, code):
    with pytest.raises(api.Refusal) as refused:
        quick(**options)
    from_a_worker = pickle.loads(pickle.dumps(refused.value))
    assert (refused.value.code, from_a_worker.code, str(from_a_worker)) == (code, code, str(refused.value))


def test_a_defect_is_a_refusal_too(monkeypatch):
    monkeypatch.setattr(Launch, "run", lambda *_: 1 / 0)
    with pytest.raises(api.Refusal) as refused:
        quick()
    assert (refused.value.code, type(refused.value.__cause__)) == ("internal-error", ZeroDivisionError)


def test_inside_an_event_loop_and_in_other_threads():
    async def notebook():
        return quick()

    with ThreadPoolExecutor() as pool:
        elsewhere = [pool.submit(quick) for _ in range(2)]
        records = [asyncio.run(notebook()), *(future.result() for future in elsewhere)]
    assert [record.verdict for record in records] == ["pass"] * 3
    assert len({record.run_id for record in records}) == 3


@pytest.mark.parametrize(
    ("trouble", "raised"),
    [(lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt), (lambda: 1 / 0, ZeroDivisionError)],
)
def test_an_interruption_propagates_after_the_clean_up(monkeypatch, trouble, raised):
    closed, waiting = [], threading.Event()

    async def hang(*_, **__):
        waiting.set()
        await asyncio.Event().wait()

    async def close(_):
        closed.append(True)

    monkeypatch.setattr(Simulator, "run", hang)
    monkeypatch.setattr(Simulator, "close", close)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(raised):
            quick(on_event=lambda _: waiting.wait() and trouble())
    finally:
        signal.signal(signal.SIGINT, before)
    record = Runs(Path("runs")).find("latest").record()
    assert (closed, record.verdict, record.findings[0].cause) == ([True], "incomplete", "interrupted")


def test_the_example_fabfile():
    argv = [sys.executable, "-m", "fabric", "--search-root", DOCS / "examples", "accept", "--sim"]
    done = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stdout.partition(": ")[2]) == (0, "pass (simulated)\n"), done.stderr
