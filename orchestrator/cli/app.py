"""The commands and their arguments. Each imports what it needs only when it runs."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option, Typer

from orchestrator.cli import options as o
from orchestrator.launch.request import INVENTORY, Request

# The demo's five simulated minutes then take about 20 s.
_DEMO_PACE = 0.07
_EXIT_STATUS = "Exit status: 0 pass, 1 fail, 2 bad usage or input, 3 incomplete, 130 or 143 interrupted."
_PASSWORDS = "Passwords come from a prompt, or from RAILCHECK_SSH_PASSWORD and RAILCHECK_SUDO_PASSWORD."

app = Typer(
    help="Can I accept this GPU fabric, and if not, which part do I touch?\n\n"
    "Try `railcheck demo`. On real nodes: `init`, then `plan`, then `run`.",
    epilog=_EXIT_STATUS,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


baseline_app = Typer(help="Save, list, show and compare baselines.", rich_markup_mode=None)
app.add_typer(baseline_app, name="baseline")
tools_app = Typer(help="Put programs on the nodes.", rich_markup_mode=None)
app.add_typer(tools_app, name="tools")


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"railcheck {version('railcheck')}")
        raise Exit


@app.callback()
def _railcheck(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def demo(
    fault: o.Faults = None,
    seed: o.Seed = None,
    tui: o.Tui = False,
    pace: o.Pace = None,
    as_json: o.Json = False,
    runs_dir: o.RunsDir = o.RUNS,
    baselines_dir: o.BaselinesDir = o.BASELINES,
) -> int:
    """Accept two simulated towers. Needs no file and no network."""
    from orchestrator.cli import run
    from orchestrator.spec.load import example

    if pace is None:
        pace = _DEMO_PACE if tui else 0
    request = Request(
        inventory=example("two-stations"),
        sim=True,
        faults=fault or (),
        seed=seed,
        pace=pace,
        runs_dir=runs_dir,
        baselines_dir=baselines_dir,
    )
    return run.run(request, run.Views(as_json=as_json, tui=tui))


@app.command()
def init(
    hosts: Annotated[
        list[str] | None, Argument(metavar="HOST", help="Names, user@name, or ranges such as gpu[01-16].")
    ] = None,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The inventory to write.")] = INVENTORY,
    platform: Annotated[
        str | None,
        Option(metavar="NAME", autocompletion=o.complete_platforms, help="Or a file. Left out, the GPUs decide it."),
    ] = None,
    ssh_config: o.SshConfig = None,
    ssh_transport: o.SshTransport = "asyncssh",
    namespace: Annotated[str | None, Option(metavar="NAME", help="Look through pods in this namespace.")] = None,
    image: Annotated[str | None, Option(metavar="NAME", help="The pods' image.")] = None,
    selector: Annotated[str | None, Option(metavar="LABELS", help="The Kubernetes nodes, in place of HOST.")] = None,
    context: Annotated[str | None, Option(metavar="NAME", help="kubectl's context.")] = None,
    pod: Annotated[Path | None, Option(metavar="FILE", help="What is to differ in the pods.")] = None,
    switch_os: Annotated[
        Literal["cumulus", "eos", "sonic"] | None,
        Option(help="Log in to the Ethernet switches, to draft their cables."),
    ] = None,
    switch_user: Annotated[str | None, Option(metavar="NAME", help="The user on the switches.")] = None,
    ibnetdiscover: Annotated[
        Path | None, Option(metavar="FILE", help="Draft from its saved output; no node is contacted.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace the inventory if it exists.")] = False,
    sim: Annotated[bool, Option("--sim", help="Look at simulated nodes; no node is contacted.")] = False,
    machine: o.Machine = None,
    fault: o.Faults = None,
    accept_new_host_keys: o.NewHostKeys = False,
    as_json: o.Json = False,
) -> int:
    """Look at the nodes, read-only, and write an inventory."""
    from orchestrator.cli import init
    from orchestrator.launch.drafting import switch_login_of
    from orchestrator.launch.errors import Refusal

    request = Request(sim=sim, machine=machine, faults=fault or (), accept_new_host_keys=accept_new_host_keys)
    pods = {"namespace": namespace, "image": image, "selector": selector, "context": context}
    pods["pod"] = str(pod.absolute()) if pod else None
    ssh = init.ssh_of(ssh_config, ssh_transport)
    login = switch_login_of(switch_os, switch_user, ssh)
    if not ibnetdiscover:
        return init.init(hosts or (), output, platform, ssh, login, pods, force, request, as_json)
    if sim or machine or fault or login or any(pods.values()):
        raise Refusal(
            "bad-usage", "--ibnetdiscover contacts nothing, so --sim, --switch-os and pods do not go with it."
        )
    return init.init_from_dump(ibnetdiscover, hosts or (), output, platform, ssh, force, as_json)


@app.command(epilog=_PASSWORDS)
def capture(
    host: Annotated[str, Argument(metavar="HOST", help="A name, or user@name.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="The machine file. Left out, it is printed.")
    ] = None,
    ssh_config: o.SshConfig = None,
    ssh_transport: o.SshTransport = "asyncssh",
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
    accept_new_host_keys: o.NewHostKeys = False,
    as_json: o.Json = False,
) -> int:
    """Read a node, read-only, into a machine file for the simulator."""
    from orchestrator.cli import init

    return init.capture_one(host, output, init.ssh_of(ssh_config, ssh_transport), force, accept_new_host_keys, as_json)


@app.command()
def plan(
    playbook: o.Playbook = None,
    inventory: o.Inventory = None,
    steps: o.Steps = None,
    nodes: o.Nodes = None,
    persist: o.Persist = False,
    as_json: o.Json = False,
) -> int:
    """Show the steps, limits, changes and a time estimate. Contacts nothing."""
    from orchestrator.cli import run

    return run.plan(Request(inventory=inventory, playbook=playbook, steps=steps, nodes=nodes, persist=persist), as_json)


@app.command(epilog=f"{_PASSWORDS}\n\n{_EXIT_STATUS}")
def run(
    playbook: o.Playbook = None,
    inventory: o.Inventory = None,
    apply: Annotated[
        bool, Option("--apply", help="Set up the ports; links may drop. Without it, nothing is altered.")
    ] = False,
    persist: o.Persist = False,
    allow_drills: Annotated[
        bool, Option("--allow-drills", help="Let drill steps take a link down. Without it, they are skipped.")
    ] = False,
    confirm: Annotated[
        list[int] | None, Option(metavar="STEP", help="Say that you have checked this manual step. Repeat for each.")
    ] = None,
    operator: Annotated[str | None, Option(metavar="NAME", help="Who confirms; your login name by default.")] = None,
    steps: o.Steps = None,
    nodes: o.Nodes = None,
    resume: Annotated[
        str | None,
        Option(metavar="RUN", autocompletion=o.complete_runs, help="Keep what that run measured and still holds."),
    ] = None,
    replay: Annotated[
        str | None,
        Option(metavar="RUN", autocompletion=o.complete_runs, help="Judge a run's raw output again; id or path."),
    ] = None,
    sim: Annotated[bool, Option("--sim", help="Run on a simulated fabric; no node is contacted.")] = False,
    machine: o.Machine = None,
    fault: o.Faults = None,
    seed: o.Seed = None,
    pace: o.Pace = None,
    baseline: Annotated[
        str | None, Option(metavar="latest|N|none", help="Also compare with this baseline. `nightly` takes the latest.")
    ] = None,
    accept_new_host_keys: o.NewHostKeys = False,
    as_json: o.Json = False,
    summary: o.Summary = False,
    events: Annotated[bool, Option("--events", help="Print one JSON object per line as things happen.")] = False,
    tui: o.Tui = False,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write the results as JUnit XML.")] = None,
    prom: Annotated[Path | None, Option(metavar="FILE", help="Also write a Prometheus textfile.")] = None,
    notify: Annotated[
        bool | None,
        Option("--notify/--no-notify", help="Use the inventory's `notify`. Real, whole, unattended runs do anyway."),
    ] = None,
    runs_dir: o.RunsDir = o.RUNS,
    baselines_dir: o.BaselinesDir = o.BASELINES,
) -> int:
    """Take the fabric through a playbook, and give a verdict."""
    from orchestrator.cli import run

    request = Request(
        inventory=inventory,
        resume=resume,
        replay=replay,
        playbook=playbook,
        steps=steps,
        nodes=nodes,
        apply=apply,
        persist=persist,
        allow_drills=allow_drills,
        confirm=confirm or (),
        operator=operator,
        sim=sim,
        machine=machine,
        faults=fault or (),
        seed=seed,
        pace=pace or 0,
        accept_new_host_keys=accept_new_host_keys,
        runs_dir=runs_dir,
        baseline=baseline,
        notify=notify,
        baselines_dir=baselines_dir,
    )
    views = run.Views(as_json=as_json, summary=summary, events=events, tui=tui, junit=junit, prom=prom)
    return run.run(request, views)


@app.command()
def cables(
    inventory: o.Inventory = None,
    as_csv: Annotated[bool, Option("--csv", help="Print the cable schedule as CSV.")] = False,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write the CSV here.")] = None,
    watch: Annotated[bool, Option("--watch", help="Follow each port's link, speed and far end. Read-only.")] = False,
    until_right: Annotated[bool, Option("--until-right", help="End the watch once every port is right.")] = False,
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="End the watch after this long.")] = None,
    sim: Annotated[bool, Option("--sim", help="Watch a simulated fabric; no node is contacted.")] = False,
    machine: o.Machine = None,
    fault: o.Faults = None,
    accept_new_host_keys: o.NewHostKeys = False,
    as_json: o.Json = False,
) -> int:
    """Show where each cable goes, or watch as you plug them in."""
    from orchestrator.cli.cables import cables

    request = Request(
        inventory=inventory, sim=sim, machine=machine, faults=fault or (), accept_new_host_keys=accept_new_host_keys
    )
    return cables(
        request, watch=watch, until_right=until_right, timeout_s=timeout, as_json=as_json, as_csv=as_csv, to=output
    )


@app.command()
def revert(
    name: Annotated[
        str | None, Argument(metavar="RUN", autocompletion=o.complete_runs, help="A run id, or `latest`.")
    ] = None,
    every: Annotated[bool, Option("--all", help="Undo every run in the runs directory, newest first.")] = False,
    accept_new_host_keys: o.NewHostKeys = False,
    as_json: o.Json = False,
    runs_dir: o.RunsDir = o.RUNS,
) -> int:
    """Undo what a run or `tools copy` changed. `latest` is the latest with changes still in place."""
    from orchestrator.cli import revert

    return revert.revert(runs_dir, name, every, accept_new_host_keys, as_json)


@app.command()
def mcp(
    inventory: o.Inventory = None,
    playbook: Annotated[list[Path] | None, Option(metavar="FILE", help="Also offer this playbook. Repeatable.")] = None,
    allow_apply: Annotated[bool, Option("--allow-apply", help="Let the client set up the ports.")] = False,
    allow_drills: Annotated[bool, Option("--allow-drills", help="Let the client have drills take links down.")] = False,
    sim: Annotated[bool, Option("--sim", help="Simulate every run; no node is contacted.")] = False,
    machine: o.Machine = None,
    accept_new_host_keys: o.NewHostKeys = False,
    runs_dir: o.RunsDir = o.RUNS,
    baselines_dir: o.BaselinesDir = o.BASELINES,
) -> int:
    """Offer one fabric to an agent. It speaks MCP on standard input and output."""
    from orchestrator.cli import serve

    fixed = Request(
        inventory=inventory or INVENTORY,
        sim=sim,
        machine=machine,
        accept_new_host_keys=accept_new_host_keys,
        runs_dir=runs_dir,
        baselines_dir=baselines_dir,
    )
    return serve.serve_mcp(fixed, playbook or (), allow_apply, allow_drills)


@app.command()
def runs(as_json: o.Json = False, runs_dir: o.RunsDir = o.RUNS) -> int:
    """List the runs, oldest first."""
    from orchestrator.cli import runs

    return runs.runs(runs_dir, as_json)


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
    from orchestrator.cli import runs

    if summary:
        return runs.summary(runs_dir, name, item)
    return runs.show(runs_dir, name, item, as_json)


@app.command()
def report(
    name: o.RunName,
    kind: Annotated[
        Literal["html", "md", "csv", "junit"] | None,
        Option("--format", help="Left out, it follows a FILE that ends in .md, .csv or .xml, and is otherwise html."),
    ] = None,
    part: Annotated[
        str | None, Option("--part", metavar="PART", help="Only this part, for its vendor. FILE is then a .zip.")
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Left out, it is printed.")] = None,
    as_json: o.Json = False,
    runs_dir: o.RunsDir = o.RUNS,
) -> int:
    """Write a run as HTML, Markdown, CSV or JUnit, or zip one part."""
    from orchestrator.cli import report

    if part is not None:
        return report.for_vendor(runs_dir, name, part, kind, output, as_json)
    return report.report(runs_dir, name, kind, output, as_json)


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
    from orchestrator.cli import report

    return report.matrix(runs_dir, name, output, force, as_found, as_json)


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
    from orchestrator.cli import baselines

    return baselines.history(runs_dir, part, fabric, sim, csv, as_json)


@app.command()
def prune(
    older_than: Annotated[int, Option(min=0, max=36500, metavar="DAYS", help="Remove runs older than this.")],
    keep: Annotated[int, Option(min=0, metavar="N", help="But keep this many of the latest.")] = 10,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list them.")] = False,
    as_json: o.Json = False,
    runs_dir: o.RunsDir = o.RUNS,
) -> int:
    """Remove old runs. Baselines are never removed, nor is a run with changes still in place."""
    from orchestrator.cli import runs

    return runs.prune(runs_dir, older_than, keep, dry_run, as_json)


@app.command()
def notify(
    inventory: o.Inventory = None,
    test: Annotated[bool, Option("--test", help="Send a test message instead.")] = False,
    as_json: o.Json = False,
    runs_dir: o.RunsDir = o.RUNS,
) -> int:
    """Tell of a killed run, or retry a failed message."""
    from orchestrator.cli import notify

    return notify.notify(inventory, runs_dir, test, as_json)


@app.command()
def serve(
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 9874,
    metrics_only: Annotated[bool, Option("--metrics-only", help="No status page, and no reports.")] = False,
    runs_dir: o.RunsDir = o.RUNS,
) -> int:
    """Serve a status page, reports and Prometheus metrics."""
    from orchestrator.cli import serve

    return serve.serve_runs(runs_dir, host, port, metrics_only)


@app.command()
def example(
    name: Annotated[
        str | None,
        Argument(metavar="NAME", autocompletion=o.complete_examples, help="Left out, they are listed."),
    ] = None,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to put it.")] = Path(),
    force: Annotated[bool, Option("--force", help="Replace files that exist.")] = False,
    as_json: o.Json = False,
) -> int:
    """List the example inventories, or copy one."""
    from orchestrator.cli import reference

    return reference.list_examples(as_json) if name is None else reference.copy_example(name, output, force, as_json)


@app.command()
def faults(as_json: o.Json = False) -> int:
    """List the faults that the simulator can plant."""
    from orchestrator.cli import reference

    return reference.list_faults(as_json)


@app.command()
def machines(as_json: o.Json = False) -> int:
    """List the simulated machines, each with its sources."""
    from orchestrator.cli import reference

    return reference.list_machines(as_json)


@app.command()
def parse(
    tool: Annotated[
        str,
        Argument(
            metavar="TOOL",
            autocompletion=o.complete_tools,
            help="perftest-bw, perftest-lat, nccl-tests, nvbandwidth, ping, ethtool, ...",
        ),
    ],
    file: Annotated[str, Argument(metavar="FILE", help="The saved log; - is standard input.")],
    platform: Annotated[
        str | None,
        Option(
            metavar="NAME",
            autocompletion=o.complete_platforms,
            help="Also judge it against this platform's limits.",
        ),
    ] = None,
    inventory: Annotated[
        Path | None, Option("--inventory", "-i", metavar="FILE", help="Also judge it against this inventory's limits.")
    ] = None,
    collective: Annotated[
        str | None, Option(metavar="NAME", help="Which one an nccl-tests log is of, if it does not say.")
    ] = None,
    as_json: o.Json = False,
) -> int:
    """Read a tool's saved log. Exits 3 for a failed or cut-off one, and 2 for another tool's."""
    from orchestrator.cli import parse

    return parse.parse(tool, file, platform, inventory, collective, as_json)


@app.command()
def schema(
    name: Annotated[
        str | None, Argument(metavar="NAME", help="Such as inventory or record. Left out, they are listed.")
    ] = None,
    as_json: o.Json = False,
) -> int:
    """Print the JSON Schema of a file or of a command's output."""
    from orchestrator.cli import reference

    return reference.schema(name, as_json)


