"""Seeded fault trials on simulated clusters of 2 to 128 nodes, through acceptance, `nightly` and `--resume`.

Each cluster is first run healthy. That run is a trial of its own, and the baseline or the resumed run of the faults
that are then planted in it.
"""

import argparse
import functools
import gc
import os
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from devtools.benchmarks import clusters, switches
from orchestrator import sim
from orchestrator.checks.catalog import CATALOG
from orchestrator.cli import GC_THRESHOLD
from orchestrator.launch import baselines
from orchestrator.launch.request import Request
from orchestrator.launch.run import Launch
from orchestrator.record.results import node_of
from orchestrator.spec.load import load_fabric

MODES = ("acceptance", "nightly", "resume")
SERIES = ("healthy", "noisy", "single", "triple", "switch")
# The standard deviation of each measurement. The simulator's own is 0.2%.
NOISE, MORE_NOISE = 0.01, 0.03
# One in so many clusters has 64 nodes or more, and one in so many single faults is on every node or leaf.
LARGE_EVERY, EVERYWHERE_EVERY = 5, 11


@dataclass(frozen=True)
class Trial:
    series: str
    mode: str
    seed: int
    planted: tuple[clusters.Planted, ...] = ()


@dataclass
class Cluster:
    number: int
    inventory: str
    fabric: object
    trials: list[Trial] = field(default_factory=list)

    @property
    def large(self):
        return len(self.fabric.nodes) >= min(clusters.LARGE)


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    cluster: int
    inventory: str
    large: bool
    faults: tuple[str, ...]
    verdict: str
    findings: tuple[str, ...]
    false_verdict: bool
    right_parts: bool

    def __str__(self):
        trial, faults = self.trial, " ".join(self.faults[:3]) + (" ..." if len(self.faults) > 3 else "")
        return (
            f"{trial.series} {trial.mode}, cluster {self.cluster}, --seed {trial.seed} {faults} -> {self.verdict}: "
            f"{'; '.join(self.findings[:6])}\n    {'; '.join(self.inventory.splitlines())}"
        )


def draw(seed, counts, most_nodes=128, kinds=()):
    """The clusters, each with its trials. `counts` has the size of each series, and `healthy` counts the clusters."""
    drawn = [_cluster(seed, number, most_nodes) for number in range(counts["healthy"])]
    for series in SERIES:
        for number in range(counts.get(series, 0)):
            dice = clusters.dice_for(seed, series, number)
            cluster, mode, planted = drawn[number % len(drawn)], MODES[number % len(MODES)], ()
            # A large cluster is dear, and its faults try the other two ways.
            mode = "acceptance" if series == "noisy" or (series == "healthy" and cluster.large) else mode
            if series in ("single", "triple"):
                cluster, planted = _faults(dice, drawn, series, number, kinds)
            if mode == "nightly" and any(each.kind in clusters.FURTHER_STEPS for each in planted):
                mode = "acceptance"  # Only such kinds were asked for.
            cluster.trials.append(Trial(series, mode, dice.randrange(10**6), planted))
    return drawn


def draw_switches(seed, count):
    """Clusters of their own, each with a healthy trial and several of the faults."""
    drawn = []
    for number in range(count):
        dice, (place, turn) = clusters.dice_for(seed, "switch", number), divmod(number, switches.TRIALS_PER_CLUSTER)
        if not turn:
            drawn.append(_loaded(place, switches.inventory(dice, place)))
            drawn[-1].trials.append(Trial("healthy", "acceptance", dice.randrange(10**6)))
        planted = switches.plant(dice, drawn[-1].fabric)
        drawn[-1].trials.append(Trial("switch", MODES[number % len(MODES)], dice.randrange(10**6), (planted,)))
    return drawn


def _cluster(seed, number, most_nodes):
    classes = (clusters.LARGE, clusters.SMALL) if number % LARGE_EVERY == 0 else (clusters.SMALL,)
    sizes = next(filter(None, ({n: weight for n, weight in each.items() if n <= most_nodes} for each in classes)))
    return _loaded(number, clusters.inventory(clusters.dice_for(seed, "cluster", number), sizes))


def _loaded(number, text):
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "fabric.yaml")).write_text(text)
        Path(directory, switches.MATRIX).touch()
        return Cluster(number, text, load_fabric(path, CATALOG))


