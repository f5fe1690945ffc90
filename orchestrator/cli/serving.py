"""`railcheck serve`: the latest finished runs, for Prometheus to scrape."""

import signal
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Literal

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.registry import Collector
from pydantic import TypeAdapter

from orchestrator.launch.errors import Refusal
from orchestrator.record.events import RunStarted
from orchestrator.record.run import Record
from orchestrator.store import files
from orchestrator.store.files import StoreError
from orchestrator.store.runs import Run, Runs
from orchestrator.views import metrics
from orchestrator.views.metrics import Kind
from orchestrator.views.words import printable

Unused = Literal["unfinished", "damaged"]
_Version = tuple[Run, int, int]
"""A run, with the time and the size of its record."""
_FIRST_EVENT = TypeAdapter(RunStarted)


class Latest(Collector):
    """The latest finished run of each kind. Of an older run it reads one line, once."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._kinds: dict[Run, Kind] = {}
        self._read: dict[_Version, Record | Unused] = {}
        self._replays: set[Run] = set()
        self._scraping = threading.Lock()

    def collect(self) -> list[Metric]:
        with self._scraping:
            records, unused = self.look()
        counts = [
            ("unused_runs", (kind.labels() if kind else {}) | {"state": state}, count)
            for (kind, state), count in unused.items()
        ]
        return metrics.families([*metrics.samples(records), *counts])

    def look(self) -> tuple[list[Record], Counter[tuple[Kind | None, Unused]]]:
        """The records, and how many later runs gave none. The kind is None for a run that does not even say that."""
        known, self._kinds = self._kinds, {}
        earlier, self._read = self._read, {}
        found: dict[Kind, Record] = {}
        unused: Counter[tuple[Kind | None, Unused]] = Counter()

        def followed(kind: Kind) -> bool:
            return kind in found or kind._replace(narrowed=False) in found

        for run in reversed(self._runs.all()):
            if run in self._replays:
                continue
            kind = known.get(run)
            if kind is None and (announced := _announced(run)):
                if announced.replay_of:  # It measured nothing, and says nothing of the fabric as it is now.
                    self._replays.add(run)
                    continue
                kind = Kind.of(announced)
            if kind is None or not followed(kind):
                outcome = self._outcome(run, earlier)
                if isinstance(outcome, Record):
                    kind = Kind.of(outcome)
                    found.setdefault(kind, outcome)
                else:
                    unused[kind, outcome] += 1
            if kind:
                self._kinds[run] = kind
        return list(found.values()), unused

    def _outcome(self, run: Run, earlier: dict[_Version, Record | Unused]) -> Record | Unused:
        try:
            # The record is written last and at once, so a run without one is going on or was killed.
            stat = (run.directory / "record.json").stat()
            version = run, stat.st_mtime_ns, stat.st_size
            self._read[version] = earlier.get(version) or _finished(run)
        except FileNotFoundError:
            return "unfinished"
        except OSError:  # Not remembered: permissions and mounts come right without the file changing.
            return "damaged"
        return self._read[version]


def _announced(run: Run) -> Record | None:
    with suppress(StoreError, OSError):
        for event in files.read_lines(run.directory / "events.jsonl", _FIRST_EVENT):
            return event.record
    return None


def _finished(run: Run) -> Record | Unused:
    try:
        record = run.record()
    except StoreError as error:
        print(printable(str(error)), file=sys.stderr)
        return "damaged"
    return record if record.finished else "unfinished"


def serve(runs_dir: Path, host: str, port: int) -> int:
    # One that does not exist yet is fine: the first run will make it.
    if runs_dir.exists() and not runs_dir.is_dir():
        raise Refusal("bad-usage", f"{runs_dir} is not a directory. --runs-dir names the one that holds the runs.")
    registry = CollectorRegistry()
    registry.register(Latest(Runs(runs_dir)))
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        why = error.strerror if isinstance(error, OSError) else "that is not a host name"
        message = f"Cannot listen on {host!r}, port {port}: {why}. Choose another with --host or --port."
        raise Refusal("cannot-listen", message) from error
    address, taken = server.socket.getsockname()[:2]
    url = f"http://{f'[{address}]' if ':' in address else address}:{taken}/metrics"
    with server, suppress(KeyboardInterrupt):
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, signal.default_int_handler)
        try:
            print(printable(f"Serving the runs in {runs_dir.absolute()} at {url}"), file=sys.stderr, flush=True)
            while True:
                time.sleep(1)
        finally:
            server.shutdown()
    return 0
