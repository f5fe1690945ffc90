"""The causes that several checks give, and how each bears on findings, blocks and waivers."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic_core import core_schema

Trait = Literal[
    "rail-bandwidth",
    "gpudirect",
    "gpu-copy",
    "nvlink",
    "collective",
    "uplinks",
    "cables",
    "full-load",
    "counters",
    "link-loss",
    "versions",
    "switches",
]
"""What a check declares that it measures. Faults block checks, and explain their low figures, by these."""


@dataclass(frozen=True, eq=False, repr=False)
class Cause(str):
    """It is equal to its name, so it is stored, printed and waived as that."""

    name: str
    meaning: str
    symptom: bool = False
    """It says that something is wrong but not what, so a cause on the same part can account for it."""
    explains: tuple[Trait, ...] | None = ()
    """It accounts for the low figures of checks with one of these traits; None for any symptom in any check."""
    leads_to: tuple[str, ...] = ()
    """Where it fails a part, it accounts for these causes on that part or its whole node, or seen only from there."""
    proves_a_loss: bool = False
    """No healthy machine is like this, so a figure that it explains fails even where the limit is a guess."""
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
    slight: bool = False
    """It came and went, or is only somewhat low, so it joins any symptom that stayed on the same part."""
    plain_loss: bool = False
    """All that it says is that traffic was slow or lost."""
    of_tool: bool = False
    """It is put down to a node, but blocks only the parts that the tool was testing."""
    read_off: bool = False
    """A benchmark's step reads it off the hardware, so it needs no figure to be waived."""
    applied: bool = False
    """`--apply` mends it, so its finding says what that would do."""
    waivable: Literal["yes", "by name", "never"] = "yes"
    """By name where it is no loss of speed, and never where nothing can be measured through the part."""
    drains: bool | None = None
    """Whether jobs should keep off its nodes. By default, when it fails."""

    def __new__(cls, name: str, *_: object, **__: object) -> Self:
        return super().__new__(cls, name)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        as_name = core_schema.to_string_ser_schema(when_used="always")
        return core_schema.no_info_after_validator_function(named, core_schema.str_schema(), serialization=as_name)


def named(name: str) -> Cause:
    """One that a stored run has from another release, or from a plug-in that has gone, bears on no other."""
    return CAUSES.get(name) or Cause(name, name)


