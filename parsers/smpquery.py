"""smpquery nodeinfo and smpquery nodedesc."""

import re
from dataclasses import dataclass

from parsers.errors import NotThisTool
from parsers.lines import complaint, split

_FIELD = re.compile(r"(Node Description|NodeType|Guid|PortGuid|LocalPort):\.*+(.*)")
_GUID = re.compile(r"0x[0-9a-f]{16}")


@dataclass(frozen=True)
class Node:
    """`nodedesc` gives the description, and `nodeinfo` the rest."""

    description: str | None
    node_type: str | None
    guid: str | None
    port_guid: str | None
    local_port: int | None
    """The port of that node at which the query arrived."""
    error: str | None


def parse(text: str) -> Node:
    lines = split(text)
    fields = {found[1]: found[2] for line in lines.whole if (found := _FIELD.fullmatch(line))}
    refusal = complaint(r"^smpquery: iberror: ", lines.all)
    if not (fields or refusal or any(line.startswith("# Node info:") for line in lines.all)):
        raise NotThisTool("smpquery")
    guid, port_guid = (value if _GUID.fullmatch(value := fields.get(key, "")) else None for key in ("Guid", "PortGuid"))
    number = int(fields["LocalPort"]) if re.fullmatch(r"[0-9]{1,3}", fields.get("LocalPort", "")) else None
    whole = "Node Description" in fields or (guid and port_guid and number is not None)
    error = refusal or (None if whole else "the output ends before the node's port")
    return Node(fields.get("Node Description"), fields.get("NodeType"), guid, port_guid, number, error)
