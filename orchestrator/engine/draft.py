"""Writes the inventory for what a survey saw: its nodes, links and subnets."""

import asyncio
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_network
from typing import Literal, TypeVar

from orchestrator.engine.draft_wiring import SeenWiring, draft_wiring
from orchestrator.engine.survey import Rails, SeenNode, SeenPort, find_rails
from orchestrator.probes import ethtool, network, ping
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Nodes
from orchestrator.spec.fabric import Fabric, Infiniband
from orchestrator.spec.links import MOST_CAGES, reached
from orchestrator.spec.slurm import by_number, hostlist
from orchestrator.spec.values import Device
from orchestrator.topology import ip
from orchestrator.topology.model import Node, Port
from orchestrator.topology.parts import Part
from orchestrator.topology.wiring import Cable

Networks = Sequence[Sequence[SeenPort]]
"""For each network, the nodes' ports on it."""

_PRIVATE = tuple(map(ip_network, ("192.168.0.0/16", "172.16.0.0/12", "10.0.0.0/8", "198.18.0.0/15", "fd02::/48")))
# Lower subnets are so often a site's own that one may be routed to without any node being on it.
_FIRST_SPARE = 100
_LINK_BITS = 2


def _family(networks: Networks) -> int:
    """That of most ports. Where they have both, IPv4."""
    versions = Counter(port.subnet.version for network in networks for port in network if port.subnet)
    return 6 if versions[6] > versions[4] else 4


def _held(ports: Sequence[SeenPort], version: int) -> Counter[ip.Subnet]:
    own = (next((subnet for _, subnet in port.held if subnet.version == version), None) for port in ports)
    return Counter(filter(None, own))


def routed_subnets(networks: Networks) -> tuple[Literal["leaf", "link"], list[ip.Subnet]] | None:
    """What has a subnet of its own, and the block that holds each network's. One stray address is not a routed rail."""
    version = _family(networks)
    held = [_held(network, version) for network in networks]
    if not all(len(subnets) > 1 for subnets in held):
        return None
    blocks = [ip.covering(list(subnets)) for subnets in held]
    if any(one.overlaps(other) for one, other in itertools.combinations(blocks, 2)):
        return None
    # An IPv6 link is often given a whole /64.
    alone = version == 6 and all(max(subnets.values()) == 1 for subnets in held)
    if alone or all(ip.host_bits(subnet) <= _LINK_BITS for subnets in held for subnet in subnets):
        return "link", blocks
    return ("leaf", blocks) if all(sorted(subnets.values())[-2] > 1 for subnets in held) else None


def flat_subnets(networks: Networks, seen: Sequence[SeenNode], platform: Fabric, hosts: int) -> list[ip.Subnet]:
    """One for each set of ports, with room for so many hosts."""
    used = {network for node in seen for network in node.networks}
    chosen: list[ip.Subnet] = []
    version = _family(networks)
    for ports in networks:
        held = (subnet for subnet, _ in _held(ports, version).most_common() if subnet.num_addresses >= hosts + 2)
        free = (subnet for subnet in _spare(platform, hosts, version) if not any(map(subnet.overlaps, used)))
        chosen.append(next(subnet for subnet in itertools.chain(held, free) if not any(map(subnet.overlaps, chosen))))
    return chosen


def _spare(platform: Fabric, nodes: int, version: int) -> Iterator[ip.Subnet]:
    usual = (subnet for subnet in platform.subnets if subnet and subnet.version == version)
    yield from (subnet for subnet in usual if subnet.num_addresses >= nodes + 2)
    for block in (block for block in _PRIVATE if block.version == version):
        prefix = min(ip.LINK_PREFIX[version], block.max_prefixlen - (nodes + 1).bit_length())
        yield from itertools.islice(block.subnets(new_prefix=prefix), _FIRST_SPARE, None)


Cages = Mapping[Part, Sequence[SeenPort]]
"""By NODE:railN, its planes or halves."""


@dataclass(frozen=True)
class SeenLinks:
    platform: Fabric
    """With a rail for each of its cages."""
    cages: Cages
    cables: Sequence[Cable]
    assumed: Cable | None = None
    """The one of them that was not seen, between the only two cages that are left."""

    @property
    def untraced(self) -> list[Part]:
        ends = {end for cable in self.cables for end in cable.ends}
        return [cage for cage in self.cages if cage not in ends]


