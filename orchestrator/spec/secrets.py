"""Tokens and passwords among the environment variables.

A fabric holds a mark in place of each, so no command, record or message that is made from it can hold the value.
Only the way to a real node puts the value back.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.spec.document import Document
from orchestrator.spec.wording import Where

_NAME = re.compile(
    r"(TOKEN|PASSWORD|PASSWD|PASSPHRASE|SECRET|CREDENTIALS?|APIKEY|(^|_)(KEY|PASS|PWD|AUTH|PAT))\d*(_|$)", re.IGNORECASE
)
_PLACE = ("_FILE", "_PATH", "_DIR", "_SOCK")
_SWITCH = ("", "0", "1", "true", "false", "yes", "no", "on", "off")
# A login in a URL, or a token that its issuer's prefix gives away.
_VALUE = re.compile(r"://[^/@\s:]*:[^/@\s]+@|^(hf_|nvapi-|gh[opsu]_|github_pat_|glpat-|sk-)[\w-]{16}")
_ASSIGNMENT = re.compile(r"(?:--?[\w-]+=)?([A-Za-z_]\w*)=(.*)")
_MARK = "<hidden "


@dataclass(frozen=True)
class Secret:
    name: str
    value: str = field(repr=False)


def is_hidden(value: str) -> bool:
    return value.startswith(_MARK)


def _looks_secret(name: str, value: str) -> bool:
    by_name = _NAME.search(name) and not name.upper().endswith(_PLACE) and value.lower() not in _SWITCH
    return bool(by_name or _VALUE.search(value))


@dataclass(frozen=True)
class Hider:
    """Takes the secrets out of one file's values."""

    document: Document
    secrets: dict[str, Secret]
    """By mark. What is taken out is added."""

    def env(self, env: Mapping[str, str], *where: str) -> dict[str, str]:
        return {name: self._value(name, value, (*where, name)) for name, value in env.items()}

    def words(self, words: Sequence[str], *where: str) -> tuple[str, ...]:
        """Such as those of `docker run -e NAME=VALUE`."""
        return tuple(
            word[: found.start(2)] + self._value(found[1], found[2], (*where, found[1]))
            if (found := _ASSIGNMENT.fullmatch(word))
            else word
            for word in words
        )

    def _value(self, name: str, value: str, where: Where) -> str:
        if not _looks_secret(name, value):
            return value
        # Commands nest in shell text. The mark is always within single quotes there, where only a quote is not literal.
        if "'" in value:
            remedy = "Use one without it, or set the variable in the login's own environment on the nodes"
            self.document.report(where, f"the secret {name} holds a single quote", remedy)
        # The $ keeps it from mpirun's MCA variables, which a shell reads within double quotes.
        mark = f"{_MARK}${name} of {where[0]}.{where[1]}>"
        self.secrets[mark] = Secret(name, value)
        return mark
