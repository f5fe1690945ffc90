import csv
import io
import re
from datetime import UTC, date, datetime
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from orchestrator.record.results import Comparison, Evidence, Finding, Limit, Problem, Result, Suspect, worst
from orchestrator.record.run import BaselineUse, ConfigChange, Record, StepRecord
from orchestrator.spec.fabric import Fabric, Waiver
from orchestrator.topology.model import Node, Port
from orchestrator.views.reports import junit, markdown, page, ports, table
from orchestrator.views.words import caveats

HOSTILE = (
    '=cmd|"</pre></title><script>alert(1)</script><img src=x onerror=y>]]>&amp; {{7*7}} '
    "[a](http://example.test) ![b](c) *d* _e_ `f` | \\| \x00\x1b[2J\u202e\ufffe\r\n# g"
)
FLOOR = Limit(min=360, basis="90% of 400 Gb/s", source="the vendor's table")


def fabric_of(nodes=2, rails=1):
    names = [f"n{index}" for index in range(nodes)]
    return Fabric(
        name="lab",
        platform="generic",
        playbook="acceptance",
        nodes=[
            Node(name=name, host=name, ports=[Port(node=name, rail=r, device=f"mlx5_{r}") for r in range(rails)])
            for name in names
        ],
        subnets=[f"192.0.2.{16 * rail}/28" for rail in range(rails)],
    )


def path(source="n0:rail0", target="n1:rail0", **fields):
    usual = {"metric": "bandwidth", "status": "pass", "value": 392.0, "unit": "Gb/s", "limit": FLOOR}
    return Result(subject=f"{source}->{target}", parts=(source, target), **(usual | fields))


def step_of(*results, number=1, **fields):
    numbered = [result.model_copy(update={"id": f"{number}.{n}"}) for n, result in enumerate(results, 1)]
    usual = {
        "title": "Writes",
        "check": "write-bw",
        "status": worst(r.status for r in results) if results else "blocked",
    }
    return StepRecord(number=number, results=numbered, **(usual | fields))


def record_of(*steps, **fields):
    start = datetime(2026, 3, 1, tzinfo=UTC)
    usual = {
        "run_id": "20260301-000000-0000",
        "verdict": "pass",
        "simulated": False,
        "fabric": "lab",
        "finished": start,
    }
    usual |= {"platform": "generic", "playbook": "acceptance", "railcheck_version": "1", "started": start}
    return Record(steps=list(steps), **(usual | fields))


def command(number, stdout="", **fields):
    usual = {"node": "n0", "command": "ib_write_bw", "exit_status": 0, "ending": "exited", "stderr": ""}
    return Evidence(id=number, stdout=stdout, duration_s=1, **(usual | fields))


def loader(commands):
    return lambda ids: [entry for entry in commands if entry.id in ids]


class Html(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [attrs[attribute] for _, attrs in self.elements if attribute in attrs]

    @property
    def shape(self):
        return [(tag, list(attrs)) for tag, attrs in self.elements]


def page_of(record, fabric=None, commands=()):
    """Every page must be self-contained, and have no link that leads nowhere."""
    html = Html(page.render(record, fabric or fabric_of(), loader(commands)))
    ids = html.values("id")
    assert len(ids) == len(set(ids))
    assert set(html.values("href")) <= {f"#{name}" for name in ids}
    assert html.values("src") == []
    assert not {tag for tag, _ in html.elements} & {"script", "link", "img", "iframe"}
    return html


def page_of_run(rig, record):
    return page_of(record, rig.fabric, rig.runs.find("latest").evidence())


def markdown_of(record):
    text = markdown.render(record, fabric_of())
    return Html(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text))


def rows_of(record):
    return list(csv.DictReader(io.StringIO(table.render(record))))


def cases_of(record):
    """By suite and name, the element that makes a case other than green."""
    return {
        (suite.get("name"), case.get("name")): next((c.tag for c in case if c.tag != "system-out"), None)
        for suite in ElementTree.fromstring(junit.render(record))
        for case in suite.iter("testcase")
    }


