"""ib_write_bw and ib_write_lat. The server waits; the client then drives the test for both ends."""

import asyncio
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache, partial
from typing import NoReturn, TypeVar

from orchestrator.sim import switches
from orchestrator.sim.hosts import SimGpu
from orchestrator.sim.network import largest_packet
from orchestrator.sim.ports import RDMA_MTUS, ROCE_HEADERS_BYTES, Gid, RailPort
from orchestrator.sim.process import Exit, Process, forever, installed
from orchestrator.sim.tools.cuda import visible_gpus, working
from orchestrator.sim.traffic import FlowEnd, RdmaFlow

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
    "--sl": "-S",
    "--CPU-freq": "-F",
    "--qp-timeout": "-u",
    "--help": "-h",
    "--version": "-V",
}
_SHORT = "d:i:x:p:s:q:n:D:f:m:T:S:u:FhV"
_LONG = (
    *(name[2:] + "=" * (f"{short[1]}:" in _SHORT) for name, short in _LONG_NAMES.items()),
    *("report_gbits", "tclass=", "use_cuda=", "use_cuda_bus_id=", "use_cuda_dmabuf", "use_data_direct"),
    *("bind_source_ip=", "pkey_index=", "ipv6-addr"),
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
    ("-S, --sl=<sl>", "SL (default 0)"),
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
    service_level: int
    ip_version: int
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
    """Beside an image that can give another, a node has only its distribution's build."""
    tools = process.world.fabric.tools
    in_image = tools.image and tools.runtime != "pyxis" and process.program not in process.host.software.image_lacks
    packaged = in_image and not process.contained
    return bool(process.host.gpus) and process.host.software.perftest_cuda and not packaged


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
class _OptionCache:
    """The command lines seen so far. Every node of a cluster is given the same few, but for the server's name."""

    options: dict[tuple[str, bool, tuple[str, ...]], tuple[Options, str | None]] = field(default_factory=dict)


def read_options(process: Process, args: list[str]) -> tuple[Options, str | None]:
    """The options, and for a client the name of its server."""
    named_last = len(args) > 1 and not (args[-1].startswith("-") or args[-2].startswith("-"))
    rest = args[:-1] if named_last else args
    seen, key = process.world.state(_OptionCache).options, (process.program, _has_cuda(process), tuple(rest))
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
        service_level=number("-S", "Service Level", 0, 0, 15),
        ip_version=6 if "--ipv6-addr" in flags else 4,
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
    for error_text, found in conflicts.items():
        if found:
            process.fail(error_text)
    if 0 < duration_s <= 2 * options.margin_s:
        process.not_modelled(["-D", flags["-D"], "-f", flags["-f"]])
    return options


WAITING = ("", "*" * 36, "* Waiting for client to connect... *", "*" * 36)
_SEQUENCES = 251


@lru_cache(maxsize=4096)
def banner(options: Options, device: str, mtu: int, gid_index: int | None) -> str:
    """`gid_index` is None on InfiniBand, where LIDs are used."""
    latency = options.latency
    lines = [
        RULE,
        f"                    RDMA_Write {'Latency' if latency else 'BW'} Test",
        f" Dual-port       : OFF\t\tDevice         : {device}",
        f" Number of qps   : {options.queue_pairs}\t\tTransport type : IB",
        " Connection type : RC\t\tUsing SRQ      : OFF",
        f" PCIe relax order: {'OFF' if latency else 'ON'}\t\tLock-free      : OFF",
        " ibv_wr* API     : ON\t\tUsing DDP      : OFF",
        *([" TX depth        : 1"] if latency else [" TX depth        : 128", " CQ Moderation   : 1"]),
        f" Mtu             : {mtu}[B]",
        f" Link type       : {'IB' if gid_index is None else 'Ethernet'}",
        *([] if gid_index is None else [f" GID index       : {gid_index}"]),
        f" Max inline data : {220 if latency else 0}[B]",
        " rdma_cm QPs\t : OFF",
        " Data ex. method : Ethernet",
        RULE,
    ]
    return "\n".join(lines)


def address_lines(lid: int, gid: Gid | None, queue_pairs: int, pid: int) -> str:
    """One end's queue pairs, each described as the local one."""
    own = f" local address: LID {f'{lid:#04x}' if lid else '0000'} "
    gid_line = f"\n GID: {gid.decimal}" if gid else ""
    return own + f"{gid_line}\n{own}".join(_queues(queue_pairs, pid % _SEQUENCES)) + gid_line


@lru_cache(maxsize=1024)
def _queues(count: int, seed: int) -> list[str]:
    return [
        f"QPN {0x129 + n:#06x} PSN {(seed + n + 1) * 7919 % 0xFFFFFF:#08x} RKey 0x184300 "
        f"VAddr {0x7F8CFE000000 + (n << 16):#016x}"
        for n in range(count)
    ]


def header(options: Options) -> str:
    if not options.latency:
        unit = "Gb/sec" if options.gbits else "MiB/sec"
        return f" #bytes     #iterations    BW peak[{unit}]    BW average[{unit}]   MsgRate[Mpps]"
    if options.duration_s:
        return " #bytes        #iterations       t_avg[usec]    tps average"
    return (
        " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]"
        "   99% percentile[usec]   99.9% percentile[usec] "
    )


def bandwidth_row(options: Options, rate_gbps: float, measured_s: float) -> str:
    messages_per_s = rate_gbps * 1e9 / 8 / options.size_bytes
    average = rate_gbps if options.gbits else rate_gbps * 1e9 / 8 / 2**20
    iterations = round(messages_per_s * measured_s)
    peak = 0 if options.duration_s or options.iterations > 20000 else average * 1.001
    size, mpps = options.size_bytes, messages_per_s / 1e6
    if rate_gbps < 0.1:
        return f" {size:<7}    {iterations}           {peak:<7.6f}            {average:<7.6f}            {mpps:<7.6f}"
    return f" {size:<7}    {iterations:<10}       {peak:<7.2f}            {average:<7.2f}\t\t     {mpps:<7.6f}"


def latency_row(options: Options, mean_us: float, rng: random.Random) -> str:
    if options.duration_s:
        per_s = 1e6 / (2 * mean_us)
        iterations = round(per_s * options.duration_s / 2)
        return f" {options.size_bytes:<7}       {iterations}            {mean_us:<7.2f}        {per_s:<7.2f}"
    worst_us = mean_us * rng.uniform(1.3, 2.2)
    return (
        f" {options.size_bytes:<7} {options.iterations}          {mean_us * 0.96:<7.2f}        {worst_us:<7.2f}"
        f"      {mean_us * 0.997:<7.2f}  \t       {mean_us:<7.2f}     \t0.00   \t\t{mean_us * 1.08:<7.2f} \t\t"
        f"{worst_us:<7.2f}"
    )


ENOMEM, EFAULT, ENOTSUPP = 12, 14, 524
_LONG_ADDRESS = len("00000000:00:00.0")
_BUFFER = "0x7f8cfe000000"


def _give_up(process: Process, *reasons: str) -> NoReturn:
    process.fail(*reasons, "failed to create mr", "Failed to create MR", " Couldn't create IB resources")


def _refused(process: Process, errno: int) -> NoReturn:
    _give_up(process, f"Couldn't allocate MR with error={errno}")


def register(process: Process, options: Options, port: RailPort) -> FlowEnd:
    host, software = process.host, process.host.software
    buffer_bytes = 2 * options.size_bytes * options.queue_pairs
    if not options.cuda:
        if software.memlock_bytes and buffer_bytes > software.memlock_bytes and not process.root:
            _refused(process, ENOMEM)
        return FlowEnd(port)
    gpu = _pick_gpu(process, options)
    if options.dmabuf and not software.dmabuf:
        process.fail("DMA-BUF is not supported on this GPU", "Failed to init memory", " Couldn't create IB resources")
    process.say(f"CUDA device integrated: {host.machine.unified_memory:d}")
    if host.machine.unified_memory:
        process.say(f"allocated GPU buffer address at {_BUFFER}")
        return FlowEnd(port)
    if options.dmabuf:
        process.say(
            f"using DMA-BUF for GPU buffer address at {_BUFFER} aligned at {_BUFFER} with aligned size {buffer_bytes}"
        )
    process.say(f"allocated GPU buffer of a {buffer_bytes} address at {_BUFFER} for type CUDA_MEM_DEVICE")
    arguments = f"(offset=0, size={buffer_bytes}, addr={_BUFFER}, fd=39) for QP #0"
    if options.data_direct:
        if not (function := host.tree.dma_functions.get(port.function)):
            _give_up(process, "Couldn't get data direct sysfs path with error=19", "No data direct support")
        process.say(f"Using data direct device at {function.path}", f"Calling mlx5dv_reg_dmabuf_mr{arguments}")
        # The driver maps a GPU's memory only for a DMA function in the same IOMMU group.
        if host.iommu_groups_split or not function.shares_switch(gpu.function):
            _refused(process, ENOTSUPP)
    elif options.dmabuf:
        process.say(f"Calling ibv_reg_dmabuf_mr{arguments}")
    elif not software.peermem:
        _refused(process, EFAULT)
    return FlowEnd(port, gpu, options.data_direct)


@cache
def _listing(buses: tuple[int, ...]) -> str:
    lines = (f"CUDA device {n}: PCIe address is {bus:02X}:00" for n, bus in enumerate(buses))
    return "\n".join(("Listing all CUDA devices in system:", *lines))


def _pick_gpu(process: Process, options: Options) -> SimGpu:
    gpus, ordinal = visible_gpus(process.host, process.env), options.cuda_ordinal or 0
    no_memory = ("Failed to init memory", " Couldn't create IB resources")
    process.say("initializing CUDA")
    if bus_id := options.cuda_bus_id:
        process.say(f"Finding PCIe BUS {bus_id}")
        # CUDA takes the domain with four digits or with eight.
        address = bus_id.lower().removeprefix("0000") if len(bus_id) == _LONG_ADDRESS else bus_id.lower()
        found = [n for n, gpu in enumerate(gpus) if gpu.function.address == address]
        if not found:
            process.fail(
                f"cuDeviceGetByPCIBusId failed with error: 101; Failed to get PCI Bus ID ({bus_id})", *no_memory
            )
        ordinal = found[0]
        process.say(f"Picking GPU number {ordinal}")
    if ordinal >= len(gpus):
        process.fail(f"No such device ID ({ordinal}) exists in system", "Couldn't init GPU context: 1", *no_memory)
    process.say(
        _listing(tuple([gpu.function.bus for gpu in gpus])),
        "",
        f"Picking device No. {ordinal}",
        f"[pid = {process.pid}, dev = {ordinal}] device name = [{gpus[ordinal].name}]",
        "creating CUDA Ctx",
        "making it the current CUDA Ctx",
    )
    return gpus[ordinal]


SET_UP_S = 2.0
GPU_SET_UP_S = 5.0
RETRY_TIMEOUT_S = 0.5
MESSAGES_PER_S = 5e6
"""What one thread can post, which is the limit for small messages."""
SWITCH_LATENCY_US = 0.6
_NEXT_GID_SLOT = {4: 8, 8: 6, 6: 4}
_PEER_GONE = ("ethernet_read_keys: Couldn't read remote address", " Failed to exchange data between server and clients")

T = TypeVar("T")


@dataclass(eq=False)
class _Peer:
    process: Process
    options: Options
    port: RailPort
    gid_index: int | None
    gid: Gid | None
    addresses: str
    status: asyncio.Future[int]


class _Timed(RdmaFlow):
    """A flow that is measured only between its margins."""

    window_s = (0.0, 0.0)
    measured_gbits = 0.0

    def advance(self, now_s: float) -> None:
        begins_s, ends_s = self.window_s
        self.measured_gbits += self.rate_gbps * max(0.0, min(now_s, ends_s) - max(self.settled_s, begins_s))
        super().advance(now_s)


@installed("ib_write_bw", "ib_write_lat")
async def perftest(process: Process, args: list[str]) -> None:
    process.buffered = True
    options, server = read_options(process, args)
    end = _open(process, options)
    port = end.port
    port.open_contexts += 1
    try:
        await (_serve(end) if server is None else _call(end, server))
    finally:
        end.status.cancel()
        port.open_contexts -= 1
        if port.gids_drift and not port.open_contexts:
            port.first_gid = _NEXT_GID_SLOT[port.first_gid]


def _open(process: Process, options: Options) -> _Peer:
    host = process.host
    if options.duration_s and not options.latency:
        process.say(" WARNING: BW peak won't be measured in this run.")
    ports = host.rdma_ports(options.device or host.ports[0].device) if host.ports else {}
    if not ports:
        reason = f"IB device {options.device} not found" if options.device else "No IB devices found"
        process.fail(reason, " Unable to find the Infiniband/RoCE device")
    no_context = " Couldn't get context for the device"
    port = ports.get(options.device_port) or process.fail(" Unable to query port attributes", no_context)
    if not port.active:
        state = "Init" if port.carrier else "Down"
        process.fail(f" Port number {port.number} state is {state}", " Couldn't set the link layer", no_context)
    gids, index = port.gids, options.gid_index
    if index is None and not port.infiniband:
        index = max(gids, key=lambda n: (gids[n].address.version == 4, gids[n].version))
    gid = None if index is None else gids.get(index)
    addresses = address_lines(port.lid, gid, options.queue_pairs, process.pid)
    return _Peer(process, options, port, index, gid, addresses, asyncio.get_running_loop().create_future())


async def _serve(server: _Peer) -> None:
    process, tcp_port = server.process, server.options.tcp_port
    listeners = process.host.listeners
    process.say(*WAITING)
    if tcp_port in listeners:
        process.fail(f"Couldn't listen to port {tcp_port}", " Unable to init the socket connection")
    listeners[tcp_port] = server
    process.port = tcp_port
    try:
        raise Exit(await server.status)
    finally:
        if listeners.get(tcp_port) is server:
            del listeners[tcp_port]


async def _call(client: _Peer, name: str) -> None:
    process, tcp_port = client.process, client.options.tcp_port
    address = process.world.resolve(name)
    if address and address.version != client.options.ip_version:
        process.fail("Problem in resolving basic address and port", " Unable to init the socket connection")
    source = process.world.resolve(client.options.source) if client.options.source else None
    host = process.world.network.connect(process.host, address, source) if address else None
    # The server takes one connection and stops listening, and the client tries only once.
    server = host.listeners.pop(tcp_port, None) if host else None
    if not isinstance(server, _Peer):
        unable = "Unable to open file descriptor for socket connection Unable to init the socket connection"
        process.fail(f"Couldn't connect to {name}:{tcp_port}", unable)
    try:
        await _test(client, server)
        if server.status.done():
            process.fail(*_PEER_GONE)
        server.status.set_result(0)
    finally:
        if not server.status.done():
            server.process.warn(*_PEER_GONE)
            server.status.set_result(1)


def _on_both(client: _Peer, server: _Peer, step: Callable[[_Peer, _Peer], T]) -> tuple[T, T]:
    """Take a step at each end. An end that fails says why, and the other learns only that its peer has gone."""
    try:
        theirs = step(server, client)
    except Exit as failure:
        if not server.status.done():
            server.status.set_result(failure.status)
        step(client, server)
        client.process.fail(*_PEER_GONE)
    return step(client, server), theirs


def _negotiate(end: _Peer, peer: _Peer) -> None:
    if end.options.negotiated == peer.options.negotiated:
        return
    for name, value in end.options.negotiated.items():
        if (theirs := peer.options.negotiated[name]) != value:
            end.process.fail(f" {name} mismatch: local={value:d}, remote={theirs:d}", " Failed to negotiate parameters")


def _connect(end: _Peer, peer: _Peer, mtu: int) -> bool:
    """Bring the queue pairs up. True if packets then arrive at the port that the peer opened."""
    process, options, network = end.process, end.options, end.process.world.network
    process.say(banner(options, end.port.device, mtu, end.gid_index))
    if end.port.infiniband:
        # Nothing is resolved first, so a wrong partition or a dead path shows only when data is sent.
        process.say(end.addresses, peer.addresses.replace("local", "remote"), RULE, header(options))
        return bool(network.rdma_mtu(end.port, peer.port, (options.pkey_index, peer.options.pkey_index)))
    hearer = None
    if end.gid and peer.gid:
        process.say(end.addresses, peer.addresses.replace("local", "remote"))
        own, target = end.gid.address, peer.gid.address
        if own.version != target.version:
            process.fail(
                "", " Found Incompatibility issue with GID types.", " Please Try to use a different IP version."
            )
        if own.version == 6 and (own.is_link_local or target.is_link_local):
            hearer = end.port.segment.members.get(peer.port.host)
        elif end.port.holds(own):
            hearer = network.deliver(end.port, target)
    if not (hearer and end.gid and peer.gid):
        process.fail("Failed to modify QP 297 to RTR", " Unable to Connect the HCA's through the link")
    process.say(RULE, header(options))
    return hearer is peer.port and end.gid.version == peer.gid.version


async def _test(client: _Peer, server: _Peer) -> None:
    process, options, world = client.process, client.options, client.process.world
    _on_both(client, server, _negotiate)
    await world.clock.sleep(GPU_SET_UP_S if options.cuda or server.options.cuda else SET_UP_S)
    source, sink = _on_both(client, server, lambda end, _: register(end.process, end.options, end.port))
    mtu = min(client.port.rdma_mtu, server.port.rdma_mtu, options.mtu, server.options.mtu)
    arrives = all(_on_both(client, server, partial(_connect, mtu=mtu)))
    demand_gbps = options.size_bytes * 8 * MESSAGES_PER_S / 1e9
    flow = _Timed(
        source, sink, min(mtu, options.size_bytes), options.tos, demand_gbps, options.queue_pairs, options.service_level
    )
    fits = flow.packet_bytes + ROCE_HEADERS_BYTES + client.port.more_header_bytes <= largest_packet(
        client.port, server.port
    )
    if not arrives and options.latency and not client.port.infiniband:
        # Seen on crossed rails: each end polls its memory for a write that never comes.
        await forever()
    if not arrives and options.duration_s:
        # Seen on crossed rails: the timer ends the test before any error does, and it exits 0.
        await world.clock.sleep(options.duration_s)
        row = bandwidth_row(options, 0, 0)
    elif arrives and fits:
        with working([side.gpu for side in (source, sink) if side.gpu], kernels=False):
            row = await (_latency if options.latency else _bandwidth)(process, options, flow)
    else:
        await world.clock.sleep(RETRY_TIMEOUT_S)
        client.port.counts["retries_exceeded"] += 1
        process.fail(
            " Completion with error at client",
            " Failed status-transport retry counter exceeded (12): wr_id 0 syndrom 0x81",
            "scnt=1, ccnt=0" if options.latency else "scnt=128, ccnt=0",
        )
    for end in (client, server):
        end.process.say(row, RULE)


def _subject(process: Process, flow: RdmaFlow) -> str:
    return f"{process.program} {flow.source.port.mac} {flow.sink.port.mac}"


async def _bandwidth(process: Process, options: Options, flow: _Timed) -> str:
    world = process.world
    margin_s = options.margin_s if options.duration_s else 0
    with world.traffic.carrying([flow], lazily=bool(options.duration_s)):
        if not (options.duration_s or flow.rate_gbps):
            await forever()
        all_bits = 8 * options.size_bytes * options.iterations * options.queue_pairs
        measured_s = options.duration_s - 2 * margin_s or all_bits / (flow.rate_gbps * 1e9)
        begins_s = world.clock.now_s + margin_s
        flow.window_s = begins_s, begins_s + measured_s
        await world.clock.sleep(measured_s + 2 * margin_s)
    rate_gbps = flow.measured_gbits / measured_s
    return bandwidth_row(options, rate_gbps * world.jitter(world.rng(_subject(process, flow))), measured_s)


async def _latency(process: Process, options: Options, flow: RdmaFlow) -> str:
    world, port = process.world, flow.source.port
    rng = world.rng(_subject(process, flow))
    wire_us = options.size_bytes * 8 / (port.speed_gbps * 1e3)
    switches_us = SWITCH_LATENCY_US * switches.hops(port.switch, flow.sink.port.switch)
    mean_us = (world.fabric.machine.latency_us + switches_us + wire_us) * world.jitter(rng)
    took_s = options.duration_s or options.iterations * 2 * mean_us / 1e6
    await world.clock.sleep(took_s)
    for way in (flow, RdmaFlow(flow.sink, flow.source, flow.packet_bytes, flow.tos)):
        way.count(took_s / (2 * mean_us / 1e6) * options.size_bytes)
    return latency_row(options, mean_us, rng)