def _faults(dice, drawn, series, number, kinds):
    """The kinds come first, so that one which few fabrics can have is tried as often as the others."""
    count, everywhere = (3, False) if series == "triple" else (1, number % EVERYWHERE_EVERY == 1)
    pool = [kind for kind in sim.KINDS if kind.id not in clusters.HARMLESS and (not kinds or kind.id in kinds)]
    pool = [kind for kind in pool if kind.id in clusters.EVERYWHERE] or pool if everywhere else pool
    if MODES[number % len(MODES)] == "nightly":
        pool = [kind for kind in pool if kind.id not in clusters.FURTHER_STEPS] or pool
    # A cancelled job is no faulty part, and it ends the run before any other can be looked for.
    pool = [kind for kind in pool if count == 1 or kind.id != "allocation-lost"]
    # Three faulty nodes of four would leave nothing to measure against.
    fit = [cluster for cluster in drawn if count == 1 or len(cluster.fabric.nodes) > 4]
    fit = [cluster for cluster in fit if cluster.large == (number % LARGE_EVERY == 0)] or fit
    for _ in range(1000):
        # A loss is what can hide in noise, so those kinds are drawn three times as often.
        chosen = dice.choices(pool, [3 if clusters.has_loss(kind) else 1 for kind in pool], k=count)
        for cluster in dice.sample(fit, min(20, len(fit))):
            plant = clusters.plant_everywhere if everywhere and chosen[0].id in clusters.EVERYWHERE else clusters.plant
            planted = tuple(plant(dice, cluster.fabric, kind) for kind in chosen)
            if all(planted) and len({node_of(each.part) for each in planted}) == count:
                return cluster, planted
    raise SystemExit("None of these clusters can have such a fault. Draw more of them.")


def run_cluster(cluster):
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        (home / "fabric.yaml").write_text(cluster.inventory)
        (home / switches.MATRIX).write_text("switch_software: '*'")
        healthy = _run(home, "first", seed=cluster.trials[0].seed + 1)
        if versions := sorted({switch.version for switch in healthy.switches if switch.version}):
            (home / switches.MATRIX).write_text(f"switch_software: {versions}")
        baselines.save(home / "baselines", home / "first", [healthy.run_id], "trial", "trial", force=True)
        return [_outcome(cluster, trial, *_trial(home, cluster.fabric, healthy, trial)) for trial in cluster.trials]


def _run(home, runs, noise=NOISE, **options):
    places = {"inventory": home / "fabric.yaml", "runs_dir": home / runs, "baselines_dir": home / "baselines"}
    with mock.patch.object(sim, "Simulator", functools.partial(sim.Simulator, noise=noise)):
        return Launch(Request(sim=True, **places, **options)).run()


def _trial(home, fabric, healthy, trial):
    """The faults, and the record. A healthy cluster has to pass its acceptance before it has a night or is resumed."""
    if trial.series == "healthy" and (trial.mode == "acceptance" or healthy.verdict != "pass"):
        return (), healthy
    faults = tuple(fault for each in trial.planted for fault in each.faults(healthy))
    options = {"faults": faults, "seed": trial.seed, "noise": MORE_NOISE if trial.series == "noisy" else NOISE}
    if trial.mode == "nightly":
        # Half of the nights have no baseline to help them.
        options |= {"playbook": "nightly", "baseline": "1" if trial.seed % 2 else "none"}
    elif any(each.kind in clusters.FURTHER_STEPS for each in trial.planted):
        (home / "trial.yaml").write_text(text := clusters.playbook(fabric, trial.planted))
        options |= {"playbook": str(home / "trial.yaml"), "allow_drills": "check: drill" in text}
    if trial.mode != "acceptance":
        shutil.copytree(home / "first", home / "runs", copy_function=os.link)
    try:
        return faults, _run(home, "runs", resume=healthy.run_id if trial.mode == "resume" else None, **options)
    finally:
        shutil.rmtree(home / "runs", ignore_errors=True)


def _outcome(cluster, trial, faults, record):
    fabric, planted = cluster.fabric, trial.planted
    warning_counts = any(each.peerless for each in planted)
    findings = [f for f in record.findings if f.status != "warn" or (warning_counts and f.cause == "below-healthy")]
    if not planted:
        false_verdict, right = record.verdict != "pass", True
    elif trial.series == "switch":
        false_verdict, right = not findings, bool(findings) and set(findings[0].parts) == set(planted[0].places)
        right = right and not set(record.drain) - _under(fabric, planted[0].places[0])
    elif trial.mode == "nightly" and not findings and all(each.kind in clusters.JOBS for each in planted):
        right = all(node_of(each.part) in record.put_off for each in planted)
        false_verdict = not right
    elif len(planted) > 1:
        false_verdict = not findings
        right = all(
            any(each.named_by([p for p in _named(fabric, f) if each.touches(p)]) for f in findings) for each in planted
        )
    else:
        false_verdict, right = not findings, bool(findings) and _first_right(fabric, planted[0], findings[0])
    said = tuple(f"{finding.status} {finding.cause} {' '.join(finding.parts[:6])}" for finding in record.findings)
    return Outcome(
        trial, cluster.number, cluster.inventory, cluster.large, faults, record.verdict, said, false_verdict, right
    )


