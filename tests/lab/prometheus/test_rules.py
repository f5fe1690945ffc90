"""The shipped alert rules under promtool, fed with what railcheck really exports."""

import json
import shutil
import subprocess
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from orchestrator.record.results import Finding
from orchestrator.record.run import Record
from orchestrator.spec.fabric import Waiver
from orchestrator.views.metrics import render
from tests.lab.prerequisites import require

RULES = Path(__file__).parents[3] / "docs/examples/alerts.yml"
ALERTS = [rule["alert"] for rule in yaml.safe_load(RULES.read_bytes())["groups"][0]["rules"]]
# promtool's clock starts at the epoch.
EPOCH = datetime.fromtimestamp(0, UTC)


def run(verdict="pass", hour=0, **fields):
    when = EPOCH + timedelta(hours=hour)
    usual = {"fabric": "pod", "playbook": "nightly", "simulated": False, "platform": "generic", "steps": []}
    return Record(run_id="r", railcheck_version="1", verdict=verdict, started=when, finished=when, **usual | fields)


def finding(cause, status="fail"):
    return [Finding(cause=cause, status=status, parts=("a:rail0",), summary="", next="")]


def waiver(last_day):
    return (Waiver(part="a:rail0", check="link", reason="cable on order", expires=date(1970, 1, last_day)),)


def alert(name, severity, summary, **labels):
    return f"Railcheck{name}", {"exp_labels": labels | {"severity": severity}, "exp_annotations": {"summary": summary}}


NIGHTLY = {"fabric": "pod", "playbook": "nightly"}
FAILED = alert("Failed", "critical", "pod failed its latest nightly run.", **NIGHTLY)
INCOMPLETE = alert("Incomplete", "warning", "The latest nightly run could not measure all of pod.", **NIGHTLY)
REGRESSION = alert("Regression", "warning", "The latest nightly run found a regression on pod.", **NIGHTLY)
UNHEARD = alert("NotifyFailed", "warning", "Notifications of nightly runs on pod do not arrive.", **NIGHTLY)
MISSED = alert("RunMissed", "warning", "No nightly run of pod has finished for over 26 hours.", fabric="pod")
POD_ABSENT = alert("RunAbsent", "warning", "Prometheus sees no nightly run of pod.", fabric="pod")
ALL_ABSENT = alert(
    "RunAbsent",
    "warning",
    "Prometheus sees no nightly run of any fabric.",
    playbook="nightly",
    simulated="false",
    narrowed="false",
)
EXPIRING = alert(
    "WaiverExpiring",
    "info",
    "The waiver of link on a:rail0 of pod ends within a week.",
    fabric="pod",
    part="a:rail0",
    check="link",
)
BAD = {"findings": finding("regression"), "waivers": waiver(3)}

# The runs, the hour at which to look, and every alert that then fires.
CASES = {
    "healthy": ([run()], 25, []),
    "failed": ([run("fail", findings=finding("link-down"))], 2, [FAILED]),
    "incomplete": ([run("incomplete")], 2, [INCOMPLETE]),
    "regression": ([run("fail", findings=finding("regression"))], 2, [FAILED, REGRESSION]),
    "waived regression": ([run(findings=finding("regression", "warn"))], 2, []),
    "missed": ([run()], 27, [MISSED]),
    "another fabric is on time": ([run(), run(hour=26, fabric="other")], 27, [MISSED]),
    "another playbook is on time": ([run(), run(hour=26, playbook="acceptance")], 27, [MISSED]),
    "an old acceptance run": ([run(playbook="acceptance"), run(hour=26)], 27, []),
    "nothing at all": ([], 2, [ALL_ABSENT]),
    "one fabric has no nightly": ([run(playbook="acceptance"), run(fabric="other")], 2, [POD_ABSENT]),
    "simulated failure": ([run(), run("fail", 1, simulated=True, **BAD)], 2, []),
    "simulated incomplete": ([run(), run("incomplete", 1, simulated=True)], 2, []),
    "old simulated fabric": ([run(hour=26), run(fabric="demo", simulated=True)], 27, []),
    "simulated in place of a late run": ([run(), run(hour=26, simulated=True)], 27, [MISSED]),
    "only simulated": ([run(simulated=True)], 2, [ALL_ABSENT]),
    "narrowed failure": ([run(), run("fail", 1, narrowed="3", **BAD)], 2, []),
    "narrowed incomplete": ([run(), run("incomplete", 1, narrowed="3")], 2, []),
    "narrowed after a failure": ([run("fail"), run(hour=1, narrowed="3")], 2, [FAILED]),
    "narrowed in place of a late run": ([run(), run(hour=26, narrowed="3")], 27, [MISSED]),
    "only narrowed": ([run(narrowed="3")], 2, [ALL_ABSENT, POD_ABSENT]),
    "waiver in its last week": ([run(waivers=waiver(7))], 2, [EXPIRING]),
    "waiver on its last day": ([run(waivers=waiver(1))], 23, [EXPIRING]),
    "waiver with over a week left": ([run(waivers=waiver(8))], 2, []),
    "waiver expired": ([run(waivers=waiver(1))], 25, []),
    "waiver since removed": ([run(playbook="acceptance", waivers=waiver(3)), run(hour=1)], 2, []),
}


def series(records, hours):
    """Scraped every five minutes, from the epoch on."""
    lines = [line.rpartition(" ") for line in render(records).splitlines() if not line.startswith("#")]
    return [{"series": name, "values": f"{float(value):f}+0x{hours * 12}"} for name, _, value in lines]


@pytest.fixture
def expect(tmp_path):
    require(["promtool"])
    # promtool only warns of a rule file that is missing, and then nothing fires.
    shutil.copy(RULES, tmp_path)

    def check(inputs, hour, firing):
        alerts = [
            {"alertname": name, "eval_time": f"{hour}h", "exp_alerts": [one for of, one in firing if of == name]}
            for name in ALERTS
        ]
        test = {"interval": "5m", "input_series": inputs, "alert_rule_test": alerts}
        document = {"rule_files": [RULES.name], "evaluation_interval": "10m", "tests": [test]}
        (tmp_path / "test.yml").write_text(json.dumps(document))
        command = ["promtool", "test", "rules", tmp_path / "test.yml"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stdout + done.stderr

    return check


@pytest.mark.parametrize("case", CASES)
def test_exactly_these_alerts_fire(expect, case):
    records, hour, firing = CASES[case]
    expect(series(records, hour), hour, firing)


def test_a_fabric_whose_series_have_gone_is_missed(expect):
    expect(series([run()], 3) + series([run(hour=26, fabric="other")], 27), 27, [MISSED])


def test_the_cases_fire_every_rule():
    assert {name for _, _, firing in CASES.values() for name, _ in [*firing, UNHEARD]} == set(ALERTS)


@pytest.mark.parametrize("failed", [0, 1])
def test_a_failed_notification_fires(expect, failed):
    labels = 'fabric="pod",playbook="nightly",simulated="false",narrowed="false"'
    own = {"series": f"railcheck_notification_failed{{{labels}}}", "values": f"{failed}+0x24"}
    expect([*series([run()], 2), own], 2, [UNHEARD] * failed)
