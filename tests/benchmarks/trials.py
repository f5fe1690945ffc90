"""Seeded fault trials on simulated clusters of 4 to 128 nodes.

python -m tests.benchmarks.trials [single|triple|healthy [FIRST-LAST [MOST_NODES]]]
"""

import functools
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from orchestrator import sim
from orchestrator.checks.catalog import CATALOG
from orchestrator.checks.operator import Operator
from orchestrator.record.results import node_of
from orchestrator.spec.load import load_fabric
from tests.benchmarks import clusters
from tests.rig import Rig

SERIES = {"single": (1, 500), "triple": (3, 200), "healthy": (0, 200)}
# The standard deviation of each measurement: five times the simulator's own.
NOISE = 0.01


@dataclass(frozen=True)
class Trial:
    seed: int
    inventory: str
    nodes: int
    faults: tuple[str, ...]
    verdict: str
    findings: tuple[str, ...]
    first_right: bool
    all_named: bool

    def __str__(self):
        design = " ".join(self.inventory.split())
        return (
            f"seed {self.seed}: {' '.join(self.faults)} -> {self.verdict}: {'; '.join(self.findings[:6])}\n    {design}"
        )


def _draw(dice, count, sizes, directory):
    """The kinds come first, so that one which few fabrics can have is tried as often as the others."""
    pool = [kind for kind in sim.KINDS if kind.id not in clusters.HARMLESS]
    # A cancelled job is no faulty part, and it ends the run before any other can be looked for.
    pool = [kind for kind in pool if count == 1 or kind.id != "allocation-lost"]
    while True:
        kinds = dice.sample(pool, count)
        for _ in range(20):
            (directory / "fabric.yaml").write_text(text := clusters.inventory(dice, sizes))
            fabric = load_fabric(directory / "fabric.yaml", CATALOG)
            planted = [clusters.plant(dice, fabric, kind) for kind in kinds]
            if all(planted) and len({node_of(each.part) for each in planted}) == count:
                return text, planted


def _first_parts(finding):
    """Where a finding cannot decide between parts, only its first suspect counts."""
    rivals = {suspect.parts for suspect in finding.suspects if set(suspect.parts) < set(finding.parts)}
    return finding.suspects[0].parts if len(rivals) > 1 and finding.suspects[0].parts in rivals else finding.parts


def _named(fabric, finding):
    """Nothing can tell a leaf from the only node on it, so there it counts as a suspect too."""
    lone = {leaf.name for leaf in fabric.leaves if len({port.node for port in leaf.ports}) == 1}
    return {*finding.parts, *(part for suspect in finding.suspects for part in suspect.parts if part in lone)}


def trial(series, seed, sizes=clusters.SIZES):
    # Three faulty nodes of four would leave nothing to measure against.
    sizes = {size: weight for size, weight in sizes.items() if size > 4 or series != "triple"}
    with tempfile.TemporaryDirectory() as directory:
        text, planted = _draw(clusters.dice_for(series, seed), SERIES[series][0], sizes, Path(directory))
        rig = Rig(Path(directory), text, tuple(each.text for each in planted), seed=seed, noise=NOISE)
        (playbook := Path(directory, "trial.yaml")).write_text(clusters.playbook(rig.fabric, planted))
        record = rig.wait(rig.runner(str(playbook), operator=Operator(allows_drills=True)).run())
    findings = [finding for finding in record.findings if finding.status != "warn"]
    first = _first_parts(findings[0]) if findings else ()
    spines = set(rig.fabric.spines)
    return Trial(
        seed,
        text,
        len(rig.fabric.nodes),
        tuple(each.text for each in planted),
        record.verdict,
        tuple(f"{finding.status} {finding.cause} {' '.join(finding.parts[:6])}" for finding in record.findings),
        any(each.named_by(findings[0].parts if each.part in spines else first) for each in planted if findings),
        all(
            any(each.named_by([p for p in _named(rig.fabric, f) if each.touches(p)]) for f in findings)
            for each in planted
        ),
    )


def missed(series, outcome):
    if series == "healthy":
        return outcome.verdict != "pass"
    return outcome.verdict == "pass" or not (outcome.first_right if series == "single" else outcome.all_named)


def run_series(series, seeds, sizes):
    outcomes = []
    with ProcessPoolExecutor() as pool:
        for outcome in pool.map(functools.partial(trial, series, sizes=sizes), seeds):
            outcomes.append(outcome)
            if missed(series, outcome):
                print(outcome, flush=True)
            if len(outcomes) % 50 == 0:
                print(f"{series}: {len(outcomes)} of {len(seeds)} done", file=sys.stderr)
    verdicts = Counter(outcome.verdict for outcome in outcomes)
    right = sum(not missed(series, outcome) for outcome in outcomes)
    by_size = Counter(min(sizes, key=lambda size: abs(size - outcome.nodes)) for outcome in outcomes)
    print(
        f"{series}: {right} of {len(outcomes)} right; verdicts {dict(verdicts)}; sizes {dict(sorted(by_size.items()))}",
        flush=True,
    )


def main(series=None, seeds=None, most_nodes="128"):
    sizes = {size: weight for size, weight in clusters.SIZES.items() if size <= int(most_nodes)}
    for name in [series] if series else SERIES:
        first, last = map(int, seeds.split("-")) if seeds else (1, SERIES[name][1])
        run_series(name, range(first, last + 1), sizes)


if __name__ == "__main__":
    main(*sys.argv[1:])
