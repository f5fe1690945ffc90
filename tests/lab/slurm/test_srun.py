"""The real srun, in an allocation from the real salloc. With no subnet, MPI has only the login's network."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from orchestrator.checks.catalog import CATALOG
from orchestrator.engine.allocation import Allocation
from orchestrator.engine.plan import make_plan
from orchestrator.probes import mpi
from orchestrator.probes.answers import Obstacle
from orchestrator.probes.nodes import Nodes
from orchestrator.spec.load import load_fabric
from orchestrator.spec.playbook import Playbook, Step
from orchestrator.transport.choose import over_ssh
from tests.lab.mpi.support import AWKWARD, HOLD, holding, ranks, reports
from tests.lab.namespaces import wait_until
from tests.lab.slurm.cluster import strays


@asynccontextmanager
async def allocated(directory, slurm="login: head"):
    (directory / "fabric.yaml").write_text(f"nodes: n[1-4]\ngpus: 2\nssh: {{config: ssh_config}}\nslurm: {{{slurm}}}\n")
    fabric = load_fabric(directory / "fabric.yaml", CATALOG)
    plan = make_plan(fabric, Playbook(name="none", steps=(Step(number=1, title="Access", check="access"),)))
    allocation = Allocation(plan, fabric.slurm, over_ssh(fabric))
    reach = Nodes(fabric, allocation.guard, print)
    try:
        await allocation.take(reach.session())
        assert allocation.news("") == []
        yield reach.session()
    finally:
        await reach.close()


def run(directory, *jobs, deadline_s=60, **settings):
    async def work():
        async with allocated(directory, **settings) as session:
            return await asyncio.gather(*(mpi.launch(session, members, deadline_s) for members in jobs))

    return asyncio.run(work())


def problem(*args, **settings):
    with pytest.raises(Obstacle) as caught:
        run(*args, **settings)
    return caught.value.problem


@pytest.mark.parametrize("counts", [{1: 2, 2: 2, 3: 2, 4: 2}, {3: 1, 1: 1}, {2: 2, 4: 1}])
def test_ranks_follow_the_members_and_have_their_own_environment(cluster, tmp_path, counts):
    members = [ranks(n, count, {"STAND_IN_VALUE": f"{n}|{AWKWARD}"}, AWKWARD, "") for n, count in counts.items()]
    (answer,), total = run(tmp_path, members), sum(counts.values())
    whole = [str(total), str(sum(range(total)))]
    assert reports(answer) == [
        [*whole, f"n{n}", f"{n}|{AWKWARD}", AWKWARD, ""] for n in counts for _ in range(counts[n])
    ]
    assert answer.output.stderr.count("stand-in log of rank") == total


def test_a_step_is_given_the_gpus(cluster, tmp_path):
    members = [mpi.Ranks(node, 2, ("printenv", "CUDA_VISIBLE_DEVICES"), {}) for node in ("n2", "n3")]
    assert run(tmp_path, members)[0].output.stdout.split() == ["0,1"] * 4


def test_jobs_on_disjoint_nodes_run_at_once_and_end_at_their_deadline(cluster, tmp_path):
    answers = run(tmp_path, *([ranks(n, 1, HOLD) for n in pair] for pair in ((1, 2), (3, 4))), deadline_s=10)
    assert [(answer.output.ending, answer.output.stdout.count("stand-in")) for answer in answers] == [
        ("deadline", 2)
    ] * 2
    assert not strays(cluster.nodes)


@pytest.mark.parametrize("plugin", ["pmi2", "absent"])
def test_a_plugin_that_does_not_suit_is_named(cluster, tmp_path, plugin):
    found = problem(tmp_path, [ranks(1), ranks(2)], slurm=f"mpi: {plugin}")
    assert (found.cause, f"--mpi={plugin}" in found.summary) == ("launch-refused", True)


def test_a_plugin_is_named_though_open_mpi_was_killed_before_it_explained(cluster, tmp_path):
    said = "[n1:03535] OPAL ERROR: Unreachable in file ext3x_client.c at line 112"
    cluster.nodes[0].write("/opt/railcheck/bin/terse", f"#!/bin/sh\necho '{said}' >&2; exit 1\n", mode="755")
    assert problem(tmp_path, [mpi.Ranks("n1", 1, ("terse",), {})]).cause == "launch-refused"


def test_a_program_that_cannot_start_is_named_with_its_node(cluster, tmp_path):
    # The others wait for it until they are killed, as the ranks of a real job do.
    for node in cluster.nodes[:3]:
        script = "exit 127" if node.name == "n2" else '[ "$1" = --help ] || exec sleep 30'
        node.write("/opt/railcheck/bin/linked", f"#!/bin/sh\n{script}\n", mode="755")
    found = problem(tmp_path, [mpi.Ranks(f"n{n}", 1, ("linked",), {}) for n in (1, 2, 3)])
    assert (found.cause, found.parts) == ("tool-missing", ("n2",))


@pytest.mark.parametrize("lost", [0, 1])
def test_a_node_lost_in_mid_job_is_named_and_the_others_are_freed(cluster, tmp_path, lost):
    gone, others = cluster.nodes[lost], [node for n, node in enumerate(cluster.nodes[:3]) if n != lost]

    async def lose():
        async with allocated(tmp_path) as session:
            job = asyncio.create_task(mpi.launch(session, [ranks(n, 1, HOLD) for n in (1, 2, 3)], 100))
            assert await asyncio.to_thread(wait_until, lambda: holding(cluster.nodes[:3]), 30)
            await asyncio.to_thread(gone.black_hole)
            with pytest.raises(Obstacle) as caught:
                await asyncio.wait_for(job, 60)
            assert not await asyncio.to_thread(strays, others)
            return caught.value.problem

    try:
        found = asyncio.run(lose())
    finally:
        gone.reconnect()
    assert (found.cause, found.parts) == ("node-unreachable", (gone.name,))
