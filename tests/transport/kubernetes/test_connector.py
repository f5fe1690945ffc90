"""Against a stand-in for kubectl. Its errors and statuses are worded as Kubernetes 1.34 words them."""

import asyncio
import json
import os
import sys
from pathlib import Path

import pytest

from orchestrator.checks.catalog import CATALOG
from orchestrator.spec.load import load_fabric
from orchestrator.transport import choose, via_kubectl
from orchestrator.transport.base import NodeUnavailable
from orchestrator.transport.requests import Command
from tests.rig import stored_text
from tests.transport.support import lengthen_intervals

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the pods' shells are on this machine")

REFUSED = 'Error from server (Forbidden): error when creating "STDIN": pods "railcheck-0a-1" is forbidden: '
NO_SERVER = "The connection to the server 192.0.2.1:6443 was refused - did you specify the right host or port?"
OTHERS = "1 node(s) didn't satisfy plugin(s) [NodeAffinity]"
NOT_HELPFUL = "Preemption is not helpful for scheduling"
TRUE = [Command(("true",))]


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    (directory := tmp_path / "cluster").mkdir()
    program = directory / "kubectl"
    program.write_text(f"#!{sys.executable} -IS\n{Path(__file__).with_name('kubectl.py').read_text()}")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{directory}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    lengthen_intervals(monkeypatch)
    for name in ("POLL_S", "PATIENCE_S"):
        monkeypatch.setattr(via_kubectl, name, 0)
    Path("access.yaml").write_text("steps: [{number: 1, check: access}]")
    write()
    return directory


def write(settings="", nodes="nodes: [gpu1, gpu2]\n", image="tools:1"):
    kubernetes = f"kubernetes: {{namespace: tests, image: {json.dumps(image)}, {settings}}}\n"
    Path("fabric.yaml").write_text(f"rails: []\ngpus: 8\n{nodes}{kubernetes}")


def stored(cluster, kind):
    return [json.loads(path.read_text()) for path in sorted(cluster.glob(f"*.{kind}"))]


def connected(work):
    async def main():
        transport = choose.connect(load_fabric(Path("fabric.yaml"), CATALOG), accept_new_host_keys=False, prompter=None)
        try:
            return await work(transport)
        finally:
            await transport.close()

    return asyncio.run(main())


@pytest.fixture
def run(railcheck, cluster):
    def run(*args):
        answer = railcheck("run", "./access.yaml", "--json", *args).json
        assert stored(cluster, "pod") + stored(cluster, "job") == []
        return answer

    return run


def test_only_a_node_that_is_asked_gets_a_pod_and_the_users_text_stays_text(cluster):
    image, awkward = '--a "b": $(c)\\', "a b 'c' $(d) `e`"
    write("selector: 'pool=b300,rack notin (r1, r2),!retired', context: '--help me'", image=image)

    async def work(transport):
        (output,) = await transport.run("gpu2", [Command(("sh", "-c", 'echo "$0"; exit 42', awkward))])
        return output, stored(cluster, "pod"), stored(cluster, "job")

    output, (pod,), (job,) = connected(work)
    assert (output.stdout, output.exit_status) == (f"{awkward}\n", 42)
    (container,) = pod["spec"]["containers"]
    assert (container["image"], container["resources"]) == (image, {"limits": {"nvidia.com/gpu": 8}})
    (term,) = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][
        "nodeSelectorTerms"
    ]
    assert term["matchFields"][0]["values"] == ["gpu2"]
    assert term["matchExpressions"] == [
        {"key": "pool", "operator": "In", "values": ["b300"]},
        {"key": "rack", "operator": "NotIn", "values": ["r1", "r2"]},
        {"key": "retired", "operator": "DoesNotExist"},
    ]
    assert pod["metadata"]["ownerReferences"][0]["name"] == job["metadata"]["name"]
    calls = [json.loads(line) for line in (cluster / "calls").read_text().splitlines()]
    assert {tuple(call[:2]) for call in calls} == {("--namespace=tests", "--context=--help me")}
    assert stored(cluster, "pod") + stored(cluster, "job") == []


