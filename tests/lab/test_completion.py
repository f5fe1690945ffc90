"""Completion as a user sets it up and types it, in each shell on a pseudo-terminal."""

import os
import pty
import select
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.lab.prerequisites import require

RUN = "20270102-030405-00ab"
TIMEOUT_S = 120
# Typed, and then what the command is given once Tab has been pressed.
LINES = {
    "run nigh": "run nightly",
    "show 2027": f"show {RUN}",
    "demo --fault rails-cr": "demo --fault rails-crossed@station-b",
    "demo --fault link-dow": "demo --fault link-down@station-a:rail1",
    "plan -i my-fab": "plan -i my-fabric.yaml",
}


def typed(shell, keys, env, until):
    """Type into an interactive shell. Its files of settings are read, as at a login."""
    ours, theirs = pty.openpty()
    argv = ["setsid", "--ctty", "--wait", shell, "-i"]
    with subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs, env=env, cwd=env["HOME"]) as process:
        screen, deadline = b"", time.monotonic() + TIMEOUT_S
        try:
            while not until():
                assert time.monotonic() < deadline, screen
                if select.select([ours], [], [], 0.1)[0]:
                    screen += os.read(ours, 65536)
                # Keys that come before the line editor has started would be taken as plain text.
                if keys and b"ready>" in screen:
                    os.write(ours, keys.encode())
                    keys = ""
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


@pytest.mark.parametrize(
    ("shell", "settings", "before", "option"),
    [
        ("bash", ".bashrc", "PS1='ready>'", "--install-completion"),
        ("zsh", ".zshrc", "PS1='ready>'; autoload -Uz compinit; compinit -u", "--show-completion >> .zshrc"),
        ("fish", ".config/fish/config.fish", "function fish_prompt; echo 'ready>'; end", "--install-completion"),
    ],
)
def test_installed_completion_gives_playbooks_runs_faults_and_files(shell, settings, before, option, tmp_path):
    require([shell, "setsid"])
    (tmp_path / "runs" / RUN).mkdir(parents=True)
    (tmp_path / "my-fabric.yaml").touch()
    # fish would otherwise start to read every manual page.
    (tmp_path / ".local/share/fish/generated_completions").mkdir(parents=True)
    (tmp_path / settings).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / settings).write_text(f"{before}\n")
    env = {"HOME": str(tmp_path), "TERM": "xterm", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    typed(shell, f"railcheck {option}; touch installed\r", env, (tmp_path / "installed").exists)
    # Ctrl-A and Ctrl-E wrap the completed line in an echo, so that nothing is run.
    keys = "".join(f"railcheck {line}\t\x01echo \x05 >> lines\r" for line in LINES)
    typed(shell, f"{keys}touch done\r", env, (tmp_path / "done").exists)
    assert (tmp_path / "lines").read_text().splitlines() == [f"railcheck {line}" for line in LINES.values()]
