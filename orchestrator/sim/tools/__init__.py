"""The programs on a simulated node. A function marked `installed` is found without being listed."""

import importlib
import pkgutil

from orchestrator.sim.programs import TOOLS, installed_programs

__all__ = ["TOOLS", "installed_programs"]

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
