"""What a whole simulated run costs railcheck itself, on the design of the 1024-gpus example.

python -m devtools.benchmarks.cost [NODES...]
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import yaml

EXAMPLE = "1024-gpus"


@dataclass(frozen=True)
class Cost:
    nodes: int
    verdict: str
    cpu_s: float
    peak_mb: float
    fabric_s: float
    stored_mb: float
    rounds: dict[str, int]


def design(nodes):
    """The example's leaves, with as many spines of as many ports as it takes to keep them non-blocking."""
    inventory = yaml.safe_load(files("playbooks").joinpath("examples", f"{EXAMPLE}.yaml").read_text())
    inventory["nodes"] = f"gpu[0001-{nodes:04}]"
    switches = inventory["switches"]
    del switches["spine_ports"]
    # A smaller cluster keeps two leaves a rail, or nothing in it would cross the spines.
    per_leaf = min(switches["nodes_per_leaf"], max(nodes // 2, 1))
    switches |= {"nodes_per_leaf": per_leaf, "uplinks": per_leaf, "spines": min(switches["spines"], per_leaf)}
    return inventory


def measure(nodes):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "fabric.yaml").write_text(yaml.safe_dump(design(nodes), sort_keys=False))
        with tempfile.TemporaryFile("w+") as said:
            command = [sys.executable, "-m", "orchestrator", "run", "--sim"]
            child = subprocess.Popen(command, cwd=directory, stdin=subprocess.DEVNULL, stdout=said, stderr=said)
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
            saved = next(directory.glob("runs/*/record.json*"), None)
            if saved is None:
                said.seek(0)
                raise SystemExit(f"The run of {nodes} nodes ended with status {child.returncode}:\n{said.read()}")
        record = json.loads(gzip.decompress(saved.read_bytes()) if saved.suffix == ".gz" else saved.read_bytes())
        stored_bytes = sum(path.stat().st_size for path in saved.parent.iterdir())
    rounds = {f"{s['number']} {s['check']}": len({r["round"] for r in s["results"]} - {None}) for s in record["steps"]}
    return Cost(
        nodes=nodes,
        verdict=record["verdict"],
        cpu_s=usage.ru_utime + usage.ru_stime,
        peak_mb=usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6,
        fabric_s=record["duration_s"],
        stored_mb=stored_bytes / 1e6,
        rounds={step: count for step, count in rounds.items() if count},
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", nargs="*", type=int, default=[128], help="the sizes to run (default: 128)")
    costs = []
    for nodes in parser.parse_args(argv).nodes:
        costs.append(cost := measure(nodes))
        print(
            f"{nodes} nodes: {cost.verdict}, {cost.cpu_s:.1f} s of CPU, {cost.peak_mb:.0f} MB at most, "
            f"{cost.stored_mb:.0f} MB stored, {cost.fabric_s / 60:.1f} min of fabric time"
        )
        print(f"  rounds: {', '.join(f'{step}: {count}' for step, count in cost.rounds.items())}", flush=True)
        if (first := costs[0]) is not cost:
            print(
                f"  against {first.nodes} nodes: {nodes / first.nodes:.1f} times the size, "
                f"{cost.cpu_s / first.cpu_s:.1f} times the CPU, {cost.peak_mb / first.peak_mb:.1f} times the memory"
            )
    return costs


if __name__ == "__main__":
    main()
