"""`--tui` as a command."""

import os
import select
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from orchestrator.store.runs import Runs


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ("demo --tui", "needs a terminal"),
        ("show latest --tui", "needs a terminal"),
        ("show latest 3 --tui", "shows the whole run"),
        ("demo --tui --json", "Choose one of"),
        ("run --tui --events", "Choose one of"),
        ("demo --pace -1", "--pace is real seconds"),
        ("demo --pace nan", "--pace is real seconds"),
    ],
)
def test_bad_usage_starts_nothing(railcheck, tmp_path, args, said):
    outcome = railcheck(*args.split())
    assert outcome.exit_status == 2
    assert said in outcome.stdout + outcome.stderr
    assert not (tmp_path / "runs").exists()


@contextmanager
def demo_on_a_terminal(directory, pace):
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "orchestrator", "demo", "--tui", "--pace", pace]
    command += ["--fault", "wrong-link-speed@station-a:rail1"]
    env = {**os.environ, "NO_COLOR": "1", "COLUMNS": "80", "LINES": "24"}
    with (
        os.fdopen(ours, "r+b", buffering=0) as terminal,
        os.fdopen(theirs, "r+b", buffering=0) as far,
        subprocess.Popen(command, stdin=far, stdout=far, stderr=far, cwd=directory, env=env) as process,
    ):
        try:
            yield process, terminal
        finally:
            process.kill()


def read_until(terminal, words):
    seen = b""
    while words not in seen:
        assert select.select([terminal], [], [], 60)[0], seen
        seen += terminal.read(65536)
    return seen


@pytest.mark.parametrize(
    ("pace", "shown", "key", "exit_status", "summary"),
    [("0", b"rerun", b"q", 1, b"wrong-link-speed"), ("1", b"RUNNING", b"\x03", 130, b"The run was interrupted")],
)
def test_leaving_prints_the_summary_and_gives_the_runs_status(tmp_path, pace, shown, key, exit_status, summary):
    with demo_on_a_terminal(tmp_path, pace) as (process, terminal):
        read_until(terminal, shown)
        terminal.write(key)
        assert summary in read_until(terminal, b"Verdict: ").rpartition(b"\x1b[?1049l")[2]
        assert process.wait(60) == exit_status


def test_a_lost_terminal_ends_the_run_and_saves_it(tmp_path):
    with demo_on_a_terminal(tmp_path, "1") as (process, terminal):
        read_until(terminal, b"RUNNING")
        terminal.close()
        process.send_signal(signal.SIGHUP)
        assert process.wait(60) == 129
    assert Runs(tmp_path / "runs").find("latest").record().finished
