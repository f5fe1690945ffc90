"""Which runs somebody is told of, and when."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from orchestrator.launch import hooks
from orchestrator.launch.errors import Refusal, as_refusal, internal_error
from orchestrator.record.causes import UNFINISHED
from orchestrator.record.notices import Fault, Notice, Outcome, Series, notice
from orchestrator.record.run import Delivery, Record
from orchestrator.spec.notify import Hook
from orchestrator.store import notices
from orchestrator.store.files import StoreError
from orchestrator.store.runs import Run, Runs
from orchestrator.views import notice as view

_RUNS_SEARCHED = 20
# Beyond it, a run that holds the nodes is not going to tell anybody.
_LONGEST_RUN = timedelta(hours=12)
# A forecast that is only just significant comes and goes.
_FORECAST_REMEMBERED = timedelta(days=30)


def series_of(record: Record) -> Series:
    asked = record.invocation
    narrowed = selection(asked.steps, asked.nodes) if asked and record.narrowed else None
    return Series(fabric=record.fabric, playbook=record.playbook, simulated=record.simulated, narrowed=narrowed)


def selection(steps: str | None, nodes: str | None) -> str | None:
    return " ".join(f"--{name} {value}" for name, value in (("steps", steps), ("nodes", nodes)) if value) or None


@dataclass(frozen=True)
class Notifier:
    hook: Hook
    runs: Runs

    def finished(self, record: Record) -> Delivery:
        return self._tell(view.outcome_of(record, series_of(record).narrowed))

    def lost(self, series: Series, error: Exception) -> Delivery | None:
        """Of a run that was refused or not stored. One that met its own like in progress leaves the word to that."""
        refusal = as_refusal(error) or internal_error(error)
        now = datetime.now(UTC)
        if refusal.code == "nodes-locked" and any(
            run.in_progress and now - first.started < _LONGEST_RUN
            for run, first in self._latest_runs()
            if series_of(first) == series
        ):
            return None
        summary = f"The run gave no verdict ({refusal.code}). {refusal}"
        fault = Fault(cause=UNFINISHED, status="error", summary=summary)
        return self._tell(Outcome(**dict(series), time=now, verdict="incomplete", faults=(fault,)))

    def tell_of_killed(self, only: Series | None = None) -> dict[Series, Delivery]:
        """A run that is killed cannot speak for itself."""
        seen = {_series(ledger.latest): ledger.latest.time for ledger in notices.ledgers(self.runs)}
        told = {}
        for run, first in self._latest_runs():
            series = series_of(first)
            if only in (None, series) and run.killed_at() and (series not in seen or first.started > seen[series]):
                with suppress(StoreError, OSError):
                    told[series] = self.finished(run.record())
        return told

    def catch_up(self) -> dict[Series, Delivery]:
        """Sends what is owed about this fabric: a run that was killed, or a message that did not arrive."""
        told = self.tell_of_killed()
        for latest in (ledger.latest for ledger in notices.ledgers(self.runs)):
            if latest.fabric == self.hook.fabric and _series(latest) not in told:
                told[_series(latest)] = self._tell(latest)
        return told

    def test(self) -> Delivery:
        outcome = Outcome(fabric=self.hook.fabric, playbook="", time=datetime.now(UTC), verdict="incomplete")
        error = hooks.unusable(self.hook) or self._send(Notice(change="test", outcome=outcome))
        return Delivery(sent=not error, error=error)

    def _latest_runs(self) -> Iterator[tuple[Run, Record]]:
        """Of each of this fabric's series, as it began, if it was to notify."""
        seen = set[Series]()
        with suppress(OSError):
            for run in reversed(self.runs.all()[-_RUNS_SEARCHED:]):
                first = run.announced()
                ours = first and first.fabric == self.hook.fabric and first.invocation and first.invocation.notifies
                if first and ours and series_of(first) not in seen:
                    seen.add(series_of(first))
                    yield run, first

    def _tell(self, now: Outcome) -> Delivery:
        ledger = notices.ledger_for(self.runs, now)
        warned = {name: when for name, when in ledger.warned.items() if now.time - when < _FORECAST_REMEMBERED}
        news = notice(ledger.delivered, now, warned)
        error = hooks.unusable(self.hook) or (self._send(news) if news else None)
        sent = bool(news and not error)
        warned |= {each.name: now.time for each in now.forecasts if sent or each.name in warned}
        delivered = now if sent else ledger.delivered
        try:
            notices.keep(self.runs, ledger.having(delivered=delivered, warned=warned, error=error))
        except OSError as failure:
            error = error or f"what was sent cannot be kept in {self.runs.directory}: {failure.strerror}"
        return Delivery(sent=sent, error=error)

    def _send(self, news: Notice) -> str | None:
        entry = self.hook.entry
        plain = entry.command and entry.stdin == "text"
        return hooks.deliver(self.hook, f"{view.text(news)}\n".encode() if plain else view.body(news))


def _series(outcome: Outcome) -> Series:
    return Series(**outcome.model_dump(include=set(Series.model_fields)))


def no_hook(inventory: object) -> Refusal:
    return Refusal("bad-usage", f"{inventory} has no `notify`. Add one, like `notify: {{url: $HOOK_URL}}`.")
