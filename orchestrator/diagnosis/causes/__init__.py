"""Every cause that a finding can have. A module of this package that has `CAUSES` is found without being listed."""

import importlib
import pkgutil

from orchestrator.diagnosis.causes.cause import Cause

_MODULES = [importlib.import_module(module.name) for module in pkgutil.iter_modules(__path__, f"{__name__}.")]
CAUSES: dict[str, Cause] = {name: cause for module in _MODULES for name, cause in getattr(module, "CAUSES", {}).items()}
