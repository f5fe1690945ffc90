"""`fab accept` tests the fabric with the access that Fabric already has."""

from fabric import task
from invoke import Exit

from orchestrator.api import Refusal, run


@task
def accept(c, inventory="fabric.yaml", apply=False, sim=False):
    try:
        record = run(inventory, apply=apply, sim=sim, fabric_config=c.config)
    except Refusal as refusal:
        raise Exit(str(refusal), refusal.exit_status) from refusal
    for finding in record.findings:
        print(f"{finding.status} {finding.cause}: {finding.summary} {finding.next}")
    print(f"{record.run_id}: {record.verdict}{' (simulated)' if record.simulated else ''}")
    if record.verdict != "pass":
        raise Exit(code=1)
