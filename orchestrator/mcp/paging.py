"""Long answers in pages, so that no one of them fills an agent's context."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeVar

from pydantic import BaseModel

from orchestrator.mcp.messages import Excerpt
from orchestrator.record.results import Evidence

PAGE_BYTES = 16_000
_PIECE_CHARACTERS = 4000

Item = TypeVar("Item", bound=BaseModel)


def page(items: Sequence[Item], offset: int) -> tuple[Sequence[Item], int | None]:
    """As many as fit, and at least one, with the offset of the rest."""
    size = 0
    for index in range(offset, len(items)):
        size += len(items[index].model_dump_json().encode())
        if size > PAGE_BYTES and index > offset:
            return items[offset:index], index
    return items[offset:], None


def excerpts(evidence: Evidence) -> Iterator[Excerpt]:
    texts = {"command": evidence.command, "stdout": evidence.stdout, "stderr": evidence.stderr}
    pieces = math.ceil(max(1, *map(len, texts.values())) / _PIECE_CHARACTERS)
    for index in range(pieces):
        start = index * _PIECE_CHARACTERS
        cut = {name: text[start : start + _PIECE_CHARACTERS] for name, text in texts.items()}
        yield Excerpt(**dict(evidence) | cut, piece=index + 1, pieces=pieces)