def saying(text):
    """A record, and its evidence, with `text` wherever a node or a file has a say."""
    waiver = Waiver(part=text, check=text, reason=text, expires=date(2026, 4, 1))
    about = {"cause": text, "status": "fail", "parts": (text,), "summary": text, "next": text}
    suspects = (Suspect(cause=text, parts=(text,), test=text),)
    limit = Limit(min=360, basis=text, source=text)
    slow = path(status="fail", value=100, reason=text, limit=limit, problem=Problem(**about), evidence=(1,))
    waived = Result(subject=text, metric=text, status="warn", reason=text, waiver=waiver, curve=((8, 1), (64, 2)))
    blocked = Result(subject="n0:rail0", parts=("n0:rail0",), metric=text, status="error", reason=text)
    change = ConfigChange(part=text, name=text, before=text, after=text)
    record = record_of(
        step_of(slow, waived, title=text),
        step_of(blocked, number=2, check="link"),
        verdict="fail",
        findings=[Finding(**about, suspects=suspects, results=("1.1",))],
        facts={"n0": {text: text, "kernel": text}, "n1": {"kernel": "6"}, text: {"cable serial": text}},
        baseline=BaselineUse(version=2, marks=(text,), missing=(text,), new=(text,), config_changes=(change,)),
        waivers=(waiver,),
        **dict.fromkeys(("fabric", "playbook", "platform", "narrowed"), text),
    )
    return record, [command(1, text, stderr=text, command=text, node=text)]


def test_hostile_text_adds_nothing_to_the_page():
    hostile, plain = (page_of(record, commands=commands) for record, commands in map(saying, (HOSTILE, "x:y")))
    assert hostile.shape == plain.shape
    assert "<script>alert(1)</script><img src=x onerror=y>]]>&amp; {{7*7}}" in hostile.text
    assert not re.search("[\x00\x1b\u202e\ufffe\r]", hostile.text)


def test_hostile_text_adds_nothing_to_markdown():
    hostile = markdown_of(saying(HOSTILE)[0])
    assert hostile.shape == markdown_of(saying("x")[0]).shape
    assert "&amp; {{7*7}} [a](http://example.test) ![b](c) *d* _e_ `f` | \\| \\x00" in hostile.text


def test_hostile_text_leaves_junit_well_formed():
    failure = ElementTree.fromstring(junit.render(saying(HOSTILE)[0])).findall(".//failure")[1]
    assert failure.get("message").startswith('=cmd|"</pre>')
    assert "\\x00\\x1b[2J\\u202e\\ufffe" in failure.get("message")


def test_hostile_text_is_no_formula_and_no_new_row():
    rows = rows_of(saying(HOSTILE)[0])
    assert len(rows) == 3
    assert rows[0]["reason"].startswith("'=cmd|")
    assert not any(cell.startswith("=") for row in rows for cell in row.values())


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        *((text, f"'{text}") for text in ("=1+1", "+1", "-1", "@SUM(A1)", "\uff1d1")),
        ("\t=1", " '=1"),
        ("a;=1", "a;'=1"),
        ("a->b; -c", "a->b; -c"),
        (-1.5, "-1.5"),
        (-3, "-3"),
        (True, "true"),
        (None, ""),
        (float("nan"), ""),
    ],
)
def test_csv_cells(value, cell):
    assert list(csv.reader(io.StringIO(table.csv_text(["=a", "b"], [[value, 1]])))) == [["'=a", "b"], [cell, "1"]]


def test_every_format_shows_every_caveat():
    record = saying("plain")[0].model_copy(update={"simulated": True})
    suites = ElementTree.fromstring(junit.render(record))
    texts = [page_of(record).text, markdown_of(record).text, suites.get("name"), rows_of(record)[-1]["caveats"]]
    assert len(caveats(record)) == 4
    assert [note for note in caveats(record) for text in texts if note not in text] == []
    assert all(case.get("classname").startswith("simulated.") for case in suites.iter("testcase"))


def test_junit_has_a_case_for_each_result_and_only_good_ones_are_green():
    statuses = {
        "pass": None,
        "warn": None,
        "fail": "failure",
        "error": "error",
        "blocked": "error",
        "skipped": "skipped",
    }
    record = record_of(step_of(*(path(status, "b", status=status) for status in statuses)), verdict="fail")
    cases = {("01 Writes", f"{status}->b bandwidth"): element for status, element in statuses.items()}
    assert cases_of(record) == {("verdict", "verdict"): "failure", **cases}
    totals = ElementTree.fromstring(junit.render(record)).attrib
    assert [totals[name] for name in ("tests", "failures", "errors", "skipped")] == ["7", "2", "2", "1"]


