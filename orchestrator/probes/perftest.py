"""What a node's perftest is, and what it can do."""

from orchestrator.probes.nodes import Session
from parsers import perftest


async def version(session: Session, node: str, tool: str) -> str:
    answer = await session.run(node, tool, "--version")
    return answer.parsed(perftest.parse_version, answer.ran().everything)


async def flags(session: Session, node: str, tool: str) -> frozenset[str]:
    """The options of the build that GPU benchmarks would use. It lists only those that were compiled in."""

    async def learn() -> frozenset[str]:
        answer = await session.run(node, *session.fabric.tools.prefix, session.program(tool), "--help")
        return answer.parsed(perftest.parse_flags, answer.ran(tool).everything, tool)

    return await session.once(node, f"{tool} flags", learn)
