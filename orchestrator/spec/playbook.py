"""A playbook as loaded, and what the loader has to know about the checks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from orchestrator.spec.fabric import Frozen


class Step(Frozen):
    number: int
    title: str
    check: str
    needs: tuple[int, ...] = ()
    settings: dict[str, Any] = {}
    """The step's `with`, validated by its check and filled in with the defaults, as JSON values."""


class Playbook(Frozen):
    name: str
    steps: tuple[Step, ...]
    """In order of number."""


@dataclass(frozen=True)
class LimitShape:
    """The limit that a check takes."""

    bound: Literal["min", "max"]
    unit: Literal["Gb/s", "GB/s", "us"]
    shares: bool = True
    """Whether a percentage means anything for it."""
    metrics: tuple[str, ...] = ()
    """The metrics that can each have a limit of their own."""


@dataclass(frozen=True)
class CheckShape:
    settings: type[BaseModel]
    limit: LimitShape | None = None


Catalog = Mapping[str, CheckShape]
"""The checks by name. The loader is handed this, because the checks sit in a higher layer."""
