"""The report's first page and its signatures."""

import re
import subprocess
from datetime import date
from pathlib import Path

import pytest

from orchestrator.record.figures import figures
from orchestrator.record.results import Comparison, Finding, Limit, Result
from orchestrator.record.run import BaselineUse
from orchestrator.spec.fabric import Waiver
from orchestrator.store import files
from orchestrator.views.headline import headlines
from orchestrator.views.reports import opening, page
from orchestrator.views.words import caveats
from tests.views.test_reports import fabric_of, markdown_of, page_of, path, record_of, step_of

RING = {"nodes": 2, "size_bytes": 1 << 30}
OF_LINE_RATE = Limit(min=75, basis="75% of 100", reference=100)


def all_reduce(value, **fields):
    usual = {"status": "pass", "limit": OF_LINE_RATE, "parameters": RING, "curve": ((8, 1), (1 << 30, value))}
    return Result(subject="all", metric="all_reduce", value=value, unit="GB/s", **(usual | fields))


def first_page(record, fabric=None):
    return opening.opening(record, fabric or fabric_of(), 0)


def crowded():
    """More of everything than a sheet holds."""
    node, words = "frankfurt-hall-c-row7-gpu", "This sentence goes on about the fault and its figures for a long while "
    lost = (Comparison(against="baseline", expected=3141.5, loss=0.123, tolerance=0.02),)
    given = {"hop": "spine", "memory": "gpu", "nodes": 128, "size_bytes": 1 << 33}
    limit = Limit(min=2880, basis="", reference=3200, provisional=True)
    measured = [("gpudirect-bw", "bandwidth"), ("all-rails", "total"), ("load", "bandwidth"), ("write-lat", "latency")]
    measured += [("nvbandwidth", "device_to_device"), ("nccl", "all_reduce"), ("nccl", "alltoall")]
    measured += [("gpu-diag", "throughput")]
    steps = [
        step_of(
            *(path(metric=metric, value=v, limit=limit, parameters=given, comparisons=lost) for v in (123.4, 345.6)),
            path(status="blocked", value=None),
            number=number,
            check=check,
            layer=number,
        )
        for number, (check, metric) in enumerate(measured, 1)
    ]
    found = {"status": "fail", "summary": words * 9, "next": ""}
    return record_of(
        *steps,
        verdict="fail",
        simulated=True,
        fabric=node * 4,
        replay_of="20260201-000000-0000",
        narrowed=words * 4,
        findings=[Finding(cause=f"c{n}", parts=(f"{node}{n}:rail0", f"{node}9:rail1"), **found) for n in range(300)],
        drain=[f"{node}{n}x" for n in range(50)],
        declined=["ber", "dcgm", "drill", "matrix", "storage"],
        absent=tuple(f"{node}{n}y" for n in range(50)),
        untested=[f"{n} {words * 3}" for n in range(20)],
        waivers=tuple(Waiver(part=f"n{n}z", check="link", reason=words, expires=date(2026, 4, 1)) for n in range(40)),
        baseline=BaselineUse(version=2, marks=(words,)),
    )


def test_a_headline_stands_beside_its_limit_and_line_rate():
    (row,) = first_page(record_of(step_of(all_reduce(92), check="nccl"))).headlines
    assert (row.title, row.scope, row.measured) == ("NCCL all-reduce", "2 nodes, 1 GiB", "92 GB/s")
    assert (row.limit, row.ideal, row.shares) == ("≥ 75", "92% of 100", (0.92, 0.75))


def test_nccls_own_choice_never_stands_for_the_ring():
    own = all_reduce(140, status="warn", parameters=RING | {"algorithm": "NVLS"})
    for results, ring in (([all_reduce(92), own], {"NCCL all-reduce": 92}), ([own], {})):
        found = headlines(figures(record_of(step_of(*results, check="nccl"))))
        assert {title: figure.low for title, figure in found.items()} == ring | {"All-reduce as jobs run it": 140}


def test_a_headline_that_was_blocked_is_listed_without_a_figure():
    blocked = step_of(path(status="blocked", value=None), check="nccl", settings={"collectives": ["all_reduce"]})
    skipped = step_of(path(status="skipped", value=None), check="load", number=2)
    rows = first_page(record_of(blocked, skipped)).headlines
    assert [(row.title, row.status, row.measured) for row in rows] == [("NCCL all-reduce", "blocked", "no figure")]


def test_a_regression_above_the_floor_shows_its_baseline_in_the_tables_and_on_the_curve():
    lost = Comparison(against="baseline", expected=120, loss=0.3, tolerance=0.03)
    slower = all_reduce(84, status="fail", comparisons=(lost,))
    record = record_of(step_of(slower, check="nccl"), baseline=BaselineUse(version=1))
    assert page_of(record).text.count("30.0% worse than baseline 120") == 3
    assert markdown_of(record).text.count("30.0% worse than baseline 120") == 2
    assert "before" in page_of(record).values("class")
    assert page.chart(slower).baseline == (120, 0.8)


