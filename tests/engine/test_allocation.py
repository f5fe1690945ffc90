"""Runs under the simulated Slurm."""

import asyncio

import pytest

from orchestrator.checks.catalog import CATALOG
from orchestrator.engine import allocation
from orchestrator.engine.plan import make_plan
from orchestrator.spec.load import load_fabric
from orchestrator.spec.playbook import Playbook, Step
from orchestrator.spec.slurm import Slurm
from orchestrator.transport import choose
from orchestrator.transport.base import BadSettings
from orchestrator.transport.requests import Command
from parsers.slurm import parse_nodes
from tests.faults.slurm import INVENTORY

PARTITION = INVENTORY.replace("nodes: [a, b, c]\n", "").replace("batch", "gpu, count: 3")
STEPS = "steps: [{number: 1, check: access}, {number: 2, check: write-bw}, {number: 3, check: nccl}]"
LONG_COMMAND = Step(number=1, title="Burn in", check="command", settings={"run": ["date"], "timeout_seconds": 7200})


def slurm_sees(fabric):
    (output,) = fabric.wait(fabric.transport.run("login", [Command(("sinfo", "-h", "-N", "-o", "%T"))]))
    return output.stdout.split()


def asked(fabric, node):
    return [entry for entry in fabric.runs.find("latest").evidence() if entry.node == node]


def test_a_busy_node_is_blocked_in_every_step_and_nothing_reaches_it(rig):
    fabric = rig("slurm-node-taken@b", "unconfigured@b", inventory=INVENTORY)
    record = fabric.run(["check: link", "check: addressing", "check: write-bw"], apply=True)
    assert record.changes == []
    assert {entry.ending for entry in asked(fabric, "b")} <= {"unavailable"}
    for step in record.steps:
        own = {result.status for result in step.results if any(part.startswith("b") for part in result.parts)}
        assert (own, "pass" in {result.status for result in step.results}) == ({"blocked"}, True)
    assert slurm_sees(fabric) == ["idle", "allocated", "idle"]


def test_the_nodes_are_held_during_a_run_and_released_when_it_is_interrupted(rig):
    fabric = rig(inventory=INVENTORY)

    async def interrupted():
        run = asyncio.create_task(fabric.runner(["check: nccl"]).run())
        await asyncio.sleep(10)
        run.cancel()
        return await run

    assert [finding.cause for finding in fabric.wait(interrupted()).findings] == ["interrupted"]
    (salloc,) = (entry for entry in asked(fabric, "a") if entry.command.startswith("salloc"))
    assert ("4101|RUNNING|a,b,c" in salloc.stdout, slurm_sees(fabric)) == (True, ["idle"] * 3)


@pytest.mark.parametrize(
    ("design", "step"),
    [
        ("platform: dgx-spark\nnodes: n[1-8]", "check: nccl, with: {scopes: [all], collectives: [all_reduce]}"),
        ("platform: gb200-nvl72\nnodes: n[1-12]", "check: nvlink"),
    ],
    ids=["nccl", "nvlink"],
)
def test_the_job_outlasts_the_search_for_a_node_that_hangs(rig, design, step):
    record = rig("mpirun-wrong-interface@n6", inventory=f"{design}\nslurm: batch\n").run([step])
    assert [(finding.cause, finding.parts) for finding in record.findings] == [("mpirun-wrong-interface", ("n6",))]


def test_the_job_outlasts_a_command_that_takes_all_its_time(rig):
    plan = make_plan(rig(inventory=INVENTORY).fabric, Playbook(name="own", steps=(LONG_COMMAND,)))
    assert allocation.time_limits_s(plan, plan.fabric.slurm)[1] > 7200


def test_the_time_limit_stops_what_is_running(rig):
    fabric = rig(inventory=INVENTORY.replace("batch", "batch, time_limit: 1 min"))
    record = fabric.run(["check: write-bw, with: {seconds: 600}", "check: access"])
    (finding,) = record.findings
    assert (finding.cause, "exceeded its time limit" in finding.summary) == ("allocation-lost", True)
    assert (record.duration_s < 75, record.steps[1].status) == (True, "blocked")


