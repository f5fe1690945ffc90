"""If `ssh HOST` works, railcheck works: client configs as people write them, each beside the real ssh."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from orchestrator.transport.base import NodeUnavailable
from tests.lab.namespaces import PROGRAMS, Network, make_key, wait_until
from tests.lab.prerequisites import require
from tests.lab.ssh.support import connect, says
from tests.lab.ssh.test_host_keys import certify, run
from tests.transport.support import lengthen_intervals, sh, synchronous

pytestmark = pytest.mark.gate

N1, EDGE, OLD = "192.0.2.2", "192.0.2.3", "192.0.2.4"
"""n1 also has a certificate, and listens on port 2222 too. `old` has only algorithms that ssh no longer offers."""
WHERE = "id -un; hostname; echo ${SSH_CONNECTION%% *} ${SSH_CONNECTION##* } $LC_SITE"
LEGACY = "KexAlgorithms +diffie-hellman-group14-sha1\nCiphers +aes128-cbc\nHostKeyAlgorithms +ssh-rsa"
NO_KEYS = "IdentityFile none\nPubkeyAuthentication no"
CONFIGS = {
    "plain": "",
    "equals-and-case": "hostNAME=192.0.2.2\nPORT = 2222",
    "latin-1-comment": "# salle r\xe9seau",
    "windows-line-ends": "Host gpu01\r\n  Port 2222\r",
    "time-units": "ConnectTimeout 1m10s\nServerAliveInterval 1m",
    "macos-keychain": "IgnoreUnknown UseKeychain\nUseKeychain yes\nAddKeysToAgent yes",
    "negated-pattern": "Host gpu* !gpu01\n Port 23\nHost gpu0?\n Port 2222",
    "include": "Include {lab}/conf.d/*",
    "match-host": "HostName 192.0.2.2\nUser tester\nMatch host 192.0.2.* user tester\n Port 2222",
    "match-exec": 'Match exec "test %n = gpu01"\n Port 2222',
    "match-final": "Match final host 192.0.2.2\n Port 2222",
    "host-name-token": "HostName 192.0.2.2\nIdentityFile {lab}/keys/%r@%h\nUser guest",
    "key-in-variable": "IdentityFile ${{LAB}}/keys/guest\nUser guest",
    "key-with-a-space": 'IdentityFile "{lab}/keys/my key"\nUser guest',
    "key-of-another-user": "IdentityFile {lab}/keys/guest\nUser nobody",
    "user-certificate": "IdentityFile {lab}/keys/signed\nCertificateFile {lab}/keys/pass\nUser guest",
    "agent": "IdentityAgent {lab}/agent\nUser guest",
    "agent-in-variable": "IdentityAgent $LAB_AGENT\nUser guest",
    "agent-named-key": "IdentityAgent {lab}/agent\nIdentitiesOnly yes\nIdentityFile {lab}/keys/held.pub\nUser guest",
    "agent-ruled-out": "IdentityAgent {lab}/agent\nIdentitiesOnly yes\nUser guest",
    "dead-agent": "IdentityAgent {lab}/absent",
    "keys-ruled-out": "PubkeyAuthentication no",
    "preferred-methods": "PreferredAuthentications gssapi-with-mic,publickey\nGSSAPIAuthentication yes",
    "batch-mode": "BatchMode yes\nLogLevel QUIET",
    "jump": "Host gpu01\n ProxyJump edge",
    "jump-as-uri": "Host gpu01\n ProxyJump ssh://tester@192.0.2.3:22",
    "two-jumps": "Host gpu01\n ProxyJump 192.0.2.2:2222,edge",
    "jump-with-a-jump": "Host gpu01\n ProxyJump edge\nHost edge\n ProxyJump 192.0.2.2",
    "jump-none": "Host gpu01\n ProxyJump none\nHost gpu*\n ProxyJump edge",
    "jump-that-is-down": "Host gpu01\n ProxyJump edge:23",
    "command-none-then-jump": "Host gpu01\n ProxyCommand none\nHost gpu*\n ProxyJump edge:23",
    "command-with-redirection": "Host gpu01\n ProxyCommand ssh -qF {config} -W %h:%p edge 2>/dev/null",
    "command-with-a-pipe": "Host gpu01\n ProxyCommand ssh -F {config} -W $(echo x%h | tr -d x):%p edge",
    "command-passing-a-socket": "ProxyUseFdpass yes\nProxyCommand {python} {lab}/fdpass.py %h %p",
    "bind-address": "BindAddress 192.0.2.99",
    "address-family": "AddressFamily inet6",
    "new-key": "UserKnownHostsFile {new}",
    "new-key-strict": "UserKnownHostsFile {new}\nStrictHostKeyChecking yes",
    "accept-new": "UserKnownHostsFile {new}\nStrictHostKeyChecking accept-new\nHashKnownHosts yes",
    "no-checking": "UserKnownHostsFile /dev/null\nStrictHostKeyChecking no",
    "changed-key": "UserKnownHostsFile {lab}/changed\nStrictHostKeyChecking accept-new",
    "several-known-hosts": 'UserKnownHostsFile {new} "{lab}/known hosts"',
    "global-known-hosts": 'UserKnownHostsFile none\nGlobalKnownHostsFile "{lab}/known hosts"',
    "host-key-alias": "UserKnownHostsFile {lab}/aliased\nHostKeyAlias tower",
    "host-authority": "UserKnownHostsFile {lab}/authority",
    "unrelated-authority": "UserKnownHostsFile {lab}/stranger {lab}/known_hosts",
    "revoked-authority": "UserKnownHostsFile {lab}/authority {lab}/revoked",
    "known-hosts-command": "UserKnownHostsFile {new}\nKnownHostsCommand /bin/cat {lab}/known_hosts",
    "revocation-list": "RevokedHostKeys {lab}/keys/guest.pub",
    "algorithms": "Ciphers aes256-ctr\nMACs hmac-sha2-512\nKexAlgorithms ecdh-sha2-nistp384\nCompression yes",
    "old-server": f"HostName {OLD}\n{LEGACY}",
    "old-server-not-allowed": f"HostName {OLD}",
    "terminal-and-command": "RequestTTY force\nRemoteCommand tmux new -A",
    "forwardings": "LocalForward 8888 localhost:8888\nDynamicForward 1080\nExitOnForwardFailure yes\nForwardAgent yes",
    "local-command": "PermitLocalCommand yes\nLocalCommand true",
    "environment": 'SetEnv LC_SITE="hall 2"\nSendEnv LANG',
    "master-not-yet-open": "ControlMaster auto\nControlPath {new}.socket",
    "live-master": f"ControlMaster auto\nControlPath {{lab}}/%n\n{NO_KEYS}",
    "live-master-of-a-jump-host": f"Host gpu01\n ProxyJump edge\nHost edge\nControlPath {{lab}}/%n\n{NO_KEYS}",
    "misspelt": "HostNmae n1",
}
REFUSED_BY_SSH = {
    "key-of-another-user": "login-refused",
    "agent-ruled-out": "login-refused",
    "keys-ruled-out": "login-refused",
    "jump-that-is-down": "node-unreachable",
    "address-family": "node-unreachable",
    "new-key": "host-key-unknown",
    "new-key-strict": "host-key-unknown",
    "changed-key": "host-key-changed",
    "revoked-authority": "host-key-changed",
    "old-server-not-allowed": "node-unreachable",
    "misspelt": "node-unreachable",
}
NEED_OPENSSH = (
    "command-passing-a-socket",
    "known-hosts-command",
    "revocation-list",
    "live-master",
    "live-master-of-a-jump-host",
)
ALSO_BY_FABRIC = ("address-family", "agent-named-key", "bind-address", "environment", "user-certificate")
FDPASS = """import socket, sys
way = socket.create_connection((sys.argv[1], int(sys.argv[2])))
socket.send_fds(socket.socket(fileno=1), [b"x"], [way.fileno()])
"""


@contextmanager
def running(path, *argv):
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        try:
            assert wait_until(path.exists)
            yield
        finally:
            process.kill()  # An idle ssh can miss TERM.


def add_keys(keys, host):
    keys.mkdir()
    host.add_user("guest", key=False)
    for name in ("guest", f"guest@{N1}", "my key", "held"):
        host.authorize("guest", make_key(keys / name))
    host.authorize("guest", f"cert-authority {make_key(keys / 'authority')}")
    make_key(keys / "signed")
    run("ssh-keygen", "-s", keys / "authority", "-I", "a", "-n", "guest", keys / "signed.pub")
    (keys / "signed-cert.pub").rename(keys / "pass")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    require(programs=(*PROGRAMS, "ssh", "ssh-add", "ssh-agent"), root=True)
    lab = tmp_path_factory.mktemp("site")
    with Network(lab) as network:
        host, _, old = (network.add_host(name) for name in ("n1", "edge", "old"))
        run("ip", "address", "add", "192.0.2.99/24", "dev", "lab")
        authority = certify(host, "Port 22", "Port 2222")
        known = network.known_hosts.read_text().replace(OLD, "retired") + f"{OLD} {old.new_host_key('rsa')}\n"
        old.start_sshd(LEGACY.replace("+", ""))
        add_keys(lab / "keys", host)
        stranger = make_key(lab / "other")
        (lab / "conf.d").mkdir()
        files = {"known_hosts": known, "known hosts": known, "aliased": known.replace(N1, "tower"), "fdpass.py": FDPASS}
        files |= {"changed": f"{N1} {stranger}\n", "stranger": f"@cert-authority * {stranger}\n"}
        files |= {"authority": f"@cert-authority * {authority}", "revoked": f"@revoked * {authority}"}
        for name, text in (files | {"conf.d/site": "Host gpu01\n Port 2222\n"}).items():
            (lab / name).write_text(text)
        master = ("ssh", "-MNF", network.ssh_config, "-S")
        with (
            running(lab / "agent", "ssh-agent", "-D", "-a", lab / "agent"),
            running(lab / "gpu01", *master, lab / "gpu01", "n1"),
            running(lab / "edge", *master, lab / "edge", "edge"),
        ):
            run("env", f"SSH_AUTH_SOCK={lab}/agent", "ssh-add", lab / "keys/held")
            (lab / "keys/held").unlink()
            yield network


async def outcome(kind, config):
    async with connect(kind, config, ["gpu01"]) as transport:
        try:
            return await says(transport, "gpu01", sh(WHERE))
        except NodeUnavailable as failure:
            return failure


@pytest.mark.parametrize("name", CONFIGS)
@synchronous
async def test_the_outcome_is_that_of_ssh(site, tmp_path, monkeypatch, name):
    lengthen_intervals(monkeypatch)
    monkeypatch.setenv("LAB", str(site.directory))
    monkeypatch.setenv("LAB_AGENT", str(site.directory / "agent"))
    monkeypatch.delenv("RAILCHECK_SSH_PASSWORD", raising=False)
    config, new = tmp_path / "config", site.directory / "new"
    text = CONFIGS[name].format(lab=site.directory, config=config, new=new, python=sys.executable)
    config.write_text(f"{text}\nHost gpu01\n HostName {N1}\n{site.ssh_config.read_text()}", encoding="latin-1")
    outcomes = {}
    for kind in ("openssh", "asyncssh", *["fabric"] * (name in ALSO_BY_FABRIC)):
        outcomes[kind] = await outcome(kind, config)
        new.unlink(missing_ok=True)
    argv = ["ssh", "-nTF", config, "-oBatchMode=yes", "-oRemoteCommand=none", "gpu01", WHERE]
    ssh = subprocess.run(argv, capture_output=True, text=True)  # noqa: ASYNC221
    new.unlink(missing_ok=True)
    assert bool(ssh.returncode) == (name in REFUSED_BY_SSH), ssh.stderr
    if name in NEED_OPENSSH:
        assert "transport: openssh" in outcomes.pop("asyncssh").remedy
    for kind, found in outcomes.items():
        assert getattr(found, "cause", found) == REFUSED_BY_SSH.get(name, ssh.stdout.strip()), (kind, found)


@pytest.mark.parametrize("kind", ["asyncssh", "openssh", "fabric"])
def test_the_users_and_the_systems_own_files_are_read(site, tmp_path, kind):
    """In a mount namespace, where this user's home and the system's config are the test's."""
    home = tmp_path / ".ssh"
    home.mkdir()
    run("cp", site.key, site.known_hosts, home)
    (home / "config").write_text("User tester\nIdentityFile ~/.ssh/id_lab\n")
    (tmp_path / "system").write_text(f"Host gpu01\n HostName {N1}\n")
    (tmp_path / "passwd").write_text(f"root:x:0:0::{tmp_path}:/bin/sh\n")
    (tmp_path / "fabric.yaml").write_text(f"nodes: [gpu01]\ngpus: 1\nssh: {{transport: {kind}}}\n")
    script = 'mount --bind passwd /etc/passwd; mount --bind system /etc/ssh/ssh_config; exec "$@"'
    argv = [
        "unshare",
        "-m",
        "sh",
        "-ec",
        script,
        "sh",
        sys.executable,
        "-m",
        "orchestrator",
        "run",
        "--steps=1",
        "--json",
    ]
    env = os.environ | {"HOME": str(tmp_path)}
    done = subprocess.run(argv, cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    record = json.loads(done.stdout)
    assert [result["status"] for result in record["steps"][0]["results"]] == ["pass"], record["findings"][0]["summary"]
