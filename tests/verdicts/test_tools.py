"""What is lacking says how to get it, and stands in the way only of what needs it."""

import json
from pathlib import Path

import pytest

from orchestrator.sim.tools import containers
from tests.rig import stored_text
from tests.verdicts.lasting import PAIR, found, lasting

CLUSTER = "platform: hgx-h100\nnodes: n[1-4]\n"


def simulated(railcheck, inventory, *faults):
    Path("fabric.yaml").write_text(inventory)
    return railcheck("run", "--sim", "--json", *(f"--fault={fault}" for fault in faults)).json


def status(record, check):
    return next(step["status"] for step in record["steps"] if step["check"] == check)


@pytest.mark.parametrize(
    ("inventory", "fault", "cause"),
    [
        (PAIR, "perftest-no-cuda@a", "perftest-unsuitable"),
        (PAIR, "tool-missing@a=ib_write_bw", "tool-missing"),
        (CLUSTER, "perftest-no-cuda@n2", "perftest-unsuitable"),
    ],
)
def test_nccl_runs_without_a_suitable_perftest(railcheck, inventory, fault, cause):
    record = simulated(railcheck, inventory, fault)
    assert (record["verdict"], [cause for cause, _ in found(record)]) == ("incomplete", [cause])
    assert (status(record, "gpudirect-bw"), status(record, "nccl")) == ("blocked", "pass")


@pytest.mark.parametrize("other", ["link-down@a:rail0", "tool-missing@a=ip"])
def test_what_else_blocks_nccl_still_does(railcheck, other):
    assert status(simulated(railcheck, PAIR, "tool-missing@a=ib_write_bw", other), "nccl") == "blocked"


@pytest.mark.parametrize(
    ("fault", "way"),
    [
        ("tool-missing@a=all_reduce_perf", "tools: {image: ...}"),
        ("tool-missing@a=nvbandwidth", "DCGM 4"),
        ("perftest-no-cuda@a", "10_install_perftest_gdr.sh"),
    ],
)
def test_a_missing_benchmark_comes_with_a_way_to_get_it(railcheck, fault, way):
    (finding,) = simulated(railcheck, PAIR, fault)["findings"]
    assert way in finding["next"]
    assert "https://" in finding["next"]


IMAGES = {
    "docker": "tools: {image: registry.example/tests:1}\n",
    "podman": "tools: {image: registry.example/tests:1, runtime: podman}\n",
    "apptainer": "tools: {image: /shared/tests.sif, runtime: apptainer}\n",
    "pyxis": "tools: {image: /shared/tests.sqsh, runtime: pyxis}\nslurm: {partition: batch}\n",
}
every_runtime = pytest.mark.parametrize("runtime", IMAGES)


def commands(word):
    lines = [json.loads(line) for path in Path("runs").glob("*/evidence.jsonl") for line in path.open()]
    return [line["command"] for line in lines if word in line["command"]]


@every_runtime
def test_nodes_without_benchmarks_or_mpi_pass_with_an_image(railcheck, runtime):
    record = simulated(railcheck, PAIR + IMAGES[runtime])
    assert (record["verdict"], found(record)) == ("pass", [])
    assert [status(record, check) for check in ("gpudirect-bw", "nvbandwidth", "nccl")] == ["pass"] * 3
    assert all("/tests" in command for word in ("nvbandwidth -t", "_perf_mpi -") for command in commands(word) or [""])
    assert {"/tests" in command for command in commands("--use_cuda_dmabuf")} == {runtime != "pyxis"}


@pytest.mark.parametrize(
    "inventory",
    [
        CLUSTER + IMAGES["pyxis"],
        CLUSTER + IMAGES["apptainer"] + "slurm: {partition: batch}",
        "platform: gb200-nvl72\nnodes: n[1-2]\n" + IMAGES["docker"],
    ],
    ids=["pyxis", "apptainer-under-slurm", "nvlink-between-nodes"],
)
def test_clusters_pass_with_an_image(railcheck, inventory):
    record = simulated(railcheck, inventory)
    assert (record["verdict"], found(record), status(record, "nccl")) == ("pass", [], "pass")


@every_runtime
@pytest.mark.parametrize("cause", ["image-missing", "runtime-refused"])
def test_an_image_that_cannot_be_run_is_one_finding_and_the_rails_are_still_measured(railcheck, runtime, cause):
    record = simulated(railcheck, PAIR + IMAGES[runtime], f"{cause}@a", f"{cause}@b")
    assert (record["verdict"], found(record)) == ("incomplete", [(cause, ["a", "b"])])
    assert [status(record, check) for check in ("write-bw", "nvbandwidth", "nccl")] == ["pass", "blocked", "blocked"]


