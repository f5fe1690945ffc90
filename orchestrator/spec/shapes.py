"""The shorter ways in which a file may write a value, for the loader and for the published schema alike."""

from typing import Any, Literal

from pydantic import BeforeValidator, ConfigDict

from orchestrator.spec import values as v


def short_for(key: str, full: Any, short: Any = str) -> BeforeValidator:
    """Let a lone value stand for a mapping with that one key."""
    return BeforeValidator(
        lambda value: {key: value} if isinstance(value, str) else value, json_schema_input_type=short | full
    )


def one_or_more(item: Any) -> BeforeValidator:
    return BeforeValidator(v.listed, json_schema_input_type=item | list[item])


def or_none(kind: Any) -> BeforeValidator:
    return BeforeValidator(v.unset_by_none, json_schema_input_type=kind | Literal["none"])


def requiring(*keys: str) -> ConfigDict:
    """The loader asks for these keys itself, so that a mapping which lacks one is still checked for the rest."""
    return ConfigDict(json_schema_extra={"required": list(keys)})
