"""One Slurm cluster for all the tests of a module: the controller `head`, and the nodes n1 to n4."""

import pytest

from tests.lab.mpi.support import SET_UP, build, fit_out
from tests.lab.namespaces import PROGRAMS, Network
from tests.lab.prerequisites import require
from tests.lab.slurm import cluster as slurm


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    require(programs=(*PROGRAMS, *slurm.PROGRAMS, "ethtool", "gcc", "mpicc"), root=True)
    with Network(tmp_path_factory.mktemp("slurm")) as network:
        yield network


@pytest.fixture(scope="module")
def started(network):
    stand_in = build(network.directory)
    head, *nodes = (network.add_host(name) for name in ("head", "n1", "n2", "n3", "n4"))
    for node in nodes:
        node.sh(SET_UP, stand_in)
        fit_out(node)
    return slurm.Cluster(head, nodes)


@pytest.fixture
def cluster(network, started, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "ssh_config").symlink_to(network.ssh_config)
    started.reset()
    return started
