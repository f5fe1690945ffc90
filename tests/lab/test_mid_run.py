"""What goes wrong during `railcheck run` ends in the right verdict, a record that can be read, and clean nodes."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from tests.lab.mpi.support import assert_clean
from tests.lab.namespaces import PROGRAMS, SUBNET, USER, Network, wait_until
from tests.lab.prerequisites import require
from tests.lab.ssh.test_sudo import PASSWORD, add_admin
from tests.rig import stored_text

PATIENCE_S = 180
INVENTORY = f"""
nodes: [n1, n2]
ssh: {{config: ssh_config}}
mtu: 1500
rails: [{{device: mlx5_0, subnet: {SUBNET}}}]
"""
PLAYBOOK = """
steps:
  - {number: 1, title: Before, check: access}
  - {number: 2, title: Tools, check: preflight, needs: [1]}
  - {number: 3, title: Pings, check: jumbo-ping, needs: [2], with: {count: 2}}
  - {number: 4, title: After, check: access}
"""
NO_SSH = "table inet cut {\nchain input { type filter hook input priority 0; tcp dport 22 drop; }\n}\n"
HOLD = "/run/hold"
# The real ping, once the test lets it. Until then it ignores SIGTERM, as a tool that is stuck in a driver would.
PING = f"""#!/bin/sh
trap '' TERM
while [ -e {HOLD} ]; do sleep 0.25; done
exec /usr/bin/ping "$@"
"""


@pytest.fixture
def network(tmp_path, monkeypatch):
    require(programs=(*PROGRAMS, "mount", "ping"), root=True)
    monkeypatch.setenv("HOME", str(tmp_path))
    # Unbuffered streams would hide what a failed write leaves behind for Python to trip over at its exit.
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    (tmp_path / "fabric.yaml").write_text(INVENTORY)
    (tmp_path / "playbook.yaml").write_text(PLAYBOOK)
    with Network(tmp_path) as network:
        # A bridge borrows a port's address unless it has its own, and a port goes when its host does.
        subprocess.run(["ip", "link", "set", "lab", "address", "02:00:00:00:00:01"], check=True)
        yield network


def add_node(network, name):
    """A host whose one interface passes for an RDMA port."""
    host = network.add_host(name)
    host.show_rdma_port("mlx5_0", "eth0")
    host.write("/opt/railcheck/bin/ping", PING, mode="755")
    return host


@pytest.fixture
def nodes(network):
    """Every test ends by looking for processes and files that were left on them."""
    hosts = [add_node(network, name) for name in ("n1", "n2")]
    yield hosts
    assert_clean(hosts)


@contextmanager
def running(network, *args, **streams):
    command = [sys.executable, "-m", "orchestrator", "run", "./playbook.yaml", *args]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    with subprocess.Popen(command, cwd=network.directory, stdin=subprocess.DEVNULL, text=True, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def held(network, host, *args, **streams):
    """A run that has got as far as the host's ping, and stays there until `release`."""
    host.sh(f"touch {HOLD}")
    with running(network, *args, **streams) as process:
        wait_until(lambda: process.poll() is not None or "sleep 0.25" in host.processes(), PATIENCE_S)
        assert process.poll() is None, process.communicate()
        yield process


def release(host):
    host.sh(f"rm {HOLD}")


@pytest.fixture
def outcome(railcheck):
    """A run's exit status, and the verdict and findings that `railcheck show` then gives. Warnings are left out."""

    def wait(process):
        assert "Traceback" not in (process.communicate(timeout=PATIENCE_S)[1] or "")
        record = railcheck("show", "latest", "--json").json
        assert record["verdict"].upper() in railcheck("show", "latest").stdout
        assert record["steps"][0]["status"] == "pass"
        found = [(each["cause"], *each["parts"]) for each in record["findings"] if each["status"] != "warn"]
        return process.returncode, record["verdict"], found

    return wait


