"""Causes to do with cables that lead to the wrong place."""

from orchestrator.diagnosis.causes.cause import Cause

CAUSES = {
    "rails-crossed": Cause(
        "A cable goes to a port or switch of another rail or plane.", explains=None, node_wide=True, itemised=True
    ),
    "cables-swapped": Cause("Two cables are each in the other's place.", explains=None, node_wide=True, itemised=True),
    "miscabled": Cause(
        "A cable goes to another switch or port than it should.", explains=None, node_wide=True, itemised=True
    ),
    "cabling-unknown": Cause("The far end of a port could not be learned.", fabric_wide=True),
    "wiring-unseen": Cause("A cable could not be held against the design or the schedule.", fabric_wide=True),
    "switch-misnamed": Cause(
        "A leaf's cables are together, on a switch that has another name.", fabric_wide=True, itemised=True
    ),
    "schedule-off-design": Cause("The schedule puts a cable on another leaf than the design does.", fabric_wide=True),
    "cable-serial-differs": Cause("A cable's serial is not the schedule's.", fabric_wide=True, itemised=True),
}