_Inventory = Annotated[
    Path | None, Option("--inventory", "-i", metavar="FILE", help="Which fabric, where several are stored.")
]


@tools_app.command("copy")
def copy_tools(
    directory: Annotated[Path, Argument(metavar="DIR", help="Programs and their libraries, or a bin and a lib.")],
    inventory: o.Inventory = None,
    accept_new_host_keys: o.NewHostKeys = False,
    as_json: o.Json = False,
    runs_dir: o.RunsDir = o.RUNS,
) -> int:
    """Put programs that you have in ~/.railcheck on every node, where runs find them. `revert` removes them."""
    from orchestrator.cli import tools

    request = Request(inventory=inventory, accept_new_host_keys=accept_new_host_keys, runs_dir=runs_dir)
    return tools.copy(directory, request, as_json)


@baseline_app.command()
def save(
    names: Annotated[
        list[str],
        Argument(metavar="RUN", autocompletion=o.complete_runs, help="Run ids, or `latest`. Several give the spread."),
    ],
    why: Annotated[str, Option(metavar="TEXT", help="Why later runs should be compared with this state.")] = "",
    by: Annotated[str | None, Option(metavar="NAME", help="Who saves it. Left out, your login name.")] = None,
    force: Annotated[bool, Option("--force", help="Take failed, incomplete or narrowed runs, and mark it.")] = False,
    as_json: o.Json = False,
    runs_dir: o.RunsDir = o.RUNS,
    baselines_dir: o.BaselinesDir = o.BASELINES,
) -> int:
    """Make the fabric's next baseline from one run or several."""
    from orchestrator.cli import baselines

    return baselines.save(baselines_dir, runs_dir, names, why, by, force, as_json)


@baseline_app.command("list")
def list_baselines(as_json: o.Json = False, baselines_dir: o.BaselinesDir = o.BASELINES) -> int:
    """List the baselines of every fabric."""
    from orchestrator.cli import baselines

    return baselines.list_baselines(baselines_dir, as_json)


@baseline_app.command("show")
def show_baseline(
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


@baseline_app.command()
def diff(
    old: Annotated[
        str, Argument(metavar="A", autocompletion=o.complete_runs, help="A version, `latest`, or a run id.")
    ],
    new: Annotated[str, Argument(metavar="B", autocompletion=o.complete_runs, help="The same, for the later one.")],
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
