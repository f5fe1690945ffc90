"""A machine file: what is inside one node. The simulator builds its nodes from one, and `capture` writes one."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from orchestrator.frozen import Frozen
from orchestrator.spec import values as v
from orchestrator.spec.document import Document, Where, raise_problems
from orchestrator.spec.problems import BadValue, quoted
from orchestrator.spec.schema import File, Planes, one_or_more
from orchestrator.spec.shipped import is_path, locate_argument

MAX_CARDS, MAX_PORTS = 64, 255
_ADDRESS = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[01][0-9a-f]\.[0-7])")
_LINK = re.compile(r"(2\.5|5|8|16|32|64|128)(?:\.0)? ?gt/s x([1-9]\d?)(?: of x([1-9]\d?))?")


class Link(NamedTuple):
    speed_gts: float
    width: int
    full_width: int

    def __str__(self) -> str:
        return f"{self.speed_gts:g} GT/s x{self.width}" + f" of x{self.full_width}" * (self.width != self.full_width)


def _link(text: str) -> Link:
    if not (found := _LINK.fullmatch(text.lower())):
        raise BadValue(f"{quoted(text)} is not a PCIe link", "Write it like 32 GT/s x16, or 32 GT/s x8 of x16")
    return Link(float(found[1]), int(found[2]), int(found[3] or found[2]))


def _route(text: str) -> tuple[str, ...]:
    addresses, domain = [], None
    for hop in text.lower().split("/"):
        if not (found := _ADDRESS.fullmatch(hop.strip())) or not (domain := found[1] or domain):
            raise BadValue(f"{quoted(text)} is not a way down a PCI tree", "Write it like 0000:00:01.0/01:00.0")
        addresses.append(f"{domain}:{found[2]}")
    if len(set(addresses)) < len(addresses):
        raise BadValue(f"{quoted(text)} has an address twice", "List each bridge once, from the root port down")
    return tuple(addresses)


def _route_text(route: tuple[str, ...]) -> str:
    domain = route[0].partition(":")[0]
    return "/".join([route[0], *(address.removeprefix(f"{domain}:") for address in route[1:])])


def _version(text: str) -> str:
    if not re.fullmatch(r"\d{1,4}(\.\d{1,4}){1,2}", text):
        raise BadValue(f"{quoted(text)} is not a version", "Write it like 580.95.05")
    return text


Route = Annotated[tuple[str, ...], v.from_text(_route), PlainSerializer(_route_text)]
Links = Annotated[
    tuple[Annotated[Link, v.from_text(_link), PlainSerializer(str)], ...], one_or_more(str), Field(min_length=1)
]
Rate = Annotated[float, Field(gt=0)]
Version = Annotated[str, AfterValidator(_version)]
PortNumber = Annotated[int, Field(ge=1, le=MAX_PORTS)]
Use = Literal["rail", "spare", "other", "smi", "representors"]


class Card(Frozen):
    pci: Route = Field((), description="The addresses from the root port down to it. A software device has none.")
    numa: int = Field(0, ge=-1, le=1023, description="Its NUMA node, or -1.")
    pcie: Links = Field(
        (Link(32, 16, 16),), description="Each link from the root port down; the last repeats. Default: 32 GT/s x16."
    )


class GpuProcess(Frozen):
    name: v.Prose = Field(description="Its program.")
    memory_mib: int = Field(ge=0, description="The GPU memory that it holds.")


class Gpu(Card):
    pci: Route = Field(description="The addresses from the root port down to it.")
    name: v.Prose = Field(description="As nvidia-smi gives it.")
    memory_mib: int = Field(ge=1, description="Its memory, or the system's where that is unified.")
    vbios: v.Prose = Field("97.00.9A.00.0F", description="Its VBIOS version.")
    compute: bool = Field(True, description="false for a display card.")
    processes: tuple[GpuProcess, ...] = Field((), description="The desktop's, which an idle GPU lists.")


class RdmaDevice(Frozen):
    name: v.Name = Field(description="Such as mlx5_0.")
    use: Annotated[Use, BeforeValidator(v.lower)] = Field(
        description="rail; spare, for an empty cage of a rail's NIC; other; smi; or representors."
    )
    layer: Annotated[Literal["ethernet", "infiniband"], BeforeValidator(v.lower)] = Field(
        "ethernet", description="ethernet or infiniband."
    )
    gbps: float = Field(gt=0, le=100_000, description="The rate at which each port trains.")
    width: Annotated[int, Field(ge=1, le=12)] = Field(4, description="The lanes that each port counts.")
    function: int = Field(0, ge=0, le=255, description="Its PCI function, counted from the card's address.")
    virtual_of: int | None = Field(None, ge=0, le=7, description="For a virtual function, its physical one.")
    ports: PortNumber = Field(1, description="How many ports it has.")
    data_ports: tuple[PortNumber, ...] = Field((), description="Those that have a cage, where not all do.")
    netdevs: Annotated[tuple[v.Name, ...], one_or_more(str)] = Field(
        (), description="The interface of each port with a cage. Default: systemd's names."
    )
    linked: bool = Field(True, description="false where no cable gives it a link.")
    up: bool = Field(True, description="false where its interface is switched off.")
    configured: bool = Field(True, description="false where a rail has no address and no RoCE settings yet.")
    mtu: int | None = Field(None, ge=68, le=65520, description="Default: the inventory's on a rail, otherwise 1500.")

    @property
    def cages(self) -> tuple[int, ...]:
        return self.data_ports or (() if self.use in ("smi", "representors") else tuple(range(1, self.ports + 1)))


class Nic(Card):
    model: v.Prose = Field("MT2910 Family [ConnectX-7]", description="As lspci gives it.")
    pci_id: Annotated[str, Field(pattern="^0x[0-9a-f]{4}$")] = Field("0x1021", description="Its PCI device id.")
    board: v.Prose | None = Field(None, description="Its PSID.")
    firmware: v.Prose | None = Field(None, description="Its firmware version.")
    dma: Route = Field((), description="Its Data Direct function. Only the GPU below that switch can be reached.")
    devices: tuple[RdmaDevice, ...] = Field(min_length=1, max_length=MAX_CARDS, description="Its RDMA devices.")


class Nvlink(Frozen):
    links: int = Field(ge=1, le=128, description="Of each GPU.")
    gbytes_s: Rate = Field(description="Of one link, as nvidia-smi gives it.")
    copy_gbytes_s: Rate = Field(description="What a copy between two GPUs gets.")
    between_nodes: bool = Field(False, description="Whether the links leave the node.")


class Software(Frozen):
    kernel: v.Prose = Field("6.8.0-60-generic", description="The kernel's release.")
    gpu_driver: Version = Field("580.95.05", description="It decides nvidia-smi's wording.")
    nic_driver: v.Prose | None = Field(None, description="OFED's version. Left out, the driver is the kernel's own.")
    nccl: Annotated[Version, Field(pattern=r"^\d+\.\d+\.\d+$")] = Field("2.28.7", description="It decides NCCL's log.")
    peermem: bool = Field(False, description="nvidia_peermem is loaded.")
    dmabuf: bool = Field(True, description="The GPU driver can export DMA-BUFs.")
    memlock_bytes: int | None = Field(None, ge=1, description="The locked-memory limit. Default: none.")
    missing: tuple[v.Name, ...] = Field((), description="Programs that are not installed.")


class Socket(NamedTuple):
    """One RDMA port of a machine."""

    nic: Nic
    device: RdmaDevice
    number: int

    @property
    def key(self) -> v.Device:
        return v.Device(self.device.name, self.number)


class Machine(File):
    """What is inside one node."""

    description: v.Prose = Field("", description="What machine this is.")
    sources: dict[v.Prose, v.Prose] = Field({}, description="Which facts come from where.")
    guesses: tuple[v.Prose, ...] = Field((), description="What no source gives.")
    cores_per_socket: int = Field(32, ge=1, le=1024, description="Of each NUMA node.")
    host_memory_gbps: Rate = Field(
        float("inf"), description="What all the NICs together get from host memory. Default: no limit."
    )
    latency_us: Rate = Field(1.9, description="Of a small RDMA write over a direct cable.")
    retrain_s: float = Field(3, gt=0, le=600, description="How long a link takes to come back.")
    planes: Planes = Field(1, description="How many of the rail ports, in the file's order, make one rail.")
    halves: bool = Field(False, description="The planes are PCIe functions of one port.")
    unified_memory: bool = Field(False, description="The GPU uses the system's memory.")
    peer_access: bool = Field(True, description="The GPUs can reach each other's memory.")
    c2c_gbytes_s: tuple[Rate, Rate] | None = Field(None, description="To and from a GPU that is joined chip to chip.")
    nvlink: Nvlink | None = Field(None, description="The compute GPUs' NVLinks.")
    software: Software = Field(Software(), description="What is installed.")
    gpus: tuple[Gpu, ...] = Field((), max_length=MAX_CARDS, description="In CUDA's order.")
    nics: tuple[Nic, ...] = Field((), max_length=MAX_CARDS, description="Every RDMA card, rail or not.")

    @cached_property
    def sockets(self) -> tuple[Socket, ...]:
        return tuple(
            Socket(nic, device, number)
            for nic in self.nics
            for device in nic.devices
            for number in range(1, device.ports + 1)
        )

    def caged(self, *uses: Use) -> list[Socket]:
        return [each for each in self.sockets if each.device.use in uses and each.number in each.device.cages]

    @cached_property
    def data_direct(self) -> bool:
        return any(nic.dma for nic in self.nics)

    @property
    def compute_gpus(self) -> list[Gpu]:
        return [gpu for gpu in self.gpus if gpu.compute]


def load_machine(name_or_path: str) -> Machine:
    path = locate_argument("machine", name_or_path)
    return _read(path) if is_path(name_or_path) else _read_shipped(path)


def _read(path: Path) -> Machine:
    document = Document(path)
    machine = document.root(Machine)
    if not document.problems:
        for flaw in _flaws(machine):
            document.report(*flaw)
    raise_problems([document])
    return machine


_read_shipped = cache(_read)


def _flaws(machine: Machine) -> Iterator[tuple[Where, str, str]]:
    if not (machine.gpus or machine.nics):
        yield (), "the machine has neither GPUs nor NICs", "Write one with `railcheck capture HOST`"
    devices = [device for nic in machine.nics for device in nic.devices]
    routes = [card.pci for card in (*machine.gpus, *machine.nics)] + [nic.dma for nic in machine.nics]
    ends = Counter(route[-1] for route in routes if route) + Counter({hop for route in routes for hop in route[:-1]})
    names = Counter(device.name for device in devices), Counter(name for each in devices for name in each.netdevs)
    for twice in (name for counted in (ends, *names) for name, count in counted.items() if count > 1):
        yield (), f"two parts have {twice}", "Give each an address and a name of its own"
    for index, nic in enumerate(machine.nics):
        if nic.dma and not (len(nic.dma) > 2 and any(gpu.pci[:2] == nic.dma[:2] for gpu in machine.gpus)):
            yield ("nics", index, "dma"), "no GPU is below this function's switch", "Correct `dma`, or the GPU's `pci`"
        for number, device in enumerate(nic.devices):
            if max(device.data_ports, default=0) > device.ports:
                where = ("nics", index, "devices", number, "data_ports")
                yield where, f"{device.name} has only {device.ports} ports", "Correct `ports` or `data_ports`"
    if sum(len(device.cages) for device in devices) > MAX_PORTS - 8:
        yield ("nics",), f"more than {MAX_PORTS - 8} ports have a cage", "List those that do under `data_ports`"
    if (count := len(machine.caged("rail"))) % machine.planes:
        yield ("planes",), f"{count} rail ports do not make rails of {machine.planes} planes", "Correct `planes`"
