"""An inventory's `notify`. It is no part of a `Fabric`, so nothing that is stored or shown can hold its address."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, model_validator

from orchestrator.frozen import Frozen
from orchestrator.spec import values as v
from orchestrator.spec.document import MAX_FILE_BYTES, Document
from orchestrator.spec.names import safe_name
from orchestrator.spec.problems import BadValue, SpecError

_VARIABLE = re.compile(r"\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}", re.ASCII)
_OWN_LINES = re.compile(rb"(?mi)^(?:\xef\xbb\xbf)?((?:name|notify) *:.*\n?(?:[ #\r].*\n?|\n)*)")


def variable_in(url: str) -> str | None:
    """NAME, of $NAME."""
    return (found[1] or found[2]) if (found := _VARIABLE.fullmatch(url)) else None


def is_address(text: str) -> bool:
    with suppress(ValueError):
        parts = urlsplit(text)
        whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        return bool(whole and re.fullmatch("[!-~]+", text))
    return False


def _url(text: str) -> str:
    if not (variable_in(url := text.strip()) or is_address(url)):
        raise BadValue("this is not a webhook's address", "Write https://HOST/PATH in ASCII, or $NAME for a variable")
    return url


class NotifyEntry(Frozen):
    """Who is told when an unattended run's verdict or faults change. It has a `url` or a `command`."""

    url: Annotated[str, v.from_text(_url)] | None = Field(
        None, repr=False, description="A webhook's address, or $NAME for the environment variable that holds it."
    )
    command: v.Command = Field(
        (), repr=False, description="A program and its arguments. It runs in the inventory's directory, with no shell."
    )
    stdin: Annotated[Literal["json", "text"], BeforeValidator(v.lower)] = Field(
        "json", description="What the command reads: the webhook's JSON, or the message as plain text."
    )
    timeout: v.DurationS = Field(30, description="How long a delivery may take. Default: 30 s.")

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise BadValue("`notify` needs one `url` or one `command`", "Write it like `notify: {url: $HOOK_URL}`")
        return self


NotifyKey = Annotated[
    NotifyEntry | None,
    BeforeValidator(
        lambda value: {"url": value} if isinstance(value, str) else value, json_schema_input_type=str | NotifyEntry
    ),
]


class _Keys(Frozen):
    name: v.Name | None = None
    notify: NotifyKey = None


class Hook(NamedTuple):
    fabric: str
    entry: NotifyEntry
    directory: Path


def load_hook(inventory: Path) -> Hook | None:
    """Whatever else is wrong with the inventory: that a run was refused is what its owner most needs to hear."""
    with suppress(SpecError, OSError):
        try:
            document = Document(inventory)
        except SpecError:
            with inventory.open("rb") as file:
                document = Document(inventory, b"".join(_OWN_LINES.findall(file.read(MAX_FILE_BYTES))))
        document.keep_only(_Keys.model_fields)
        if (keys := document.root(_Keys)).notify:
            return Hook(keys.name or safe_name(inventory.stem), keys.notify, inventory.absolute().parent)
    return None
