"""The official client against `railcheck mcp`, over real standard input and output."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from orchestrator.store.runs import Runs
from tests.rig import STATIONS

SERVER = ["-c", "import sys; from orchestrator.cli import main; sys.exit(main())", "mcp", "--sim"]
LONG = "platform: dgx-station-gb300\nnodes: gpu[001-128]\n"


@pytest.fixture(autouse=True)
def towers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("fabric.yaml").write_text(STATIONS)


@asynccontextmanager
async def connected(*flags):
    """The client itself holds each answer to the schema that its tool publishes."""
    async with Client(StdioServerParameters(command=sys.executable, args=[*SERVER, *flags], env=os.environ)) as client:

        async def call(tool, **arguments):
            answer = await client.call_tool(tool, arguments)
            document = json.loads(answer.content[0].text)
            assert (document, answer.is_error) == (answer.structured_content, "error" in document)
            return document

        yield client, call


def test_a_client_finds_a_crossed_cable_reads_its_evidence_and_resumes(railcheck):
    async def bring_up():
        async with connected() as (client, call):
            tools = {tool.name: tool.annotations.read_only_hint for tool in (await client.list_tools()).tools}
            acting = {name for name, reads_only in tools.items() if not reads_only}
            assert acting == {"init", "start", "stop", "revert", "save_baseline"}
            assert len(tools) == 13
            plan = await call("plan")
            assert (plan["node_count"], plan["may_apply"], plan["always_simulated"]) == (2, False, True)

            run = (await call("start", faults=["rails-crossed@station-b"]))["run_id"]
            status = await call("status", run=run, wait_s=50)
            assert (status["finished"], status["verdict"], status["simulated"]) == (True, "fail", True)
            [finding] = (await call("findings", run=run))["findings"]
            assert finding["cause"] == status["findings"][0]["cause"] == "rails-crossed"
            assert set(finding["parts"]) == {f"station-{node}:rail{rail}" for node in "ab" for rail in (0, 1)}
            page = await call("evidence", run=run, result=finding["results"][0])
            stored = Runs(Path("runs")).find(run).evidence(page["result"]["evidence"])
            assert [entry["stdout"] for entry in page["evidence"]] == [entry.stdout for entry in stored]
            assert any("lladdr" in entry["stdout"] for entry in page["evidence"])

            await call("start", resume=run)
            assert (await call("status", wait_s=50))["verdict"] == "pass"
            assert railcheck("baseline", "save", "latest").exit_status == 0
            assert (await call("compare"))["verdict"] == "pass"
            assert (await call("stop"))["verdict"] == "pass"

    asyncio.run(bring_up())


def test_an_agent_does_the_whole_job():
    Path("fabric.yaml").unlink()

    async def job():
        async with connected("--allow-apply") as (_, call):
            assert (await call("init", hosts=["wrong[1-2]"]))["platform"] == "dgx-station-gb300"
            assert "wrong" not in (await call("init", hosts=["a", "b"]))["inventory"]
            planned = await call("cables")
            assert (planned["verdict"], planned["ports"][0]["planned_far_end"]) == (None, "b:rail0")
            seen = await call("cables", look=True, faults=["link-down@b:rail1"])
            assert (seen["verdict"], seen["counts"]) == ("fail", {"no-link": 2, "right": 2})
            assert seen["ports"][0]["name"] == "a:rail1"

            run = (await call("start", apply=True, persist=True, faults=["unconfigured@a"]))["run_id"]
            status = await call("status", wait_s=50)
            rail = status["figures"][0]
            assert (status["verdict"], status["left_out"]["figures"]) == ("pass", 0)
            assert (rail["limit"], rail["ideal"], round(rail["low"])) == (360, 400, 392)
            saved = await call("save_baseline", why="accepted")
            assert (saved["version"], saved["saved_by"].endswith("over MCP")) == (1, True)
            trends = (await call("history", part="a:rail0"))["trends"]
            assert {point["run_id"] for trend in trends for point in trend["points"]} == {run}

            changes = Runs(Path("runs")).find(run).changes_in_place()
            assert "netplan" in {change.setting for change in changes}
            assert (await call("runs"))["runs"][0]["changes_in_place"] == len(changes)
            undone = await call("revert", run="all")
            assert (undone["reverted"], sum(undone["counts"].values()), undone["remaining"]) == (True, len(changes), [])

    asyncio.run(job())


@pytest.mark.parametrize("flags", [(), ("--allow-apply",)])
def test_nodes_are_changed_only_with_the_flag(flags):
    async def apply():
        async with connected(*flags) as (_, call):
            answer = await call("start", apply=True, steps="5", faults=["unconfigured@station-a"])
            return answer, await call("status", wait_s=50)

    answer, status = asyncio.run(apply())
    if flags:
        assert status["verdict"] == "pass"
        assert Runs(Path("runs")).find(answer["run_id"]).changes_in_place()
    else:
        assert (answer["error"]["code"], status["error"]["code"]) == ("not-allowed", "no-such-run")


def test_what_is_not_offered_is_refused_with_a_code():
    Path("own.yaml").write_text("steps: [{number: 1, check: access}]\n")
    cases = [
        ("start", {"playbook": "own.yaml"}, "not-allowed"),
        ("plan", {"playbook": str(Path("own.yaml").absolute())}, "not-allowed"),
        ("start", {"inventory": "own.yaml"}, "bad-usage"),
        ("start", {"accept_new_host_keys": True}, "bad-usage"),
        ("start", {"simulate": True}, "bad-usage"),
        ("start", {"steps": "1" * 1000}, "bad-usage"),
        ("start", {"steps": "99"}, "bad-input"),
        ("start", {"faults": ["gremlins@station-a"]}, "bad-fault"),
        ("start", {"resume": "../runs"}, "no-such-run"),
        ("start", {"baseline": "../own.yaml"}, "no-such-baseline"),
        ("status", {"wait_s": 3600}, "bad-usage"),
        ("findings", {"offset": -1}, "bad-usage"),
        ("evidence", {}, "bad-usage"),
        ("init", {"hosts": ["a", "b"]}, "file-exists"),
        ("init", {"hosts": ["a", "b"], "platform": "./own.yaml"}, "not-allowed"),
        ("start", {"persist": True}, "not-allowed"),
        ("revert", {"run": "all"}, "not-allowed"),
        ("save_baseline", {"why": "none ran", "force": True}, "bad-usage"),
        ("history", {"part": "station-a"}, "no-such-run"),
        ("shell", {}, "bad-usage"),
    ]

    async def ask():
        async with connected() as (_, call):
            return [(await call(tool, **arguments))["error"]["code"] for tool, arguments, _ in cases]

    assert asyncio.run(ask()) == [code for *_, code in cases]
    assert not Path("runs").exists()


@pytest.mark.skipif(os.name != "posix", reason="Signals are POSIX's.")
@pytest.mark.parametrize("ending", ["leaves", "terminates"])
def test_a_run_is_stopped_and_saved_when_the_client_goes(ending):
    Path("fabric.yaml").write_text(LONG)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    with subprocess.Popen(
        [sys.executable, *SERVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:

        def send(method, **rest):
            print(json.dumps({"jsonrpc": "2.0", "method": method, **rest}), file=server.stdin, flush=True)

        try:
            send("initialize", id=1, params=hello)
            assert json.loads(server.stdout.readline())["result"]["serverInfo"]["name"] == "railcheck"
            send("notifications/initialized")
            send("tools/call", id=2, params={"name": "start", "arguments": {}})
            run = json.loads(server.stdout.readline())["result"]["structuredContent"]["run_id"]
            send("tools/call", id=3, params={"name": "status", "arguments": {"wait_s": 50}})
            server.stdin.close() if ending == "leaves" else server.send_signal(signal.SIGTERM)
            assert server.wait(45) == (0 if ending == "leaves" else 143)
            assert all(json.loads(line)["jsonrpc"] == "2.0" for line in server.stdout)
        finally:
            server.kill()
    record = json.loads(Path("runs", run, "record.json").read_text())
    assert record["verdict"] == "incomplete"
    assert "interrupted" in [finding["cause"] for finding in record["findings"]]


def test_without_the_sdk_it_says_what_to_install(railcheck, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    monkeypatch.delitem(sys.modules, "orchestrator.mcp.server", raising=False)
    outcome = railcheck("mcp")
    assert (outcome.exit_status, outcome.stdout) == (2, "")
    assert "railcheck[mcp]" in outcome.stderr
