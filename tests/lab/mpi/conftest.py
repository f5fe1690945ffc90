"""Namespace hosts with Open MPI, the stand-in, and a docker0 that has the same address on each."""

import base64
import subprocess
from pathlib import Path

import pytest

from tests.lab.mpi.support import STAND_IN
from tests.lab.namespaces import PROGRAMS, Network
from tests.lab.prerequisites import require

SET_UP = f"""
mkdir -p /opt/railcheck/bin; mkdir -m 1777 /run/lock; mount -t tmpfs none /dev/shm
base64 -d >/opt/railcheck/bin/{STAND_IN}; chmod 755 /opt/railcheck/bin/{STAND_IN}
ip link add docker0 type bridge; ip address add 172.17.0.1/16 dev docker0; ip link set docker0 up
"""


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    require(programs=(*PROGRAMS, "fish", "gcc", "mpicc", "mpirun", "tcsh"), root=True)
    binary = tmp_path_factory.mktemp("mpi") / STAND_IN
    subprocess.run(["mpicc", "-o", binary, Path(__file__).with_name(f"{STAND_IN}.c")], check=True)
    return base64.b64encode(binary.read_bytes()).decode()


@pytest.fixture
def network(stand_in, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with Network(tmp_path) as network:
        yield network


@pytest.fixture
def hosts(network, stand_in):
    """hosts(2) makes n1 and n2."""

    def make(count):
        made = [network.add_host(f"n{number}") for number in range(1, count + 1)]
        for host in made:
            host.sh(SET_UP, stand_in)
        return made

    return make
