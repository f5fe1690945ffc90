"""What each fault of a cable, a port or a login looks like in the tools' own words."""

from ipaddress import IPv4Network

import pytest

from orchestrator.transport.base import NodeUnavailable
from orchestrator.transport.requests import Locate, Read, Write


def link(lab, node, rail):
    return lab.sh(node, f"ethtool {lab.netdev(node, rail)}").stdout


def heard(lab, node, rail, flags="-L -c 2"):
    lines = lab.sh(node, f"ping -6 -n {flags} -w 3 ff02::1%{lab.netdev(node, rail)}").stdout.splitlines()
    macs = {entry["dst"]: entry["lladdr"] for entry in lab.json(node, "ip -j -6 neigh show")}
    return {macs.get(line.split()[3].partition("%")[0]) for line in lines if "bytes from" in line}


def mac(lab, node, rail):
    return lab.file(node, f"/sys/class/net/{lab.netdev(node, rail)}/address")


@pytest.mark.parametrize(("kind", "reason"), [("link-down", "No cable"), ("module-overheat", "Overheat")])
def test_a_dead_port_takes_down_its_cable_and_no_other(bench, kind, reason):
    lab = bench(f"{kind}@a:rail1")
    assert f"Link detected: no ({reason})" in link(lab, "a", 1)
    assert "No partner detected" in link(lab, "b", 1)
    assert lab.file("b", "/sys/class/infiniband/mlx5_1/ports/1/state") == "1: DOWN"
    assert "state is Down" in lab.write(rail=1)[1].stderr
    assert lab.gbps(rail=0) > 385


def test_a_slow_link_is_slow_at_both_ends_of_a_cable_but_not_across_a_switch(bench):
    direct, switched = bench("wrong-link-speed@a:rail0=100G"), bench("wrong-link-speed@a:rail0", nodes="abc")
    assert "Speed: 100000Mb/s" in link(direct, "b", 0)
    assert "Speed: 400000Mb/s" in link(switched, "b", 0)
    assert [direct.gbps(), switched.gbps()] == pytest.approx([98, 196], rel=0.01)


def test_crossed_rails_fool_an_unbound_ping_and_perftests_exit_status(bench):
    lab = bench("rails-crossed@b")
    assert lab.sh("a", "ping -M do -s 8972 -c 1 192.168.100.2").ok
    assert "100% packet loss" in lab.ping("a", "b").stdout
    client, _ = lab.write()
    assert client.ok
    assert lab.row(client)[1:] == [0, 0, 0, 0]
    assert lab.write("-s 8", tool="ib_write_lat")[0].ending == "deadline"
    assert heard(lab, "a", 0) == {mac(lab, "b", 1)}


def test_a_multicast_ping_hears_a_whole_switch_only_if_it_waits(bench):
    lab = bench(nodes="abcd")
    assert heard(lab, "a", 1) == {mac(lab, node, 1) for node in "bcd"}
    assert len(heard(lab, "a", 1, "-L -c 1")) == 1
    assert heard(lab, "a", 1, "-c 1") == {None}


@pytest.mark.parametrize(
    ("fault", "node", "counter"),
    [("link-flap@a:rail0", "b", "link_down_events_phy"), ("dirty-optic-ber@a:rail0", "a", "rx_crc_errors_phy")],
)
def test_a_marginal_link_looks_up_while_a_counter_grows(bench, fault, node, counter):
    lab = bench(fault)
    before = [lab.statistics(node, rail)[counter] for rail in (0, 1)]
    lab.sleep(20)
    assert "Link detected: yes" in link(lab, node, 0)
    assert lab.statistics(node, 0)[counter] > before[0]
    assert lab.statistics(node, 1)[counter] == before[1]


def test_an_mtu_mismatch_passes_from_the_large_side(bench):
    lab = bench("mtu-host-mismatch@b:rail0")
    assert lab.ping("a", "b").ok
    assert "message too long, mtu=1500" in lab.ping("b", "a").stderr
    client, _ = lab.write()
    assert "Mtu             : 1024[B]" in client.stdout
    assert lab.row(client)[3] == pytest.approx(370.3, rel=0.01)


def test_mtu_1500_everywhere_reaches_both_ends(bench):
    lab = bench("mtu-1500-everywhere@a:rail1")
    assert "active_mtu:\t\t1024 (3)" in lab.sh("b", "ibv_devinfo -d mlx5_1").stdout
    assert "active_mtu:\t\t4096 (5)" in lab.sh("b", "ibv_devinfo -d mlx5_0").stdout


def test_a_black_hole_drops_by_size_in_silence(bench):
    lab = bench("mtu-switch-blackhole@a:rail0=2000", nodes="abc")
    assert lab.ping("b", "a", size=1972).ok
    lost = lab.ping("b", "a", size=1973)
    assert (lost.exit_status, lost.stderr) == (1, "")
    assert "retry counter exceeded" in lab.write()[0].stderr
    assert lab.write("-s 8", tool="ib_write_lat")[0].ok
    assert lab.ping("b", "c").ok


