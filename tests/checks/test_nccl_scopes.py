"""NCCL by node, NVLink domain, unit and cluster."""

import pytest

from orchestrator.checks.nccl import limits as nccl_limits
from orchestrator.checks.nccl.check import Nccl
from orchestrator.diagnosis import collectives
from orchestrator.transport.requests import Command

SMALL_HGX = "platform: hgx-h100\ngpus: {count: 2}\nrails: [mlx5_0, mlx5_1]\n"
EIGHT = f"{SMALL_HGX}nodes: n[1-8]\n"
TWO_RACKS = "platform: gb200-nvl72\nnodes: n[1-4]\ngpus: {nvlink_nodes: 2}\nnodes_per_unit: 2\nnodes_per_rack: 2\n"
TWO_TO_ONE = f"{EIGHT}switches: {{nodes_per_leaf: 4, uplinks: 2, spines: 2, oversubscription: '2:1'}}\n"


def step(settings="", collectives="all_reduce"):
    return [f"title: NCCL, check: nccl, with: {{collectives: [{collectives}], {settings}}}"]


def found(record):
    return {(finding.cause, " ".join(finding.parts)) for finding in record.findings}


def by_subject(record, metric="all_reduce"):
    return {result.subject: result for _, result in record.results() if result.metric == metric}


@pytest.mark.parametrize(
    ("inventory", "expected"),
    [
        ("platform: dgx-station-gb300\nnodes: n[1-2]", ["all:2"]),
        ("platform: dgx-spark\nnodes: n[1-5]", ["pair0:2 pair1:3", "all:5"]),
        ("platform: hgx-h100\nnodes: n[1-1]", ["n1:1"]),
        ("platform: hgx-h100\nnodes: n[1-2]", ["n1:1 n2:1", "all:2"]),
        ("platform: dgx-spark\nnodes: n[1-9]", ["pair0:2 pair1:2 pair2:2 pair3:3", "unit0:4 unit1:5", "all:9"]),
        (TWO_RACKS, ["n1:1 n2:1 n3:1 n4:1", "domain0:2 domain1:2", "unit0:2 unit1:2", "all:4"]),
    ],
)
def test_no_scope_repeats_another(rig, inventory, expected):
    scopes = collectives.by_name(rig(inventory=inventory).fabric, Nccl().scopes)
    assert [" ".join(f"{job.name}:{len(job.nodes)}" for job in scope) for scope in scopes] == expected


def test_groups_run_side_by_side_and_each_node_logs_once(rig):
    fabric, logging = rig(inventory=EIGHT), []
    run = fabric.transport.run

    def noting(node, requests, **options):
        logging.extend(node for r in requests if isinstance(r, Command) and "NCCL_DEBUG=INFO" in str(r))
        return run(node, requests, **options)

    fabric.transport.run = noting
    record = fabric.run(step(collectives="all_reduce, alltoall"))
    assert (record.verdict, len(by_subject(record))) == ("pass", 8 + 2 + 1)
    assert fabric.transport._world.clock.now_s == pytest.approx(6 * 30, abs=3)
    assert sorted(logging) == [f"n{n}" for n in range(1, 9)]
    assert "18 NVLinks" in by_subject(record)["n1"].limit.basis


def racks(nodes, per_unit):
    return (
        f"platform: gb300-nvl72\nnodes: {nodes}\nrails: 1\ngpus: {{nvlink_nodes: 3, count: 2}}\n"
        f"nodes_per_unit: {per_unit}\nswitches: {{nodes_per_leaf: 6, uplinks: 0}}\n"
    )


SHORT_RACK = "[n1, n2, n3, n4, {name: n5, absent: true}, n6]"


@pytest.mark.parametrize("inventory", [racks("n[1-6]", 2), racks(SHORT_RACK, 6)], ids=["units", "retests"])
def test_an_exchange_between_racks_is_no_peer_of_one_inside_a_rack(rig, inventory):
    record = rig("bad-leaf-spine@leaf0=86%", inventory=inventory).run(step("scopes: [unit]", "alltoall"))
    assert (record.verdict, found(record)) == ("incomplete", {("limit-unsettled", "")})


@pytest.mark.parametrize("node", ["n2", "n4"])
def test_a_slow_tray_is_the_only_one_named_in_an_exchange_between_racks(rig, node):
    record = rig(f"nccl-slow@{node}=70%", inventory=racks(SHORT_RACK, 6)).run(step("scopes: [all]", "alltoall"))
    assert found(record) == {("below-limit", node)}


def test_three_faults_are_named_and_the_other_nodes_still_run_together(rig):
    faults = "nccl-slow@n2=12%", "mpirun-wrong-interface@n5", "mpi-singletons@n6"
    record = rig(*faults, inventory=EIGHT).run(step())
    assert found(record) == {("below-limit", "n2"), ("mpirun-wrong-interface", "n5"), ("mpi-singletons", "n6")}
    whole = by_subject(record)["all"]
    assert (whole.status, whole.parameters["nodes"]) == ("pass", 5)


def test_a_unit_that_clears_its_floor_fails_against_its_peers(rig):
    fault = "slow-path@n7:rail1=12%"
    record = rig(fault, inventory=EIGHT).run(step("scopes: [unit]"))
    assert found(record) == {("below-limit", "n7")}
    assert "other groups" in by_subject(record)["unit1"].limit.basis
    assert rig(fault, inventory=EIGHT).run(step("scopes: [unit], peer_loss_percent: 20")).verdict == "pass"


def test_all_to_all_is_not_compared_between_units_of_different_sizes(rig):
    record = rig(inventory="platform: rtx-pro-8\nnodes: n[1-6]\n").run(step("scopes: [unit]", "alltoall"))
    larger, smaller = (result.value for result in by_subject(record, "alltoall").values())
    assert (record.verdict, larger < 0.88 * smaller) == ("pass", True)


