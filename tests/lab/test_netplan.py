"""What --persist writes, given to the real netplan in a directory of its own. The nodes are simulated."""

import subprocess

import pytest

from orchestrator.transport.requests import Output
from tests.engine.changing import Meddler
from tests.engine.test_persist import ADDRESS, ROUTES, SITES, Site
from tests.faults.ports import BY_LEAF, IPOIB
from tests.lab.prerequisites import require
from tests.verdicts.test_rail_networks import EVERYTHING


@pytest.fixture(autouse=True)
def installed():
    require(["netplan"])


class RealNetplan:
    def __init__(self, site, directory):
        self.site, self.root, self.answers = site, directory / "root", []
        (self.root / "etc/netplan").mkdir(parents=True)
        del site.port.host.software.programs["nmcli"]
        site.bench.transport = Meddler(site.bench.transport, self._meddle)

    def _run(self, *argv):
        for old in (self.root / "etc/netplan").iterdir():
            old.unlink()
        for name, text in self.site.files.items():
            (self.root / "etc/netplan" / name).touch(0o600)
            (self.root / "etc/netplan" / name).write_text(text)
        return subprocess.run(argv, capture_output=True, text=True, timeout=60)

    async def _meddle(self, node, request, answer):
        if node != self.site.port.host.name or "railcheck-netplan" not in str(request):
            return await answer()
        shell, flag, script, *words = request.argv
        script = script.replace("root=/;", f"root={self.root};").replace('"/$top', f'"{self.root}/$top')
        done = self._run(shell, flag, script, *words)
        self.answers.append(done.stdout)
        return Output(done.stdout, stderr=done.stderr, exit_status=done.returncode)

    def generated(self, suffix, *, every=False):
        """The back end's files that name the port, or every one."""
        done = self._run("netplan", "generate", "--root-dir", self.root)
        assert done.returncode == 0, done.stderr
        texts = (path.read_text() for path in self.root.glob(f"run/**/*{suffix}"))
        return [text for text in texts if every or self.site.port.name in text or self.site.port.mac in text.lower()]


@pytest.mark.parametrize(("name", "match"), SITES.values(), ids=SITES)
def test_the_port_keeps_one_definition_with_the_sites_routes(rig, tmp_path, name, match):
    site = Site(rig(), f"{name}: {{{match}mtu: 1500, addresses: [10.7.0.1/24], {ROUTES}}}")
    netplan = RealNetplan(site, tmp_path)
    assert site.persist() == []
    (text,) = netplan.generated(".network")
    assert {f"Address={ADDRESS}", "Address=10.7.0.1/24", "MTUBytes=9000", "Destination=10.9.0.0/16"} <= {*text.split()}


def test_a_node_with_no_netplan_file_gets_one_that_is_then_left_alone(rig, tmp_path):
    site = Site(rig())
    netplan = RealNetplan(site, tmp_path)
    assert site.persist() == []
    (text,) = netplan.generated(".network")
    assert {f"Address={ADDRESS}", "MTUBytes=9000"} <= {*text.split()}
    assert site.bench.run(["check: addressing"], apply=True, persist=True).changes == []


def test_network_manager_gets_an_infiniband_profile_for_ipoib(rig, tmp_path):
    site = Site(rig(inventory=IPOIB))
    site.files["01-renderer.yaml"] = "network: {version: 2, renderer: NetworkManager}\n"
    netplan = RealNetplan(site, tmp_path)
    assert site.persist() == []
    (text,) = netplan.generated(".nmconnection")
    assert {"type=infiniband", "transport-mode=datagram"} <= {*text.split()}


@pytest.mark.parametrize("renderer", ["networkd", "NetworkManager"])
@pytest.mark.parametrize(("inventory", "said"), [(EVERYTHING, "fd02::1/64"), (BY_LEAF, "oute")], ids=["vrf", "routed"])
def test_either_renderer_takes_vlans_vrfs_and_routes(rig, tmp_path, renderer, inventory, said):
    site = Site(rig(inventory=inventory))
    site.files["01-renderer.yaml"] = f"network: {{version: 2, renderer: {renderer}}}\n"
    netplan = RealNetplan(site, tmp_path)
    assert site.persist() == []
    texts = netplan.generated(".n*", every=True)
    assert any(said in text for text in texts)
    # networkd would hold up the boot for an interface that is missing.
    assert all(
        "RequiredForOnline=no" in text
        for text in texts
        if "[Network]" in text and "Name=rail0\n" not in text and "Name=rail1\n" not in text
    )


@pytest.mark.parametrize("passed", ["ipv4.method: disabled", 'connection.autoconnect: "false"', "ipv6.ip6-privacy: -1"])
def test_a_profile_that_networkmanager_keeps_in_netplan_starts_with_the_address(rig, tmp_path, passed):
    stored = f"networkmanager: {{name: desk, passthrough: {{{passed}, 802-1x.pin: hunter2}}}}"
    site = Site(rig(), f"NM-1f2e: {{renderer: NetworkManager, match: {{name: NAME}}, {stored}}}", "90-NM-1f2e.yaml")
    netplan = RealNetplan(site, tmp_path)
    assert site.persist() == []
    (text,) = netplan.generated(".nmconnection")
    assert {"id=desk", "method=manual", f"address1={ADDRESS}", "pin=hunter2"} <= {*text.split()}
    assert "autoconnect=false" not in text and "hunter2" not in "".join(netplan.answers)


def test_a_trial_does_not_reload_systemd(rig, tmp_path, monkeypatch):
    site, log = Site(rig()), tmp_path / "log"
    (tmp_path / "netplan").write_text(f'#!/bin/sh\n[ "$1" = get ] || echo "$SYSTEMD_OFFLINE" >>{log}\n')
    (tmp_path / "netplan").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    RealNetplan(site, tmp_path)
    site.persist()
    assert set(log.read_text().splitlines()) == {"1"}


def test_passwords_stay_on_the_node(rig, tmp_path):
    secret = "hunter2 " * 20
    auth = f'auth: {{key-management: 802.1x, method: peap, identity: me, password: "{secret}"}}'
    site = Site(rig(), f"desk: {{{auth}, {ROUTES}}}")
    site.files["60-wifi.yaml"] = "network: {wifis: {wl0: {access-points: {office: {password: hunter2hunter2}}}}}\n"
    netplan = RealNetplan(site, tmp_path)
    assert site.persist() == []
    assert "10.9.0.0/16" in netplan.answers[0] and "hunter2" not in "".join(netplan.answers)


def test_a_file_of_the_sites_that_netplan_rejects_is_named(rig, tmp_path):
    site = Site(rig(), "desk: {colour: red}")
    RealNetplan(site, tmp_path)
    ((cause, summary),) = site.persist()
    assert (cause, site.written) == ("not-persisted", None)
    assert "50-site.yaml" in summary and "unknown key" in summary
