"""The processes of a job, and how they log and fail."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NoReturn

from orchestrator.sim.hosts import Gpu, Host
from orchestrator.sim.process import Process

CUDA_FAILED, NCCL_FAILED = 2, 3
SYSTEM_ERROR = "unhandled system error (run with NCCL_DEBUG=INFO for details)"
REMOTE_ERROR = "remote process exited or there was a network error"
INVALID_USAGE = "invalid usage (run with NCCL_DEBUG=WARN for details)"


@dataclass(eq=False)
class Rank:
    """One GPU of a job. `console` is the process whose output the control host sees."""

    console: Process
    host: Host
    env: Mapping[str, str]
    pid: int
    ordinal: int
    gpu: Gpu
    number: int = 0

    @property
    def hostname(self) -> str:
        return self.host.name.partition(".")[0]

    @property
    def version(self) -> int:
        major, minor, patch = self.host.software.nccl_version
        return major * 10000 + minor * 100 + patch

    @property
    def verbose(self) -> bool:
        return self.env.get("NCCL_DEBUG", "").upper() in ("INFO", "TRACE")

    def _log(self, text: str) -> None:
        line = f"{self.hostname}:{self.pid}:{self.pid} [{self.ordinal}] {text}"
        file = self.env.get("NCCL_DEBUG_FILE", "/dev/stdout")
        if file == "/dev/stdout":
            self.console.say(line)
        elif file == "/dev/stderr":
            self.console.warn(line)

    def info(self, text: str) -> None:
        if self.verbose:
            self._log(f"NCCL INFO {text}")

    def _end(self, what: str, status: int) -> NoReturn:
        trace = f" .. {self.hostname} pid {self.pid}: Test failure common.cu:1100"
        self.console.quit(f"{self.hostname}: Test {what}", trace, status=status)

    def fail(self, place: str, warning: str, error: str) -> NoReturn:
        if self.verbose or self.env.get("NCCL_DEBUG", "").upper() == "WARN":
            self._log(f"{place} NCCL WARN {warning}")
        self._end(f"NCCL failure common.cu:401 '{error} / '", NCCL_FAILED)

    def fail_in_cuda(self, error: str) -> NoReturn:
        self._end(f"CUDA failure common.cu:1252 '{error}'", CUDA_FAILED)


@dataclass(eq=False)
class Member:
    """A node's part in a job."""

    host: Host
    ranks: list[Rank] = field(default_factory=list)

    @property
    def first(self) -> Rank:
        return self.ranks[0]


def by_node(ranks: list[Rank]) -> list[Member]:
    members: dict[Host, Member] = {}
    for rank in ranks:
        members.setdefault(rank.host, Member(rank.host)).ranks.append(rank)
    return list(members.values())
