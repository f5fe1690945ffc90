from orchestrator.checks.bandwidth import Bandwidth


class WriteBandwidth(Bandwidth):
    """ib_write_bw from host memory, on each rail and in each direction, one rail at a time.

    The figure counts only if the run used the right port and the full RDMA MTU, and both ports' counters moved.
    """

    name = "write-bw"
