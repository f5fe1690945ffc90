"""The approved matrix, as its file is written."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PlainValidator, ValidationError
from pydantic_core import InitErrorDetails

from orchestrator.checks.firmware.rules import Rule, parse_name, parse_version, refuse_split_range
from orchestrator.record.versions import ITEMS, Item, Reading
from orchestrator.spec.document import Document, raise_problems
from orchestrator.spec.files import File
from orchestrator.spec.problems import BadValue, quoted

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
    switch_software: Versions = Field((), description="The version in each leaf's LLDP system description.")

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
