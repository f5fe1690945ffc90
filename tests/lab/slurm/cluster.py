"""Debian's munged, slurmctld and slurmd on namespace hosts, as plain daemons."""

import secrets
import shlex

from tests.lab.mpi.support import STAND_IN
from tests.lab.namespaces import USER, wait_until

PROGRAMS = ("munged", "runuser", "salloc", "slurmctld", "slurmd")
GPUS = 2
_SETTINGS = f"""
ClusterName=lab
SlurmUser=root
AuthType=auth/munge
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=2
GresTypes=gpu
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool
SlurmctldPidFile=/run/slurm/slurmctld.pid
SlurmdPidFile=/run/slurm/slurmd.pid
SlurmctldLogFile=/var/log/slurmctld
SlurmdLogFile=/var/log/slurmd
NodeName=DEFAULT CPUs=8 Gres=gpu:{GPUS}
"""
_MUNGE = f"""
mkdir -p /run/munge /run/slurm/state /run/slurm/spool
for n in $(seq {GPUS}); do mknod /run/slurm/gpu$n c 1 3; done
echo 'Name=gpu File=/run/slurm/gpu[1-{GPUS}]' >/etc/slurm/gres.conf
echo CgroupPlugin=cgroup/v1 >/etc/slurm/cgroup.conf
cat >/etc/munge/munge.key; chown -R munge: /etc/munge /run/munge; chmod 400 /etc/munge/munge.key
runuser -u munge -- munged --log-file=/run/munge/log --seed-file=/run/munge/seed </dev/null >/dev/null
"""


class Cluster:
    """The host `head` is the controller and the login host. `nodes` are the partition batch."""

    def __init__(self, head, nodes):
        self.head, self.nodes = head, nodes
        self.settings = "\n".join(
            [
                f"SlurmctldHost={head.name}({head.address}){_SETTINGS}",
                *(f"NodeName={node.name} NodeAddr={node.address}" for node in nodes),
                "PartitionName=batch Nodes=ALL Default=YES MaxTime=120",
                f"PartitionName=small Nodes={nodes[0].name}\n",
            ]
        )
        key = secrets.token_hex(64)
        for host in (head, *nodes):
            host.write("/etc/slurm/slurm.conf", self.settings)
            host.sh(_MUNGE, key)
            host.sh(f"{'slurmctld' if host is head else 'slurmd'} </dev/null >/dev/null 2>&1")
        assert wait_until(self.idle, timeout_s=30), head.sh("cat /var/log/slurmctld")

    def states(self):
        return dict(line.split() for line in self.head.sh("sinfo -h -N -p batch -o '%N %T'").splitlines())

    def idle(self):
        return set(self.states().values()) == {"idle"}

    def jobs(self, form="%i"):
        """railcheck's, as long as they hold a node."""
        return self.head.sh(f"squeue -h -n railcheck -o {shlex.quote(form)}").splitlines()

    def occupy(self, node):
        self.head.sh(f"runuser -u {USER} -- salloc --no-shell -J other -t 10 -w {node} </dev/null 2>&1")

    def reset(self):
        self.head.sh(
            f"scancel -u {USER}; scontrol -o show reservation | grep -q Name=ours && scontrol delete reservation=ours;"
            " for node in $(sinfo -h -N -p batch -t drain,down -o %N); do scontrol update node=$node state=resume; done"
        )
        for node in self.nodes:
            node.sh("rm -f /run/lock/*")
        assert wait_until(self.idle, timeout_s=60), self.states()


def strays(hosts, timeout_s=10):
    """What the user still runs there once it has had time to end."""

    def left():
        rows = [row for host in hosts for row in host.sh(f"ps -ww -u {USER} -o stat=,args= || true").splitlines()]
        return [row for row in rows if STAND_IN in row or "srun" in row or "salloc" in row]

    wait_until(lambda: not left(), timeout_s)
    return left()
