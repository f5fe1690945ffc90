"""Reading InfiniBand switches in band, on the simulator."""

from dataclasses import replace

import pytest

from orchestrator.probes import subnet
from orchestrator.probes.nodes import Nodes

NODES = "platform: generic\nlink_layer: infiniband\nspeed: 400 Gb/s\nrails: 2\nnodes: n[1-4]\n"
ONE_SUBNET = NODES + "switches: {nodes_per_leaf: 2, uplinks: 2, spines: 2}\n"


def read(rig, fabric=None):
    asked = []
    nodes = Nodes(fabric or rig.found, rig.transport, asked.append)
    found = rig.wait(subnet.read(nodes.session(), nodes.fabric.ports))
    return found, [(each.node, each.command) for each in asked if each.command.startswith("sudo")]


def causes(found):
    return [each.problem.cause for each in found.obstacles]


def test_one_subnet_takes_four_commands_and_gives_every_cable(rig):
    fabric = rig("wrong-link-speed@leaf1:uplink1=2X", inventory=ONE_SUBNET)
    found, asked = read(fabric)
    ports = {(switch.name, port.name): port for switch in found.switches for port in switch.ports}
    assert (len(asked), causes(found)) == (4, [])
    for link in fabric.fabric.topology.uplinks():
        lower, upper = ((end.device, end.port_name) for end in link.ends)
        assert (ports[lower].neighbor.device, ports[lower].neighbor.port) == upper
        assert ports[upper].lanes == (2 if link.part == "leaf1:uplink1" else 4)
        assert ports[lower].counters.tx_bytes > 0
    assert found.adapters[ports["leaf3", "2"].neighbor.id].name == "n4:rail1"


def test_each_rail_that_is_a_subnet_of_its_own_is_swept(rig):
    found, asked = read(rig(inventory=NODES))
    assert ([switch.name for switch in found.switches], len(asked)) == (["switch0", "switch1"], 8)


def test_many_switches_are_asked_for_their_traffic_one_at_a_time(rig, monkeypatch):
    monkeypatch.setattr(subnet, "_SWITCHES_AT_ONCE", 5)
    found, asked = read(rig(inventory=ONE_SUBNET))
    assert len(asked) == 3 + 6
    assert all(port.counters.tx_bytes for switch in found.switches for port in switch.ports if port.up)


@pytest.mark.parametrize(
    "fault", ["node-unreachable@n1", "tool-missing@n1=iblinkinfo", "no-sudo@n1", "link-down@n1:rail0"]
)
def test_another_node_is_asked_where_the_first_cannot_be(rig, fault):
    healthy = rig(inventory=ONE_SUBNET).found
    found, _ = read(rig(fault, inventory=ONE_SUBNET), healthy)
    assert (len(found.switches), causes(found)) == (6, [])


@pytest.mark.parametrize(
    ("faults", "cause"),
    [
        ([f"tool-missing@n{n}=iblinkinfo" for n in range(1, 5)], "tool-missing"),
        ([f"tool-missing@n{n}=ibqueryerrors" for n in range(1, 5)], "tool-missing"),
        ([f"no-sudo@n{n}" for n in range(1, 5)], "no-sudo"),
        ([f"ib-sm-or-pkey@leaf{n}=sm" for n in range(4)], "ib-sm-or-pkey"),
    ],
)
def test_what_cannot_be_read_is_said_and_leaves_no_counters(rig, faults, cause):
    found, _ = read(rig(*faults, inventory=ONE_SUBNET))
    assert causes(found) == [cause]
    assert not any(port.counters.errors for switch in found.switches for port in switch.ports)


def edited(fabric, monkeypatch, edit):
    run = fabric.transport.run

    async def editing(*args, **options):
        outputs = await run(*args, **options)
        return [replace(out, stdout=edit(out.stdout)) if "LinkUp)" in out.stdout else out for out in outputs]

    monkeypatch.setattr(fabric.transport, "run", editing)
    return read(fabric)[0]


def test_a_tool_that_does_not_know_the_links_speed_gives_none(rig, monkeypatch):
    found = edited(rig(inventory=ONE_SUBNET), monkeypatch, lambda text: text.replace("106.25", "2.5"))
    assert causes(found) == ["tool-failed"]
    assert {port.speed_gbps for switch in found.switches for port in switch.ports} == {None}


@pytest.mark.parametrize("lines", [0, 1, 4, 100])
def test_a_listing_that_is_cut_shows_no_switch(rig, monkeypatch, lines):
    found = edited(rig(inventory=ONE_SUBNET), monkeypatch, lambda text: "".join(text.splitlines(True)[:lines]))
    assert (found.switches, causes(found)) == ((), ["tool-failed"])
