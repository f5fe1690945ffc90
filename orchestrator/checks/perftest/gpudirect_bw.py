from orchestrator.checks.perftest.bandwidth import PairBandwidth
from orchestrator.spec.fabric import Fabric


def no_gpudirect(fabric: Fabric) -> str | None:
    if not fabric.gpus.count:
        return "the inventory has no GPUs"
    return None if fabric.gpus.gpudirect else "the platform has no GPUDirect"


class GpuDirectBandwidth(PairBandwidth):
    """ib_write_bw from the memory of each rail's own GPU, on the paths of `write-bw`.

    It uses Data Direct, DMA-BUF or peermem, as the platform, the driver and the perftest build allow, and never falls
    back to host memory.
    """

    name = "gpudirect-bw"

    def absent(self, fabric: Fabric) -> str | None:
        return super().absent(fabric) or no_gpudirect(fabric)
