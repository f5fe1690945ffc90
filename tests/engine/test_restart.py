"""What --persist wrote brings a restarted node back as it was, and `revert` takes all of it away."""

import copy
import subprocess

import pytest

from orchestrator.changes import unit
from orchestrator.engine.changes import revert
from orchestrator.sim.tools.managers import Profiles
from orchestrator.transport.requests import Output
from orchestrator.views.words import caveats
from tests.engine.changing import FRESH, SET_UP, Meddler, as_root, state
from tests.faults.ports import BY_LEAF, IPOIB
from tests.rig import STATIONS
from tests.verdicts.lasting import PAIR, lasting
from tests.verdicts.test_rail_networks import EVERYTHING

A = "station-a"
MANAGERS = pytest.mark.parametrize("manager", ["netplan", "NetworkManager"])


def hosts(fabric):
    return fabric.transport._world.hosts


def under(manager, fabric):
    for host in hosts(fabric).values() if manager == "NetworkManager" else ():
        del host.software.programs["netplan"]
        for port in host.ports:
            port.managed = True
    return fabric


def restart(fabric, *nodes):
    fabric.wait(fabric.transport.restart(*nodes or hosts(fabric)))


def disks(fabric):
    def on_disk(host):
        return {path: files for path, files in host.files.items() if path.startswith("/etc")}

    return copy.deepcopy([(on_disk(host), host.state(Profiles)) for host in hosts(fabric).values()])


def revert_all(fabric):
    runs = sorted(fabric.runs.all(), key=lambda run: run.id, reverse=True)
    return {each.outcome for run in runs for each in fabric.wait(revert(run, fabric.transport))}


def problems(record):
    return [(finding.cause, finding.status) for finding in record.findings]


def site_profile(fabric, *properties):
    port = hosts(fabric)[A].ports[0]
    own = ("connection.type", "802-3-ethernet", "connection.id", "site: one", "connection.interface-name", port.name)
    as_root(fabric, A, "nmcli", "connection", "add", *own, *properties)
    return port


@MANAGERS
@pytest.mark.parametrize("inventory", [PAIR, EVERYTHING], ids=["plain", "ipv6-vlan-vrf"])
def test_fresh_nodes_come_back_as_they_were_set_up_until_that_is_reverted(rig, manager, inventory):
    fabric = under(manager, rig("unconfigured@a", "unconfigured@b", inventory=inventory))
    before = disks(fabric)
    record = fabric.run(SET_UP, apply=True, persist=True)
    assert (problems(record), record.not_persisted) == ([], [])
    set_up = state(fabric)

    restart(fabric)
    assert [node[3:] for node in state(fabric)] == [node[3:] for node in set_up]
    again = fabric.run([*SET_UP, "check: jumbo-ping, needs: [4]"], apply=True, persist=True)
    assert (again.verdict, again.findings, again.changes) == ("pass", [], [])

    assert "failed" not in revert_all(fabric)
    assert disks(fabric) == before
    ports = [port for host in hosts(fabric).values() for port in host.ports]
    assert {(port.mtu, port.trust, port.pfc, port.tos, port.vlan, *port.addresses) for port in ports} == {
        (1500, "pcp", frozenset(), 0, None)
    }


@MANAGERS
@pytest.mark.parametrize("inventory", [STATIONS, BY_LEAF, IPOIB], ids=["pair", "routed", "ipoib"])
def test_settings_that_were_right_already_are_kept_too(rig, manager, inventory):
    fabric = under(manager, rig(inventory=inventory))
    steps = [*SET_UP, "check: jumbo-ping, needs: [3]"]
    record = fabric.run(steps, apply=True, persist=True)
    assert problems(record) == [] and all(change.lasts for change in record.changes)
    restart(fabric)
    after = fabric.run(steps)
    assert (after.verdict, after.findings) == ("pass", [])


@MANAGERS
def test_a_route_made_by_hand_is_kept_beside_those_that_are_written_down(rig, manager):
    fabric = under(manager, rig(inventory=BY_LEAF))
    fabric.run(SET_UP, apply=True, persist=True)
    port = hosts(fabric)["a"].ports[0]
    (via,) = set(port.gateways.values())
    as_root(fabric, "a", "ip", "route", "add", "10.9.0.0/16", "via", str(via), "dev", port.name)
    routes = dict(port.gateways)
    assert problems(fabric.run(SET_UP, apply=True, persist=True)) == []
    restart(fabric)
    assert port.gateways == routes and len(routes) == 2
    assert fabric.run(SET_UP, apply=True, persist=True).changes == []


