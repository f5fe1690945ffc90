"""Where each cable is, compared with where it belongs. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from orchestrator.checks.cabling import labels
from orchestrator.checks.cabling.schedule import Schedule, Wanted, cage_name, designed, is_named
from orchestrator.lists import grouped
from orchestrator.probes.discovery import Neighbour, Unseen
from orchestrator.record import causes
from orchestrator.record.results import Problem, fault
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.model import Port


@dataclass(frozen=True)
class Misplaced:
    port: Port
    wanted: str
    found: str
    """Two cables are swapped where each is `found` at the other's `wanted`."""
    seen: str
    """Where it is, in the words of whatever was seen there."""
    other_rail: bool = False
    rival: Port | None = None
    """A port that may be the wrong one instead, where as many say the one as the other."""
    harmless: bool = False
    """Its traffic takes the way that the design intends, so benchmarks still mean what they should."""
    by_serial: bool = False
    """`wanted` and `found` are cables, so it is the plug at the node that has to move."""
    cut_off: bool = False
    """No schedule says where it belongs, but from here it does not get to its gateway."""


def misplaced_problems(fabric: Fabric, cables: Sequence[Misplaced]) -> dict[Port, Problem]:
    """Two cables that have changed places share one problem."""
    found: dict[Port, Problem] = {}
    # A node's own two plugs are the likeliest pair.
    for within_node in (True, False):
        waiting: dict[tuple[str, str, str], list[Misplaced]] = defaultdict(list)
        for cable in (cable for cable in cables if cable.port not in found):
            node = cable.port.node if within_node else ""
            if others := waiting[node, cable.found, cable.wanted]:
                other = others.pop(0)
                found[cable.port] = found[other.port] = _swapped(fabric, other, cable)
            else:
                waiting[node, cable.wanted, cable.found].append(cable)
    return {cable.port: found.get(cable.port) or _alone(fabric, cable) for cable in cables}


def _parts(fabric: Fabric, ports: Iterable[Port]) -> tuple[str, ...]:
    return tuple(half.name for port in ports for half in fabric.topology.halves(port))


def _swapped(fabric: Fabric, one: Misplaced, other: Misplaced) -> Problem:
    same_node = one.port.node == other.port.node
    summary = f"{one.port} is on {one.seen}, and {other.port} is on {other.seen}: each is in the other's place."
    remedy = f"Move the cable of {one.port} to {other.seen}, and that of {other.port} to {one.seen}."
    if one.by_serial:
        remedy = f"Swap the plugs in {one.port} and {other.port}."
    if same_node:
        cages = " and ".join(cable.port.label or cable.port.device for cable in (one, other))
        remedy = f"Swap the plugs of {cages} at {one.port.node}."
    cause = causes.RAILS_CROSSED if same_node else causes.CABLES_SWAPPED
    parts = _parts(fabric, (one.port, other.port))
    summary = summary + (" Neither gets to its gateway from there." if one.cut_off else "")
    return fault(cause, parts, summary, remedy, blocks=() if one.harmless and other.harmless else None)


def _alone(fabric: Fabric, cable: Misplaced) -> Problem:
    port, rival = cable.port, cable.rival
    summary = f"{port} is on {cable.seen}, and belongs on {cable.wanted}."
    remedy = f"Move the cable of {port} to {cable.wanted}."
    if cable.cut_off:
        summary += " It does not get to its gateway from there."
    if cable.by_serial:
        remedy = f"Plug {cable.wanted} into {port}."
    if rival:
        summary = f"{port} is on {cable.seen}, and either it or {rival} is in the wrong place."
        remedy = "Trace both cables: as many ports say the one as the other."
    cause = causes.RAILS_CROSSED if cable.other_rail else causes.MISCABLED
    parts = _parts(fabric, (port, rival) if rival else (port,))
    return fault(cause, parts, summary, remedy, blocks=() if cable.harmless else None)


@dataclass(frozen=True)
class Right:
    far_end: str
    """A leaf of the schedule, or `switch of railN`."""


Placing = Right | Misplaced | Unseen
SHARED = Unseen("it shares a switch or VLAN with other rails", "Give each rail its own VLAN.")


