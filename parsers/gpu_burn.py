"""gpu-burn's last line of progress, and its closing list of GPUs."""

import re
from dataclasses import dataclass

from parsers.text import NotThisTool, first_int, matching_line, split

_WORK = re.compile(r"(-?[0-9]{1,20}) \(([0-9]{1,20}|inf) Gflop/s\)")
_VERDICT = re.compile(r"GPU ([0-9]{1,4}): (OK|FAULTY)")
_REFUSAL = r"^(?:Couldn't init (?:a GPU test|CUDA)|No CUDA devices|No clients are alive|Failure during compute)"


@dataclass(frozen=True)
class BurntGpu:
    index: int
    """In CUDA's order."""
    faulty: bool
    """It gave different results for the same multiplication."""
    multiplications: int
    """-1 where its process died. gpu-burn calls such a GPU OK, and one that did no work too."""
    gflops: int | None


@dataclass(frozen=True)
class BurnLog:
    gpus: tuple[BurntGpu, ...]
    error: str | None


def parse(text: str) -> BurnLog:
    lines = split(text).all
    progress = [line.rpartition("proc'd:")[2] for line in lines if "proc'd:" in line]
    tested, refusal = first_int(r"^Tested ([0-9]{1,4}) GPUs:", lines), matching_line(_REFUSAL, lines)
    if not (progress or tested or refusal or matching_line("^Burning for ", lines)):
        raise NotThisTool("gpu-burn")
    work = _WORK.findall(progress[-1]) if progress else []
    verdicts = [found for line in lines if (found := _VERDICT.fullmatch(line))]
    if not tested or not len(verdicts) == len(work) == tested:
        return BurnLog((), refusal or "it ends without a result for every GPU")
    gpus = (
        BurntGpu(int(verdict[1]), verdict[2] == "FAULTY", int(count), int(rate) if rate.isdigit() else None)
        for verdict, (count, rate) in zip(verdicts, work, strict=True)
    )
    return BurnLog(tuple(gpus), None)
