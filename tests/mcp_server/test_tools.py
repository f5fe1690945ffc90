import threading
from pathlib import Path

import pytest

from orchestrator.launch import transports
from orchestrator.launch.errors import Refusal
from orchestrator.launch.request import INVENTORY, Request
from orchestrator.mcp import messages
from orchestrator.mcp import messages as m
from orchestrator.mcp.tools import McpTools
from orchestrator.record.results import Evidence
from orchestrator.record.run import Simulation
from orchestrator.store.files import StoreError
from orchestrator.store.runs import Runs
from tests.rig import STATIONS


@pytest.fixture
def offering(railcheck):
    INVENTORY.write_text(STATIONS)
    Path("own.yaml").write_text("steps: [{number: 1, check: access}]\n")
    made = []

    def offer(*playbooks, sim=True, **flags):
        made.append(McpTools(Request(inventory=INVENTORY, sim=sim, **flags), playbooks, allow_apply=False))
        return made[-1]

    yield offer
    for tools in made:
        tools.background.close()


def finish(tools, **arguments):
    return tools.status(m.StatusArguments(run=tools.start(m.StartArguments(**arguments)).run_id, wait_s=50))


def refusal(tool, arguments):
    with pytest.raises(Refusal) as caught:
        tool(arguments)
    return caught.value.code


def test_an_agent_is_told_what_was_declined(offering):
    INVENTORY.write_text(f"{STATIONS}decline: [ber]\n")
    tools = offering()
    summary = finish(tools, steps="15", faults=("tool-missing@station-a=mlxlink",))
    told = (tools.plan(m.PlanArguments()), summary, tools.findings(m.PageArguments()))
    assert (summary.verdict, [each.declined for each in told]) == ("pass", [("ber",)] * 3)


def test_an_agent_neither_drills_nor_confirms_unless_offered(offering):
    tools = offering()
    assert not tools.plan(m.PlanArguments()).may_drill
    assert refusal(tools.start, m.StartArguments(allow_drills=True)) == "not-allowed"
    summary = finish(tools, playbook="handover", steps="3")
    assert (summary.verdict, summary.findings[0].command.split()[-2:]) == ("incomplete", ["--confirm", "3"])


def every_page(tool, arguments):
    pages = [tool(arguments)]
    while pages[-1].next_offset is not None:
        pages.append(tool(arguments.model_copy(update={"offset": pages[-1].next_offset})))
    return pages


def test_a_playbook_on_the_command_line_is_offered_by_its_name(offering):
    tools = offering(Path("own.yaml"))
    assert {"own", "acceptance"} <= set(tools.plan(m.PlanArguments()).playbooks)
    assert [step.check for step in finish(tools, playbook="own").steps] == ["access"]
    assert finish(tools, resume="latest").playbook == "own"


@pytest.mark.parametrize("trusting", [False, True])
def test_a_real_run_never_prompts_and_trusts_new_host_keys_only_by_the_servers_flag(offering, monkeypatch, trusting):
    logins = []

    def over_ssh(fabric, accept_new_host_keys, prompter, *_):
        logins.append((accept_new_host_keys, prompter))
        return transports.simulated(fabric, Simulation())

    monkeypatch.setattr(transports, "over_ssh", over_ssh)
    tools = offering(sim=False, accept_new_host_keys=trusting)
    assert [finish(tools, steps="1", sim=sim).simulated for sim in (False, True)] == [False, True]
    assert logins == [(trusting, None)]
    assert refusal(tools.start, m.StartArguments(faults=["link-down@station-a:rail0"])) == "bad-usage"


def test_resuming_does_not_bring_in_a_playbook_that_is_not_offered(offering, railcheck):
    railcheck("run", "own.yaml", "--sim")
    assert refusal(offering().start, m.StartArguments(resume="latest")) == "not-allowed"


def test_resuming_keeps_to_the_servers_baselines(offering, railcheck):
    railcheck("run", "--sim")
    railcheck("baseline", "save", "latest", "--baselines-dir", "elsewhere")
    railcheck("run", "--sim", "--steps", "1", "--baseline", "1", "--baselines-dir", "elsewhere")
    assert refusal(offering().start, m.StartArguments(resume="latest")) == "no-such-baseline"


def test_a_run_that_is_going_can_be_watched_and_stopped_but_not_doubled(offering):
    INVENTORY.write_text("platform: dgx-station-gb300\nnodes: gpu[001-128]\n")
    tools = offering()
    tools.start(m.StartArguments())
    going = tools.status(m.StatusArguments())
    assert (going.finished, going.verdict, going.steps[-1].status) == (False, "incomplete", "pending")
    assert refusal(tools.compare, m.CompareArguments()) == "run-in-progress"
    assert refusal(offering().stop, m.RunArguments()) == "not-allowed"
    assert refusal(tools.start, m.StartArguments()) == "run-in-progress"
    stopped = tools.stop(m.RunArguments())
    assert (stopped.finished, stopped.verdict) == (True, "incomplete")
    assert "interrupted" in [finding.cause for finding in stopped.findings]


def test_what_keeps_a_run_from_beginning_is_the_answer_to_start(offering):
    Path("runs").write_text("")
    assert refusal(offering().start, m.StartArguments()) == "io-error"


def test_a_comparison_is_that_of_baseline_diff_with_regressions_first(offering, railcheck, monkeypatch):
    monkeypatch.setattr(messages, "PAGE_BYTES", 600)
    tools = offering()
    finish(tools)
    railcheck("baseline", "save", "latest")
    run = finish(tools, faults=["slow-path@station-a:rail0=80%"]).run_id
    pages = every_page(tools.compare, m.CompareArguments())
    moved = [entry.model_dump() for page in pages for entry in page.measurements]
    diff = railcheck("baseline", "diff", "latest", run, "--json").json
    assert (len(pages) > 1, pages[0].verdict, moved[0]["state"]) == (True, "fail", "regressed")
    assert sorted(moved, key=str) == sorted((e for e in diff["measurements"] if e["state"] != "same"), key=str)


