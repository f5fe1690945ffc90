"""`notify`, against receivers on loopback. Simulated nodes stand behind SSH, so that the runs count as real."""

import errno
import json
import socket
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from orchestrator import sim
from orchestrator.checks.catalog import CATALOG
from orchestrator.launch import hooks, transports
from orchestrator.launch.notifying import Notifier
from orchestrator.record.notices import Fault, Notice, Outcome, notice
from orchestrator.record.results import Finding
from orchestrator.record.run import Record
from orchestrator.spec.load import load_fabric
from orchestrator.spec.notify import load_hook
from orchestrator.store import files, locks
from orchestrator.store.runs import Runs
from orchestrator.views import notice as view
from tests.rig import STATIONS, stored_text

SECRET = "T0KEN-of-the-hook"
DOWN = "link-down@station-a:rail0"
NIGHT = "unattended: true\nsteps: [{number: 1, check: link}, {number: 2, check: counters}]\n"
HOSTILE = "<!channel> @here <https://example.invalid|here> ``` [a](https://example.invalid) <at>x</at>\n# b \x1b[2J"


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        self.got, self.answers, self.location, self.held = [], [], None, threading.Event()
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/{SECRET}"

    def take(self):
        got, self.got = self.got, []
        return [body["railcheck"] for body in got]

    def changes(self):
        return [(each["change"], each["verdict"]) for each in self.take()]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.answers.pop(0) if self.server.answers else 200
        if status == "trickle":
            while not self.server.held.wait(0.05):
                self.wfile.write(b"H")
            return
        self.server.got += [body] * (status == 200)
        self.server.login = self.headers["Authorization"]
        self.send_response(status, SECRET)
        self.send_header("Location", self.server.location or "")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr(hooks, "_RETRY_AFTER_S", (0, 0))
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.held.set()
        server.shutdown()


def write(notify):
    Path("fabric.yaml").write_text(f"{STATIONS}notify: {notify}\n")


@pytest.fixture
def night(railcheck, receiver, monkeypatch):
    write(f"{{url: {receiver.url}}}")
    Path("night.yaml").write_text(NIGHT)
    begin = transports.Cancellable.__init__
    monkeypatch.setattr(transports.Cancellable, "__init__", lambda work, **_: begin(work, virtual_time=True))

    def run(*options, faults=(), playbook="night.yaml"):
        def simulated(fabric, *_):
            built = sim.build(fabric, None)
            return sim.Simulator(built, [sim.parse_fault(fault, built) for fault in faults])

        monkeypatch.setattr(transports, "over_ssh", simulated)
        outcome = railcheck("run", playbook, *options)
        assert SECRET not in outcome.stdout + outcome.stderr
        return outcome

    return run


def test_one_message_when_a_fault_appears_none_while_it_lasts_and_one_on_recovery(railcheck, receiver):
    write(receiver.url)
    slow = ["--fault", "slow-path@station-a:rail0=40%"]
    told = []
    for seed, faults in enumerate([[], slow, slow, slow, [], []]):
        railcheck("run", "nightly", "--sim", "--notify", "--seed", seed, *faults)
        assert all(body["text"].startswith("```\nSIMULATED ") for body in receiver.got)
        told.append(receiver.changes())
    assert told == [[], [("fault", "fail")], [], [], [("recovered", "pass")], []]


def test_a_second_fault_is_news_and_so_is_its_end(night, receiver):
    assert night("--json", faults=[DOWN]).json["notification"] == {"sent": True, "error": None}
    assert [each["cause"] for each in receiver.take()[0]["new"]] == ["link-down"]
    night(faults=[DOWN, "wrong-link-speed@station-b:rail1"])
    night(faults=[DOWN])
    causes = [[[each["cause"] for each in one[key]] for key in ("new", "lasting", "gone")] for one in receiver.take()]
    assert causes == [[["wrong-link-speed"], ["link-down"], []], [[], ["link-down"], ["wrong-link-speed"]]]


