"""perftest's command line."""

from dataclasses import dataclass, field
from functools import cached_property

from orchestrator.sim.ports import RDMA_MTUS
from orchestrator.sim.process import Process

VERSION = "6.28"
RULE = "-" * 87
PARSER_FAILED = " Parser function exited with Error"
_TWO_SERVERS = (" Invalid Command line. Please check command rerun ", PARSER_FAILED)

_LONG_NAMES = {
    "--ib-dev": "-d",
    "--ib-port": "-i",
    "--gid-index": "-x",
    "--port": "-p",
    "--size": "-s",
    "--qp": "-q",
    "--iters": "-n",
    "--duration": "-D",
    "--margin": "-f",
    "--mtu": "-m",
    "--tos": "-T",
    "--CPU-freq": "-F",
    "--qp-timeout": "-u",
    "--help": "-h",
    "--version": "-V",
}
_SHORT = "d:i:x:p:s:q:n:D:f:m:T:u:FhV"
_LONG = (
    *(name[2:] + "=" * (f"{short[1]}:" in _SHORT) for name, short in _LONG_NAMES.items()),
    *("report_gbits", "tclass=", "use_cuda=", "use_cuda_bus_id=", "use_cuda_dmabuf", "use_data_direct"),
    *("bind_source_ip=", "pkey_index="),
)
_HELP = (
    ("-d, --ib-dev=<dev>", "Use IB device <dev> (default first device found)"),
    ("-D, --duration", "Run test for a customized period of seconds."),
    ("-f, --margin", "measure results within margins. (default=2sec)"),
    ("-F, --CPU-freq", "Do not show a warning even if cpufreq_ondemand module is loaded"),
    ("-h, --help", "Show this help screen."),
    ("-i, --ib-port=<port>", "Use port <port> of IB device (default 1)"),
    ("-m, --mtu=<mtu>", "MTU size : 256 - 4096 (default port mtu)"),
    ("-n, --iters=<iters>", "Number of exchanges (at least 5)"),
    ("-p, --port=<port>", "Listen on/connect to port <port> (default 18515)"),
    ("-q, --qp=<num of qp's>", "Num of qp's(default 1)"),
    ("-s, --size=<size>", "Size of message to exchange"),
    ("-u, --qp-timeout=<timeout>", "QP timeout, 4 usec * 2^(timeout), default 14"),
    ("-V, --version", "Display version number"),
    ("-x, --gid-index=<index>", "Test uses GID with GID index"),
    ("    --bind_source_ip", "Source IP of the interface used for connection establishment"),
    ("    --pkey_index=<pkey index>", "PKey index to use for QP"),
    ("    --report_gbits", "Report Max/Average BW of test in Gbit/sec (instead of MiB/sec)"),
    ("    --tclass=<value>", "Set the Traffic Class in GRH (if GRH is in use)"),
)
_CUDA_HELP = (
    ("    --use_cuda=<cuda device id>", "Use CUDA specific device for GPUDirect RDMA testing"),
    ("    --use_cuda_bus_id=<cuda full BUS id>", "Use CUDA specific device, based on its full PCIe address"),
    ("    --use_cuda_dmabuf", "Use CUDA DMA-BUF for GPUDirect RDMA testing"),
    ("    --use_data_direct", "Use Data-Direct CUDA DMA-BUF for GPUDirect RDMA testing"),
)


@dataclass(frozen=True, eq=False)
class Options:
    latency: bool
    source: str | None
    device: str | None
    device_port: int
    gid_index: int | None
    pkey_index: int
    tcp_port: int
    size_bytes: int
    queue_pairs: int
    iterations: int
    duration_s: int
    margin_s: int
    mtu: int
    tos: int
    gbits: bool
    cuda_ordinal: int | None
    cuda_bus_id: str | None
    dmabuf: bool
    data_direct: bool

    @cached_property
    def cuda(self) -> bool:
        return self.cuda_ordinal is not None or self.cuda_bus_id is not None

    @cached_property
    def negotiated(self) -> dict[str, int]:
        """What both ends have to agree on."""
        return {
            "tst": self.latency,
            "size": self.size_bytes,
            "iters": self.iterations,
            "num_of_qps": self.queue_pairs,
            "duration": self.duration_s,
            "report_fmt": self.gbits,
        }


def _has_cuda(process: Process) -> bool:
    return bool(process.host.gpus) and process.host.software.perftest_cuda


