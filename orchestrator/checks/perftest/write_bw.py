from orchestrator.checks.perftest.bandwidth import PairBandwidth
from orchestrator.checks.perftest.write_runs import Memory
from orchestrator.spec.fabric import Fabric


class WriteBandwidth(PairBandwidth):
    """ib_write_bw from host memory, on each rail and in each direction. The planes of a rail run together.

    The figure counts only if the run used the right port and the full RDMA MTU, and both ports' counters moved. On
    switches the rails run side by side, and a path that misses its limit there is retested with more room.
    """

    name = "write-bw"

    def buffer(self, fabric: Fabric) -> Memory:
        return "host"