def switch_of(fabric: Fabric, port: Port) -> str:
    return f"switch of {cage_name(fabric, port)}"


def socket(seen: Neighbour) -> str:
    return f"{seen.switch} port {seen.port}" if seen.port else seen.switch


def is_shared(ports: Sequence[Port]) -> bool:
    """Whether most of the nodes on a segment are there with several ports."""
    ports_per_node = Counter(port.node for port in ports)
    return 2 * sum(count > 1 for count in ports_per_node.values()) > len(ports_per_node)


def place(fabric: Fabric, members: Sequence[Port], seen: Mapping[Port, Neighbour]) -> dict[Port, Placing]:
    """`members` are the plugs, two or more, that are on one segment."""
    per_rail = Counter(port.index for port in members)
    example = {port.index: port for port in reversed(members)}
    shared, leading = is_shared(members), per_rail.most_common(2)

    def placing(port: Port) -> Placing:
        if shared and per_rail[port.index] > 1:
            return SHARED
        rail, rivals = next((each for each in leading if each[0] != port.index), (port.index, 0))
        if per_rail[port.index] > rivals:
            return Right(switch_of(fabric, port))
        found = switch_of(fabric, example[rail])
        where = socket(seen[port]) if port in seen else f"the {found}"
        rival = example[rail] if per_rail[port.index] == rivals else None
        if rival and port not in seen:
            where = "a switch with ports of other rails"
        return Misplaced(port, f"the {switch_of(fabric, port)}", f"the {found}", where, other_rail=True, rival=rival)

    return {port: placing(port) for port in members}


def by_vlan(fabric: Fabric, members: Sequence[Port], seen: Mapping[Port, Neighbour]) -> dict[Port, Placing]:
    """The ports of one switch that their VLANs say something of."""
    vlans = grouped((seen[port].vlan, port) for port in members if seen[port].vlan).values()
    return {port: where for vlan in vlans if vlan[1:] for port, where in place(fabric, vlan, seen).items()}


def by_switch(fabric: Fabric, seen: Mapping[Port, Neighbour]) -> dict[Port, Placing]:
    """For a fabric with no design. A rail may span several switches, and a switch may carry several rails."""
    placed: dict[Port, Placing] = {}
    for members in grouped((each.chassis, port) for port, each in seen.items()).values():
        if len(members) == 1:
            why = f"no other port was seen on its switch, {seen[members[0]].switch}"
            placed[members[0]] = Unseen(why, "Check that it is the right switch.")
        elif is_shared(members):
            remedy = "Say which rails share a switch, under `switches` in the inventory."
            placed |= dict.fromkeys(members, Unseen(SHARED.why, remedy)) | by_vlan(fabric, members, seen)
        else:
            placed |= place(fabric, members, seen)
    return placed


def _said(wanted: Wanted) -> str:
    return f"{wanted.switch} port {wanted.port}" if wanted.port else wanted.switch


