"""What each tool takes and gives. An unknown argument is refused: `simulate` for `sim` must not start a real run."""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field

from orchestrator.frozen import Frozen
from orchestrator.record.cables import CabledPort
from orchestrator.record.copies import CopyOutcome
from orchestrator.record.gauges import Forecast
from orchestrator.record.plan import OutlineStep
from orchestrator.record.results import Evidence, Finding, Result
from orchestrator.record.run import ConfigChange, Undoing, Verdict
from orchestrator.spec.fabric import Declinable, SwitchOs
from orchestrator.store.baselines import BaselineHead
from orchestrator.store.comparison import Difference
from orchestrator.store.history import Trend
from orchestrator.views.documents import AboutRun, ListedRun, Remaining

MAX_WAIT_S = 50
"""Under the minute after which clients commonly give up on a call."""

Word = Annotated[str, Field(max_length=256)]


class PlanArguments(Frozen):
    playbook: Word | None = Field(None, description="One that `plan` lists. Left out, the platform's acceptance.")
    steps: Word | None = Field(None, description="Such as 1-5,8: only these steps, and those that they need.")
    nodes: Word | None = Field(None, description="Such as gpu[05-08]: only these nodes, with a few good partners.")


class SimArguments(Frozen):
    sim: bool = Field(False, description="Use a simulated fabric; no node is contacted.")
    faults: tuple[Word, ...] = Field((), max_length=256, description="With `sim`: KIND@PART, as link-down@a:rail0.")


class Paging(Frozen):
    offset: int = Field(0, ge=0, description="The `next_offset` of the page before.")


class InitArguments(SimArguments):
    hosts: tuple[Word, ...] = Field(
        min_length=1, max_length=1024, description="Names, user@name, or ranges such as gpu[01-16]."
    )
    platform: Word | None = Field(None, description="A shipped one. Left out, the GPUs decide it.")
    switch_os: SwitchOs | None = Field(None, description="Log in to the Ethernet switches, to draft their cables.")
    switch_user: Word | None = Field(None, description="The user on the switches.")


class CablesArguments(SimArguments, Paging):
    look: bool = Field(False, description="Also look at the ports once, read-only, to see where each cable leads.")


class StartArguments(PlanArguments, SimArguments):
    resume: Word | None = Field(None, description="A run id, or `latest`: keep what it measured and still holds.")
    baseline: Word | None = Field(
        None, description="A version, `latest` (as `nightly` assumes) or `none`, to look for regressions from."
    )
    apply: bool = Field(False, description="Set up the ports. Only where `plan` says `may_apply`.")
    persist: bool = Field(False, description="With `apply`: have the settings come back after a restart.")
    allow_drills: bool = Field(False, description="Let drills take links down. Only where `plan` says `may_drill`.")


class RunArguments(Frozen):
    run: Word = Field("latest", description="A run id, or `latest`.")


class StatusArguments(RunArguments):
    wait_s: float = Field(0, ge=0, le=MAX_WAIT_S, description="Wait this long for a run of this server to end.")


class PageArguments(RunArguments, Paging):
    pass


class RevertArguments(Frozen):
    run: Word = Field(description="A run id; `latest`, the latest with changes in place; or `all`.")


class SaveArguments(Frozen):
    runs: tuple[Word, ...] = Field(("latest",), min_length=1, max_length=64, description="Several give a spread.")
    why: Word = Field(description="The reason, which is kept with the baseline.")


class HistoryArguments(Paging):
    part: Word = Field(description="A port or GPU, such as gpu01:rail0, or a node for everything in it.")
    sim: bool = Field(False, description="Of the simulated runs, though there are real ones.")


class EvidenceArguments(PageArguments):
    result: Word = Field(description="A result's id, STEP.N, as a finding gives it.")


class CompareArguments(PageArguments):
    baseline: Word = Field("latest", description="A version, `latest`, or the id of another run.")


class Planned(Frozen):
    fabric: str
    platform: str
    node_count: int
    rail_count: int
    playbook: str
    narrowed: str | None
    steps: tuple[OutlineStep, ...]
    declined: tuple[Declinable, ...]
    estimate_s: float
    playbooks: tuple[str, ...]
    may_apply: bool
    may_drill: bool
    always_simulated: bool


class Started(AboutRun):
    pass


class Listing(Frozen):
    total: int
    next_offset: int | None


class Page(Listing, AboutRun):
    pass


class FindingsPage(Page):
    verdict: Verdict
    findings: tuple[Finding, ...]
    declined: tuple[Declinable, ...]
    untested: tuple[str, ...]
    drain: tuple[str, ...]
    """On the first page, the nodes that the findings suggest taking out of service. railcheck never drains."""


class Excerpt(Evidence):
    """A long command or output comes in pieces, which join up in order."""

    piece: int
    pieces: int


class EvidencePage(Page):
    result: Result | None
    evidence: tuple[Excerpt, ...]
    missing_evidence: int
    """How many of the commands that the result cites are no longer in the run's files."""


class ComparisonPage(Page):
    verdict: Verdict
    baseline: BaselineHead
    counts: dict[str, int]
    measurements: tuple[Difference, ...]
    config_changes: tuple[ConfigChange, ...]


class CablesPage(Listing):
    fabric: str
    simulated: bool
    speed_gbps: float
    verdict: Verdict | None
    """Null without `look`."""
    counts: dict[str, int]
    """How many ports are in each state."""
    ports: tuple[CabledPort, ...]
    absent: tuple[str, ...]


class RunsPage(Listing):
    runs: tuple[ListedRun, ...]


class HistoryPage(Listing):
    fabric: str
    simulated: bool
    trends: tuple[Trend, ...]
    forecasts: tuple[Forecast, ...]
    """The cables and GPUs that are wearing out, on the first page, the most urgent first."""
    forecasts_total: int


class Undone(Frozen):
    """`reverted` is true if all that was asked for is undone."""

    reverted: bool
    counts: dict[str, int]
    """How many changes had each outcome."""
    failed: tuple[Undoing | CopyOutcome, ...]
    """A page of those that could not be undone."""
    remaining: tuple[Remaining, ...]
    errors: tuple[str, ...]
    """Why `all` passed over a run, such as a lock on its nodes or a damaged journal."""


PAGE_BYTES = 16_000
_PIECE_CHARACTERS = 4000

Item = TypeVar("Item", bound=BaseModel)


def page(items: Sequence[Item], offset: int) -> tuple[Sequence[Item], int | None]:
    """As many as fit, and at least one, with the offset of the rest."""
    size = 0
    for index in range(offset, len(items)):
        size += len(items[index].model_dump_json().encode())
        if size > PAGE_BYTES and index > offset:
            return items[offset:index], index
    return items[offset:], None


def excerpts(evidence: Evidence) -> Iterator[Excerpt]:
    texts = {"command": evidence.command, "stdout": evidence.stdout, "stderr": evidence.stderr}
    pieces = math.ceil(max(1, *map(len, texts.values())) / _PIECE_CHARACTERS)
    for index in range(pieces):
        start = index * _PIECE_CHARACTERS
        cut = {name: text[start : start + _PIECE_CHARACTERS] for name, text in texts.items()}
        yield Excerpt.model_validate(dict(evidence, **cut, piece=index + 1, pieces=pieces))
