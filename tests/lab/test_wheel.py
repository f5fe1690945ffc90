import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_every_file_and_runs_the_demo_by_itself(tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("railcheck-*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        shipped = set(wheel.namelist())
    sources = (path for package in ("orchestrator", "parsers", "playbooks") for path in (ROOT / package).rglob("*.*"))
    assert {path.relative_to(ROOT).as_posix() for path in sources if "__pycache__" not in path.parts} <= shipped

    code = "import playbooks; from orchestrator.cli import main; print(main(['demo']), playbooks.__file__)"
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == f"0 {tmp_path}/site/playbooks/__init__.py"
