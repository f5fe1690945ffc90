"""Which rounds diagnosis asks for, and what it concludes, where a table stands for the hardware."""

from collections import Counter
from dataclasses import dataclass, replace

import pytest

from orchestrator.checks.perftest.benchmarks import Incast, Load, WriteBandwidth, judge_incast
from orchestrator.diagnosis import limits, rounds, schedule
from orchestrator.diagnosis.collectives import Collectives, Job, across_domain, inside_nodes, judge_job
from orchestrator.diagnosis.load import RECEIVED
from orchestrator.diagnosis.rounds import Group, cut_short, of_subject
from orchestrator.diagnosis.tomography import narrowed
from orchestrator.record.results import Limit, Problem, Result, within
from orchestrator.spec.playbook import Step
from tests.checks.designs import PAIR, cluster, said
from tests.diagnosis.tables import drive

LEAVES, ONE_LEAF = cluster(16, 4, uplinks=4, rails=1), cluster(6, 6, uplinks=0, rails=1)
FLOOR = Limit(min=360, basis="90% of 400 Gb/s", reference=400)


@dataclass(frozen=True, kw_only=True)
class Holding(rounds.Known):
    held: tuple = ()
    faulty: tuple = ()

    def at_fault(self):
        return self.faulty

    def blocker(self, subject):
        return "an earlier step failed" if subject.name in self.held else None


def known_of(fabric, check, held=(), rotation=0):
    return Holding(fabric=fabric, step=Step(number=1, title="Step", check=check), held=held, rotation=rotation)


def flow(fabric, path, gbps):
    figure = Result(metric="bandwidth", status="pass", value=gbps, unit="Gb/s", parameters={"queue_pairs": 4})
    return of_subject(path, limits.judge_path(fabric, path, figure, FLOOR, "Bandwidth"))


def crossed(fabric, path):
    leaves = fabric.topology.route(path.source, path.target).leaves
    above = [leaf.uplinks_name for leaf in leaves if len(leaves) > 1]
    return {*within(path.source.name), *within(path.target.name), *(leaf.name for leaf in leaves), *above}


def rates(fabric, slow):
    """`slow` has a rate for each faulty part. A list gives it one for each round that uses it, and then it is sound."""
    uses = Counter()

    def measure(wanted):
        now = {part: own if isinstance(own, int) else [*own, *[390] * 99][uses[part]] for part, own in slow.items()}
        used = {path: crossed(fabric, path) & now.keys() for path in wanted.subjects}
        uses.update(set().union(*used.values()))
        return [flow(fabric, path, min(map(now.get, parts), default=390)) for path, parts in used.items()]

    return measure


def concluded(fabric, outcome):
    return {said(result) for result in narrowed(fabric, list(outcome.results.values()))} - {"pass"}


def retests(outcome):
    return sum(not wanted.record for wanted in outcome.rounds)


@pytest.mark.parametrize(
    ("fabric", "slow", "expected"),
    [
        (LEAVES, {"n5:rail0": 200}, {"fail below-limit n50"}),
        (LEAVES, {"n5:rail0": 365}, {"fail below-limit n50"}),
        (LEAVES, {"n5:rail0": 385}, set()),
        (LEAVES, {"leaf2": 200}, {"fail bad-leaf-spine leaf2"}),
        (LEAVES, {"leaf2:uplinks": 200}, {"fail bad-leaf-spine leaf2:uplinks"}),
        (LEAVES, {"leaf0": 200, "n9:rail0": 100}, {"fail bad-leaf-spine leaf0", "fail below-limit n90"}),
        (ONE_LEAF, {"n1:rail0": 200}, {"fail below-limit n10"}),
        (PAIR, {"a:rail1": 200}, {"fail below-limit a1 b1", "fail below-limit b1 a1"}),
    ],
)
def test_a_slow_part_is_named(fabric, slow, expected):
    outcome = drive(WriteBandwidth().procedure(known_of(fabric, "write-bw")), rates(fabric, slow))
    assert concluded(fabric, outcome) == expected


@pytest.mark.parametrize("fabric", [LEAVES, ONE_LEAF, PAIR], ids=["leaves", "one leaf", "pair"])
def test_sound_paths_need_no_retest_and_one_low_sample_only_warns(fabric):
    sound = drive(WriteBandwidth().procedure(known_of(fabric, "write-bw")), rates(fabric, {}))
    assert (concluded(fabric, sound), retests(sound)) == (set(), 0)
    once = drive(WriteBandwidth().procedure(known_of(fabric, "write-bw")), rates(fabric, {fabric.ports[1].name: [200]}))
    assert {tuple(words.split()[:2]) for words in concluded(fabric, once)} == {("warn", "marginal")}


def test_a_blocked_port_is_in_no_round():
    known = known_of(LEAVES, "write-bw", held=("n3:rail0",))
    outcome = drive(WriteBandwidth().procedure(known), rates(LEAVES, {"n2:rail0": 200}))
    assert not any("n3" in crossed(LEAVES, path) for wanted in outcome.rounds for path in wanted.subjects)
    assert concluded(LEAVES, outcome) == {"blocked", "fail below-limit n20"}


