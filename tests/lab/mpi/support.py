"""Launching the stand-in on lab hosts. As `python -m tests.lab.mpi.support SSH_CONFIG`, a control process to kill."""

import asyncio
import sys
from pathlib import Path

from orchestrator.probes import mpi
from orchestrator.probes.nodes import Nodes
from orchestrator.spec.fabric import Fabric, Node, Ssh, Tools
from orchestrator.transport.ssh import SshTransport
from tests.lab.namespaces import SUBNET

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


if __name__ == "__main__":
    asyncio.run(launch(Path(sys.argv[1]), [ranks(1, 2, HOLD), ranks(2, 2, HOLD)]))