PERFTEST = {"ib_write_bw", "ib_write_lat"}
NCCL = containers.IMAGE_ONLY - {"nvbandwidth"}


def with_image_lacking(railcheck, monkeypatch, lacks, *faults, runtime="docker"):
    for host in lasting(monkeypatch, PAIR + IMAGES[runtime], *faults).world.hosts.values():
        host.software.image_lacks = frozenset(lacks)
    return railcheck("run", "--json").json


@pytest.mark.parametrize(
    ("lacks", "outside"), [({"nvbandwidth"}, "nvbandwidth -t"), (NCCL, "mpirun --"), (PERFTEST, "--use_cuda_dmabuf")]
)
def test_the_node_runs_what_the_image_lacks(railcheck, monkeypatch, lacks, outside):
    record = with_image_lacking(railcheck, monkeypatch, lacks)
    assert (record["verdict"], found(record)) == ("pass", [])
    for word in ("nvbandwidth -t", "mpirun --", "--use_cuda_dmabuf"):
        assert {"/tests" in command for command in commands(word)} == {word != outside}


@pytest.mark.parametrize(
    ("runtime", "lacks", "measured"),
    [
        ("docker", (), ["write-bw", "write-lat", "gpudirect-bw", "nccl"]),
        ("docker", PERFTEST, ["nccl"]),
        ("docker", NCCL, []),
        ("podman", (), []),
    ],
)
def test_the_logins_locked_memory_holds_only_outside_docker(railcheck, monkeypatch, runtime, lacks, measured):
    record = with_image_lacking(railcheck, monkeypatch, lacks, "memlock-low@a", runtime=runtime)
    assert found(record) == ([] if len(measured) == 4 else [("memlock-low", ["a"])])
    for check in ("write-bw", "write-lat", "gpudirect-bw", "nccl"):
        assert status(record, check) == ("pass" if check in measured else "blocked")


def test_a_container_that_is_slow_to_start_is_not_a_tool_that_hangs(railcheck, monkeypatch):
    monkeypatch.setattr(containers, "_START_S", 31)
    assert simulated(railcheck, PAIR + IMAGES["podman"])["verdict"] == "pass"


def test_a_fault_is_still_found_from_an_image(railcheck):
    record = simulated(railcheck, PAIR + IMAGES["docker"], "slow-path@a:rail0=50%")
    assert (record["verdict"], found(record)) == ("fail", [("below-limit", ["a:rail0", "b:rail0"])])


@every_runtime
def test_a_hidden_variable_reaches_the_image_by_no_command_line(railcheck, monkeypatch, runtime):
    nodes, sent = lasting(monkeypatch, PAIR + IMAGES[runtime] + "nccl: {env: {TICKET: PRIVATE}}"), []
    nodes.tell = lambda command: sent.append(command) or ""
    assert railcheck("run").exit_status == 0
    assert any("TICKET=PRIVATE" in command.env.values() for command in sent)
    assert not any("PRIVATE" in " ".join(command.argv) for command in sent)
    assert "PRIVATE" not in stored_text()


def test_nccl_tests_is_found_by_its_mpi_names_alone(railcheck, monkeypatch):
    for host in lasting(monkeypatch).world.hosts.values():
        programs = host.software.programs
        programs |= {f"{name}_mpi": f"{programs.pop(name)}_mpi" for name in list(programs) if name.endswith("_perf")}
    assert railcheck("run").exit_status == 0


@pytest.mark.parametrize(
    ("tools", "said"),
    [
        ("{image: --privileged}", "cannot be an image"),
        ("{image: a b}", "cannot be an image"),
        ("{image: 'docker://user:word@registry.example/a'}", "cannot be an image"),
        ("{image: tests.sif, runtime: apptainer}", "full path"),
        ("{image: /tests.sif}", "runtime: apptainer"),
        ("{image: /tests.sqsh, runtime: pyxis}", "slurm"),
        ("{image: a, prefix: numactl -l}", "prefix"),
        ("{runtime: Podman}", "no image"),
        ("{image: a, runtime: lxc}", "podman"),
    ],
)
def test_an_image_that_cannot_work_is_refused_before_any_login(railcheck, tools, said):
    Path("fabric.yaml").write_text(f"{PAIR}tools: {tools}")
    done = railcheck("plan")
    assert (done.exit_status, said in done.stderr, "word@" in done.stderr) == (2, True, False)


def test_the_plan_names_the_image(railcheck):
    Path("fabric.yaml").write_text(f"{PAIR}tools: {{image: 'ours:1', runtime: podman}}")
    assert "in ours:1 under podman" in railcheck("plan").stdout
