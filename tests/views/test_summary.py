import json
import shlex
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from orchestrator.cli import output
from orchestrator.record.results import Finding
from orchestrator.record.run import Record, Simulation, StepRecord
from orchestrator.spec.fabric import Waiver
from orchestrator.views.summary import summarise
from tests.rig import STATIONS

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def finding(cause="link-down", status="fail", parts=("a:rail0",), text="Down.", command="railcheck run"):
    return Finding(cause=cause, status=status, parts=parts, summary=text, next=text, command=command, results=("3.1",))


def record(**fields):
    names = {"fabric": "f", "platform": "generic", "playbook": "p", "railcheck_version": "0", "steps": []}
    state = {"run_id": "20270101-000000-0000", "verdict": "fail", "simulated": False, "started": NOW, "finished": NOW}
    return Record(**names | state | fields)


@pytest.mark.parametrize("letter", ["n", '"', "\x1b", "塔", "\N{GRINNING FACE}"])
@pytest.mark.parametrize("length", [8, 20, 230, 5000])
def test_it_stays_under_4_kb_and_counts_what_it_left_out(capsys, letter, length):
    word = letter * length
    parts = tuple(f"{word[:253]}{node}:rail{rail}" for node in range(128) for rail in range(8))
    hostile = record(
        fabric=word,
        playbook=word,
        simulated=True,
        simulation=Simulation(faults=parts),
        narrowed=word,
        waivers=[Waiver(part=part, check="link", reason=word, expires=date(2030, 1, 1)) for part in parts[:300]],
        steps=[StepRecord(number=n, title=word, check="link", status="pass" if n else "fail") for n in range(1000)],
        findings=[finding(parts=parts, text=word, command=word)] * 700,
        drain=[f"{word[:100]}{node}" for node in range(128)],
    )
    output.answer(summarise(hostile, Path(word)), (), as_json=True)
    printed = capsys.readouterr().out
    assert len(printed.encode()) < 4000
    summary = json.loads(printed)
    totals = {name: len(summary[name]) + count for name, count in summary["left_out"].items()}
    assert totals == {"caveats": 302, "figures": 0, "steps": 1000, "findings": 700, "drain": 128}
    assert [caveat[:8] for caveat in summary["caveats"][:2]] == ["SIMULATE", "NARROWED"]
    assert summary["steps"][0] == {"number": 0, "check": "link", "status": "fail"}
    first = summary["findings"][0]
    assert len(first["parts"]) + first["more_parts"] == 1024
    assert first["command"] in (word, None)
    assert first["next"] == word or (first["next"].endswith("...") and word.startswith(first["next"][:-3]))


def test_a_flood_of_one_cause_does_not_hide_another_nor_give_way_to_warnings():
    findings = [*[finding()] * 200, finding("node-unreachable", "error"), finding("waiver-expired", "warn")]
    causes = [shown.cause for shown in summarise(record(findings=findings), Path("runs")).findings]
    assert causes[:3] == ["link-down", "node-unreachable", "link-down"]
    assert "waiver-expired" not in causes


def test_run_and_show_print_the_same_summary_whose_commands_work(railcheck):
    Path("fabric.yaml").write_text(STATIONS)
    place = ("--runs-dir", "my runs")
    ran = railcheck("run", "--sim", "--fault", "rails-crossed@station-b", "--summary", *place)
    assert (ran.exit_status, ran.json) == (1, railcheck("show", "latest", "--summary", *place).json)
    whole = railcheck(*shlex.split(ran.json["detail"])[1:]).json
    assert [step["status"] for step in ran.json["steps"]] == [step["status"] for step in whole["steps"]]
    assert not any(ran.json["left_out"].values())
    [shown], [found] = ran.json["findings"], whole["findings"]
    assert all(shown[name] == found[name] for name in ("cause", "parts", "summary", "next", "command"))
    assert railcheck(*shlex.split(shown["command"])[1:], "--summary").json["verdict"] == "pass"


def test_128_nodes_with_8_rails_and_hundreds_of_dead_links(railcheck):
    rails = ", ".join(f"{{device: mlx5_{rail}, subnet: 10.0.{rail}.0/24}}" for rail in range(8))
    Path("fabric.yaml").write_text(f"nodes: gpu[001-128]\nspeed: 400G\nrails: [{rails}]\n")
    Path("links.yaml").write_text("steps: [{number: 1, check: link}]\n")
    faults = [f"--fault=link-down@gpu{node:03}:rail{(node + n) % 8}" for node in range(1, 129) for n in (0, 3)]
    outcome = railcheck("run", "links.yaml", "--sim", "--summary", *faults)
    assert (outcome.exit_status, outcome.json["findings"][0]["cause"]) == (1, "link-down")
    assert len(outcome.stdout.encode()) < 4000


@pytest.mark.parametrize("args", [("run", "--sim", "--events"), ("show", "latest", "3")])
def test_what_contradicts_it_is_refused_as_json(railcheck, args):
    assert railcheck(*args, "--summary").json["error"]["code"] == "bad-usage"
