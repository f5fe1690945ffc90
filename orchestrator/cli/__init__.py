"""The `railcheck` command: a thin entry point over the engine."""

from orchestrator.cli.entry import main

__all__ = ["main"]
