"""The options that several commands share. Like the commands, they import nothing heavy, so that help is quick."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option

from orchestrator.launch.request import Request


def _complete_shipped(kind: Literal["playbook", "platform", "example", "machine"]) -> list[str]:
    from orchestrator.spec.shipped import shipped

    return list(shipped(kind))


complete_platforms, complete_examples = lambda: _complete_shipped("platform"), lambda: _complete_shipped("example")


def complete_runs(context: Context) -> list[str]:
    from orchestrator.store.runs import Runs

    # The shell hands the words over as typed, with `~` still in them.
    directory = Path(context.params.get("runs_dir") or Request.runs_dir).expanduser()
    return ["latest", *(run.id for run in Runs(directory).all())]


def complete_faults() -> list[str]:
    """Each kind with a part, since the shell ends a completed word and a kind alone is no fault."""
    from orchestrator.sim import KINDS

    return [kind.example for kind in KINDS]


def complete_tools() -> list[str]:
    from parsers.registry import TOOLS

    return list(TOOLS)


RUNS = Request.runs_dir
BASELINES = Request.baselines_dir

Inventory = Annotated[
    Path | None, Option("--inventory", "-i", metavar="FILE", help="The inventory; fabric.yaml by default.")
]
Playbook = Annotated[
    str | None,
    Argument(
        metavar="PLAYBOOK",
        autocompletion=lambda: _complete_shipped("playbook"),
        help="A shipped playbook's name, or a path. Left out, the platform's acceptance playbook.",
    ),
]
Nodes = Annotated[
    str | None, Option(metavar="HOSTLIST", help="Test only these nodes, with a few good partners from the rest.")
]
Steps = Annotated[str | None, Option(metavar="1-5,8", help="Only these steps, and those that they need.")]
Persist = Annotated[bool, Option("--persist", help="With --apply, also keep the settings over a restart.")]
Faults = Annotated[
    list[str] | None,
    Option(
        "--fault",
        metavar="KIND@PART",
        autocompletion=complete_faults,
        help="Plant a simulated fault. Repeatable; `railcheck faults` lists them.",
    ),
]
Machine = Annotated[
    str | None,
    Option(
        metavar="NAME",
        autocompletion=lambda: _complete_shipped("machine"),
        help="What every simulated node is: a file, or one that `railcheck machines` lists.",
    ),
]
SshConfig = Annotated[Path | None, Option(metavar="FILE", help="In place of ~/.ssh/config.")]
SshTransport = Annotated[
    Literal["asyncssh", "openssh", "fabric"],
    Option(metavar="NAME", help="As ssh.transport: openssh runs your own ssh."),
]
Seed = Annotated[int | None, Option(metavar="N", help="Seed of the simulator's noise.")]
Pace = Annotated[float | None, Option(metavar="SECONDS", help="Real seconds for each simulated one.")]
Tui = Annotated[bool, Option("--tui", help="Show it in a live dashboard.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Summary = Annotated[bool, Option("--summary", help="Print the verdict and the worst findings as JSON, in under 4 KB.")]
RunsDir = Annotated[Path, Option(metavar="DIR", help="Where runs are kept.")]
BaselinesDir = Annotated[Path, Option(metavar="DIR", help="Where baselines are kept.")]
FabricName = Annotated[str | None, Option("--fabric", metavar="NAME", help="Which fabric, where several are stored.")]
Simulated = Annotated[bool, Option("--sim", help="The simulated fabric of that name, where there is a real one too.")]
RunName = Annotated[str, Argument(metavar="RUN", autocompletion=complete_runs, help="A run id, or `latest`.")]
NewHostKeys = Annotated[
    bool, Option("--accept-new-host-keys", help="Trust host keys not seen before. A changed key is still refused.")
]