@pytest.mark.parametrize("restarted", [(A,), ()], ids=["one", "both"])
def test_the_first_nightly_after_a_restart_passes(railcheck, monkeypatch, rig, restarted):
    fabric = rig()
    fabric.transport = lasting(monkeypatch, STATIONS, *FRESH)
    assert railcheck("run", "--apply", "--persist", "--json").json["verdict"] == "pass"
    assert railcheck("baseline", "save", "latest").exit_status == 0
    restart(fabric, *restarted)
    nightly = railcheck("run", "nightly", "--baseline", "latest", "--json").json
    assert (nightly["verdict"], nightly["findings"]) == ("pass", [])
    changes = nightly["baseline"]["config_changes"]
    assert [change["part"] for change in changes if change["name"] == "boot"] == list(restarted or hosts(fabric))


def test_a_run_that_did_not_persist_says_so_and_is_right(rig):
    fabric = rig(f"unconfigured@{A}")
    record = fabric.run(SET_UP, apply=True)
    assert record.not_persisted == [f"{A}:rail0", f"{A}:rail1"]
    assert any("a restart will undo" in note and "--persist" in note for note in caveats(record))
    assert fabric.run(SET_UP, apply=True).not_persisted == []
    restart(fabric, A)
    assert problems(fabric.run(SET_UP)) == [("unconfigured", "fail")]


def test_links_that_were_only_brought_up_are_not_called_persisted(rig):
    assert len(rig(*FRESH).run(SET_UP[:1], apply=True, persist=True).not_persisted) == 4


def test_what_one_run_set_and_a_later_one_persisted_is_reverted_after_a_restart(rig):
    fabric = rig(*FRESH)
    fabric.run(SET_UP, apply=True)
    fabric.run(SET_UP, apply=True, persist=True)
    restart(fabric)
    assert "failed" not in revert_all(fabric)
    assert {(port.tos, port.mtu, *port.addresses) for port in hosts(fabric)[A].ports} == {(0, 1500)}


def test_a_dscp_that_needs_another_priority_gets_it_at_boot(rig):
    fabric = rig(*FRESH, inventory=f"{STATIONS}roce: {{trust: dscp, pfc: [5], tos: 106}}\n")
    fabric.run(SET_UP, apply=True, persist=True)
    restart(fabric)
    assert problems(fabric.run(SET_UP)) == []


def test_a_port_that_failed_is_not_persisted(rig):
    fabric = rig(f"duplicate-address@{A}:rail0")
    written = {change.port.name for change in fabric.run(SET_UP, apply=True, persist=True).changes}
    assert written == {f"{A}:rail1", "station-b:rail1"}


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (lambda host: host.files.pop("/run/systemd/system"), "does not run systemd"),
        (lambda host: [host.software.programs.pop(each) for each in ("netplan", "nmcli")], "neither netplan nor"),
        (lambda host: host.software.programs.pop("netplan"), "configured to leave it alone"),
    ],
)
def test_a_node_that_cannot_persist_says_so_and_is_still_tested(rig, spoil, why):
    fabric = rig(f"mtu-host-mismatch@{A}:rail0")
    spoil(hosts(fabric)[A])
    record = fabric.run([*SET_UP, "check: jumbo-ping, needs: [4]"], apply=True, persist=True)
    assert (record.verdict, problems(record)) == ("incomplete", [("not-persisted", "error")])
    assert why in record.findings[0].summary
    assert (record.not_persisted, record.step(5).status) == ([f"{A}:rail0"], "pass")


def test_root_is_not_made_to_run_a_users_program_at_boot(rig):
    record = rig(inventory=f"{STATIONS}tools: {{paths: {{mlnx_qos: /home/me/mlnx_qos}}}}\n").run(
        SET_UP, apply=True, persist=True
    )
    assert "/home/me/mlnx_qos" in record.findings[0].summary
    assert {change.setting for change in record.changes} == {"netplan"}


@pytest.mark.parametrize(
    "answer",
    [
        Output(stderr="/tmp/tmp.x/NAME:9: Unknown key 'Type' in section [Service], ignoring.\n"),
        Output(stderr="Failed to initialize manager\n", exit_status=1),
        Output(stderr="sh: 2: systemd-analyze: not found\n", exit_status=127),
    ],
)
def test_a_unit_that_systemd_has_not_accepted_is_not_installed(rig, answer):
    fabric = rig()

    async def meddle(node, request, passed_on):
        if "railcheck-verify" not in str(request):
            return await passed_on()
        return Output(stderr=answer.stderr.replace("NAME", request.argv[4]), exit_status=answer.exit_status)

    fabric.transport = Meddler(fabric.transport, meddle)
    record = fabric.run(SET_UP, apply=True, persist=True)
    assert (record.verdict, {change.setting for change in record.changes}) == ("incomplete", {"netplan"})


