"""The `baseline` commands and their arguments."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from orchestrator.cli import completing
from orchestrator.cli import options as o

app = Typer(help="Save, list, show and compare baselines.", rich_markup_mode=None)

_Inventory = Annotated[
    Path | None, Option("--inventory", "-i", metavar="FILE", help="Which fabric, where several are stored.")
]


@app.command()
def save(
    names: Annotated[
        list[str],
        Argument(metavar="RUN", autocompletion=completing.runs, help="Run ids, or `latest`. Several give the spread."),
    ],
    why: Annotated[str, Option(metavar="TEXT", help="Why this is the state to be held to.")] = "",
    by: Annotated[str | None, Option(metavar="NAME", help="Who saves it. Left out, your login name.")] = None,
    force: Annotated[bool, Option("--force", help="Take failed, incomplete or narrowed runs, and mark it.")] = False,
    as_json: o.Json = False,
    runs_dir: o.RunsDir = o.RUNS,
    baselines_dir: o.BaselinesDir = o.BASELINES,
) -> int:
    """Make the fabric's next baseline from one run or several."""
    from orchestrator.cli import baselines

    return baselines.save(baselines_dir, runs_dir, names, why, by, force, as_json)


@app.command("list")
def list_all(as_json: o.Json = False, baselines_dir: o.BaselinesDir = o.BASELINES) -> int:
    """List the baselines of every fabric."""
    from orchestrator.cli import baselines

    return baselines.list_all(baselines_dir, as_json)


@app.command()
def show(
    version: Annotated[str, Argument(metavar="N", help="A version, or `latest`.")],
    inventory: _Inventory = None,
    fabric: o.FabricName = None,
    sim: o.Simulated = False,
    as_json: o.Json = False,
    baselines_dir: o.BaselinesDir = o.BASELINES,
) -> int:
    """Show a baseline's measurements and configuration."""
    from orchestrator.cli import baselines
    from orchestrator.launch.baselines import choose

    return baselines.show(choose(baselines_dir, inventory, fabric, sim), version, as_json)


@app.command()
def diff(
    old: Annotated[
        str, Argument(metavar="A", autocompletion=completing.runs, help="A version, `latest`, or a run id.")
    ],
    new: Annotated[str, Argument(metavar="B", autocompletion=completing.runs, help="The same, for the later one.")],
    inventory: _Inventory = None,
    fabric: o.FabricName = None,
    sim: o.Simulated = False,
    as_json: o.Json = False,
    runs_dir: o.RunsDir = o.RUNS,
    baselines_dir: o.BaselinesDir = o.BASELINES,
) -> int:
    """Show what changed from A to B. Exits 1 if B has regressed, and 3 if nothing can be compared."""
    from orchestrator.cli import baselines
    from orchestrator.launch.baselines import choose

    return baselines.diff(lambda: choose(baselines_dir, inventory, fabric, sim), runs_dir, old, new, as_json)