def test_junit_names_are_distinct_and_outlast_a_change_of_figures():
    first = record_of(step_of(path(), path()))
    second = record_of(step_of(path(value=1, status="fail"), path()), run_id="20260302-000000-0000")
    assert len(cases_of(first)) == 3
    assert cases_of(first).keys() == cases_of(second).keys()


def test_an_incomplete_run_of_passing_results_is_not_green():
    assert cases_of(record_of(step_of(path()), verdict="incomplete"))["verdict", "verdict"] == "error"


def test_an_interrupted_run_shows_the_steps_that_it_did_not_finish():
    record = record_of(step_of(path(), status="blocked"), step_of(number=2), verdict="incomplete", finished=None)
    reasons = ["The run stopped during this step.", "The run stopped before this step."]
    assert list(cases_of(record).values()) == ["error", None, "error", "error"]
    assert [row["reason"] for row in rows_of(record) if row["status"] == "blocked"] == reasons
    assert all(words in page_of(record).text for words in (*reasons, "INCOMPLETE", "not finished"))


def test_a_regression_is_shown_with_its_baseline_and_what_changed():
    loss = Comparison(against="baseline", expected=392, loss=0.04, tolerance=0.02)
    gain = Comparison(against="baseline", expected=388, loss=-0.01, tolerance=0.02)
    change = ConfigChange(part="n0:rail0", name="firmware", before="28.39", after="28.40")
    record = record_of(
        step_of(
            path(value=376.3, status="fail", comparisons=(loss,)), path("n1:rail0", "n0:rail0", comparisons=(gain,))
        ),
        baseline=BaselineUse(version=3, compared=2, config_changes=(change,)),
    )
    columns = ("value", "limit_min", "baseline_value", "baseline_loss", "baseline_version")
    assert [[row[name] for name in columns] for row in rows_of(record)] == [
        ["376.3", "360.0", "392.0", "0.04", "3"],
        ["392.0", "360.0", "388.0", "-0.01", "3"],
    ]
    for text in (page_of(record).text, markdown_of(record).text):
        assert all(words in text for words in ("baseline 392", "28.39", "90% of 400 Gb/s"))
    assert all(words in page_of(record).text for words in ("▼ 4.0% worse", "1.0% better", "the vendor's table"))


def test_a_passing_pair_carries_its_serials_curves_and_raw_output(rig):
    towers = rig()
    record = towers.run()
    html = page_of_run(towers, record)
    measured = record.step(8).results[0]
    assert record.facts["station-a:rail1"]["cable serial"] in html.text
    assert [tag for tag, _ in html.elements].count("polyline") == sum(bool(r.curve) for _, r in record.results()) > 0
    assert all(
        e.command in html.text and e.stdout in html.text for e in towers.runs.find("latest").evidence(measured.evidence)
    )
    assert html.values("class").count("wire pass") == 4


def test_a_crossed_pair_is_drawn_crossed(rig):
    towers = rig("rails-crossed@station-b")
    record = towers.run(steps="4")
    plugs = ports.plugs(record, towers.fabric)
    assert plugs["station-a:rail0"].far_port.name == "station-b:rail1"
    html = page_of_run(towers, record)
    assert html.values("class").count("wire fail crossed") == 4
    assert f"#result-{record.findings[0].results[0]}" in html.values("href")


def test_a_cable_in_the_wrong_switch_is_drawn_to_that_switch(rig):
    fleet = rig("rails-crossed@n3", inventory="platform: dgx-station-gb300\nnodes: n[1-4]\n")
    record = fleet.run(steps="4")
    crossed = {name: plug.far_switch for name, plug in ports.plugs(record, fleet.fabric).items() if plug.crossed}
    assert crossed == {"n3:rail0": 1, "n3:rail1": 0}
    assert page_of_run(fleet, record).values("class").count("wire fail crossed") == 2


def test_limits_that_differ_from_port_to_port_share_one_row():
    step = step_of(*(path(limit=Limit(min=300 + n, basis="its own")) for n in range(20)))
    assert markdown_of(record_of(step)).text.count("each its own, such as at least 300 Gb/s") == 1


def test_where_nothing_was_reachable_no_cable_is_drawn_as_good(rig):
    towers = rig("node-unreachable@station-a", "node-unreachable@station-b")
    record = towers.run()
    classes = page_of_run(towers, record).values("class")
    assert classes.count("wire blocked untraced") == 4
    assert set(cases_of(record).values()) == {"error"}