def kept(network, railcheck):
    """Every report of the latest run, and every file that it wrote."""
    reports = [railcheck("report", "latest", "--format", kind).stdout for kind in ("html", "md", "csv", "junit")]
    files = [stored_text(network.directory / "runs")]
    assert all([files, *reports])
    return reports + files


def test_a_dropped_connection(network, nodes, outcome):
    with held(network, nodes[1]) as process:
        nodes[1].sh("nft -f -", NO_SSH)
        assert outcome(process) == (3, "incomplete", [("node-unreachable", "n2")])


@pytest.mark.parametrize("transport", ["asyncssh", "fabric", "openssh"])
@pytest.mark.parametrize("stall", ["pause", "outage"])
def test_a_stall_is_ridden_out(network, nodes, outcome, railcheck, stall, transport):
    (network.directory / "fabric.yaml").write_text(INVENTORY.replace("config}", f"config, transport: {transport}}}"))
    with held(network, nodes[1]) as process:
        if stall == "pause":
            process.send_signal(signal.SIGSTOP)
            time.sleep(5)
            process.send_signal(signal.SIGCONT)
        else:
            nodes[1].black_hole()
            time.sleep(30)
            nodes[1].reconnect()
        release(nodes[1])
        assert outcome(process) == (0, "pass", [])
    (seen,) = railcheck("show", "latest", "--json").json["stalls"]
    assert (seen["step"], len(seen["repeated"]), "stood still" in seen["summary"]) == (3, 1, stall == "pause")
    assert railcheck("run", "--replay", "latest").exit_status == 0


def test_a_node_that_comes_back_from_a_restart_is_not_tested_further(network, nodes, outcome, railcheck):
    with held(network, nodes[1]) as process:
        nodes[1].black_hole()
        nodes[1].sh("echo another >/run/boot; mount --bind /run/boot /proc/sys/kernel/random/boot_id; sleep 8")
        nodes[1].reconnect()
        assert outcome(process) == (3, "incomplete", [("node-unreachable", "n2")])
    assert "n2 has restarted" in railcheck("show", "latest").stdout


def test_a_node_that_restarts_is_not_taken_for_a_bad_cable_and_the_run_can_be_resumed(network, nodes, outcome):
    first, second = nodes
    with held(network, first) as process:
        # The second has sent its own pings by now, or soon will have. Those of the first then go unanswered.
        assert wait_until(lambda: "ping" not in " ".join(second.processes()), PATIENCE_S)
        second.black_hole()
        second.power_off()
        release(first)
        assert outcome(process) == (3, "incomplete", [("node-unreachable", "n2")])
    subprocess.run(["ip", "link", "delete", "port3"], capture_output=True, check=False)
    del network.hosts["n2"]
    nodes[1] = add_node(network, "n2")
    subprocess.run(["ip", "neigh", "flush", "all"], check=True)
    first.sh("ip neigh flush all")
    with running(network, "--resume", "latest") as process:
        assert outcome(process) == (0, "pass", [])


def test_a_hung_tool(network, nodes, outcome):
    with held(network, nodes[1]) as process:
        assert outcome(process) == (3, "incomplete", [("tool-hangs", "n2")])


@pytest.mark.gate
def test_a_wrong_sudo_password_is_tried_once_and_kept_nowhere(network, nodes, outcome, railcheck, monkeypatch):
    counts = [add_admin(host, sudo="password") for host in nodes]
    network.configure("User admin")
    monkeypatch.setenv("RAILCHECK_SUDO_PASSWORD", "a slip of the hand")
    with running(network, "--apply") as process:
        status, verdict, found = outcome(process)
    assert (status, verdict, {cause for cause, *_ in found}) == (3, "incomplete", {"no-sudo"})
    assert sum(count() for count in counts) == 1
    assert not [text for text in kept(network, railcheck) if "a slip" in text]


