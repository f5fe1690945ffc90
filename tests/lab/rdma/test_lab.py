"""The lab itself: it carries real RDMA, its faults bite, and the traps that railcheck must see through are there."""

import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

A, B = "station-a", "station-b"
WRITE_BW = "timeout 60 ib_write_bw -d mlx5_0 -x 1 -D 2 -u 18 -F --report_gbits"
LISTENING = "ss -Hltn sport = 18515 | grep -q ."
JUMBO_PING = "ping -n -M do -s 8972 -c 2 -i 0.2 -W 2"


def login_argv(lab, node, command):
    return ["ssh", "-n", "-F", lab.ssh_config, "-oBatchMode=yes", "-oConnectTimeout=10", node, command]


def as_user(lab, node, command):
    """A new login, made the way railcheck's user would make it."""
    return subprocess.run(login_argv(lab, node, command), capture_output=True, text=True, timeout=120)


def wait_until(lab, node, condition):
    lab.sh(node, f"until {condition}; do sleep 0.1; done", timeout_s=30)


def write_bw(lab, options=""):
    """The client's result of a run on rail 0."""
    with ThreadPoolExecutor() as pool:
        pool.submit(as_user, lab, B, WRITE_BW)
        wait_until(lab, B, LISTENING)
        return as_user(lab, A, f"{WRITE_BW} {options} {lab.address(B, 0)}")


def iterations_and_gbps(client):
    assert client.returncode == 0, client.stderr
    row = re.search(r"^ 65536 .*", client.stdout, re.MULTILINE)[0].split()
    return int(row[1]), float(row[3])


def rdma_mtu(client):
    return int(re.search(r"Mtu +: (\d+)\[B\]", client.stdout)[1])


def bound_ping(lab, rail):
    return lab.run(A, f"{JUMBO_PING} -I {lab.netdev(rail)} {lab.address(B, rail)}")


def rail_state(lab, node):
    links = json.loads(lab.sh(node, "ip -j address show"))
    ports = [(link["ifname"], link["flags"], link["mtu"], link["addr_info"]) for link in links[2:]]
    return ports, lab.sh(
        node, "ethtool eth1; ethtool eth2; nft list ruleset; ls /etc/netplan; ls /sys/class/infiniband"
    )


def test_the_guests_are_two_machines_with_an_ordinary_user(lab):
    facts = "hostname; cat /etc/machine-id /proc/sys/kernel/random/boot_id; id -un; ulimit -l; sudo -n id -u"
    first, second = (as_user(lab, node, facts) for node in lab.nodes)
    assert first.stderr == second.stderr == ""
    assert first.stdout.split()[3:] == [lab.user, "unlimited", "0"]
    assert set(first.stdout.split()[:3]).isdisjoint(second.stdout.split()[:3])


def test_perftest_moves_data_over_the_rail(configured):
    client = write_bw(configured)
    iterations, gbps = iterations_and_gbps(client)
    assert iterations > 0 and gbps > 0
    assert rdma_mtu(client) == 4096
    assert int(configured.sh(B, "cat /sys/class/net/eth1/statistics/rx_bytes")) >= iterations * 65536


def test_crossed_rails_pass_a_plain_ping_but_not_a_bound_one(configured):
    assert bound_ping(configured, 0).returncode == 0
    configured.cross_rails()
    assert configured.run(A, f"{JUMBO_PING} {configured.address(B, 0)}").returncode == 0
    assert " 0 received" in bound_ping(configured, 0).stdout


def test_crossed_rails_let_perftest_exit_0_having_moved_nothing(configured):
    configured.cross_rails()
    assert iterations_and_gbps(write_bw(configured)) == (0, 0.0)


def test_a_multicast_ping_shows_the_far_end_of_a_crossed_cable_without_root_or_address(lab):
    lab.cross_rails()
    for node in lab.nodes:
        lab.sh(node, "ip link set eth1 up && ip link set eth2 up")
    seen = as_user(lab, A, "ping -6 -L -c 2 -w 20 ff02::1%eth1 >&2 && ip -j -6 neigh show dev eth1")
    assert [neighbour["lladdr"] for neighbour in json.loads(seen.stdout)] == [lab.mac(B, 1)]


def test_a_small_mtu_at_the_far_end_passes_both_ping_and_perftest(configured):
    configured.set_mtu(B, 0, 1500)
    assert bound_ping(configured, 0).returncode == 0
    client = write_bw(configured)
    assert client.returncode == 0, client.stderr
    assert rdma_mtu(client) == 1024