# Reaching a node and running its tools.
NODE_UNREACHABLE = Cause(
    "node-unreachable", "SSH could not connect, or the connection was lost.", stops_tools=True, drains=True
)
KEEPS_STALLING = Cause(
    "keeps-stalling",
    "The connection to a node broke again and again, or railcheck kept being paused.",
    stops_tools=True,
    fabric_wide=True,
)
AGAINST_STALLS = "Check the management network, or run railcheck nearer the nodes, on a machine that stays awake."
HOST_KEY_UNKNOWN = Cause("host-key-unknown", "The node's host key is not in known_hosts.")
HOST_KEY_CHANGED = Cause("host-key-changed", "The node's host key differs from the one in known_hosts.")
LOGIN_REFUSED = Cause("login-refused", "The node refused every key and password.")
DUPLICATE_NODE = Cause("duplicate-node", "Two names in the inventory are one machine.")
NODE_OUT_OF_SERVICE = Cause(
    "node-out-of-service",
    "Slurm or Kubernetes has a node drained or down, or does not know it, so it was left alone.",
    itemised=True,
)
ALLOCATION_REFUSED = Cause(
    "allocation-refused", "Slurm or Kubernetes could not be asked, or gave no allocation or no pods.", fabric_wide=True
)
ALLOCATION_LOST = Cause(
    "allocation-lost",
    "Slurm or Kubernetes took nodes back during the run, so their tests were stopped.",
    fabric_wide=True,
)
POD_NOT_STARTED = Cause(
    "pod-not-started", "A pod's image cannot be pulled, or the pod did not start.", fabric_wide=True
)
POD_CANNOT_SEE = Cause(
    "pod-cannot-see",
    "A pod lacks a device, an address or a right, which its node may well have.",
    fabric_wide=True,
    itemised=True,
    stops_tools=True,
)
LAUNCH_REFUSED = Cause("launch-refused", "srun could not start a job inside the allocation.", fabric_wide=True)
IMAGE_MISSING = Cause("image-missing", "A node does not have `tools.image`.", stops_tools=True, fabric_wide=True)
RUNTIME_REFUSED = Cause(
    "runtime-refused",
    "The container runtime is absent, or would not run `tools.image`.",
    stops_tools=True,
    fabric_wide=True,
    itemised=True,
)
NO_SUDO = Cause("no-sudo", "Something that needs root was refused.")
TOOL_MISSING = Cause("tool-missing", "A program is not on the node.", itemised=True)
TOOL_FAILED = Cause(
    "tool-failed",
    "A program failed, or printed something that could not be trusted.",
    symptom=True,
    itemised=True,
    of_tool=True,
)
TOOL_HANGS = Cause("tool-hangs", "A program did not finish by its deadline.", symptom=True, of_tool=True, drains=True)
PERFTEST_UNSUITABLE = Cause("perftest-unsuitable", "The perftest build cannot use GPU memory as the platform needs.")
MEMLOCK_LOW = Cause("memlock-low", "A login may lock too little memory for RDMA.", stops_tools=True)
# Storage, long load and drills.
STORAGE_UNUSABLE = Cause(
    "storage-unusable",
    "The storage directory is absent, a device, in memory, or too full to be tested.",
    fabric_wide=True,
)
STORAGE_NOT_MOUNTED = Cause(
    "storage-not-mounted", "The storage directory is on a node's own disk, unlike the others.", fabric_wide=True
)
SLOW_STORAGE = Cause(
    "slow-storage", "Storage gives less than the jobs need, or a node less than its peers.", fabric_wide=True
)
STORAGE_SHARES_FABRIC = Cause(
    "storage-shares-fabric", "Storage and compute traffic slow each other down.", fabric_wide=True
)
FILES_LEFT = Cause("files-left", "The storage check could not remove its files.", fabric_wide=True)
# A node that slows down after its own tests, and is alone on its leaf, looks like that leaf's uplinks.
_OF_A_SLOW_NODE = ("slow-uplink", "bad-leaf-spine", "oversubscription", "ecmp-collision")
THERMAL_DECAY = Cause(
    "thermal-decay",
    "A port slowed down under long load, as its module grew hot.",
    explains=None,
    leads_to=_OF_A_SLOW_NODE,
)
LOSS_NOT_SEEN = Cause("loss-not-seen", "A drill removed a part, and the fabric did not show it.")
RAILS_NOT_INDEPENDENT = Cause("rails-not-independent", "Other rails suffered while a drill had one port down.")
LINK_STAYS_DOWN = Cause(
    "link-stays-down",
    "A link did not come back in time after a drill.",
    explains=None,
    in_switch=True,
    waivable="never",
)
SETTINGS_LOST = Cause("settings-lost", "A port came back from a drill without its addresses or routes.", explains=None)
FAILURE_DOMAIN_DIFFERS = Cause(
    "failure-domain-differs", "Removing a part cost other ports or paths than the design says."
)
DRILL_REFUSED = Cause(
    "drill-refused", "A drill was not begun or not finished, because it was unsafe or nobody carried it out."
)
# GPUs, PCIe and collectives.
GPU_COUNT = Cause(
    "gpu-count", "A node has lost a GPU, or its GPUs are not the design's by number or name.", waivable="by name"
)
GPU_BUSY = Cause("gpu-busy", "A GPU is in use, so its node was left alone.")
DCGM_STOPPED = Cause("dcgm-stopped", "DCGM's host engine is not running.", of_tool=True)
GPU_MEMORY_HELD = Cause(
    "gpu-memory-held", "A GPU has too little free memory, though no job is using it.", stops_tools=True
)
_OF_A_BAD_GPU = (
    *("gpu-needs-reset", "gpu-count", "sxid", "pcie-replays", "pcie-unknown", "tool-failed", "tool-hangs"),
    *("nvlink-errors", "nvlink-down", "nvlink-domain-broken", "nccl-wrong-values", "gpu-miscalculates"),
    *("gpus-not-loaded", "gpu-diag-skipped"),
)
ROW_REMAP_FAILED = Cause(
    "row-remap-failed",
    "A GPU has bad memory that it could not remap.",
    explains=None,
    leads_to=("ecc-uncorrected", "xid", *_OF_A_BAD_GPU),
    waivable="by name",
)
ECC_UNCORRECTED = Cause(
    "ecc-uncorrected",
    "A GPU's memory had an error that ECC could not correct.",
    explains=None,
    leads_to=("xid", *_OF_A_BAD_GPU),
    waivable="by name",
)
XID = Cause(
    "xid", "The driver logged a fault of a GPU's own.", explains=None, leads_to=_OF_A_BAD_GPU, waivable="by name"
)
SXID = Cause("sxid", "An NVSwitch logged a fatal error.", explains=("nvlink",), stops_tools=True, waivable="by name")
GPU_NEEDS_RESET = Cause(
    "gpu-needs-reset", "A GPU waits for a reset.", explains=None, leads_to=_OF_A_BAD_GPU[1:], node_wide=True
)
GPU_THROTTLED = Cause(
    "gpu-throttled",
    "Heat or the power brake has cut a GPU's clocks.",
    explains=None,
    leads_to=_OF_A_SLOW_NODE,
    proves_a_loss=True,
    node_wide=True,
)
GPU_MISCALCULATES = Cause("gpu-miscalculates", "A GPU gave wrong results under load.", waivable="by name")
GPUS_NOT_LOADED = Cause("gpus-not-loaded", "A burn-in could not load a node's GPUs.", node_wide=True)
PCIE_REPLAYS = Cause("pcie-replays", "A GPU's PCIe link has to send many packets again.")
NVLINK_ERRORS = Cause("nvlink-errors", "A GPU's NVLinks had errors.", explains=("nvlink",), node_wide=True)
FABRIC_MANAGER_DOWN = Cause(
    "fabric-manager-down",
    "Fabric Manager has not registered a node's GPUs, or has failed.",
    explains=("nvlink",),
    stops_tools=True,
)
KERNEL_LOG_LOST = Cause("kernel-log-lost", "A kernel log wrapped or was cleared during the run.")
PCIE_DOWNTRAIN = Cause(
    "pcie-downtrain",
    "A PCIe link is slower or narrower than its ends can do, or than the design.",
    proves_a_loss=True,
    explains=("rail-bandwidth", "gpu-copy"),
    node_wide=True,
)
PCIE_UNKNOWN = Cause("pcie-unknown", "A PCIe link cannot be seen.", fabric_wide=True)
WRONG_NUMA = Cause("wrong-numa", "A NIC is on another socket than every GPU.", explains=("gpudirect",), node_wide=True)
ACS_REDIRECT = Cause(
    "acs-redirect", "PCIe access control sends GPU traffic through the CPU.", explains=("gpu-copy", "gpudirect")
)
DATA_DIRECT_ACS = Cause(
    "data-direct-acs", "The ACS and IOMMU set-up that Data Direct needs is missing.", explains=("gpudirect",)
)
DATA_DIRECT_UNUSED = Cause("data-direct-unused", "NCCL is slow, and did not use Data Direct.", explains=("collective",))
GDR_MISSING = Cause("gdr-missing", "The NIC cannot reach GPU memory.", explains=("gpudirect",))
NVLINK_DOWN = Cause(
    "nvlink-down",
    "A GPU has fewer active NVLinks than the design.",
    explains=("nvlink",),
    node_wide=True,
    read_off=True,
)
NVLINK_SLOW = Cause(
    "nvlink-slow", "An NVLink runs below the design's speed.", explains=("nvlink",), node_wide=True, read_off=True
)
NVLINK_DOMAIN_BROKEN = Cause(
    "nvlink-domain-broken",
    "A node is outside its NVLink domain: by its fabric state, its partition or IMEX.",
    explains=("nvlink",),
    stops_tools=True,
)
TEST_WAIVED = Cause("test-waived", "nvbandwidth did not run a test.", node_wide=True)
MPI_SINGLETONS = Cause("mpi-singletons", "nccl-tests ran as separate copies, not as one job.")
MPIRUN_WRONG_INTERFACE = Cause(
    "mpirun-wrong-interface", "The ranks tried to meet on an interface that does not join the nodes."
)
WRONG_RANKS = Cause("wrong-ranks", "nccl-tests ran on other GPUs or hosts than were meant.")
VERSION_SKEW = Cause("version-skew", "The nodes run different versions of NCCL or perftest.")
NCCL_SOCKET_FALLBACK = Cause("nccl-socket-fallback", "NCCL used TCP instead of RDMA.")
ONE_RAIL_ONLY = Cause("one-rail-only", "NCCL left a rail unused.")
NCCL_WRONG_VALUES = Cause("nccl-wrong-values", "A collective gave wrong results.")
NCCL_RELEASE_REGRESSION = Cause("nccl-release-regression", "NCCL is slow on sound links. Only ever a suspect.")
# Versions, and with what only a person can see.
FIRMWARE_SKEW = Cause(
    "firmware-skew",
    "A version is not in the approved matrix or, where there is none, is unlike its peers'.",
    fabric_wide=True,
    itemised=True,
)
VERSION_DIFFERS = Cause(
    "version-differs",
    "A version that the matrix says nothing about is unlike its peers'.",
    fabric_wide=True,
    itemised=True,
)
VERSION_NOT_SEEN = Cause(
    "version-not-seen",
    "A version that the matrix asks for, or that other nodes show, could not be read.",
    symptom=True,
    fabric_wide=True,
    itemised=True,
)
UNCONFIRMED = Cause("unconfirmed", "Nobody has confirmed a manual step.", fabric_wide=True, itemised=True)
# What is measured between ports.
FIREWALL_BLOCKS_CONTROL = Cause("firewall-blocks-control", "Pings pass and TCP connections do not.")
NO_PATH = Cause(
    "no-path", "Nothing gets from one port to another.", symptom=True, in_switch=True, plain_loss=True, waivable="never"
)
PACKET_LOSS = Cause("packet-loss", "Packets were lost or sent again.", symptom=True, in_switch=True, plain_loss=True)
WIRE_SILENT = Cause("wire-silent", "A benchmark reported traffic that the port's counters did not see.")
BELOW_LIMIT = Cause(
    "below-limit",
    "A measurement misses its limit, and no check shows why.",
    symptom=True,
    in_switch=True,
    plain_loss=True,
)
LIMIT_UNSETTLED = Cause(
    "limit-unsettled",
    "Like parts all miss a provisional limit, so it may be the limit that is wrong.",
    symptom=True,
    fabric_wide=True,
)
BELOW_HEALTHY = Cause(
    "below-healthy", "A measurement meets its limit, but is worse than healthy hardware's.", symptom=True, slight=True
)
MARGINAL = Cause(
    "marginal", "A measurement missed its limit once, and passed when repeated.", symptom=True, slight=True
)
BAD_LEAF_SPINE = Cause(
    "bad-leaf-spine", "Every path through a leaf, its uplinks or the spines is slow or dead.", explains=None
)
SLOW_UPLINK = Cause("slow-uplink", "Under load, some of the flows that cross a leaf's uplinks are slow.", explains=None)
OVERSUBSCRIPTION = Cause(
    "oversubscription", "Under load, a leaf's uplinks carry less than the design accepts.", explains=None
)
ECMP_COLLISION = Cause(
    "ecmp-collision", "Under load, flows collide on a leaf's uplinks; more queue pairs help.", explains=None
)
SPARK_TX_THROTTLE = Cause(
    "spark-tx-throttle", "A NIC receives at line rate, and sends about 13 Gb/s on each half.", explains=None
)
NO_PARTNER = Cause("no-partner", "A port has nobody to send to.")
# One port's link, addresses and settings.
DEVICE_MISSING = Cause(
    "device-missing",
    "A rail's NIC, or a device that the inventory names, is not on the node.",
    fabric_wide=True,
    itemised=True,
    waivable="never",
)
RAILS_UNKNOWN = Cause("rails-unknown", "Nothing shows which of a node's ports are its rails.", fabric_wide=True)
NOT_A_RAIL = Cause("not-a-rail", "The inventory names a port that cannot be a rail.", fabric_wide=True, itemised=True)
SCHEDULE_UNFIT = Cause("schedule-unfit", "The installer's schedule does not fit the rails that were found.")
HCA_SET_DIFFERS = Cause(
    "hca-set-differs", "A node numbers its RDMA devices otherwise than its peers.", explains=None, drains=False
)
WRONG_LINK_LAYER = Cause(
    "wrong-link-layer",
    "A port runs InfiniBand where the design is Ethernet, or the reverse.",
    explains=None,
    fabric_wide=True,
)
IB_SM_OR_PKEY = Cause(
    "ib-sm-or-pkey",
    "An InfiniBand port has no subnet manager, or is not in the design's partition.",
    explains=None,
    in_switch=True,
)
IB_MTU_LOW = Cause("ib-mtu-low", "An InfiniBand port's RDMA MTU is below the design's.", explains=None, in_switch=True)
IPOIB_MISSING = Cause(
    "ipoib-missing", "IPoIB is planned, and a port has no interface for it.", explains=None, fabric_wide=True
)
UNCONFIGURED = Cause(
    "unconfigured",
    "A port was never brought up, or has no address.",
    explains=None,
    fabric_wide=True,
    applied=True,
    waivable="never",
    drains=False,
)
LINK_DOWN = Cause("link-down", "A port has no link.", explains=None, in_switch=True, waivable="never")
MODULE_OVERHEAT = Cause("module-overheat", "A cable's module is too hot.", explains=None, waivable="by name")
WRONG_LINK_SPEED = Cause(
    "wrong-link-speed", "A link trained at another speed than the design's.", explains=None, in_switch=True
)
LINK_FLAP = Cause("link-flap", "A link went down during the run, or since the last one.", explains=None, in_switch=True)
DIRTY_OPTIC_BER = Cause(
    "dirty-optic-ber", "A link damages data, or has a bad signal.", explains=None, in_switch=True, waivable="by name"
)
MTU_HOST_MISMATCH = Cause("mtu-host-mismatch", "A port's MTU is not the design's.", explains=None, applied=True)
MTU_1500_EVERYWHERE = Cause(
    "mtu-1500-everywhere", "Jumbo frames were never set up on a rail.", explains=None, fabric_wide=True, applied=True
)
MTU_SWITCH_BLACKHOLE = Cause(
    "mtu-switch-blackhole", "Something between two ports drops large frames.", explains=None, in_switch=True
)
ADDRESS_WIPED = Cause(
    "address-wiped", "An address was removed during the run, or is about to be.", explains=None, applied=True
)
DUPLICATE_ADDRESS = Cause("duplicate-address", "Two ports have one address.", explains=None)
SAME_SUBNET_ARP_FLUX = Cause(
    "same-subnet-arp-flux", "Two interfaces share a subnet and are not kept apart.", explains=None, node_wide=True
)
SUBNET_OVERLAP = Cause("subnet-overlap", "A rail's subnet overlaps another network of the node's.", fabric_wide=True)
WRONG_ROUTE = Cause("wrong-route", "A rail's traffic would leave by another interface.")
ROUTE_MISSING = Cause(
    "route-missing",
    "A routed port has no route to the rest of its rail.",
    explains=None,
    fabric_wide=True,
    itemised=True,
)
ADDRESS_MISSING = Cause(
    "address-missing", "A routed port has no address in its rail's subnet.", explains=None, fabric_wide=True
)
WRONG_VRF = Cause("wrong-vrf", "A port is not in its rail's VRF.", explains=None, fabric_wide=True, itemised=True)
WRONG_VLAN = Cause(
    "wrong-vlan", "A port's address is not on its rail's VLAN.", explains=None, fabric_wide=True, itemised=True
)
IPV6_DISABLED = Cause(
    "ipv6-disabled", "IPv6 is off on a port of an IPv6 rail.", explains=None, node_wide=True, itemised=True
)
GID_WRONG_TYPE = Cause("gid-wrong-type", "A port has no RoCE v2 GID for its address.")
WRONG_GID_INDEX = Cause(
    "wrong-gid-index",
    "The inventory's NCCL_IB_GID_INDEX is not a rail's RoCE v2 GID.",
    fabric_wide=True,
    drains=False,
)
PFC_ECN_MISMATCH = Cause(
    "pfc-ecn-mismatch",
    "Trust, PFC or ToS is not as designed.",
    explains=None,
    fabric_wide=True,
    itemised=True,
    applied=True,
)
COUNTERS_RESET = Cause("counters-reset", "Counters were cleared during the run, so their growth is unknown.")
COUNTERS_FULL = Cause("counters-full", "An InfiniBand error counter has stopped at its largest value.")
CARRIES_SSH = Cause("carries-ssh", "A change was refused, because the port carries the SSH login.", fabric_wide=True)
SSH_ON_RAIL = Cause("ssh-on-rail", "The SSH login rides on a compute rail.", fabric_wide=True)
NOT_PERSISTED = Cause("not-persisted", "--persist could not keep a port's settings over a restart.", fabric_wide=True)
CHANGE_FAILED = Cause("change-failed", "A change could not be made.")
# A run as a whole, and its baseline.
NO_LIMIT = Cause("no-limit", "A measurement has no limit to be compared with.", fabric_wide=True)
NOTHING_MEASURED = Cause("nothing-measured", "A step, or the whole run, gave no result.")
NOT_COVERED = Cause(
    "not-covered",
    "A step lacks what it needs from you, and the inventory does not decline it.",
    fabric_wide=True,
    itemised=True,
)
NOT_RECORDED = Cause(
    "not-recorded", "A replay needs an answer that the recorded run does not hold.", fabric_wide=True, of_tool=True
)
NODE_BUSY = Cause("node-busy", "Someone has a node's GPUs or traffic on its rails, so it was left alone.")
IN_USE = frozenset((GPU_BUSY, NODE_BUSY))
REGRESSION = Cause(
    "regression", "A measurement is within its limit, but worse than its baseline.", symptom=True, in_switch=True
)
BELOW_FLEET = Cause("below-fleet", "A measurement is as in its baseline, but worse than its peers.", symptom=True)
BASELINE_MISSING = Cause("baseline-missing", "The baseline has a part that the run lacks.")
BASELINE_NEW = Cause("baseline-new", "The run has measurements that the baseline lacks.")
NOT_COMPARABLE = Cause("not-comparable", "Nothing in the run is like anything in the baseline.")
CABLE_DEGRADING = Cause("cable-degrading", "A cable's bit errors, light or temperature are heading for their limit.")
GPU_MEMORY_DEGRADING = Cause("gpu-memory-degrading", "A GPU keeps remapping rows of its memory.")
WAIVER_EXPIRED = Cause("waiver-expired", "A waiver in the inventory is past its date.")
TIME_LIMIT = Cause("time-limit", "The run reached its playbook's time limit.")
UNFINISHED = Cause("unfinished", "The run is still going, or was killed.")
INTERRUPTED = Cause("interrupted", "The run was stopped before its end.")
INTERNAL_ERROR = Cause("internal-error", "railcheck itself failed in a step.")
# What switches say of themselves.
SWITCH_UNREAD = Cause(
    "switch-unread", "A switch did not answer, or some of what it said could not be read.", symptom=True, itemised=True
)
SWITCH_DOWN = Cause(
    "switch-down", "A switch does not answer, and none of its cables has a link.", explains=None, waivable="never"
)
BGP_DOWN = Cause("bgp-down", "A BGP session is down, though its link is not.", explains=None)
FEC_MISMATCH = Cause("fec-mismatch", "The two ends of a cable between switches have different FEC.", explains=None)
WRONG_ROCE_MODE = Cause(
    "wrong-roce-mode",
    "A switch's PFC, trust or ECN does not suit the nodes' RoCE settings.",
    explains=None,
    fabric_wide=True,
    itemised=True,
    drains=False,
)
# Cables that lead to the wrong place.
RAILS_CROSSED = Cause(
    "rails-crossed",
    "A cable goes to a port or switch of another rail or plane.",
    explains=None,
    node_wide=True,
    itemised=True,
)
CABLES_SWAPPED = Cause(
    "cables-swapped", "Two cables are each in the other's place.", explains=None, node_wide=True, itemised=True
)
MISCABLED = Cause(
    "miscabled", "A cable goes to another switch or port than it should.", explains=None, node_wide=True, itemised=True
)
CABLING_UNKNOWN = Cause("cabling-unknown", "The far end of a port could not be learned.", fabric_wide=True)
WIRING_UNSEEN = Cause(
    "wiring-unseen", "A cable could not be compared with the design or the schedule.", fabric_wide=True
)
SWITCH_MISNAMED = Cause(
    "switch-misnamed",
    "A leaf's cables are together, on a switch that has another name.",
    fabric_wide=True,
    itemised=True,
)
SCHEDULE_OFF_DESIGN = Cause(
    "schedule-off-design", "The schedule puts a cable on another leaf than the design does.", fabric_wide=True
)
CABLE_SERIAL_DIFFERS = Cause(
    "cable-serial-differs", "A cable's serial is not the schedule's.", fabric_wide=True, itemised=True
)

CAUSES = {cause.name: cause for cause in globals().values() if isinstance(cause, Cause)}
"""The catalog adds those that a check declares for itself."""
