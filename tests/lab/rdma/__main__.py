"""Bring the RDMA lab up for trying railcheck by hand: python -m tests.lab.rdma DIR"""

import argparse
import inspect
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.lab.prerequisites import require
from tests.lab.rdma.lab import PROGRAMS, Lab

COMMANDS = (
    "reset",
    "configure",
    "cross_rails",
    "pull_cable",
    "plug_cable",
    "set_speed",
    "set_mtu",
    "slow_rail",
    "stop_guest",
    "start_network_manager",
)


def parameters(lab, name):
    return list(inspect.signature(getattr(lab, name)).parameters)


def usage(lab):
    return "\n".join(" ".join([f"  {name}", *map(str.upper, parameters(lab, name))]) for name in COMMANDS)


def argument(lab, parameter, word):
    value = word if parameter == "node" else int(word)
    choices = {"node": lab.nodes, "rail": lab.rails}.get(parameter)
    if choices and value not in choices:
        raise ValueError(f"{parameter.upper()} is one of {', '.join(map(str, choices))}")
    return value


def obey(lab, name, *words):
    if name not in COMMANDS or len(words) != len(parameters(lab, name)):
        raise ValueError(f"the commands are:\n{usage(lab)}")
    getattr(lab, name)(*(argument(lab, *pair) for pair in zip(parameters(lab, name), words, strict=True)))


def serve(directory):
    require(PROGRAMS)
    directory.mkdir(parents=True, exist_ok=True)
    print("Starting the guests. The first start also builds their image, which takes minutes.", flush=True)
    with Lab(directory) as lab:
        inventory = lab.directory / "fabric.yaml"
        inventory.write_text(lab.inventory())
        print(f"Inventory: {inventory}\nOne command a line; end of input stops the lab.\n{usage(lab)}")
        print("ready", flush=True)
        for words in filter(None, map(str.split, sys.stdin)):
            try:
                obey(lab, *words)
                print("ok", flush=True)
            except (ValueError, RuntimeError, subprocess.TimeoutExpired) as error:
                print(f"error: {error}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.lab.rdma", description=__doc__)
    parser.add_argument("directory", metavar="DIR", type=Path, help="where ssh_config and fabric.yaml are written")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            serve(parser.parse_args().directory)
    except (pytest.skip.Exception, pytest.fail.Exception) as lacking:
        sys.exit(lacking.msg)


if __name__ == "__main__":
    main()
