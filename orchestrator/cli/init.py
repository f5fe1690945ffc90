"""`init` and `capture`: files drafted from what the nodes report."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.cli import interactive, output
from orchestrator.engine.capture import anonymous_text, capture
from orchestrator.engine.stalls import Stalls
from orchestrator.engine.survey import find_rails
from orchestrator.launch import drafting, transports
from orchestrator.launch.errors import EXIT, Refusal
from orchestrator.launch.request import INVENTORY, Request
from orchestrator.probes import host
from orchestrator.probes.answers import Obstacle
from orchestrator.probes.nodes import Nodes
from orchestrator.sim.built import usual_machine
from orchestrator.spec.fabric import Ssh, SshLibrary, SwitchLogin
from orchestrator.store import files
from orchestrator.views import terminal
from orchestrator.views.documents import Captured, Drafted


def init(
    hosts: Sequence[str],
    path: Path,
    platform_name: str | None,
    ssh: Ssh,
    switch_login: SwitchLogin | None,
    pod_options: Mapping[str, str | None],
    force: bool,
    request: Request,
    as_json: bool,
) -> int:
    output.require_writable(path)
    output.require_new(path, force)
    drafted = drafting.from_nodes(hosts, platform_name, ssh, switch_login, pod_options, request, interactive.frontend())
    how = ["--sim"] if request.sim else [] if any(pod_options.values()) else ["--apply"]
    return _write(path, drafted, [*how, *(["--machine", request.machine] if request.machine else [])], as_json)


def init_from_dump(
    dump: Path, hosts: Sequence[str], path: Path, platform_name: str | None, ssh: Ssh, force: bool, as_json: bool
) -> int:
    output.require_writable(path)
    output.require_new(path, force)
    return _write(path, drafting.from_dump(dump, hosts, platform_name, ssh), [], as_json)


def _write(path: Path, drafted: drafting.Draft, run_options: Sequence[str], as_json: bool) -> int:
    files.replace(path, drafted.text)
    chosen = "" if path == INVENTORY else f" -i {shlex.quote(str(path))}"
    run = shlex.join(["railcheck", "run", *run_options])
    advice = f"Wrote {path}. Next: `railcheck plan{chosen}`, then `{run}{chosen}`."
    document = Drafted(path=path, platform=drafted.platform, inventory=drafted.text, next=f"railcheck plan{chosen}")
    output.answer(document, map(terminal.text, [*drafted.text.splitlines(), "", advice]), as_json=as_json)
    return 0


def ssh_of(config: Path | None, transport: SshLibrary) -> Ssh:
    if config and not config.is_file():
        raise Refusal("bad-usage", f"There is no ssh config at {config}.")
    return Ssh(config=config and config.absolute(), transport=transport)


def capture_one(name: str, path: Path | None, ssh: Ssh, force: bool, accept_new_host_keys: bool, as_json: bool) -> int:
    if path:
        output.require_writable(path)
        output.require_new(path, force)
    fabric = drafting.named_hosts([name], ssh)
    if len(fabric.nodes) > 1:
        raise Refusal("bad-usage", f"capture reads one node, and {name} names {len(fabric.nodes)}.")
    nodes = Nodes(
        fabric, Stalls(transports.over_ssh(fabric, accept_new_host_keys, interactive.prompter())), lambda _: None
    )

    async def read() -> str:
        try:
            (seen,) = await drafting.survey_all(nodes)
            design, (rails,), _ = find_rails(platform := drafting.platform_of([seen]), [seen])
            machine = await capture(nodes.session(), seen, design, rails, usual_machine(platform))
            identity = await host.identity(nodes.session(), seen.node.name)
            return anonymous_text(machine, [seen.node.name, identity.hostname])
        except Obstacle as obstacle:
            problem = obstacle.problem
            raise Refusal(problem.cause, f"{problem.summary} {problem.next}", EXIT["incomplete"]) from None
        finally:
            await nodes.close()

    text = interactive.run_interruptibly(read(), virtual_time=False)
    if path:
        files.replace(path, text)
    if path or as_json:
        chosen = shlex.quote(str(path if path and path.suffix in (".yaml", ".yml") else f"./{path}"))
        advice = f"Wrote {path}. Simulate such nodes with `railcheck run --sim --machine {chosen}`."
        output.answer(Captured(path=path, machine=text), [terminal.text(advice)], as_json=as_json)
    else:
        output.as_file(text)
    return 0
