"""Whether a node's device names mean the same cards as its peers' do. Drivers number them as they find them."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from orchestrator.checks.base import Context
from orchestrator.checks.ports.per_node import Readings, per_node
from orchestrator.probes import infiniband, rdma
from orchestrator.probes.infiniband import Status
from orchestrator.probes.nodes import Session
from orchestrator.record.results import Problem, Result
from orchestrator.spec.fabric import Fabric, Node, Port
from orchestrator.spec.values import Device

Slots = tuple[str | None, ...]
"""A PCI address for each lane."""
Rates = tuple[float | None, ...]
"""In Gb/s, for each lane."""


@dataclass(frozen=True)
class Cards:
    """What one node has."""

    node: Node
    addresses: Mapping[str, str]
    """By device name."""
    statuses: Mapping[tuple[str, int], Status]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(port.device for port in self.node.ports)

    @property
    def slots(self) -> Slots:
        return tuple(map(self.addresses.get, self.names))

    def suit(self, fabric: Fabric, names: tuple[str, ...], rates: Rates) -> bool:
        """Whether these devices could be the rails. One that is down has not shown otherwise."""
        found = (self.statuses.get((name, port.number)) for name, port in zip(names, self.node.ports, strict=True))
        return all(
            status
            and status.layer == rdma.designed_layer(fabric)
            and (not status.linked or status.rate_gbps in (fabric.link_gbps, gbps))
            for status, gbps in zip(found, rates, strict=True)
        )

    @property
    def rates(self) -> Rates:
        found = (self.statuses.get((port.device, port.number)) for port in self.node.ports)
        return tuple(status.rate_gbps if status else None for status in found)

    def linked(self, name: str) -> bool:
        return any(status.linked for (device, _), status in self.statuses.items() if device == name)


def judge(fabric: Fabric, nodes: list[Cards]) -> dict[str, Problem]:
    """By node. The model is the commonest layout among the nodes whose devices suit the design."""
    rates: Rates = (None,) * len(fabric.subnets)
    if nodes and not any(cards.suit(fabric, cards.names, rates) for cards in nodes):
        # One slow switch leaves no node that suits the design. The rates that most of them have are then let pass.
        usual, count = Counter(cards.rates for cards in nodes).most_common(1)[0]
        rates = usual if 2 * count > len(nodes) else rates
    sound = [cards for cards in nodes if all(cards.slots) and cards.suit(fabric, cards.names, rates)]
    votes = Counter(cards.slots for cards in sound)
    if not (model := max(sound, key=lambda cards: votes[cards.slots], default=None)):
        return {}
    odd = (cards for cards in nodes if set(cards.slots) != set(model.slots))
    problems = ((each, _compare(fabric, each, model, rates, votes[model.slots] > votes[each.slots])) for each in odd)
    return {cards.node.name: problem for cards, problem in problems if problem}


def _compare(fabric: Fabric, cards: Cards, model: Cards, rates: Rates, outvoted: bool) -> Problem | None:
    at = {address: name for name, address in cards.addresses.items()}
    names = tuple(at.get(slot or "", "") for slot in model.slots)
    suits, same_names = cards.suit(fabric, cards.names, rates), cards.names == model.names
    if not all(names):
        shifted = any(name not in ("", own) for name, own in zip(names, cards.names, strict=True))
        return _card_gone(cards, model, names) if shifted and same_names and not suits else None
    if not cards.suit(fabric, names, rates):
        return None
    # Names that the inventory gives this node alone may well be meant, so those need better evidence.
    if same_names:
        certain = outvoted or not suits
    else:
        certain = not suits and all(cards.linked(name) for name in names if name not in cards.names)
    return _renumbered(fabric, cards, model, names) if certain else None


def _renumbered(fabric: Fabric, cards: Cards, model: Cards, names: tuple[str, ...]) -> Problem:
    node = cards.node
    stray = next(port for port in node.ports if port.device not in names)
    devices = ", ".join(str(Device(name, port.number)) for name, port in zip(names, node.ports, strict=True))
    return Problem(
        status="fail",
        cause="hca-set-differs",
        parts=(node.name,),
        summary=f"{node.name} numbers its RDMA devices otherwise than {model.node.name}: {_what(cards, stray)}.",
        next=f"Give {node.name} an entry of its own under `nodes`, with `devices: [{devices}]`. Those sit at the PCI "
        f"addresses of {model.node.name}'s rails.",
    )


def _what(cards: Cards, port: Port) -> str:
    if not (status := cards.statuses.get((port.device, port.number))):
        return f"it has no {port.device}"
    link = f"{status.layer} at {status.rate_gbps:g} Gb/s" if status.linked and status.rate_gbps else status.layer
    return f"its {port.device} is another card ({cards.addresses.get(port.device, 'not on PCI')}, {link})"


def _card_gone(cards: Cards, model: Cards, names: tuple[str, ...]) -> Problem:
    gone = {port: slot for port, slot, name in zip(cards.node.ports, model.slots, names, strict=True) if not name}
    where = " or ".join(f"{slot} ({port.lane_name} on {model.node.name})" for port, slot in gone.items())
    return Problem(
        status="fail",
        cause="device-missing",
        parts=tuple(port.name for port in gone),
        summary=f"{cards.node.name} has no RDMA device at {where}, and other cards have moved up to take its name.",
        next="Look for the NIC in `lspci` and for driver errors in `dmesg`, then power-cycle the node.",
    )


@dataclass(frozen=True)
class Survey:
    statuses: Readings[Mapping[tuple[str, int], Status]]
    problems: dict[str, Problem] = field(default_factory=dict)
    """By node."""
    cards: Readings[Cards] | None = None

    def result(self, session: Session, port: Port) -> Result:
        """For a port of a node that has a problem."""
        if self.cards:
            self.cards.of(session, port.node)
        problem = self.problems[port.node]
        if port.node in problem.parts or port.name in problem.parts:
            return Result.of("speed", problem)
        return Result(metric="speed", status="blocked", reason="its device name may mean another card")


async def port_statuses(session: Session, node: str) -> Mapping[tuple[str, int], Status]:
    """An Ethernet port's speed comes from ethtool."""
    return await infiniband.statuses(session, node, brief=not session.fabric.infiniband)


async def _cards(session: Session, node: str) -> Cards:
    addresses, statuses = await asyncio.gather(rdma.pci_addresses(session, node), infiniband.statuses(session, node))
    return Cards(session.fabric.node(node), addresses, statuses)


async def survey(context: Context) -> Survey:
    """A node that cannot be read is not compared; its ports' own results say why."""
    fabric, statuses = context.fabric, await per_node(context, port_statuses)
    # Where every node has the planned devices and no others, no name can mean a card that is not a rail.
    if all(found.keys() == {(p.device, p.number) for p in fabric.node(node).ports} for node, found in statuses):
        return Survey(statuses)
    cards = await per_node(context, _cards)
    return Survey(statuses, judge(fabric, [own for _, own in cards]), cards)
