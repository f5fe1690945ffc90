"""A node's answer to one request, and the ways in which it can fail to be one."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, TypeVar

from orchestrator.record import causes
from orchestrator.record.causes import Cause
from orchestrator.record.results import Problem, fault
from orchestrator.transport.requests import Command, Output, RemoteGrep, Request
from parsers.text import NotThisTool

GET_NCCL_TESTS = (
    "NVIDIA's PyTorch image has nccl-tests and Open MPI ready-built: run `docker pull nvcr.io/nvidia/pytorch:26.01-py3`"
    " on each node, and name it as `tools: {image: ...}` in the inventory"
    " (https://docs.nvidia.com/deeplearning/frameworks/pytorch-release-notes/)."
)
GET_CUDA_PERFTEST = (
    "A distribution's perftest has no CUDA. NVIDIA's 10_install_perftest_gdr.sh installs one that has"
    " (https://github.com/NVIDIA/dgx-spark-playbooks, in the playbook connect-two-stations)."
    " `railcheck tools copy DIR` puts one node's on the others."
)
_DCGM = "https://docs.nvidia.com/datacenter/dcgm/latest/installation.html"
_GET_NVBANDWIDTH = (
    f"Install DCGM 4, which includes it ({_DCGM}), or the nvbandwidth package where your distribution has one."
)

RUN_BY_HAND = "Read its output in the evidence, and run the same command by hand."
PACKAGES = {
    "ip": "iproute2",
    "ethtool": "ethtool",
    "mlxlink": "mft or mstflint",
    "lldpctl": "lldpd",
    **dict.fromkeys(("smpquery", "iblinkinfo", "ibqueryerrors", "sminfo"), "infiniband-diags"),
    "ping": "iputils-ping",
    "ibv_devinfo": "ibverbs-utils",
    "ib_write_bw": "perftest",
    "ib_write_lat": "perftest",
    "mlnx_qos": "mlnx-tools",
    "cma_roce_tos": "mlnx-tools",
    "netplan": "netplan.io",
    "systemd-analyze": "systemd",
    "taskset": "util-linux",
    "lspci": "pciutils",
    "nvidia-smi": "NVIDIA driver",
    "rdma_topo": "rdma-core (DOCA-OFED)",
}


def install_hint(tool: str) -> str:
    if tool == "nvbandwidth":
        way = _GET_NVBANDWIDTH
    elif tool == "dcgmi":
        way = f"Install DCGM 4 ({_DCGM}) and start nvidia-dcgm, or do without it by `decline: [dcgm]`."
    elif tool.removesuffix("_mpi").endswith("_perf"):
        way = GET_NCCL_TESTS
    elif tool == "mpirun":
        way = f"Install the Open MPI that nccl-tests was built with, such as the openmpi-bin package. {GET_NCCL_TESTS}"
    else:
        way = f"Install the {PACKAGES.get(tool, tool)} package."
    return f"{way} If the node has it elsewhere, give its directory under `tools: {{search: [...]}}`."


T = TypeVar("T")


class Obstacle(Exception):
    """Something that ends a measurement before it has a value. It becomes the result."""

    def __init__(self, problem: Problem, evidence: Sequence[int] = ()) -> None:
        super().__init__(problem.summary)
        self.problem = problem
        self.evidence = evidence
        """The requests that got no answer, which no `Answer` can cite."""


async def attempt(work: Awaitable[T]) -> T | Obstacle:
    """The work's value or its obstacle, so that one part's trouble does not end the work on the others."""
    try:
        return await work
    except Obstacle as obstacle:
        return obstacle


def tool_missing(node: str, tool: str) -> Problem:
    return fault(causes.TOOL_MISSING, (node,), f"{node} has no {tool}.", install_hint(tool), "error")


def last_lines(text: str) -> str:
    """The end of a tool's error message, short enough for a summary."""
    return " ".join(line.strip() for line in text.strip().splitlines()[-2:])[:200].rstrip(".")


@dataclass(slots=True)
class Answer:
    node: str
    request: Request
    output: Output
    evidence: int
    _parsed: dict[object, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def tool(self) -> str:
        if isinstance(self.request, Command):
            named = next(iter(self.request.commands.values())) if isinstance(self.request, RemoteGrep) else self.request
            return PurePosixPath(named.argv[0]).name
        return "file access"

    @property
    def combined(self) -> str:
        return f"{self.output.stdout}\n{self.output.stderr}" if self.output.stderr else self.output.stdout

    @property
    def error_text(self) -> str:
        return last_lines(self.combined) or f"exit status {self.output.exit_status}"

    def ran(self, tool: str | None = None) -> "Answer":
        """This answer, provided that the program ran to its own end, whatever its exit status."""
        if self.output.ok and self.output.ending == "exited":
            return self
        tool = tool or self.tool
        # A wrapper such as taskset or env reports a missing program by exit status alone.
        if self.output.ending == "missing" or self.output.exit_status == 127:
            raise Obstacle(tool_missing(self.node, tool))
        if self.output.ending == "no-root":
            raise self._obstacle(
                causes.NO_SUDO,
                f"sudo was refused on {self.node}: {last_lines(self.output.stderr).removeprefix('sudo: ')}.",
                "Give this user sudo there, and set RAILCHECK_SUDO_PASSWORD if it asks for a password.",
            )
        if self.output.ending == "stopped":
            raise self.unreadable("it was stopped, having lost its heartbeat or its partner", tool)
        if self.output.ending == "deadline":
            raise self.hang(tool)
        if self.output.truncated:
            raise self.unreadable("it printed more than railcheck keeps", tool)
        return self

    def text(self) -> str:
        """Standard output, provided that the request succeeded."""
        if not self.ran().output.ok:
            raise self.unreadable(self.error_text)
        return self.output.stdout

    def parsed(self, parse: Callable[[str], T], text: str | None = None, tool: str | None = None) -> T:
        """Parse `text`, by default the standard output of a request that succeeded.

        Those who share an answer share its value too, and must not change it.
        """
        value: T | None = self._parsed.get(key := (parse, text))
        if value is None:
            try:
                value = self._parsed[key] = parse(self.text() if text is None else text)
            except NotThisTool as error:
                raise self.unreadable(last_lines(self.output.stderr) or str(error), tool) from error
        return value

    def hang(self, tool: str) -> Obstacle:
        return self._obstacle(
            causes.TOOL_HANGS,
            f"{tool} did not finish on {self.node} and was stopped.",
            "Run the command in the evidence by hand, and read `dmesg` on that node.",
        )

    def unreadable(self, why: str, tool: str | None = None) -> Obstacle:
        return self._obstacle(
            causes.TOOL_FAILED,
            f"{tool or self.tool} gave no usable answer on {self.node}: {why.rstrip('.')}.",
            RUN_BY_HAND,
        )

    def _obstacle(self, cause: Cause, summary: str, remedy: str) -> Obstacle:
        return Obstacle(fault(cause, (self.node,), summary, remedy, "error"))