def _under(fabric, part):
    """The nodes that may be drained for a fault: a leaf's."""
    return {port.node for leaf in fabric.topology.leaves if leaf.name == part for port in leaf.ports}


def _first_right(fabric, planted, finding):
    if planted.peerless or len(planted.places) > 1:
        # It concerns the whole fabric, and may not single out a few parts.
        held = {leaf.name: {port.node for port in leaf.ports} for leaf in fabric.topology.leaves}
        nodes = {name for part in map(node_of, finding.parts) for name in held.get(part, {part})}
        return not nodes or len(nodes) > len(fabric.nodes) / 2
    if node_of(planted.part) in _named(fabric, finding) - set(finding.parts):
        return True
    # Where a finding cannot decide between parts, only its first suspect counts, if hosts could have told them apart.
    rivals = {suspect.parts for suspect in finding.suspects if set(suspect.parts) < set(finding.parts)}
    ranked = len(rivals) > 1 and finding.suspects[0].parts in rivals
    first = ranked and not fabric.topology.switchless and planted.part not in fabric.topology.spines
    return planted.named_by(finding.suspects[0].parts if first else finding.parts)


def _named(fabric, finding):
    """Nothing can tell a leaf from the only node on it, so there it counts as a suspect too."""
    lone = {leaf.name for leaf in fabric.topology.leaves if len({port.node for port in leaf.ports}) == 1}
    return {*finding.parts, *(part for suspect in finding.suspects for part in suspect.parts if part in lone)}


def summary(outcomes):
    by_series = defaultdict(list)
    for outcome in outcomes:
        by_series[outcome.trial.series].append(outcome)
    for series in filter(by_series.get, SERIES):
        own = by_series[series]
        false = sum(outcome.false_verdict for outcome in own)
        if series in ("healthy", "noisy"):
            result = f"{false} did not pass, at {MORE_NOISE if series == 'noisy' else NOISE:.0%} noise"
        else:
            right = sum(outcome.right_parts for outcome in own)
            fleet = sum(any(p.peerless or len(p.places) > 1 for p in outcome.trial.planted) for outcome in own)
            result = f"{false} false PASS; the right parts in {right} ({right / len(own):.1%}); "
            several = sum(len(outcome.findings) > 1 for outcome in own)
            result += f"{several} with further findings" if series == "switch" else f"{fleet} without peers"
        modes, verdicts = (dict(Counter(each)) for each in zip(*((o.trial.mode, o.verdict) for o in own), strict=True))
        yield f"{series}, {len(own)} trials: {result}; {sum(o.large for o in own)} large; {modes}; {verdicts}"


def main(arguments=()):
    parser = argparse.ArgumentParser(prog="python -m devtools.benchmarks.trials", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the clusters, their faults and the noise")
    parser.add_argument("--healthy", type=int, default=200, help="clusters, each run healthy at 1%% noise")
    parser.add_argument("--noisy", type=int, default=100, help="healthy runs at 3%% noise")
    parser.add_argument("--single", type=int, default=500, help="runs with one fault")
    parser.add_argument("--triple", type=int, default=0, help="runs with three faults")
    parser.add_argument("--switch", type=int, default=0, help="instead, runs with one fault in the switches")
    parser.add_argument("--most-nodes", type=int, default=128)
    parser.add_argument("--kind", action="append", default=[], help="draw only these kinds of fault")
    parser.add_argument("--cluster", type=int, action="append", help="run only these of the clusters that are drawn")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes")
    asked = parser.parse_args(arguments)
    if asked.switch:
        drawn = draw_switches(asked.seed, asked.switch)
    else:
        drawn = draw(asked.seed, {series: getattr(asked, series) for series in SERIES}, asked.most_nodes, asked.kind)
    drawn = [cluster for cluster in drawn if not asked.cluster or cluster.number in asked.cluster]
    outcomes, total, began = [], sum(len(cluster.trials) for cluster in drawn), time.monotonic()
    with ProcessPoolExecutor(asked.jobs, initializer=gc.set_threshold, initargs=(GC_THRESHOLD,)) as pool:
        # The largest first, so that no core waits for one at the end.
        drawn.sort(key=lambda cluster: -len(cluster.fabric.ports) * len(cluster.trials))
        for done, future in enumerate(as_completed([pool.submit(run_cluster, cluster) for cluster in drawn]), 1):
            outcomes += (own := future.result())
            for outcome in own:
                if outcome.false_verdict or not outcome.right_parts or (asked.switch and len(outcome.findings) > 1):
                    print(outcome, flush=True)
            elapsed_s = time.monotonic() - began
            print(
                f"{done} of {len(drawn)} clusters, {len(outcomes)} of {total} trials, {elapsed_s:.0f} s",
                file=sys.stderr,
            )
    print(*summary(outcomes), sep="\n", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