def test_a_findings_line_leads_with_the_part_and_keeps_what_is_wrong():
    summary = "The cable, from l0 port swp1 (serial MT0123456789) to s0 port swp2 (serial MT0123456789), has no link."
    finding = Finding(cause="link-down", status="fail", parts=("l0:uplink0",), summary=f"{summary} More.", next="")
    (line,) = first_page(record_of(step_of(path()), findings=[finding])).findings
    assert (line.parts, line.text) == ("l0:uplink0", "The cable, from l0 port swp1 to s0 port swp2, has no link.")


def test_no_kind_of_exception_is_crowded_off_the_first_page():
    record = crowded()
    first = first_page(record)
    said = " ".join(first.banners + first.exceptions)
    kinds = ("SIMULATED", "REPLAY", "NARROWED", "NOT MEASURED", "DECLINED", "ABSENT", "FORCED", "40 WAIVERS")
    assert [kind for kind in (*kinds, "UNTESTED", "And 17 more of this kind") if kind not in said] == []
    texts = page_of(record).text, markdown_of(record).text
    assert [note for note in caveats(record) for text in texts if note.strip() not in text] == []


def test_coverage_is_out_of_the_whole_design(rig):
    inventory = "platform: dgx-station-gb300\nnodes: [a, b, c, {name: d, absent: true}]\n"
    fleet = rig("node-unreachable@c", inventory=inventory)
    first = first_page(fleet.run("cluster", steps="8,20"), fleet.found)
    counts = [(each.done, each.of) for each in first.extents]
    assert counts[:4] == [(2, 4), (4, 8), (2, 4), (0, len(fleet.fabric.as_designed.topology.switches))]
    assert first.exceptions[0].endswith("the errors are on c.")


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({}, "accepts the fabric as this run measured it"),
        ({"narrowed": "3"}, "accepts only what it was narrowed to"),
        ({"simulated": True}, "accepts no hardware"),
        ({"replay_of": "x"}, "accepts nothing"),
        ({"verdict": "fail"}, "does not accept"),
        ({"verdict": "incomplete"}, "does not accept"),
    ],
)
def test_only_a_real_pass_can_be_signed_as_accepted(fields, said):
    assert said in opening.statement(record_of(**fields))


@pytest.mark.parametrize("kind", ["html", "md"])
def test_the_printed_command_gives_the_printed_hash_gzipped_or_not(rig, railcheck, kind):
    stored = Path("runs", rig().run(steps="3").run_id, "record.json")

    def printed_and_checked():
        ending = railcheck("report", "latest", "--format", kind).stdout.rpartition("Signatures")[2]
        command = re.search(r"gzip .*sha256sum", ending)[0]
        checked = subprocess.run(["sh", "-c", command], cwd="runs", capture_output=True, text=True, check=True)
        return re.search("[0-9a-f]{64}", ending)[0], checked.stdout.split()[0]

    first, checked = printed_and_checked()
    # As another release would write it: the same record in other bytes.
    stored.write_text(stored.read_text() + "\n")
    second = printed_and_checked()
    files.compress(stored)
    assert first == checked != second[0] == second[1]
    assert printed_and_checked() == second


def test_a_run_without_a_record_has_nothing_to_sign(rig, railcheck):
    Path("runs", rig().run(steps="3").run_id, "record.json").unlink()
    for kind in ("html", "md"):
        text = railcheck("report", "latest", "--format", kind).stdout
        assert opening.UNSIGNABLE in text and "Accepted by" not in text


def test_a_findings_line_for_the_vendor_runs(rig, railcheck):
    rig("ecc-uncorrected@station-b:gpu0").run(steps="20")
    command = re.search(r"For a vendor:\*\* railcheck (.*)", railcheck("report", "latest", "--format", "md").stdout)
    assert railcheck(*command[1].split(), "--json").json["part"] == "station-b:gpu0"


def test_a_path_that_a_retest_left_as_a_warning_is_not_hidden_from_its_headline():
    step = step_of(path(parameters={"size_bytes": 65536}), path(value=350, status="warn"), check="write-bw")
    (row,) = first_page(record_of(step)).headlines
    assert (row.status, row.measured) == ("warn", "350 Gb/s")


def test_a_headline_is_no_plain_pass_where_a_rail_failed_or_was_blocked():
    def headline(*steps):
        (row,) = first_page(record_of(*steps)).headlines
        return row.status, row.measured

    from_gpus = step_of(path(parameters={"memory": "gpu"}), path(status="blocked", value=None), check="gpudirect-bw")
    from_hosts = step_of(path(value=170, status="fail", parameters={"memory": "host"}), number=2)
    assert headline(from_gpus) == ("partial", "392 Gb/s")
    assert headline(from_gpus, from_hosts) == ("fail", "170 Gb/s")
