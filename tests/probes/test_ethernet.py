"""Reading simulated Ethernet switches."""

import asyncio
from dataclasses import replace

import pytest

from orchestrator.probes import ethernet
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Nodes
from orchestrator.transport.requests import Output, Show
from parsers import cumulus
from tests.rig import Rig

SYSTEMS = list(ethernet.SYSTEMS)
DESIGN = """platform: generic
nodes: n[1-{nodes}]
rails: 1
subnet: 10.9.0.0/24
speed: 400 Gb/s
roce: {{trust: dscp, pfc: 3}}
switches: {{nodes_per_leaf: 4, uplinks: {spines}, spines: {spines}, os: {os}}}
"""


def fabric(tmp_path, system, *faults, nodes=8, spines=4):
    return Rig(tmp_path, DESIGN.format(os=system, nodes=nodes, spines=spines), faults)


def ask(rig, probe, name="leaf0", damage=lambda line, output: output):
    class Damaging:
        async def run(self, node, requests, **options):
            outputs = await rig.transport.run(node, requests, **options)
            return [damage(request.line, output) for request, output in zip(requests, outputs, strict=True)]

    return rig.wait(attempt(probe(Nodes(rig.fabric, Damaging(), lambda _: None).session(), name)))


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_healthy_switch_is_read_whole(tmp_path, system):
    rig = fabric(tmp_path, system)
    leaf, spine = ask(rig, ethernet.read), ask(rig, ethernet.read, "spine1")
    assert (leaf.unread, leaf.hostname, len(leaf.ports)) == ({}, "leaf0", 8)
    assert leaf.version == {"cumulus": "5.14.0", "eos": "4.34.2F", "sonic": "202505.12"}[system]
    assert (leaf.roce.lossless, leaf.roce.pfc_priorities, leaf.roce.trusts_dscp) == (True, {3}, True)
    assert [(each.port, each.established) for each in leaf.bgp] == [(port.name, True) for port in leaf.ports[4:]]
    down, up = leaf.ports[0], leaf.ports[5]
    assert (down.neighbor.device, down.neighbor.is_switch) == ("n1", False)
    assert (up.up, up.speed_gbps, up.fec, up.neighbor.device, up.neighbor.is_switch) == (
        True,
        400,
        "rs",
        "spine1",
        True,
    )
    far = spine.port(up.neighbor.port)
    assert leaf.port(far.neighbor.port) is up
    assert far.transceiver.serial == up.transceiver.serial is not None
    assert up.transceiver.rx_power_dbm == (1.2,) * 4
    assert 0 < up.raw_ber < 1e-6
    before = ask(rig, ethernet.counters)[up.name]
    assert (set(before.errors.values()), before.discards, before.rx_pauses, before.ecn_marks) == ({0}, 0, 0, 0)
    assert before.link_changes == up.counters.link_changes > 0
    assert before.errors.keys() == up.counters.errors.keys()
    assert before.tx_bytes > up.counters.tx_bytes > 0
    assert before.rx_bytes > up.counters.rx_bytes > 0


@pytest.mark.parametrize("system", SYSTEMS)
def test_faults_show(tmp_path, system):
    faults = "link-down@leaf0:uplink0", "dirty-optic-ber@leaf0:uplink1", "wrong-link-speed@leaf0:uplink2=200G"
    leaf = ask(
        fabric(tmp_path, system, *faults, "bgp-down@leaf0:uplink3", "wrong-roce-mode@leaf0=lossy"), ethernet.read
    )
    down, dirty, slow, _ = leaf.ports[4:]
    assert (down.up, down.neighbor, down.speed_gbps, slow.speed_gbps) == (False, None, None, 200)
    assert max(dirty.counters.errors.values()) > 0
    assert [each.established for each in leaf.bgp] == [False, True, True, False]
    assert (leaf.roce.lossless, leaf.roce.pfc_priorities) == (False, set())


