import subprocess
import sys

import pytest

from orchestrator.spec.fabric import Ssh
from orchestrator.spec.load import bare_fabric
from orchestrator.store import locks
from orchestrator.store.files import StoreError

HOLD = """
import sys
from orchestrator.spec.fabric import Ssh
from orchestrator.spec.load import bare_fabric
from orchestrator.store import locks
with locks.holding(bare_fabric(["n[1-3]"], Ssh())):
    print("held", flush=True)
    sys.stdin.read()
"""


def take(hosts):
    with locks.holding(bare_fabric([hosts], Ssh())):
        return sorted(path.suffix for path in locks.directory().glob("*.json"))


def test_a_live_holder_blocks_only_its_own_nodes_and_a_dead_one_none():
    with subprocess.Popen([sys.executable, "-c", HOLD], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline().strip() == b"held"
        with pytest.raises(StoreError, match=rf"process {holder.pid}\b.* is using N3\."):
            take("N[3-5]")
        assert len(take("n[4-9000]")) == 2
        holder.kill()
        holder.wait()
    assert len(take("n[1-3]")) == 1
    assert not list(locks.directory().glob("*.json"))