def test_a_plugin_that_the_mpi_lacks_is_named(rig):
    record = rig(inventory=INVENTORY.replace("batch", "batch, mpi: pmi2")).run(["check: nccl"])
    assert [finding.cause for finding in record.findings] == ["launch-refused"]


@pytest.mark.parametrize("nodes", ["n[1-3]", "[n3, n1, n2]"])
def test_srun_on_infiniband_without_ip_and_with_nodes_in_any_order(rig, nodes):
    inventory = f"nodes: {nodes}\nlink_layer: infiniband\nrails: [mlx5_0]\ngpus: 2\nslurm: {{login: head}}\n"
    assert rig(inventory=inventory).run(["check: nccl, with: {collectives: [all_reduce]}"]).verdict == "pass"


@pytest.mark.parametrize("fault", ["slurm-node-taken@gpu2", "allocation-lost@gpu2=40"])
def test_replay_and_resume(railcheck, tmp_path, fault):
    (tmp_path / "fabric.yaml").write_text(PARTITION)
    (tmp_path / "steps.yaml").write_text(STEPS)

    def outcome(*args):
        record = railcheck("run", *args, "--json").json
        statuses = [[result["status"] for result in step["results"]] for step in record["steps"]]
        return record["verdict"], [(finding["cause"], finding["parts"]) for finding in record["findings"]], statuses

    first = outcome("./steps.yaml", "--sim", "--fault", fault)
    assert first[0] == "incomplete"
    run_id = railcheck("show", "latest", "--json").json["run_id"]
    assert outcome("--replay", run_id) == first
    assert outcome("--resume", run_id)[:2] == ("pass", [])


def test_only_a_run_takes_nodes_from_a_partition(railcheck, tmp_path):
    (tmp_path / "fabric.yaml").write_text(PARTITION)
    assert "3 stand-ins" in railcheck("plan").stdout
    with pytest.raises(BadSettings, match="List them under `nodes`"):
        choose.connect(load_fabric(tmp_path / "fabric.yaml", CATALOG), accept_new_host_keys=False, prompter=None)


@pytest.mark.parametrize(
    ("state", "cause", "words"),
    [
        ("mixed", "node-busy", "Slurm has n2 mixed."),
        ("planned", "node-busy", "n2 planned"),
        ("reserved", "node-busy", "n2 reserved"),
        ("idle*", "node-out-of-service", "idle and not responding"),
        ("idle~", "node-out-of-service", "idle and powered off"),
        ("draining", "node-out-of-service", "n2 draining"),
        ("inval", "node-out-of-service", "n2 inval"),
    ],
)
def test_only_plain_idle_is_idle(state, cause, words):
    listed = parse_nodes(f"n1|a*|idle|(null)|none\nn2|a*|{state}|(null)|none\n")
    idle, (problem,) = allocation.sort_out(Slurm(), ["n1", "n2"], listed)
    assert ([node.name for node in idle], problem.cause, words in problem.summary) == (["n1"], cause, True)


def test_a_drain_reason_cannot_make_a_node_idle():
    listed = parse_nodes("n1|a|allocated|(null)|none\nn2|a|drained|(null)|see\nn1|a|idle|(null)|none\n")
    assert allocation.sort_out(Slurm(), ["n1", "n2"], listed)[0] == []


def test_listed_nodes_are_taken_in_the_partition_that_has_most_of_them():
    rows = ["n1|cpu*", "n1|gpu", "n2|gpu", "n3|debug", "x1|cpu*", "x2|cpu*"]
    listed = parse_nodes("".join(f"{row}|idle|gpu:a100:4(S:0,2),gpu:4(S:1),shard:32|none\n" for row in rows))
    idle, (problem,) = allocation.sort_out(Slurm(), ["n1", "n2", "n3", "n4"], listed)
    assert [(node.name, node.partition, node.gpus) for node in idle] == [("n1", "gpu", 8), ("n2", "gpu", 8)]
    assert problem.summary == "Slurm does not have n[3-4] in the partition gpu."
