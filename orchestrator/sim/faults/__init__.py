"""Faults: reading `KIND@PART=VALUE`, and changing the model to match."""

import importlib
import pkgutil
import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches

from orchestrator.sim import tools
from orchestrator.sim.built import Built, build
from orchestrator.sim.faults.kind import Fault, FaultError, FaultType, PartForm, Site, SwitchSite, require
from orchestrator.sim.switches import Switch
from orchestrator.sim.world import World
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.parts import Part

_MODULES = [importlib.import_module(module.name) for module in pkgutil.iter_modules(__path__, f"{__name__}.")]
# A fault that only one tool shows can sit in that tool's file.
KINDS = [
    each for module in (*_MODULES, *tools.MODULES) for each in vars(module).values() if isinstance(each, FaultType)
]
_BY_ID = {kind.id: kind for kind in KINDS}


def parse_fault(text: str, fabric: Fabric) -> Fault:
    """Read `KIND@PART` or `KIND@PART=VALUE`. Raises FaultError."""
    try:
        return _parse(text, build(fabric))
    except FaultError as error:
        raise FaultError(f"Cannot simulate {text!r}: {error}.") from None


def _nearest(word: str, choices: Iterable[str]) -> str:
    return "".join(f" (did you mean {match}?)" for match in get_close_matches(word, list(choices), n=1, cutoff=0.5))


def _parse(text: str, fabric: Built) -> Fault:
    name, _, rest = text.partition("@")
    part, equals, value = rest.partition("=")
    if name not in _BY_ID:
        raise FaultError(f"there is no fault {name!r}{_nearest(name, _BY_ID)}; `railcheck faults` lists them")
    kind = _BY_ID[name]
    require(part, f"say where it is, as in {kind.example}")
    require(kind.value or not equals, f"{name} takes no value")
    require(value or not equals, f"give {kind.value} after the =")
    form, fault = _place(name, part, value or None, fabric)
    require(form in kind.parts, f"{name} takes {' or '.join(kind.parts)}, as in {kind.example}")
    if "NODE:railN" in kind.parts and form != "NODE:gpuN":
        require(fabric.subnets, "this fabric has no rails")
    for check in kind.checks:
        check(fault, fabric)
    return fault


def _place(kind: str, part: str, value: str | None, fabric: Fabric) -> tuple[PartForm, Fault]:
    nodes = [node.name for node in fabric.nodes]
    leaves = {leaf.name: leaf for leaf in fabric.topology.leaves}
    spines = (*fabric.topology.spines, *fabric.topology.cores)
    whole, _, piece = part.partition(":")
    if whole not in nodes:
        no_switch = fabric.ports and not leaves and re.match(r"switch\d", part)
        require(not no_switch, "two nodes are cabled directly, with no switch")
        known = [*nodes, *leaves, *spines]
        require(whole in known, f"there is no node or switch {whole!r}{_nearest(whole, known)}")
        cables = [link.part for link in fabric.topology.uplinks() if link.part.device == whole]
        require(part == whole or cables, f"{whole} has no uplinks or other parts")
        if part in cables:
            return "SWITCH:uplinkN", Fault(kind, part, None, value=value, switch=whole, uplink=Part(part).number)
        known_parts = f"{whole}:uplinks, and {whole}:uplink0 to uplink{len(cables) - 1}"
        require(part in (whole, f"{whole}:uplinks"), f"the parts of {whole} are {known_parts}")
        form: PartForm = "SWITCH:uplinks" if piece else "SWITCH" if whole in leaves else "SPINE"
        return form, Fault(kind, part, None, value=value, switch=whole)
    if part == whole:
        return "NODE", Fault(kind, part, part, value=value)
    ports: dict[str, tuple[int, int | None]] = {f"rail{rail}": (rail, None) for rail in range(fabric.rails)}
    ports |= {port.rail_name: (port.rail, port.plane) for port in fabric.node(whole).ports}
    cards = [f"gpu{n}" for n in range(fabric.gpus.count)]
    if piece in ports:
        return "NODE:railN", Fault(kind, part, whole, rail=ports[piece][0], plane=ports[piece][1], value=value)
    require(piece in cards, f"{whole} has no {piece!r}; its parts are: {', '.join([*ports, *cards]) or 'none'}")
    return "NODE:gpuN", Fault(kind, part, whole, gpu=cards.index(piece), value=value)


def _sites(world: World, fault: Fault) -> Iterator[Site]:
    if fault.node:
        host = world.hosts[fault.node]
        ports = [p for p in host.ports if fault.rail in (None, p.rail) and fault.plane in (None, p.design.plane)]
        cards = [gpu for n, gpu in enumerate(host.compute_gpus) if fault.rail is None and fault.gpu in (None, n)]
        yield Site(world, host, ports if fault.gpu is None else [], cards, fault.value, fault.part == fault.node)
        return
    for host in world.hosts.values():
        if ports := [port for port in host.ports if port.switch and port.switch.name == fault.switch]:
            yield Site(world, host, ports, [], fault.value)


def _switch_site(world: World, switch: Switch, fault: Fault) -> SwitchSite:
    if fault.uplink is not None:
        cables = [cable for cable in switch.uplinks if cable.part == fault.part]
        return SwitchSite(world, switch, cables, fault.value, "SWITCH:uplinkN")
    if fault.on_uplinks:
        return SwitchSite(world, switch, switch.uplinks, fault.value, "SWITCH:uplinks")
    if switch.design.ports:
        return SwitchSite(world, switch, None, fault.value, "SWITCH")
    return SwitchSite(world, switch, [*switch.downlinks, *switch.uplinks], fault.value, "SPINE")


def inject(world: World, faults: Sequence[Fault]) -> None:
    for fault in faults:
        kind = _BY_ID[fault.kind]
        in_switch = _switch_site(world, world.switches[fault.switch], fault) if fault.switch else None
        if in_switch and in_switch.uplinks and kind.on_uplink:
            kind.on_uplink(in_switch)
        elif in_switch and kind.in_switch:
            kind.in_switch(in_switch)
        else:
            for site in _sites(world, fault):
                kind.apply(site)
    for switch in world.switches.values():
        switch.reroute()
    for host in world.hosts.values():
        for port in host.ports:
            world.network.power_on(port)
        host.gpus = [gpu for gpu in host.gpus if gpu.function.address in host.tree.by_address]