def test_a_workstation_has_no_cabling_picture():
    record = record_of(step_of(Result(subject="all", metric="link", status="skipped", reason="no rails")))
    html = page_of(record, fabric_of(nodes=1, rails=0))
    assert not {"cabling", "heat"} & set(html.values("id"))
    assert "no rails" in html.text


def test_the_heat_map_gives_each_sender_its_lowest_figure():
    blocked = Result(subject="n2:rail0", parts=("n2:rail0",), metric="bandwidth", status="blocked")
    collective = Result(subject="all", parts=("n1:rail0", "n3:rail0"), metric="all_reduce", status="error")
    sent = [path(value=400), path(value=380), path("n1:rail0", "n0:rail0", value=400), blocked, collective]
    overall, bandwidth = ports.heat_maps(record_of(step_of(*sent)), fabric_of(nodes=4))
    assert {name: (cell.result.status, cell.value) for name, cell in bandwidth.cells.items()} == {
        "n0:rail0": ("pass", 380),
        "n1:rail0": ("pass", 400),
        "n2:rail0": ("blocked", None),
    }
    assert [bandwidth.cells[name].shade for name in ("n0:rail0", "n1:rail0")] == [2, 0]
    assert overall.cells["n1:rail0"].result.status == "pass"
    assert "n3:rail0" not in overall.cells


def test_the_heat_map_puts_a_bad_path_at_the_end_that_is_blamed():
    bad = path("n0:rail0", "n1:rail0", value=200, status="fail")
    record = record_of(step_of(bad, path("n0:rail0", "n2:rail0", value=390), path("n1:rail0", "n2:rail0", value=390)))
    ids = (record.steps[0].results[0].id,)
    record.findings = [Finding(cause="c", status="fail", parts=("n1:rail0",), summary="", next="", results=ids)]
    cells = ports.heat_maps(record, fabric_of(nodes=4))[1].cells
    assert {name: cell.value for name, cell in cells.items()} == {"n0:rail0": 390, "n1:rail0": 200}


def test_the_widest_collective_is_drawn_first_however_many_nodes_ran_alone():
    def collective(*parts, status="pass"):
        return Result(metric="all_reduce", status=status, parts=parts, curve=((8, 1), (16, 2)))

    alone, slow, whole = [collective(f"n{n}") for n in range(20)], collective("x", status="fail"), collective("a", "b")
    assert page.results_with_curves([*alone, slow, whole])[:3] == [slow, whole, alone[0]]


def test_a_curve_and_its_floor_share_one_scale():
    chart = page.chart(path(curve=((1 << 20, 40), (1 << 21, 60), (1 << 24, 90)), limit=Limit(min=75, basis="")))
    assert chart.points == [(0, 0.4), (0.25, 0.6), (1, 0.9)]
    assert (chart.floor, chart.levels[-1], chart.sizes[0]) == (0.75, (1, "100"), (1, "16 MiB"))
    assert page.chart(path(curve=((0, 0),), limit=None)).points == [(0.5, 0)]


def test_a_large_fabric_keeps_all_that_failed_and_counts_what_it_left_out():
    fabric = fabric_of(nodes=128, rails=8)
    results = [
        path(port.name, f"n0:rail{port.rail}", evidence=(n,), status="fail" if n > 1000 else "pass")
        for n, port in enumerate(fabric.ports, 1)
    ]
    commands = [command(n, f"output {n}." + "x" * 10_000) for n in range(1, 1025)]
    html = page_of(record_of(step_of(*results)), fabric, commands)
    shown = sum(name.startswith("command-") for name in html.values("id"))
    assert all(f"output {n}." in html.text for n in range(1001, 1025))
    assert 24 < shown <= 24 + page.PASSED_CHARACTERS // 10_000
    assert f"{1024 - shown} commands behind results that passed are left out" in html.text
    assert "did not pass are left out" not in html.text


def test_past_the_bound_a_findings_own_evidence_comes_first(monkeypatch):
    monkeypatch.setattr(page, "NOT_PASSED_CHARACTERS", 1500)
    finding = Finding(cause="below-limit", status="fail", parts=(), summary="", next="", results=("1.3",))
    record = record_of(step_of(*(path(status="fail", evidence=(n,)) for n in (1, 2, 3))), findings=[finding])
    html = page_of(record, commands=[command(n, "x" * 1000) for n in (1, 2, 3)])
    assert [name for name in html.values("id") if name.startswith("command-")] == ["command-3"]
    assert "2 commands behind results that did not pass are left out" in html.text