async def trace(nodes: Nodes, platform: Fabric, seen: Sequence[SeenNode]) -> SeenLinks | None:
    """None unless cables from node to node join them all. `nodes` has the fabric that the survey left."""
    if not 3 <= len(seen) <= MOST_CAGES + 1:
        return None
    if len(platform.cages) > platform.rails > 0:
        platform = platform.having(subnets=(None,) * len(platform.cages) * platform.planes)
    found = find_rails(platform, seen)[1]
    cages = {
        Part.rail(each.node.name, number): rail
        for each, rails in zip(seen, found, strict=True)
        for number, rail in enumerate(rails)
    }
    if min(map(len, found)) < 2 or any(port.infiniband for rail in cages.values() for port in rail):
        return None
    # One node's answers rule out a switch, at little cost.
    first = {cage: rail for cage, rail in cages.items() if cage.device == seen[0].node.name}
    if any(len({far.device for far in own}) > 1 for own in (await _by_ping(nodes, first, cages)).values()):
        return None
    heard = await _by_ping(nodes, cages, cages)
    heard |= await _by_serial(nodes, {cage: rail for cage, rail in cages.items() if not heard[cage]})
    order = list(cages)
    cables = [
        Cable(ends=(near, far))
        for near, own in heard.items()
        for far in own
        if len(own) == 1 and heard[far] == {near} and order.index(near) < order.index(far) and near.device != far.device
    ]
    if not cables or len(reached(seen[0].node.name, cables)) < len(seen):
        return None
    left = SeenLinks(platform, cages, cables).untraced
    # Leaving out a cable that is loose would hide the fault.
    assumed = Cable(ends=(left[0], left[1])) if len(left) == 2 and left[0].device != left[1].device else None
    return SeenLinks(platform, cages, [*cables, *filter(None, [assumed])], assumed)


def _port(nodes: Nodes, cage: Part, rail: Sequence[SeenPort]) -> Port:
    device = rail[0].found.device
    return next(port for port in nodes.fabric.node(cage.device).ports if (port.device, port.number) == device)


async def _by_ping(nodes: Nodes, asking: Cages, cages: Cages) -> dict[Part, set[Part]]:
    """The other cages that answer a link-local ping from each."""
    owners = {
        name: cage
        for cage, rail in cages.items()
        for entry in (port.interface for port in rail if port.interface)
        for name in (entry.mac, *(address.cidr.partition("/")[0] for address in network.link_locals(entry)))
    }

    async def heard(cage: Part, rail: Sequence[SeenPort]) -> set[Part]:
        answers = await attempt(ping.far_ends(nodes.session(), _port(nodes, cage, rail))) if rail[0].speed_gbps else {}
        names = () if isinstance(answers, Obstacle) else (mac or address for address, mac in answers.items())
        return {owners[name] for name in names if name in owners} - {cage}

    return dict(zip(asking, await asyncio.gather(*map(heard, asking, asking.values())), strict=True))


async def _by_serial(nodes: Nodes, cages: Cages) -> dict[Part, set[Part]]:
    """Both ends of a copper cable have one serial number, which root can read on a port that has no address."""

    async def serial(cage: Part, rail: Sequence[SeenPort]) -> str | None:
        facts = await attempt(ethtool.cable_facts(nodes.session(), _port(nodes, cage, rail)))
        return None if isinstance(facts, Obstacle) else facts.get("cable serial")

    serials = dict(zip(cages, await asyncio.gather(*map(serial, cages, cages.values())), strict=True))
    return {
        cage: {far for far in cages if own and far != cage and serials[far] == own} for cage, own in serials.items()
    }


Value = TypeVar("Value")

_SHORTEST_RANGE, _DOUBTS_SHOWN = 4, 4
Access = Mapping[str, Mapping[str, str]]
"""The keys of `ssh` and of `kubernetes`."""


def _scalar(text: str) -> str:
    return text if re.fullmatch(r"\w[\w./-]*", text, re.ASCII) else json.dumps(text)


def _mapping(entries: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{key}: {value}" for key, value in entries.items()) + "}"


def _one_or_list(items: Sequence[object]) -> str:
    words = [_scalar(str(item)) for item in items]
    return words[0] if len(words) == 1 else f"[{', '.join(words)}]"


def _commonest(values: Iterable[Value]) -> Value:
    return Counter(values).most_common(1)[0][0]


def _devices(rails: Rails) -> tuple[str, ...]:
    return tuple(port.device for rail in rails for port in rail)


