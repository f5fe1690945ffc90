"""Which platform some nodes are, and which of their RDMA ports are the rails. A server has others, for storage."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from orchestrator.engine.survey import SeenNode, SeenPort
from orchestrator.spec.fabric import Fabric

Rails = tuple[tuple[SeenPort, ...], ...]
"""A node's ports by rail, and then by plane."""


def matching_platform(platforms: Sequence[Fabric], seen: Sequence[SeenNode]) -> Fabric | None:
    """The platform whose GPUs and rails half the nodes or more have. The rest may be faulty."""

    def fits(platform: Fabric, node: SeenNode) -> bool:
        model = (platform.gpus.model or "").lower()
        count = sum(number for name, number in node.gpus.items() if model in name.lower())
        return bool(model) and count == platform.gpus.count and bool(_platform_rails(platform, node.ports))

    return next((each for each in platforms if 2 * sum(fits(each, node) for node in seen) >= len(seen)), None)


def find_rails(platform: Fabric, seen: Sequence[SeenNode]) -> list[Rails]:
    """Each node's. Where the platform does not say what to look for, every port on the commoner link layer is one."""
    # Like machines have a rail in the same slot, whatever it is called. Virtual ones make their addresses up.
    slots = Counter(tuple(sorted(port.pci_address or "" for port in node.ports)) for node in seen)
    by_slot = 2 * max(slots.values()) > len(seen)
    ports = [sorted(node.ports, key=lambda port: port.pci_address or "") if by_slot else node.ports for node in seen]
    if any(found := [_platform_rails(platform, own) for own in ports]):
        # On a node that has lost a card, a storage card could make up the number.
        most = max(map(len, ports))
        return [rails if len(own) == most or _one_board(rails) else () for own, rails in zip(ports, found, strict=True)]
    native = Counter(bool(port.infiniband) for own in ports for port in own)
    infiniband = native[True] >= native[False]
    return [tuple((port,) for port in own if bool(port.infiniband) == infiniband) for own in ports]


def _one_board(rails: Rails) -> bool:
    return len({port.board for rail in rails for port in rail}) == 1


def _grouped(ports: Sequence[SeenPort], key: Callable[[SeenPort], Hashable]) -> Rails:
    groups: dict[Hashable, list[SeenPort]] = defaultdict(list)
    for port in ports:
        groups[key(port)].append(port)
    return tuple(map(tuple, groups.values()))


def _platform_rails(platform: Fabric, ports: Sequence[SeenPort]) -> Rails:
    if platform.halves:
        # A port's halves are the same function of different cards. A cabled port goes before an empty one.
        cages = _grouped(ports, lambda port: (port.pci_address or "").rpartition(".")[2])
        whole = [cage for cage in cages if len(cage) == platform.planes]
        return tuple(sorted(whole, key=lambda cage: not any(port.speed_gbps for port in cage))[: platform.rails])
    for alike in _kinds(ports):
        cards = _grouped(alike, lambda port: port.card)
        if len(cards) == platform.rails and len(set(map(len, cards))) == 1:
            return _planes(platform, cards)
    # Or several rails share each card.
    return next((tuple((port,) for port in alike) for alike in _kinds(ports) if len(alike) == platform.rails), ())


def _kinds(ports: Sequence[SeenPort]) -> Iterator[tuple[SeenPort, ...]]:
    """Sets of like ports, told apart ever more finely."""
    sizes = Counter(port.card for port in ports)
    yield from _grouped(ports, lambda port: bool(port.infiniband))
    yield from _grouped(ports, lambda port: (bool(port.infiniband), sizes[port.card]))
    yield from _grouped(ports, lambda port: (bool(port.infiniband), sizes[port.card], port.board))


def _planes(platform: Fabric, cards: Rails) -> Rails:
    """A card's ports are the planes of its rail, unless each could carry a whole rail and only the first is cabled."""
    whole = any((card[0].speed_gbps or 0) >= platform.speed_gbps for card in cards)
    return tuple(card[:1] for card in cards) if whole else cards
