"""What reading a long history costs: copies of one simulated night of 16 nodes, a day apart.

python -m devtools.benchmarks.store [NIGHTS...]
"""

import argparse
import gzip
import http.client
import os
import re
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from itertools import islice
from pathlib import Path

from orchestrator.store import index
from orchestrator.store.runs import Runs

RAILCHECK = [sys.executable, "-m", "orchestrator"]
COMMANDS = {"history of one port": [*RAILCHECK, "history", "gpu01:rail0"], "runs": [*RAILCHECK, "runs"]}


def one_night(directory):
    quiet = {"cwd": directory, "check": True, "capture_output": True}
    subprocess.run([*RAILCHECK, "example", "sixteen-nodes"], **quiet)
    (directory / "sixteen-nodes.yaml").rename(directory / "fabric.yaml")
    for command in ("run --sim", "baseline save latest", "run nightly --sim"):
        subprocess.run([*RAILCHECK, *command.split()], **quiet)
    accepted, night = Runs(directory / "runs").all()
    accepted.remove()
    return night


def add_nights(night, count):
    """Before it, up to `count` in all. They share its files but for the index, which holds their ids and times."""
    record, have = night.record(), len(Runs(night.directory.parent).all())
    first, source_bytes = night.entry(), night.record_file.stat().st_size
    _, gauges, rows = islice(index.unpacked(index.encode(record, source_bytes)), 3)
    for days in range(have, count):
        started = record.started - timedelta(days=days)
        directory = night.directory.with_name(f"{started:%Y%m%d-%H%M%S}-0000")
        directory.mkdir()
        for path in night.directory.iterdir():
            if not path.name.startswith("index"):
                os.link(path, directory / path.name)
        entry = first.having(run_id=directory.name, started=started, finished=started).model_dump_json()
        members = f"{entry}\n".encode(), gauges, rows.replace(record.run_id.encode(), directory.name.encode())
        (directory / "index.jsonl.gz").write_bytes(b"".join(gzip.compress(member, 6) for member in members))


def cost(command, directory):
    """Seconds, and megabytes at most."""
    began = time.perf_counter()
    child = subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL)
    _, megabytes = ended(child)
    return time.perf_counter() - began, megabytes


def ended(child):
    """Its seconds of CPU, and its megabytes at most."""
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise SystemExit(f"{child.args} ended with status {child.returncode}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def page_cost(directory):
    """Seconds for a new server's first page and for its next, and the CPU and megabytes of its whole life."""
    child = subprocess.Popen([*RAILCHECK, "serve", "--port", "0"], cwd=directory, stderr=subprocess.PIPE, text=True)
    seconds = []
    try:
        address = re.search(r"http://([^/]+)", child.stderr.readline())[1]
        for _ in range(2):
            began, connection = time.perf_counter(), http.client.HTTPConnection(address)
            connection.request("GET", "/")
            if b"<polyline" not in connection.getresponse().read():
                raise SystemExit("The status page has no trends.")
            seconds.append(time.perf_counter() - began)
    finally:
        child.terminate()
    return *seconds, *ended(child)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nights", nargs="*", type=int, default=[365, 3650], help="default: 365 3650")
    with tempfile.TemporaryDirectory() as name:
        night = one_night(Path(name))
        print(f"One night: {sum(path.stat().st_size for path in night.directory.iterdir()) / 1e6:.1f} MB stored")
        for nights in sorted(parser.parse_args(argv).nights):
            add_nights(night, nights)
            for title, command in COMMANDS.items():
                seconds, megabytes = cost(command, name)
                print(f"{nights} nights, {title}: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)
            told = "{} nights, status page: {:.1f} s, then {:.2f} s; the server took {:.1f} s of CPU, {:.0f} MB"
            print(told.format(nights, *page_cost(name)), flush=True)


if __name__ == "__main__":
    main()
