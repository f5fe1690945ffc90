"""Launching the stand-in on lab hosts, and looking at what it leaves there."""

from orchestrator.probes import mpi
from orchestrator.probes.nodes import Nodes
from orchestrator.spec.fabric import Fabric, Node, Ssh, Tools
from orchestrator.transport.ssh import SshTransport
from tests.lab.namespaces import SUBNET, USER, wait_until

STAND_IN = "nccl_stand_in"
HOLD = {"STAND_IN_HOLD": "1"}
HOLDING = "/run/lock/stand-in-holds"


def ranks(number, count=1, env=None, *args):
    """What the host n<number> runs."""
    return mpi.Ranks(f"n{number}", SUBNET[number + 1], count, (STAND_IN, *args), env or {})


async def launch(ssh_config, members, deadline_s=60, **tools):
    nodes = tuple(Node(name=member.node, host=member.node) for member in members)
    fabric = Fabric(
        name="lab", platform="generic", playbook="none", nodes=nodes, ssh=Ssh(config=ssh_config), tools=Tools(**tools)
    )
    reach = Nodes(fabric, SshTransport(fabric), print)
    try:
        return await mpi.launch(reach.session(), members, SUBNET, deadline_s)
    finally:
        await reach.close()


def holding(hosts):
    return all(host.sh(f"ls {HOLDING} 2>/dev/null || true") for host in hosts)


def assert_clean(hosts):
    def left():
        files = f"find /tmp /dev/shm /home -mindepth 1 -user {USER} -newer /run/sshd.pid ! -path /home/{USER}"
        return [thing for host in hosts for thing in (*host.processes(), *host.sh(f"{files} || true").split())]

    wait_until(lambda: not left(), timeout_s=10)
    assert not (things := left()), things
