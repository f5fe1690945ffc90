"""What railcheck leaves on the guests, and what it leaves alone."""

import signal

import pytest

from tests.lab.rdma.command import document, eventually, results

A, B = "station-a", "station-b"
STRAY = "ib_write_bw -d mlx5_0 -x 1 -F"


def test_a_stray_server_is_neither_used_nor_killed(configured, railcheck):
    configured.sh(B, f"runuser -u {configured.user} -- setsid -f timeout 300 {STRAY} > /dev/null 2>&1")
    configured.sh(B, "until ss -Hltn sport = 18515 | grep -q .; do sleep 0.1; done")
    railcheck.only_rail0()
    record = railcheck("run", railcheck.playbook("check: write-bw, with: {seconds: 2}"))
    assert [result["status"] for result in results(record, "write-bw")] == ["pass", "pass"]
    assert sorted(configured.processes(B)) == [STRAY, f"timeout 300 {STRAY}"]
    assert configured.sh(B, "ss -Hltn sport = 18515")


@pytest.mark.parametrize(
    ("number", "exits"),
    [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, None)],
    ids=["INT", "TERM", "KILL"],
)
def test_a_run_ended_during_write_bw_leaves_its_record_and_nothing_else(configured, railcheck, number, exits):
    playbook = railcheck.playbook("check: link", "check: write-bw, with: {seconds: 120}")
    with railcheck.started("run", playbook) as process:
        configured.sh(B, "until [ $(cat /sys/class/net/eth1/statistics/rx_bytes) -gt 1000000 ]; do sleep 0.2; done")
        process.send_signal(number)
        assert eventually(lambda: not configured.processes(A) and not configured.processes(B), within_s=10)
        if exits:
            assert document(process, exits)["verdict"] == "incomplete"
    record = railcheck("show", "latest")
    assert record["verdict"] == "incomplete" and record["findings"]
    assert [result["status"] for result in results(record, "link")] == ["pass"] * 4