def test_units_of_different_versions_are_not_mixed(rig):
    faults = [f"version-skew@n{n}" for n in (1, 2)]
    record = rig(*faults, inventory="platform: dgx-spark\nnodes: n[1-6]\n").run(step())
    assert found(record) == {("version-skew", "n1 n2")}
    assert by_subject(record)["all"].status == "pass"


def test_a_waived_node_stays_in(rig):
    waiver = "waivers: [{part: n2, check: nccl, reason: known, expires: 2099-01-01}]\n"
    record = rig("nccl-slow@n2=12%", inventory=f"{SMALL_HGX}nodes: n[1-4]\n{waiver}").run(step())
    assert (record.verdict, by_subject(record)["all"].parameters["nodes"]) == ("pass", 4)


def test_all_to_all_is_held_to_the_declared_oversubscription(rig):
    settings = step("scopes: [unit, all]", "alltoall")
    record = rig(inventory=TWO_TO_ONE).run(settings)
    results = by_subject(record, "alltoall")
    assert record.verdict == "pass"
    assert ["2:1" in results[name].limit.basis for name in ("unit0", "all")] == [False, True]
    fabric = rig(inventory=TWO_TO_ONE)
    for uplink in next(iter(fabric.transport._world.switches.values())).uplinks:
        uplink.share = 0.5
    [finding] = fabric.run(settings).findings
    assert (len(finding.parts), "no one node is at fault" in finding.summary) == (8, True)


def test_a_domain_runs_over_nvlink_and_then_over_its_nics(rig):
    fabric = rig(inventory=TWO_RACKS)
    port = fabric.transport._world.hosts["n1"].ports[0]
    over_nvlink = by_subject(fabric.run(step("scopes: [domain]")))["domain0"]
    assert port.counts["tx_rdma_bytes"] == 0
    record = fabric.run(step("scopes: [unit]"))
    assert port.counts["tx_rdma_bytes"] > 2**30
    assert over_nvlink.value > 800 > 200 > by_subject(record)["unit0"].value
    assert "NCCL_MNNVL_ENABLE" not in record.nccl_env["n1"]


@pytest.mark.parametrize("how", ["fabric", "clique", "channel"])
def test_nccl_alone_finds_a_node_outside_its_domain(rig, how):
    fabric = rig(f"nvlink-domain-broken@n3={how}", inventory="platform: gb200-nvl72\nnodes: n[1-4]\n")
    assert found(fabric.run(step("scopes: [domain]"))) == {("nvlink-domain-broken", "n3")}


def test_a_step_can_be_shaped_like_a_workload(rig):
    results = by_subject(rig(inventory=EIGHT).run(step("message_mib: 48, group_nodes: 3")))
    assert {name: (r.status, r.parameters["nodes"]) for name, r in results.items()} == {
        "group0": ("pass", 3),
        "group1": ("pass", 3),
        "group2": ("pass", 2),
    }
    assert {size for result in results.values() for size, _ in result.curve} == {48 << 20}


def test_a_partition_of_its_own_is_given_to_nccl(rig):
    inventory = f"{SMALL_HGX}nodes: n[1-3]\nlink_layer: infiniband\ninfiniband: {{pkey: 0x10}}\n"
    record = rig(inventory=inventory).run(step("scopes: [all]"))
    assert (record.verdict, record.nccl_env["n1"]["NCCL_IB_PKEY"]) == ("pass", "1")


@pytest.mark.parametrize(
    ("platform", "nodes", "over_nvlink", "size_gib", "published"),
    [
        ("hgx-h100", 1, True, 8, 365.6),
        ("hgx-h100", 4, False, 8, 365.84),
        ("hgx-b200", 1, True, 8, 682.2),
        ("hgx-b300", 16, False, 8, 760),
        ("gb200-nvl72", 18, True, 4, 835),
        ("gb200-nvl72", 18, True, 0.5, 586),
        ("dgx-spark", 2, False, 0.25, 18.94),
    ],
)
def test_published_figures_pass_and_half_of_them_fail(rig, platform, nodes, over_nvlink, size_gib, published):
    fabric = rig(inventory=f"platform: {platform}\nnodes: [a, b]\n").fabric
    count = fabric.gpus.count
    ceiling = nccl_limits.of_nvlink(fabric) if over_nvlink else nccl_limits.of_rails(fabric, "all_reduce", nodes, count)
    floor = nccl_limits.limit(fabric, "all_reduce", ceiling, nodes, nodes * count, [int(size_gib * 2**30)])
    assert published / 2 < floor.min < published


@pytest.mark.parametrize(
    ("inventory", "faults", "passing"),
    [
        (
            EIGHT,
            ["link-down@switch0", "nccl-socket-fallback@n6"],
            ["n1 to n4 on rails 1", "n5 to n8 on rails 1 (rest)"],
        ),
        (
            EIGHT,
            ["link-down@switch1", "mpirun-wrong-interface@n2"],
            ["n5 to n8 on rails 0", "n1 to n4 on rails 0 (rest)"],
        ),
        (TWO_TO_ONE, ["link-down@n7:rail0"], ["n7 to n5 on rails 1"]),
    ],
)
def test_nodes_that_lost_a_rail_run_on_the_others(rig, inventory, faults, passing):
    steps = ["check: link", "check: nccl, needs: [1], with: {collectives: [all_reduce]}"]
    record = rig(*faults, inventory=inventory).run(steps)
    assert found(record) == {tuple(fault.split("@")) for fault in faults}
    assert [r.subject for r in record.step(2).results if r.status == "pass" and r.value is None] == passing
    assert record.step(2).status != "pass"