@pytest.mark.parametrize("output", ["", "garbage\n", None])
def test_profiles_that_cannot_be_read_are_not_written_to(rig, output):
    fabric = under("NetworkManager", rig())
    site_profile(fabric)

    async def meddle(node, request, answer):
        said = await answer()
        asked = "connection show uuid" in str(request)
        return Output(said.stdout[:90] if output is None else output) if asked else said

    fabric.transport = Meddler(fabric.transport, meddle)
    record = fabric.run(SET_UP, apply=True, persist=True)
    assert (record.verdict, [c for c in record.changes if c.profile and c.port.node == A]) == ("incomplete", [])


def test_a_profile_that_goes_while_the_others_are_read_costs_nothing(rig):
    fabric, gone = under("NetworkManager", rig()), []
    site_profile(fabric)
    own = hosts(fabric)[A].state(Profiles).by_uuid

    async def meddle(node, request, answer):
        if node == A and "connection show uuid" in str(request) and not gone:
            gone.append(own.popitem())
        return await answer()

    fabric.transport = Meddler(fabric.transport, meddle)
    assert (problems(fabric.run(SET_UP, apply=True, persist=True)), len(gone), len(own)) == ([], 1, 2)


@MANAGERS
@pytest.mark.parametrize("far_end_is_up", [True, False])
def test_a_working_profile_in_another_subnet_keeps_its_port_and_is_added_to(rig, manager, far_end_is_up):
    fabric = under(manager, rig(*FRESH))
    port = site_profile(fabric, "ipv4.method", "manual", "ipv4.addresses", "10.7.0.1/24")
    restart(fabric, *(() if far_end_is_up else (A,)))
    before = disks(fabric)
    record = fabric.run(SET_UP, apply=True, persist=True)
    own = [change.setting for change in record.changes if change.port.name == f"{A}:rail0"]
    assert (problems(record), "managed" in own, own.count("profile"), "netplan" in own) == ([], False, 1, False)
    restart(fabric)
    assert (port.mtu, list(map(str, port.addresses))) == (9000, ["10.7.0.1/24", "192.168.100.1/24"])
    assert "failed" not in revert_all(fabric)
    assert (port.managed, port.mtu, list(map(str, port.addresses))) == (True, 1500, ["10.7.0.1/24"])
    assert [each[0] for each in disks(fabric)] == [each[0] for each in before]
    (was,), (now,) = (each[0][1].by_uuid.values() for each in (before, disks(fabric)))
    assert now == was


def test_a_profile_that_only_waits_for_dhcp_is_outranked_and_left_as_it_is(rig):
    fabric = under("NetworkManager", rig(*FRESH))
    port = site_profile(fabric, "connection.autoconnect-priority", "300")
    (site,) = copy.deepcopy(hosts(fabric)[A].state(Profiles).by_uuid).values()
    fabric.run(SET_UP, apply=True, persist=True)
    restart(fabric)
    assert list(map(str, port.addresses)) == ["192.168.100.1/24"]
    assert site in hosts(fabric)[A].state(Profiles).by_uuid.values()


@pytest.mark.parametrize("theirs", ["device/net/NAME", "parent", "ports/1/gid_attrs/ndevs/0"])
def test_the_units_script_sets_the_tos_of_the_interfaces_own_device(tmp_path, theirs):
    netdev, program = "-e'$(a)*", tmp_path / "tos"
    for device, name in (("mlx5_0", "other"), ("mlx5_1", netdev)):
        (file := tmp_path / device / theirs.replace("NAME", name)).parent.mkdir(parents=True)
        file.write_text(f"{name}\n")
    program.write_text('#!/bin/sh\necho "$@" >>"$0.log"; echo "$6"\n')
    program.chmod(0o700)
    shell, flag, script, *words = unit.tos_command(str(program), netdev, 1, "106")
    script = "modprobe() { :; }; " + script.replace("/sys/class/infiniband", str(tmp_path)).replace("\n", " ")
    subprocess.run([shell, flag, script, *words], check=True, timeout=10)
    assert program.with_suffix(".log").read_text() == "-d mlx5_1 -p 1 -t 106\n"
