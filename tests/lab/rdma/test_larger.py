"""More guests, and more rails, than the other tests have. Each test boots its own."""

import pytest

from tests.lab.prerequisites import require
from tests.lab.rdma.command import Railcheck, findings, results
from tests.lab.rdma.lab import PROGRAMS, Lab

# With one queue pair, a frame that is held this long lets well under the limit through. It is less than a timeout.
HOLD_MS = 500
WRITE_BW = "check: write-bw, with: {seconds: 4, queue_pairs: 1}"


@pytest.fixture
def guests(tmp_path):
    (tmp_path / "lab").mkdir()
    return tmp_path / "lab"


def test_four_guests_on_a_switch_name_the_one_slowed_port(guests, tmp_path):
    require((*PROGRAMS, "ip"), root=True)
    with Lab(guests, nodes=("a", "b", "c", "d"), rails=1) as lab:
        lab.configure()
        lab.slow_port("c", 0, HOLD_MS)
        railcheck = Railcheck(lab, tmp_path)
        railcheck.inventory.write_text(lab.inventory() + "limits: {write-bw: {min: 0.02 Gb/s}}\n")
        record = railcheck("run", railcheck.playbook("check: link", "check: jumbo-ping", WRITE_BW), exits=1)
    assert findings(record) == [("below-limit", ["c:rail0"])]


def test_sixteen_rails_run_at_once_under_the_default_session_limit(guests, tmp_path):
    require(PROGRAMS)
    with Lab(guests, rails=16) as lab:
        assert lab.sh(lab.nodes[0], "sshd -T | grep maxsessions").split() == ["maxsessions", "10"]
        lab.configure()
        railcheck = Railcheck(lab, tmp_path)
        railcheck.inventory.write_text(lab.inventory() + "limits: {all-rails: {min: 0.0001 Gb/s}}\n")
        step = "check: all-rails, with: {memory: host, seconds: 12, queue_pairs: 1, size_bytes: 4096}"
        record = railcheck("run", railcheck.playbook(step))
        assert [lab.processes(node) for node in lab.nodes] == [[], []]
    paths = [result for result in results(record, "all-rails") if result["metric"] == "bandwidth"]
    assert [result["status"] for result in paths] == ["pass"] * 32
    assert len({result["round"] for result in paths}) == 2
