import socket

import pytest

from orchestrator.engine.changes import revert
from orchestrator.transport.requests import Output
from tests.conftest import STATIONS
from tests.engine.changing import FRESH, SET_UP, Meddler, state

CHANGES = 28
"""With --persist: eight settings on each port of a fresh Station, and netplan and an enabled unit on all four ports."""


def alters(request):
    words = ("set", "add", "del", "tee", "rm", "enable", "--trust", "--pfc", "-A", "-t 106")
    return "sh -c" not in str(request)[:12] and any(f" {word} " in f"{request} " for word in words)


def undo(fabric):
    return fabric.wait(revert(fabric.runs.to_revert("latest"), fabric.transport))


def test_revert_restores_everything_and_leaves_nothing_to_revert(rig):
    fabric = rig("unconfigured@station-a")
    before = state(fabric)
    assert len(fabric.run(SET_UP, apply=True, persist=True).changes) == CHANGES
    assert state(fabric) != before
    assert [undoing.outcome for undoing in undo(fabric)] == ["undone"] * CHANGES
    assert state(fabric) == before
    assert [run.changes_in_place() for run in fabric.runs.all()] == [[]]


@pytest.mark.parametrize("made", range(CHANGES))
def test_revert_restores_everything_wherever_the_run_was_cut_off(rig, made):
    fabric = rig("unconfigured@station-a")
    before, simulator, passed, cut = state(fabric), fabric.transport, [], []

    async def meddle(node, request, answer):
        if alters(request) and len(passed) == made and not cut:
            cut.append(journal.read_text())
        if cut:
            return Output(exit_status=None, ending="stopped")
        passed.extend([request] if alters(request) else [])
        return await answer()

    fabric.transport = Meddler(simulator, meddle)
    runner = fabric.runner(SET_UP, apply=True, persist=True)
    journal = fabric.runs.find("latest").directory / "changes.jsonl"
    fabric.wait(runner.run())
    journal.write_text(cut[0] + '{"action": "mak')
    fabric.transport = simulator
    outcomes = [undoing.outcome for undoing in undo(fabric)]
    assert outcomes.count("undone") == made and set(outcomes) - {"undone"} == {"not-in-place"}
    assert state(fabric) == before
    assert fabric.runs.find("latest").changes_in_place() == []


def test_what_could_not_be_undone_stays_for_the_next_revert(rig):
    fabric = rig(*FRESH)
    before, simulator = state(fabric), fabric.transport
    fabric.run(SET_UP, apply=True)

    async def meddle(node, request, answer):
        return (
            Output(stderr="busy\n", exit_status=2)
            if node == "station-b" and " mtu " in str(request)
            else await answer()
        )

    fabric.transport = Meddler(simulator, meddle)
    failed = [undoing.change for undoing in undo(fabric) if undoing.outcome == "failed"]
    assert [(change.port.node, change.setting) for change in failed] == [("station-b", "mtu")] * 2
    fabric.transport = simulator
    assert {undoing.change for undoing in undo(fabric)} == set(failed)
    assert state(fabric) == before


def test_a_port_that_has_come_to_carry_ssh_is_left_as_it_is(rig):
    fabric = rig("unconfigured@station-a")
    fabric.run(SET_UP, apply=True)

    async def meddle(node, request, answer):
        return Output("192.168.100.2 50000 192.168.100.1 22\n") if "SSH_CONNECTION" in str(request) else await answer()

    fabric.transport = Meddler(fabric.transport, meddle)
    outcomes = {(undoing.change.port.rail, undoing.outcome) for undoing in undo(fabric)}
    assert outcomes == {(0, "failed"), (1, "undone")}


def test_reverting_a_simulated_run_contacts_nothing(railcheck, tmp_path, monkeypatch):
    (tmp_path / "fabric.yaml").write_text(STATIONS)
    run = railcheck("run", "--sim", "--fault", "unconfigured@station-b", "--apply", "--steps", "1-6", "--json").json
    contacts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **_: contacts.append(args) or [])
    monkeypatch.setattr(socket.socket, "connect", contacts.append)
    outcome = railcheck("revert", "latest", "--json")
    assert (outcome.exit_status, outcome.json["simulated"], contacts) == (0, True, [])
    assert [undoing["outcome"] for undoing in outcome.json["changes"]] == ["undone"] * len(run["changes"]) != []
    assert railcheck("revert", "latest", "--json").json["error"]["code"] == "no-such-run"
