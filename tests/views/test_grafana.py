"""The shipped Grafana dashboard against what is exported. tests/lab/prometheus puts its queries to a Prometheus."""

import json
import re
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from orchestrator.lists import grouped
from orchestrator.store.notices import ledgers
from orchestrator.store.runs import Runs
from orchestrator.views import metrics
from tests.rig import STATIONS

DASHBOARD = json.loads((Path(__file__).parents[2] / "docs/examples/grafana.json").read_text())
CHOSEN = {"fabric": "fabric", "playbook": "nightly", "simulated": "true"}


def chosen(text):
    return re.sub(r"\$(\w+)", lambda name: CHOSEN[name[1]], text)


TARGETS = [
    (panel["title"], chosen(t["expr"]), t["legendFormat"]) for panel in DASHBOARD["panels"] for t in panel["targets"]
]


def store_a_night(railcheck):
    """With something for every panel."""
    Path("fabric.yaml").write_text(f"{STATIONS}notify: $RAILCHECK_NO_SUCH_VARIABLE\n")
    railcheck("run", "nightly", "--sim")
    railcheck("baseline", "save", "latest")
    assert (
        railcheck("run", "nightly", "--sim", "--notify", "--fault", "ecc-uncorrected@station-a:gpu0").exit_status == 1
    )


def test_every_query_names_metrics_labels_and_values_that_are_exported(railcheck):
    store_a_night(railcheck)
    runs = Runs(Path("runs"))
    text = metrics.render([runs.find("latest").record()], None, ledgers(runs))
    exported = grouped((s.name, s.labels) for family in text_string_to_metric_families(text) for s in family.samples)
    variables = [each for each in DASHBOARD["templating"]["list"] if each["type"] == "query"]
    lookups = [(each["name"], chosen(each["query"]), f"{{{{{each['name']}}}}}") for each in variables]
    for title, query, legend in [*TARGETS, *lookups]:
        selectors = re.findall(r"(\w+)\{(.*?)\}", query)
        assert len(selectors) == query.count("railcheck_") > 0, title
        for name, matchers in selectors:
            wanted = re.findall(r'(\w+)=~?"(.*?)"', matchers)
            series = [each for each in exported[name] if all(re.fullmatch(v, each.get(k, "")) for k, v in wanted)]
            assert series, f"{title}: {name}"
            # A part has only those of its labels that apply to it.
            known = set().union(*series) | (set(metrics._SeriesLabels._fields) if "node" in series[0] else set())
            named = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query) + re.findall("{{(.*?)}}", legend)))
            assert set(named) <= known, title
