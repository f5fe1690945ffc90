"""What the checks ask of a node in one instant."""

import asyncio

from orchestrator.probes.nodes import Nodes
from orchestrator.transport.requests import Command


def ask_every_port(fabric, nodes):
    async def ask():
        names = [port.name for port in fabric.transport._world.hosts["a"].ports]
        commands = [Command(("id", "-u")), *(Command(("ethtool", name)) for name in names)]
        answers = await asyncio.gather(*(nodes.session().ask("a", command) for command in commands))
        assert [answer.request for answer in answers] == commands
        return [answer.output.ending for answer in answers], asyncio.get_running_loop().time()

    return fabric.wait(ask())


def test_a_program_that_hangs_costs_one_timeout_however_many_ports_ask(rig):
    fabric, evidence = rig("tool-hangs@a=ethtool", inventory="platform: hgx-b200\nnodes: [a, b]\n"), []
    nodes = Nodes(fabric.fabric, fabric.transport, evidence.append)
    for timeouts in (1, 0):
        endings, took_s = ask_every_port(fabric, nodes)
        assert (endings, round(took_s / 30)) == (["exited"] + ["deadline"] * 8, timeouts)
    assert sum("not run" in entry.stderr for entry in evidence) == 15


def test_a_program_that_has_been_seen_to_end_needs_one_round_trip(rig):
    fabric, evidence = rig(inventory="platform: hgx-b200\nnodes: [a, b]\n"), []
    nodes = Nodes(fabric.fabric, fabric.transport, evidence.append)
    for round_trips in (2, 1):
        evidence.clear()
        assert ask_every_port(fabric, nodes)[0] == ["exited"] * 9
        assert len({entry.ended_s for entry in evidence}) == round_trips
