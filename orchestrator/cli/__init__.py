"""The `railcheck` command: a thin entry point over the engine."""

from orchestrator.cli.app import main

__all__ = ["main"]
