import asyncio
import logging
import re
import subprocess
from types import SimpleNamespace

import pytest

from orchestrator.transport.base import NodeUnavailable
from tests.lab.namespaces import make_key, wait_until
from tests.lab.ssh.support import WHOAMI, WHOAMI_AS_ROOT, Person, refusal, says
from tests.transport.support import eventually, synchronous

pytestmark = pytest.mark.gate

PASSWORD = "s3cret é"
METHODS = {"password": (), "challenge": ("PasswordAuthentication no", "KbdInteractiveAuthentication yes")}


@pytest.fixture
def agent(network):
    """Starts an agent for the ssh config to use, and returns a function that adds a key to it."""
    path = network.directory / "a"
    with subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.DEVNULL) as process:
        try:
            assert wait_until(path.exists)
            network.configure(f"IdentityAgent {path}")
            yield lambda key: subprocess.run(["ssh-add", "-q", key], env={"SSH_AUTH_SOCK": path}, check=True)
        finally:
            process.terminate()


def guest(host, **options):
    host.add_user("guest", key=False, **options)
    host.sh("sed -i 's/pam_unix.so/& nodelay/' /etc/pam.d/common-auth")
    return host


def aliases(network, count, settings=""):
    """Many names for n1, as a cluster is to a jump host."""
    network.configure(f"Host alias*\n HostName {network.hosts['n1'].address}\n{settings}")
    return [f"alias{number}" for number in range(count)]


@synchronous
async def test_a_key_that_only_the_agent_has(network, host, reach, agent):
    key = network.directory / "held"
    guest(host).authorize("guest", make_key(key))
    agent(key)
    key.unlink()
    async with reach(user="guest") as transport:
        assert await says(transport) == "guest"


@synchronous
async def test_a_crowded_agent_is_explained_and_a_named_key_gets_past_it(network, host, reach, agent):
    keys = [network.directory / f"key{number}" for number in range(8)]
    for key in keys:
        public = make_key(key)
        agent(key)
    guest(host).authorize("guest", public)
    async with reach(user="guest") as transport:
        failure = await refusal(transport)
    assert (failure.cause, "too many keys" in failure.summary) == ("login-refused", True)
    assert host.sshd_log.count("Connection from") == 1
    async with reach(user="guest", key=keys[-1]) as transport:
        assert await says(transport) == "guest"


@synchronous
async def test_a_missing_or_damaged_identity_is_passed_over(network, host, reach):
    (network.directory / "damaged").write_text("not a key")
    network.configure("IdentityFile ~/absent\nIdentityFile ~/damaged\nRequestTTY force\nRemoteCommand top")
    async with reach() as transport:
        assert await says(transport) == "tester"


@synchronous
async def test_an_encrypted_key(network, host, reach):
    key = network.directory / "locked"
    guest(host).authorize("guest", make_key(key, passphrase=PASSWORD))
    names, person = aliases(network, 3), Person(PASSWORD)
    async with reach(names, user="guest", key=key, prompter=person) as transport:
        assert await asyncio.gather(*(says(transport, name) for name in names)) == ["guest"] * 3
    assert person.questions == [f"Passphrase for {key}"]
    for prompter, advice in ((None, "ssh-add"), (Person("a slip", ""), "passphrase was wrong")):
        async with reach(user="guest", key=key, prompter=prompter) as transport:
            assert advice in (await refusal(transport)).summary