def _flags(process: Process, args: list[str]) -> tuple[dict[str, str], list[str]]:
    given, words = process.options(args, _SHORT, _LONG)
    flags: dict[str, str] = {}
    for name, value in given:
        flag = _LONG_NAMES.get(name, name)
        if flag in flags:
            process.fail(f" Duplicated argument: {name.removeprefix('--')} ", PARSER_FAILED)
        if flag == "-V":
            process.quit(f"Version: {VERSION}")
        if flag == "-h":
            usage = f"  {process.program}            start a server and wait for connection"
            rows = _HELP + (_CUDA_HELP if _has_cuda(process) else ())
            process.quit("Usage:", usage, "", "Options:", *(f"  {left}  {right}" for left, right in rows))
        if flag.startswith(("--use_cuda", "--use_data")) and not _has_cuda(process):
            process.say(" Data Direct is not supported" if "data" in flag else " Unsupported memory type")
            process.fail(PARSER_FAILED)
        if flag == "--use_cuda_dmabuf" and not {"--use_cuda", "--use_cuda_bus_id"} & flags.keys():
            process.fail("CUDA DMA-BUF cannot be used without CUDA", PARSER_FAILED)
        flags[flag] = value
    if len(words) > 1:
        process.fail(*_TWO_SERVERS)
    return flags, words


@dataclass
class _Understood:
    """The command lines seen so far. Every node of a cluster is given the same few, but for the server's name."""

    options: dict[tuple[str, bool, tuple[str, ...]], tuple[Options, str | None]] = field(default_factory=dict)


def read_options(process: Process, args: list[str]) -> tuple[Options, str | None]:
    """The options, and for a client the name of its server."""
    named_last = len(args) > 1 and not (args[-1].startswith("-") or args[-2].startswith("-"))
    rest = args[:-1] if named_last else args
    seen, key = process.world.state(_Understood).options, (process.program, _has_cuda(process), tuple(rest))
    if key not in seen:
        flags, words = _flags(process, rest)
        seen[key] = _options(process, flags), next(iter(words), None)
    options, server = seen[key]
    if named_last and server:
        process.fail(*_TWO_SERVERS)
    return options, args[-1] if named_last else server


def _options(process: Process, flags: dict[str, str]) -> Options:
    latency = process.program.endswith("_lat")

    def number(flag: str, name: str, default: int, low: int, high: int = 2**31 - 1) -> int:
        if flag not in flags:
            return default
        text = flags[flag]
        scale = {"K": 1 << 10, "M": 1 << 20}.get(text[-1:], 1) if flag == "-s" else 1
        digits = text[:-1] if scale > 1 else text
        if not digits.isdecimal():
            process.fail(f" {name} argument {text} should be int", PARSER_FAILED)
        if not low <= int(digits) * scale <= high:
            process.fail(f" {name} should be between {low} and {high}", PARSER_FAILED)
        return int(digits) * scale

    duration_s = number("-D", "Duration period", 0, 1)
    options = Options(
        latency=latency,
        source=flags.get("--bind_source_ip"),
        device=flags.get("-d"),
        device_port=number("-i", "IB Port", 1, 1, 255),
        gid_index=number("-x", "Gid index", 0, 0, 64) if "-x" in flags else None,
        pkey_index=number("--pkey_index", "PKey index", 0, 0, 65535),
        tcp_port=number("-p", "Port", 18515, 1, 65535),
        size_bytes=number("-s", "Message Size", 2 if latency else 65536, 1),
        queue_pairs=number("-q", "num of Qps", 1, 1, 16384),
        iterations=number("-n", "Iteration num", 1000 if latency else 5000, 5, 100_000_000),
        duration_s=duration_s,
        margin_s=number("-f", "Margin", duration_s // 4, 0),
        mtu=number("-m", "MTU", RDMA_MTUS[-1], RDMA_MTUS[0], RDMA_MTUS[-1]),
        tos=number("--tclass", "Traffic Class", 0, 0, 255),
        gbits="--report_gbits" in flags,
        cuda_ordinal=number("--use_cuda", "CUDA device", 0, 0) if "--use_cuda" in flags else None,
        cuda_bus_id=flags.get("--use_cuda_bus_id"),
        dmabuf="--use_cuda_dmabuf" in flags,
        data_direct="--use_data_direct" in flags,
    )
    conflicts = {
        " Multiple QPs only available on bw tests": latency and options.queue_pairs > 1,
        " Invalid MTU - the valid values are 256, 512, 1024, 2048 and 4096": options.mtu not in RDMA_MTUS,
        " TOS only valid for rdma_cm based QP and RawEth QP ": "-T" in flags,
        " DMABUF must be enabled in order to use Data Direct ": options.data_direct and not options.dmabuf,
        "Perftest supports CUDA latency tests with read/send verbs only": latency and options.cuda,
    }
    for complaint, found in conflicts.items():
        if found:
            process.fail(complaint)
    if 0 < duration_s <= 2 * options.margin_s:
        process.not_modelled(["-D", flags["-D"], "-f", flags["-f"]])
    return options
