"""Causes to do with cables that lead to the wrong place."""

from orchestrator.diagnosis.causes.cause import Cause

CAUSES = {
    "rails-crossed": Cause(
        "A cable goes to a port or switch of another rail.", explains=None, node_wide=True, itemised=True
    ),
    "cabling-unknown": Cause("The far end of a port could not be learned.", fabric_wide=True),
}
