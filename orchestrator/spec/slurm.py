"""How a fabric's nodes are had from Slurm."""

from orchestrator.spec.parts import Frozen, Node

THIS_MACHINE = "localhost"
"""As a login host, it is reached without SSH."""


class Slurm(Frozen):
    partition: str | None = None
    login: Node | None = None
    """Where Slurm is asked. None is the first node that answers."""
    count: int | None = None
    account: str | None = None
    qos: str | None = None
    reservation: str | None = None
    time_limit_s: float | None = None
    mpi: str = "pmix"
    salloc: tuple[str, ...] = ()
    srun: tuple[str, ...] = ()
    stand_ins: bool = False
    """Slurm has not been asked yet, and the fabric's nodes are made up."""
