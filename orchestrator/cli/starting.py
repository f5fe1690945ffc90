"""`init`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from orchestrator.checks.catalog import CATALOG
from orchestrator.cli import connecting, output
from orchestrator.engine.draft import draft
from orchestrator.engine.recognising import matching_platform
from orchestrator.engine.survey import SeenNode, survey
from orchestrator.launch import transports
from orchestrator.launch.errors import EXIT, Refusal
from orchestrator.launch.request import INVENTORY
from orchestrator.probes.answers import Obstacle
from orchestrator.spec.fabric import Ssh
from orchestrator.spec.load import bare_fabric, load_platform, shipped_platforms
from orchestrator.spec.shipped import is_path
from orchestrator.store import files
from orchestrator.views import ranges, terminal
from orchestrator.views.documents import Drafted

_FALLBACK = "generic"
_PROBLEMS_SHOWN = 8


def init(
    hosts: Sequence[str],
    path: Path,
    platform_name: str | None,
    ssh_config: Path | None,
    force: bool,
    accept_new_host_keys: bool,
    as_json: bool,
) -> int:
    output.require_writable(path)
    output.require_new(path, force)
    if ssh_config and not ssh_config.is_file():
        raise Refusal("bad-usage", f"There is no ssh config at {ssh_config}.")
    platform = load_platform(platform_name, CATALOG) if platform_name else None
    fabric = bare_fabric(hosts, Ssh(config=ssh_config))
    transport = transports.over_ssh(fabric, accept_new_host_keys, connecting.prompter())
    seen = _all_seen(connecting.finish(survey(fabric, transport), virtual_time=False))
    shipped = (load_platform(name, CATALOG) for name in shipped_platforms())
    platform = platform or matching_platform(list(shipped), seen) or load_platform(_FALLBACK, CATALOG)
    named = str(Path(platform_name).absolute()) if platform_name and is_path(platform_name) else platform.platform
    text = draft(seen, named, platform, {"config": str(ssh_config.absolute())} if ssh_config else {})
    files.replace(path, text)
    chosen = "" if path == INVENTORY else f" -i {shlex.quote(str(path))}"
    advice = f"Wrote {path}. Next: `railcheck plan{chosen}`, then `railcheck run --apply{chosen}`."
    document = Drafted(path=path, platform=platform.platform, inventory=text, next=f"railcheck plan{chosen}")
    output.answer(document, map(terminal.text, [*text.splitlines(), "", advice]), as_json=as_json)
    return 0


def _all_seen(found: Sequence[SeenNode | Obstacle]) -> list[SeenNode]:
    """An inventory that left a node out would accept the fabric without it."""
    if problems := [node.problem for node in found if isinstance(node, Obstacle)]:
        lines = [f"{problem.summary} {problem.next}" for problem in problems[:_PROBLEMS_SHOWN]]
        if others := [part for problem in problems[_PROBLEMS_SHOWN:] for part in problem.parts]:
            lines.append(f"Nor could these be seen: {ranges.brief(others)}.")
        lines.append("Nothing was written.")
        raise Refusal(problems[0].cause, "\n".join(lines), EXIT["incomplete"])
    seen = [node for node in found if not isinstance(node, Obstacle)]
    if not any(node.ports or node.gpus for node in seen):
        message = "These nodes show no RDMA port and no GPU. Check that the drivers are loaded."
        raise Refusal("nothing-to-test", message, EXIT["incomplete"])
    return seen
