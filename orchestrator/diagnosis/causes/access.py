"""Causes to do with reaching a node and running its tools."""

from orchestrator.diagnosis.causes.cause import Cause

CAUSES = {
    "node-unreachable": Cause("SSH could not connect, or the connection was lost.", stops_tools=True),
    "host-key-unknown": Cause("The node's host key is not in known_hosts."),
    "host-key-changed": Cause("The node's host key differs from the one in known_hosts."),
    "login-refused": Cause("The node refused every key and password."),
    "duplicate-node": Cause("Two names in the inventory are one machine."),
    "node-out-of-service": Cause("Slurm has a node drained or down, or does not know it, so it was left alone."),
    "allocation-refused": Cause("Slurm could not be asked, or gave no allocation.", fabric_wide=True),
    "allocation-lost": Cause("Slurm took nodes back during the run, so their tests were stopped.", fabric_wide=True),
    "launch-refused": Cause("srun could not start a job inside the allocation.", fabric_wide=True),
    "no-sudo": Cause("Something that needs root was refused."),
    "tool-missing": Cause("A program is not on the node.", itemised=True),
    "tool-failed": Cause(
        "A program failed, or printed something that could not be trusted.", symptom=True, itemised=True
    ),
    "tool-hangs": Cause("A program did not finish by its deadline.", symptom=True),
    "perftest-unsuitable": Cause("The perftest build cannot use GPU memory as the platform needs."),
    "memlock-low": Cause("A login may lock too little memory for RDMA.", stops_tools=True),
}
