"""A busy node is left alone, and `revert` undoes its own run's changes and no others."""

import asyncio
from ipaddress import IPv4Interface
from pathlib import Path

import pytest

from orchestrator import sim
from orchestrator.api import Refusal, run
from orchestrator.transport.requests import Command, Output, Read, Write
from tests.verdicts.lasting import PAIR, found, lasting

FOUR = "platform: dgx-station-gb300\nnodes: [a, b, c, d]\n"
SET_UP = ("run", "--steps", "5", "--apply", "--json")
LOW_MTU = "mtu-host-mismatch@a:rail0"


def ask(nodes, node, request):
    with asyncio.Runner(loop_factory=sim.virtual_loop) as runner:
        return runner.run(nodes.run(node, [request]))[0].stdout


def netplan_files(nodes):
    return sum(ask(nodes, node, Read(("/etc/netplan/*",), sudo=True)).count("Written by") for node in "ab")


def rail0(nodes):
    return nodes.world.hosts["a"].ports[0]


def outcomes(document):
    return [each["outcome"] for each in document["changes"]]


def in_place(railcheck):
    return [run["changes_in_place"] for run in railcheck("runs", "--json").json["runs"]]


def loaded_nodes():
    lines = next(Path("runs").glob("*/evidence.jsonl")).read_text().splitlines()
    return {line.split('"node":"')[1][0] for line in lines if "--tclass=106" in line or "_perf -b" in line}


@pytest.mark.parametrize("options", [(), ("--apply",)])
def test_a_busy_node_and_its_cables_are_neither_changed_nor_loaded(railcheck, options):
    Path("fabric.yaml").write_text(PAIR)
    faults = ("--fault", "mtu-1500-everywhere@a") if options else ()
    record = railcheck("run", "--sim", "--fault", "gpu-busy@a", *faults, *options, "--json").json
    assert (record["verdict"], found(record), record["changes"]) == ("incomplete", [("gpu-busy", ["a:gpu0"])], [])
    assert "a" not in loaded_nodes()


def test_the_idle_nodes_beside_a_busy_one_are_set_up_and_tested_whatever_the_steps_need(railcheck):
    Path("fabric.yaml").write_text(FOUR)
    Path("steps.yaml").write_text("steps: [{number: 1, check: addressing}, {number: 2, check: write-bw}]")
    faults = ("--fault", "gpu-busy@c", "--fault", "mtu-1500-everywhere@a")
    record = railcheck("run", "steps.yaml", "--sim", "--apply", *faults, "--json").json
    assert found(record) == [("gpu-busy", ["c:gpu0"])]
    assert {change["port"]["node"] for change in record["changes"]} == loaded_nodes() == set("abd")


def carry_a_job(nodes, monkeypatch):
    """Between any two requests, the first rail of `a` sends a terabyte."""

    def meddle(node, request):
        if node == "a" and "bytes_phy" in str(request):
            sent.append(10**12)
            names = (port.name for port in nodes.world.hosts["a"].ports)
            lines = (f"{name}:     {way}_bytes_phy: {sum(sent)}\n" for name in names for way in ("tx", "rx"))
            return Output("".join(lines))
        return None

    sent = []
    monkeypatch.setattr(nodes, "meddle", meddle)


def test_traffic_on_a_rail_keeps_changes_and_reverts_off_a_node(railcheck, monkeypatch):
    nodes = lasting(monkeypatch, PAIR, LOW_MTU)
    with monkeypatch.context() as job:
        carry_a_job(nodes, job)
        assert (found(railcheck(*SET_UP).json), rail0(nodes).mtu) == ([("node-busy", ["a"])], 1500)
    railcheck(*SET_UP)
    with monkeypatch.context() as job:
        carry_a_job(nodes, job)
        refused = railcheck("revert", "latest", "--json")
        assert (refused.exit_status, outcomes(refused.json), rail0(nodes).mtu) == (3, ["failed"], 9000)
    assert (railcheck("revert", "latest").exit_status, rail0(nodes).mtu) == (0, 1500)


@pytest.mark.parametrize(
    ("readings_gb", "busy"),
    [((0, 0), False), ((0, 0.2, 0.2), False), ((0, 0.2, 0.4), True), ((9, 0, 0.2), True)],
    ids=["quiet-throughout", "job-has-ended", "job-has-just-begun", "counters-were-reset"],
)
def test_only_rails_that_were_quiet_since_the_run_began_are_not_watched_again(
    railcheck, monkeypatch, readings_gb, busy
):
    nodes, left = lasting(monkeypatch, PAIR, LOW_MTU), list(readings_gb)

    def meddle(node, request):
        if node == "a" and "bytes_phy" in str(request):
            count, ports = int(left.pop(0) * 1e9), nodes.world.hosts["a"].ports
            return Output("".join(f"{p.name}:     {way}_bytes_phy: {count}\n" for p in ports for way in ("tx", "rx")))
        return None

    monkeypatch.setattr(nodes, "meddle", meddle)
    assert (found(railcheck(*SET_UP).json), left) == ([("node-busy", ["a"])] * busy, [])


