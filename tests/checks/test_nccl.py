"""The nccl check on simulated fabrics."""

import re
import shlex
from dataclasses import replace
from ipaddress import IPv4Network
from pathlib import Path

import pytest

from orchestrator.checks.nccl.check import COLLECTIVES
from orchestrator.checks.nccl.limits import of_rails
from orchestrator.probes.mpi import OpenMpi
from orchestrator.spec.machine import Nvlink
from orchestrator.transport.requests import Command
from orchestrator.views.words import nccl_exports

STATIONS = "platform: dgx-station-gb300\nnodes: [a, b]\n"
WORKSTATION = (Path(__file__).parents[2] / "playbooks/examples/workstation.yaml").read_text()
EVERYTHING = ["title: NCCL, check: nccl"]


def generic(gpus=4, rails=2, nodes="[a, b, c, d]"):
    listed = ", ".join(f"{{device: mlx5_{n}, subnet: 192.168.{100 + n}.0/24}}" for n in range(rails))
    return f"platform: generic\nnodes: {nodes}\ngpus: {gpus}\nrails: [{listed}]\n"


def only(*collectives, scopes="node, all"):
    return [f"title: NCCL, check: nccl, with: {{collectives: [{', '.join(collectives)}], scopes: [{scopes}]}}"]


def results(record):
    return {result.metric: result for _, result in record.results()}


def findings(record):
    return [(finding.status, finding.cause, set(finding.parts)) for finding in record.findings]


def hosts(fabric):
    return fabric.transport._world.hosts


def with_nvlink(fabric, *names):
    for name in names or hosts(fabric):
        host = hosts(fabric)[name]
        host.machine = host.machine.model_copy(update={"nvlink": Nvlink(links=18, gbytes_s=26.562, copy_gbytes_s=394)})
    return fabric


def rewritten(fabric, edit, of="all_reduce_perf", on=None):
    """Pass what the job printed, on both streams, through `edit`."""
    run = fabric.transport.run

    async def editing(node, requests, **options):
        outputs = await run(node, requests, **options)
        return [
            replace(output, stdout=edit(output.stdout), stderr=edit(output.stderr))
            if isinstance(request, Command) and of in str(request) and on in (None, node)
            else output
            for request, output in zip(requests, outputs, strict=True)
        ]

    fabric.transport.run = editing
    return fabric


def test_two_stations_pass_against_both_rails(rig):
    fabric = rig(inventory=STATIONS)
    record = fabric.run(EVERYTHING)
    assert record.verdict == "pass"
    assert {name: result.limit.reference for name, result in results(record).items()} == dict.fromkeys(COLLECTIVES, 100)
    for name, published in {"broadcast": 98, "sendrecv": 98, "all_reduce": 92, "alltoall": 80}.items():
        assert results(record)[name].value == pytest.approx(published, rel=0.02)
        assert results(record)[name].limit.min < published


def test_an_untuned_single_rail_meets_the_stations_limit(rig):
    record = rig(inventory=f"{STATIONS}rails: [mlx5_0]\n").run(only("all_reduce"))
    assert 0.8 * 42.3 < results(record)["all_reduce"].limit.min < 42.3


@pytest.mark.parametrize(
    ("collective", "rails", "nodes", "gpus", "gbytes_s"),
    [
        ("all_reduce", 8, 2, 8, 400),
        ("sendrecv", 8, 2, 8, 50),
        ("sendrecv", 2, 2, 8, 50),
        ("sendrecv", 8, 2, 4, 100),
        ("alltoall", 8, 2, 8, 93.75),
        ("alltoall", 2, 4, 1, 100),
    ],
)
def test_ceilings(rig, collective, rails, nodes, gpus, gbytes_s):
    assert of_rails(rig(inventory=generic(gpus, rails)).fabric, collective, nodes, gpus).gbytes_s == gbytes_s