@pytest.mark.gate
@pytest.mark.parametrize("transport", ["asyncssh", "fabric"])
def test_passwords_that_work_are_kept_nowhere(network, nodes, railcheck, monkeypatch, transport):
    counts = [add_admin(host, sudo="password", key=False) for host in nodes]
    network.configure("User admin")
    inventory = INVENTORY.replace("ssh_config", f"ssh_config, transport: {transport}")
    (network.directory / "fabric.yaml").write_text(inventory)
    for variable in ("RAILCHECK_SSH_PASSWORD", "RAILCHECK_SUDO_PASSWORD"):
        monkeypatch.setenv(variable, PASSWORD)
    with running(network, "--apply", "--events") as process:
        printed = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == 0, printed
    assert all(count() and "Accepted password" in host.sshd_log for count, host in zip(counts, nodes, strict=True))
    assert not [text for text in (*printed, *kept(network, railcheck)) if "s3cret" in text]


def test_a_bastion_that_throttles_is_named_or_waited_for(network, nodes, outcome):
    bastion = network.add_host("bastion", "MaxStartups 1", "LoginGraceTime 0")
    network.configure("ConnectTimeout 5\nHost n1 n2\n  ProxyJump bastion")
    # Somebody else's unfinished login takes its only place.
    with socket.create_connection((bastion.address, 22)), running(network, "--json") as process:
        record = json.loads(process.communicate(timeout=PATIENCE_S)[0])
    assert (process.returncode, {each["cause"] for each in record["findings"]}) == (3, {"node-unreachable"})
    assert all("host bastion" in each["summary"] and "MaxStartups" in each["next"] for each in record["findings"])

    # sshd logs only the first login that it drops.
    bastion.sh(": >/var/log/sshd")
    network.configure(f"ConnectTimeout {PATIENCE_S}\nHost n1 n2\n  ProxyJump bastion")
    bastion.start_sshd("MaxStartups 1", "LoginGraceTime 0")
    with socket.create_connection((bastion.address, 22)) as other, running(network) as process:
        assert wait_until(lambda: "MaxStartups" in bastion.sshd_log, PATIENCE_S)
        time.sleep(6)
        other.close()
        assert outcome(process) == (0, "pass", [])
    assert bastion.sshd_log.count(f"Accepted publickey for {USER}") == 1
    assert_clean([bastion])


def test_a_disk_that_fills(network, nodes, outcome):
    (runs := network.directory / "runs").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", runs], check=True)
    try:
        with held(network, nodes[1], "--json") as process:
            subprocess.run(["cp", "/dev/zero", runs / "filler"], capture_output=True, check=False)
            release(nodes[1])
            error = json.loads(process.communicate(timeout=PATIENCE_S)[0])["error"]
            assert (error["code"], "No space left" in error["message"]) == ("io-error", True)
            assert outcome(process)[:2] == (3, "incomplete")
    finally:
        subprocess.run(["umount", "--lazy", runs], check=True)


def test_sigterm(network, nodes, outcome):
    with held(network, nodes[1]) as process:
        process.terminate()
        assert outcome(process) == (143, "incomplete", [("interrupted",)])


@pytest.mark.parametrize("args", [(), ("--events",)], ids=["lines", "events"])
def test_a_closed_pipe_changes_nothing(network, nodes, outcome, args):
    """As under `2>&1 | head -1`."""
    reader, writer = os.pipe()
    with held(network, nodes[1], *args, stdout=writer, stderr=writer) as process:
        os.close(reader)
        os.close(writer)
        release(nodes[1])
        assert outcome(process) == (0, "pass", [])


def test_a_terminal_that_hangs_up(network, nodes, outcome):
    window, terminal = pty.openpty()
    with held(network, nodes[1], stdout=terminal, stderr=terminal) as process:
        os.close(window)
        os.close(terminal)
        process.send_signal(signal.SIGHUP)
        assert outcome(process) == (129, "incomplete", [("interrupted",)])
