import pytest

from tests.lab.rdma.command import Railcheck


@pytest.fixture
def railcheck(lab, tmp_path):
    """The real command in a process of its own, with an inventory of the lab and limits that suit Soft-RoCE."""
    return Railcheck(lab, tmp_path)


@pytest.fixture
def configured(lab):
    lab.configure()
    return lab