@pytest.mark.parametrize("method", METHODS)
@synchronous
async def test_a_password_is_asked_once_or_read_from_the_environment(network, reach, method, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    guest(network.add_host("n1", *METHODS[method]), password=PASSWORD)
    names, person = aliases(network, 3), Person(PASSWORD)
    async with reach(names, user="guest", prompter=person) as transport:
        assert await asyncio.gather(*(says(transport, name) for name in names)) == ["guest"] * 3
    assert len(person.questions) == 1
    async with reach(user="guest") as transport:
        failure = await refusal(transport)
    assert (failure.cause, "RAILCHECK_SSH_PASSWORD" in failure.remedy) == ("login-refused", True)
    monkeypatch.setenv("RAILCHECK_SSH_PASSWORD", PASSWORD)
    async with reach(user="guest") as transport:
        assert await says(transport) == "guest"
    assert "s3cret" not in caplog.text


@pytest.mark.parametrize("settings", [(), ("KbdInteractiveAuthentication yes",)], ids=["password", "both"])
@synchronous
async def test_a_wrong_password_is_tried_once_in_all(network, reach, settings):
    host = guest(network.add_host("n1", *settings), password=PASSWORD)
    names = aliases(network, 3)
    async with reach(names, user="guest", prompter=Person("a slip")) as transport:
        failures = await asyncio.gather(*(refusal(transport, name) for name in names * 2))
    assert {failure.cause for failure in failures} == {"login-refused"}
    assert "a slip" not in repr([vars(failure) for failure in failures])
    log = host.sshd_log
    assert log.count("Failed password") + log.count("PAM: Authentication failure") == 1
    assert log.count("Connection from") == 3


@pytest.mark.parametrize("method", METHODS)
@synchronous
async def test_a_login_may_be_abandoned_at_its_prompt(network, reach, method):
    host = guest(network.add_host("n1", *METHODS[method]), password=PASSWORD)
    person = Person(delay_s=600)
    async with reach(user="guest", prompter=person) as transport:
        run = asyncio.create_task(says(transport))
        assert await eventually(lambda: person.questions)
        run.cancel()
    assert await eventually(lambda: "Connection closed by" in host.sshd_log or "Disconnected" in host.sshd_log)
    assert await eventually(lambda: len(asyncio.all_tasks()) <= 2), asyncio.all_tasks()


@pytest.mark.parametrize(("sort", "held"), [("rsa", False), ("rsa", True), ("ecdsa", False)])
@synchronous
async def test_a_key_with_a_certificate(network, host, reach, agent, sort, held):
    key, authority = network.directory / "signed", network.directory / "authority"
    make_key(key, sort)
    guest(host).authorize("guest", f"cert-authority {make_key(authority)}")
    subprocess.run(["ssh-keygen", "-q", "-s", authority, "-I", "a", "-n", "guest", f"{key}.pub"], check=True)  # noqa: ASYNC221
    if held:
        agent(key)
    async with reach(user="guest", key=None if held else key) as transport:
        assert await says(transport) == "guest"


@synchronous
async def test_jump_hosts_are_shared_and_verified(network, host, reach):
    outer, inner = network.add_host("outer"), network.add_host("inner")
    names = aliases(network, 12, "ProxyJump outer,inner")
    async with reach(names) as transport:
        assert await asyncio.gather(*(says(transport, name) for name in names)) == ["tester"] * 12
    assert [hop.sshd_log.count("Accepted publickey") for hop in (outer, inner, host)] == [1, 1, 12]
    assert f"from {outer.address}" in inner.sshd_log
    assert host.sshd_log.count(f"Connection from {inner.address}") == 12
    network.configure(f"StrictHostKeyChecking no\n{network.ssh_config.read_text()}")
    inner.new_host_key()
    inner.start_sshd()
    async with reach(names, accept_new_host_keys=True) as transport:
        failure = await refusal(transport, names[0])
    assert (failure.cause, "jump host inner" in failure.summary) == ("host-key-changed", True)


@synchronous
async def test_a_proxy_command(network, host, reach):
    edge = network.add_host("edge")
    network.configure('Host n1\n ProxyCommand ssh -F "$HOME/ssh_config" -W %h:%p edge')
    async with reach() as transport:
        assert await says(transport) == "tester"
    assert f"Connection from {edge.address}" in host.sshd_log


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("Port 23", "Connection refused"),
        ("Host closed\n HostName 192.0.2.2\n Port 23\n ProxyJump n1", "refused"),
        ("ProxyCommand false\nConnectTimeout 3", "Could not connect"),
        ("Port many", "ssh_config line 1"),
    ],
    ids=["closed-port", "closed-behind-jump", "failing-proxy", "bad-config"],
)
@synchronous
async def test_an_unreachable_node_is_explained(network, host, reach, settings, said):
    network.configure(settings)
    node = "closed" if "closed" in settings else "n1"
    async with reach([node]) as transport:
        failure = await refusal(transport, node)
    assert failure.cause == "node-unreachable"
    assert said in failure.summary


@synchronous
async def test_a_silent_node_times_out(network, host, reach):
    network.configure("ConnectTimeout 1")
    host.black_hole()
    async with reach() as transport:
        assert re.search("no answer within 1 s|timed out", (await refusal(transport)).summary)


@synchronous
async def test_a_lost_node_is_dialled_afresh_with_the_password_that_was_typed(network, host, reach):
    edge, person = network.add_host("edge"), Person(PASSWORD)
    guest(host, password=PASSWORD)
    network.configure("Host n1\n ProxyJump edge")
    async with reach(["n1"], user="guest", prompter=person) as transport:
        endings = []
        receiver = SimpleNamespace(received=lambda *_: None, closed=endings.append)
        await transport._connector.open("n1", "cat", receiver)
        edge.sh("kill $(ps -o pid= -C sshd) || true")  # A child may have gone with its parent.
        assert [failure.cause for failure in await eventually(lambda: endings)] == ["node-unreachable"]
        with pytest.raises(NodeUnavailable, match=r"jump host edge.*refused"):
            await transport._connector.open("n1", "cat", receiver)
        edge.start_sshd()
        assert await says(transport) == "guest"
    assert (len(person.questions), host.sshd_log.count("Accepted password")) == (1, 2)


@synchronous
async def test_a_second_factor_is_asked_once_a_node(network, reach):
    host = network.add_host(
        "n1", "KbdInteractiveAuthentication yes", "AuthenticationMethods publickey,keyboard-interactive"
    )
    host.write(
        "/etc/pam.d/sshd",
        "auth required pam_stress.so\naccount required pam_permit.so\nsession required pam_permit.so\n",
    )
    person = Person("123456")
    async with reach(prompter=person) as transport:
        await asyncio.gather(*(transport.run("n1", [WHOAMI, WHOAMI_AS_ROOT]) for _ in range(3)))
    assert [question.startswith(f"tester@{host.address} asks: ") for question in person.questions] == [True]
    async with reach() as transport:
        assert (await refusal(transport)).cause == "login-refused"


@synchronous
async def test_a_server_that_grants_no_session_is_explained(network, reach):
    host = network.add_host("n1", "MaxSessions 0")
    async with reach() as transport:
        failure = await refusal(transport)
    assert (failure.cause, "MaxSessions" in failure.remedy) == ("login-refused", True)
    assert host.sshd_log.count("Accepted publickey") == 1
