"""Which switch that was read is which of the design, and which of its ports hold the design's cables. No I/O.

A design that does not state its ports only asks for so many cables between two switches. Its uplinks are then counted
in the order of the lower switch's ports.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, repeat
from statistics import median_high

from orchestrator.checks.cabling import labels
from orchestrator.checks.cabling.schedule import UplinkSchedule, WantedUplink
from orchestrator.diagnosis.findings import in_order
from orchestrator.lists import grouped
from orchestrator.record.switches import SeenEnd
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.model import End, Link, Port
from orchestrator.topology.parts import Part
from parsers.switch import Neighbor, Switch, SwitchPort

Socket = tuple[str, str]
"""A switch by its name in the design, and one of its ports by the switch's name for it."""


@dataclass(frozen=True)
class Found:
    """The switches, by their names in the design."""

    switches: Mapping[str, Switch]
    """Those that were read."""
    names: Mapping[str, str]
    """By what a switch is called in LLDP, in discovery or in a schedule."""
    node_ports: Mapping[Port, Socket] = field(default_factory=dict)
    tiers: Mapping[str, int] = field(default_factory=dict)
    """Of the InfiniBand switches that carry the nodes' traffic. Those that the design lacks go by their own names."""
    built_otherwise: bool = False
    """The design's spines are not the subnet's, so only each leaf's number of uplinks can be compared."""

    def named(self, name: str) -> str | None:
        return self.names.get(name.lower()) or self.names.get(labels.short_name(name))

    def far_switch(self, port: SwitchPort) -> str | None:
        return self.named(port.neighbor.device) if port.up and port.neighbor else None

    @cached_property
    def _called(self) -> dict[str, str]:
        heard = (port.neighbor.device for switch in self.switches.values() for port in switch.ports if port.neighbor)
        called = {name: own for own in heard if (name := self.named(own))}
        return called | {name: switch.hostname or switch.name for name, switch in self.switches.items()}

    @cached_property
    def _ports(self) -> dict[Socket, SwitchPort]:
        ports = [(name, port) for name, switch in self.switches.items() for port in switch.ports]
        aliased = {(name, port.alias): port for name, port in ports if port.alias}
        return aliased | {(name, port.name): port for name, port in ports}

    def plug(self, switch: str, name: str | None) -> "Plug":
        port = self._ports.get((switch, name or ""))
        return Plug(switch, self._called.get(switch, switch), port.name if port else name, port)

    def socket(self, switch: str, name: str) -> Socket:
        """With the port's own name in place of an alias."""
        return switch, self.plug(switch, name).name or name


@dataclass(frozen=True)
class Plug:
    """A switch's end of a cable."""

    switch: str
    called: str
    name: str | None
    port: SwitchPort | None
    """None where it was not read, or is not known."""

    @property
    def serial(self) -> str | None:
        return self.port.transceiver.serial if self.port and self.port.transceiver else None

    @property
    def seen(self) -> SeenEnd:
        return SeenEnd(switch=self.switch, called=self.called, port=self.name, serial=self.serial)

    @property
    def place(self) -> str:
        return str(self.seen.having(serial=None))

    def __str__(self) -> str:
        return str(self.seen)


@dataclass(frozen=True, eq=False)
class Cable:
    part: Part
    lower: Plug
    upper: Plug
    gbps: float
    joined: bool
    """One end has seen the other. Otherwise they are where the cable should be."""
    meant: Plug | None = None
    """The upper end that it should have, where that is another."""
    moved_to: Plug | None = None
    """A port of the lower switch that has a cable for which this one's is empty."""
    row: WantedUplink | None = None
    """The schedule's."""
    unknown_port: str | None = None
    """One that is stated for it, and that fits none of its switch's."""
    designed: bool = True
    """Otherwise `gbps` is that of its peers."""

    @property
    def serial(self) -> str | None:
        return self.row.serial if self.row else None

    @property
    def ends(self) -> tuple[Plug, Plug]:
        return self.lower, self.upper

    def __str__(self) -> str:
        return f"The cable {self.part}, from {self.lower} to {self.upper},"