@pytest.mark.parametrize(
    "failure", [Output(stderr="Read-only file system\n", exit_status=1), Output(exit_status=None, ending="stopped")]
)
def test_reverting_a_run_that_could_not_write_leaves_a_later_runs_files(railcheck, monkeypatch, failure):
    nodes = lasting(monkeypatch)
    with monkeypatch.context() as broken:
        broken.setattr(nodes, "meddle", lambda node, request: failure if isinstance(request, Write) else None)
        first = railcheck(*SET_UP, "--persist").json
    assert (first["verdict"], len(first["findings"]), netplan_files(nodes)) == ("incomplete", 1, 0)
    second = railcheck(*SET_UP, "--persist").json
    reverted = railcheck("revert", first["run_id"], "--json").json
    assert ("undone" in outcomes(reverted), netplan_files(nodes)) == (False, 4)
    assert reverted["remaining"] == [{"run_id": second["run_id"], "changes": 4}]
    assert (railcheck("revert", "latest").exit_status, netplan_files(nodes)) == (0, 0)


@pytest.mark.parametrize("since", ["set by hand", "restarted", "set again by a later run"])
def test_revert_leaves_a_setting_that_is_no_longer_its_runs(railcheck, monkeypatch, since):
    nodes = lasting(monkeypatch, PAIR, LOW_MTU)
    first = railcheck(*SET_UP).json["run_id"]
    if since == "set by hand":
        ask(nodes, "a", Command(("ip", "link", "set", "dev", rail0(nodes).name, "mtu", "4200"), sudo=True))
    elif since == "restarted":
        record = Path("runs", first, "record.json")
        record.write_text(record.read_text().replace('"boot": "', '"boot": "earlier-'))
    else:
        rail0(nodes).mtu = 1500
        railcheck(*SET_UP)
    before = rail0(nodes).mtu
    reverted = railcheck("revert", first, "--json").json
    assert (outcomes(reverted), rail0(nodes).mtu, in_place(railcheck)[0]) == (["not-in-place"], before, 0)
    assert reverted["changes"][0]["reason"]


def test_stacked_changes_are_listed_and_undone_from_the_top(railcheck, monkeypatch):
    nodes, ids = lasting(monkeypatch), []
    for mtu in (8000, 7000, 6000):
        Path("fabric.yaml").write_text(f"{PAIR}mtu: {mtu}")
        ids.append(railcheck(*SET_UP).json["run_id"])
    assert in_place(railcheck) == [4, 4, 4]
    buried = railcheck("revert", ids[0], "--json")
    assert (buried.exit_status, set(outcomes(buried.json)), rail0(nodes).mtu) == (3, {"failed"}, 6000)

    said = railcheck("revert", "latest").stdout.partition("Still to undo")[2]
    assert ([each in said for each in ids], rail0(nodes).mtu) == ([True, True, False], 7000)
    assert in_place(railcheck) == [4, 4, 0]
    listed = railcheck("runs").stdout
    assert (listed.count("4 changes in place"), listed.count("reverted")) == (2, 1)

    rest = railcheck("revert", "--all", "--json")
    assert (rest.exit_status, [run["run_id"] for run in rest.json["runs"]]) == (0, [ids[1], ids[0]])
    assert (rest.json["remaining"], in_place(railcheck), rail0(nodes).mtu) == ([], [0, 0, 0], 9000)
    assert railcheck("revert", "--all", "--json").json == {"reverted": True, "runs": [], "remaining": []}


def test_revert_all_goes_past_a_damaged_journal_and_says_so(railcheck):
    Path("fabric.yaml").write_text(PAIR)
    ids = [railcheck(*SET_UP, "--sim", "--fault", LOW_MTU).json["run_id"] for _ in range(2)]
    Path("runs", ids[1], "changes.jsonl").write_text("?\n")
    outcome = railcheck("revert", "--all", "--json")
    assert (outcome.exit_status, outcome.json["remaining"]) == (3, [{"run_id": ids[1], "changes": None}])
    assert [outcomes(run) for run in outcome.json["runs"]] == [["undone"]]
    Path("runs", ids[1], "changes.jsonl").unlink()
    assert railcheck("revert", ids[1], "--json").json["error"]["code"] == "damaged-file"


@pytest.mark.parametrize("words", [(), ("latest", "--all")])
def test_revert_takes_one_run_or_all(railcheck, words):
    assert railcheck("revert", *words, "--json").json["error"]["code"] == "bad-usage"


def test_a_run_is_seen_by_one_that_has_another_lock_directory(railcheck, monkeypatch):
    nodes, second = lasting(monkeypatch), []

    def meddle(node, request):
        if not second:
            second.append(None)
            monkeypatch.setenv("RAILCHECK_LOCK_DIR", "another-container")
            with pytest.raises(Refusal) as refused:
                run("fabric.yaml", steps=1)
            second.append(refused.value.code)

    nodes.meddle = meddle
    assert (railcheck("run", "--steps", "1").exit_status, second) == (0, [None, "nodes-locked"])
    assert railcheck("run", "--steps", "1").exit_status == 0


@pytest.mark.parametrize("theirs", ["10.77.0.5/24", "169.254.3.4/16"])
def test_a_port_with_a_working_profile_is_left_to_networkmanager(railcheck, monkeypatch, theirs):
    nodes = lasting(monkeypatch)
    nodes.world.network.flush_addresses(port := rail0(nodes))
    nodes.world.network.add_address(port, IPv4Interface(theirs))
    port.managed = True
    record = railcheck(*SET_UP).json
    assert (record["verdict"], [change["setting"] for change in record["changes"]]) == ("pass", ["address"])
    assert port.managed and IPv4Interface(theirs) in port.addresses
