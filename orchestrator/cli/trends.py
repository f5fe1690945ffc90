"""`history`."""

from pathlib import Path

from orchestrator.cli import output
from orchestrator.cli.looking import readable_records
from orchestrator.launch.errors import Refusal
from orchestrator.store import files
from orchestrator.store.history import History, trends
from orchestrator.views import trends as view


def history(runs_dir: Path, part: str | None, fabric: str | None, sim: bool, csv: str | None, as_json: bool) -> int:
    if csv == "-" and as_json:
        raise Refusal("bad-usage", "--json and `--csv -` both want standard output. Give --csv a file.")
    if csv and csv != "-":
        output.require_writable(Path(csv))
    records = [r for r in readable_records(runs_dir) if fabric in (None, r.fabric) and (r.simulated or not sim)]
    records = [record for record in records if not record.replay_of]
    if not records:
        raise Refusal("no-such-run", f"{runs_dir} has no such runs. `railcheck runs` lists those that it has.")
    # The fabric of the latest real run. Simulated figures are never mixed with real ones.
    latest = max(records, key=lambda record: (not record.simulated, record.started))
    found = trends([r for r in records if (r.fabric, r.simulated) == (latest.fabric, latest.simulated)], part)
    if not found:
        raise Refusal("no-such-part", f"The runs of {latest.fabric} hold no measurement of {part or 'any part'}.")
    document = History(fabric=latest.fabric, simulated=latest.simulated, trends=tuple(found))
    if csv:
        table = view.csv(document)
        if csv == "-":
            output.as_file(table)
            return 0
        files.replace(Path(csv), table)
    output.answer(document, view.lines(document), as_json=as_json)
    return 0
