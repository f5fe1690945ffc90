"""Fixtures of the RDMA lab."""

import pytest

from tests.lab.prerequisites import require
from tests.lab.rdma.lab import PROGRAMS, Lab


@pytest.fixture(scope="session")
def booted_lab(tmp_path_factory):
    """The guests, booted once and in whatever state the last test left them."""
    require(PROGRAMS)
    with Lab(tmp_path_factory.mktemp("rdma-lab")) as lab:
        yield lab


@pytest.fixture
def lab(booted_lab):
    """Two guests fresh from the box: cabled straight, with their rails down and unaddressed."""
    booted_lab.reset()
    return booted_lab
