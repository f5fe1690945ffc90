"""The commands that work on stored runs. Each imports what it needs only when it runs."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from orchestrator.cli import options as o
from orchestrator.launch.request import Request

app = Typer()


@app.command()
def runs(as_json: o.Json = False, runs_dir: o.RunsDir = o.RUNS) -> int:
    """List the runs, oldest first."""
    from orchestrator.cli import looking

    return looking.runs(runs_dir, as_json)


@app.command()
def show(
    name: o.RunName,
    item: Annotated[str | None, Argument(metavar="STEP|RESULT", help="Such as 8, or 8.2 for raw evidence.")] = None,
    summary: o.Summary = False,
    tui: o.Tui = False,
    as_json: o.Json = False,
    runs_dir: o.RunsDir = o.RUNS,
    baselines_dir: o.BaselinesDir = o.BASELINES,
) -> int:
    """Show a run, a step's results, or a result's raw output."""
    if tui:
        from orchestrator.cli import dashboard, output

        output.require_one(as_json=as_json or summary, tui=tui)
        return dashboard.show(name, item, Request(runs_dir=runs_dir, baselines_dir=baselines_dir))
    from orchestrator.cli import looking

    if summary:
        return looking.summary(runs_dir, name, item)
    return looking.show(runs_dir, name, item, as_json)


@app.command()
def report(
    name: o.RunName,
    kind: Annotated[
        Literal["html", "md", "csv", "junit"] | None,
        Option("--format", help="Left out, it follows a FILE that ends in .md, .csv or .xml, and is otherwise html."),
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Left out, it is printed.")] = None,
    as_json: o.Json = False,
    runs_dir: o.RunsDir = o.RUNS,
) -> int:
    """Write a run as a hand-over page, Markdown, CSV or JUnit."""
    from orchestrator.cli import reporting

    return reporting.report(runs_dir, name, kind, output, as_json)


@app.command()
def matrix(
    name: o.RunName,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Left out, it is printed.")] = None,
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
    as_found: Annotated[bool, Option("--as-found", help="Also from a run that failed, or has an odd node.")] = False,
    as_json: o.Json = False,
    runs_dir: o.RunsDir = o.RUNS,
) -> int:
    """Write a firmware matrix from a good run. It approves the versions that the run found."""
    from orchestrator.cli import matrices

    return matrices.matrix(runs_dir, name, output, force, as_found, as_json)


@app.command()
def history(
    part: Annotated[
        str | None, Argument(metavar="PART", help="A node, NODE:railN or NODE:gpuN. Left out, every part.")
    ] = None,
    fabric: o.FabricName = None,
    sim: o.Simulated = False,
    csv: Annotated[str | None, Option(metavar="FILE", help="Write every point as CSV; - prints it.")] = None,
    as_json: o.Json = False,
    runs_dir: o.RunsDir = o.RUNS,
) -> int:
    """Show trends over the stored runs, and warn of slow decay."""
    from orchestrator.cli import trends

    return trends.history(runs_dir, part, fabric, sim, csv, as_json)


@app.command()
def prune(
    older_than: Annotated[int, Option(min=0, max=36500, metavar="DAYS", help="Remove runs older than this.")],
    keep: Annotated[int, Option(min=0, metavar="N", help="But keep this many of the latest.")] = 10,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list them.")] = False,
    as_json: o.Json = False,
    runs_dir: o.RunsDir = o.RUNS,
) -> int:
    """Remove old runs. Baselines are never removed, nor is a run with changes still in place."""
    from orchestrator.cli import looking

    return looking.prune(runs_dir, older_than, keep, dry_run, as_json)


@app.command()
def serve(
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 9874,
    runs_dir: o.RunsDir = o.RUNS,
) -> int:
    """Serve the latest runs' metrics to Prometheus."""
    from orchestrator.cli import serving

    return serving.serve(runs_dir, host, port)