def _opening(platform_name: str, access: Access) -> Iterator[str]:
    yield "# What `railcheck init` saw. Runs are judged against this file, so make it say what was intended."
    yield f"platform: {_scalar(platform_name)}"
    yield from (
        f"{way}: {_mapping({key: _scalar(text) for key, text in keys.items()})}" for way, keys in access.items()
    )


def _usual(found: Sequence[Rails]) -> tuple[Rails, list[Rails]]:
    """The commonest among the nodes that have the most ports, and all of those."""
    most = max(len(_devices(rails)) for rails in found)
    alike = [rails for rails in found if len(_devices(rails)) == most]
    names = _commonest(map(_devices, alike))
    return next(rails for rails in alike if _devices(rails) == names), alike


def with_rails(platform: Fabric, seen: Sequence[SeenNode]) -> Fabric:
    """The fabric as it will be drafted, but for its switches and subnets. Ports that were not told have no device."""
    found = find_rails(platform, seen)[1]
    usual, alike = _usual(found)
    planes, count, nodes = len(usual[0]) if usual else 1, len(_devices(usual)), []
    for each, rails, rack in zip(seen, found, _racks(seen, platform.gpus.nvlink_nodes), strict=True):
        told = [port.found.device for rail in rails for port in rail]
        ports = (
            Port(node=each.node.name, rail=n // planes, plane=n % planes if planes > 1 else None, index=n).having(
                **({"device": told[n].name, "number": told[n].number} if len(told) == count else {})
            )
            for n in range(count)
        )
        nodes.append(each.node.having(ports=tuple(ports), **rack))
    ports_seen = [port for rails in alike for rail in rails for port in rail]
    fastest = max((port.speed_gbps or 0 for port in ports_seen), default=0) * (1 if platform.halves else planes)
    return platform.having(
        nodes=tuple(nodes),
        planes=planes,
        subnets=(None,) * count,
        speed_gbps=platform.speed_gbps if platform.rails or not fastest else fastest,
        infiniband=next((port.infiniband for port in ports_seen if port.infiniband), None),
    )


def draft_of_dump(wiring: SeenWiring, platform_name: str, platform: Fabric, access: Access) -> str:
    """For nodes that were not looked at, and are known only from their adapters."""
    fabric = wiring.fabric
    assert fabric.infiniband
    lines = [*_opening(platform_name, access), "nodes:"]

    def keys(node: Node) -> dict[str, str]:
        devices = [Device(port.device, port.number) for port in node.ports if port.device]
        return _login(node) | ({"devices": _one_or_list(devices)} if devices else {})

    for entries, run in itertools.groupby(fabric.nodes, keys):
        name = _scalar(hostlist(node.name for node in run))
        lines.append(f"  - {_mapping({'name': name} | entries) if entries else name}")
    lines += ["link_layer: infiniband", f"infiniband: {{width: {fabric.infiniband.width}}}"]
    lines += [f"rails: {fabric.rails}", *["planes: 1"] * (platform.planes > 1), f"speed: {fabric.speed_gbps:g} Gb/s"]
    if not platform.gpus.count:
        lines.append("# The file says nothing of GPUs. Give the nodes' `platform`, or `gpus`.")
    return "\n".join([*lines, *_switches(wiring)]) + "\n"


def _switches(wiring: SeenWiring) -> Iterator[str]:
    drafted, login = draft_wiring(wiring), wiring.fabric.switch_login
    if drafted.irregular:
        yield "# Check these against what was intended. A run accepts the cables as they are written here."
        yield from (f"# - {json.dumps(said.rstrip('.'))[1:-1]}." for said in drafted.irregular)
    keys = [f"os: {login.os}"] if login and not wiring.fabric.infiniband else []
    keys += [f"ssh: {{user: {_scalar(login.user)}}}"] if keys and login and login.user else []
    if keys or drafted.lines:
        yield "switches:"
        yield from (f"  {line}" for line in (*keys, *drafted.lines))