def on_ethernet(fabric: Fabric, switches: Mapping[str, Switch], facts: Mapping[str, Mapping[str, str]]) -> Found:
    """Each was reached by its name in the design. `facts` has what the nodes' ports heard by LLDP."""
    names = {name.lower(): name for name in fabric.as_designed.topology.switches}
    hostnames = {name: each.hostname.lower() for name, each in switches.items() if each.hostname}
    spelled = grouped((own, name) for name, full in hostnames.items() for own in {full, labels.short_name(full)})
    # Switches may differ only in their domains, or all still have the name that they came with.
    names |= {own: called[0] for own, called in spelled.items() if len(called) == 1}
    switches = {
        name: _unheard(switch, {own for own in hostnames.values() if len(spelled[own]) > 1})
        for name, switch in switches.items()
    }
    found = _with_spines(fabric, Found(switches, names), {labels.short_name(node.name) for node in fabric.nodes})
    heard = {
        (labels.short_name(port.neighbor.device), port.neighbor.port): (name, port.name)
        for name, switch in switches.items()
        for port in switch.ports
        if port.neighbor
    }
    sockets = {}
    for port in fabric.topology.plugs:
        own, host = facts.get(port.name, {}), facts.get(port.node, {}).get("hostname", port.node)
        said = found.named(own.get("switch", "")) or "", own.get("switch port", "")
        socket = (
            found.socket(*said)
            if found.plug(*said).port
            else heard.get((labels.short_name(host), own.get("netdev", "")))
        )
        if socket:
            sockets[port] = socket
    return replace(found, node_ports=sockets)


def _unheard(switch: Switch, ambiguous: Collection[str]) -> Switch:
    """Without the neighbours whose name several switches have."""
    unclear = {p.name: own for p in switch.ports if p.neighbor and (own := p.neighbor.device.lower()) in ambiguous}
    if not unclear:
        return switch
    why = f"Several switches call themselves {min(unclear.values())}, so LLDP cannot tell them apart."
    ports = tuple(replace(port, neighbor=None) if port.name in unclear else port for port in switch.ports)
    return replace(switch, ports=ports, unread={**switch.unread, "neighbors": why})


def _with_spines(fabric: Fabric, found: Found, not_spines: Collection[str]) -> Found:
    """A spine that no name has given away is the next unknown switch that its leaves have in common."""
    names = dict(found.names)
    for spines, leaves in grouped((leaf.spines, leaf.name) for leaf in fabric.topology.leaves).items():
        read = [found.switches[name] for name in leaves if name in found.switches]
        heard = [
            (switch.name, port.neighbor.device.lower())
            for switch in read
            for port in switch.ports
            if port.up and port.neighbor and port.neighbor.is_switch is not False
        ]
        known = {*found.switches, *(found.named(own) for _, own in heard)}
        under = Counter(own for _, own in dict.fromkeys(heard))
        strangers = [
            own
            for own, count in under.most_common()
            if 2 * count > len(read) and not (found.named(own) or own in names or labels.short_name(own) in not_spines)
        ]
        names |= zip(strangers, (name for name in spines if name not in known), strict=False)
    return replace(found, names=names)


def cables(fabric: Fabric, found: Found, schedule: UplinkSchedule) -> list[Cable]:
    """One for each uplink of the design, and for each further cable between the switches."""
    designed = grouped((link.part.device, link) for link in fabric.topology.uplinks())
    wanted, rows = {}, dict[Part, WantedUplink]()
    for name, links in designed.items():
        wanted[name], own = _scheduled(found, _as_built(found, links), schedule)
        rows |= own
    matcher = _Matcher(fabric, found, wanted)
    matched = [replace(cable, row=rows.get(cable.part)) for name in wanted for cable in matcher.of(name)]
    return [*matched, *_undesigned(found, matched)]


def _as_built(found: Found, links: Sequence[Link]) -> Sequence[Link]:
    """A leaf's uplinks, to the spines that they reach. One that is missing belongs where its peers have one more."""
    name = links[0].part.device
    if not (found.built_otherwise and name in found.switches):
        return links

    def above(leaf: str) -> Counter[str]:
        far = map(found.far_switch, found.switches[leaf].ports)
        return Counter(each for each in far if each and found.tiers.get(each) == 1)

    own = above(name)
    peers = (above(leaf) for leaf, tier in found.tiers.items() if tier == 0 and own.total() < len(links))
    usual = max((peer for peer in peers if peer & own), key=Counter.total, default=own)
    spines = chain(own.elements(), (usual - own).elements(), repeat("unseen-spine"))
    return [replace(link, ends=(link.ends[0], End(spine))) for link, spine in zip(links, spines, strict=False)]


