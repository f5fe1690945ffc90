"""Launching the stand-in on lab hosts, and looking at what it leaves there."""

import base64
import subprocess
import sys
from pathlib import Path

from orchestrator.probes import mpi
from orchestrator.probes.nodes import Nodes
from orchestrator.spec.fabric import Fabric, Ssh, Tools
from orchestrator.topology.model import Node
from orchestrator.transport.choose import over_ssh
from tests.lab.namespaces import SUBNET, USER, wait_until

STAND_IN = "nccl_stand_in"
AWKWARD = "a b 'c' \"d\" $(touch /tmp/ran) `touch /tmp/ran` \\n ; * ! : é"
HOLD = {"STAND_IN_HOLD": "1"}
HOLDING = "/run/lock/stand-in-holds"
SET_UP = f"""
mkdir -p /opt/railcheck/bin; mkdir -m 1777 /run/lock; mount -t tmpfs none /dev/shm
base64 -d >/opt/railcheck/bin/{STAND_IN}; chmod 755 /opt/railcheck/bin/{STAND_IN}
ip link add docker0 type bridge; ip address add 172.17.0.1/16 dev docker0; ip link set docker0 up
"""
NVIDIA_SMI = """#!/bin/sh
case $1 in -q)
    echo "<nvidia_smi_log>"
    for n in 0 1; do
        echo "<gpu id='00000000:1$n:00.0'><product_name>Stand-in</product_name><uuid>GPU-$(hostname)-$n</uuid>"
        echo "<fb_memory_usage><total>8192 MiB</total><free>8000 MiB</free></fb_memory_usage></gpu>"
    done
    echo "</nvidia_smi_log>"
esac
"""
TOOLS = f"{{paths: {{all_reduce_perf: /opt/railcheck/bin/{STAND_IN}}}}}"
INVENTORY = f"""
ssh: {{config: ssh_config}}
rails: [{{device: mlx5_0, subnet: {SUBNET}}}]
gpus: {{count: 2, gpudirect: [data-direct]}}
tools: {TOOLS}
"""
PLAYBOOK = (
    "steps: [{number: 1, title: NCCL, check: nccl, with: {collectives: [all_reduce], scopes: [all], timeout_s: 60}}]"
)


def build(directory):
    """The stand-in, as SET_UP takes it."""
    subprocess.run(["mpicc", "-o", directory / STAND_IN, Path(__file__).with_name(f"{STAND_IN}.c")], check=True)
    return base64.b64encode((directory / STAND_IN).read_bytes()).decode()


def fit_out(host):
    """With stand-ins for two GPUs and an RDMA port."""
    host.write("/opt/railcheck/bin/nvidia-smi", NVIDIA_SMI, mode="755")
    host.show_rdma_port("mlx5_0", "eth0")
    port = "/sys/class/infiniband/mlx5_0/ports/1"
    for way in ("xmit", "rcv"):
        host.write(f"{port}/counters/port_{way}_data", "0\n")


def start(directory, settings, playbook=PLAYBOOK, tools=TOOLS):
    """`railcheck run`, with these further lines of inventory."""
    (directory / "fabric.yaml").write_text(INVENTORY.replace(TOOLS, tools) + settings)
    (directory / "playbook.yaml").write_text(playbook)
    command = [sys.executable, "-m", "orchestrator", "run", "./playbook.yaml", "--json"]
    return subprocess.Popen(command, cwd=directory, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)


def ranks(number, count=1, env=None, *args):
    """What the host n<number> runs."""
    return mpi.Ranks(f"n{number}", count, (STAND_IN, *args), env or {})


async def launch(ssh_config, members, deadline_s=60, **tools):
    nodes = tuple(Node(name=member.node, host=member.node) for member in members)
    fabric = Fabric(
        name="lab", platform="generic", playbook="none", nodes=nodes, ssh=Ssh(config=ssh_config), tools=Tools(**tools)
    )
    reach = Nodes(fabric, over_ssh(fabric), print)
    try:
        return await mpi.launch(reach.session(), members, deadline_s)
    finally:
        await reach.close()


def reports(answer):
    """By rank: the number of ranks, their sum, the host, STAND_IN_VALUE and the arguments."""
    assert answer.output.ok, answer.combined
    lines = [line.split("\t") for line in answer.output.stdout.splitlines() if line.startswith("stand-in for")]
    return [fields[2:] for fields in sorted(lines, key=lambda fields: int(fields[1]))]


def holding(hosts):
    return all(host.sh(f"ls {HOLDING} 2>/dev/null || true") for host in hosts)


def assert_clean(hosts):
    def left():
        files = f"find /tmp /dev/shm /home -mindepth 1 -user {USER} -newer /run/sshd.pid ! -path /home/{USER}"
        return [thing for host in hosts for thing in (*host.processes(), *host.sh(f"{files} || true").split())]

    wait_until(lambda: not left(), timeout_s=10)
    assert not (things := left()), things