class Survey:
    """Works out which real switch each of the schedule's is, and then where each port stands."""

    def __init__(
        self, fabric: Fabric, schedule: Schedule, seen: Mapping[Port, Neighbour], blind: Iterable[Port] = ()
    ) -> None:
        """`blind` are the ports that were asked and saw nothing. Any other that is not seen has its own problem."""
        self._fabric, self._schedule, self._seen = fabric, schedule, seen
        self._named = is_named(fabric, schedule)
        self._meant = grouped((wanted.switch, port) for port, wanted in schedule.items())
        self._rails = {switch: {port.rail for port in ports} for switch, ports in self._meant.items()}
        self._votes = grouped(((schedule[port].switch, each.chassis), port) for port, each in seen.items())
        witnesses = Counter(schedule[port].switch for port in seen)
        self._lone = {schedule[port].switch for port in blind if witnesses[schedule[port].switch] == 1}
        self._by_name = self._identified_by_name() if self._named else {}
        self._switches = self._identified_by_majority()
        self._chassis = {switch: chassis for chassis, switch in self._switches.items()}
        pairs = ((schedule[port].port, each.port) for port, each in seen.items())
        self._spelling = labels.learn((stated, found) for stated, found in pairs if stated and found)

    def _identified_by_name(self) -> dict[str, str]:
        short = Counter(map(labels.short_name, self._meant))
        names = {labels.short_name(name): name for name in self._meant if short[labels.short_name(name)] == 1}
        names |= {name.lower(): name for name in self._meant}
        found = {
            each.chassis: names.get(each.switch.lower())
            or names.get(labels.short_name(each.switch))
            or names.get(each.chassis.lower())
            for each in self._seen.values()
        }
        return {chassis: name for chassis, name in found.items() if name}

    def _identified_by_majority(self) -> dict[str, str]:
        """A switch is the one that most of its ports are meant for. Unstated names and ports only break a tie."""
        numbered = self._fabric.topology.switch_port

        def weight(vote: tuple[str, str]) -> tuple[int, int, bool]:
            ports = self._votes[vote]
            usual = ((self._schedule[port].port or str(numbered(port)), self._seen[port].port) for port in ports)
            in_order = sum(labels.numbers(stated)[-1:] == labels.numbers(found or "")[-1:] for stated, found in usual)
            return len(ports), in_order, labels.short_name(self._seen[ports[0]].switch) == vote[0].lower()

        switches, taken = dict(self._by_name), set(self._by_name.values())
        for switch, chassis in sorted(self._votes, key=weight, reverse=True):
            if chassis not in switches and switch not in taken:
                switches[chassis] = switch
                taken.add(switch)
        # A leaf whose only cable was swapped has no port to vote for it. It is where the other cable went.
        for switch, chassis in [vote for vote in self._votes if vote[0] not in taken]:
            strays = [to for meant, to in self._votes if to not in switches and meant == switches.get(chassis)]
            if len(self._meant[switch]) == len(strays) == 1:
                switches[strays[0]] = switch
        return switches

    def leaf(self, port: Port) -> str:
        """The switch that it is on, by the schedule's name where it has one."""
        seen = self._seen[port]
        return self._switches.get(seen.chassis, seen.switch)

    def placings(self) -> dict[Port, Placing]:
        placed = {port: self._placing(port) for port in self._seen}
        # Where a leaf carries several rails and no ports are stated, only its VLANs show two of them crossed.
        for chassis, switch in self._switches.items():
            unstated = [port for port in self._votes.get((switch, chassis), ()) if not self._schedule[port].port]
            if len({port.index for port in unstated}) > 1:
                for port, where in by_vlan(self._fabric, unstated, self._seen).items():
                    if isinstance(where, Misplaced) and not where.rival:
                        wanted, found = (f"{switch} in {_vlan(each)}" for each in (where.wanted, where.found))
                        placed[port] = replace(where, wanted=wanted, found=found)
        return placed

    def _placing(self, port: Port) -> Placing:
        wanted, seen = self._schedule[port], self._seen[port]
        if self._switches.get(seen.chassis) != wanted.switch:
            return self._misplaced(port)
        if seen.chassis not in self._by_name and wanted.switch in self._lone:
            why = f"it is on {seen.switch}, and no other port of {wanted.switch} was seen"
            return Unseen(why, "Give the switches' own names in the inventory or the schedule.")
        same = self._spelling.same(wanted.port, seen.port or "") if wanted.port else True
        if same is None:
            why = f"it is on {wanted.switch}, but the schedule's port {wanted.port} cannot be matched to "
            return Unseen(why + (seen.port or "an unnamed one"), "Write the ports as the switch does.")
        return Right(wanted.switch) if same else self._misplaced(port)

    def _misplaced(self, port: Port) -> Misplaced:
        wanted, seen = self._schedule[port], self._seen[port]
        switch = self._switches.get(seen.chassis)
        found, where = switch or seen.chassis, socket(seen)
        if switch and seen.chassis not in self._by_name and seen.switch != switch:
            where += f" ({switch})"
        rails = self._rails[switch] if switch else set()
        if switch and (owner := self._owner(switch, seen.port or "")):
            found, rails = _said(self._schedule[owner]), {owner.rail}
        harmless = switch == wanted.switch and rails == {port.rail} and self._fabric.routed != "link"
        other_rail = switch is not None and port.rail not in rails
        return Misplaced(port, _said(wanted), found, where, other_rail, self._rival(port), harmless)

    def _owner(self, switch: str, label: str) -> Port | None:
        """The port whose cable is meant for this socket."""
        stated = ((port, self._schedule[port].port) for port in self._meant[switch])
        return next((port for port, meant in stated if meant and self._spelling.same(meant, label)), None)

    def _rival(self, port: Port) -> Port | None:
        """Where a leaf's ports are evenly divided between two switches, and no name says which is the leaf."""
        switch, chassis = self._schedule[port].switch, self._seen[port].chassis
        home = self._chassis.get(switch)
        if home is None or home in self._by_name or chassis in self._switches:
            return None
        others = self._votes[switch, home]
        return others[0] if len(others) == len(self._votes[switch, chassis]) else None

    def misnamed(self, port: Port) -> Problem | None:
        """For a port that is with the other ports of its leaf, on a switch that does not go by the stated name."""
        wanted, seen = self._schedule[port], self._seen[port]
        if not self._named or seen.chassis in self._by_name:
            return None
        says = f"calls itself {seen.name}" if seen.name else f"gives no name, only {seen.chassis}"
        summary = f"The cables meant for {wanted.switch} are together on a switch that {says}."
        remedy = "If it is the right switch, use its own name in the inventory or the schedule."
        parts = (leaf.name if (leaf := self._fabric.topology.leaf(port)) else port.name,)
        return fault(causes.SWITCH_MISNAMED, parts, summary, remedy, "warn")


