"""Help and completion, which have to be quick."""

import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.sim import KINDS

RUN = "20270102-030405-00ab"


def test_help_loads_only_the_commands_and_their_parser():
    code = (
        "import sys, typer; before = {*sys.modules}; from orchestrator.cli import main;"
        "main(['--help']); print(*{*sys.modules} - before)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    loaded = [name.split(".") for name in done.stdout.splitlines()[-1].split()]
    assert {name[0] for name in loaded} - sys.stdlib_module_names <= {"orchestrator", "typer", "shellingham"}
    assert ["asyncio"] not in loaded
    assert {name[1] for name in loaded if name[0] == "orchestrator" and name[1:]} == {"cli", "launch"}


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("ba", ["baseline"]),
        ("run --allow", ["--allow-drills"]),
        ("run ni", ["nightly"]),
        ("plan ./", []),
        ("show ", ["latest", RUN]),
        ("show --runs-dir elsewhere ", ["latest"]),
        ("run --resume 2", [RUN]),
        ("baseline save latest 2", [RUN]),
        ("demo --fault rails-cr", [kind.example for kind in KINDS if kind.id == "rails-crossed"]),
        ("init --platform dgx-sp", ["dgx-spark"]),
        ("example two-st", ["two-stations"]),
        ("parse nvb", ["nvbandwidth"]),
        ("report latest --format h", ["html"]),
    ],
)
def test_what_a_tab_offers(railcheck, monkeypatch, capsys, line, offered):
    Path("runs", RUN).mkdir(parents=True)
    monkeypatch.setenv("_RAILCHECK_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"railcheck {line}")
    monkeypatch.setenv("COMP_CWORD", str(len(line.split(" "))))
    with pytest.raises(SystemExit):
        railcheck()
    assert capsys.readouterr().out.split() == offered


@pytest.mark.parametrize("group", [(), ("baseline",)])
def test_a_bare_group_lists_its_commands_uncut_in_80_columns(railcheck, monkeypatch, group):
    monkeypatch.setenv("COLUMNS", "80")
    outcome = railcheck(*group)
    commands = outcome.stdout.partition("Commands:")[2]
    assert (outcome.exit_status, " show " in commands, "..." in commands) == (0, True, False)
