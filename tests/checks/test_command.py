"""A site's own program: its judging from tables, then its way to a node."""

import os
import subprocess
from pathlib import Path

import pytest

from orchestrator import sim
from orchestrator.checks.nodes.command import SiteCommand
from orchestrator.launch import transports
from orchestrator.transport.requests import Output
from tests.checks.designs import PAIR, said
from tests.faults.small import STATIONS
from tests.rig import stored_text

RATE = {"figure": "Rate:", "min": 10}
FAILED, UNREAD = "fail command-failed a", "error tool-failed a"


def judged(settings, output):
    (result,) = SiteCommand.model_validate({"run": "probe"} | settings).judge(PAIR, PAIR.node("a"), output)
    return result


@pytest.mark.parametrize(
    ("settings", "output", "expected", "value"),
    [
        ({}, Output("FAILED\n"), "pass", None),
        ({}, Output(exit_status=3), FAILED, None),
        ({}, Output(exit_status=126), UNREAD, None),
        (RATE, Output("Rate: 20\n", exit_status=1), FAILED, None),
        (RATE, Output("warming up\nRate: 10\n"), "pass", 10),
        (RATE, Output("", "Rate:  9.99 GB/s\r\n"), FAILED, 9.99),
        (RATE, Output("gpu0 Rate: 20\ngpu1 Rate: 5\ngpu2 Rate: 30\n"), FAILED, 5),
        (RATE, Output("Rate: 20, Rate: 5\n"), FAILED, 5),
        (RATE, Output("ErrorRate: 0\nRate: \x1b[32m1.2e3\x1b[0m\n"), "pass", 1200),
        (RATE, Output("Rate: -20.\n"), FAILED, -20),
        (RATE, Output("Rate: 20\nRate: N/A\n"), UNREAD, None),
        (RATE, Output("Speed: 20\n"), UNREAD, None),
        *((RATE, Output(f"Rate: {text}\n"), UNREAD, None) for text in ("nan", "inf", "1e999", "9" * 400)),
        *((RATE, Output(f"Rate: {text}\n"), UNREAD, None) for text in ("12,5", "11.2.3", "0x1f", "12:30", "11 234")),
        (RATE | {"unit": "GB/s"}, Output("Rate: 20GB/s.\n"), "pass", 20),
        (RATE | {"unit": "GB/s"}, Output("Rate: 20 MB/s\n"), UNREAD, None),
        ({"figure": "a.*(b)", "max": 0}, Output("axxb 5\na.*(b)=0\n"), "pass", 0),
        ({"max": 80}, Output("41\n\n 80\n", "a warning\n"), "pass", 80),
        ({"max": 80}, Output("41\n3 errors\n"), UNREAD, None),
        ({"max": 80}, Output(), UNREAD, None),
        ({"min": 8, "max": 8}, Output("8\n"), "pass", 8),
        ({"min": 8, "max": 8}, Output("9\n"), FAILED, 9),
    ],
)
def test_judging(settings, output, expected, value):
    result = judged(settings, output)
    assert (said(result), result.value) == (expected, value)


@pytest.mark.parametrize(
    "limits", [{}, {"min": 0}, {"max": 0}, {"min": -5}, {"max": 1e-12}, {"min": 8, "max": 8}, {"min": 0, "max": 9}]
)
@pytest.mark.parametrize("label", [None, "GPU 0 rate"])
def test_the_simulated_answers_pass_and_fail(limits, label):
    settings = limits | ({"figure": label, "unit": "C"} if limits else {})
    answers = SiteCommand.model_validate({"run": "probe"} | settings)._simulated()
    assert [said(judged(settings, output)) for output in (answers.healthy, answers.faulty)] == ["pass", FAILED]