@pytest.mark.parametrize("nvlink", [False, True])
@pytest.mark.parametrize("rails", [1, 8])
@pytest.mark.parametrize("gpus", [1, 2, 8])
def test_healthy_shapes_pass(rig, gpus, rails, nvlink):
    fabric = rig(inventory=generic(gpus, rails, "[a, b]"))
    record = (with_nvlink(fabric) if nvlink else fabric).run(EVERYTHING)
    assert (record.verdict, record.findings) == ("pass", [])
    assert {result.parameters["ranks"] for result in results(record).values()} == {2 * gpus}


def test_sendrecv_on_several_gpus_may_leave_rails_idle(rig):
    fabric = with_nvlink(rig(inventory=generic(8, 8, "[a, b]")))
    assert fabric.run(only("sendrecv")).verdict == "pass"
    assert sum(port.counts["tx_rdma_bytes"] > 2**30 for port in hosts(fabric)["a"].ports) == 1


def test_a_node_that_lost_nvlink_does_not_lower_the_limit(rig):
    record = with_nvlink(rig(inventory=generic(8, 8, "[a, b]")), "a").run(only("all_reduce", scopes="all"))
    assert (record.verdict, results(record)["all_reduce"].limit.reference) == ("incomplete", 400)


def test_a_workstation_is_judged_against_pcie(rig):
    record = rig(inventory=WORKSTATION).run(EVERYTHING)
    assert record.verdict == "pass"
    assert "half of PCIe 32 GT/s x16" in results(record)["all_reduce"].limit.basis
    record = rig("nccl-slow@workstation=60%", inventory=WORKSTATION).run(only("all_reduce"))
    assert findings(record) == [("error", "limit-unsettled", set())]


@pytest.mark.parametrize("inventory", [STATIONS, generic()], ids=["stations", "four-nodes"])
@pytest.mark.parametrize(
    ("fault", "status", "cause", "parts"),
    [
        ("nccl-socket-fallback@b", "fail", "nccl-socket-fallback", {"b"}),
        ("one-rail-only@a:rail1", "fail", "one-rail-only", {"a:rail1"}),
        ("gdr-missing@b", "fail", "gdr-missing", {"b"}),
        ("gpu-busy@b:gpu0", "blocked", "gpu-busy", {"b:gpu0"}),
        ("mpi-singletons@a", "fail", "mpi-singletons", {"a"}),
        ("mpirun-wrong-interface@b", "fail", "mpirun-wrong-interface", None),
        ("nccl-wrong-values@b", "fail", "nccl-wrong-values", None),
        ("nccl-slow@b=60%", "fail", "below-limit", None),
        ("memlock-low@b", "error", "tool-failed", {"b"}),
        ("tool-missing@b=all_reduce_perf", "error", "tool-missing", {"b"}),
        ("tool-hangs@b=all_reduce_perf", "error", "tool-hangs", None),
    ],
)
def test_faults(rig, inventory, fault, status, cause, parts):
    """No parts means that it takes a third node to tell which of two is at fault."""
    fabric = rig(fault, inventory=inventory)
    record = fabric.run(only("all_reduce", "sendrecv"))
    assert findings(record) == [(status, cause, parts or ({"a", "b"} if fabric.fabric.topology.switchless else {"b"}))]
    assert record.verdict == ("fail" if status == "fail" else "incomplete")


@pytest.mark.parametrize(("inventory", "parts"), [(STATIONS, {"a", "b"}), (generic(), {"b"})])
def test_version_skew_names_the_minority(rig, inventory, parts):
    record = rig("version-skew@b", inventory=inventory).run(EVERYTHING)
    assert findings(record) == [("fail", "version-skew", parts)]
    assert record.nccl_env.keys() == {node for node in "acd" if len(parts) == 1}


def test_a_launch_that_gave_no_figure_is_not_tried_with_each_collective(rig):
    record = rig("version-skew@b", inventory=STATIONS).run(EVERYTHING)
    assert [result.status for result in results(record).values()] == ["fail", *["blocked"] * 4]


