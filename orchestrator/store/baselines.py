"""Baselines on disk: one numbered file per version, written once."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from orchestrator.store import files
from orchestrator.store.baseline import FORMAT, Baseline
from orchestrator.store.files import StoreError

_SIMULATED = "simulated"
_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
"""Windows has no folders of these names. They get a mark on every system, since baselines are shared through git."""
_MARK = "@"


@dataclass(frozen=True)
class Series:
    """One fabric's baselines. Those of its simulation are a series of their own."""

    root: Path
    fabric: str
    simulated: bool

    def __str__(self) -> str:
        return f"{self.fabric} (simulated)" if self.simulated else self.fabric

    @property
    def directory(self) -> Path:
        folder = _MARK + self.fabric if _DEVICE_NAME.fullmatch(self.fabric) else self.fabric
        return self.root / folder / (_SIMULATED if self.simulated else "")

    def path(self, version: int) -> Path:
        return self.directory / f"{version:04d}.json"

    def versions(self) -> list[int]:
        return sorted(int(path.stem) for path in self.directory.glob("*.json") if re.fullmatch("[0-9]{4,}", path.stem))

    def load(self, name: str) -> Baseline:
        """`name` is a version number, or `latest`."""
        versions = self.versions()
        chosen = versions[-1:] if name == "latest" else [v for v in versions if str(v) == name.lstrip("0")]
        if not chosen:
            has = f"has versions {versions[0]} to {versions[-1]}" if versions else "has none"
            message = f"There is no baseline {name!r} of {self}: {self.directory} {has}."
            raise StoreError("no-such-baseline", f"{message} `railcheck baseline save RUN` makes one.")
        path = self.path(chosen[0])
        baseline = files.read(path, Baseline, FORMAT)
        if baseline.simulated != self.simulated:
            kind = "simulated" if baseline.simulated else "real"
            raise StoreError(
                "not-comparable", f"{path} is of a {kind} fabric, and does not belong with those of {self}."
            )
        return baseline.model_copy(update={"version": chosen[0]})

    def save(self, baseline: Baseline) -> Baseline:
        """Store it as the next version."""
        self.directory.mkdir(parents=True, exist_ok=True)
        while True:
            numbered = baseline.model_copy(update={"version": max(self.versions(), default=0) + 1})
            with files.staged(self.directory, numbered.text()) as temporary:
                try:
                    # A link, unlike a rename, fails if someone else has just taken this number.
                    os.link(temporary, self.path(numbered.version))
                except FileExistsError:
                    continue
            return numbered


def all_series(root: Path) -> list[Series]:
    names = sorted({path.name.removeprefix(_MARK) for path in root.glob("*")})
    candidates = (Series(root, name, simulated) for name in names for simulated in (False, True))
    return [series for series in candidates if series.versions()]
