import os
import re
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from orchestrator.cli.site import Site
from orchestrator.record.deferrals import Deferral
from orchestrator.record.results import Finding, Limit, Result
from orchestrator.record.run import Invocation, Record, RunStarted, StepRecord
from orchestrator.store.latest import RunKind, note_outcome
from orchestrator.store.runs import Run, Runs
from tests.lab.prometheus.exporter import serving


class Pages:
    def __init__(self, directory):
        self.runs = Runs(directory)
        self.site = Site(self.runs, None, "127.0.0.1")

    def start(self, hours_ago, playbook="nightly", gbps=(), size_bytes=64, **fields):
        started = datetime.now(UTC) - timedelta(hours=hours_ago)
        run = Run(self.runs.directory / f"{started:%Y%m%d-%H%M%S}-0000")
        run.directory.mkdir(parents=True)
        asked = dict.fromkeys(("playbook", "steps", "runs_dir", "baseline"))
        invocation = Invocation(**asked, inventory="", baselines_dir="", unattended=playbook == "nightly")
        measured = {"metric": "bandwidth", "status": "pass", "unit": "Gb/s", "limit": Limit(min=360, basis="")}
        results = [Result(**measured, subject="a", value=each, parameters={"size_bytes": size_bytes}) for each in gbps]
        step = StepRecord(number=1, title="", check="write-bw", results=results)
        usual = {"fabric": "pod", "simulated": False, "platform": "", "railcheck_version": "", "verdict": "pass"}
        own = {"run_id": run.id, "playbook": playbook, "started": started, "invocation": invocation, "steps": [step]}
        record = Record(**usual | own | fields)
        run.add_event(RunStarted(record=record))
        return run, record

    def add(self, *args, **fields):
        run, record = self.start(*args, **fields)
        run.save(record.model_copy(update={"finished": record.started}))
        return run

    def ask(self, path="/", host="localhost:9874", method="GET"):
        said = []
        environ = {"PATH_INFO": path, "HTTP_HOST": host, "REQUEST_METHOD": method}
        body = b"".join(self.site(environ, lambda status, _: said.append(int(status[:3]))))
        return said[0], body.decode()

    def verdicts(self):
        return re.findall(r'class="verdict (\w+)">\s*<strong>(\w+)', self.ask()[1])


@pytest.fixture
def pages(tmp_path):
    return Pages(tmp_path / "runs")


def test_before_the_first_run(pages):
    assert "No whole run is stored here yet" in pages.ask()[1]


@pytest.mark.parametrize(
    ("hours_ago", "fields", "shown"),
    [
        (25, {}, ("pass", "PASS")),
        (27, {}, ("stale", "STALE")),
        (1, {"deferred": [Deferral(test="nccl", parts=("gpu01",), last=None, excused=True)]}, ("partial", "PASS")),
        (99, {"verdict": "fail"}, ("fail", "FAIL")),
        (1, {"verdict": "incomplete"}, ("incomplete", "INCOMPLETE")),
    ],
)
def test_only_a_fresh_and_whole_pass_is_green(pages, hours_ago, fields, shown):
    pages.add(hours_ago, **fields)
    assert pages.verdicts() == [shown]


def test_no_other_run_hides_a_failed_night(pages):
    pages.add(90, "handover", verdict="incomplete")
    pages.add(9, verdict="fail")
    pages.add(8, narrowed="1")
    pages.add(7, replay_of="x")
    pages.add(6, simulated=True)
    pages.add(3, "quick")
    going = pages.start(4)
    assert pages.verdicts() == [("fail", "FAIL"), ("pass", "PASS"), ("pass", "PASS")]
    assert "A run began 4 h ago, and has not ended." in pages.ask()[1]
    assert pages.ask("/runs")[1].count('href="runs/') == 7
    assert going[0].killed_at() is None


@pytest.mark.parametrize("how", ["was killed", "was refused", "cannot be read"])
def test_a_night_that_left_no_verdict_withdraws_the_pass(pages, how):
    pages.add(9)
    assert pages.verdicts() == [("pass", "PASS")]
    if how == "was killed":
        pages.start(1)
    elif how == "was refused":
        note_outcome(pages.runs, RunKind("pod", "nightly", simulated=False, narrowed=False), stored=False)
    else:
        pages.add(1).record_file.write_text("{")
    assert pages.verdicts() == [("incomplete", "INCOMPLETE")]
    assert how in pages.ask()[1]