def test_a_busy_node_is_left_out_and_the_others_are_tested(rig):
    record = rig("gpu-busy@b", inventory=generic()).run(only("all_reduce", scopes="all"))
    assert {(r.status, r.parameters.get("nodes")) for _, r in record.results()} == {("blocked", None), ("pass", 3)}


def test_a_failure_lists_the_causes_that_look_alike(rig):
    [finding] = rig("mtu-host-mismatch@a:rail1", inventory=STATIONS).run(only("all_reduce")).findings
    assert "status=12" in finding.summary
    assert {"mtu-host-mismatch", "no-path"} <= {suspect.cause for suspect in finding.suspects}


def test_an_idle_rail_is_seen_by_its_counters_when_a_plugin_lists_no_devices(rig):
    def as_plugin(text):
        return re.sub(r".*NET/IB : Using.*\n", "", text).replace("network IB", "network IBext_v8")

    assert rewritten(rig(inventory=STATIONS), as_plugin).run(only("all_reduce")).verdict == "pass"
    record = rewritten(rig("one-rail-only@a:rail1", inventory=STATIONS), as_plugin).run(only("all_reduce"))
    assert findings(record) == [("fail", "one-rail-only", {"a:rail1", "b:rail1"})]


@pytest.mark.parametrize(
    ("version", "listed"),
    [
        ((2, 27, 3), "[0]mlx5_0:1/RoCE [1]mlx5_0_dma:1/RoCE [2]mlx5_1:1/RoCE [3]mlx5_1_dma:1/RoCE"),
        ((2, 27, 7), "[0]mlx5_0_dma:1/RoCE [1]mlx5_1_dma:1/RoCE"),
        ((2, 30, 7), "[0]mlx5_0_dma:1/RoCE [1]mlx5_1_dma:1/RoCE"),
    ],
)
def test_stations_pass_under_the_names_that_data_direct_gives_their_devices(rig, version, listed):
    logs = []
    fabric = rewritten(rig(inventory=STATIONS), lambda text: logs.append(text) or text)
    for host in hosts(fabric).values():
        host.software.nccl_version = version
    assert findings(fabric.run(only("all_reduce"))) == []
    assert f"NET/IB : Using {listed} [RO]" in "".join(logs)


def listing(fabric, **by_node):
    """Have NCCL list these devices on each node."""
    pattern = r"(?m)^((\w):.*NET/IB : Using ).*(?= \[RO\])"
    return rewritten(fabric, lambda text: re.sub(pattern, lambda found: found[1] + by_node[found[2]], text))


@pytest.mark.parametrize(
    "listed",
    [
        "[0]={[0] mlx5_0:1/RoCE, [1] mlx5_1:1/RoCE}",
        "[0]mlx5_0+mlx5_1:1/RoCE",
        "[0]mlx5_0:1/IB/SHARP [1]mlx5_1:1/IB/SHARP",
        "[0]mlx5_0_dma:1:0:0/RoCE [1]mlx5_1_dma:1:1:0/RoCE",
        "[0]rail_a:1/RoCE [1]rail_b:1/RoCE",
        "[0]mlx5_0:1/RoCE [1]mlx",
    ],
    ids=["merged", "fused", "plugin", "rail-ids", "unknown-names", "cut-short"],
)
def test_rails_that_counted_traffic_pass_whatever_nccl_calls_them(rig, listed):
    assert findings(listing(rig(inventory=STATIONS), a=listed, b=listed).run(only("all_reduce"))) == []


