"""Writes the inventory for what a survey saw."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from ipaddress import IPv4Network

from orchestrator.engine.survey import SeenNode
from orchestrator.spec.fabric import Fabric

_PRIVATE = tuple(map(IPv4Network, ("192.168.0.0/16", "172.16.0.0/12", "10.0.0.0/8", "198.18.0.0/15")))
# Lower subnets are so often a site's own that one may be routed to without any node being on it.
_FIRST_SPARE = 100


def _scalar(text: str) -> str:
    return text if re.fullmatch(r"\w[\w./-]*", text, re.ASCII) else json.dumps(text)


def _mapping(entries: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{key}: {value}" for key, value in entries.items()) + "}"


def draft(seen: Sequence[SeenNode], platform_name: str, platform: Fabric, ssh: Mapping[str, str]) -> str:
    """Every port is listed, linked or not: leaving out one whose cable is loose would hide the fault."""
    usual = max(seen, key=lambda node: len(node.ports))
    lines = [
        "# What `railcheck init` saw. Runs are judged against this file, so make it say what was intended.",
        f"platform: {_scalar(platform_name)}",
        *([f"ssh: {_mapping({key: _scalar(value) for key, value in ssh.items()})}"] if ssh else []),
        "nodes:",
        *(f"  - {_node(node, usual)}" for node in seen),
        *_rails(seen, usual, platform),
    ]
    speeds = [port.speed_gbps for node in seen for port in node.ports if port.speed_gbps]
    if speeds and not platform.subnets:
        lines.append(f"speed: {max(speeds):g} Gb/s  # the fastest link seen; check it against what was bought")
    elif usual.ports and not platform.subnets:
        lines.append(
            f"speed: {platform.speed_gbps:g} Gb/s  # assumed, as no link is up; check it against what was bought"
        )
    if usual.gpus and not platform.gpus.count:
        model = sum((node.gpus for node in seen), Counter[str]()).most_common(1)[0][0]
        count = max(node.gpus[model] for node in seen)
        lines.append(f"gpus: {_mapping({'count': str(count), 'model': _scalar(model)})}")
    return "\n".join(lines) + "\n"


def _node(seen: SeenNode, usual: SeenNode) -> str:
    node, devices = seen.node, [port.device for port in seen.ports]
    entries = {"name": _scalar(node.name), **({"user": _scalar(node.user)} if node.user else {})}
    if len(devices) == len(usual.ports) and devices != [port.device for port in usual.ports]:
        entries["devices"] = f"[{', '.join(map(_scalar, devices))}]"
    return _mapping(entries) if len(entries) > 1 else entries["name"]


def _spare(platform: Fabric, nodes: int) -> Iterator[IPv4Network]:
    prefix = min(24, 32 - (nodes + 1).bit_length())
    yield from (subnet for subnet in platform.subnets if subnet and subnet.num_addresses >= nodes + 2)
    for block in _PRIVATE:
        yield from itertools.islice(block.subnets(new_prefix=prefix), _FIRST_SPARE, None)


def _rails(seen: Sequence[SeenNode], usual: SeenNode, platform: Fabric) -> Iterator[str]:
    if not usual.ports:
        yield "rails: []" if not platform.subnets else "# No RDMA port was seen; the platform's rails are assumed."
        return
    used = [network for node in seen for network in node.networks]
    alike = [node for node in seen if len(node.ports) == len(usual.ports)]
    chosen: list[IPv4Network] = []
    yield "rails:"
    for index, port in enumerate(usual.ports):
        ends = [node.ports[index] for node in alike]
        held = [end.subnet for end in ends if end.subnet and end.subnet.num_addresses >= len(seen) + 2]
        free = (subnet for subnet in _spare(platform, len(seen)) if not any(map(subnet.overlaps, used)))
        chosen.append(next(subnet for subnet in itertools.chain(held, free) if not any(map(subnet.overlaps, chosen))))
        note = "" if any(end.speed_gbps for end in ends) else "  # no link now; delete it if it is not to be cabled"
        yield f"  - {_mapping({'device': _scalar(port.device), 'subnet': str(chosen[-1])})}{note}"
