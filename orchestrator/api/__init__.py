"""railcheck from Python. The names in `__all__` are kept from release to release; no other module's are."""

from orchestrator.api.running import run
from orchestrator.launch.errors import Refusal
from orchestrator.record.events import Event
from orchestrator.record.results import Finding, Result
from orchestrator.record.run import Record, StepRecord

__all__ = ["Event", "Finding", "Record", "Refusal", "Result", "StepRecord", "run"]
