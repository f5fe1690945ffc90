"""What a result means where it was taken inside a pod, which has its own files, limits and perhaps network."""

from orchestrator.record import causes
from orchestrator.record.results import Result
from orchestrator.spec.kubernetes import Kubernetes

_POD_FILE = "the pod's file (`pod` under `kubernetes`)"
_OF_ITS_NETWORK = (
    causes.DEVICE_MISSING,
    causes.HCA_SET_DIFFERS,
    causes.IPOIB_MISSING,
    causes.UNCONFIGURED,
    causes.ADDRESS_MISSING,
    causes.ROUTE_MISSING,
    causes.WRONG_ROUTE,
    causes.WRONG_VRF,
    causes.WRONG_VLAN,
    causes.SAME_SUBNET_ARP_FLUX,
    causes.MTU_HOST_MISMATCH,
    causes.MTU_1500_EVERYWHERE,
    causes.GID_WRONG_TYPE,
)
_OF_ITS_DEVICES = (causes.GPU_COUNT, causes.NCCL_SOCKET_FALLBACK, causes.ONE_RAIL_ONLY)
_UNPRIVILEGED = (
    "A pod without privileges can open only the RDMA devices and GPUs that a device plugin gives it, and cannot "
    f"query a NIC or a PCIe bridge. Check the resources in {_POD_FILE}."
)
_REMEDIES = {
    causes.TOOL_MISSING: "Use an `image` that has it, or give its directory there under `tools: {search: [...]}`.",
    causes.NO_SUDO: f"Let the pod run as root, in {_POD_FILE}.",
    causes.LOGIN_REFUSED: "Use an `image` that has /bin/sh, awk, grep, setsid and GNU coreutils.",
    causes.STORAGE_UNUSABLE: f"A pod sees only the volumes in {_POD_FILE}: name a directory on one of those.",
}


def in_pod(settings: Kubernetes, result: Result) -> Result:
    """What may be only the pod's lack fails no part."""
    if not (problem := result.problem):
        return result
    if problem.cause == causes.NODE_BUSY:
        return result.showing(problem.having(shared="kubernetes"))
    if remedy := _REMEDIES.get(problem.cause):
        return result.showing(problem.having(next=remedy))
    if problem.cause == causes.TOOL_FAILED and not settings.privileged:
        return result.showing(problem.having(next=f"{_UNPRIVILEGED} {problem.next}"))
    if problem.status == "fail" and (remedy := _lacking(settings, problem.cause)):
        summary = f"As its pod sees it: {problem.summary}"
        unseen = problem.having(status="error", cause=causes.POD_CANNOT_SEE, summary=summary, next=remedy, suspects=())
        return result.showing(unseen)
    return result


def _lacking(settings: Kubernetes, cause: causes.Cause) -> str | None:
    if cause == causes.MEMLOCK_LOW:
        return f"Let the pod run as root, with the capability IPC_LOCK, in {_POD_FILE}."
    if cause in _OF_ITS_DEVICES and not settings.privileged:
        return f"{_UNPRIVILEGED} If those are right, test the node with a privileged pod."
    if cause == causes.STORAGE_NOT_MOUNTED:
        return f"Check the volumes in {_POD_FILE}, then the node's mounts."
    if cause in _OF_ITS_NETWORK and not settings.host_network:
        return f"This pod has a network of its own. Check the networks and resources in {_POD_FILE}, then the node."
    return None
