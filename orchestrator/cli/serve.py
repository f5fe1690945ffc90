"""`serve` and `mcp`: the servers for people and Prometheus, and for agents."""

import asyncio
import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from queue import SimpleQueue

from prometheus_client import CollectorRegistry, start_http_server

from orchestrator.checks.catalog import CATALOG
from orchestrator.cli import output, process
from orchestrator.cli.site import Site, is_loopback
from orchestrator.launch.errors import Refusal
from orchestrator.launch.request import Request
from orchestrator.spec.load import load_playbook
from orchestrator.store.latest import LatestRuns
from orchestrator.store.runs import Runs
from orchestrator.views.metrics import Exporter

_WAKE_S = 0.2


def serve_runs(runs_dir: Path, host: str, port: int, metrics_only: bool) -> int:
    # One that does not exist yet is fine: the first run will make it.
    if runs_dir.exists() and not runs_dir.is_dir():
        raise Refusal("bad-usage", f"{runs_dir} is not a directory. --runs-dir names the one that holds the runs.")
    registry = CollectorRegistry()
    registry.register(Exporter(LatestRuns(Runs(runs_dir), output.note)))
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        why = error.strerror if isinstance(error, OSError) else "that is not a host name"
        message = f"Cannot listen on {host!r}, port {port}: {why}. Choose another with --host or --port."
        raise Refusal("cannot-listen", message) from error
    address, taken = server.socket.getsockname()[:2]
    url = f"http://{f'[{address}]' if ':' in address else address}:{taken}/"
    if not metrics_only and (metrics := server.get_app()):
        server.set_app(Site(Runs(runs_dir), metrics, host if is_loopback(address) else None))
    with server, process.on_signal(lambda: None) as caught:
        output.note(f"Serving the runs in {runs_dir.absolute()} at {url}metrics" + f" and {url}" * (not metrics_only))
        while not caught:
            time.sleep(_WAKE_S)
        server.shutdown()
    return 0


def serve_mcp(fixed: Request, playbooks: Sequence[Path], allow_apply: bool, allow_drills: bool) -> int:
    try:
        from orchestrator.mcp.server import serve
        from orchestrator.mcp.tools import McpTools
    except ImportError as error:
        message = f"This needs the MCP SDK ({error}). Install it with: pip install 'railcheck[mcp]'"
        raise Refusal("not-installed", message) from error
    for path in playbooks:
        load_playbook(str(path.absolute()), CATALOG)
    tools = McpTools(fixed, playbooks, allow_apply, allow_drills)
    endings: SimpleQueue[Exception | None] = SimpleQueue()

    def serving() -> None:
        try:
            asyncio.run(serve(tools))
        except Exception as error:
            endings.put(error)
        else:
            endings.put(None)

    # Reading standard input cannot be cancelled, so it is left to a thread that a signal need not wait for.
    with process.on_signal(lambda: endings.put(None)) as caught:
        threading.Thread(target=serving, daemon=True).start()
        failure = endings.get()
        tools.background.close()
    if caught:
        # An ordinary exit would wait for the SDK's reader, and so for the client's next line.
        os._exit(caught[0])
    if failure:
        raise failure
    return 0
