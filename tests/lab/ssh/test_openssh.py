"""What only the openssh transport has: processes and sockets on the control host."""

import asyncio
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from tests.lab.namespaces import wait_until
from tests.lab.ssh.support import Person, says, server
from tests.lab.ssh.test_configs import running
from tests.lab.ssh.test_login import PASSWORD, guest
from tests.transport.support import synchronous

pytestmark = pytest.mark.gate


@pytest.fixture
def kind():
    return "openssh"


def masters(network):
    """The command lines on this machine that name the test's ssh config, as words."""
    listed = subprocess.run(["ps", "-eww", "-o", "args="], capture_output=True, text=True, check=True).stdout
    return [line.split() for line in listed.splitlines() if f"-F{network.ssh_config}" in line and "-NTS" in line]


def test_no_master_outlives_a_kill(network, host, request):
    network.add_host("edge")
    network.configure("ControlMaster auto\nControlPath ~/%C\nControlPersist yes\nHost n1\n ProxyJump edge")
    command = [sys.executable, "-m", "tests.lab.ssh.controller", "openssh", network.ssh_config]
    with subprocess.Popen(command, cwd=request.config.rootpath) as controller:
        try:
            assert wait_until(lambda: "sleep 603" in host.processes())
            sockets = {Path(words[words.index("-NTS") + 1]) for words in masters(network)}
        finally:
            controller.kill()
    assert len(sockets) == 2
    assert wait_until(lambda: not masters(network))
    assert not any(path.parent.exists() for path in sockets)


@synchronous
async def test_a_live_master_is_left_open_and_one_of_ours_joins_it_when_it_is_full(network, reach):
    host, path = network.add_host("n1", "MaxSessions 2"), network.directory / "m"
    network.configure(f"ControlPath {path}")
    with running(path, "ssh", "-MNF", network.ssh_config, "n1"):
        async with reach() as transport, AsyncExitStack() as stack:
            for port, logins in ((5000, 1), (5001, 1), (5002, 2), (5003, 2)):
                await stack.enter_async_context(transport.serve("n1", [server(port)]))
                assert host.sshd_log.count("Accepted publickey") == logins
        assert not masters(network)
        check = await asyncio.create_subprocess_exec("ssh", "-qF", network.ssh_config, "-Ocheck", "n1")
        assert await check.wait() == 0


@pytest.mark.parametrize("borrowed", ["n1", "edge"])
@synchronous
async def test_a_live_master_that_has_gone_silent_is_replaced(network, host, reach, borrowed):
    server, path = network.add_host("edge") if borrowed == "edge" else host, network.directory / "m"
    jump = "Host n1\n ProxyJump edge" * (borrowed == "edge")
    network.configure(f"ConnectTimeout 3\nHost {borrowed}\n ControlPath {path}\n{jump}")
    with running(path, "ssh", "-MNF", network.ssh_config, borrowed):
        assert wait_until(lambda: server.sh("ps -o pid= -u tester || true"))
        server.sh("kill -STOP $(ps -o pid= -u tester)")
        async with reach(["n1"]) as transport:
            assert await says(transport) == "tester"
    assert server.sshd_log.count("Accepted publickey") == 2


@synchronous
async def test_the_ssh_in_a_proxy_command_is_not_given_the_nodes_password(network, host, reach, monkeypatch):
    edge, person = guest(network.add_host("edge"), password="its own"), Person("its own")
    guest(host, password=PASSWORD)
    monkeypatch.setenv("RAILCHECK_SSH_PASSWORD", PASSWORD)
    network.configure(f"Host n1\n ProxyCommand ssh -F {network.ssh_config} -W %h:%p guest@edge")
    async with reach(["n1"], user="guest", prompter=person) as transport:
        assert await says(transport) == "guest"
    assert "Failed password" not in edge.sshd_log
