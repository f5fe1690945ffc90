"""What runs conclude from nvidia-smi, across drivers, names, desktops and lost GPUs."""

import re

import pytest

from orchestrator.record.versions import NCCL
from orchestrator.sim.tools.nvidia_smi import GpuClient, GpuHealth
from orchestrator.sim.versions import HostVersions
from tests.checks.test_nccl import findings, hosts, rewritten

SPARKS = "platform: dgx-spark\nnodes: [a, b]\n"
STATIONS = "platform: dgx-station-gb300\nnodes: [a, b]\n"
SERVERS = "platform: hgx-b200\nnodes: [a, b]\n"
RACK = "platform: gb200-nvl72\nnodes: [a, b, c]\n"


def with_driver(fabric, version):
    for host in hosts(fabric).values():
        host.state(HostVersions).gpu_driver = version
    return fabric


def running(fabric, *clients):
    hosts(fabric)["a"].compute_gpus[0].state(GpuHealth).clients = [
        GpuClient(900 + n, *c) for n, c in enumerate(clients)
    ]
    return fabric


@pytest.mark.parametrize("driver", ["535.54.03", "550.54.15", "590.48.01", "610.57.04"])
def test_a_rack_is_judged_alike_under_every_driver(rig, driver):
    record = with_driver(rig(inventory=RACK), driver).run(["check: topology", "check: nvlink"])
    assert (record.verdict, record.findings, record.facts["a"]["gpu driver"]) == ("pass", [], driver)
    for breakage in ("fabric", "clique"):
        record = with_driver(rig(f"nvlink-domain-broken@b={breakage}", inventory=RACK), driver).run(["check: nvlink"])
        assert [parts for _, _, parts in findings(record)] == [{"b"}]


@pytest.mark.parametrize(
    ("old", "new"), [("Completed", "Registered"), ("Success", "OK"), ("fabric>", "nvl>"), (">32766<", ">32766 (all)<")]
)
def test_copies_between_nodes_outrank_unknown_words_for_the_fabric_state(rig, old, new):
    record = rewritten(rig(inventory=RACK), lambda text: text.replace(old, new), "-q -x").run(["check: nvlink"])
    assert (record.verdict, record.findings) == ("pass", [])
    assert sum(result.value is not None for _, result in record.results()) == 12


@pytest.mark.parametrize(
    ("client", "busy"),
    [
        (("C+G", "/usr/libexec/gnome-remote-desktop-daemon", 176), False),
        (("C+G", "/usr/bin/kwin_wayland", 25), False),
        (("C+G", "/usr/bin/kwin_wayland", 1900), False),
        (("C+G", "/opt/browser --type=gpu-process --features=a,b", 410), False),
        (("G", "/usr/lib/xorg/Xorg", 2400), False),
        (("C", "python3", 300), True),
        (("C", "/home/Xorg/train", 300), True),
        (("M+C", "python3", 300), True),
        (("C+G", "/isaac-sim/kit/kit", 9000), True),
    ],
    ids=str,
)
def test_a_job_makes_a_node_busy_and_a_desktop_does_not(rig, client, busy):
    fabric = running(rig(inventory=SPARKS), ("G", "/usr/bin/gnome-shell", 125), client)
    record = fabric.run(["check: idle", "check: nvbandwidth"])
    assert findings(record) == [("blocked", "gpu-busy", {"a:gpu0"})] * busy


def test_processes_that_come_and_go_during_a_run_are_seen(rig):
    fabric = rig("gpu-busy@a", inventory=STATIONS)
    gpu, polls = hosts(fabric)["a"].compute_gpus[0], []

    def after_a_poll(text):
        polls.append(text)
        gpu.tenant_mib = 0
        running(fabric, ("C+G", "/usr/bin/nautilus", 40))
        return text

    record = rewritten(fabric, after_a_poll, "--query-compute-apps", on="a").run(["check: idle", "check: nccl"])
    assert ([step.status for step in record.steps], "nautilus" in "".join(polls)) == (["blocked", "pass"], True)


def test_the_long_query_is_asked_once_a_node_and_again_for_its_health(rig):
    answers, fabric = [], running(rig(inventory=STATIONS), ("C+G", "/usr/bin/nautilus", 40))
    assert rewritten(fabric, lambda text: answers.append(text) or text, "-q -x").run().verdict == "pass"
    assert len(list(filter(None, answers))) == 4


@pytest.mark.parametrize("driver", ["535.54.03", "580.95.05"])
@pytest.mark.parametrize("inventory", [STATIONS, SPARKS, SERVERS])
def test_a_gpu_that_fell_off_the_bus_fails_by_its_address(rig, inventory, driver):
    fabric = with_driver(rig("gpu-lost@b:gpu0", inventory=inventory), driver)
    gpu = hosts(fabric)["b"].compute_gpus[0]
    record = fabric.run()
    assert findings(record) == [("fail", "gpu-count", {"b"})]
    assert gpu.function.address in record.findings[0].summary


@pytest.mark.parametrize("inventory", [STATIONS, SERVERS])
def test_a_gpu_that_is_not_listed_fails_and_a_display_card_does_not_stand_in(rig, inventory):
    fabric = rig(inventory=inventory)
    hosts(fabric)["b"].gpus.remove(hosts(fabric)["b"].compute_gpus[-1])
    assert findings(fabric.run(["check: topology"])) == [("fail", "gpu-count", {"b"})]


@pytest.mark.parametrize("inventory", [STATIONS, SERVERS])
def test_gpus_of_an_unknown_name_are_neither_passed_nor_failed(rig, inventory):
    fabric = rewritten(rig(inventory=inventory), lambda t: re.sub("G?B[23]00", "Graphics Device", t), "-q -x", on="b")
    assert findings(fabric.run(["check: topology"])) == [("error", "gpu-count", {"b"})]


def test_a_small_display_card_is_left_out_without_being_named(rig):
    def with_a_card(text):
        card = "<product_name>NVIDIA T400</product_name><uuid>GPU-0</uuid>"
        card += "<fb_memory_usage><total>4096 MiB</total></fb_memory_usage>"
        return text.replace("</nvidia_smi_log>", f'<gpu id="00000000:00:01.0">{card}</gpu></nvidia_smi_log>')

    record = rewritten(rig(inventory="nodes: [a]\ngpus: 2\nrails: []\n"), with_a_card, "-q -x").run(["check: topology"])
    assert (record.verdict, record.findings) == ("pass", [])


def test_the_version_of_an_nccl_from_a_wheel_is_read_from_the_library(rig):
    fabric = rig("firmware-skew@b=nccl", inventory=STATIONS)
    hosts(fabric)["b"].state(HostVersions).nccl_from_wheel = True
    facts = fabric.run(["check: firmware"]).facts
    assert facts["b"][NCCL.fact] == "2.27.3" != facts["a"][NCCL.fact]
