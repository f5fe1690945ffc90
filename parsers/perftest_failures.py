"""What perftest's error messages mean."""

import re
from collections.abc import Sequence
from typing import Literal

from parsers.lines import complaint

Failure = Literal[
    "connect",
    "listen",
    "no-device",
    "port-down",
    "retry-exceeded",
    "completion",
    "memory-registration",
    "gid",
    "mismatch",
    "cuda",
    "usage",
    "exchange",
    "clock",
    "cut-off",
]
"""`completion` includes a row of 0 iterations. `cut-off` is a log that stops early for no reason listed here.

`clock` is a failure to time the CPU's cycles, as on a busy host. perftest then prints a rate of 0 and exits 0.
"""

# perftest follows a cause with the general complaints of each caller above it, so causes come first.
_MESSAGES: tuple[tuple[Failure, str], ...] = (
    ("retry-exceeded", r"Failed status(?: 12:|-[\w ]{1,60}\(12\))"),
    ("completion", r"Failed status(?: \d{1,3}:|-[\w ]{1,60}\(\d{1,3}\))"),
    ("mismatch", r" mismatch: local=|not compatible with versions older than"),
    (
        "cuda",
        r"Unsupported memory type|Failed to load CUDA (?:runtime )?library|Couldn't init GPU context"
        r"|DMA-BUF (?:is not supported on|cannot be used without)|DMABUF (?:must be enabled|requested but)"
        r"|OFED stack does not support DMA-BUF|No data direct support|Data Direct is not supported"
        r"|Couldn't get data direct sysfs path|^cu[A-Z]\w{1,40}(?:\(0?\))? (?:error=|returned \d|failed with error)"
        r"|no available device\(s\) that support CUDA|No such device ID \(|CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE"
        r"|Perftest supports CUDA latency tests with|Perftest doesn't support \w{1,9}(?: memory)? latency test"
        r"|unrecognized option .--use_(?:cuda|data_direct)",
    ),
    ("memory-registration", r"Couldn't (?:allocate|register) MR|[Ff]ailed to create (?:mr|MR)\b"),
    ("port-down", r"Port number \d{1,3} state is \w"),
    ("no-device", r"^IB device \S{1,64} not found|^No IB devices found|Did not detect devices"),
    ("listen", r"Couldn't listen to port|rdma_bind_addr failed|rdma_listen failed"),
    ("gid", r"Failed to modify QP \d{0,10} ?to RTR|Incompatibility issue with GID types"),
    (
        "connect",
        r"Couldn't connect to \S{1,255}:\d|Unexpected CM event bl|times ADDR_ERROR|Function rdma_connect failed"
        r"|rdma_resolve_(?:addr|route) failed|Problem in resolving basic add?ress and port|^Event: RDMA_CM_EVENT_",
    ),
    (
        "usage",
        r"Duplicated argument: |Invalid Command (?:or flag|line)|TOS only valid for|Multiple QPs only available"
        r"|ib_\w{1,12}_(?:bw|lat): (?:unrecognized|invalid) option|Duration mode (?:currently )?doesn't"
        r"|Invalid MTU - |Message Size should be between",
    ),
    ("usage", r"Parser function exited with Error"),
    ("completion", r"Completion with error at|Failed to complete run_iter_|Did not get Message for \d|Bad wc status"),
    ("no-device", r"Unable to find the Infiniband/RoCE device|Couldn't get context for the device"),
    ("gid", r"Unable to Connect the HCA's through the link"),
    ("connect", r"Unable to (?:init the socket connection|create RDMA_CM resources|perform rdma_client function)"),
    (
        "exchange",
        r"^(?:ethernet|rdma)_(?:read|write)_(?:keys|data): |Failed to exchange .{1,40} between server and client"
        r"|Failed to (?:sync|close connection) between server and client"
        r"|Unable to (?:read|write) \w{2,4} socket/rd|Couldn't read remote address",
    ),
    ("mismatch", r"Failed to negotiate parameters"),
    ("clock", r"Correlation coefficient r\^2: "),
)
_SEARCHES = tuple(re.compile(pattern).search for _, pattern in _MESSAGES)


def is_failure(line: str) -> bool:
    return any(search(line) for search in _SEARCHES)


def find_failure(lines: Sequence[str]) -> tuple[Failure, str] | None:
    """The most telling error message in a log, with its kind."""
    return next(((kind, line) for kind, pattern in _MESSAGES if (line := complaint(pattern, lines))), None)