def _undesigned(found: Found, matched: Sequence[Cable]) -> list[Cable]:
    """The other cables that the nodes' traffic can take, each to be as fast as most of its upper switch's."""
    taken = {(end.switch, end.name) for cable in matched for end in cable.ends}
    pairs: list[tuple[Plug, Plug]] = []
    for name in found.tiers:
        for port in found.switches[name].ports:
            far = found.far_switch(port)
            if port.neighbor and far and far in found.tiers and (name, port.name) not in taken:
                pairs.append((found.plug(name, port.name), found.plug(far, port.neighbor.port)))
                taken.add((far, port.neighbor.port))
    speeds = grouped((upper.switch, lower.port.speed_gbps or 0) for lower, upper in pairs if lower.port)
    numbers, further = Counter(cable.part.device for cable in matched), []
    for lower, upper in pairs:
        part = Part.uplink(lower.switch, numbers[lower.switch])
        numbers[lower.switch] += 1
        further.append(Cable(part, lower, upper, median_high(speeds[upper.switch]), joined=True, designed=False))
    return further


def _scheduled(
    found: Found, links: Sequence[Link], schedule: UplinkSchedule
) -> tuple[list[Link], dict[Part, WantedUplink]]:
    """One switch's uplinks with the ports that the installer's rows give them, and the row of each that has one."""
    name, left, taken = links[0].part.device, list(links), list[tuple[Link, WantedUplink | None]]()
    own_rows = (row for row in schedule if name in (found.named(row.lower), found.named(row.upper)))
    turned = (each for row in own_rows for each in (row, row.turned()) if found.named(each.lower) == name)
    by_port = grouped((row.lower_port, row) for row in turned if row.lower_port)
    for row in (max(by_port[port], key=lambda row: bool(row.upper_port)) for port in in_order(by_port)):
        if alike := [link for link in left if link.ends[1].device == found.named(row.upper)]:
            left.remove(link := min(alike, key=partial(_unlikeness, row.lower_port)))
            taken.append((link, row))
    # The design's own ports keep their numbers, and the others are counted in the order of the rows.
    unstated, placed, rows = (link.part for link in links if not link.ends[0].label), [], {}
    for link, own in (*taken, *((link, None) for link in left)):
        (lower, upper), part = link.ends, link.part if link.ends[0].label else next(unstated)
        if own:
            rows[part] = own
            lower, upper = lower._replace(label=own.lower_port), upper._replace(label=own.upper_port or upper.label)
        placed.append(replace(link, part=part, ends=(lower, upper)))
    return sorted(placed, key=lambda link: link.part.number or 0), rows


def _unlikeness(port: str, link: Link) -> tuple[bool, ...]:
    """The design and the schedule may spell a port differently, as 33 and Ethernet33/1."""
    own, stated = labels.numbers(port), labels.numbers(link.ends[0].label or "")
    return own != stated, not stated or not (set(own) <= set(stated) or set(stated) <= set(own)), bool(stated)


def unjudged(found: Found, matched: Sequence[Cable], schedule: UplinkSchedule) -> list[WantedUplink]:
    """The rows that no cable was compared with, though they name a cable's port or both of its switches."""
    if not schedule:
        return []

    def key(row: WantedUplink) -> tuple[str | None, ...]:
        return found.named(row.lower), row.lower_port, found.named(row.upper)

    upper_ports = {key(cable.row): cable.row.upper_port for cable in matched if cable.row}
    joined = {(cable.lower.switch, cable.upper.switch) for cable in matched}
    ends = [(end.switch, end.name) for cable in matched for end in cable.ends if end.name]
    held = {*ends, *((switch, str(number)) for switch, name in ends for number in labels.numbers(name)[:1])}

    def compared(row: WantedUplink) -> bool:
        return key(row) in upper_ports and row.upper_port in (None, upper_ports[key(row)])

    def ours(row: WantedUplink) -> bool:
        switch, port, far = key(row)
        return (switch, far) in joined or found.socket(switch or "", port or "") in held

    both_ways = ((row, row.turned()) for row in schedule)
    return [ways[0] for ways in both_ways if any(map(ours, ways)) and not any(map(compared, ways))]


