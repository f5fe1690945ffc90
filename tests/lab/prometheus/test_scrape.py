"""The metrics under promtool, and `railcheck serve` under a real Prometheus."""

import json
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest

from orchestrator.views import metrics
from tests.lab.prerequisites import require
from tests.lab.prometheus.exporter import get, serving
from tests.views import test_grafana

RULES = Path(__file__).parents[3] / "docs/examples/alerts.yml"
AWKWARD = 'pod "7" \\ é} 1 # x'


def lint(text):
    require(["promtool"])
    done = subprocess.run(["promtool", "check", "metrics"], input=text.encode(), capture_output=True, timeout=60)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("faults", "verdict"),
    [((), "pass"), (("wrong-link-speed@station-a:rail1",), "fail"), (("node-unreachable@station-b",), "incomplete")],
)
def test_promtool_accepts_a_run(rig, faults, verdict):
    record = rig(*faults).run()
    text = metrics.render([record])
    assert f'verdict="{verdict}"}} 1.0' in text
    assert lint(text) == (0, b"")


def test_promtool_accepts_every_name():
    families = metrics.families((name, {"fabric": AWKWARD}, 1) for name in metrics.HELP)
    assert len(families) == len(metrics.HELP)
    assert lint(metrics.exposition(families)) == (0, b"")


def eventually(look, log):
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        # Prometheus answers 503 until its storage is open.
        with suppress(OSError):
            if found := look():
                return found
        time.sleep(0.2)
    pytest.fail(f"Prometheus gave no answer:\n{log.read_text()}")


@pytest.fixture
def query(tmp_path):
    """Waits for a query to have an answer, from a Prometheus that scrapes the runs in `tmp_path`."""
    require(["prometheus"])
    log = tmp_path / "prometheus.log"
    with serving(tmp_path / "runs") as (_, url), log.open("w") as output:
        config = {
            "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
            "rule_files": [str(RULES)],
            "scrape_configs": [{"job_name": "railcheck", "static_configs": [{"targets": [urlsplit(url).netloc]}]}],
        }
        (tmp_path / "prometheus.yml").write_text(json.dumps(config))
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--web.listen-address=127.0.0.1:0"]
        with subprocess.Popen(["prometheus", *options], cwd=tmp_path, stdout=output, stderr=output) as prometheus:
            try:
                address = eventually(lambda: re.search(r"Listening on.*?(127\.0\.0\.1:\d+)", log.read_text()), log)[1]
                api = f"http://{address}/api/v1/query?"
                yield lambda text: eventually(
                    lambda: json.loads(get(api + urlencode({"query": text})))["data"]["result"], log
                )
            finally:
                prometheus.kill()


def test_prometheus_scrapes_serve_answers_a_query_and_alerts(rig, query):
    towers = rig("wrong-link-speed@station-a:rail1")
    record = towers.run()
    slow = query("railcheck_bandwidth_bytes_per_second < ignoring (bound) railcheck_bandwidth_limit_bytes_per_second")
    assert {(one["metric"]["rail"], one["metric"]["simulated"], float(one["value"][1])) for one in slow} == {
        ("rail1", "true", 200e9 / 8)
    }

    towers.runs.create(towers.fabric).save(record.model_copy(update={"simulated": False, "fabric": AWKWARD}))
    [alert] = query('ALERTS{alertstate="firing"}')
    assert (alert["metric"]["alertname"], alert["metric"]["fabric"]) == ("RailcheckFailed", AWKWARD)
    assert len(query('railcheck_port_errors_total{simulated="false", rail="rail0", counter="link_downed"}')) == 2


def test_every_panel_of_the_grafana_dashboard_has_an_answer(railcheck, query):
    test_grafana.store_a_night(railcheck)
    query("railcheck_findings")
    answers = {title: query(text) for title, text, _ in test_grafana.TARGETS}
    [verdict], words = answers["Verdict"], test_grafana.DASHBOARD["panels"][0]["fieldConfig"]["defaults"]["mappings"]
    assert words[0]["options"][verdict["value"][1]]["text"] == "FAIL"
    assert [one["metric"]["cause"] for one in answers["Findings"]] == ["ecc-uncorrected"]