def test_an_address_is_wiped_until_the_port_is_taken_from_networkmanager(bench):
    lab = bench("address-wiped@b:rail0=10")
    netdev = lab.netdev("b", 0)
    assert f"{netdev}:connecting" in lab.sh("b", "nmcli -t -f DEVICE,STATE device status").stdout
    for _ in range(2):
        assert lab.ping("a", "b").ok
        lab.sleep(10)
        assert not lab.ping("a", "b").ok
        assert lab.sh("b", f"ip addr add 192.168.100.2/24 dev {netdev}", sudo=True).ok
    lab.sh("b", f"nmcli device set {netdev} managed no", sudo=True)
    lab.sleep(100)
    assert lab.ping("a", "b").ok


def test_arp_flux_routes_a_rail_through_the_wrong_port(bench):
    lab = bench("same-subnet-arp-flux@a:rail0")
    assert lab.json("a", "ip -j route get 192.168.101.2 from 192.168.101.1")[0]["dev"] == lab.netdev("a", 0)
    assert not lab.ping("b", "a", rail=1).ok


@pytest.mark.parametrize(("faults", "rail", "ignore"), [((), 1, "1"), (("same-subnet-arp-flux@a",), 0, "0")])
def test_a_shared_subnet_works_by_source_routing(bench, faults, rail, ignore):
    lab = bench(*faults, subnets=[IPv4Network("192.168.100.0/24")] * 2, shared_subnet=True)
    assert lab.json("a", "ip -j route get 192.168.100.4 from 192.168.100.3")[0]["dev"] == lab.netdev("a", rail)
    assert lab.file("a", "/proc/sys/net/ipv4/conf/all/arp_ignore") == ignore


def test_a_drifting_gid_works_only_when_freshly_looked_up(bench):
    lab = bench("gid-index-drift@a:rail0")

    def index():
        return max(int(path.rpartition("/")[2]) for path in lab.read("a", "/sys/class/*/mlx5_0/*/1/gid_attrs/types/*"))

    first = index()
    assert first != 3
    assert lab.write(f"-x {first}", server_flags="-x 3")[0].ok
    assert "to RTR" in lab.write(f"-x {first}", server_flags="-x 3")[0].stderr
    assert lab.write(f"-x {index()}", server_flags="-x 3")[0].ok


def test_an_unconfigured_node_can_be_brought_to_the_design(bench):
    lab = bench("unconfigured@b", station=True)
    netdev = lab.netdev("b", 0)
    assert "Link detected: no" in link(lab, "a", 0)
    assert "trust state: pcp" in lab.sh("b", f"mlnx_qos -i {netdev}").stdout
    assert lab.sh("b", "cma_roce_tos -d mlx5_0", sudo=True).stdout == "0\n"
    for line in (
        f"nmcli device set {netdev} managed no",
        f"ip link set dev {netdev} mtu 9000",
        f"ip addr add 192.168.100.2/24 dev {netdev}",
        f"mlnx_qos -i {netdev} --trust dscp --pfc 0,0,0,1,0,0,0,0",
        "cma_roce_tos -d mlx5_0 -t 106",
        f"ip link set dev {netdev} up",
    ):
        assert lab.sh("b", line, sudo=True).ok
    assert "Link detected: no" in link(lab, "b", 0)
    lab.sleep(3)
    assert "Link detected: yes" in link(lab, "a", 0)
    assert '"tentative":true' in lab.sh("b", "ip -j addr show").stdout
    lab.sleep(100)
    assert lab.ping("a", "b").ok
    for line in (f"mlnx_qos -i {netdev}", "cma_roce_tos -d mlx5_0"):
        assert lab.sh("b", line, sudo=True).stdout == lab.sh("a", line, sudo=True).stdout


def test_a_slow_path_is_slow_one_way(bench):
    lab = bench("slow-path@a:rail0=10%", station=True)
    assert [lab.gbps(), lab.gbps(source="b", target="a")] == pytest.approx([206, 229], rel=0.01)


def test_a_firewall_passes_ping_and_refuses_tcp(bench):
    lab = bench("firewall-blocks-control@b")
    client, server = lab.write()
    assert lab.ping("a", "b").ok
    assert "Couldn't connect" in client.stderr
    assert server.ending == "stopped"
    assert lab.write(source="b", target="a")[0].ok


def test_low_memlock_passes_a_small_buffer_and_fails_a_large_one_at_that_end(bench):
    lab = bench("memlock-low@b")
    assert "Max locked memory         8388608" in lab.ask("b", Read(("/proc/self/limits",))).stdout
    assert lab.write()[0].ok
    client, server = lab.write("-s 8M")
    assert "Couldn't allocate MR" in server.stderr
    assert "Couldn't allocate MR" not in client.stderr
    assert client.exit_status == 1


def test_access_faults(bench):
    lab = bench("node-unreachable@a", "no-sudo@b", "tool-missing@c=ethtool", "tool-hangs@d", nodes="abcd")
    with pytest.raises(NodeUnavailable) as error:
        lab.sh("a", "true")
    assert (error.value.node, error.value.cause) == ("a", "node-unreachable")
    assert lab.sh("b", "true", sudo=True).ending == lab.ask("b", Write("/tmp/x", "")).ending == "no-root"
    assert lab.sh("c", "ethtool eno1").ending == "missing"
    assert lab.ask("c", Locate(("ethtool",))).stdout == ""
    assert lab.sh("d", "ib_write_bw --help").exit_status == 1
    assert lab.write(source="d", target="c")[0].ending == "deadline"