def test_the_users_pod_is_laid_over_ours(cluster):
    Path("pod.yaml").write_text("""
        metadata: {name: mine, annotations: {k8s.v1.cni.cncf.io/networks: rail0}}
        spec:
          hostNetwork: false
          nodeName: gpu9
          containers:
            - name: main
              image: trainer:2
              command: [train]
              volumeMounts: [{name: data, mountPath: /data}, {name: dshm, mountPath: /dev/shm}]
              resources: {limits: {nvidia.com/gpu: null, example.com/gpu: 8}}
          tolerations: [{key: maintenance, operator: Exists}]
        status: {}""")
    write("pod: pod.yaml")

    async def work(transport):
        await transport.run("gpu1", TRUE)
        return stored(cluster, "pod")

    (pod,) = connected(work)
    spec, (container,) = pod["spec"], pod["spec"]["containers"]
    assert pod["metadata"]["annotations"] == {"k8s.v1.cni.cncf.io/networks": "rail0"}
    assert (spec["hostNetwork"], "nodeName" in spec, container["command"][0]) == (False, False, "/bin/sh")
    assert container["resources"] == {"limits": {"example.com/gpu": 8}}
    assert [mount["name"] for mount in container["volumeMounts"]] == ["data", "dshm"]
    assert (container["image"], [each["key"] for each in spec["tolerations"]]) == (
        "tools:1",
        ["maintenance", "nvidia.com/gpu"],
    )


def test_the_wait_for_pods_is_announced(railcheck, cluster):
    (cluster / "refuse-create").write_text(NO_SERVER)
    init = ("init", "gpu1", "--namespace=tests", "--image=tools:1", "-o", "new.yaml")
    for command in (("run", "./access.yaml"), init):
        assert "`kubectl get pods -n tests`" in railcheck(*command).stderr.splitlines()[0]
    assert "kubectl" not in railcheck("run", "./access.yaml", "--sim").stderr


def test_the_deadline_is_put_off_for_as_long_as_railcheck_lives(cluster, monkeypatch):
    monkeypatch.setattr(via_kubectl, "RENEW_S", 0.2)

    async def work(transport):
        await transport.run("gpu1", TRUE)
        first = stored(cluster, "job")[0]["spec"]
        for _ in range(600):
            if stored(cluster, "job")[0]["spec"]["activeDeadlineSeconds"] > first["activeDeadlineSeconds"]:
                return first
            await asyncio.sleep(0.1)
        pytest.fail("the deadline stayed")

    first = connected(work)
    assert (first["activeDeadlineSeconds"] < 180, first["ttlSecondsAfterFinished"], first["parallelism"]) == (
        True,
        0,
        0,
    )


@pytest.mark.parametrize(
    ("where", "error", "said"),
    [
        ("gpu1", REFUSED + 'violates PodSecurity "baseline:latest": host namespaces', "enforce=privileged"),
        ("gpu2", REFUSED + "exceeded quota: small, requested: pods=1, used: pods=1, limited: pods=1", "--nodes"),
        ("patch", 'Error from server (Forbidden): User "u" cannot patch resource "jobs"', "Role"),
        ("exec", 'error: pods "railcheck-0a-1" is forbidden: User "u" cannot create resource "pods/exec"', "Role"),
        ("create", NO_SERVER, "kubectl did not reach Kubernetes: The connection"),
    ],
)
def test_a_refusal_is_one_finding(run, cluster, where, error, said):
    (cluster / f"refuse-{where}").write_text(error)
    record = run()
    ((cause, parts, text),) = [(f["cause"], f["parts"], f["summary"] + f["next"]) for f in record["findings"]]
    assert (record["verdict"], cause, parts, record["drain"]) == (
        "incomplete",
        "allocation-refused",
        ["gpu1", "gpu2"],
        [],
    )
    assert said in text and "more result" not in text


def test_a_secret_of_the_pod_stays_out_of_the_run(run, cluster):
    Path("pod.yaml").write_text("spec: {containers: [{env: [{name: TOKEN, value: hunter2-x9}]}]}")
    write("pod: pod.yaml")
    (cluster / "refuse-gpu1").write_text('Error from server: admission webhook denied the request: TOKEN="hunter2-x9"')
    assert 'TOKEN="***"' in run()["findings"][0]["summary"]
    assert "hunter2" not in stored_text()


