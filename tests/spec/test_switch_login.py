"""`switches.os`, `switches.ssh` and `switches.hosts`."""

import pytest

from orchestrator.checks.catalog import CATALOG
from orchestrator.spec.load import load_fabric
from orchestrator.spec.problems import SpecError

DESIGN = """platform: hgx-h100
nodes: n[1-2]
rails: 1
link_layer: {layer}
subnet: 10.9.0.0/24
ssh: {{user: ops, port: 2222, known_hosts: hosts, transport: openssh}}
switches: {{uplinks: 2, spines: 2, {keys}}}
"""


def load(tmp_path, keys, layer="ethernet"):
    (tmp_path / "fabric.yaml").write_text(DESIGN.format(keys=keys, layer=layer))
    return load_fabric(tmp_path / "fabric.yaml", CATALOG)


def test_switches_are_reached_like_nodes_but_for_user_and_port(tmp_path):
    fabric = load(tmp_path, 'os: EOS, ssh: {known_hosts: own}, hosts: {"Spine[0-1]": "192.0.2.[5-6]"}')
    assert [(each.host, each.user, each.ssh_port) for each in fabric.switch_hosts] == [
        ("leaf0", None, None),
        ("192.0.2.5", None, None),
        ("192.0.2.6", None, None),
    ]
    login = fabric.switch_login
    assert (login.os, login.ssh.transport, login.ssh.known_hosts) == ("eos", "openssh", tmp_path / "own")


def test_ipv6_hosts_in_a_range_and_a_transport_in_capitals(tmp_path):
    fabric = load(tmp_path, 'os: eos, ssh: {transport: AsyncSSH}, hosts: {"spine[0-1]": "fd00::[5-6]"}')
    assert [each.host for each in fabric.switch_hosts] == ["leaf0", "fd00::5", "fd00::6"]
    assert fabric.switch_login.ssh.transport == "asyncssh"


def test_an_unknown_os_is_not_also_a_missing_one(tmp_path, refused):
    refused(lambda keys: load(tmp_path, keys), "os: junos, ssh: {user: admin}", (7, "'os' cannot be 'junos'"))


def test_without_os_no_switch_is_logged_in_to(tmp_path):
    assert load(tmp_path, "leaf_ports: 64").switch_hosts == ()


@pytest.mark.parametrize(
    ("keys", "layer", "said"),
    [
        ("os: junos", "ethernet", "cumulus"),
        ("os: cumulus", "infiniband", "read in band"),
        ("ssh: {user: admin}", "ethernet", "Add `os`"),
        ("os: eos, ssh: {key: nowhere}", "ethernet", "is not a file"),
        ("os: eos, hosts: {spin0: a}", "ethernet", "Did you mean 'spine0'"),
        ('os: eos, hosts: {"spine[0-1]": a}', "ethernet", "differ in number"),
        ('os: eos, hosts: {"spine[0-1]": "a[1-2]", spine1: b}', "ethernet", "two hosts"),
        ("os: eos, hosts: {spine0: a, spine1: A}", "ethernet", "spine0 and spine1 have the same host"),
        ("os: eos, hosts: {leaf0: -oProxyCommand=x}", "ethernet", "cannot be a host"),
    ],
)
def test_mistakes_are_named(tmp_path, keys, layer, said):
    with pytest.raises(SpecError, match=said):
        load(tmp_path, keys, layer)


def test_the_plan_names_the_switches_that_are_logged_in_to(tmp_path, railcheck):
    load(tmp_path, "os: cumulus, ssh: {user: cumulus}")
    assert (
        "Read over SSH (cumulus, as cumulus): leaf0, spine0, spine1"
        in railcheck("plan", "-i", tmp_path / "fabric.yaml").stdout
    )