@pytest.fixture
def run(railcheck):
    Path("fabric.yaml").write_text(STATIONS)

    def outcome(*steps, args=("--sim",)):
        lines = (f"  - {{number: {number}, {step}}}\n" for number, step in enumerate(steps, 1))
        Path("own.yaml").write_text("steps:\n" + "".join(lines))
        return railcheck("run", "own.yaml", "--json", *args)

    return outcome


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("{}", "run"),
        ("{run: ''}", "empty"),
        ("{run: 'probe | grep ok'}", "no shell"),
        ('{run: "probe\\nother"}', "no shell"),
        ("{run: 'A=1 probe'}", "not a program"),
        ("{run: probe, figure: Rate}", "no limit"),
        ("{run: probe, min: 2, max: 1}", "above"),
        ("{run: probe, min: nan}", "nan"),
        ("{run: probe, timeout_seconds: 0}", "timeout_seconds"),
    ],
)
def test_bad_settings_start_no_run(run, settings, cause):
    (problem,) = run(f"check: command, with: {settings}").json["error"]["problems"]
    assert cause in problem["cause"] and problem["line"] == 2


def test_two_programs_are_blocked_and_reported_each_by_itself(run):
    steps = [f"check: command, needs: 1, with: {{run: {name}}}" for name in ("/opt/site/one", "two")]
    faults = ("--fault", "tool-missing@a=two", "--fault", "command-failed@b")
    record = run("check: preflight", *steps, args=("--sim", *faults)).json
    statuses = [{r["subject"]: r["status"] for r in step["results"]} for step in record["steps"][1:]]
    assert statuses == [{"a": "pass", "b": "fail"}, {"a": "blocked", "b": "fail"}]
    assert "one exited" in record["findings"][0]["summary"] and "two exited" in record["findings"][0]["summary"]


@pytest.mark.parametrize(("harmless", "status"), [("false", "blocked"), ("true", "pass")])
def test_a_busy_node_is_left_alone(run, harmless, status):
    step = f"check: command, with: {{run: probe, on_busy_nodes: {harmless}}}"
    assert run(step, args=("--sim", "--fault", "gpu-busy@a")).json["steps"][0]["status"] == status


@pytest.mark.skipif(os.name != "posix", reason="it runs sh")
def test_words_and_secrets_arrive_as_written_and_no_secret_is_kept(run, railcheck, monkeypatch):
    class Local(sim.Simulator):
        async def _execute(self, process, command):
            if command.argv[0] != "sh":
                return await super()._execute(process, command)
            done = subprocess.run(command.argv, env=command.env, capture_output=True, text=True, check=False)  # noqa: ASYNC221
            return Output(done.stdout, done.stderr, done.returncode)

    work = transports.Cancellable.__init__
    monkeypatch.setattr(transports.Cancellable, "__init__", lambda self, **_: work(self, virtual_time=True))
    monkeypatch.setattr(transports.choose, "connect", lambda fabric, **_: Local(fabric))
    script = 'echo "$1 $KEY $OTHER"; echo Characters: $((${#1} + ${#KEY} + ${#OTHER}))'
    words = ["s3cret-arg $(id); *", "s3cret-key", "s3cret-other"]
    Path("fabric.yaml").write_text(
        f"{STATIONS}settings: {{command: {{env: {{KEY: {words[1]}, OTHER: {words[2]}}}}}}}\n"
    )
    count = sum(map(len, words))
    settings = f"run: [sh, -c, '{script}', sh, '{words[0]}'], figure: Characters, min: {count}, max: {count}"
    outcomes = [run(f"check: command, with: {{{settings}}}", args=())]
    outcomes += [railcheck("plan", "own.yaml", "--json"), railcheck("run", "--replay", "latest")]
    Path("own.yaml").unlink()
    outcomes += [railcheck("run", "--replay", "latest"), railcheck("report", "latest")]
    assert [outcome.exit_status for outcome in outcomes] == [0] * len(outcomes), outcomes
    stored = [stored_text()]
    assert not [text for text in (*stored, *(each.stdout + each.stderr for each in outcomes)) if "s3cret" in text]
