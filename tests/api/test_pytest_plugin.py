"""The fixture, as a user's own pytest finds it."""

import subprocess
import sys
from pathlib import Path

from tests.rig import STATIONS

DOCS = Path(__file__).parents[2] / "docs"
EXAMPLE = (DOCS / "examples" / "test_fabric.py").read_text()
NO_NETWORK = """
import sys

def forbid(event, args):
    assert event not in ("socket.connect", "socket.getaddrinfo", "subprocess.Popen"), event

def pytest_runtest_setup():
    sys.addaudithook(forbid)
"""


def test_the_example_passes_without_a_network_and_leaves_nothing_beside_it(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    site = pytester.mkdir("site")
    files = {"test_fabric.py": EXAMPLE, "fabric.yaml": STATIONS, "conftest.py": NO_NETWORK}
    for name, text in files.items():
        (site / name).write_text(text)
    monkeypatch.chdir(site)
    pytester.runpytest_subprocess("-p", "no:cacheprovider").assert_outcomes(passed=3)
    assert {path.name for path in site.iterdir()} == files.keys()


def test_the_page_shows_that_example():
    assert f"```python\n{EXAMPLE}```" in (DOCS / "agents.md").read_text()


def test_loading_the_plugin_loads_nothing_of_the_product():
    code = "import sys, orchestrator.pytest_plugin; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    ours = [name for name in loaded if name.startswith(("orchestrator", "pydantic", "asyncssh"))]
    assert sorted(ours) == ["orchestrator", "orchestrator.pytest_plugin"]