class _Matcher:
    def __init__(self, fabric: Fabric, found: Found, wanted: Mapping[str, Sequence[Link]]) -> None:
        whole = fabric.as_designed.topology
        self._found, self._wanted = found, wanted
        self._tier = dict.fromkeys(whole.switches, 0) | dict.fromkeys(whole.spines, 1) | dict.fromkeys(whole.cores, 2)
        if found.built_otherwise:
            self._tier |= {name: tier for name, tier in found.tiers.items() if tier == 1}
        self._taken = set(found.node_ports.values())
        self._up = self._joined()
        self._spelling = labels.learn(pair for name in wanted for pair in self._label_pairs(name))

    def _joined(self) -> dict[str, dict[str, Socket]]:
        """By a switch and its port, the port above that the cable leads to. Either end may have seen it."""
        joined: dict[str, dict[str, Socket]] = {name: {} for name in self._tier}
        for name, switch in self._found.switches.items():
            for port in switch.ports if name in self._tier else ():
                if not (port.neighbor and (far := self._found.far_switch(port)) in self._tier):
                    continue
                if self._tier[far] > self._tier[name]:
                    joined[name].setdefault(port.name, self._found.socket(far, port.neighbor.port))
                elif self._tier[far] < self._tier[name] and self._is_there(far, port.neighbor):
                    joined[far][self._found.socket(far, port.neighbor.port)[1]] = name, port.name
        return {name: {port: own[port] for port in in_order(own)} for name, own in joined.items()}

    def _is_there(self, switch: str, far: Neighbor) -> bool:
        """LLDP may spell a port otherwise than its switch does, which has then listed the cable itself."""
        return switch not in self._found.switches or bool(self._found.plug(switch, far.port).port)

    def _label_pairs(self, name: str) -> Iterable[tuple[str, str]]:
        """Stated and seen, in order, wherever two switches have as many cables as they should."""
        seen = grouped((above, (port, far_port)) for port, (above, far_port) in self._up[name].items())
        for above, links in grouped((link.ends[1].device, link) for link in self._wanted[name]).items():
            for link, ports in zip(links, seen[above], strict=True) if len(links) == len(seen[above]) else ():
                for end, own in zip(link.ends, ports, strict=True):
                    port = self._found.plug(end.device, own).port
                    yield from ((end.label, each) for each in (own, port and port.alias) if end.label and each)

    def _stated(self, end: End) -> str | None:
        """The switch's own name for the port that the design states."""
        if not (label := end.label) or self._found.plug(end.device, label).port:
            return self._found.plug(end.device, label).name
        switch = self._found.switches.get(end.device)
        ports = [(port.alias, port.name) for port in switch.ports] if switch else [(p,) for p in self._up[end.device]]
        return next(
            (names[-1] for names in ports if any(own and self._spelling.same(label, own) for own in names)), None
        )

    def of(self, name: str) -> list[Cable]:
        links, spare = self._wanted[name], dict(self._up[name])
        stated = {link: port for link in links if (port := self._stated(link.ends[0]))}
        found = {link: self._cable(link, port, spare.pop(port, None)) for link, port in stated.items()}
        free = [link for link in links if link not in stated]
        for link, cable in found.items():
            needed = sum(each.ends[1].device == cable.upper.switch for each in free)
            others = [port for port, (above, _) in spare.items() if above == cable.upper.switch][needed:]
            if others and not cable.joined:
                del spare[others[0]]
                found[link] = replace(cable, moved_to=self._found.plug(name, others[0]))
        rest = self._by_count(name, free, spare, set(stated.values()))
        parts = [link.part for link in free] + [Part.uplink(name, len(links) + n) for n in range(len(rest))]
        numbered = (replace(cable, part=part) for cable, part in zip(rest, parts, strict=False))
        return sorted((*found.values(), *numbered), key=lambda cable: cable.part.number or 0)

    def _cable(self, link: Link, port: str | None, above: Socket | None) -> Cable:
        lower, end = self._found.plug(link.part.device, port), link.ends[1]
        stated = self._stated(end)
        meant = self._found.plug(end.device, stated or end.label)
        if not above:
            upper = meant if meant.name else self._found.plug(end.device, self._dark_end(link, lower))
            return Cable(link.part, lower, upper, link.gbps, joined=False)
        right = above[0] == end.device and stated in (None, above[1])
        read = (each for each in link.ends if each.label and each.device in self._found.switches)
        unknown = next((f"{each.device} port {each.label}" for each in read if not self._stated(each)), None)
        upper = self._found.plug(*above)
        return Cable(link.part, lower, upper, link.gbps, True, None if right else meant, unknown_port=unknown)

    def _by_count(self, name: str, links: Sequence[Link], up: Mapping[str, Socket], used: set[str]) -> list[Cable]:
        """The cables that lead where the design has some, then those that do not, then those that are missing."""
        left, usual, placed, astray = list(links), self._usual(name, up), dict[str, Cable](), list[str]()
        # A switch may have one cable too many to a spine. It is the one on the port that its peers use otherwise.
        for port in sorted(up, key=lambda port: usual.get(port, up[port][0]) != up[port][0]):
            if link := next((link for link in left if link.ends[1].device == up[port][0]), None):
                left.remove(link)
                placed[port] = self._cable(link, port, up[port])
            else:
                astray.append(port)
        dark = self._dark_ports(name, up, usual, used)
        for port in (*astray, *dark[: max(0, len(left) - len(astray))]):
            if link := next((link for link in left if link.ends[1].device == usual.get(port)), next(iter(left), None)):
                left.remove(link)
            else:
                far = End(up[port][0])
                link = replace(self._wanted[name][0], ends=(End(name), far))
            placed[port] = self._cable(link, port, up.get(port))
        return [*(placed[port] for port in in_order(placed)), *(self._cable(link, None, None) for link in left)]

    def _usual(self, name: str, up: Mapping[str, Socket]) -> dict[str, str]:
        """By port, the switch above that it should lead to, going by the most similar peer or else by the design."""
        links = self._wanted[name]
        above = {link.ends[1].device for link in links}
        peers = [{port: far for port, (far, _) in own.items()} for own in self._up.values() if len(own) == len(links)]
        whole = Counter(link.ends[1].device for link in links)
        patterns = [pattern for pattern in peers if Counter(pattern.values()) == whole]
        switch = self._found.switches.get(name)
        numbered = {labels.numbers(port.name)[:1]: port.name for port in (switch.ports if switch else ())}
        guess = {numbered.get((link.ends[0].number or 0,)): link.ends[1].device for link in links}
        patterns.append({port: far for port, far in guess.items() if port and far in above})
        if len(up) == len(links):
            patterns.append({port: link.ends[1].device for port, link in zip(up, links, strict=True)})
        fitting = (pattern for pattern in patterns if pattern.keys() >= up.keys())
        return max(fitting, key=lambda pattern: sum(pattern[port] == far for port, (far, _) in up.items()), default={})

    def _dark_ports(self, name: str, up: Collection[str], usual: Collection[str], used: Collection[str]) -> list[str]:
        """The ports with nothing seen at their far end, the likeliest to be an uplink first."""
        if not (switch := self._found.switches.get(name)):
            return []
        places = [n for n, port in enumerate(switch.ports) if port.name in up]
        peering = {session.port for session in switch.bgp or ()}
        signs = {
            port.name: (
                port.name not in usual,
                port.name not in peering,
                port.transceiver is None,
                min((abs(n - place) for place in places), default=-n),
            )
            for n, port in enumerate(switch.ports)
            if not ((port.up and port.neighbor) or port.name in up or port.name in used)
            and (name, port.name) not in self._taken
        }
        return sorted(signs, key=signs.__getitem__)

    def _dark_end(self, link: Link, lower: Plug) -> str | None:
        """The upper port of a cable that has no link: by its serial, as the design has it, or the only one possible."""
        end = link.ends[1]
        if not (switch := self._found.switches.get(end.device)):
            return None
        down = [port for port in switch.ports if not port.up]
        lit = [port.name for port in down if port.transceiver]
        alike = [name for name in lit if lower.serial and self._found.plug(end.device, name).serial == lower.serial]
        return next(iter(alike or self._as_designed(link, down) or (lit if len(lit) == 1 else ())), None)

    def _as_designed(self, link: Link, down: Sequence[SwitchPort]) -> list[str]:
        """Its port, if every cable that the switch does have is on a port that the design guessed for it."""
        above = link.ends[1].device
        links = [each for own in self._wanted.values() for each in own if each.ends[1].device == above]
        guessed = {(each.part.device, (each.ends[1].number,)) for each in links}
        seen = {
            (name, labels.numbers(port)[:1])
            for name in self._wanted
            for far, port in self._up[name].values()
            if far == above
        }
        own = {number for name, number in guessed - seen if name == link.part.device}
        ports = [port.name for port in down if labels.numbers(port.name)[:1] in own]
        return ports if seen and seen <= guessed and len(ports) == 1 else []
