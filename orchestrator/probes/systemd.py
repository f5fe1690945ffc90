"""systemd, which starts things at boot."""

from orchestrator.probes import host
from orchestrator.probes.answers import last_lines
from orchestrator.probes.nodes import Session, cached

# What sd_booted(3) looks for. A container may have systemctl, and no systemd.
_BOOTED = "/run/systemd/system"
_VERIFY = """scratch=$(mktemp -d) || exit; trap 'rm -rf "$scratch"' EXIT; trap 'exit 1' HUP TERM
printf %s "$2" >"$scratch/$1" && systemd-analyze verify "$scratch/$1"
"""


@cached
async def booted(session: Session, node: str) -> bool:
    return _BOOTED in await host.resolve_whole(session, node, _BOOTED)


async def complaint(session: Session, node: str, unit: str, text: str) -> str | None:
    """What systemd would have against a unit file with this text."""
    answer = await session.run(node, "sh", "-c", _VERIFY, "railcheck-verify", unit, text, sudo=True)
    # It exits 0 over a line that it ignores, and also speaks of the node's other units.
    own = [line for line in answer.ran("systemd-analyze").combined.splitlines() if unit in line]
    return last_lines("\n".join(own)) if own else None if answer.output.ok else answer.error_text


async def needs_reload(session: Session, node: str, unit: str) -> bool:
    """Whether systemd holds a version of the unit that is no longer on disk."""
    answer = await session.run(node, "systemctl", "show", "--property=NeedDaemonReload", unit)
    return answer.text().strip() != "NeedDaemonReload=no"
