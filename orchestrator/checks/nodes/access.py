from orchestrator.checks.base import Check, Context, each, passed
from orchestrator.probes import host
from orchestrator.probes.nodes import Session
from orchestrator.record.results import Result
from orchestrator.record.run import BOOT
from orchestrator.spec.fabric import Node


class Access(Check):
    """Logs in to every node."""

    name = "access"
    uses_rails = False

    async def run(self, context: Context) -> None:
        async def test(session: Session, node: Node) -> list[Result]:
            identity = await host.identity(session, node.name)
            context.note(node.name, {"hostname": identity.hostname, "kernel": identity.kernel, BOOT: identity.boot_id})
            return [passed("login", f"{identity.hostname}, Linux {identity.kernel}")]

        await each(context, "login", context.fabric.nodes, test)
