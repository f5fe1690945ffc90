"""`dcgmi diag -j`, in the shapes of DCGM 3 and 4, and `dcgmi discovery -l`."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from parsers.text import DECIMAL, NotThisTool, split

_ROOTS = ("DCGM Diagnostic", "DCGM GPU Diagnostic")
_GFLOPS = re.compile(rf"calculated at approximately ({DECIMAL}) gigaflops")
_LISTED = re.compile(r"\| (?:([0-9]{1,4}) )? {0,20}\| (?:Device UUID: (GPU-[0-9a-f-]{36}) )?")
# What DCGM 3 prints for a warning that is about no one GPU is a large number.
_MOST_GPUS = 64


@dataclass(frozen=True)
class Complaint:
    """The numbers are those of dcgm_errors.h. Early releases leave them out."""

    text: str
    code: int | None
    category: int | None
    severity: int | None


@dataclass(frozen=True)
class Outcome:
    """Of one test on one GPU."""

    test: str
    """As `dcgmi diag -r` takes it. DCGM 3 lists the parts of `software` by themselves."""
    gpu: int | None
    """DCGM's own id. None for the node as a whole."""
    status: str
    """In lower case: pass, fail, warn or skip."""
    gflops: float | None = None
    complaints: tuple[Complaint, ...] = ()
    info: tuple[str, ...] = ()


@dataclass(frozen=True)
class DiagLog:
    version: str | None
    outcomes: tuple[Outcome, ...]
    error: str | None


def parse(text: str) -> DiagLog:
    """A document that was cut off is not JSON, and is refused."""
    cleaned = "\n" + "\n".join(split(text).all)
    try:
        document, _ = json.JSONDecoder().raw_decode(cleaned, cleaned.index("\n{") + 1)
        (root,) = (document[name] for name in _ROOTS if name in document)
        tests = (test for category in root.get("test_categories", ()) for test in category["tests"])
        outcomes = tuple(outcome for test in tests for outcome in _outcomes(test))
        version = document.get("metadata", document).get("version") or root.get("version")
        error = " ".join(root.get("runtime_error", "").split()) or (None if outcomes else "it lists no test")
        return DiagLog(str(version) if version else None, outcomes, error)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise NotThisTool("dcgmi diag -j") from error


def _outcomes(test: dict[str, Any]) -> Iterator[Outcome]:
    """The summary repeats the GPUs' results. It is one more outcome only where it has something to add."""
    name = test["name"].lower().replace(" ", "_").removeprefix("gpu_")
    results = (entry for entry in test.get("results", ()) if entry.get("entity_group", "GPU") == "GPU")
    own = [_outcome(name, gpu, entry) for entry in results for gpu in _gpus(entry)]
    yield from own
    if "test_summary" in test:
        whole, said = _outcome(name, None, test["test_summary"]), {each for o in own for each in o.complaints}
        news = tuple(each for each in whole.complaints if each not in said)
        if news or (whole.status == "fail" and all(outcome.status != "fail" for outcome in own)):
            yield Outcome(name, None, whole.status, None, news, whole.info)


def _gpus(entry: dict[str, Any]) -> list[int | None]:
    ids = next((str(entry[key]) for key in ("entity_id", "gpu_id", "gpu_ids") if key in entry), "")
    return [int(word) for word in ids.split(",") if word and 0 <= int(word) < _MOST_GPUS] or [None]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _outcome(test: str, gpu: int | None, entry: dict[str, Any]) -> Outcome:
    info = tuple(" ".join(line.split()) for line in _listed(entry.get("info", [])))
    figure = _GFLOPS.search(" ".join(info))
    complaints = tuple(map(_complaint, filter(None, _listed(entry.get("warnings", [])))))
    return Outcome(test, gpu, entry["status"].lower(), float(figure[1]) if figure else None, complaints, info)


def _complaint(entry: dict[str, Any] | str) -> Complaint:
    if isinstance(entry, str):
        return Complaint(entry, None, None, None)
    numbers = (int(entry[key]) if key in entry else None for key in ("error_id", "error_category", "error_severity"))
    return Complaint(" ".join((entry.get("warning") or entry["warnings"]).split()), *numbers)


def parse_ids(text: str) -> dict[str, int]:
    """DCGM's id of each GPU, by its UUID."""
    if not re.search(r"^[0-9]{1,4} GPUs? found", text, re.MULTILINE):
        raise NotThisTool("dcgmi discovery -l")
    ids, number = {}, None
    for row in filter(None, map(_LISTED.match, text.splitlines())):
        number = int(row[1]) if row[1] else number
        if row[2] and number is not None:
            ids[row[2]], number = number, None
    return ids
