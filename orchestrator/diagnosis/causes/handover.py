"""Causes to do with versions, and with what only a person can see."""

from orchestrator.diagnosis.causes.cause import Cause

CAUSES = {
    "firmware-skew": Cause(
        "A version is not in the approved matrix or, where there is none, is unlike its peers'.",
        fabric_wide=True,
        itemised=True,
    ),
    "version-differs": Cause(
        "A version that the matrix says nothing about is unlike its peers'.", fabric_wide=True, itemised=True
    ),
    "version-not-seen": Cause(
        "A version that the matrix asks for, or that other nodes show, could not be read.",
        symptom=True,
        fabric_wide=True,
        itemised=True,
    ),
    "unconfirmed": Cause("Nobody has confirmed a manual step.", fabric_wide=True, itemised=True),
}
