"""Prints the time that a whole run spends outside perftest, and what it asks of the two guests.

python -m tests.lab.rdma.overhead [--against COMMIT] [--repeats 3]

With --against, that commit's source runs in turn with this tree's, on the same guests and with its own asyncssh.
"""

import argparse
import compileall
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter, defaultdict
from pathlib import Path

from tests.lab.prerequisites import require
from tests.lab.rdma.command import Railcheck
from tests.lab.rdma.lab import PROGRAMS, Lab

ROOT = Path(__file__).parents[3]
CLIENT = re.compile(r"\bib_write_(bw|lat) .* \d+(\.\d+){3}$")
RUNS = {"From unconfigured, with --apply": ["--apply"], "Again, read-only": []}
KEEP_COUNT = """
sed -i '1i echo >>/lab/shells' ~{user}/.bashrc; install -m 666 /dev/null /lab/shells; touch /lab/sudo
echo 'Defaults logfile=/lab/sudo, loglinelen=0' >/etc/sudoers.d/count
"""
COUNT = "echo shells $(wc -l </lab/shells); echo sudo $(wc -l </lab/sudo); grep processes /proc/stat"


def counts(lab):
    said = lab.on_all(lambda node: COUNT)
    return sum((Counter({k: int(n) for k, n in map(str.split, text.splitlines())}) for text in said), Counter())


def covered_s(evidence):
    """For how long any of these commands ran. Some run side by side."""
    total_s = until_s = 0
    for began_s, ended_s in sorted((entry["ended_s"] - entry["duration_s"], entry["ended_s"]) for entry in evidence):
        total_s += max(ended_s - max(began_s, until_s), 0)
        until_s = max(until_s, ended_s)
    return total_s


def measure(railcheck, options):
    """Figures by name."""
    before, began = counts(railcheck.lab), time.monotonic()
    record = railcheck("run", *options)
    wall_s, evidence = time.monotonic() - began, railcheck.lines("evidence.jsonl")
    clients_s = covered_s([entry for entry in evidence if CLIENT.search(entry["command"])])
    steps_s = {f"  {s['check']}, s": s["duration_s"] for s in record["steps"] if s["status"] != "skipped"}
    return {
        "outside perftest, s": wall_s - clients_s,
        "in all, s": wall_s,
        **steps_s,
        "requests": len(evidence),
        "round trips": len({(entry["node"], entry["ended_s"]) for entry in evidence}),
        **(counts(railcheck.lab) - before),
    }


def checked_out(commit, directory):
    directory.mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x"], cwd=directory, input=archive, check=True)
    # 0.1.0 works only with the asyncssh that it pins.
    needs = tomllib.loads((directory / "pyproject.toml").read_text())["project"]["dependencies"]
    pinned = next(each for each in needs if each.startswith("asyncssh"))
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", directory, pinned], check=True
    )
    return directory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="COMMIT")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    require(PROGRAMS)
    taken = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    with tempfile.TemporaryDirectory() as name, Lab(name) as lab:
        sources = {"this tree": ROOT} | (
            {args.against: checked_out(args.against, Path(name, "other"))} if args.against else {}
        )
        for source in sources.values():
            compileall.compile_dir(source / "orchestrator", quiet=1)
        lab.on_all(lambda node: KEEP_COUNT.format(user=lab.user))
        # The first run fills the guests' caches, and is not counted.
        Railcheck(lab, Path(tempfile.mkdtemp(dir=name)))("run", "--apply")
        for turn in range(args.repeats):
            for side in list(sources)[:: -1 if turn % 2 else 1]:
                lab.reset()
                railcheck = Railcheck(lab, Path(tempfile.mkdtemp(dir=name)), (sys.executable, "-m", "orchestrator"))
                railcheck.env["PYTHONPATH"] = str(sources[side])
                for title, options in RUNS.items():
                    for figure, value in measure(railcheck, options).items():
                        taken[title][figure][side].append(value)
    print(f"Median of {args.repeats}; load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    for title, figures in taken.items():
        print(f"\n{title:34}", *(f"{side:>10}" for side in sources))
        for figure, by_side in figures.items():
            medians = [statistics.median(by_side[side] or [0]) for side in sources]
            ratio = [f"{medians[0] / other:6.2f}" for other in medians[1:] if other]
            print(f"  {figure:32}", *(f"{round(median, 1):10g}" for median in medians), *ratio)


if __name__ == "__main__":
    main()
