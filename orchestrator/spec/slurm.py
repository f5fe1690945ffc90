"""How a fabric's nodes are had from Slurm."""

from orchestrator.spec.parts import Frozen


class Slurm(Frozen):
    partition: str | None = None
