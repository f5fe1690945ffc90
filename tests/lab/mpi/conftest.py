"""Namespace hosts with Open MPI, the stand-in, and a docker0 that has the same address on each."""

import pytest

from tests.lab.mpi.support import SET_UP, build
from tests.lab.namespaces import PROGRAMS, Network
from tests.lab.prerequisites import require


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    require(programs=(*PROGRAMS, "fish", "gcc", "mpicc", "mpirun", "tcsh"), root=True)
    return build(tmp_path_factory.mktemp("mpi"))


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
