"""What a run is asked to do, and by whom."""

import getpass
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

INVENTORY = Path("fabric.yaml")


@dataclass(frozen=True, kw_only=True)
class Request:
    """The fields are the options of `railcheck run`."""

    inventory: Path | None = None
    playbook: str | None = None
    steps: str | None = None
    nodes: str | None = None
    apply: bool = False
    persist: bool = False
    sim: bool = False
    machine: str | None = None
    faults: Sequence[str] = ()
    seed: int | None = None
    resume: str | None = None
    replay: str | None = None
    baseline: str | None = None
    accept_new_host_keys: bool = False
    allow_drills: bool = False
    confirm: Sequence[int] = ()
    operator: str | None = None
    notify: bool | None = None
    """None leaves it to the kind of run."""
    runs_dir: Path = Path("runs")
    baselines_dir: Path = Path("baselines")
    pace: float = 0
    """Real seconds for each simulated one."""
    fabric_config: object = None
    """The configuration of a fabfile."""


def login_name() -> str:
    """Empty where the user id has no name, as in a container."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return ""
