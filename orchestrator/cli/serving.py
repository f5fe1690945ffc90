"""`serve`: the latest finished runs, for Prometheus to scrape."""

import time
from pathlib import Path

from prometheus_client import CollectorRegistry, start_http_server

from orchestrator.cli import output, signals
from orchestrator.launch.errors import Refusal
from orchestrator.store.latest import Latest
from orchestrator.store.runs import Runs
from orchestrator.views.metrics import Exporter

_WAKE_S = 0.2


def serve(runs_dir: Path, host: str, port: int) -> int:
    # One that does not exist yet is fine: the first run will make it.
    if runs_dir.exists() and not runs_dir.is_dir():
        raise Refusal("bad-usage", f"{runs_dir} is not a directory. --runs-dir names the one that holds the runs.")
    registry = CollectorRegistry()
    registry.register(Exporter(Latest(Runs(runs_dir), output.note)))
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        why = error.strerror if isinstance(error, OSError) else "that is not a host name"
        message = f"Cannot listen on {host!r}, port {port}: {why}. Choose another with --host or --port."
        raise Refusal("cannot-listen", message) from error
    address, taken = server.socket.getsockname()[:2]
    url = f"http://{f'[{address}]' if ':' in address else address}:{taken}/metrics"
    with server, signals.caught_by(lambda: None) as caught:
        output.note(f"Serving the runs in {runs_dir.absolute()} at {url}")
        while not caught:
            time.sleep(_WAKE_S)
        server.shutdown()
    return 0