def test_days_show_their_worst_run_and_the_gaps(pages):
    pages.add(72)
    pages.add(24 + 0.001, verdict="fail")
    pages.add(24)
    pages.add(0)
    strip = pages.ask()[1].partition('class="days">')[2].partition("</div>")[0]
    cells = re.findall(r'<(?:span|a class="(\w+)")', strip)
    assert cells == [""] * 26 + ["pass", "", "fail", "pass"]


def test_a_trend_has_only_like_figures_and_says_when_few_were_measured(pages):
    pages.add(96, gbps=(10, 10), size_bytes=8)
    for hours_ago, gbps in ((72, (390, 392)), (48, (380, 392)), (24, (370,))):
        pages.add(hours_ago, gbps=gbps)
    text = pages.ask()[1]
    worst = re.search(r'class="worst" points="([^"]*)"', text)[1]
    across, down = zip(*(map(float, point.split(",")) for point in worst.split()), strict=True)
    assert across == pytest.approx((0, 50, 100), abs=0.1)
    assert down[0] < down[1] < down[2] < float(re.search(r'class="limit" d="M0,([\d.]+)', text)[1])
    assert "only 1 of 2 measured" in text
    pages.add(1, verdict="incomplete")
    assert "Not in the last run" in pages.ask()[1]


def test_findings_and_early_warnings_are_shown_as_text(pages):
    found = [
        Finding(cause=cause, status=status, parts=("a:rail0",), summary=f"<b>{status}\u202e", next="")
        for cause, status in (("link-down", "fail"), ("cable-degrading", "warn"))
    ]
    pages.add(1, verdict="fail", findings=found)
    findings, _, early = pages.ask()[1].partition("Early warnings")
    assert ("&lt;b&gt;fail\\u202e" in findings, "&lt;b&gt;warn" in early) == (True, True)


def test_it_writes_nothing_and_reads_each_run_once(pages, monkeypatch):
    for hours_ago in (48, 24):
        (pages.add(hours_ago, gbps=(390,)).directory / "index.jsonl.gz").unlink()
    before = list(os.walk(pages.runs.directory))
    assert "<polyline" in pages.ask()[1]
    assert list(os.walk(pages.runs.directory)) == before
    monkeypatch.setattr(Run, "record", None)
    monkeypatch.setattr(Run, "entry", None)
    assert "<polyline" in pages.ask()[1]


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost", "LOCALHOST:1", "127.0.0.1:9874", "[::1]:9874", "a.localhost")),
        *((host, 421) for host in ("", "a.example", "localhost.example", "127.0.0.1.example:9874", "[")),
    ],
)
def test_a_foreign_host_is_refused_on_loopback(pages, host, status):
    assert pages.ask(host=host)[0] == status
    pages.site = Site(pages.runs, None, None)
    assert pages.ask(host=host)[0] == 200 or host == "["


def test_the_server_gives_reports_and_metrics_and_no_files(rig, tmp_path):
    record = rig("link-down@station-a:rail0").run(steps="1-3")
    with serving(tmp_path / "runs") as (_, url):

        def ask(path, method="GET", **headers):
            connection = HTTPConnection(urlsplit(url).netloc, timeout=60)
            connection.request(method, path, headers=headers)
            with connection.getresponse() as answer:
                return answer.status, answer.read().decode()

        own = f"/runs/{record.run_id}"
        assert f'href="{own[1:]}"' in ask("/")[1]
        assert "station-a:rail0" in ask(own)[1]
        assert [ask(path, Host="a.example")[0] for path in ("/", own, "/metrics")] == [421, 421, 200]
        assert (ask("/", "POST")[0], ask("/", "HEAD")) == (405, (200, ""))
        files = f"{own}/record.json", "/runs/../fabric.yaml", "/runs/%2e%2e", "/fabric.yaml", "/runs/latest"
        assert {ask(path)[0] for path in files} == {404}
