"""Every cause that a finding can have, and how causes bear on each other."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cause:
    meaning: str
    symptom: bool = False
    """It says that something is wrong but not what, so a cause on the same part can account for it."""
    explains: tuple[str, ...] | None = ()
    """The checks whose low figures it accounts for; None for any symptom in any check."""
    stops_tools: bool = False
    """It accounts for a tool that fails or hangs, but for nothing that was measured."""
    fabric_wide: bool = False
    """It is one finding however many parts show it."""
    node_wide: bool = False
    """It is one finding however many parts of one node show it."""
    in_switch: bool = False
    """A switch can give it to all of its ports."""
    itemised: bool = False
    """Each result has something of its own to say, so the finding lists them."""


_GPU_PATH = ("gpudirect-bw", "all-rails", "nccl")

CAUSES = {
    "node-unreachable": Cause("SSH could not connect, or the connection was lost.", stops_tools=True),
    "host-key-unknown": Cause("The node's host key is not in known_hosts."),
    "host-key-changed": Cause("The node's host key differs from the one in known_hosts."),
    "login-refused": Cause("The node refused every key and password."),
    "duplicate-node": Cause("Two names in the inventory are one machine."),
    "no-sudo": Cause("Something that needs root was refused."),
    "tool-missing": Cause("A program is not on the node.", itemised=True),
    "tool-failed": Cause(
        "A program failed, or printed something that could not be trusted.", symptom=True, itemised=True
    ),
    "tool-hangs": Cause("A program did not finish by its deadline.", symptom=True),
    "perftest-unsuitable": Cause("The perftest build cannot use GPU memory as the platform needs."),
    "memlock-low": Cause("A login may lock too little memory for RDMA.", stops_tools=True),
    "device-missing": Cause("An RDMA device in the inventory is not on the node.", node_wide=True),
    "wrong-link-layer": Cause("A port runs InfiniBand where the design is Ethernet."),
    "unconfigured": Cause("A port was never brought up, or has no address.", explains=None, fabric_wide=True),
    "link-down": Cause("A port has no link.", explains=None, in_switch=True),
    "module-overheat": Cause("A cable's module is too hot.", explains=None),
    "wrong-link-speed": Cause("A link trained at another speed than the design's.", explains=None, in_switch=True),
    "link-flap": Cause("A link went down during the run.", explains=None, in_switch=True),
    "dirty-optic-ber": Cause("A link damaged data beyond what FEC could repair.", explains=None, in_switch=True),
    "rails-crossed": Cause(
        "A cable goes to a port or switch of another rail.", explains=None, node_wide=True, itemised=True
    ),
    "cabling-unknown": Cause("The far end of a port could not be learned.", fabric_wide=True),
    "mtu-host-mismatch": Cause("A port's MTU is not the design's.", explains=None),
    "mtu-1500-everywhere": Cause("Jumbo frames were never set up on a rail.", explains=None, fabric_wide=True),
    "mtu-switch-blackhole": Cause("Something between two ports drops large frames.", explains=None, in_switch=True),
    "address-wiped": Cause("An address was removed during the run, or is about to be.", explains=None),
    "duplicate-address": Cause("Two ports have one address.", explains=None),
    "same-subnet-arp-flux": Cause(
        "Two interfaces share a subnet and are not kept apart.", explains=None, node_wide=True
    ),
    "wrong-route": Cause("A rail's traffic would leave by another interface."),
    "gid-wrong-type": Cause("A port has no RoCE v2 GID for its address."),
    "pfc-ecn-mismatch": Cause("Trust, PFC or ToS is not as designed.", explains=None, fabric_wide=True, itemised=True),
    "firewall-blocks-control": Cause("Pings pass and TCP connections do not."),
    "no-path": Cause("Nothing gets from one port to another.", symptom=True, in_switch=True),
    "packet-loss": Cause("Packets were lost or sent again.", symptom=True, in_switch=True),
    "wire-silent": Cause("A benchmark reported traffic that the port's counters did not see."),
    "below-limit": Cause("A measurement misses its limit, and no check shows why.", symptom=True, in_switch=True),
    "marginal": Cause("A measurement missed its limit narrowly, and passed when repeated.", symptom=True),
    "counters-reset": Cause("Counters were cleared during the run, so their growth is unknown."),
    "gpu-count": Cause("A node has another number of GPUs than the design."),
    "gpu-busy": Cause("A GPU is in use, so its node was left alone."),
    "pcie-downtrain": Cause(
        "A PCIe link trained below what its ends can do.",
        explains=("write-bw", "nvbandwidth", *_GPU_PATH),
        node_wide=True,
    ),
    "pcie-unknown": Cause("A PCIe link cannot be seen.", fabric_wide=True),
    "wrong-numa": Cause("A NIC is on another socket than every GPU.", explains=_GPU_PATH, node_wide=True),
    "acs-redirect": Cause(
        "PCIe access control sends GPU traffic through the CPU.", explains=("nvbandwidth", *_GPU_PATH)
    ),
    "data-direct-acs": Cause("The ACS and IOMMU set-up that Data Direct needs is missing.", explains=_GPU_PATH),
    "gdr-missing": Cause("The NIC cannot reach GPU memory.", explains=_GPU_PATH),
    "test-waived": Cause("nvbandwidth did not run a test.", node_wide=True),
    "mpi-singletons": Cause("nccl-tests ran as separate copies, not as one job."),
    "mpirun-wrong-interface": Cause("The ranks tried to meet on an interface that does not join the nodes."),
    "wrong-ranks": Cause("nccl-tests ran on other GPUs or hosts than were meant."),
    "version-skew": Cause("The nodes run different versions of NCCL or perftest."),
    "nccl-socket-fallback": Cause("NCCL used TCP instead of RDMA."),
    "one-rail-only": Cause("NCCL left a rail unused."),
    "nccl-wrong-values": Cause("A collective gave wrong results."),
    "nccl-release-regression": Cause("NCCL is slow on sound links. Only ever a suspect."),
    "carries-ssh": Cause("A change was refused, because the port carries the SSH login."),
    "change-failed": Cause("A change could not be made."),
    "no-partner": Cause("A port has nobody to send to."),
    "no-limit": Cause("A measurement has no limit to be held against.", fabric_wide=True),
    "nothing-measured": Cause("A step, or the whole run, gave no result."),
    "not-recorded": Cause("A replay needs an answer that the recorded run does not hold.", fabric_wide=True),
    "node-busy": Cause("A node's rails carry someone's traffic, so it was left alone."),
    "regression": Cause(
        "A measurement is within its limit, but worse than its baseline.", symptom=True, in_switch=True
    ),
    "below-fleet": Cause("A measurement is as in its baseline, but worse than its peers.", symptom=True),
    "baseline-missing": Cause("The baseline has a part that the run lacks."),
    "baseline-new": Cause("The run has measurements that the baseline lacks."),
    "not-comparable": Cause("Nothing in the run is like anything in the baseline."),
    "waiver-expired": Cause("A waiver in the inventory is past its date."),
    "time-limit": Cause("The run reached its playbook's time limit."),
    "unfinished": Cause("The run is still going, or was killed."),
    "interrupted": Cause("The run was stopped before its end."),
    "internal-error": Cause("railcheck itself failed in a step."),
}
