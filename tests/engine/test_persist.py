"""--persist adds what is lacking to the site's netplan, and displaces none of it."""

import pytest
import yaml

from orchestrator.engine.changes import revert
from orchestrator.transport.requests import Output, Read
from tests.engine.changing import Meddler
from tests.faults.ports import IPOIB
from tests.verdicts.test_rail_networks import EVERYTHING

STEPS = ["check: link", "check: addressing, needs: [1]"]
ADDRESS = "192.168.100.1/24"
ROUTES = "routes: [{to: 10.9.0.0/16, via: 192.168.100.254}]"
# Each way to define one port, with NAME and MAC for its own.
SITES = {
    "by-id": ("NAME", ""),
    "by-mac": ("rail", 'match: {macaddress: "MAC"}, '),
    "renamed": ("rail", "match: {name: eth7}, set-name: NAME, "),
    "yet-to-be-renamed": ("rail", 'match: {macaddress: "MAC"}, set-name: rail0, '),
    "by-name": ("NM-1f2e", "match: {name: NAME}, "),
}


class Site:
    """The first port of the first node, and that node's netplan files."""

    def __init__(self, bench, ethernets="", file="50-site.yaml"):
        self.bench, host = bench, next(iter(bench.transport._world.hosts.values()))
        self.port, self.files = host.ports[0], host.files["/etc/netplan"]
        self.part = f"{host.name}:rail0"
        if ethernets:
            ethernets = ethernets.replace("NAME", self.port.name).replace("MAC", self.port.mac.upper())
            self.files[file] = f"network: {{version: 2, ethernets: {{{ethernets}}}}}\n"

    def persist(self):
        record = self.bench.run(STEPS, apply=True, persist=True)
        return [(finding.cause, finding.summary) for finding in record.findings if self.part in finding.parts]

    @property
    def written(self):
        text = self.files.get(f"90-railcheck-{self.port.name}.yaml")
        return text and yaml.safe_load(text)["network"]["ethernets"]


@pytest.mark.parametrize(("name", "match"), SITES.values(), ids=SITES)
def test_nothing_is_written_for_a_port_that_is_right(rig, name, match):
    site = Site(rig(), f"{name}: {{{match}mtu: 9000, addresses: [{ADDRESS}], {ROUTES}}}")
    assert (site.persist(), site.written) == ([], None)


@pytest.mark.parametrize(("name", "match"), SITES.values(), ids=SITES)
def test_only_what_is_lacking_is_added_and_under_the_sites_id(rig, name, match):
    site = Site(rig(), f"{name}: {{{match}addresses: [{ADDRESS}], {ROUTES}}}")
    before = dict(site.files)
    assert (site.persist(), site.written) == ([], {name.replace("NAME", site.port.name): {"mtu": 9000}})
    site.bench.wait(revert(site.bench.runs.to_revert("latest"), site.bench.transport))
    assert site.files == before


def test_a_second_change_keeps_what_the_first_wrote(rig):
    site = Site(rig(), f"NAME: {{addresses: [{ADDRESS}]}}")
    site.persist()
    Site(site.bench, "NAME: {dhcp4: true}")
    assert site.persist() == []
    assert site.written == {site.port.name: {"mtu": 9000, "addresses": [ADDRESS], "dhcp4": False}}


@pytest.mark.parametrize(
    ("ethernets", "why"),
    [
        ('all: {match: {name: "e*"}, dhcp4: true}', "other interfaces"),
        ("all: {match: {}, dhcp4: true}", "other interfaces"),
        ("NAME: {mtu: 9000}, other: {match: {name: NAME}}", "several definitions"),
        ('NAME: {match: {macaddress: "02:00:00:00:00:09"}}', "another interface"),
        ("NAME: {activation-mode: manual}", "stays down"),
        ("NAME: [", "50-site.yaml"),
    ],
)
def test_a_definition_that_cannot_be_added_to_is_left_and_named(rig, ethernets, why):
    site = Site(rig("unconfigured@station-a:rail0"), ethernets)
    ((cause, summary),) = site.persist()
    assert (cause, why in summary, site.written) == ("not-persisted", True, None)
    assert [str(address) for address in site.port.addresses] == [ADDRESS]


def test_a_port_that_systemd_networkd_has_outside_netplan_is_left(rig):
    site, owner = Site(rig()), "/etc/systemd/network/20-rail.network"
    state = f"/run/systemd/netif/links/{site.port.index}"

    async def meddle(node, request, answer):
        output = await answer()
        if isinstance(request, Read) and state in request.patterns:
            return Output(f"{state}\tNETWORK_FILE={owner}\n{output.stdout}")
        return output

    site.bench.transport = Meddler(site.bench.transport, meddle)
    ((cause, summary),) = site.persist()
    assert (cause, owner in summary, site.written) == ("not-persisted", True, None)


def test_a_file_that_has_no_effect_is_not_installed(rig):
    site = Site(rig(), f"NAME: {{mtu: 1500, addresses: [{ADDRESS}]}}", "99-site.yaml")
    ((cause, summary),) = site.persist()
    assert (cause, "overrides" in summary, site.written) == ("not-persisted", True, None)


def test_dhcp_that_gives_no_lease_is_switched_off_beside_the_sites_own_address(rig):
    site = Site(rig(), f"NAME: {{dhcp4: true, mtu: 9000, addresses: [{ADDRESS}]}}")
    assert (site.persist(), site.written) == ([], {site.port.name: {"dhcp4": False}})


def test_dhcp_that_a_later_file_switches_on_again_is_named(rig):
    site = Site(rig(), "NAME: {dhcp4: true}", "99-site.yaml")
    ((cause, summary),) = site.persist()
    assert (cause, "overrides" in summary, site.written) == ("not-persisted", True, None)


def test_no_boot_waits_for_a_vrf(rig):
    site = Site(rig(inventory=EVERYTHING))
    assert site.persist() == []
    (vrf,) = yaml.safe_load(site.files[f"90-railcheck-{site.port.name}.yaml"])["network"]["vrfs"].values()
    assert vrf["optional"] is True


def test_a_file_that_netplan_rejects_is_not_installed(rig):
    site = Site(rig(inventory=IPOIB))
    complaint = "/etc/netplan/90-railcheck.yaml:7:7: Error in network definition: unknown key 'infiniband-mode'"

    async def meddle(node, request, answer):
        rejects = "railcheck-netplan" in str(request) and node == "a" and "infiniband-mode" in str(request)
        return Output(stderr=f"{complaint}\n  mode\n  ^\n", exit_status=1) if rejects else await answer()

    site.bench.transport = Meddler(site.bench.transport, meddle)
    ((cause, summary),) = site.persist()
    assert (cause, "unknown key" in summary, site.files) == ("not-persisted", True, {})


def test_ipoib_is_given_its_mode(rig):
    site = Site(rig(inventory=IPOIB))
    assert site.persist() == []
    assert site.written[site.port.name]["infiniband-mode"] == "datagram"