def draft(
    seen: Sequence[SeenNode],
    platform_name: str,
    platform: Fabric,
    access: Access,
    links: SeenLinks | None = None,
    wiring: SeenWiring | None = None,
) -> str:
    """Every rail is listed, linked or not: leaving out one whose cable is loose would hide the fault."""
    design, found, doubts = find_rails(links.platform if links else platform, seen)
    usual, alike = _usual(found)
    names = _devices(usual)
    networks = list(zip(*([port for rail in rails for port in rail] for rails in alike), strict=True))
    lines = [
        *_opening(platform_name, access),
        "nodes:",
        *_nodes(seen, found, names, _racks(seen, platform.gpus.nvlink_nodes)),
    ]
    if usual:
        lines += [*_link_layer(networks, platform), *_rails(usual, networks, seen, platform, with_subnets=not links)]
        lines += [*_speed(usual, networks, platform), *(_links(links, seen) if links else ())]
    elif platform.rails:
        lines += [f"link_layer: {_layer(design)}"] if _layer(design) != _layer(platform) else []
        lines += [f"planes: {design.planes}"] if design.planes != platform.planes else []
        lines.append("# No node's rails could be told. A run looks again, and touches no port until it can tell.")
    else:
        lines.append("rails: []")
    lines += [f"# {json.dumps(doubt)[1:-1]}." for doubt in doubts[:_DOUBTS_SHOWN]]
    if usual and (others := _others(seen[found.index(usual)], names)):
        lines.append(f"# Not taken for rails: {', '.join(map(_scalar, others))}")
    if not platform.gpus.count:
        lines += _gpus(seen)
    switches = list(_switches(wiring)) if wiring else []
    if "switches:" not in switches and len(seen) == 2 and usual and _addressed(networks) and routed_subnets(networks):
        switches.append("switches: {}")
    lines += switches
    return "\n".join(lines) + "\n"


def _layer(fabric: Fabric) -> str:
    return "infiniband" if fabric.infiniband else "ethernet"


def _others(node: SeenNode, rails: Sequence[str]) -> list[str]:
    """The devices that carry no rail."""
    used = {port.device.name for port in node.nics.ports if str(port.device) in rails}
    return sorted({port.device.name for port in node.nics.ports} - used, key=by_number)


def _gpus(seen: Sequence[SeenNode]) -> Iterator[str]:
    """A GPU that is on the bus and not listed is counted, so that a run misses it."""
    models = sum((node.gpus for node in seen), Counter[str]())
    model = models.most_common(1)[0][0] if models else ""
    if count := max(node.gpus[model] + node.unlisted_gpus for node in seen):
        note = "  # some are on the PCI bus, and nvidia-smi does not list them" * any(n.unlisted_gpus for n in seen)
        yield f"gpus: {_mapping({'count': str(count)} | ({'model': _scalar(model)} if model else {}))}{note}"


def _login(node: Node) -> dict[str, str]:
    if node.local:
        return {"local": "true", "host": _scalar(node.host)}
    return {"user": _scalar(node.user)} if node.user else {}


def _racks(seen: Sequence[SeenNode], size: int) -> list[dict[str, str]]:
    """For each node, its `rack` key where NVLink joins the nodes in several domains.

    One that has joined none goes with a neighbour whose rack has room: a rack of its own would hide the fault.
    """
    clusters = [each.nvlink_cluster or "" for each in seen]
    if size == 1 or not any(clusters):
        return [{} for _ in seen]
    for n in (n for n, cluster in enumerate(clusters) if not cluster):
        beside = (*clusters[:n][-1:], next(filter(None, clusters[n:]), ""))
        clusters[n] = next((each for each in beside if each and clusters.count(each) < size), str(n))
    numbers = {cluster: number for number, cluster in enumerate(dict.fromkeys(clusters), 1)}
    return [{"rack": f"rack{numbers[cluster]}"} if len(numbers) > 1 else {} for cluster in clusters]


def _nodes(
    seen: Sequence[SeenNode], found: Sequence[Rails], usual: tuple[str, ...], racks: Sequence[dict[str, str]]
) -> Iterator[str]:
    rows = [
        (each.node.name, _login(each.node) | rack, _devices(rails))
        for each, rails, rack in zip(seen, found, racks, strict=True)
    ]
    for (entries, devices), run in itertools.groupby(rows, key=lambda row: row[1:]):
        names = [name for name, _, _ in run]
        note = "" if len(devices) == len(usual) else "  # its RDMA ports are not like the others'"
        if devices != usual and not note:
            entries = entries | {"devices": f"[{', '.join(map(_scalar, devices))}]"}
        for name in map(_scalar, [hostlist(names)] if len(names) >= _SHORTEST_RANGE else names):
            yield f"  - {_mapping({'name': name} | entries) if entries else name}{note}"
    if guessed := [each.node.name for each, rack in zip(seen, racks, strict=True) if rack and not each.nvlink_cluster]:
        yield f"# The GPUs of {hostlist(guessed)} have joined no NVLink domain, so that `rack` is a guess."


