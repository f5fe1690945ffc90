"""This machine as a `local` node. Nothing here changes it."""

import json
import socket
import sys

import pytest

from orchestrator.checks.catalog import CATALOG
from orchestrator.launch.drafting import named_hosts
from orchestrator.spec.fabric import Ssh
from orchestrator.spec.load import load_fabric
from orchestrator.transport.base import BadSettings
from orchestrator.transport.choose import connect
from parsers.procfs import parse_connections

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a node runs Linux")
PLAYBOOK = """
steps:
  - {number: 1, title: Login, check: access}
  - {number: 2, title: Look, check: command, with: {run: [sh, -c, 'pwd; env']}}
"""


@pytest.fixture
def run(railcheck, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "tower.example")
    (tmp_path / "playbook.yaml").write_text(PLAYBOOK)

    def on(nodes, *options):
        (tmp_path / "fabric.yaml").write_text(f"nodes: [{nodes}]\nrails: []\ngpus: {{count: 1}}\n")
        return railcheck("run", "./playbook.yaml", *options)

    return on


@pytest.mark.parametrize("host", ["", "host: Tower", "host: localhost", "host: 127.0.0.1"])
def test_tools_get_a_logins_environment_and_not_the_terminals(run, tmp_path, monkeypatch, host):
    (home := tmp_path / "home").mkdir()
    for name, value in {"HOME": home, "CUDA_VISIBLE_DEVICES": 1, "RAILCHECK_SUDO_PASSWORD": "s3cret"}.items():
        monkeypatch.setenv(name, str(value))
    assert run(f"{{name: box, local: true, {host}}}").exit_status == 0
    (evidence,) = tmp_path.glob("runs/*/evidence.jsonl")
    said = json.loads(evidence.read_text().splitlines()[-1])["stdout"]
    assert said.startswith(f"{home}\n")
    assert "CUDA_VISIBLE_DEVICES" not in said and "s3cret" not in said


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("{name: a, local: true}, {name: b, local: true}", "both a and b are marked `local`"),
        ("{name: 'n[1-2]', local: true}", "both n1 and n2 are marked `local`"),
        ("{name: me@a, local: true}", "no SSH user or port"),
        ("{name: a, local: true}, tower", "a is marked `local`, and this machine is tower. Run railcheck on a,"),
    ],
)
def test_refusals(run, nodes, message):
    refused = run(nodes)
    assert (refused.exit_status, message in " ".join(refused.stderr.split())) == (2, True)


def test_a_stored_fabric_is_bound_to_its_machine_and_simulated_anywhere(run, tmp_path, monkeypatch):
    assert run("{name: a, local: true, host: elsewhere}", "--sim").exit_status == 0
    (tmp_path / "fabric.yaml").write_text("nodes: [{name: a, local: true}]\nrails: []\ngpus: {count: 1}\n")
    fabric = load_fabric(tmp_path / "fabric.yaml", CATALOG)
    monkeypatch.setattr(socket, "gethostname", lambda: "laptop")
    monkeypatch.setattr("orchestrator.transport.via_local._has_address", lambda host: False)
    with pytest.raises(BadSettings, match=r"this machine is laptop\. Run railcheck on tower\.example"):
        connect(fabric, accept_new_host_keys=False, prompter=None)


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize(("given", "local"), [("localhost", True), ("tower", True), ("me@tower", False)])
def test_init_and_capture_know_this_machine(given, local):
    first, second = named_hosts([given, "other"], Ssh()).nodes
    assert (first.name, first.local, second.local) == ("tower", local, False)


def test_the_ends_of_ssh_connections():
    table = """  sl  local_address rem_address   st
   0: 00000000:0016 00000000:0000 0A 0
   1: 020200C0:0016 010200C0:C350 01 0
   2: 020200C0:0801 030200C0:C350 01 0
   3: 0000000000000000FFFF0000020200C0:C351 0000000000000000FFFF0000040200C0:0016 01 0
   4: B80D0120000000000000000002000000:0016 B80D0120000000000000000001000000:C350 01 0
"""
    ends = [("192.0.2.1", "192.0.2.2"), ("192.0.2.4", "192.0.2.2"), ("2001:db8::1", "2001:db8::2")]
    assert parse_connections(table, 22) == ends
