"""The approved matrix: its rules, its file, and drafting one from a run."""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field, PlainValidator, ValidationError
from pydantic_core import InitErrorDetails

from orchestrator.lists import grouped
from orchestrator.record.run import Record
from orchestrator.record.versions import ITEMS, SWITCH_SOFTWARE, Item, Reading, readings
from orchestrator.spec.document import Document, raise_problems
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.problems import BadValue, quoted
from orchestrator.spec.schema import File

_LONGEST = 200
_VERSION = r"[0-9][\w.()+~-]*"
_BOUND = re.compile(rf"(>=|<=|>|<)\s*({_VERSION})", re.ASCII)
_SPAN = re.compile(rf"({_VERSION})\s+to\s+({_VERSION})", re.ASCII | re.IGNORECASE)
# Other notations for a range, which would be taken for one version that nothing has.
_MISWRITTEN = re.compile(r"[\s,;<>=^]|\.\.|\.[xX]$|^~|^\d+\.\d+\+$|^(\d+)\.[\d.]+-\1\.[\d.]+$")
_FORMS = 'Write 28.43.1014, 28.43.*, 28.40 to 28.43 or ">=28.40, <29"; put several in a list, like [a, b]'

Key = list[tuple[int, str]]
_COMPARISONS: dict[str, Callable[[Key, Key], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}


def _key(version: str) -> Key:
    """Fields order as numbers do, in base 10 or, as in a VBIOS, in base 16: by length and then by digit."""
    fields = (field.lstrip("0") for field in re.findall(r"[0-9a-f]+|[g-z]+", version.lower()))
    return [(len(field), field) for field in fields]


def _within(version: str, sign: str, bound: str) -> bool:
    """Only as many fields count as the bound has, so that `<=28.43` takes in 28.43.1014."""
    limit = _key(bound)
    own = (_key(version) + _key("0") * len(limit))[: len(limit)]
    return version[:1].isdigit() and _COMPARISONS[sign](own, limit)


@dataclass(frozen=True)
class Rule:
    text: str
    bounds: tuple[tuple[str, str], ...] = ()

    def allows(self, version: str) -> bool:
        if self.bounds:
            return all(_within(version, *bound) for bound in self.bounds)
        # Only * is a wildcard.
        return fnmatchcase(version.lower(), re.sub(r"[\[?]", r"[\g<0>]", self.text.lower()))


def refuse_split_range(rules: Sequence[Rule]) -> None:
    """A list approves what any of its items does, so `[">=1", "<2"]` would approve everything."""
    open_ended = [rule.bounds[0] for rule in rules if len(rule.bounds) == 1]
    lows, highs = ([each for each in open_ended if each[0][0] == side] for side in "><")
    if lows and highs:
        low, high = min(lows, key=lambda each: _key(each[1])), max(highs, key=lambda each: _key(each[1]))
        if _within(low[1], *high):
            remedy = f'Write the range as one value: "{"".join(low)}, {"".join(high)}"'
            raise BadValue("this list approves every version", remedy)


def parse_name(text: str) -> Rule:
    """A part number or a PSID, which has no order."""
    text = " ".join(text.split())
    if not text or not text.isprintable() or len(text) > _LONGEST:
        remedy = f"Write 1 to {_LONGEST} visible characters"
        raise BadValue(f"{quoted(text)} is empty, too long, or holds an invisible character", remedy)
    if text[0] in "<>=" or ", " in text or ";" in text:
        raise BadValue(f"{quoted(text)} is not one name", "Put several in a list, like [a, b], or use * as a wildcard")
    return Rule(text)


def parse_version(text: str) -> Rule:
    text = " ".join(text.split())
    if span := _SPAN.fullmatch(text):
        bounds = [(">=", span[1]), ("<=", span[2])]
    elif _BOUND.match(text) and not _BOUND.sub("", text).strip(", "):
        bounds = _BOUND.findall(text)
    elif _MISWRITTEN.search(text) or not text.isascii():
        raise BadValue(f"{quoted(text)} is not a version, a pattern or a range", _FORMS)
    else:
        return parse_name(text)
    lows, highs = ([bound for sign, bound in bounds if sign[0] == side] for side in "><")
    if any(not _within(low, "<=", high) for low in lows for high in highs):
        raise BadValue(f"the range {quoted(text)} runs backwards", "Give the lower version as its lower end")
    return Rule(text, tuple(bounds))


_MOST_RULES = 1000
_EVERY_KIND = Rule("*")

Approved = tuple[tuple[Rule, Rule], ...]
"""Pairs of a model of the part, and a version that it may have."""


def _rules(value: object, parse: Callable[[str], Rule]) -> list[Rule]:
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise BadValue(f"{quoted(value)} stands where a value or a plain list belongs", "Write one value, or [a, b]")
    if not 0 < len(texts) <= _MOST_RULES:
        raise BadValue(f"the list has {len(texts):,} values", f"List 1 to {_MOST_RULES:,}, or remove the key")
    rules = [parse(text) for text in texts]
    refuse_split_range(rules)
    return rules


def _by_kind(value: dict[str, object]) -> Approved:
    if not value:
        raise BadValue("the mapping is empty", "Give each model its versions, or remove the key")
    approved: list[tuple[Rule, Rule]] = []
    errors: list[InitErrorDetails] = []
    for kind, versions in value.items():
        try:
            approved += ((parse_name(kind), rule) for rule in _rules(versions, parse_version))
        except BadValue as bad:
            errors.append({"type": "value_error", "loc": (kind,), "input": versions, "ctx": {"error": bad}})
    if errors:
        # Raised like this, each is reported on the line of its own model.
        raise ValidationError.from_exception_data("matrix", errors)
    return tuple(approved)


def _reader(parse: Callable[[str], Rule], *, by_kind: bool = False) -> PlainValidator:
    def read(value: object) -> Approved:
        if by_kind and isinstance(value, dict):
            return _by_kind(value)
        return tuple((_EVERY_KIND, rule) for rule in _rules(value, parse))

    plain: Any = str | list[str]
    return PlainValidator(read, json_schema_input_type=plain | dict[str, str | list[str]] if by_kind else plain)


Names = Annotated[Approved, _reader(parse_name)]
Versions = Annotated[Approved, _reader(parse_version)]
VersionsByKind = Annotated[Approved, _reader(parse_version, by_kind=True)]


class Matrix(File):
    """The approved versions. Each key takes a version, a pattern with *, a range, or a list of those."""

    kernel: Versions = Field((), description="As `uname -r` prints it.")
    nic_driver: Versions = Field((), description="The mlx5_core module's OFED version, or `inbox` for the kernel's.")
    rdma_core: Versions = Field((), description="The rdma-core release that libibverbs is from, such as 50.0.")
    nic_psid: Names = Field((), description="The NICs' board ids, such as MT_0000000838.")
    nic_firmware: VersionsByKind = Field((), description="For all NICs, or as a mapping by PSID.")
    cable_part: Names = Field((), description="The part numbers of the cables and optics in the nodes' ports.")
    cable_firmware: VersionsByKind = Field((), description="For all, or by part number. Passive copper has `none`.")
    gpu_driver: Versions = Field((), description="As nvidia-smi prints it.")
    gpu_vbios: VersionsByKind = Field((), description="For all GPUs, or as a mapping by model.")
    nccl: Versions = Field((), description="The libnccl that nccl-tests loads.")
    switch_software: Versions = Field((), description="As a leaf's LLDP, or a switch that is read, gives it.")

    def asks(self, item: Item) -> bool:
        return bool(getattr(self, item.key))

    def rules(self, reading: Reading) -> list[Rule]:
        """What is approved for this part. There is nothing for a model that a mapping leaves out."""
        approved: Approved = getattr(self, reading.item.key)
        return [rule for kind, rule in approved if kind.allows(reading.kind or "")]


def load_matrix(path: Path) -> Matrix:
    """Raises SpecError with all that is wrong with the file."""
    document = Document(path)
    matrix = document.root(Matrix)
    if not document.problems and not any(map(matrix.asks, ITEMS)):
        document.report((), "the matrix approves nothing", "Write one from a good run with `railcheck matrix RUN`")
    raise_problems([document])
    return matrix


Entry = str | list[str] | dict[str, str | list[str]]


def draft(record: Record, fabric: Fabric) -> tuple[str, list[str]]:
    """The file's text, and the keys that it leaves out because the run did not see them on every part."""
    seen = grouped((reading.item, reading) for reading in readings(record.facts))
    seen[SWITCH_SOFTWARE] += (Reading(SWITCH_SOFTWARE, s.name, s.version, None) for s in record.switches if s.version)
    entries = {item.key: _entry(own) for item, own in seen.items() if own and _everywhere(item, record, fabric)}
    entries = {key: entry for key, entry in entries.items() if _readable(key, entry)}
    left_out = [item.key for item in ITEMS if item.key not in entries]
    origin = f"{'the SIMULATED ' if record.simulated else ''}run {record.run_id} of {record.fabric}"
    heading = f"# The versions that {origin} found. Check them against your vendor's list.\n"
    if left_out:
        heading += f"# Not seen on every part, and so not judged: {', '.join(left_out)}.\n"
    return heading + yaml.safe_dump(entries, sort_keys=False), left_out


def _everywhere(item: Item, record: Record, fabric: Fabric) -> bool:
    if item is SWITCH_SOFTWARE and record.switches and all(switch.version for switch in record.switches):
        return True
    nodes = len(fabric.nodes)
    expected = {"node": nodes, "gpu": nodes * fabric.gpus.count}.get(item.of, len(fabric.ports))
    return sum(item.fact in own for own in record.facts.values()) == expected


def _one_or_list(versions: Iterable[str]) -> str | list[str]:
    distinct = sorted(set(versions))
    return distinct[0] if len(distinct) == 1 else distinct


def _entry(seen: list[Reading]) -> Entry:
    kinds = sorted({reading.kind or "" for reading in seen})
    if not all(kinds):
        return _one_or_list(reading.version for reading in seen)
    return {kind: _one_or_list(reading.version for reading in seen if reading.kind == kind) for kind in kinds}


def _readable(key: str, entry: Entry) -> bool:
    """A node can report text that is no version."""
    try:
        Matrix.model_validate({key: entry})
    except ValidationError:
        return False
    return True
