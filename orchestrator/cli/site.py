"""What `serve` answers at each path. No path names a file: a run is looked up among those that are stored."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from ipaddress import ip_address
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from orchestrator.store.files import StoreError
from orchestrator.store.runs import Runs
from orchestrator.views.reports import page as report
from orchestrator.views.status import page
from orchestrator.views.status.survey import Survey

_HEADERS = [
    ("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-store"),
    ("Referrer-Policy", "no-referrer"),
]


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.rstrip(".").rpartition(".")[2] == "localhost"


class Site:
    """With a `local_name` it is on loopback, where a web page could reach it by pointing a name of its own there."""

    def __init__(self, runs: Runs, metrics: WSGIApplication, local_name: str | None) -> None:
        self._survey, self._metrics, self._local_name = Survey(runs), metrics, local_name
        # A large fabric's report takes hundreds of megabytes to make.
        self._reporting = threading.Lock()

    def __call__(self, environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        path, method = environ["PATH_INFO"], environ["REQUEST_METHOD"]
        if path.rstrip("/") == "/metrics":
            return self._metrics(environ, start)
        try:
            status, text = self._answer(method, environ.get("HTTP_HOST", ""), path)
        except (StoreError, OSError) as error:
            status, text = HTTPStatus.INTERNAL_SERVER_ERROR, str(error)
        body, kind = text.encode(errors="replace"), "html" if status == HTTPStatus.OK else "plain"
        about = [("Content-Type", f"text/{kind}; charset=utf-8"), ("Content-Length", str(len(body)))]
        start(f"{status.value} {status.phrase}", [*about, ("Allow", "GET, HEAD"), *_HEADERS])
        return [] if method == "HEAD" else [body]

    def _answer(self, method: str, host: str, path: str) -> tuple[HTTPStatus, str]:
        if not self._meant_for_us(host):
            return HTTPStatus.MISDIRECTED_REQUEST, "Ask for this page as localhost. A proxy has to send that as Host."
        if method not in ("GET", "HEAD"):
            return HTTPStatus.METHOD_NOT_ALLOWED, "These pages can only be read."
        if path in ("/", "/runs"):
            nights, now = self._survey.nights(), datetime.now(UTC)
            if path == "/runs":
                return HTTPStatus.OK, page.every_run(nights, now)
            return HTTPStatus.OK, page.status(self._survey.watched(nights), nights, now)
        if not (run := next((run for run in self._survey.runs.all() if path == f"/runs/{run.id}"), None)):
            return HTTPStatus.NOT_FOUND, "There is no such page or run. See / for the status, and /metrics."
        with self._reporting:
            sha256, record = run.record_sha256(), run.record()
            missing = len(run.missing_evidence(record))
            return HTTPStatus.OK, report.render(record, run.fabric(), run.evidence, missing, sha256)

    def _meant_for_us(self, host: str) -> bool:
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            return self._local_name is None or name == self._local_name.lower() or is_loopback(name)
        return False