def test_other_runs_neither_tell_nor_stand_for_a_recovery(night, railcheck, receiver):
    Path("day.yaml").write_text("name: night\n" + NIGHT.replace("true", "false"))
    night(faults=[DOWN])
    assert receiver.changes() == [("fault", "fail")]
    assert "add --notify" in night("--sim").stderr
    night("--replay", Runs(Path("runs")).all()[0].id)
    night(playbook="day.yaml")
    for options in (["--steps", 1], ["--no-notify"], ["--steps", 1, "--notify"], ["--sim", "--notify"]):
        assert night(*options).exit_status == 0
    assert night("--replay", "latest", "--notify").exit_status == night("--apply").exit_status == 2
    assert railcheck("notify").exit_status == 0
    assert receiver.changes() == []
    night()
    assert receiver.changes() == [("recovered", "pass")]


def test_a_failed_delivery_is_reported_leaves_the_verdict_and_is_tried_again(night, railcheck, receiver):
    receiver.answers = [404, 404]
    outcome = night("--summary", "--prom", "m.prom", faults=[DOWN])
    assert (outcome.exit_status, outcome.json["notification"]["error"]) == (1, "the webhook answered 404")
    assert "notify FAILED: the webhook answered 404." in outcome.stderr
    metric = 'railcheck_notification_failed{fabric="fabric",narrowed="false",playbook="night",simulated="false"}'
    assert f"{metric} 1.0" in Path("m.prom").read_text()
    assert railcheck("notify").exit_status == 3
    night("--prom", "m.prom", faults=[DOWN])
    assert receiver.changes() == [("fault", "fail")]
    assert f"{metric} 0.0" in Path("m.prom").read_text()
    receiver.answers = [500]
    assert night().exit_status == 0
    assert railcheck("notify", "--json").json == {"sent": True, "error": None}
    assert receiver.changes() == [("recovered", "pass")]


@pytest.mark.parametrize("damage", ["mtu: huge\n", "waivers: [{\n", "\tnodes\n", "playbook", "baseline"])
@pytest.mark.parametrize("ran_before", [True, False])
def test_a_refused_run_is_told_once(night, receiver, damage, ran_before):
    if ran_before or damage == "playbook":
        night()
    path = Path("night.yaml" if damage == "playbook" else "fabric.yaml")
    whole = path.read_text()
    path.write_text(whole + {"playbook": "steps: 1\n", "baseline": ""}.get(damage, damage))
    for _ in range(2):
        assert night(*["--baseline", "7"] * (damage == "baseline")).exit_status == 2
    assert SECRET not in json.dumps(receiver.got)
    [told] = receiver.take()
    assert (told["verdict"], told["run_id"], told["playbook"]) == ("incomplete", None, "night")
    path.write_text(whole)
    night()
    assert receiver.changes() == [("recovered", "pass")]


def test_a_refusal_says_that_it_could_not_be_told(night, receiver):
    receiver.answers = [403]
    assert "notify FAILED: the webhook answered 403." in night("--baseline", "7", "--json").json["error"]["message"]


def test_a_night_that_finds_its_nodes_locked_is_told(night, receiver):
    with locks.holding(load_fabric(Path("fabric.yaml"), CATALOG)):
        assert night().exit_status == 3
    assert "nodes-locked" in receiver.take()[0]["new"][0]["summary"]


KILL = """
import os, sys
from orchestrator.cli import main
from orchestrator.store.runs import Run
add = Run.add_event
Run.add_event = lambda run, event: (add(run, event), event.event == "step-finished" and os._exit(9))
main(sys.argv[1:])
"""


@pytest.mark.parametrize("by_command", [True, False])
def test_a_killed_run_is_told_by_the_command_or_the_next_run(night, railcheck, receiver, by_command):
    options = ["--sim", "--notify"]
    killed = subprocess.run([sys.executable, "-c", KILL, "run", "night.yaml", *options], capture_output=True)
    assert (killed.returncode, receiver.got) == (9, [])
    assert [railcheck("notify", "--json").json["sent"] for _ in range(2 * by_command)] == [True, False] * by_command
    night(*options)
    assert receiver.changes() == [("fault", "incomplete"), ("recovered", "pass")]


