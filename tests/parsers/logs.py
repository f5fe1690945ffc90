"""The logs that the parsers' tests read: our own samples, and the corpus of real ones."""

import json
import os
from pathlib import Path

import pytest

from parsers.registry import TOOLS

SAMPLES = Path(__file__).with_name("samples")
CORPUS = Path(os.environ["RAILCHECK_CORPUS"]) if os.environ.get("RAILCHECK_CORPUS") else None


def sample(name):
    return (SAMPLES / f"{name}.txt").read_text(encoding="utf-8")


def manifest():
    entries = json.loads((CORPUS / "manifest.json").read_text(encoding="utf-8")) if CORPUS else []
    return [entry for entry in entries if entry["file"].split("/")[0] in TOOLS]


def every_log():
    """Test parameters: a parser, and the text of a log for it."""
    paths = [path for path in sorted(SAMPLES.glob("*/*.txt")) if path.parent.name in TOOLS]
    paths += [CORPUS / entry["file"] for entry in manifest()]
    return [
        pytest.param(TOOLS[path.parent.name], path.read_text(encoding="utf-8"), id=f"{path.parent.name}/{path.stem}")
        for path in paths
    ]
