"""Causes to do with storage, long load and drills."""

from orchestrator.diagnosis.causes.cause import Cause

CAUSES = {
    "storage-unusable": Cause(
        "The storage directory is absent, a device, in memory, or too full to be tested.", fabric_wide=True
    ),
    "storage-not-mounted": Cause("The storage directory is on a node's own disk, unlike the others.", fabric_wide=True),
    "slow-storage": Cause("Storage gives less than the jobs need, or a node less than its peers.", fabric_wide=True),
    "storage-shares-fabric": Cause("Storage and compute traffic slow each other down.", fabric_wide=True),
    "files-left": Cause("The storage check could not remove its files.", fabric_wide=True),
    "thermal-decay": Cause("A port slowed down under long load, as its module grew hot.", explains=None),
    "loss-not-seen": Cause("A drill removed a part, and the fabric did not show it."),
    "rails-not-independent": Cause("Other rails suffered while a drill had one port down."),
    "link-stays-down": Cause("A link did not come back in time after a drill.", explains=None, in_switch=True),
    "settings-lost": Cause("A port came back from a drill without its addresses or routes.", explains=None),
    "failure-domain-differs": Cause("Removing a part cost other ports or paths than the design says."),
    "drill-refused": Cause("A drill was not begun or not finished, because it was unsafe or nobody carried it out."),
}
