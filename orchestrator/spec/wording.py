"""pydantic's errors, put in the words of someone who is editing a YAML file."""

from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from orchestrator.spec.problems import BadValue, quoted, unknown

Where = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""

_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a number",
    "bool": "true or false",
    "string": "text",
    "list": "a list",
    "tuple": "a list",
    "set": "a list",
    "frozen": "a list",
    "dict": "a mapping of `key: value`",
}
"""By the first word of the error's type."""

_BOUNDS = {
    "greater_than": "more than {gt}",
    "greater_than_equal": "at least {ge}",
    "less_than": "less than {lt}",
    "less_than_equal": "at most {le}",
    "multiple_of": "a multiple of {multiple_of}",
    "string_too_short": "text of at least {min_length} characters",
    "string_too_long": "text of at most {max_length} characters",
    "string_pattern_mismatch": "text that matches {pattern}",
    "literal_error": "{expected}",
    "enum": "{expected}",
}


def explain(error: ErrorDetails, model: type[BaseModel], key: str) -> BadValue:
    """`key` is the nearest key that the file has above the faulty value."""
    kind, context, location = error["type"], error.get("ctx", {}), error["loc"]
    if isinstance(raised := context.get("error"), BadValue):
        return raised
    if kind == "extra_forbidden":
        return unknown("key", str(location[-1]), keys_at(model, location[:-1]))
    if kind == "missing":
        return BadValue(f"{quoted(location[-1])} is missing", "Add it")
    if kind == "too_long":
        return BadValue(f"{quoted(key)} has too many items", f"List at most {context['max_length']:,}")
    if kind == "too_short":
        return BadValue(f"{quoted(key)} has too few items", f"List at least {context['min_length']:,}")
    if isinstance(raised, Exception):
        return BadValue(f"{quoted(key)} is not valid: {str(raised).rstrip('.')}", "Correct it")
    expected = _BOUNDS[kind].format(**context) if kind in _BOUNDS else _EXPECTED.get(kind.split("_")[0])
    if kind.startswith("model"):
        expected = f"a mapping of `key: value`, with keys from: {', '.join(keys_at(model, location))}"
    subject = f"an item of {quoted(key)}" if location and isinstance(location[-1], int) else quoted(key)
    cause = f"{subject} cannot be {quoted(error['input'])}"
    return BadValue(cause, f"Make it {expected}" if expected else "Correct it, or remove it")


def keys_at(model: type[BaseModel], where: Where) -> list[str]:
    """The keys that are valid in the mapping at `where`."""
    for step in where:
        for name, field in model.model_fields.items():
            if step == (field.alias or name):
                model = _model_within(field.annotation) or model
                break
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_within(annotation: Any) -> type[BaseModel] | None:
    if arguments := get_args(annotation):
        return next(filter(None, map(_model_within, arguments)), None)
    return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None
