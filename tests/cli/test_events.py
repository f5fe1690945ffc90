import json
from datetime import datetime
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from pydantic import TypeAdapter

from orchestrator.cli.reference import published
from orchestrator.record.run import Event
from tests.rig import STATIONS


@pytest.fixture
def towers(railcheck):
    Path("fabric.yaml").write_text(STATIONS)
    return railcheck


def test_each_line_is_an_event_and_folding_them_gives_the_record(towers):
    schema = published("event")
    validator, seen = Draft202012Validator(schema), set()
    towers("run", "--sim")
    towers("baseline", "save", "latest")
    for options, exit_status in [
        ("--apply --fault unconfigured@station-a", 0),
        ("--baseline latest --fault slow-path@station-a:rail0=50%", 1),
        ("--resume latest", 0),
        ("--fault node-unreachable@station-b", 3),
    ]:
        outcome = towers("run", "--sim", "--events", *options.split())
        lines = [json.loads(line) for line in outcome.stdout.splitlines()]
        assert (outcome.exit_status, lines[0]["event"], lines[-1]["event"]) == (
            exit_status,
            "run-started",
            "run-finished",
        )
        for line in lines:
            validator.validate(line)
            assert datetime.fromisoformat(line["time"]).tzinfo
            seen.add(line["event"])
        events = TypeAdapter(list[Event]).validate_python(lines)
        for event in events:
            event.apply(events[0].record)
        assert events[0].record.model_dump(mode="json") == towers("show", "latest", "--json").json
    # The simulator never stalls, which tests/verdicts/test_stalls.py sees to, and two towers have no switch.
    assert seen | {"stall-began", "stall", "switches"} == schema["anyOf"][0]["discriminator"]["mapping"].keys()
    assert not validator.is_valid({"event": "step-started", "step": 1})


def test_a_run_that_cannot_start_gives_one_line_with_its_error(towers):
    outcome = towers("run", "--sim", "--events", "--steps", "99")
    [line] = outcome.stdout.splitlines()
    Draft202012Validator(published("event")).validate(json.loads(line))
    assert (outcome.json["event"], "time" in outcome.json) == ("error", True)
    assert (outcome.exit_status, outcome.json["error"]["code"]) == (2, "bad-input")
