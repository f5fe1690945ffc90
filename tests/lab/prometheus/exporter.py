"""`railcheck serve` in a process of its own."""

import re
import subprocess
import sys
from contextlib import contextmanager
from urllib.request import ProxyHandler, build_opener


@contextmanager
def serving(runs_dir):
    """The real command on a free port, and the address that it printed."""
    main = "import sys; from orchestrator.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", main, "serve", "--port", "0", "--runs-dir", runs_dir]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"http://\S+", process.stderr.readline())[0]
        finally:
            process.kill()


def get(url):
    with build_opener(ProxyHandler({})).open(url, timeout=30) as answer:
        return answer.read().decode()
