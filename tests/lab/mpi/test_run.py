"""`railcheck run` itself, on hosts whose GPUs and RDMA port are stand-ins too."""

import json

import pytest

from tests.lab.mpi.support import assert_clean, fit_out, holding, start
from tests.lab.namespaces import wait_until
from tests.lab.prerequisites import require
from tests.rig import stored_text


@pytest.fixture
def nodes(hosts):
    require(programs=("ethtool",))
    made = hosts(4)
    for host in made:
        fit_out(host)
    return made


def test_every_rank_starts_and_the_stand_in_is_not_taken_for_nccl(nodes, tmp_path):
    with start(tmp_path, "nodes: n[1-4]") as railcheck:
        record = json.loads(railcheck.communicate(timeout=120)[0])
    assert (railcheck.returncode, [finding["cause"] for finding in record["findings"]]) == (3, ["tool-failed"])
    kept = stored_text(tmp_path / "runs")
    for rank in range(8):
        assert json.dumps(f"stand-in for nccl-tests\t{rank}\t8\t28\tn{rank // 2 + 1}\t").strip('"') in kept
    assert_clean(nodes)


def test_kill_9_leaves_no_process_and_no_file(nodes, tmp_path):
    with start(tmp_path, "nodes: n[1-4]\nnccl: {env: {STAND_IN_HOLD: 1}}\n") as railcheck:
        started = wait_until(lambda: holding(nodes), timeout_s=60)
        railcheck.kill()
    assert started
    assert_clean(nodes)