@pytest.mark.parametrize(
    ("a", "b", "parts"),
    [
        ("[0]mlx5_0_dma:1/RoCE", "[0]mlx5_0_dma+mlx5_1_dma:1/RoCE", {"a:rail1"}),
        ("[0]mlx5_0:1/RoCE [1]mlx5_1:2/RoCE", "[0]mlx5_0:1/RoCE [1]mlx5_1:1/RoCE", {"a:rail1"}),
        ("[0]rail_a:1/RoCE", "[0]rail_a:1/RoCE [1]rail_b:1/RoCE", {"a:rail1", "b:rail1"}),
    ],
    ids=["fused", "another-port", "unknown-names"],
)
def test_names_only_tell_which_end_of_an_idle_rail_is_at_fault(rig, a, b, parts):
    record = listing(rig("one-rail-only@a:rail1", inventory=STATIONS), a=a, b=b).run(only("all_reduce"))
    assert findings(record) == [("fail", "one-rail-only", parts)]


def test_a_channel_in_unknown_words_is_not_taken_for_one_through_host_memory(rig):
    record = rewritten(rig(inventory=STATIONS), lambda text: text.replace("/GDRDMA", "/DMABUF")).run(only("all_reduce"))
    assert [status for status, _, _ in findings(record)] == ["error"]


def test_without_gpudirect_to_prove_the_rdma_counters_need_no_log(rig):
    fabric = rig(inventory="platform: dgx-spark\nnodes: [a, b]\n")
    assert findings(rewritten(fabric, lambda text: re.sub(r".*NCCL INFO.*\n", "", text)).run(only("all_reduce"))) == []


@pytest.mark.parametrize(("free_mib", "size_mib"), [(100_000, 2048), (6000, 1024), (2000, 256), (1000, None)])
def test_buffers_shrink_with_free_memory(rig, free_mib, size_mib):
    def free(text):
        return re.sub(r"(<free>)\d+", rf"\g<1>{free_mib}", text)

    result = results(rewritten(rig(inventory=STATIONS), free, "-q -x").run(only("all_reduce")))["all_reduce"]
    assert (result.status, result.parameters.get("size_bytes")) == (
        ("pass", size_mib << 20) if size_mib else ("error", None)
    )


@pytest.mark.parametrize(("faults", "average", "verdict"), [((), "1.5", "pass"), (("nccl-slow@a",), "99.5", "fail")])
def test_the_average_line_is_not_judged(rig, faults, average, verdict):
    fabric = rewritten(rig(*faults, inventory=STATIONS), lambda t: re.sub(r"(bandwidth +: )\S+", rf"\g<1>{average}", t))
    assert fabric.run(only("all_reduce")).verdict == verdict


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "",
        lambda text: text.partition("# Out of bounds")[0],
        lambda text: text[: len(text) // 2],
        lambda text: re.sub(r".*NCCL INFO.*\n", "", text),
        lambda text: re.sub(r"b:\d+:.*\n", "", text),
        lambda text: re.sub(r".* via NET.*\n", "", text),
        lambda text: re.sub(r"(?m)^ *\d{9,} .*\n", "", text),
        lambda text: re.sub(r"(?m)^( +\d+ .*) 0 (.*) 0$", r"\1 N/A \2 N/A", text),
    ],
    ids=["empty", "no-footer", "half", "no-debug", "one-host", "no-channels", "no-large-size", "unchecked"],
)
def test_a_log_that_proves_too_little_never_passes(rig, edit):
    assert rewritten(rig(inventory=STATIONS), edit).run(only("all_reduce")).verdict == "incomplete"


@pytest.mark.parametrize(
    ("pattern", "replacement", "expected"),
    [
        (r"(Rank  1 .*\[)\w{4}", r"\g<1>00ff", [("error", "wrong-ranks", {"b"})]),
        (r"(Rank  1 .* on +)b", r"\1a", [("error", "wrong-ranks", {"b"})]),
        (r"\[\w{4}:(\w\w):\w\w\]", r"[0x\1]", []),
    ],
    ids=["other-domain", "other-host", "old-form"],
)
def test_ranks_are_known_by_host_and_pci_address(rig, pattern, replacement, expected):
    fabric = rewritten(rig(inventory=STATIONS), lambda text: re.sub(pattern, replacement, text))
    assert findings(fabric.run(only("all_reduce"))) == expected


