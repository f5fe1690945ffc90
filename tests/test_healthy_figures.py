"""What healthy DGX Stations are known to measure, and to look like, is accepted."""

import pytest

from orchestrator.checks.catalog import CATALOG, CHECKS
from orchestrator.spec.load import load_fabric
from tests.conftest import STATIONS, Rig

ONE_RAIL = f"{STATIONS}rails: [{{device: mlx5_0, subnet: 192.168.100.0/24}}]\n"
ONE_SUBNET = "rails: [{device: mlx5_0, subnet: 192.168.100.0/24}, {device: mlx5_1, subnet: 192.168.100.0/24}]\n"

# From the owners' reports that the platform file cites, and from StorageReview.
MEASURED = [
    (STATIONS, "write-bw", "bandwidth", [220, 228.8, 229, 230]),
    (STATIONS, "write-lat", "latency", [1.40, 1.46, 1.52, 1.6, 2.21]),
    (STATIONS, "gpudirect-bw", "bandwidth", [392, 392.06, 392.1, 783.1 / 2]),
    (STATIONS, "all-rails", "total", [2 * 392]),
    (STATIONS, "nvbandwidth", "host_to_device", [359]),
    (STATIONS, "nvbandwidth", "device_to_host", [377]),
    (ONE_RAIL, "nccl", "all_reduce", [42.28, 42.35, 48.72, 48.73]),
    (STATIONS, "nccl", "all_reduce", [92, 2 * 42.28]),
    (STATIONS, "nccl", "broadcast", [98]),
    (STATIONS, "nccl", "sendrecv", [98]),
    (STATIONS, "nccl", "alltoall", [80]),
]
REFERENCE = [
    ("write-bw", "bandwidth", 229),
    ("write-lat", "latency", 1.40),
    ("gpudirect-bw", "bandwidth", 392),
    ("nccl", "broadcast", 98),
    ("nccl", "sendrecv", 98),
    ("nccl", "all_reduce", 92),
    ("nccl", "alltoall", 80),
]


@pytest.mark.parametrize(("inventory", "check", "metric", "figures"), MEASURED)
def test_a_measured_figure_passes_and_half_the_speed_does_not(rig, inventory, check, metric, figures):
    limit = CHECKS[check]().limits(rig(inventory=inventory).fabric)[metric]
    assert [figure for figure in figures if limit.miss(figure)] == []
    assert limit.miss(max(figures) * (2 if limit.max else 0.5))


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    """A run on two Stations, and every command in it with its output."""
    rig, exchanges = Rig(tmp_path_factory.mktemp("healthy"), STATIONS, ()), []
    honest = rig.transport.run

    async def overheard(node, requests, **options):
        outputs = await honest(node, requests, **options)
        exchanges.extend((str(request), output.stdout) for request, output in zip(requests, outputs, strict=True))
        return outputs

    rig.transport.run = overheard
    return rig.run(), exchanges


def values(record, check, metric):
    return [result.value for step, result in record.results() if (step.check, result.metric) == (check, metric)]


@pytest.mark.parametrize(("check", "metric", "figure"), REFERENCE)
def test_the_model_is_calibrated(healthy, check, metric, figure):
    found = values(healthy[0], check, metric)
    assert found and found == pytest.approx([figure] * len(found), rel=0.02)


def test_what_would_alarm_a_naive_test_is_there_and_passes(healthy):
    record, exchanges = healthy
    assert (record.verdict, record.findings) == ("pass", [])

    def answers(word):
        found = [stdout for request, stdout in exchanges if word in request]
        assert found, word
        return found

    assert max(values(record, "write-bw", "bandwidth")) < 0.6 * 400, "host memory is far below line rate"
    assert all("live" not in text for text in answers("nvidia_peermem")), "there is no peermem"
    assert all("correct values 0011100" in text for text in answers("rdma_topo check")), "ACS is partly on"
    assert all("RTX PRO" in text for text in answers("nvidia-smi -q -x")), "there is a display card"
    assert all(totals["link_downed"] for totals in record.counters.values()), "links flapped at boot"


def test_benchmarks_avoid_the_defaults_that_mislead(healthy):
    record, exchanges = healthy
    writes = [request for request, _ in exchanges if "ib_write_bw -d" in request]
    assert writes and all("-q 4" in request and "--report_gbits" in request for request in writes)
    assert all("--use_cuda=" not in request for request in writes), "CUDA device 0 is the display card"
    (reduce,) = (result for step, result in record.results() if (step.check, result.metric) == ("nccl", "all_reduce"))
    assert sum(value for _, value in reduce.curve) / len(reduce.curve) < 0.95 * reduce.value, "the average is lower"


@pytest.mark.parametrize(
    "design", ["roce: {pfc: []}\n", "roce: none\n", "mtu: 4200\n", f"shared_subnet: true\n{ONE_SUBNET}"]
)
def test_a_declared_design_passes(rig, design):
    record = rig(inventory=STATIONS + design).run()
    assert (record.verdict, record.findings) == ("pass", [])


def test_an_unused_port_and_a_narrow_display_card_do_not_matter(rig, tmp_path):
    towers = rig("link-down@station-a:rail1")
    for host in towers.transport._world.hosts.values():
        next(card for card in host.gpus if not card.compute).function.width = 1
    (tmp_path / "one-rail.yaml").write_text(ONE_RAIL)
    towers.fabric = load_fabric(tmp_path / "one-rail.yaml", CATALOG)
    record = towers.run()
    assert (record.verdict, record.findings) == ("pass", [])
