"""The lines that NCCL itself prints under NCCL_DEBUG=INFO or WARN."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from parsers.text import INTEGER, NotThisTool, first, first_int, split

_MARK = re.compile(r":\d{1,10}:\d{1,10} (?:\[-?\d{1,3}\] )?(?:\S{1,200}+ ){0,3}?NCCL (INFO|WARN|TRACE|CALL) ")
_STAMP = re.compile(r"\[\d{4}-\d\d-\d\d[ T][\d:.]{8,20}\]\s?$")
_LAST_CELL = re.compile(r"(?:N/A|-1|\d(?:\.\d+)?e[-+]\d\d|0|\d+)?")
_HOST_LIMIT = 255
_DATA_DIRECT = "Data Direct DMA Interface is detected"
_VERSION = r"(?:^|NCCL INFO )NCCL version (\d{1,3}\.\d{1,3}\.\d{1,3})"
_CHANNEL = re.compile(r"(?:Channel|Ring|CollNet) \d.{1,100}? via (NET|COLLNET)(.*)")
_IB_DEVICE = re.compile(r"\[\d{1,3}\] ?([\w.+-]{1,200}+):(\d{1,3})")
# The network, its device and any proxy rank, with no word for how GPU memory is reached.
_STAGED = re.compile(r"/[^/]{1,100}/\d{1,4}(?:\(\d{1,9}\))?(?:/Shared)?")
_CHOICE = re.compile(r"(?:\w{1,30}: )?([0-9]{1,20}) Bytes -> Algo (\w{1,30}) ")
# Releases before 2.24 give only its number.
_ALGORITHMS = dict(
    zip("0123456", ("TREE", "RING", "COLLNET_DIRECT", "COLLNET_CHAIN", "NVLS", "NVLS_TREE", "PAT"), strict=True)
)


@dataclass(frozen=True)
class Message:
    host: str
    level: str
    text: str


@dataclass(frozen=True)
class HostLog:
    """What the processes of one host said. Channel counts are of connections: each direction and peer is one."""

    networks: tuple[str, ...]
    """In use: "IB" (which covers RoCE), "Socket" or a plugin's own name."""
    ib_ports: tuple[tuple[str, int], ...]
    """Each device and port number, by the kernel's name: NCCL joins fused devices by + and marks Data Direct _dma."""
    no_ib_device: bool
    """A plugin may say so before the next one finds the devices."""
    net_gdrdma_channels: int
    net_staged_channels: int
    """Through the network without GPUDirect, so staged in host memory."""
    data_direct: bool
    ranks: int | None
    nodes: int | None
    nccl_version: str | None
    warnings: tuple[str, ...]
    algorithms: tuple[tuple[int, str], ...] = ()
    """Each size in bytes, with what was chosen for it. Only rank 0 logs that, under the subsystem TUNING."""
    multi_node_nvlink: bool = False


@dataclass(frozen=True)
class DebugLog:
    hosts: dict[str, HostLog]
    """By the name that NCCL prints, which is cut at the first dot."""
    nccl_version: str | None


def parse(text: str) -> DebugLog:
    lines = split(text).whole
    _, messages = separate(lines)
    version = nccl_version(lines)
    if not (messages or version):
        raise NotThisTool("NCCL's debug log")
    by_host: dict[str, list[Message]] = defaultdict(list)
    for message in messages:
        by_host[message.host].append(message)
    return DebugLog({name: _host(said) for name, said in by_host.items()}, version)


def nccl_version(lines: Iterable[str]) -> str | None:
    return first(_VERSION, lines)


def separate(lines: Sequence[str]) -> tuple[list[str], list[Message]]:
    """Take NCCL's messages out of a program's output: what is left of each line, and the messages."""
    marks = [_MARK.search(line) if "NCCL " in line else None for line in lines]
    starts = [line[: mark.start()] for line, mark in zip(lines, marks, strict=True) if mark]
    hosts = {start for start in starts if " " not in start}
    others, messages = [], []
    for line, mark in zip(lines, marks, strict=True):
        if mark:
            before, host = _split_host(line[: mark.start()], hosts)
            messages.append(Message(host, mark[1], line[mark.end() :]))
        others.append(before if mark else line)
    return others, messages


def _split_host(start: str, hosts: set[str]) -> tuple[str, str]:
    """A message that lands in an unfinished row follows its last cell with no space: `-1node7`, `0node7`."""
    before, _, word = start.rpartition(" ")
    if not before:
        return "", word
    for cut in range(max(0, len(word) - _HOST_LIMIT), len(word)):
        if word[cut:] in hosts:
            break
    else:
        cell = _LAST_CELL.match(word)
        cut = cell.end() if cell else 0
    return _STAMP.sub("", f"{before} {word[:cut]}").strip(), word[cut:]


def _host(messages: list[Message]) -> HostLog:
    info = [message.text for message in messages if message.level == "INFO"]
    channels = [found for text in info if (found := _CHANNEL.match(text))]
    choices = filter(None, (_CHOICE.match(text) for text in info if " Algo " in text))
    net = [found[2] for found in channels]
    gdrdma = sum("/GDRDMA" in route for route in net)
    chosen = [text.removeprefix("Using network ") for text in info if text.startswith("Using network ")]
    carrying = [found[2][1:].partition("/")[0] for found in channels if found[1] == "NET"]
    listings = [text.partition("OOB")[0] for text in info if text.startswith("NET/IB : Using")]
    listed = [device for text in listings for device in _IB_DEVICE.findall(text)]
    return HostLog(
        networks=tuple(dict.fromkeys(chosen + carrying)),
        ib_ports=tuple(
            dict.fromkeys((name.removesuffix("_dma"), int(port)) for names, port in listed for name in names.split("+"))
        ),
        no_ib_device=not listed and any(text.startswith("NET/IB : No device found") for text in info),
        net_gdrdma_channels=gdrdma,
        net_staged_channels=sum(bool(_STAGED.fullmatch(route)) for route in net),
        data_direct=any("_dma" in names for names, _ in listed) or any(_DATA_DIRECT in text for text in info),
        ranks=first_int(rf"\brank \d{{1,9}} n[Rr]anks ({INTEGER}) ", info),
        nodes=first_int(rf" nNodes ({INTEGER}) ", info),
        nccl_version=nccl_version(info),
        warnings=tuple(dict.fromkeys(message.text for message in messages if message.level == "WARN")),
        algorithms=tuple(dict.fromkeys((int(each[1]), _ALGORITHMS.get(each[2], each[2])) for each in choices)),
        multi_node_nvlink=bool(first_int(rf" localRank {INTEGER} MNNVL ({INTEGER})", info)),
    )
