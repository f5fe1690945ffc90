"""The real mpirun over real sshd, on hosts that have no keys for each other."""

import asyncio
from pathlib import Path

import pytest

from orchestrator.probes.answers import Obstacle
from tests.lab.mpi.support import AWKWARD, HOLD, STAND_IN, assert_clean, holding, launch, ranks, reports
from tests.lab.namespaces import USER, wait_until


def run(network, members, **options):
    return asyncio.run(launch(network.ssh_config, members, **options))


def problem(work):
    with pytest.raises(Obstacle) as caught:
        asyncio.run(work)
    return caught.value.problem


@pytest.mark.parametrize("counts", [(1, 1), (2, 3, 1, 2)])
def test_each_node_gets_its_own_ranks_and_environment(network, hosts, counts):
    made = hosts(len(counts))
    members = [ranks(n, count, {"STAND_IN_VALUE": f"own{n}"}) for n, count in enumerate(counts, 1)]
    answer, total = run(network, members), sum(counts)
    whole = [str(total), str(sum(range(total)))]
    assert reports(answer) == [[*whole, f"n{n}", f"own{n}"] for n, count in enumerate(counts, 1) for _ in range(count)]
    assert answer.output.stderr.count("stand-in log of rank") == total
    assert not [other for host in made for other in made if f"from {other.address} " in host.sshd_log]
    assert_clean(made)


def test_text_stays_text(network, hosts):
    made = hosts(2)
    members = [ranks(n, 1, {"STAND_IN_VALUE": AWKWARD}, AWKWARD, "-x", "") for n in (1, 2)]
    answer = run(network, members, env={"OMPI_MCA_note": AWKWARD})
    assert [report[3:] for report in reports(answer)] == [[AWKWARD, AWKWARD, "-x", ""]] * 2
    assert_clean(made)


@pytest.mark.parametrize("shell", ["tcsh", "fish", "dash"])
def test_any_login_shell(network, hosts, shell):
    for host in hosts(2):
        host.sh(f"usermod --shell /usr/bin/{shell} {USER}")
    assert len(reports(run(network, [ranks(1), ranks(2)]))) == 2


def test_as_root(network, hosts):
    for host in hosts(2):
        host.authorize("root", Path(f"{network.key}.pub").read_text())
    network.configure("User root")
    assert len(reports(run(network, [ranks(1), ranks(2)]))) == 2


def test_nodes_that_share_a_hostname(network, hosts):
    for host in hosts(3):
        host.sh("hostname tower; echo 127.0.1.1 tower >>/etc/hosts")
    members = [ranks(n, 1, {"STAND_IN_VALUE": "x"}) for n in (1, 2, 3)]
    assert reports(run(network, members)) == [["3", "3", "tower", "x"]] * 3


def test_a_site_that_excludes_interfaces(network, hosts):
    for host in hosts(2):
        host.write(f"/home/{USER}/.openmpi/mca-params.conf", "btl_tcp_if_exclude = lo,docker0\n")
    assert len(reports(run(network, [ranks(1), ranks(2)], env={"OMPI_MCA_btl_tcp_if_exclude": "lo"}))) == 2


def move_open_mpi(host, directory):
    """Leave its programs in that directory only."""
    host.sh(f"mkdir -p {directory}; for name in mpirun orted; do cp -L /usr/bin/$name {directory}; done")
    host.sh("mount --bind /dev/null /usr/bin/orted; mount --bind /dev/null $(realpath /usr/bin/mpirun)")


def test_open_mpi_outside_the_path(network, hosts):
    for host in hosts(2):
        move_open_mpi(host, "/opt/mpi/bin")
    assert len(reports(run(network, [ranks(1), ranks(2)], paths={"mpirun": "/opt/mpi/bin/mpirun"}))) == 2


def test_open_mpi_in_another_place_on_one_node(network, hosts):
    made = hosts(2)
    move_open_mpi(made[1], "/opt/mpi/bin")
    made[0].sh("mkdir -p /opt/other/bin; cp -L /usr/bin/mpirun /usr/bin/orted /opt/other/bin")
    found = problem(launch(network.ssh_config, [ranks(1), ranks(2)], search=("/opt/other/bin", "/opt/mpi/bin")))
    assert (found.cause, found.parts) == ("tool-missing", ("n2",))
    assert "/opt/other/bin/orted" in found.summary
    assert_clean(made)


def test_a_prefix_wraps_every_rank(network, hosts):
    hosts(2)
    answer = run(network, [ranks(1), ranks(2)], prefix=("env", "STAND_IN_VALUE=boxed"))
    assert [report[3] for report in reports(answer)] == ["boxed"] * 2


@pytest.mark.parametrize("prefix", [(), ("nice",)])
def test_a_missing_program_is_named_with_its_node(network, hosts, prefix):
    made = hosts(3)
    made[1].sh(f"rm /opt/railcheck/bin/{STAND_IN}")
    found = problem(launch(network.ssh_config, [ranks(1), ranks(2), ranks(3)], prefix=prefix))
    assert (found.cause, found.parts) == ("tool-missing", ("n2",))
    assert STAND_IN in found.summary


def test_a_firewall_before_mpirun_is_reported_before_the_deadline(network, hosts):
    made = hosts(2)
    rule = f"type filter hook input priority 0; ip saddr {made[1].address} meta l4proto tcp reject with tcp reset;"
    made[0].sh("nft -f -", f"table inet wall {{\nchain input {{ {rule} }}\n}}\n")
    found = problem(launch(network.ssh_config, [ranks(1), ranks(2)]))
    assert (found.cause, set(found.parts)) == ("tool-failed", {"n1", "n2"})
    assert "firewall" in found.next
    assert_clean(made)


def test_the_deadline_ends_everything(network, hosts):
    made = hosts(2)
    answer = run(network, [ranks(1, 2, HOLD), ranks(2, 2, HOLD)], deadline_s=5)
    assert answer.output.ending == "deadline"
    assert_clean(made)


@pytest.mark.parametrize(("lost", "how"), [(1, "power_off"), (1, "black_hole"), (0, "black_hole")])
def test_a_node_lost_in_mid_job_is_named(network, hosts, lost, how):
    made = hosts(3)

    async def lose():
        job = asyncio.create_task(launch(network.ssh_config, [ranks(n, 1, HOLD) for n in (1, 2, 3)]))
        assert await asyncio.to_thread(wait_until, lambda: holding(made), 30)
        await asyncio.to_thread(getattr(made[lost], how))
        await job

    found = problem(lose())
    assert (found.cause, found.parts) == ("node-unreachable", (made[lost].name,))
    assert_clean([host for host in made if how == "black_hole" or host is not made[lost]])
