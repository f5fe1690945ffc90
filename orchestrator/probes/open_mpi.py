"""The Open MPI that the nodes have, and the options that make it launch a job in the same way everywhere."""

import asyncio
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network

from orchestrator.probes import host
from orchestrator.probes.answers import Answer, Obstacle, tool_missing
from orchestrator.probes.nodes import Session
from orchestrator.record.results import Problem
from orchestrator.transport.requests import Command

_FIRST_BOX = re.compile(r"^-{60,}\n(.{1,400}?)(?:\n\n|\n-{60})", re.MULTILINE | re.DOTALL)
# Sites often set btl_tcp_if_exclude, in a file or a profile, and it is refused beside btl_tcp_if_include.
WITHOUT_SITE_SETTINGS = ("env", "-u", "OMPI_MCA_btl_tcp_if_exclude", "OMPI_MCA_mca_base_param_files=none")


def library_settings(network: IPv4Network | str) -> dict[str, str]:
    """MPI only introduces the ranks to each other. Left to choose, it picks docker0 and hangs."""
    return {"pml": "ob1", "btl": "tcp,self", "btl_tcp_if_include": str(network), "coll": "^hcoll,ucc"}


@dataclass(frozen=True)
class OpenMpi:
    path: str
    series: tuple[int, int]
    """Major and minor version. Daemons of different series do not understand each other."""

    def options(self, agent: str, subnet: IPv4Network | str, *, as_root: bool) -> list[str]:
        """`agent` takes the place of ssh. `subnet` may also be interface names, with commas between."""
        # From version 5 on, PRRTE starts the daemons, and has its own flag and names.
        flag, shell = ("--mca", "plm_rsh") if self.series[0] < 5 else ("--prtemca", "plm_ssh")
        launcher = {
            f"{shell}_agent": agent,
            f"{shell}_no_tree_spawn": "1",
            # The daemon's command is then written for sh, and not for the user's login shell.
            f"{shell}_assume_same_shell": "0",
            "oob_tcp_if_include": str(subnet),
            # With the usual pauses between signals, a stopped daemon is killed before it has tidied up.
            "odls_base_sigkill_timeout": "0",
        }
        return [
            *(("--allow-run-as-root",) if as_root else ()),
            *("--bind-to", "none", "--leave-session-attached"),
            *(word for setting in launcher.items() for word in (flag, *setting)),
            *(word for setting in library_settings(subnet).items() for word in ("--mca", *setting)),
        ]


async def installed(session: Session, node: str) -> OpenMpi:
    async def learn() -> OpenMpi:
        version = Command(("mpirun", "--version"), env=session.fabric.tools.env)
        found, answer = await asyncio.gather(host.locate(session, node, "mpirun"), session.ask(node, version))
        if "mpirun" not in found:
            raise Obstacle(tool_missing(node, "mpirun"))
        if series := re.search(r"\((?:Open MPI|OpenRTE)\) (\d{1,2})\.(\d{1,2})", answer.text()):
            return OpenMpi(found["mpirun"], (int(series[1]), int(series[2])))
        raise Obstacle(
            Problem(
                status="error",
                cause="tool-missing",
                parts=(node,),
                summary=f"{found['mpirun']} on {node} is not Open MPI's.",
                next="Install Open MPI, or give its mpirun under `tools: {paths: ...}` in the inventory.",
            )
        )

    return await session.once(node, "mpirun", learn)


def minority(versions: dict[str, str]) -> list[str]:
    """The nodes that differ from the most, or all of them where two versions are equally common."""
    (usual, most), *others = Counter(versions.values()).most_common(2)
    return [node for node, version in versions.items() if others and (version != usual or others[0][1] == most)]


async def common(session: Session, nodes: Sequence[str]) -> OpenMpi:
    """The first node's Open MPI, provided that the others have the same."""
    found = await asyncio.gather(*(installed(session, node) for node in nodes))
    versions = {node: "{}.{}".format(*mpi.series) for node, mpi in zip(nodes, found, strict=True)}
    if odd := minority(versions):
        shown = ", ".join(f"{node} has {versions[node]}" for node in odd[:4])
        raise Obstacle(
            Problem(
                status="fail",
                cause="version-skew",
                parts=tuple(odd),
                summary=f"The nodes have different versions of Open MPI: {shown}.",
                next="Install the same Open MPI on every node, and build nccl-tests with it.",
            )
        )
    if found[0].series[0] >= 5:
        await _distinct_hostnames(session, nodes)
    return found[0]


async def _distinct_hostnames(session: Session, nodes: Sequence[str]) -> None:
    names = [identity.hostname for identity in await asyncio.gather(*(host.identity(session, n) for n in nodes))]
    counts = Counter(names)
    if namesakes := tuple(node for node, name in zip(nodes, names, strict=True) if counts[name] > 1):
        raise Obstacle(
            Problem(
                status="error",
                cause="tool-failed",
                parts=namesakes,
                summary=f"{', '.join(namesakes[:4])} share a hostname, so Open MPI 5 would take them for one node.",
                next="Give each its own name with `sudo hostnamectl set-hostname NAME`.",
            )
        )


def complaint(answer: Answer) -> str:
    """Open MPI gives its reason in its first box of dashes, and the consequences after it."""
    box = _FIRST_BOX.search(answer.everything)
    return " ".join(box[1].split())[:200].rstrip(".") if box else answer.complaint