DAMAGE = {
    "empty": lambda output: Output(),
    "missing": lambda output: Output(stderr="not found\n", exit_status=127),
    "cut": lambda output: replace(output, stdout=output.stdout[:40], exit_status=None, ending="deadline"),
    "another shape": lambda output: Output('{"swp1": 1, "Ethernet0": 1}\n'),
}


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_command_that_fails_costs_its_own_topics(tmp_path, system, damage):
    rig = fabric(tmp_path, system)
    listing, *others = ethernet.SYSTEMS[system]

    def without(query):
        def damaged(line, output):
            return DAMAGE[damage](output) if line == query.command or "counters qos" in line else output

        return ask(rig, ethernet.read, damage=damaged)

    problem = without(listing).problem
    assert (problem.status, problem.parts, listing.command in problem.summary) == ("error", ("leaf0",), True)
    for query in others:
        leaf = without(query)
        assert leaf.unread.keys() == set(query.topics) - {"hostname", "model"}
        assert all(port.up for port in leaf.ports)


def test_older_cumulus_is_asked_port_by_port(tmp_path):
    leaf = ask(fabric(tmp_path, "cumulus", "firmware-skew@leaf0"), ethernet.read)
    assert (leaf.version, leaf.unread) == ("5.13.1", {})
    assert {(port.counters.tx_pauses, port.counters.ecn_marks) for port in leaf.ports} == {(0, 0)}


@pytest.mark.parametrize(("system", "said"), [("cumulus", "bgpd is not running\n"), ("eos", "% BGP inactive\n")])
def test_a_switch_without_bgp_has_no_sessions(tmp_path, system, said):
    def damage(line, output):
        return Output(said, exit_status=1) if "bgp" in line else output

    leaf = ask(fabric(tmp_path, system), ethernet.read, damage=damage)
    assert (leaf.bgp, leaf.unread) == ((), {})


@pytest.mark.parametrize("probe", [ethernet.read, ethernet.counters, ethernet.neighbors])
def test_a_switch_that_does_not_answer_is_an_obstacle(tmp_path, probe):
    obstacle = ask(fabric(tmp_path, "eos", "switch-unreachable@leaf0"), probe)
    assert isinstance(obstacle, Obstacle)
    assert (obstacle.problem.status, obstacle.problem.parts) == ("error", ("leaf0",))


@pytest.mark.parametrize("system", SYSTEMS)
def test_48_switches_are_read_twice_within_30_simulated_seconds(tmp_path, system):
    rig = fabric(tmp_path, system, nodes=176)

    async def both():
        clock, session = asyncio.get_running_loop().time, Nodes(rig.fabric, rig.transport, lambda _: None).session()
        began = clock()
        for probe in (ethernet.counters, ethernet.read):
            switches = await asyncio.gather(*(probe(session, name) for name in rig.fabric.topology.switches))
        return len(switches), clock() - began

    count, seconds = rig.wait(both())
    assert count == 48
    assert 10 < seconds < 30


@pytest.mark.parametrize(
    "line",
    [
        "clear counters",
        "sonic-clear counters",
        "portstat -c",
        "l1-show all -p -c",
        "nv action clear interface counters",
        "nv set interface swp1 link state down",
        "show version; reload",
        "show version\nreload",
        "show version > flash:startup-config",
        "show version | tee flash:x",
        "show version | include a | bash",
        "vtysh -c 'show bgp summary' -c 'clear bgp all'",
        cumulus.qos_counters("$(reboot)").command,
    ],
)
def test_only_what_is_read_only_can_be_asked_of_a_switch(line):
    with pytest.raises(ValueError, match="read-only"):
        Show((line,))


def test_sonic_s_ports_are_drafted_and_stated_by_the_aliases_that_nodes_hear(tmp_path):
    wiring = '{a: {"etp[1-2]": "n[1-2]:rail0", "etp[8-9]": "s:etp[3-4]"}}'
    design = DESIGN.partition("switches:")[0].format(nodes=2) + f"switches: {{os: sonic, wiring: {wiring}}}\n"
    rig = Rig(tmp_path, design, ())
    assert [port.name for port in ask(rig, ethernet.neighbors, "a").ports] == ["etp1", "etp2", "etp8", "etp9"]
    assert rig.run(["check: cabling", "check: switch"]).verdict == "pass"
