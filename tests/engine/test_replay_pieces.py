"""A run that an earlier release recorded is judged again, though its questions were divided otherwise."""

import shutil
from pathlib import Path

import pytest

from orchestrator.engine.replay_pieces import Pieces
from orchestrator.record.results import Evidence
from orchestrator.transport.requests import Read

FIRST_FORMAT = Path(__file__).parents[1] / "formats" / "1"


def figures(record):
    """The first attempts. The others were made for a baseline, which the replay is not given."""
    results = [result for step in record["steps"] for result in step["results"] if result["parameters"]]
    return [(result["subject"], (result["attempts"] or [result["value"]])[0]) for result in results]


def test_a_run_in_the_first_format_gives_the_same_figures(railcheck):
    shutil.copytree(FIRST_FORMAT, Path(), dirs_exist_ok=True)
    then = railcheck("show", "latest", "--json").json
    again = railcheck("run", "--replay", "latest", "--json").json
    assert [finding["cause"] for finding in again["findings"]] == ["below-limit"]
    assert figures(again) == figures(then)


def read(pattern, stdout, scene, ended_s):
    fixed = {"id": 0, "node": "a", "exit_status": 0, "ending": "exited", "duration_s": 0, "stderr": ""}
    return Evidence(command=str(Read((pattern,))), stdout=stdout, scene=scene, ended_s=ended_s, **fixed)


@pytest.mark.parametrize(
    ("patterns", "scene", "now_s", "stdout"),
    [
        (["/n/tx"], "one", 0, "/n/tx\t1\n"),
        (["/n/tx"], "one", 8, "/n/tx\t5\n"),
        (["/n/absent"], "one", 0, ""),
        (["/*/name"], "two", 0, "/m/name\tx\n"),
        (["/n/tx"], "two", 0, None),
        (["/n/tx", "/never/asked"], "one", 0, None),
    ],
)
def test_a_read_is_answered_only_from_what_was_looked_for_at_that_time(patterns, scene, now_s, stdout):
    pieces = Pieces(
        [
            read("/n/??", "/n/tx\t1\n/n/rx\t2\n", "one", 1),
            read("/n/??", "/n/tx\t5\n/n/rx\t6\n", "one", 9),
            read("/n/absen?", "", "one", 1),
            read("/m/name", "/m/name\tx\n", "one", 1),
        ]
    )
    answer = pieces.answer("a", Read(tuple(patterns)), scene, now_s)
    assert (answer and answer.stdout) == stdout
