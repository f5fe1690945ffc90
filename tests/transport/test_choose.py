import subprocess
import sys

import fabric as fabric_library
import pytest

from orchestrator.spec.fabric import Fabric, Ssh
from orchestrator.transport.choose import connect

INVENTORY = "nodes: [{name: a, host: 127.0.0.1}]\ngpus: 1\nssh: {port: 1, transport: %s}\n"


@pytest.mark.parametrize(
    ("asked", "config", "chosen"),
    [
        ("asyncssh", None, "asyncssh"),
        ("openssh", None, "openssh"),
        ("fabric", None, "fabric"),
        ("asyncssh", fabric_library.Config(lazy=True), "fabric"),
    ],
)
def test_the_inventory_or_a_fabfile_chooses(asked, config, chosen):
    fabric = Fabric(name="lab", platform="generic", playbook="none", nodes=(), ssh=Ssh(transport=asked))
    transport = connect(fabric, accept_new_host_keys=False, prompter=None, fabric_config=config)
    assert transport.inner._connector._dial.func.__module__.endswith(f".via_{chosen}")


@pytest.mark.parametrize(("asked", "status", "said"), [("fabric", 2, "pip install fabric"), ("asyncssh", 3, "refused")])
def test_only_its_own_transport_needs_the_library(tmp_path, asked, status, said):
    (tmp_path / "fabric.yaml").write_text(INVENTORY % asked)
    code = "import sys; sys.modules.update(fabric=None, paramiko=None)\nfrom orchestrator.cli import main\n"
    command = [sys.executable, "-c", code + "sys.exit(main(['run']))"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=60)
    assert (result.returncode, said in " ".join((result.stdout + result.stderr).split())) == (status, True), result


def test_a_missing_ssh_is_named(railcheck, tmp_path, monkeypatch):
    (tmp_path / "fabric.yaml").write_text(INVENTORY % "asyncssh")
    monkeypatch.setenv("PATH", str(tmp_path))
    error = railcheck("run", "--json").json["error"]
    assert (error["code"], "openssh-client" in error["message"]) == ("not-installed", True)


@pytest.mark.parametrize(("asked", "said"), [("fabric", "fabric.json"), ("telnet", "asyncssh")])
def test_bad_settings_are_bad_input(railcheck, tmp_path, asked, said):
    (tmp_path / "fabric.yaml").write_text(INVENTORY % asked)
    (tmp_path / "fabric.json").write_text("{")
    outcome = railcheck("run", "--json")
    assert (outcome.exit_status, outcome.json["error"]["code"]) == (2, "bad-input")
    assert said in outcome.json["error"]["message"]


@pytest.mark.skipif(sys.platform != "linux", reason="it has no such limit, or another")
@pytest.mark.parametrize(("hard", "said"), [(2048, "(2048, 2048)"), (1024, "1280 nodes need 1344 open files")])
def test_the_limit_on_open_files_is_raised_or_named(hard, said):
    code = "import resource\nfrom orchestrator.transport import choose\nfiles = resource.RLIMIT_NOFILE\n"
    code += f"resource.setrlimit(files, (1024, {hard})); choose.allow_open_files(1280)\n"
    code += "print(resource.getrlimit(files))"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert said in result.stdout + result.stderr


def test_init_writes_the_transport_that_it_was_given(railcheck):
    assert (
        "transport: openssh"
        in railcheck("init", "a", "b", "--sim", "--ssh-transport=openssh", "--json").json["inventory"]
    )