def test_pages_hold_every_finding_and_all_the_evidence_once(offering, railcheck, monkeypatch):
    monkeypatch.setattr(messages, "PAGE_BYTES", 1)
    tools = offering()
    finish(tools, steps="3", faults=["link-down@station-a:rail0", "wrong-link-speed@station-a:rail1"])
    findings = [page.findings for page in every_page(tools.findings, m.PageArguments())]
    assert sorted(finding.cause for [finding] in findings) == ["link-down", "wrong-link-speed"]
    result = findings[0][0].results[0]
    pages = every_page(tools.evidence, m.EvidenceArguments(result=result))
    whole = railcheck("show", "latest", result, "--json").json["evidence"]
    assert len(pages) == pages[0].total > 1
    assert "".join(page.evidence[0].stdout for page in pages) == "".join(entry["stdout"] for entry in whole)
    assert refusal(tools.evidence, m.EvidenceArguments(result="99.1")) == "no-such-result"


def test_long_output_comes_in_bounded_pieces_that_join_up():
    texts = {"command": "c" * 5000, "stdout": "".join(map(str, range(100_000))), "stderr": "é" * 9000}
    pieces = list(messages.excerpts(Evidence(id=1, node="a", exit_status=0, ending="exited", duration_s=1, **texts)))
    assert {name: "".join(getattr(piece, name) for piece in pieces) for name in texts} == texts
    shown, rest = messages.page(pieces, 5)
    assert sum(len(piece.model_dump_json()) for piece in shown) <= messages.PAGE_BYTES
    assert pieces[5:rest] == shown


def test_resuming_a_run_that_persisted_changes_nothing_without_consent(offering, railcheck):
    fault = "unconfigured@station-a"
    railcheck("run", "--sim", "--apply", "--persist", "--steps", "5", "--fault", fault)
    summary = finish(offering(), resume="latest", faults=[fault])
    assert (summary.verdict, Runs(Path("runs")).find(summary.run_id).changes_in_place()) == ("fail", [])


def test_a_server_that_only_simulates_leaves_real_runs_alone(offering, monkeypatch):
    monkeypatch.setattr(transports, "over_ssh", lambda fabric, *_: transports.simulated(fabric, Simulation()))
    run = finish(offering(sim=False), steps="1").run_id
    tools = McpTools(Request(inventory=INVENTORY, sim=True), (), allow_apply=True)
    assert refusal(tools.revert, m.RevertArguments(run=run)) == "not-allowed"
    assert refusal(tools.save_baseline, m.SaveArguments(why="")) == "not-allowed"
    tools.background.close()


def test_a_draft_that_a_person_has_edited_is_kept(offering):
    INVENTORY.unlink()
    tools, asked = offering(), m.InitArguments(hosts=("a", "b"))
    INVENTORY.write_text(edited := tools.init(asked).inventory + "# ours\n")
    assert (refusal(tools.init, asked), INVENTORY.read_text()) == ("file-exists", edited)


def test_long_work_goes_on_and_the_same_call_gets_its_result(offering):
    background, go_on, calls = offering().background, threading.Event(), []

    def work(_):
        calls.append(go_on.wait(60))
        return len(calls)

    for asked in (("first",), ("first",), ("other",)):
        assert refusal(lambda asked: background.call(asked, work, 0), asked) == "run-in-progress"
    go_on.set()
    assert [background.call(("first",), work, 60) for _ in range(2)] == [1, 2]


def test_another_fabric_in_the_same_runs_directory_is_left_alone(offering, railcheck):
    tools = McpTools(Request(inventory=INVENTORY, sim=True), (), allow_apply=True)
    own = finish(tools, steps="1-4", faults=["link-down@station-a:rail0"]).run_id
    Path("other.yaml").write_text("name: other\nplatform: dgx-station-gb300\nnodes: [a, b]\n")
    railcheck("run", "-i", "other.yaml", "--sim", "--apply", "--fault", "unconfigured@a")
    other = Runs(Path("runs")).find("latest")
    changes = other.changes_in_place()
    assert changes and tools.status(m.StatusArguments()).run_id == own
    assert refusal(tools.save_baseline, m.SaveArguments(why="")) == "unfit-run"
    assert tools.revert(m.RevertArguments(run="all")).counts == {}
    for name in ("latest", other.id):
        with pytest.raises(StoreError, match=" of "):
            tools.revert(m.RevertArguments(run=name))
    assert other.changes_in_place() == changes
    tools.background.close()


def test_an_agent_is_told_why_a_run_was_not_reverted(offering):
    tools = McpTools(Request(inventory=INVENTORY, sim=True), (), allow_apply=True)
    run = finish(tools, steps="7", apply=True, faults=["unconfigured@station-a"]).run_id
    Path("runs", run, "changes.jsonl").write_text("damaged\n")
    undone = tools.revert(m.RevertArguments(run="all"))
    assert not undone.reverted and "changes.jsonl is damaged" in undone.errors[0]
    tools.background.close()


def test_an_inventory_that_has_no_directory_is_named(offering):
    tools = McpTools(Request(inventory=Path("lab/fabric.yaml"), sim=True), (), allow_apply=False)
    with pytest.raises(Refusal, match=r"fabric\.yaml cannot be written"):
        tools.init(m.InitArguments(hosts=("a", "b")))
    tools.background.close()
