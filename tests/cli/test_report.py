from pathlib import Path

import pytest

OPENINGS = {"html": "<!DOCTYPE html>", "md": "# FAIL", "csv": "run_id,", "junit": "<?xml"}


@pytest.fixture
def failed(rig):
    return rig("link-down@station-a:rail0").run(steps="3")


@pytest.mark.parametrize("kind", OPENINGS)
def test_a_report_is_the_same_printed_written_or_in_json(railcheck, failed, kind):
    printed = railcheck("report", "latest", "--format", kind)
    written = railcheck("report", failed.run_id, "--format", kind, "-o", "out", "--json")
    assert (printed.exit_status, written.exit_status) == (0, 0)
    assert printed.stdout.startswith(OPENINGS[kind])
    assert "link-down" in printed.stdout
    assert (written.json["path"], written.json["verdict"], written.json["simulated"]) == ("out", "fail", True)
    assert Path("out").read_text(encoding="utf-8") == printed.stdout
    assert railcheck("report", "latest", "--format", kind, "--json").json["text"] == printed.stdout


@pytest.mark.parametrize(
    ("args", "kind"),
    [
        (["out.md"], "md"),
        (["OUT.CSV"], "csv"),
        (["junit.xml"], "junit"),
        (["out.html"], "html"),
        (["out"], "html"),
        (["out.md", "--format", "html"], "html"),
    ],
)
def test_the_files_name_chooses_the_format_unless_one_is_given(railcheck, failed, args, kind):
    assert railcheck("report", "latest", "--json", "-o", *args).json["kind"] == kind
    assert Path(args[0]).read_text(encoding="utf-8").startswith(OPENINGS[kind])


def test_a_run_that_was_killed_is_reported_as_incomplete(railcheck, failed):
    directory = Path("runs", failed.run_id)
    (directory / "record.json").unlink()
    events = (directory / "events.jsonl").read_text().splitlines(keepends=True)
    (directory / "events.jsonl").write_text("".join(events[:4]))
    assert "<title>SIMULATED INCOMPLETE" in railcheck("report", "latest").stdout
    assert 'type="incomplete"' in railcheck("report", "latest", "--format", "junit").stdout


@pytest.mark.parametrize(
    ("args", "code"),
    [
        (["nonesuch"], "no-such-run"),
        (["latest", "-o", "runs"], "bad-usage"),
        (["latest", "-o", "missing/out.html"], "bad-usage"),
        (["latest", "--format", "pdf"], "bad-usage"),
    ],
)
def test_bad_requests_are_refused(railcheck, failed, args, code):
    outcome = railcheck("report", *args, "--json")
    assert (outcome.exit_status, outcome.json["error"]["code"]) == (2, code)