@pytest.mark.parametrize(
    ("usual", "with_more_queue_pairs", "expected"),
    [
        ({}, {}, set()),
        ({"leaf1:uplinks": 200}, {"leaf1:uplinks": 200}, {"fail oversubscription leaf1:uplinks"}),
        ({"leaf1:uplinks": 200}, {}, {"fail ecmp-collision leaf1:uplinks"}),
        ({"leaf1:uplinks": 200}, {"leaf1:uplinks": [200]}, {"fail slow-uplink leaf1:uplinks"}),
        ({"n6:rail0": 200}, {}, {"fail below-limit n60"}),
    ],
)
def test_a_load_tells_hashing_from_lost_capacity(usual, with_more_queue_pairs, expected):
    narrow, wide = rates(LEAVES, usual), rates(LEAVES, with_more_queue_pairs)
    outcome = drive(Load().procedure(known_of(LEAVES, "load")), lambda r: (wide if r.settings else narrow)(r))
    assert concluded(LEAVES, outcome) == expected


@pytest.mark.parametrize(("usual_gbps", "fails"), [(392, False), (372, True)])
def test_flows_across_the_spines_are_compared_with_those_inside_only_where_clearly_slower(usual_gbps, fails):
    def measure(wanted):
        def gbps(path):
            if not schedule.ways(LEAVES, path):
                return 399
            return usual_gbps - 14 * ("leaf1:uplinks" in crossed(LEAVES, path) and path.source.node < "n6")

        return [flow(LEAVES, path, gbps(path)) for path in wanted.subjects]

    known = replace(known_of(LEAVES, "load"), faulty=("leaf3:uplinks",))
    assert bool(concluded(LEAVES, drive(Load().procedure(known), measure))) == fails


@pytest.mark.parametrize(
    ("together", "alone", "expected"),
    [
        (390, {}, set()),
        (150, {}, {"fail pfc-ecn-mismatch n20"}),
        (150, {"n2:rail0": 150}, {"fail below-limit n20"}),
    ],
)
def test_flow_control_is_blamed_only_where_each_sender_passes_alone(together, alone, expected):
    singly = rates(ONE_LEAF, alone)

    def measure(wanted):
        if wanted.metric != RECEIVED:
            return singly(wanted)
        results = []
        for paths in schedule.bundles(wanted.subjects, lambda path: path.target):
            gbps = (together if paths[0].target.node == "n2" else 390) / len(paths)
            results += judge_incast(ONE_LEAF, paths[0].target, [flow(ONE_LEAF, path, gbps) for path in paths], FLOOR)
        return results

    assert concluded(ONE_LEAF, drive(Incast().procedure(known_of(ONE_LEAF, "incast")), measure)) == expected


@pytest.mark.parametrize("slow", [set(), {"n5"}, {"n0", "n13"}])
def test_a_slow_node_is_bisected_and_left_out_of_the_larger_job(slow):
    def busbw(job, collective):
        value, floor = 20 if slow & set(job.names) else 48, Limit(min=40, basis="40 GB/s", reference=50)
        figure = Result(metric=collective, status="pass", value=value, unit="GB/s", limit=floor)
        return of_subject(job.group, judge_job(job, figure))

    def measure(wanted):
        return [busbw(job, wanted.metric) for job in wanted.subjects if wanted.metric == "all_reduce"]

    units = [Job(f"unit{n}", LEAVES.nodes[8 * n : 8 * n + 8], "rails") for n in range(2)]
    procedure = Collectives(known_of(LEAVES, "nccl"), 5, ["all_reduce"]).run(
        [units, [Job("all", LEAVES.nodes, "rails")]]
    )
    results = list(drive(procedure, measure).results.values())
    assert {result.problem.parts[0] for result in results if result.status == "fail"} == slow
    assert results[-1].status == "pass"
    assert {node.name for node in LEAVES.nodes} - set(results[-1].parts) == slow


def copies(nodes, metric, slow_gbytes_s):
    floor = Limit(min=600, basis="600 GB/s")
    for gpu in (f"{node}:gpu{number}" for node in nodes for number in range(4)):
        figure = Result(metric=metric, status="pass", value=slow_gbytes_s.get(gpu, 800), unit="GB/s")
        yield of_subject(Group(gpu, (gpu,)), limits.judge(figure, floor, [gpu], "A copy runs at", "Look."))


@pytest.mark.parametrize(("gbytes_s", "fails"), [(790, False), (720, True), (400, True)])
def test_a_gpu_fails_by_its_floor_or_by_its_peers(gbytes_s, fails):
    procedure = inside_nodes("abc", 5, {"copy": "Look."}, ["copy"])
    outcome = drive(procedure, lambda wanted: list(copies(wanted.subjects, "copy", {"b:gpu2": gbytes_s})))
    assert [r.subject for r in outcome.results.values() if r.status != "pass"] == ["b:gpu2"] * fails


def test_a_node_that_stops_its_domain_s_job_is_left_out():
    def measure(wanted):
        (job,) = wanted.subjects
        if "c" not in job.parts:
            return list(copies(job.parts, wanted.metric, {}))
        hang = Problem(status="error", cause="tool-hangs", parts=job.parts, summary="", next="", undecided=True)
        return [of_subject(job, Result.of(wanted.metric, hang))]

    results = drive(across_domain(Group("domain0", tuple("abcdef")), 5, "Look."), measure).results.values()
    assert {said(result) for result in results} == {"pass", "error tool-hangs c"}
    assert sum(result.status == "pass" for result in results) == 5 * 4


@pytest.mark.parametrize(
    ("gbps", "attempts", "status"), [(390, (), "pass"), (200, (), "error"), (200, (210, 200), "fail")]
)
def test_a_stopped_step_blames_only_what_was_measured_again(gbps, attempts, status):
    path = schedule.ring(ONE_LEAF.ports, 0)[0]
    assert cut_short(flow(ONE_LEAF, path, gbps).model_copy(update={"attempts": attempts})).status == status
