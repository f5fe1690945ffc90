"""`--tui` as a command."""

import os
import select
import signal
import subprocess
import sys

import pytest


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


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(
    ("pace", "shown", "leave", "exit_status", "summary"),
    [
        ("0", b"rerun", b"q", 1, b"wrong-link-speed"),
        ("1", b"RUNNING", b"\x03", 130, b"The run was interrupted"),
        ("1", b"RUNNING", signal.SIGTERM, 143, b"The run was interrupted"),
    ],
)
def test_leaving_prints_the_summary_and_gives_the_runs_status(tmp_path, pace, shown, leave, exit_status, summary):
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "orchestrator", "demo", "--tui", "--pace", pace]
    command += ["--fault", "wrong-link-speed@station-a:rail1"]
    env = {**os.environ, "NO_COLOR": "1", "COLUMNS": "80", "LINES": "24"}

    def read_until(words):
        seen = b""
        while words not in seen:
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 65536)
        return seen

    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, cwd=tmp_path, env=env) as process:
        try:
            read_until(shown)
            os.write(ours, leave) if isinstance(leave, bytes) else process.send_signal(leave)
            assert summary in read_until(b"Verdict: ").rpartition(b"\x1b[?1049l")[2]
            assert process.wait(60) == exit_status
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
