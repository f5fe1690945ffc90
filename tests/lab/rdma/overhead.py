"""Print the time that a whole run spends outside perftest: python -m tests.lab.rdma.overhead"""

import os
import re
import tempfile
import time
from pathlib import Path

from tests.lab.prerequisites import require
from tests.lab.rdma.command import Railcheck
from tests.lab.rdma.lab import PROGRAMS, Lab

CLIENT = re.compile(r"\bib_write_(bw|lat) .* \d+(\.\d+){3}$")


def measure(railcheck, title, *options):
    began = time.monotonic()
    record = railcheck("run", *options)
    wall_s = time.monotonic() - began
    clients_s = [entry["duration_s"] for entry in railcheck.lines("evidence.jsonl") if CLIENT.search(entry["command"])]
    steps = ", ".join(f"{s['check']} {s['duration_s']:.1f}" for s in record["steps"] if s["status"] != "skipped")
    print(
        f"{title}: {wall_s - sum(clients_s):.1f} s outside perftest ({wall_s:.1f} s in all, {sum(clients_s):.1f} s in "
        f"{len(clients_s)} clients; load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores)\n  by step: {steps}",
        flush=True,
    )


def main():
    require(PROGRAMS)
    with tempfile.TemporaryDirectory() as directory, Lab(directory) as lab:
        railcheck = Railcheck(lab, Path(directory))
        measure(railcheck, "From unconfigured, with --apply", "--apply")
        measure(railcheck, "Again, read-only")


if __name__ == "__main__":
    main()
