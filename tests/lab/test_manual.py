"""Follows each page of the manual from top to bottom, in an empty directory and on the simulator."""

import io
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from orchestrator.spec.load import example
from tests.manual import PAGES, blocks, lines, path_of

pytestmark = pytest.mark.gate

# These have no simulated form, need a terminal, or never end. tests/test_docs.py parses them.
NOT_RUN = {"capture", "tools", "serve", "mcp", "--tui", "--install-completion", "--show-completion"}
# The files that a reader is taken to have, and the step of `acceptance` whose benchmark prints one.
LOGS = {"client.log": ("8.1", "BW average"), "job.out": ("14.1", "Avg bus bandwidth")}


def can_run(line):
    return NOT_RUN.isdisjoint(line.words) and (line.command != "init" or "--sim" in line.words)


@pytest.fixture(autouse=True)
def nothing_is_contacted(monkeypatch):
    """railcheck would turn the refusal into a finding, so the attempts are counted too."""
    attempts = []

    def refuse(*args, **_):
        attempts.append(args)
        raise OSError("the manual's commands may not leave this process")

    for owner, name in ((socket, "getaddrinfo"), (socket.socket, "connect"), (subprocess.Popen, "__init__")):
        monkeypatch.setattr(owner, name, refuse)
    yield
    assert attempts == []


def passing_run(railcheck):
    outcome = railcheck("run", "--sim", "--summary")
    assert outcome.exit_status == 0, outcome.stdout
    return outcome.json["run_id"]


def save_logs(railcheck):
    run_id = passing_run(railcheck)
    for name, (result, mark) in LOGS.items():
        evidence = railcheck("show", run_id, result, "--json").json["evidence"]
        Path(name).write_text([item["stdout"] for item in evidence if mark in item["stdout"]][-1], encoding="utf-8")


def simulated(line, railcheck):
    """The line's words, with a new passing run for each RUN, and whatever keeps it off real nodes."""
    words = [passing_run(railcheck) if re.fullmatch(r"RUN\d?", word) else word for word in line.words]
    added = ["--sim"] if line.command == "run" and "--replay" not in words else []
    added += ["--sim", "--until-right"] if "--watch" in words else []
    return [*words, *(flag for flag in added if flag not in words)]


def follow(line, railcheck, monkeypatch):
    if line.command == "parse" and not all(Path(name).exists() for name in LOGS):
        save_logs(railcheck)
    piped = Path(line.stdin).read_bytes() if line.stdin else b""
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(piped)))
    outcome = railcheck(*simulated(line, railcheck))
    assert outcome.exit_status == line.exit_status, f"railcheck {line.text}\n{outcome.stdout}{outcome.stderr}"
    return " ".join(outcome.stdout.split())


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(lines(block.text) for block in blocks(page))], ids=path_of
)
def test_the_commands_do_what_the_page_says(page, railcheck, monkeypatch):
    shutil.copy(example("two-stations"), "fabric.yaml")
    for block in blocks(page):
        if block.file:
            Path(block.file).write_text(block.text, encoding="utf-8")
        printed = [follow(line, railcheck, monkeypatch) for line in lines(block.text) if can_run(line)]
        if block.language == "console":
            for shown in block.text.splitlines()[1:]:
                assert " ".join(shown.replace("...", "").split()) in printed[0]