def unschedulable(reasons, preemption):
    message = f"0/2 nodes are available: {reasons}. no new claims to deallocate, preemption: {preemption}."
    return {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable", "message": message}]}


def waiting(**state):
    return {"containerStatuses": [{"name": "railcheck", "state": {"waiting": state}}]}


NO_GPU, NO_HELP = f"1 Insufficient nvidia.com/gpu, {OTHERS}", f"0/2 nodes are available: 2 {NOT_HELPFUL}"
NO_VICTIM = f"0/2 nodes are available: 1 No preemption victims found for incoming pod, 1 {NOT_HELPFUL}"


@pytest.mark.parametrize(
    ("status", "cause", "said"),
    [
        (unschedulable(NO_GPU, NO_VICTIM), "node-busy", "other pods hold its nvidia.com/gpu."),
        (unschedulable(NO_GPU, NO_HELP), "node-out-of-service", "offers less nvidia.com/gpu than"),
        (unschedulable(f"{OTHERS}, 1 node(s) had untolerated taint(s)", NO_HELP), "node-out-of-service", "taint"),
        (unschedulable(OTHERS, NO_HELP), "node-out-of-service", "has no node gpu2"),
        (waiting(reason="ErrImagePull", message="not found"), "pod-not-started", "tools:1 cannot be pulled: not found"),
        (waiting(reason="ContainerCreating"), "pod-not-started", "did not start within 1 s"),
    ],
)
def test_a_node_that_starts_no_pod_is_not_failed_and_holds_up_no_other(run, cluster, status, cause, said):
    write("start_timeout: 1 s")
    (cluster / "status-gpu2").write_text(json.dumps(status))
    record = run()
    (finding,) = record["findings"]
    assert (record["verdict"], finding["cause"], finding["parts"], record["drain"]) == (
        "incomplete",
        cause,
        ["gpu2"],
        [],
    )
    assert said in finding["summary"]
    assert record["steps"][0]["results"][0]["status"] == "pass"


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        (
            "status-gpu1",
            '{"phase": "Failed", "reason": "Evicted", "message": "low on memory"}',
            "Evicted: low on memory",
        ),
        ("refuse-get", NO_SERVER, "lost the API server"),
        ("nothing", "", None),
    ],
)
def test_after_a_loss_the_next_shell_opens_or_says_why_not(cluster, monkeypatch, file, text, said):
    monkeypatch.setattr(via_kubectl, "OUTAGE_S", 0)
    connector = via_kubectl.Pods(fabric := load_fabric(Path("fabric.yaml"), CATALOG), fabric.kubernetes)

    async def main():
        try:
            await connector.argv("gpu1", "true")
            # A kubelet that restarts can end kubectl with 0.
            assert connector.failure("gpu1", 0, "").cause == "node-unreachable"
            (cluster / file).write_text(text)
            return await connector.argv("gpu1", "true")
        except NodeUnavailable as error:
            return error
        finally:
            await connector.close()

    ended = asyncio.run(main())
    assert "exec" in ended if said is None else (ended.cause, said in ended.summary) == ("allocation-lost", True)


def test_a_short_outage_of_the_api_server_is_only_a_stall(cluster):
    async def work(transport):
        await transport.run("gpu1", TRUE)
        (refusal := cluster / "refuse-get").write_text(NO_SERVER)
        # One of them needs a new shell.
        slow = [Command(("sleep", "1"))]
        both = await asyncio.gather(*(transport.run("gpu1", slow) for _ in range(2)), return_exceptions=True)
        refusal.unlink()
        return both, await asyncio.gather(*(transport.run("gpu1", TRUE) for _ in range(2)))

    during, after = connected(work)
    assert [each.cause for each in during if isinstance(each, NodeUnavailable)] == ["node-unreachable"]
    assert [output.ok for (output,) in after] == [True, True]


def test_a_selector_gives_the_nodes_by_name_or_says_why_not(run, cluster):
    write("selector: pool=b300", nodes="")
    (cluster / "nodes").write_text("node/gpu10\nnode/gpu9\n")
    assert [result["subject"] for result in run()["steps"][0]["results"]] == ["gpu9", "gpu10"]
    assert run("--replay", "latest")["verdict"] == "pass"
    write("selector: pool=b300, count: 4", nodes="")
    assert "matches 2 nodes, gpu[9-10], and the inventory expects 4" in run()["error"]["message"]
    (cluster / "refuse-get").write_text('Error from server (Forbidden): User "u" cannot list resource "nodes"')
    assert "ClusterRole" in run()["error"]["message"]