def test_a_full_disk_is_told_once_and_so_is_its_end(night, receiver, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    night()
    with monkeypatch.context() as patch:
        patch.setattr(files, "_write", full)
        assert 0 not in (night().exit_status, night().exit_status)
    night()
    assert receiver.changes() == [("fault", "incomplete"), ("recovered", "pass")]


def test_the_address_is_in_nothing_that_is_stored_or_shown(night, railcheck, receiver):
    receiver.answers = [400]
    night("--events", "--junit", "j.xml", "--prom", "m.prom", faults=[DOWN])
    shown = [railcheck(*line.split()) for line in ("plan --json", "report latest", "show latest --json", "notify")]
    written = [path.read_text() for path in (Path("j.xml"), Path("m.prom"), *Path("runs").glob(".notified*"))]
    assert len(written) == 3
    assert SECRET not in "".join([stored_text(), *written, *(each.stdout + each.stderr for each in shown)])


@pytest.mark.parametrize(
    "written",
    [
        "notify: {{url:{url}}}",
        "notify: {{{url}}}",
        "notify: {{url: [{url}]}}",
        "notify: {{url: {url} x}}",
        "notify: {{url: 127.0.0.1/{secret}}}",
        "notify: {{url:127.0.0.1/{secret}}}",
        "notify: {{url: {url}, command: cat}}",
        "notify: {{command: 'curl \"{secret}'}}",
        "notify: {{timeout: {url}}}",
        "notfy: {{url:{url}}}",
        "notify: {{}}",
        "notify: {{url: {url}, timeuot: 5 s}}",
    ],
)
def test_a_mistake_is_refused_without_the_address(railcheck, receiver, written):
    Path("fabric.yaml").write_text(STATIONS + written.format(url=receiver.url, secret=SECRET))
    for outcome in (railcheck("plan"), railcheck("notify", "--test")):
        assert (outcome.exit_status, "fabric.yaml:3: " in outcome.stderr, SECRET in outcome.stderr) == (2, True, False)


def test_the_address_can_come_from_the_environment_and_its_lack_is_known_early(night, railcheck, receiver, monkeypatch):
    write("{url: $HOOK_URL}")
    monkeypatch.delenv("HOOK_URL", raising=False)
    assert "notify FAILED: $HOOK_URL is not set." in night().stderr
    monkeypatch.setenv("HOOK_URL", SECRET)
    assert "does not hold an http" in night().stderr
    monkeypatch.setenv("HOOK_URL", receiver.url.replace("//", "//me:p%40ss@") + "\n")
    assert railcheck("notify", "--test").exit_status == 0
    assert (receiver.take()[0]["change"], receiver.login) == ("test", "Basic bWU6cEBzcw==")


@pytest.mark.parametrize(
    ("answers", "error"),
    [
        ([503, 429], None),
        ([503, 503, 503], "the webhook answered 503"),
        ([302], "the webhook answered 302, a redirect, which is not followed"),
        ([307], "the webhook answered 307, a redirect, which is not followed"),
        (["trickle"], "the webhook gave no answer in 1 s"),
    ],
)
def test_what_a_webhook_may_answer(railcheck, receiver, answers, error):
    write(f"{{url: {receiver.url}, timeout: {1 if 'trickle' in answers else 60} s}}")
    receiver.answers, receiver.location = answers, f"http://localhost:{receiver.server_port}/"
    assert railcheck("notify", "--test", "--json").json == {"sent": not error, "error": error}
    assert len(receiver.got) == (not error)


def test_a_closed_port_and_a_far_end_without_tls(railcheck, receiver):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        write(f"http://127.0.0.1:{closed.getsockname()[1]}/{SECRET}")
        assert railcheck("notify", "--test").stderr.endswith("could not be reached: Connection refused.\n")
    write(receiver.url.replace("http:", "https:"))
    assert "TLS with the webhook failed" in railcheck("notify", "--test").stderr


def command(code, *words, more=""):
    write(f"{{command: {json.dumps([sys.executable, '-c', code, *words])}{more}}}")


def test_a_command_reads_the_message_and_has_no_shell(night):
    keep = "import sys; open('got', 'w').write(sys.argv[1] + sys.stdin.read())"
    command(keep, "$HOME;")
    night(faults=[DOWN])
    assert json.loads(Path("got").read_text().removeprefix("$HOME;"))["railcheck"]["change"] == "fault"
    command(keep, "*", more=", stdin: text")
    night()
    assert Path("got").read_text().startswith("*RECOVERED: fabric, night, ")


def test_a_command_that_fails_hangs_or_is_missing(night):
    command("import sys; sys.exit(sys.argv[1])", SECRET)
    assert "the command ended with status 1." in night(faults=[DOWN]).stderr
    command("import time; time.sleep(600)", more=", timeout: 0.2 s")
    assert "the command did not end in 0.2 s." in night(faults=[DOWN]).stderr
    write(f"{{command: ./{SECRET}}}")
    assert "the command could not be started" in night(faults=[DOWN]).stderr


def outcome(*faults):
    verdict = "pass" if not faults else "fail" if any(each.status == "fail" for each in faults) else "incomplete"
    return Outcome(fabric="pod", playbook="nightly", time=datetime.now(UTC), verdict=verdict, faults=faults)


def fault(cause, *parts, status="fail", summary="", **more):
    return Fault(cause=cause, parts=parts, status=status, summary=summary, **more)


@pytest.mark.parametrize(
    ("before", "after", "news"),
    [
        (fault("below-limit", "a:rail0", summary="301"), fault("regression", "a:rail0", summary="365"), False),
        (fault("below-limit", "a:rail0", "b:rail0"), fault("below-limit", "a:rail0", "c:rail0", undecided=True), False),
        (fault("gpu-busy", "a", status="blocked"), fault("node-busy", "b", status="blocked"), False),
        (fault("below-limit", "a:rail0"), fault("below-limit", "a:rail1"), True),
        (fault("below-limit", "a:rail0"), fault("link-down", "a:rail0"), True),
        (fault("firmware-skew", "a"), fault("firmware-skew", "a", "b"), True),
    ],
)
def test_what_is_news(before, after, news):
    assert bool(notice(outcome(before), outcome(after))) == news


def test_warnings_are_no_news_and_a_forecast_is_told_once(railcheck, receiver):
    write(receiver.url)
    notifier, told = Notifier(load_hook(Path("fabric.yaml")), Runs(Path("runs"))), []
    same = {"fabric": "pod", "playbook": "nightly", "simulated": False, "platform": "", "railcheck_version": ""}
    nights = {0: "below-fleet", 1: "cable-degrading", 2: "link-flap", 3: "cable-degrading", 40: "cable-degrading"}
    for day, cause in nights.items():
        found = Finding(cause=cause, status="warn", parts=("a:rail0",), summary=f"{day}", next="")
        started = datetime.now(UTC) + timedelta(day)
        notifier.finished(Record(**same, run_id="r", verdict="pass", started=started, steps=[], findings=[found]))
        told += [(day, *each) for each in receiver.changes()]
    assert told == [(1, "warning", "pass"), (40, "warning", "pass")]


def test_node_text_stays_text():
    bad = fault("link-down", HOSTILE, summary=HOSTILE, next=HOSTILE)
    body = json.loads(view.body(Notice(change="fault", outcome=outcome(bad).having(playbook=HOSTILE), new=(bad,))))
    [block], [card] = body["blocks"], body["attachments"]
    shown = block["text"]["text"]
    runs = [run for line in card["content"]["body"] for run in line["inlines"]]
    assert (block["text"]["type"], {run["type"] for run in runs}) == ("plain_text", {"TextRun"})
    assert body["text"] == f"```\n{shown}\n```"
    assert [run["text"] for run in runs] == shown.split("\n")
    assert shown.count("!channel") == 4
    assert [mark for mark in ("<", "@", "`", "://", "\x1b", "\n#") if mark in shown] == []
    assert body["railcheck"]["new"][0]["summary"] == HOSTILE


@pytest.mark.parametrize("letter", ["x", "\N{GRINNING FACE}"])
def test_a_message_fits_however_much_is_wrong(letter):
    many = tuple(fault("link-down", f"n{n}:rail0", summary=letter * 9000, next=letter * 900) for n in range(500))
    body = view.body(Notice(change="changed", outcome=outcome(*many), new=many, lasting=many, gone=many))
    assert len(body) < 28_000
    assert len(json.loads(body)["blocks"][0]["text"]["text"]) <= 3000
    assert json.loads(body)["railcheck"]["left_out"] > 1400
