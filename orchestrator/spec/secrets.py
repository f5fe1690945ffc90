"""Tokens and passwords among environment variables and options.

A fabric holds a mark in place of each, so no command, record or message that is made from it can hold the value.
Only the way to a real node puts the value back.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

_NAME = re.compile(
    r"(TOKEN|PASSWORD|PASSWD|PASSPHRASE|SECRET|CREDENTIALS?|APIKEY|(^|_)(KEY|PASS|PWD|AUTH|PAT))\d*(_|$)", re.IGNORECASE
)
_PLACE = ("_FILE", "_PATH", "_DIR", "_SOCK")
_SWITCH = ("", "0", "1", "true", "false", "yes", "no", "on", "off")
# A login in a URL, or a token that its issuer's prefix gives away.
_VALUE = re.compile(r"://[^/@\s:]*:[^/@\s]+@|^(hf_|nvapi-|gh[opsu]_|github_pat_|glpat-|sk-)[\w-]{16}")
_WORD = re.compile(r"""(?:--?(?P<option>[\w-]+)=)?(?:['"]?(?P<variable>[A-Za-z_]\w*)=)?(?P<value>.*)""")
_ITEM = re.compile(r"""(?:'[^']*'|"[^"]*"|[^,])+""")
_MARK = "<hidden $"


@dataclass(frozen=True)
class Secret:
    name: str
    value: str = field(repr=False)


def holds_mark(text: str) -> bool:
    """Also for a stored fabric, which has the marks and not the secrets."""
    return _MARK in text


def _looks_secret(name: str, value: str) -> bool:
    by_name = _NAME.search(name) and not name.upper().endswith(_PLACE) and value.lower() not in _SWITCH
    return bool(by_name or _VALUE.search(value))


def hide_env(env: Mapping[str, str], key: str, secrets: dict[str, Secret]) -> dict[str, str]:
    """`key` is where the file has them. What is taken out is added to `secrets`, by its mark."""
    return {name: _hide(name, value, key, secrets) for name, value in env.items()}


def hide_words(words: Sequence[str], key: str, secrets: dict[str, Secret]) -> tuple[str, ...]:
    """The same for words such as those of `docker run -e NAME=VALUE --password=VALUE`."""
    return tuple(_hide_word(word, key, secrets) for word in words)


def hide_options(options: Sequence[str], key: str, secrets: dict[str, Secret]) -> tuple[str, ...]:
    """The same for Slurm's options, in which commas part a list, as in `--export=ALL,NAME=VALUE`."""
    return tuple(_ITEM.sub(lambda item: _hide_word(item[0], key, secrets), option) for option in options)


def _hide_word(word: str, key: str, secrets: dict[str, Secret]) -> str:
    found = _WORD.fullmatch(word)
    assert found, "a word has no line break"
    name = found["variable"] or (found["option"] or "").replace("-", "_")
    return word[: found.start("value")] + _hide(name, found["value"], key, secrets)


def _hide(name: str, value: str, key: str, secrets: dict[str, Secret]) -> str:
    if not _looks_secret(name, value):
        return value
    secret = Secret(name or "word", value)
    # The $ keeps it out of mpirun's MCA variables, which a shell reads within double quotes.
    marks = (f"{_MARK}{secret.name} of {key}{f' {number}' if number > 1 else ''}>" for number in count(1))
    return next(mark for mark in marks if secrets.setdefault(mark, secret) == secret)
