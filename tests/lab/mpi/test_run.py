"""`railcheck run` itself, on hosts whose GPUs and RDMA port are stand-ins too."""

import json
import subprocess
import sys

import pytest

from tests.lab.mpi.support import STAND_IN, assert_clean, holding
from tests.lab.namespaces import SUBNET, wait_until
from tests.lab.prerequisites import require

NVIDIA_SMI = """#!/bin/sh
case $1 in --query-gpu=*)
    for n in 0 1; do echo "$n, GPU-$(hostname)-$n, Stand-in, 00000000:1$n:00.0, 8192, 8000, 0, 580.0, 16, 16"; done
esac
"""
INVENTORY = f"""
nodes: n[1-4]
ssh: {{config: ssh_config}}
rails: [{{device: mlx5_0, subnet: {SUBNET}}}]
gpus: {{count: 2, gpudirect: [data-direct]}}
tools: {{paths: {{all_reduce_perf: /opt/railcheck/bin/{STAND_IN}}}}}
"""
PLAYBOOK = "steps: [{number: 1, title: NCCL, check: nccl, with: {collectives: [all_reduce], timeout_s: 60}}]"


@pytest.fixture
def nodes(hosts):
    require(programs=("ethtool",))
    made = hosts(4)
    for host in made:
        host.write("/opt/railcheck/bin/nvidia-smi", NVIDIA_SMI, mode="755")
        host.sh("mount -t tmpfs none /sys/class")
        host.write("/sys/class/infiniband/mlx5_0/ports/1/gid_attrs/ndevs/0", "eth0\n")
    return made


def start(directory, settings=""):
    (directory / "fabric.yaml").write_text(INVENTORY + settings)
    (directory / "nccl.yaml").write_text(PLAYBOOK)
    command = [sys.executable, "-m", "orchestrator", "run", "./nccl.yaml", "--json"]
    return subprocess.Popen(command, cwd=directory, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)


def test_every_rank_starts_and_the_stand_in_is_not_taken_for_nccl(nodes, tmp_path):
    with start(tmp_path) as railcheck:
        record = json.loads(railcheck.communicate(timeout=120)[0])
    assert (railcheck.returncode, [finding["cause"] for finding in record["findings"]]) == (3, ["tool-failed"])
    kept = "".join(path.read_text() for path in (tmp_path / "runs").rglob("*") if path.is_file())
    for rank in range(8):
        assert json.dumps(f"stand-in for nccl-tests\t{rank}\t8\t28\tn{rank // 2 + 1}\t").strip('"') in kept
    assert_clean(nodes)


def test_kill_9_leaves_no_process_and_no_file(nodes, tmp_path):
    with start(tmp_path, "nccl: {env: {STAND_IN_HOLD: 1}}\n") as railcheck:
        started = wait_until(lambda: holding(nodes), timeout_s=60)
        railcheck.kill()
    assert started
    assert_clean(nodes)
