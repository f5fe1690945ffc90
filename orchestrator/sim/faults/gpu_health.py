"""Faults inside a GPU. Each is there from the start, or strikes so many seconds into the run."""

from collections.abc import Callable

from orchestrator.sim.faults.kind import PartForm, Site, amount, needs, reads, require, simulates
from orchestrator.sim.hosts import SimGpu
from orchestrator.sim.tools.dmesg import UP_S, KernelRing
from orchestrator.sim.tools.nvidia_smi import GpuHealth, has_ecc

_ONE: tuple[PartForm, ...] = ("NODE:gpuN",)
_WHEN = "the seconds into the run at which it strikes (default: before it)"
_THROTTLED_SHARE = 0.5
"""NVML's header has a hardware slowdown cut the clocks by a factor of two or more."""
_TICK_S = 1.0
_ECC = needs(lambda fabric: has_ecc(fabric.machine), "these GPUs have no ECC")
# The driver's words, and whether it then asks for a reset.
_XIDS = {
    13: ("pid=31337, name=python3, Graphics Exception: ESR 0x504730=0xc01000d 0x504734=0x4", False),
    31: ("pid=31337, name=python3, Ch 00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS faulted", False),
    48: ("An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer", True),
    64: ("Row Remapper: Failed to mark a row for remapping", True),
    79: ("pid='<unknown>', name=<unknown>, GPU has fallen off the bus.", False),
    119: ("pid=2024, name=nvidia-smi, Timeout after 6s of waiting for RPC response from GPU0 GSP!", True),
    149: ("NETIR_LINK_EVT  Fatal   XC0 i0 Link 01 (0x021425c6 0x00000000 0x00000000 0x00000000)", True),
}


def _delay_s(text: str | None) -> float:
    return amount(text or None, 0, "s")


def _strike(site: Site, when: str | None, happen: Callable[[SimGpu], None]) -> None:
    (gpu,) = site.gpus
    if delay_s := _delay_s(when):
        site.world.clock.after(delay_s, lambda: happen(gpu))
    else:
        happen(gpu)


def _log(site: Site, gpu: SimGpu, code: int) -> None:
    words, needs_reset = _XIDS[code]
    line = f"NVRM: Xid (PCI:{gpu.function.address.rpartition('.')[0]}): {code}, {words}"
    site.host.state(KernelRing).lines.append((UP_S + site.world.clock.now_s, line))
    gpu.state(GpuHealth).needs_reset |= needs_reset
    gpu.state(GpuHealth).lost |= code == 79


def _xid_and_time(text: str | None) -> tuple[int, str]:
    code, _, when = (text or "79").partition(",")
    require(code in map(str, _XIDS), f"the Xid must be one of {', '.join(map(str, _XIDS))}, not {code!r}")
    _delay_s(when)
    return int(code), when


@simulates(
    "xid@station-b:gpu0=79",
    _ONE,
    reads(_xid_and_time),
    value=f"{', '.join(map(str, _XIDS))} (default: 79), and perhaps when it strikes, as in 79,60s",
)
def _xid(site: Site) -> None:
    """The driver logs this Xid. 13 and 31 are an application's, 79 loses the GPU, and the rest need a reset."""
    code, when = _xid_and_time(site.value)
    _strike(site, when, lambda gpu: _log(site, gpu, code))


@simulates("ecc-uncorrected@station-b:gpu0", _ONE, _ECC, reads(_delay_s), value=_WHEN)
def _double_bit(site: Site) -> None:
    """The GPU's memory has an error that ECC cannot correct. Its row is remapped at the next reset."""

    def happen(gpu: SimGpu) -> None:
        health = gpu.state(GpuHealth)
        health.uncorrected += 1
        health.remap_pending = True
        _log(site, gpu, 48)

    _strike(site, site.value, happen)


@simulates("row-remap-failed@station-b:gpu0", _ONE, _ECC, reads(_delay_s), value=_WHEN)
def _no_spare_row(site: Site) -> None:
    """The GPU has no spare row left for a bad one."""

    def happen(gpu: SimGpu) -> None:
        gpu.state(GpuHealth).remap_failed = True
        _log(site, gpu, 64)

    _strike(site, site.value, happen)


@simulates(
    "gpu-throttled@station-b:gpu0",
    _ONE,
    reads(lambda text: text == "hot" or _delay_s(text)),
    value=f"`hot` for thermal slowdown, which shows only under load; or {_WHEN}",
)
def _throttle(site: Site) -> None:
    """The power brake halves the GPU's clocks, and with them its copies, collectives and GPUDirect."""
    clock, hot = site.world.clock, site.value == "hot"

    def tick(gpu: SimGpu) -> None:
        gpu.state(GpuHealth).slowed_s += _TICK_S * (bool(gpu.benchmarks) or not hot)
        clock.after(_TICK_S, lambda: tick(gpu))

    def happen(gpu: SimGpu) -> None:
        gpu.clock_share, gpu.state(GpuHealth).slowdown = _THROTTLED_SHARE, "hot" if hot else "brake"
        tick(gpu)

    _strike(site, None if hot else site.value, happen)
