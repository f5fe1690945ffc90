import pytest

from orchestrator.spec.fabric import LimitSpec, Quantity


def floor(fabric, check, metric=None):
    return str(fabric.limit(check, metric).min)


def test_a_limit_is_converted_and_names_its_file(stations):
    limit = stations("limits: {write-lat: {max: 2 ms}}").limit("write-lat")
    assert limit == LimitSpec(max=Quantity(value=2000, unit="us"), source="fabric.yaml")


def test_a_limit_for_a_whole_check_replaces_all_of_the_platforms(stations):
    loaded = stations("limits: {nccl: {min: 50%}}")
    assert (floor(loaded, "nccl", "alltoall"), floor(loaded, "write-bw")) == ("50%", "200 Gb/s")


def test_a_limit_for_one_metric_leaves_the_others(stations):
    loaded = stations("limits: {nccl: {all_reduce: {min: 80 GB/s}}}")
    floors = [floor(loaded, "nccl", metric) for metric in ("all_reduce", "alltoall", "broadcast")]
    assert floors == ["80 GB/s", "70%", "75%"]


def test_a_healthy_figure_with_its_source_keeps_the_rest_of_a_metrics_limit(stations):
    before = stations("").limit("nccl", "alltoall")
    after = stations("limits: {nccl: {alltoall: {healthy: 77%, source: ours}}}").limit("nccl", "alltoall")
    assert after == before.having(healthy=Quantity(value=77, unit="%"), source="ours") != before


def test_a_metric_has_its_checks_source_unless_it_gives_one(stations):
    loaded = stations("""\
        limits:
          nccl: {source: a guess, provisional: true, broadcast: {min: 1%}, alltoall: {min: 2%, source: contract}}
        """)
    limits = [loaded.limit("nccl", metric) for metric in ("broadcast", "alltoall")]
    assert [(limit.source, limit.provisional) for limit in limits] == [("a guess", True), ("contract", False)]


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        ("write-bandwidth: {min: 90%}", "Did you mean 'write-bw'?"),
        ("link: {min: 90%}", "takes no limit"),
        ("write-bw: {max: 90%}", "takes no `max`. Give it a `min`"),
        ("write-lat: {min: 1 us, max: 5 us}", "takes no `min`"),
        ("write-bw: {source: contract}", "has no figure"),
        ("write-bw: {mni: 90%}", "Did you mean 'min'?"),
        ("write-bw: 90%", "with keys from: min, max"),
        ("nccl: {allreduce: {min: 90%}}", "Did you mean 'all_reduce'?"),
        ("nccl: {alltoall: {min: 80}}", "has no unit"),
        ("nccl: {alltoall: {}}", "has no figure"),
        ("nccl: {nvlink_all_reduce: {healthy: 77%, source: ours}}", "has no figure"),
    ],
)
def test_refused(stations, refused, limits, words):
    refused(stations, f"limits:\n  {limits}", (4, words))
