"""The problem of a path that carries nothing, which several checks can run into."""

from orchestrator.checks.base import Path, parts_of
from orchestrator.record.results import Problem, Suspect
from orchestrator.spec.fabric import Fabric


def no_path(fabric: Fabric, path: Path, what: str) -> Problem:
    """`what` starts the sentence, as in "No ping gets"."""
    ends = parts_of(path)
    return Problem(
        status="fail",
        cause="no-path",
        parts=ends,
        summary=f"{what} from {path.source} to {path.target}.",
        next="Run the link, cabling and jumbo-ping checks; where they cannot tell, trace the cable by hand.",
        suspects=(
            Suspect(cause="rails-crossed", parts=ends, test="the cabling check, or the labels on the cable"),
            Suspect(cause="link-down", parts=ends, test="the link check"),
            Suspect(cause="firewall-blocks-control", parts=ends, test="`sudo nft list ruleset` on both nodes"),
            *(() if fabric.direct else (Suspect(cause="mtu-switch-blackhole", parts=ends, test="jumbo-ping"),)),
        ),
        undecided=True,
    )