def _link_layer(networks: Networks, platform: Fabric) -> Iterator[str]:
    native = [port.infiniband for network in networks for port in network if port.infiniband]
    if bool(native) != bool(platform.infiniband):
        yield f"link_layer: {'infiniband' if native else 'ethernet'}"
    if not native:
        return
    if (usual := _commonest(native)) != (platform.infiniband or Infiniband()):
        yield f"infiniband: {_mapping({'width': str(usual.width), 'pkey': f'0x{usual.pkey:04x}'})}"
    if _addressed(networks):
        addressed = (port for network in networks for port in network if port.subnet)
        yield f"mtu: {_commonest(port.interface.mtu for port in addressed if port.interface)}  # of IPoIB, as seen"


def _addressed(networks: Networks) -> bool:
    """RoCE needs addresses. IPoIB is taken to be planned where most ports have one."""
    ports = [port for network in networks for port in network]
    return not ports[0].infiniband or 2 * sum(bool(port.subnet) for port in ports) > len(ports)


def _rails(
    usual: Rails, networks: Networks, seen: Sequence[SeenNode], platform: Fabric, *, with_subnets: bool
) -> Iterator[str]:
    planes = len(usual[0])
    if planes != platform.planes:
        yield f"planes: {planes}"
    subnets: list[ip.Subnet] = []
    if with_subnets and _addressed(networks) and (routed := routed_subnets(networks)):
        kind, subnets = routed
        yield f"routed: {kind}" + ("  # `switches` has to describe the leaves" if kind == "leaf" else "")
    elif with_subnets and _addressed(networks):
        subnets = flat_subnets(networks, seen, platform, len(seen))
    yield "rails:"
    for index, rail in enumerate(usual):
        own = slice(index * planes, (index + 1) * planes)
        entries = {"device": _one_or_list([port.device for port in rail])}
        if subnets:
            entries["subnet"] = _one_or_list(subnets[own])
        for key in ("vlan", "vrf") if subnets or not with_subnets else ():
            values = [_usual_of(key, network) for network in networks[own]]
            if all(values):
                entries[key] = _one_or_list(values if len(set(values)) > 1 else values[:1])
        if label := dict(enumerate(platform.cages)).get(rail[0].found.position[0]):
            entries["label"] = _scalar(label)
        linked = any(port.speed_gbps for network in networks[own] for port in network)
        yield f"  - {_mapping(entries)}{'' if linked else '  # no link now; delete it if it is not to be cabled'}"


def _usual_of(key: str, ports: Sequence[SeenPort]) -> object:
    """The VLAN or VRF of most of the ports that have been set up."""
    known = [port for port in ports if port.subnet] or ports
    return _commonest(getattr(port.holder, key, None) for port in known)


def _links(links: SeenLinks, seen: Sequence[SeenNode]) -> Iterator[str]:
    yield "links:  # as they are cabled now; railN is a node's cage N"
    halves = [list(zip(*(links.cages[end] for end in cable.ends), strict=True)) for cable in links.cables]
    every = [ends for own in halves for ends in own]
    subnets = iter(flat_subnets(every, seen, links.platform.having(subnets=()), 2))
    for cable, own in zip(links.cables, halves, strict=True):
        ends = ", ".join(json.dumps(end) if _scalar(end.device) != end.device else end for end in cable.ends)
        entries = {"ends": f"[{ends}]", "subnet": _one_or_list([next(subnets) for _ in own])}
        yield f"  - {_mapping(entries)}" + "  # not seen; these are the two cages that are left" * (
            cable is links.assumed
        )
    if links.untraced:
        yield f"# The far ends of {', '.join(links.untraced)} were not seen. List their cables, or delete their rails."


def _speed(usual: Rails, networks: Networks, platform: Fabric) -> Iterator[str]:
    fastest = max(port.speed_gbps or 0 for network in networks for port in network) * (
        1 if platform.halves else len(usual[0])
    )
    advice = "check it against what was bought"
    if platform.rails:
        if fastest and fastest != platform.speed_gbps:
            yield f"# speed: {fastest:g} Gb/s  # the fastest rail seen; the platform has {platform.speed_gbps:g}"
    elif fastest:
        yield f"speed: {fastest:g} Gb/s  # the fastest link seen; {advice}"
    else:
        yield f"speed: {platform.speed_gbps:g} Gb/s  # assumed, as no link is up; {advice}"
