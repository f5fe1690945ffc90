"""The results of one survey of the switches. No I/O."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from orchestrator.checks.base import Context, Observation, Switches, about, passed
from orchestrator.checks.cabling.check import Cabling
from orchestrator.checks.endurance.drill import Drill
from orchestrator.checks.firmware.check import Firmware
from orchestrator.checks.switches import matching, settings
from orchestrator.checks.switches.cables import (
    Readings,
    judge_node_port,
    judge_uplink,
    together,
)
from orchestrator.checks.switches.matching import Cable
from orchestrator.checks.switches.survey import FIRST, Survey, by_name
from orchestrator.diagnosis import rounds
from orchestrator.diagnosis.rounds import Group
from orchestrator.diagnosis.uplinks import Slow
from orchestrator.lists import grouped, some
from orchestrator.record import causes
from orchestrator.record.results import Problem, Result, Suspect, fault, within
from orchestrator.record.switches import SeenCable, SeenSwitch
from orchestrator.record.versions import SWITCH_SOFTWARE, Reading
from orchestrator.topology.model import Port
from parsers.switch import Topic
from parsers.versions import switch_version


class Judged:
    """A survey, matched to the design and judged."""

    def __init__(self, context: Context, survey: Survey) -> None:
        self.context, self.survey = context, survey
        fabric, found = context.fabric, survey.found
        installed = tuple(row for check in context.checks if isinstance(check, Cabling) for row in check.uplinks)
        # Only its nodes say which InfiniBand switch a leaf is, and those that Slurm has given out are not asked.
        unknown = (leaf for leaf in fabric.topology.leaves if fabric.infiniband and leaf.name not in found.switches)
        self._put_off = {
            leaf.name: leaf for leaf in unknown if "" not in survey.unread and all(map(context.only_in_use, leaf.ports))
        }
        cables = matching.cables(fabric, found, installed)
        self._unjudged = matching.unjudged(found, cables, installed)
        cables = [cable for cable in cables if cable.lower.switch not in self._put_off]
        sockets = {*found.node_ports.values(), *((end.switch, end.name) for cable in cables for end in cable.ends)}
        before = by_name(fabric, found, FIRST.of(context.nodes).counted.by_switch)
        self.readings = Readings(fabric, found.switches, before, sockets)
        drills = context.checks if context.operator.allows_drills else ()
        self._drilled = {check.switch for check in drills if isinstance(check, Drill) and check.switch}
        self._cited: dict[str, Sequence[int]] = {}
        problems = {
            cable: judge_uplink(self.readings, cable, disturbed=any(end.switch in self._drilled for end in cable.ends))
            for cable in cables
        }
        self.problems = together(self.readings, problems)

    @property
    def usable(self) -> list[Cable]:
        """The cables that traffic can be seen on, and that have no fault."""
        sound = (cable for cable, problem in self.problems.items() if not problem or problem.status != "fail")
        return [cable for cable in sound if cable.joined and self.readings.loaded([cable.lower]) is not None]

    def blame(self, slow: Sequence[Slow], evidence: Sequence[int]) -> None:
        cables = {str(cable.part): cable for cable, problem in self.problems.items()}
        for each in slow:
            own = [cables[part] for part in each.cables if part in cables]
            if own and not any((problem := self.problems[cable]) and problem.status == "fail" for cable in own):
                self.problems |= dict.fromkeys(own, _slow(each, own))
                self._cited |= dict.fromkeys(each.cables, evidence)

    def observations(self, firmware: Firmware, without: Collection[Topic]) -> Iterator[Observation]:
        fabric, found = self.context.fabric, self.survey.found
        plugs = {port: found.plug(*socket) for port, socket in found.node_ports.items()}
        cables = [self.readings.seen(cable.part, cable.ends) for cable in self.problems]
        cables += (self.readings.seen(port.name, [plug]) for port, plug in plugs.items())
        seen = {cable.part: cable for cable in cables}
        switches = tuple(self._switches())
        yield Switches(switches, tuple(cables))
        if problem := self.survey.unread.get(""):
            yield self._about("switches", fabric.topology.switches[:1], Result.of("switch", problem)).having(parts=())
        for name, leaf in self._put_off.items():
            ports = Group(name, tuple(port.name for port in leaf.ports))
            yield rounds.blocked(ports, "switch", self.context.blocker(leaf.ports[0]) or "")
        for name in (switch.name for switch in switches if switch.name not in self._put_off):
            yield from (self._about(name, [name], result) for result in self._of_switch(name, without))
        yield from self._versions(firmware, switches)
        for cable, problem in self.problems.items():
            result = passed("uplink", _account(seen[cable.part])).showing(self._deeper(problem))
            yield self._about(cable.part, [end.switch for end in cable.ends], result)
        for port, plug in plugs.items():
            if plug.port and plug.port.up and plug.switch not in self._drilled:
                problem = self._deeper(judge_node_port(self.readings, port, plug))
                result = passed("switch port", _account(seen[port.name])).showing(problem)
                yield self._about(port.name, [plug.switch], result)
        yield from self._untested(seen, [port for port in fabric.topology.plugs if port not in plugs])
        yield from self._of_the_schedule()

    def _about(self, subject: str, switches: Collection[str], result: Result) -> Result:
        sources = (FIRST.of(self.context.nodes).counted.evidence, self.survey.evidence)
        evidence = [number for own in sources for name in switches for number in own.get(name, ())]
        evidence += self._cited.get(subject, ())
        return about(Group(str(subject), (str(subject),)), result.having(evidence=tuple(evidence)))

    def _deeper(self, problem: Problem | None) -> Problem | None:
        """Where a switch could not be read, that is why its ports were not."""
        if not problem or problem.cause != causes.SWITCH_UNREAD:
            return problem
        unread = FIRST.of(self.context.nodes).counted.unread | self.survey.unread
        return unread.get(problem.parts[0]) or unread.get("") or problem

    def _of_switch(self, name: str, without: Collection[Topic]) -> Iterator[Result]:
        fabric, switch = self.context.fabric, self.survey.found.switches.get(name)
        own = [problem for cable, problem in self.problems.items() if name in (end.switch for end in cable.ends)]
        if not switch:
            dead = (problem for problem in own if problem and problem.cause == causes.SWITCH_DOWN)
            yield Result.of("switch", next((each for each in dead if name in each.parts), self.survey.unread[name]))
            return
        yield passed("switch", ", ".join(filter(None, (switch.hostname or switch.name, switch.model, switch.version))))
        yield from settings.judge_unread(fabric.roce, name, switch, without)
        used = {end.name or "" for cable in self.problems for end in cable.ends if end.switch == name}
        used |= {port for leaf, port in self.survey.found.node_ports.values() if leaf == name}
        yield from settings.judge_roce(fabric.roce, name, switch, used)
        yield from settings.judge_bgp(name, switch, sum(bool(each and each.status == "fail") for each in own))

    def _switches(self) -> Iterator[SeenSwitch]:
        topology, found = self.context.fabric.topology, self.survey.found
        ports = grouped((leaf.name, port.name) for leaf in topology.leaves for port in leaf.ports)
        tiers = {name: 0 if name in ports else 1 if name in topology.spines else 2 for name in topology.switches}
        tiers |= {name: tier for name, tier in found.tiers.items() if name not in tiers}
        joined = [(link.part.device, link.ends[1].device) for link in topology.uplinks() if not found.built_otherwise]
        joined += ((cable.lower.switch, cable.upper.switch) for cable in self.problems)
        above = grouped((lower, upper) for lower, upper in joined if tiers[lower] < tiers.get(upper, 0))
        if not self.context.fabric.switching and found.node_ports:
            ports = grouped((name, port.name) for port, (name, _) in found.node_ports.items())
        for name, tier in tiers.items():
            own = found.switches.get(name)
            yield SeenSwitch(
                name=name,
                tier=tier,
                read=own is not None,
                called=found.plug(name, None).called,
                # As in LLDP, which the `firmware` check goes by.
                version=(switch_version(f"version {own.version}") or own.version) if own and own.version else None,
                model=own.model if own else None,
                serial=own.serial if own else None,
                ports=tuple(ports[name]),
                above=tuple(dict.fromkeys(above[name])),
            )

    def _versions(self, firmware: Firmware, switches: Sequence[SeenSwitch]) -> Iterator[Result]:
        seen = [Reading(SWITCH_SOFTWARE, each.name, each.version, each.model) for each in switches if each.version]
        for _, problem in firmware.deviations(self.context.fabric, seen, ()):
            result = Result.of("version", problem.nonblocking())
            yield from (self._about(name, [name], result) for name in problem.parts)

    def _of_the_schedule(self) -> Iterator[Result]:
        # A switch that was not read accounts for its own rows, and a subnet for all.
        unread, named = self.survey.unread.keys(), self.survey.found.named
        if rows := [str(r) for r in self._unjudged if unread.isdisjoint(("", named(r.lower), named(r.upper)))]:
            summary = f"These rows of the schedule fit none of the uplinks: {some(rows)}."
            yield rounds.not_covered("wiring", summary, "Correct their switches and ports, or `switches`.")
        for title in sorted({title for cable in self.problems if cable.row and (title := cable.row.unknown_column)}):
            remedy = "Title it `spine port` if it holds those, and otherwise `notes`."
            yield rounds.not_covered("schedule-columns", f"The schedule's column {title} was not understood.", remedy)

    def _untested(self, seen: Mapping[str, SeenCable], unplaced: Sequence[Port]) -> Iterator[Result]:
        idle = [str(cable.part) for cable in self.usable if not seen[cable.part].loaded]
        if idle:
            count = f"{len(idle)} of {len(self.problems)} uplinks"
            reason = f"{count} carried no test traffic, so only their state and errors were judged: {some(idle, 8)}."
            yield rounds.untested("load", reason)
        found = self.survey.found
        if found.built_otherwise or not all(cable.designed for cable in self.problems):
            reason = (
                f"The inventory does not describe the {len(found.tiers)} switches that the nodes' traffic can take. "
                "Their cables were judged as found, so one that is misplaced or missing may go unseen. "
                "`railcheck init` drafts them."
            )
            yield rounds.untested("wiring", reason)
        if self._drilled:
            reason = f"The errors and flaps of {some(sorted(self._drilled))}, which a drill was to take out of service."
            yield rounds.untested("counters", reason)
        faulty = self.context.at_fault()
        unseen = [p.name for p in unplaced if not (self.context.blocker(p) or any(n in faulty for n in within(p.name)))]
        if unseen and not self.survey.unread:
            summary = f"The switch's end of the cables of {some(unseen)} was not judged, as its port is not known."
            yield rounds.not_covered("wiring", summary, "See what `railcheck cables` says of those ports.")


def _account(cable: SeenCable) -> str:
    near = cable.ends[0]
    counts = {"pauses": [end.pauses for end in cable.ends], "ECN marks": [end.ecn_marks for end in cable.ends]}
    said = [" to ".join(map(str, cable.ends)), *([f"{cable.speed_gbps:g} Gb/s"] if cable.speed_gbps else [])]
    if near.tx_bytes is not None and near.rx_bytes is not None:
        said.append(f"{near.tx_bytes / 1e9:.0f} GB out and {near.rx_bytes / 1e9:.0f} GB in")
    said += (f"{sum(filter(None, own))} {what}" for what, own in counts.items() if any(own))
    return ", ".join(said)


def _slow(slow: Slow, cables: Sequence[Cable]) -> Problem:
    carried = f"never carried more than {slow.share:.0%} of one flow, with {slow.loads} flows tried"
    remedy = "Look for a rate limit or a buffer setting on its ports. Failing that, replace the cable."
    if slow.spine and not slow.undecided:
        summary = f"{cables[0].upper.called} is slow: its cables {carried}, and those of the other spines did."
        remedy = "Read that switch's log, temperatures and buffer settings, or take it out of service."
        return fault(causes.BAD_LEAF_SPINE, [slow.spine], summary, remedy, blocks=())
    if not slow.undecided:
        return fault(causes.SLOW_UPLINK, slow.cables, f"{cables[0]} is slow: it {carried}.", remedy, blocks=())
    summary = f"{cables[0]} or t{str(cables[1])[1:]} is slow: every flow of one took the other, and they {carried}."
    test = "the loss goes away once it is replaced"
    places = (*slow.cables, *filter(None, [slow.spine]))
    suspects = tuple(Suspect(cause=causes.SLOW_UPLINK, parts=(part,), test=test) for part in places)
    return fault(causes.SLOW_UPLINK, places, summary, remedy, blocks=(), undecided=True, suspects=suspects)
