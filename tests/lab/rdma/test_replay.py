"""Real output, with its real timing, judged again."""

from tests.lab.rdma.command import findings


def judged(record):
    kept = ("subject", "metric", "status", "value", "parts")
    results = [[result[name] for name in kept] for step in record["steps"] for result in step["results"]]
    return record["verdict"], findings(record), results, record["facts"]


def test_a_real_run_is_replayed_without_its_nodes(railcheck):
    recorded = [railcheck("run", "--steps", "1-6", exits=1), railcheck("run", "--apply")]
    for original, exits in zip(recorded, (1, 0), strict=True):
        again = railcheck("run", "--replay", original["run_id"], exits=exits)
        assert judged(again) == judged(original)
        assert (again["replay_of"], again["simulated"], again["changes"]) == (original["run_id"], False, [])
