"""What a path on a node is, and the file system that holds it."""

from dataclasses import dataclass

from orchestrator.probes.nodes import Session


@dataclass(frozen=True)
class FileSystem:
    kind: str
    """As `stat` names it, such as lustre, nfs or ext2/ext3."""
    free_bytes: int
    """For a user who is not root."""


async def kind_of(session: Session, node: str, path: str) -> str | None:
    """What the path leads to, such as `directory` or `block special file`. None where there is nothing."""
    answer = (await session.run(node, "stat", "-L", "-c", "%F", "--", path)).ran()
    if not answer.output.ok and "No such file or directory" in answer.output.stderr:
        return None
    return answer.text().strip()


async def holding(session: Session, node: str, path: str) -> FileSystem:
    answer = await session.run(node, "stat", "-f", "-c", "%a %S %T", "--", path)
    match answer.text().strip().split(" ", 2):
        case [blocks, block_bytes, kind] if blocks.isdecimal() and block_bytes.isdecimal():
            return FileSystem(kind, int(blocks) * int(block_bytes))
    raise answer.unreadable("it does not show the free space")
