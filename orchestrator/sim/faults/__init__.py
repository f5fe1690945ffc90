"""Faults: reading `KIND@PART=VALUE`, and changing the model to match."""

import importlib
import pkgutil
import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from orchestrator.sim.faults.kind import Fault, FaultError, Kind, PartForm, Site, require
from orchestrator.sim.world import World
from orchestrator.spec.fabric import Fabric

_MODULES = [importlib.import_module(module.name) for module in pkgutil.iter_modules(__path__, f"{__name__}.")]
KINDS: tuple[Kind, ...] = tuple(kind for module in _MODULES for kind in getattr(module, "KINDS", ()))
_BY_ID = {kind.id: kind for kind in KINDS}


def parse_fault(text: str, fabric: Fabric) -> Fault:
    """Read `KIND@PART` or `KIND@PART=VALUE`. Raises FaultError."""
    try:
        return _parse(text, fabric)
    except FaultError as error:
        raise FaultError(f"Cannot simulate {text!r}: {error}.") from None


def _nearest(word: str, choices: Iterable[str]) -> str:
    return "".join(f" (did you mean {match}?)" for match in get_close_matches(word, list(choices), n=1, cutoff=0.5))


def _parse(text: str, fabric: Fabric) -> Fault:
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
    kind.check(fault, fabric)
    return fault


def _place(kind: str, part: str, value: str | None, fabric: Fabric) -> tuple[PartForm, Fault]:
    nodes = [node.name for node in fabric.nodes]
    switches = [] if fabric.direct else [f"switch{rail}" for rail in range(len(fabric.subnets))]
    if part in nodes:
        return "NODE", Fault(kind, part, part, value=value)
    if part in switches:
        return "SWITCH", Fault(kind, part, None, rail=switches.index(part), value=value)
    require(not (fabric.direct and re.match(r"switch\d", part)), "two nodes are cabled directly, with no switch")
    node, _, piece = part.partition(":")
    require(node not in switches, f"{node} has no uplinks or other parts")
    require(node in nodes, f"there is no node {node!r}{_nearest(node, nodes + switches)}")
    ports = [f"rail{n}" for n in range(len(fabric.subnets))]
    cards = [f"gpu{n}" for n in range(fabric.gpus.count)]
    if piece in ports:
        return "NODE:railN", Fault(kind, part, node, rail=ports.index(piece), value=value)
    require(piece in cards, f"{node} has no {piece!r}; its parts are: {', '.join(ports + cards) or 'none'}")
    return "NODE:gpuN", Fault(kind, part, node, gpu=cards.index(piece), value=value)


def inject(world: World, faults: Sequence[Fault]) -> None:
    for fault in faults:
        for host in [world.hosts[fault.node]] if fault.node else world.hosts.values():
            ports = [port for port in host.ports if fault.gpu is None and fault.rail in (None, port.rail)]
            cards = [gpu for n, gpu in enumerate(host.compute_gpus) if fault.rail is None and fault.gpu in (None, n)]
            _BY_ID[fault.kind].apply(Site(world, host, ports, cards, fault.value))
    for host in world.hosts.values():
        for port in host.ports:
            world.network.power_on(port)