@pytest.mark.parametrize("faults", [(), ("gdr-missing@b",)])
def test_nodes_that_share_a_hostname_are_told_apart(rig, faults):
    fabric = rig(*faults, inventory=STATIONS)
    for _ in range(1000):
        next(hosts(fabric)["b"].pids)
    for host in hosts(fabric).values():
        host.name = "tower"
    record = fabric.run(only("all_reduce"))
    assert findings(record) == [("fail", "gdr-missing", {"b"})] * len(faults)
    assert not [line for line in nccl_exports(record) if "hostname" in line]


@pytest.mark.parametrize(("version", "index"), [((2, 20, 5), "3"), ((2, 21, 5), None)])
def test_only_an_old_nccl_is_given_a_gid_index(rig, version, index):
    fabric = rig(inventory=generic(nodes="[a, b]"))
    for host in hosts(fabric).values():
        host.software.nccl_version = version
    record = fabric.run(only("all_reduce"))
    assert (record.verdict, record.nccl_env["a"].get("NCCL_IB_GID_INDEX")) == ("pass", index)


def test_the_printed_environment_was_tested(rig):
    settings = "nccl: {env: {NCCL_ALGO: Tree, NCCL_PROTO: Simple}}\ntools: {env: {SITE: 1}, prefix: [box, run]}\n"
    fabric, commands = rig(inventory=STATIONS + settings), []
    run = fabric.transport.run

    def noting(node, requests, **options):
        commands.extend(line for r in requests for line in getattr(r, "env", {}).values() if "all_reduce_perf" in line)
        return run(node, requests, **options)

    fabric.transport.run = noting
    record = fabric.run(only("all_reduce"))
    argv = shlex.split(" ".join(commands))
    tested = {word for word in argv if re.match(r"[A-Z_]+=", word) and not word.startswith("NCCL_DEBUG")}
    assert tested > {f"{name}={value}" for env in record.nccl_env.values() for name, value in env.items()}
    assert {"NCCL_ALGO=Ring", "NCCL_PROTO=Simple", "SITE=1", "NCCL_IB_HCA==mlx5_0:1,mlx5_1:1"} <= tested
    assert argv.count("box") == 2
    assert "export NCCL_PROTO=Simple" in nccl_exports(record)


@pytest.mark.parametrize("tools", ["", "tools: {prefix: [box, run]}\n"], ids=["host", "container"])
def test_the_mpi_builds_of_nvidias_images_are_found(rig, tools):
    fabric = rig("mpi-singletons@a", "mpi-singletons@b", inventory=STATIONS + tools)
    for host in hosts(fabric).values():
        host.software.programs["all_reduce_perf_mpi"] = "/usr/bin/all_reduce_perf_mpi"
    assert findings(fabric.run(only("all_reduce"))) == []


def test_open_mpi_5_gets_its_own_settings():
    options = " ".join(OpenMpi("mpirun", (5, 0)).options("echo", IPv4Network("192.0.2.0/24"), as_root=False))
    assert "--prtemca plm_ssh_agent echo" in options
    assert "plm_rsh" not in options


def test_open_mpi_5_refuses_nodes_that_share_a_hostname(rig):
    fabric = rewritten(rig(inventory=generic()), lambda text: text.replace("4.1.6", "5.0.8"), "--version")
    hosts(fabric)["c"].name = "b"
    assert ("error", "tool-failed", {"b", "c"}) in findings(fabric.run(only("all_reduce")))


def test_another_series_of_open_mpi_is_named(rig):
    fabric = rewritten(rig(inventory=generic()), lambda text: text.replace("4.1.6", "5.0.8"), "--version", on="c")
    assert findings(fabric.run(only("all_reduce"))) == [("fail", "version-skew", {"c"})]
