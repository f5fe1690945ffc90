"""The control host may be macOS or Windows, or a container whose user id has no name."""

import ast
import getpass
import json
import os
import re
import subprocess
import sys
from pathlib import Path, PurePosixPath

import pytest

from orchestrator.store import locks
from tests.rig import STATIONS

ROOT = Path(__file__).parents[2]
PACKAGES = ("orchestrator", "parsers", "playbooks")
REFUSED = re.compile(r'[<>:"\\|?*\x00-\x1f]|[ .]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.IGNORECASE)
COMMANDS = {
    "demo": 0,
    "history --csv -": 0,
    "example sixteen-nodes": 0,
    "run --sim --apply --fault unconfigured@station-a --junit junit.xml --prom latest.prom": 0,
    "baseline save latest": 0,
    "baseline show 1": 0,
    "report latest -o page.html": 0,
    "cables --csv -o cables.csv": 0,
    "prune --older-than 0 --keep 1": 0,
}


def refused(paths):
    return [path for path in paths if any(REFUSED.search(part) for part in PurePosixPath(path).parts)]


def test_it_works_without_what_windows_lacks_and_makes_only_names_that_windows_takes(tmp_path):
    (tmp_path / "fabric.yaml").write_text(f"name: aux\n{STATIONS}")
    argv = [sys.executable, Path(__file__).with_name("elsewhere.py"), *COMMANDS]
    env = os.environ | {"USERNAME": "ada", "HOME": str(tmp_path)}
    done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen["statuses"] == COMMANDS, done.stderr
    assert {"record.json", "0001.json", "page.html"} <= {Path(path).name for path in seen["made"]}
    assert refused(seen["made"]) == []
    assert b"\r\r\n" not in (tmp_path / "printed").read_bytes()


def test_the_shipped_files_have_names_that_windows_and_macos_take():
    paths = [path.relative_to(ROOT).as_posix() for package in PACKAGES for path in (ROOT / package).rglob("*")]
    assert refused(paths) == []
    assert len({path.lower() for path in paths}) == len(paths)


def lacks_encoding(call):
    name = ast.unparse(call.func)
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    if "encoding" in keywords:
        return False
    if name.endswith((".read_text", ".write_text", "TextIOWrapper")):
        return True
    if name.startswith("subprocess."):
        return bool(keywords.keys() & {"text", "universal_newlines"})
    # Connections are opened too, so a method counts where it has a file's mode, or is called on something like a path.
    words = [node.value for node in (*call.args, *keywords.values()) if isinstance(node, ast.Constant)]
    mode = next((word for word in words if isinstance(word, str) and re.fullmatch("[rwxabt+]+", word)), "")
    on_file = name == "open" or (name.endswith((".open", ".fdopen")) and (mode or re.search("(?i)path|file", name)))
    return bool(on_file) and "b" not in mode


@pytest.mark.parametrize(
    "code", ["open(x)", "x.open('a')", "Path(x).open()", "x.read_text()", "subprocess.run(text=1)"]
)
def test_a_missing_encoding_is_noticed(code):
    assert lacks_encoding(ast.parse(code, mode="eval").body)


def test_every_text_file_is_opened_with_an_encoding():
    sources = {path: path.read_bytes() for package in PACKAGES for path in (ROOT / package).rglob("*.py")}
    found = [
        f"{path}:{node.lineno}"
        for path, source in sources.items()
        if re.search(rb"open\(|_text\(|TextIOWrapper|subprocess", source)
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call) and lacks_encoding(node)
    ]
    assert found == []


@pytest.mark.parametrize("error", [KeyError, OSError], ids=["python3.11", "python3.13"])
def test_a_user_id_without_a_name_is_told_what_to_set(railcheck, monkeypatch, error):
    def unknown():
        raise error

    monkeypatch.setattr(getpass, "getuser", unknown)
    assert railcheck("demo").exit_status == 0
    Path("ssh_config").write_text("Port 1\n")
    for line in ("baseline save latest", "init 127.0.0.1 --ssh-config ssh_config"):
        outcome = railcheck(*line.split())
        assert (outcome.exit_status, "USER" in outcome.stderr) == (2, True), outcome.stderr
    assert railcheck("baseline", "save", "latest", "--by", "Ada").exit_status == 0


def test_a_user_id_without_a_home_is_told_what_to_set(monkeypatch):
    monkeypatch.delenv("RAILCHECK_LOCK_DIR")
    monkeypatch.setattr(os.path, "expanduser", str)
    with pytest.raises(OSError, match="Set HOME"):
        locks.directory()