def test_a_waiting_server_prints_nothing_and_dies_of_a_port_probe(configured):
    configured.sh(B, f"({WRITE_BW}; echo exit $?) > /tmp/server 2>&1 &")
    wait_until(configured, B, LISTENING)
    assert configured.sh(B, "cat /tmp/server") == ""
    configured.sh(B, ": < /dev/tcp/127.0.0.1/18515")
    wait_until(configured, B, "grep -q ^exit /tmp/server")
    assert "exit 0" not in configured.sh(B, "cat /tmp/server")


def test_a_server_outlives_its_ssh_connection(configured):
    with subprocess.Popen(login_argv(configured, B, WRITE_BW)) as login:
        try:
            wait_until(configured, B, LISTENING)
        finally:
            login.kill()
    wait_until(configured, B, f"! pgrep -u {configured.user} -x sshd")
    time.sleep(1)
    assert configured.run(B, LISTENING).returncode == 0
    assert WRITE_BW in configured.processes(B)


def test_the_json_of_perftest_is_not_json(configured):
    assert write_bw(configured, "--out_json --out_json_file=/tmp/out.json").returncode == 0
    text = configured.sh(A, "cat /tmp/out.json")
    assert "BW_average" in text
    with pytest.raises(json.JSONDecodeError):
        json.loads(text)


def test_ethtool_is_off_the_login_path_and_complains_while_it_answers(lab):
    assert as_user(lab, A, "ethtool eth1").returncode == 127
    answer = as_user(lab, A, "/usr/sbin/ethtool eth1")
    assert "Operation not permitted" in answer.stderr
    assert "Speed: 400000Mb/s" in answer.stdout


def test_only_the_netdev_knows_the_speed(configured):
    configured.set_speed(A, 1, 200000)
    assert configured.sh(A, "cat /sys/class/net/eth[12]/speed").split() == ["400000", "200000"]
    assert configured.sh(A, "cat /sys/class/infiniband/mlx5_0/ports/1/rate").startswith("100 Gb/sec")


@pytest.mark.parametrize(("crossed", "far_carriers"), [(False, ["1", "0"]), (True, ["0", "1"])])
def test_a_pulled_cable_takes_carrier_from_both_of_its_ends(configured, crossed, far_carriers):
    if crossed:
        configured.cross_rails()
    configured.pull_cable(1)
    assert configured.sh(A, "cat /sys/class/net/eth[12]/carrier").split() == ["1", "0"]
    assert configured.sh(B, "cat /sys/class/net/eth[12]/carrier").split() == far_carriers


def test_a_slowed_rail_holds_frames_back(configured):
    configured.slow_rail(0)
    # Each adaptive ping waits for the last answer, so it sits out most of the 50 ms however fast the host is.
    summary = configured.sh(A, f"ping -q -n -A -c 20 -I eth1 {configured.address(B, 0)}")
    assert " 20 received" in summary
    assert float(re.search(r"= [\d.]+/([\d.]+)/", summary)[1]) > 20


def test_a_stopped_guest_does_not_answer_until_reset(lab):
    lab.stop_guest(B)
    assert as_user(lab, B, "true").returncode == 255
    lab.reset()
    assert as_user(lab, B, "true").returncode == 0


def test_network_manager_takes_the_rails_and_spares_the_management_port(lab):
    lab.start_network_manager(A)
    states = dict(line.split(":") for line in lab.sh(A, "nmcli -t -f DEVICE,STATE device status").splitlines())
    assert states["eth0"] == "unmanaged"
    assert states["eth1"].startswith("connecting") and states["eth2"].startswith("connecting")


def test_reset_undoes_everything(lab):
    fresh = rail_state(lab, A)
    assert fresh[0] == [(name, ["BROADCAST", "MULTICAST"], 1500, []) for name in ("eth1", "eth2")]
    lab.start_network_manager(A)
    lab.configure()
    lab.cross_rails()
    lab.pull_cable(0)
    lab.set_speed(A, 1, 200000)
    lab.sh(A, "nft add table inet wall && touch /etc/netplan/rails.yaml && rdma link delete mlx5_1")
    lab.reset()
    assert rail_state(lab, A) == fresh
    assert lab.processes(A) == []
    lab.configure()
    assert [bound_ping(lab, rail).returncode for rail in lab.rails] == [0, 0]
