"""The causes that bear on other findings, or that several checks give.

A module of this package that has `CAUSES` is found without being listed.
"""

import importlib
import pkgutil

from orchestrator.diagnosis.causes.cause import Cause


class _Causes(dict[str, Cause]):
    def __missing__(self, name: str) -> Cause:
        """One that a check keeps to itself, or that a stored run has from another release, bears on no other."""
        return Cause(name)


_MODULES = [importlib.import_module(module.name) for module in pkgutil.iter_modules(__path__, f"{__name__}.")]
CAUSES = _Causes(entry for module in _MODULES for entry in getattr(module, "CAUSES", {}).items())
