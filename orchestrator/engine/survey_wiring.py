"""Finds the cables for `init`: by InfiniBand discovery, from a saved discovery, or by the switches' LLDP."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from orchestrator.engine.draft_wiring import SeenWiring
from orchestrator.lists import grouped, some
from orchestrator.probes import discovery, ethernet, subnet
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.discovery import Neighbour, Unseen
from orchestrator.probes.nodes import Nodes
from orchestrator.spec.fabric import Fabric, Infiniband
from orchestrator.spec.names import check_name
from orchestrator.spec.problems import BadValue
from orchestrator.spec.slurm import THIS_MACHINE, by_number, hostlist
from orchestrator.spec.switch_wiring import PORT
from orchestrator.topology import wiring
from orchestrator.topology.model import Node, Port
from orchestrator.topology.parts import Part
from parsers.subnet import Socket, switches
from parsers.switch import Switch, SwitchPort

# rdma-ndd describes an adapter as HOST DEVICE, and NVIDIA's driver as HOST HCA-N.
_DESCRIBED = re.compile(r"(\S+)(?: (HCA-[0-9]+|[a-z][a-z0-9_]{0,62}))?")


def _is_name(text: str) -> bool:
    try:
        return bool(check_name(text))
    except BadValue:
        return False


def _cages(fabric: Fabric) -> dict[Port, Part]:
    ends = (end for node in fabric.nodes for end in wiring.cages(node, halves=fabric.halves))
    return {port: wiring.cage_part(end) for end in ends for port in end.ports}


async def look(nodes: Nodes, fabric: Fabric) -> SeenWiring | None:
    """`fabric` has the nodes with their rails. None where the switches cannot be asked."""
    nodes.fabric = fabric
    if fabric.infiniband:
        return await _in_band(nodes, fabric)
    return await _by_lldp(nodes, fabric) if fabric.switch_login else None


async def _by_lldp(nodes: Nodes, fabric: Fabric) -> SeenWiring:
    """It logs in to the leaves that the nodes hear, and to their spines only if there could be cores."""
    cages, ours = _cages(fabric), {node.name.partition(".")[0].lower() for node in fabric.nodes}
    ports = [port for port in fabric.ports if port.device]
    heard = await asyncio.gather(*(attempt(discovery.neighbour(nodes.session(), port)) for port in ports))
    places = {
        cages[port]: (far.name, far.port if PORT.fullmatch(far.port or "") else None)
        for port, far in zip(ports, heard, strict=True)
        if isinstance(far, Neighbour) and far.name and _is_name(far.name)
    }
    unseen = next((each for each in heard if isinstance(each, Unseen)), None)
    doubts = [f"No leaf was seen: {unseen.why}. {unseen.remedy}"] if unseen and not places else []

    def usable(port: SwitchPort) -> SwitchPort:
        far = port.neighbor
        named = far and _is_name(far.device) and far.device.partition(".")[0].lower() not in ours
        return port if named else replace(port, neighbor=None)

    async def read(names: Iterable[str]) -> list[Switch]:
        found = await asyncio.gather(*(attempt(ethernet.neighbors(nodes.session(), name)) for name in names))
        doubts.extend(_unread(each) for each in found if isinstance(each, Obstacle))
        return [replace(each, ports=tuple(map(usable, each.ports))) for each in found if isinstance(each, Switch)]

    names = dict.fromkeys(leaf for leaf, _ in places.values())
    leaves = await read(names)
    above = ({far.device for port in leaf.ports if (far := port.neighbor) and far.is_switch} for leaf in leaves)
    pods = wiring.joined_sets(own - names.keys() for own in above)
    spines = await read(sorted(set().union(*pods))) if len(pods) > 1 else []
    return SeenWiring(fabric, [*leaves, *spines], places, doubts)


def _unread(obstacle: Obstacle) -> str:
    return f"Not all switches were read: {obstacle.problem.summary} {obstacle.problem.next}"


async def _in_band(nodes: Nodes, fabric: Fabric) -> SeenWiring:
    found = await subnet.read(nodes.session(), [port for port in fabric.ports if port.device], counters=False)
    seen = _by_guid(fabric, found.switches, found.adapters)
    return replace(seen, doubts=list(map(_unread, found.obstacles)))


def _by_guid(fabric: Fabric, found: Sequence[Switch], adapters: Mapping[str, Port]) -> SeenWiring:
    """A switch whose name cannot stand in an inventory is called by its GUID."""
    taken, cages = {node.name.lower() for node in fabric.nodes}, _cages(fabric)
    names = {s.id: s.name if _is_name(s.name) and s.name.lower() not in taken else f"0x{s.id}" for s in found}

    def renamed(switch: Switch) -> Switch:
        ports = (
            replace(port, neighbor=replace(far, device=names[far.id]))
            if (far := port.neighbor) and far.id in names
            else port
            for port in switch.ports
        )
        return replace(switch, name=names[switch.id], ports=tuple(ports))

    places = {
        cages[own]: (names[switch.id], port.name)
        for switch in found
        for port in switch.ports
        if port.neighbor and (own := adapters.get(port.neighbor.id or ""))
    }
    return SeenWiring(fabric, list(map(renamed, found)), places)


def from_dump(sockets: Sequence[Socket], platform: Fabric, given: Sequence[Node]) -> SeenWiring:
    """The nodes are the hosts that the adapters name, or the `given` ones among them. Raises BadValue."""
    found, wanted = switches(sockets, {}), {node.name: node for node in given}
    cabled = {port.neighbor.id for switch in found for port in switch.ports if port.neighbor}
    adapters = [each for each in sockets if not each.is_switch and each.guid in cabled]
    hosts = _hosts(adapters)
    nameless = len(adapters) - sum(map(len, hosts.values()))
    if missing := [name for name in wanted if name not in hosts]:
        raise BadValue(f"no adapter in it names {some(missing)}", "Write the hosts as the adapters' descriptions do")
    hosts = {name: hosts[name] for name in wanted or sorted(hosts, key=by_number)}
    if not hosts:
        raise BadValue("no adapter on a switch names its host", "Leave the file out, and name the nodes to look at")
    sizes = Counter(map(len, hosts.values()))
    rails = max(sizes, key=lambda size: (size * sizes[size], size))
    whole = Counter(tuple(own) for own in hosts.values() if len(own) == rails)
    nodes, ports = [], dict[str, Port]()
    for name, own in hosts.items():
        like = next((each for each, _ in whole.most_common() if own.keys() <= set(each)), None)
        if like and (2 * len(own) > rails or wanted):
            node = wanted.get(name, Node(name=name, host=name)).having(ports=tuple(_ports(name, like)))
            ports |= {own[device].guid: port for device, port in zip(like, node.ports, strict=True) if device in own}
            nodes.append(node)
    rates = Counter((each.speed_gbps, each.lanes) for each in adapters if each.guid in ports and each.speed_gbps)
    speed_gbps, lanes = max(rates, key=rates.__getitem__, default=(platform.speed_gbps, None))
    infiniband = (platform.infiniband or Infiniband()).having(width=lanes or Infiniband().width)
    fabric = platform.having(
        nodes=tuple(nodes),
        subnets=(None,) * rails,
        planes=1,
        halves=False,
        speed_gbps=speed_gbps,
        infiniband=infiniband,
    )
    doubts = []
    if others := [name for name in hosts if name not in {node.name for node in nodes}]:
        doubts.append(f"Left out, as their adapters are not like the {rails} of most hosts: {hostlist(others)}")
    if nameless and not wanted:
        doubts.append(f"Left out: {nameless} adapters that name no host. `railcheck init HOST...` finds them by GUID")
    if counted := [node.name for node in nodes if not node.ports[0].device and rails > 1]:
        doubts.append(f"The rails of {hostlist(counted)} are taken to be in the order of their adapters' HCA numbers")
    return replace(_by_guid(fabric, found, ports), doubts=doubts)


def _hosts(adapters: Iterable[Socket]) -> dict[str, dict[tuple[str, int], Socket]]:
    """Each one's adapter ports, in order. A name that has the same port twice is that of several hosts."""
    said = ((_DESCRIBED.fullmatch(each.description), each) for each in adapters)
    by_host = grouped((words[1], ((words[2] or "", each.number), each)) for words, each in said if words)
    return {
        name: dict(sorted(own, key=lambda each: (by_number(each[0][0]), each[0][1])))
        for name, own in by_host.items()
        if _is_name(name) and name.partition(".")[0] != THIS_MACHINE and len(dict(own)) == len(own)
    }


def _ports(node: str, devices: Sequence[tuple[str, int]]) -> Iterable[Port]:
    named = not any(name.startswith("HCA-") for name, _ in devices)
    for rail, (name, number) in enumerate(devices):
        yield Port(node=node, rail=rail, device=name if named else "", number=number)
