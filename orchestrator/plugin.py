"""All that a check from another package imports. docs/reference/python.md describes it."""

from orchestrator.checks.base import Check, Requires
from orchestrator.probes.nodes import Session
from orchestrator.record.causes import Cause
from orchestrator.record.results import Limit, Problem, Result
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.model import Node, Port
from orchestrator.transport.requests import Command, Output, Simulated

__all__ = [
    "Cause",
    "Check",
    "Command",
    "Fabric",
    "Limit",
    "Node",
    "Output",
    "Port",
    "Problem",
    "Requires",
    "Result",
    "Session",
    "Simulated",
]