def _vlan(switch_of_rail: str) -> str:
    return switch_of_rail.replace("switch", "VLAN", 1)


def off_design(fabric: Fabric, schedule: Schedule) -> dict[Port, Problem]:
    """The cables that an installer's schedule puts on another leaf than the design does."""
    if not fabric.switching:
        return {}
    meant = {port: wanted.switch for port, wanted in designed(fabric).items()}
    leaves: dict[str, str] = {}
    taken: set[str] = set()
    for (switch, leaf), _ in Counter((schedule[port].switch, leaf) for port, leaf in meant.items()).most_common():
        if switch not in leaves and leaf not in taken:
            leaves[switch] = leaf
            taken.add(leaf)
    return {
        port: fault(
            causes.SCHEDULE_OFF_DESIGN,
            [port],
            f"{port} is on {schedule[port].switch}, as scheduled, but the design has it with {leaf}'s ports.",
            "Benchmarks and findings go by the design's leaves. State the nodes' `leaf` in the inventory, list "
            "them in the order of their leaves, or correct its `switches`.",
            "warn",
        )
        for port, leaf in meant.items()
        if leaves.get(schedule[port].switch) != leaf
    }


def _plain(serial: str) -> str:
    """A spreadsheet takes the zeros from a serial that is all digits."""
    return serial.upper().replace(" ", "").lstrip("0")


def same_serial(stated: str, found: str) -> bool:
    return _plain(found) == _plain(stated)


def judge_serial(port: Port, stated: str, found: str | None) -> Problem | None:
    if found and same_serial(stated, found):
        return None
    if not found:
        summary = f"The serial of the cable in {port} could not be read."
        remedy = "That takes root, and `ethtool -m` or, on InfiniBand, mlxlink."
        return fault(causes.WIRING_UNSEEN, [port], summary, remedy, "error", blocks=(), declinable="serials")
    summary = f"The cable in {port} has the serial {found}, and the schedule says {stated}."
    remedy = "If the cable was replaced, correct the schedule."
    return fault(causes.CABLE_SERIAL_DIFFERS, [port], summary, remedy, "warn")


def misplaced_by_serial(schedule: Schedule, serials: Mapping[Port, str | None]) -> dict[Port, Misplaced]:
    """The ports that hold a cable which the schedule has in another."""
    owners = grouped((_plain(wanted.serial), port) for port, wanted in schedule.items() if wanted.serial)

    def cable(port: Port) -> str:
        return f"the cable {schedule[port].serial} to {schedule[port].switch}"

    held = ((port, owners.get(_plain(found), ())) for port, found in serials.items() if found)
    return {
        port: Misplaced(port, cable(port), cable(meant[0]), cable(meant[0]), by_serial=True)
        for port, meant in held
        if len(meant) == 1 and port not in meant
    }
