"""The kinds of value in a file. Each arrives as text and is converted here."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from datetime import date
from functools import lru_cache
from ipaddress import ip_interface
from itertools import islice
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationInfo

from orchestrator.spec.fabric import PcieLink
from orchestrator.spec.names import MAX_NODES, check_name, check_user, expand_names
from orchestrator.spec.problems import BadValue, quoted
from orchestrator.spec.shipped import local_path
from orchestrator.spec.units import (
    parse_date,
    parse_duration_s,
    parse_gbytes_s,
    parse_pcie,
    parse_ratio,
    parse_speed_gbps,
)
from orchestrator.topology import ip

MAX_DEVICES = 512


class Device(NamedTuple):
    name: str
    number: int

    def __str__(self) -> str:
        return self.name if self.number == 1 else f"{self.name}:{self.number}"


def _single(value: object) -> str:
    if not isinstance(value, str):
        raise BadValue(f"{quoted(value)} stands where one value belongs", "Write a single value")
    return value


def from_text(convert: Callable[[str], Any]) -> PlainValidator:
    return PlainValidator(lambda value: convert(_single(value)), json_schema_input_type=str)


def _figure(convert: Callable[[str], float]) -> PlainValidator:
    """A file gives text. A number is what this made of it earlier, read back from a plan or a record."""

    def validate(value: object) -> float:
        return value if isinstance(value, int | float) else convert(_single(value))

    return PlainValidator(validate, json_schema_input_type=str)


def _ranges(convert: Callable[[str], Any], kind: str, most: int) -> PlainValidator:
    """Names, ranges of names, and lists of either at any depth, as one flat tuple."""

    # Thousands of nodes may each list the same few devices.
    @lru_cache(MAX_DEVICES)
    def expanded(text: str) -> tuple[Any, ...]:
        return tuple(map(convert, expand_names(text, kind, most)))

    def flatten(value: object) -> Iterator[Any]:
        if isinstance(value, str):
            yield from expanded(value)
        elif isinstance(value, list):
            for item in value:
                yield from flatten(item)
        else:
            raise BadValue(f"{quoted(value)} stands where {kind} belong", "Write a name, a range or a list of them")

    def validate(value: object) -> tuple[Any, ...]:
        names = tuple(islice(flatten(value), most + 1))
        if len(names) > most:
            raise BadValue(f"there are more than {most:,} {kind}", "Check the ranges")
        return names

    return PlainValidator(validate, json_schema_input_type=str | list[str | list[str]])


def _literal(text: str) -> str:
    if not text.isprintable():
        raise BadValue(f"{quoted(text)} holds a control or invisible character", "Remove that character")
    return text


def _prose(text: str) -> str:
    if not text.strip():
        raise BadValue("the text is empty", "Write something, or remove the key")
    prose = " ".join(text.split())
    # Joiners are invisible too, but Persian words and emoji are spelled with them.
    _literal(re.sub("[\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}]", "", prose))
    return prose


def _device(text: str) -> Device:
    name, colon, number = text.partition(":")
    if colon and not re.fullmatch(r"[1-9][0-9]{0,2}", number):
        raise BadValue(f"{quoted(text)} has no valid port number", "Write mlx5_0, or mlx5_0:2 for its second port")
    return Device(check_name(name, "device's name"), int(number or 1))


def _subnet(text: str) -> ip.Subnet:
    example = "fd02::/48" if ":" in text else "192.168.100.0/24"
    try:
        written = ip_interface(text)
    except ValueError:
        cause = f"{quoted(text)} is not an IPv{6 if ':' in text else 4} subnet"
        raise BadValue(cause, f"Write it like {example}") from None
    subnet, first = written.network, written.ip
    if "%" in text:
        raise BadValue(f"the subnet {quoted(text)} names an interface", f"Write it like {example}")
    if "/" not in text:
        raise BadValue(f"the subnet {text} has no prefix length", f"Write it like {example}")
    if first != subnet.network_address:
        raise BadValue(f"the subnet {text} has host bits set", f"Write {subnet}")
    # NCCL passes over a link-local GID, and takes a mapped one for IPv4.
    unusable = first.version == 6 and (first.is_link_local or first.ipv4_mapped)
    if unusable or first.is_loopback or first.is_multicast or first.is_unspecified:
        raise BadValue(f"{subnet} cannot address a port", f"Use a private subnet, like {example}")
    return subnet


def _vrf(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,14}", text, re.ASCII):
        raise BadValue(f"{quoted(text)} is not a VRF's name", "Use up to 15 letters, digits, dots, - and _")
    if text.lower() in ("default", "none", "null"):
        raise BadValue(f"{quoted(text)} is not a VRF's name", "Leave `vrf` out for a rail that is in none")
    return text


def _among(choices: tuple[int, ...], kind: str) -> Callable[[str], int]:
    def convert(text: str) -> int:
        written = text.lower().removesuffix("x")
        if written not in map(str, choices):
            raise BadValue(f"{quoted(text)} is not {kind}", f"Use one of: {', '.join(map(str, choices))}")
        return int(written)

    return convert


def _pkey(text: str) -> int:
    # Without 0x, 8001 could be hexadecimal or decimal, and both are partitions.
    if not re.fullmatch(r"0x[0-9a-f]{1,4}", text.lower()) or not (key := int(text, 16) & 0x7FFF):
        raise BadValue(f"{quoted(text)} is not a partition key", "Write it in hexadecimal, from 0x0001 to 0xffff")
    return key


def _local_file(text: str, info: ValidationInfo) -> str:
    """The context is the directory of the file being read. Without one, the path was made absolute before."""
    if info.context is None:
        return text
    path = local_path(_literal(text), info.context).absolute()
    # Unlike Path's method, this answers no for a path that is too long or cannot be entered.
    if not os.path.isfile(path):  # noqa: PTH113
        raise BadValue(
            f"{quoted(text)} is not a file", "Correct the path; a relative one starts at this file's directory"
        )
    return str(path)


def _variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        remedy = "Use letters, digits and '_', with no digit first"
        raise BadValue(f"{quoted(text)} cannot be an environment variable's name", remedy)
    return text


def _remote_path(text: str) -> str:
    if not text.startswith("/"):
        raise BadValue(f"{quoted(text)} is not a full path on the nodes", "Start it with '/'")
    return _literal(text)


def _program_path(text: str) -> str:
    if "=" in text:
        raise BadValue(f"{quoted(text)} holds '=', so `env` would take it for a variable", "Name a link to it instead")
    return _remote_path(text)


def _search_directory(text: str) -> str:
    if ":" in text:
        raise BadValue(f"{quoted(text)} holds ':', which PATH cannot carry", "List each directory on its own")
    return _program_path(text)


def _image(text: str) -> str:
    if text.startswith("/"):
        return _literal(text)
    if "://" in text or not re.fullmatch(r"[\w.][\w.:/@+#-]*", text, re.ASCII):
        # Not quoted, since a URL may hold a password.
        raise BadValue("this cannot be an image", "Give its name as for `docker pull`, or its file's full path")
    return text


def _words(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        return shlex.split(value)
    except ValueError:
        raise BadValue(f"{quoted(value)} ends inside a quote or an escape", "Close it, or write a list") from None


def _command(words: tuple[str, ...]) -> tuple[str, ...]:
    if words and (not words[0] or words[0].startswith("-") or "=" in words[0]):
        raise BadValue(f"{quoted(words[0])} is not a program", "Start with the program; variables go under `env`")
    return words


def lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def listed(value: object) -> object:
    """One item needs no list around it."""
    return [value] if isinstance(value, str) else value


def unset_by_none(value: object) -> object:
    return None if lower(value) in ("none", "null", "~") else value


Name = Annotated[str, from_text(check_name)]
User = Annotated[str, from_text(check_user)]
Keyword = Annotated[str, BeforeValidator(lower)]
Prose = Annotated[str, from_text(_prose)]
Verbatim = Annotated[str, from_text(_literal)]
Devices = Annotated[tuple[Device, ...], _ranges(_device, "devices", MAX_DEVICES)]
SwitchNames = Annotated[tuple[str, ...], _ranges(lambda text: check_name(text, "switch's name"), "switches", MAX_NODES)]
LinkWidth = Annotated[int, from_text(_among((1, 2, 4, 8, 12), "a link width"))]
RdmaMtu = Annotated[int, from_text(_among((256, 512, 1024, 2048, 4096), "an InfiniBand MTU"))]
Pkey = Annotated[int, from_text(_pkey)]
Ratio = Annotated[float, _figure(parse_ratio)]
Pcie = Annotated[PcieLink, from_text(parse_pcie)]
RateGbytesS = Annotated[float, _figure(parse_gbytes_s)]
LocalFile = Annotated[str, AfterValidator(_local_file)]
"""A file on this machine. It is written relative to the file that names it, and held as an absolute path."""
Subnet = Annotated[ip.Subnet, from_text(_subnet)]
Vrf = Annotated[str, from_text(_vrf)]
Vlan = Annotated[int, Field(ge=1, le=4094)]
SpeedGbps = Annotated[float, _figure(parse_speed_gbps)]
DurationS = Annotated[float, _figure(parse_duration_s)]
Date = Annotated[date, from_text(parse_date)]
TcpPort = Annotated[int, Field(ge=1, le=65535)]
Environment = dict[Annotated[str, from_text(_variable)], Verbatim]
RemotePath = Annotated[str, from_text(_remote_path)]
ProgramPath = Annotated[str, from_text(_program_path)]
SearchDirectory = Annotated[str, from_text(_search_directory)]
Image = Annotated[str, from_text(_image)]
Command = Annotated[
    tuple[Verbatim, ...], BeforeValidator(_words, json_schema_input_type=str | list[str]), AfterValidator(_command)
]
