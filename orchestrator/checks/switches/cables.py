"""Judges a cable by what the switches at its ends say. No I/O."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from orchestrator.checks.cabling.placement import same_serial
from orchestrator.checks.ports.counters import CLEAN, MOST_UNREPAIRED, rate_text
from orchestrator.checks.switches.matching import Cable, Plug
from orchestrator.lists import grouped
from orchestrator.record import causes
from orchestrator.record.causes import Cause
from orchestrator.record.gauges import RAW_BER_WARNING, Signal, lit
from orchestrator.record.results import Problem, Status, amount, fault, severity
from orchestrator.record.switches import SeenCable, SeenEnd
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.model import Port
from orchestrator.topology.parts import Part
from parsers.switch import PortCounters, Switch, SwitchPort, Transceiver

LOADED_BYTES = 10**8
"""Far more than routing, LLDP and pings send in a run, and far less than one second of one flow."""
# A switch also counts as discards the control frames that it does not want.
_FEW_DISCARDS, _BYTES_PER_DISCARD = 1000, 4 * 10**9
# InfiniBand's rates are named roughly: FDR is 54.5 or 56 Gb/s.
_SPEED_SLACK = 0.95
# What a port counts below the frames, and so only of its own cable.
_OWN_DAMAGE = ("symbolErrors", "uncorrectedCodewords", "FEC_UNCORR")
Before = Mapping[str, Mapping[str, PortCounters]]
"""By switch, then by port."""


def growth(before: PortCounters | None, after: PortCounters) -> PortCounters | None:
    """None where there was no first reading, or the counters have been cleared since."""
    if before is None:
        return None
    totals = {name: (then, vars(after)[name]) for name, then in vars(before).items()}
    grown = {name: now - then for name, (then, now) in totals.items() if type(then) is type(now) is int}
    errors = {name: count - before.errors[name] for name, count in after.errors.items() if name in before.errors}
    if min((*grown.values(), *errors.values()), default=0) < 0:
        return None
    return PortCounters(**grown, errors=errors, saturated=after.saturated)


@dataclass(frozen=True)
class Readings:
    """Two readings of the switches, with the run's traffic between them."""

    fabric: Fabric
    switches: Mapping[str, Switch]
    before: Before
    judged: Collection[tuple[str, str | None]] = ()
    """The switches' ports that have a result of their own."""

    def grown(self, plug: Plug) -> PortCounters | None:
        before = self.before.get(plug.switch, {})
        return growth(before.get(plug.port.name), plug.port.counters) if plug.port else None

    def loaded(self, ends: Sequence[Plug]) -> bool | None:
        counts = [n for grown in map(self.grown, ends) if grown for n in (grown.tx_bytes, grown.rx_bytes)]
        known = [count for count in counts if count is not None]
        return max(known) >= LOADED_BYTES if known else None

    def seen(self, part: str, ends: Sequence[Plug]) -> SeenCable:
        ports = [end.port for end in ends if end.port]
        speeds = [port.speed_gbps for port in ports if port.up and port.speed_gbps]
        up, speed_gbps = all(port.up for port in ports) if ports else None, min(speeds, default=None)
        seen = tuple(self._counted(end).having(signal=_as_read(end.port)) for end in ends)
        return SeenCable(part=part, ends=seen, up=up, speed_gbps=speed_gbps, loaded=self.loaded(ends))

    def _counted(self, plug: Plug) -> SeenEnd:
        if not (grown := self.grown(plug)):
            return plug.seen
        pauses = [count for count in (grown.rx_pauses, grown.tx_pauses) if count is not None]
        return plug.seen.having(
            tx_bytes=grown.tx_bytes,
            rx_bytes=grown.rx_bytes,
            errors=max(grown.errors.values(), default=None),
            pauses=sum(pauses) if pauses else None,
            ecn_marks=grown.ecn_marks,
        )


Trouble = tuple[Cause, str, str, Status]
"""A cause, what the cable does, the remedy, and how bad it is."""


def judge_uplink(readings: Readings, cable: Cable, *, disturbed: bool = False) -> Problem | None:
    """The worst thing that is wrong with it. One that a drill has `disturbed` is not judged by its counters."""
    if not cable.joined:
        return _unjoined(readings, cable)
    troubles = [*_placing(cable), *_link(readings, cable), *_routing(readings, cable)]
    troubles += () if disturbed else (*_flaps(readings, cable.ends), *_damage(readings, cable.ends))
    troubles += (*_signal(cable.ends), *_serial(cable))
    problems = _worst(troubles, cable.part, str(cable)), _unmeasured(readings, cable.ends, disturbed=disturbed)
    return _first((*problems, *_uncompared(cable)))


def judge_node_port(readings: Readings, port: Port, plug: Plug) -> Problem | None:
    """What its node cannot see. A link that has gone down is the node's to report, and counts errors as it trains."""
    grown = readings.grown(plug)
    steady = not (grown and grown.link_changes)
    troubles = [*_mtu(readings.fabric, [plug]), *(_damage(readings, [plug]) if steady else ()), *_signal([plug])]
    return _first((_worst(troubles, port.name, f"The cable from {port} to {plug}"), _unmeasured(readings, [plug])))


def _first(problems: Iterable[Problem | None]) -> Problem | None:
    """A warning must not hide that something went unmeasured."""
    return min(filter(None, problems), key=lambda problem: severity(problem.status), default=None)


def _worst(troubles: Sequence[Trouble], part: str, opening: str) -> Problem | None:
    if not troubles:
        return None
    cause, does, remedy, status = min(troubles, key=lambda trouble: severity(trouble[3]))
    return fault(cause, [part], f"{opening} {does}.", remedy, status, blocks=())


def not_read(switch: str, summary: str, remedy: str, cause: Cause = causes.SWITCH_UNREAD) -> Problem:
    return fault(cause, [switch], summary, remedy, "error", blocks=(), declinable="switches")


def _unjoined(readings: Readings, cable: Cable) -> Problem:
    lower = cable.lower
    if cable.moved_to:
        summary = f"{cable} is not there, and another joins those switches from {cable.moved_to}."
        return fault(causes.MISCABLED, [cable.part], summary, "Move it, or correct its port where that is stated.")
    switch = readings.switches.get(lower.switch)
    # Without LLDP at either end, nothing says which ports are uplinks.
    deaf = all("neighbors" in each.unread for end in cable.ends if (each := readings.switches.get(end.switch)))
    if not switch or deaf or (lower.port and lower.port.up):
        far = lower.port.neighbor if lower.port else None
        if far and far.is_switch is not None and not readings.fabric.infiniband:
            summary = f"{cable} is not there: that port leads to {far.device} port {far.port}."
            return fault(causes.MISCABLED, [cable.part], summary, "Move it, or correct its port where that is stated.")
        remedy = "Check that both switches answer queries." if readings.fabric.infiniband else "Turn LLDP on there."
        silent = next((end.switch for end in cable.ends if end.switch not in readings.switches), lower.switch)
        return not_read(silent, f"{cable} could not be seen from either end.", remedy)
    ports = [(end, end.port) for end in cable.ends if end.port]
    trouble: Trouble = causes.LINK_DOWN, "has no link", "Reseat it at both ends. If it stays down, replace it.", "fail"
    if off := [end for end, port in ports if port.enabled is False]:
        trouble = (
            causes.LINK_DOWN,
            f"has no link: the port on {off[0].called} is shut down",
            "Enable that port.",
            "fail",
        )
    elif len({port.fec for _, port in ports if port.fec}) > 1:
        trouble = causes.FEC_MISMATCH, f"has no link, and {_fec(cable)}", "Give both ports the same FEC.", "fail"
    elif len(ports) == 2 and all(_lit(port) for _, port in ports):
        remedy = "Compare the two ports' FEC, speed and breakout settings."
        trouble = causes.LINK_DOWN, "has light at both ends, and no link", remedy, "fail"
    problem = _worst([trouble], cable.part, str(cable))
    assert problem
    return problem


def _fec(cable: Cable) -> str:
    return "FEC is " + " and ".join(f"{end.port.fec} on {end.called}" for end in cable.ends if end.port)


def _placing(cable: Cable) -> Iterator[Trouble]:
    if meant := cable.meant:
        where = meant.place
        remedy = f"Move its upper end to {where}. If it is meant to be as it is, state that in `switches.wiring`."
        yield causes.MISCABLED, f"should go to {where}", remedy, "fail"


def _link(readings: Readings, cable: Cable) -> Iterator[Trouble]:
    fabric, ports = readings.fabric, [end.port for end in cable.ends if end.port]
    speed_gbps = min((port.speed_gbps for port in ports if port.speed_gbps), default=cable.gbps)
    lanes = min((port.lanes for port in ports if port.lanes), default=None)
    narrow = fabric.infiniband and lanes and lanes < fabric.infiniband.width
    if speed_gbps < _SPEED_SLACK * cable.gbps:
        does = f"runs at {amount(speed_gbps, 'Gb/s')}{f' on {lanes}X' * bool(narrow)}"
        remedy = "Reseat it at both ends, and compare the two ports' speed settings. If it stays so, replace it."
        wanted = f"{'the design is' if cable.designed else 'its peers run at'} {amount(cable.gbps, 'Gb/s')}"
        yield causes.WRONG_LINK_SPEED, f"{does}; {wanted}", remedy, "fail"
    yield from _mtu(fabric, cable.ends)
    if len({port.fec for port in ports if port.fec}) > 1:
        yield causes.FEC_MISMATCH, f"has a link, but {_fec(cable)}", "Give both ports the same FEC.", "warn"


def _mtu(fabric: Fabric, ends: Sequence[Plug]) -> Iterator[Trouble]:
    for end in () if fabric.infiniband else ends:
        if end.port and end.port.mtu and end.port.mtu < fabric.mtu:
            does = f"has MTU {end.port.mtu} on {end.called}, and the nodes send {fabric.mtu}"
            yield causes.MTU_SWITCH_BLACKHOLE, does, "Raise the MTU on the switch.", "fail"


def _routing(readings: Readings, cable: Cable) -> Iterator[Trouble]:
    """A session by address names no port. It is this cable's if both ends have lost one, and it carried nothing."""
    down = [
        [each for each in switch.bgp or () if not each.established and each.port in (end.name, None)]
        for end in cable.ends
        if (switch := readings.switches.get(end.switch))
    ]
    own = [session for sessions in down for session in sessions if session.port]
    if len(down) == 2 and all(down) and readings.loaded(cable.ends) is False and _only_idle_one(readings, cable):
        own += down[0]
    if own:
        does = f"has a link, but its BGP session is {own[0].state}, so nothing is routed over it"
        yield (
            causes.BGP_DOWN,
            does,
            "Compare the two switches' BGP settings for that link, and read their logs.",
            "fail",
        )


def _only_idle_one(readings: Readings, cable: Cable) -> bool:
    """Of the cables between its two switches."""
    lower = cable.lower
    if not (lower.port and lower.port.neighbor):
        return False
    ports = (port for port in readings.switches[lower.switch].ports if port.up and port is not lower.port)
    beside = (port for port in ports if port.neighbor and port.neighbor.device == lower.port.neighbor.device)
    return all(readings.loaded([Plug(lower.switch, lower.called, port.name, port)]) for port in beside)


def _flaps(readings: Readings, ends: Sequence[Plug]) -> Iterator[Trouble]:
    # A switch that has restarted takes its neighbours' links down, which is no fault of theirs.
    grown = [readings.grown(end) for end in ends]
    if all(grown) and (changes := max(each.link_changes or 0 for each in grown if each)):
        remedy = "Reseat it at both ends. If it goes on, replace it."
        yield causes.LINK_FLAP, f"went down and came back during the run (link changes +{changes})", remedy, "fail"


def _damage(readings: Readings, ends: Sequence[Plug]) -> Iterator[Trouble]:
    counted = [(end, readings.grown(end)) for end in ends]
    if any(grown and grown.link_changes for _, grown in counted):
        return
    for (end, grown), far in zip(counted, reversed(ends), strict=True):
        if not grown:
            continue
        if errors := ", ".join(f"{name} +{count}" for name, count in grown.errors.items() if count):
            sources = _passed_on(readings, far, grown.errors) if far is not end else []
            if not sources:
                yield causes.DIRTY_OPTIC_BER, f"damaged data that {end.called} received ({errors})", CLEAN, "fail"
            elif other := next((own for own in sources if (own.switch, own.name) not in readings.judged), None):
                does = f"brought {end.called} damaged data ({errors}), and {other.place} received at least as much"
                yield causes.DIRTY_OPTIC_BER, does, "Mend the cable in that port first, and run again.", "warn"
        carried_bytes = (grown.rx_bytes or 0) + (grown.tx_bytes or 0)
        if (grown.discards or 0) > _FEW_DISCARDS + carried_bytes / _BYTES_PER_DISCARD:
            remedy = "Check that the test traffic is in the lossless class on that switch."
            yield causes.PACKET_LOSS, f"had {grown.discards} packets discarded by {end.called}", remedy, "warn"


def _passed_on(readings: Readings, sender: Plug, errors: Mapping[str, int]) -> list[Plug]:
    """The sender's other ports, if what they received accounts for these errors.

    An Ethernet switch that cuts through has sent a frame on before it sees the damage, so each later hop counts it too.
    """
    if readings.fabric.infiniband or not sender.port or any(errors.get(name) for name in _OWN_DAMAGE):
        return []
    receiver, sources, received = sender.port.neighbor, [], 0
    for port in readings.switches[sender.switch].ports:
        back = port is sender.port or (receiver and port.neighbor and port.neighbor.device == receiver.device)
        grown = readings.grown(plug := Plug(sender.switch, sender.called, port.name, port))
        if grown and not (back or grown.link_changes) and (count := max(grown.errors.values(), default=0)):
            sources.append(plug)
            received += count
    return sources if received >= max(errors.values()) else []


def _lit(port: SwitchPort) -> list[float]:
    return lit(port.transceiver.rx_power_dbm) if port.transceiver else []


def _as_read(port: SwitchPort | None) -> Signal | None:
    if not (port and port.up and (port.transceiver or port.raw_ber is not None)):
        return None
    module = port.transceiver or Transceiver()
    return Signal(
        serial=module.serial,
        temperature_c=module.temperature_c or None,
        temperature_alarm_c=module.high_alarm_c or None,
        light_dbm=min(_lit(port), default=None),
        light_alarm_dbm=module.rx_low_alarm_dbm,
        raw_ber=port.raw_ber,
        link_downs=port.counters.link_changes,
    )


def _signal(ends: Sequence[Plug]) -> Iterator[Trouble]:
    """Rates are since the counters were cleared, and may be those of an earlier cable, so they only warn."""
    for end, port in ((end, end.port) for end in ends if end.port and end.port.up):
        optic, light = port.transceiver, _lit(port)
        if optic and light and optic.rx_low_alarm_dbm is not None and min(light) < optic.rx_low_alarm_dbm:
            does = f"gives {end.called} {min(light):.1f} dBm of light, and the alarm is at {optic.rx_low_alarm_dbm:.1f}"
            yield causes.DIRTY_OPTIC_BER, does, CLEAN, "fail"
        if (port.effective_ber or 0) > MOST_UNREPAIRED or (port.raw_ber or 0) > RAW_BER_WARNING:
            rates = {"raw": port.raw_ber, "effective": port.effective_ber}
            said = " and ".join(f"{kind} BER {rate_text(rate)}" for kind, rate in rates.items() if rate is not None)
            yield causes.DIRTY_OPTIC_BER, f"has had {said} at {end.called}", CLEAN, "warn"


def _serial(cable: Cable) -> Iterator[Trouble]:
    found = [end.serial for end in cable.ends if end.serial]
    if cable.serial and found and not any(same_serial(cable.serial, own) for own in found):
        remedy = "If the cable was replaced, correct the schedule."
        yield causes.CABLE_SERIAL_DIFFERS, f"has the serial {cable.serial} in the schedule", remedy, "warn"


def _uncompared(cable: Cable) -> Iterator[Problem]:
    unseen = partial(fault, causes.WIRING_UNSEEN, [cable.part], status="error", blocks=())
    if cable.unknown_port:
        summary = f"{cable} is stated to be on {cable.unknown_port}, which cannot be matched to that switch's ports."
        yield unseen(summary, "Write the port as the switch does.", declinable="wiring")
    if cable.serial and not any(end.serial for end in cable.ends):
        summary = f"{cable} has a serial in the schedule, and none could be read."
        yield unseen(summary, "InfiniBand switches give none in band.", declinable="serials")


def _unmeasured(readings: Readings, ends: Sequence[Plug], *, disturbed: bool = False) -> Problem | None:
    """It is put down to the switch, since nothing has been seen against the cable."""
    again = "Read the evidence, and run again."
    for end in ends:
        if not end.port:
            return not_read(end.switch, f"{end} was not read.", again)
        if end.port.speed_gbps is None and end.port.up:
            return not_read(end.switch, f"{end} gave no speed.", again)
        first = readings.before.get(end.switch, {}).get(end.port.name)
        if any(not (each and each.errors and each.tx_bytes is not None) for each in (first, end.port.counters)):
            return not_read(end.switch, f"The counters of {end} were not read both before the load and after.", again)
        if not (disturbed or readings.grown(end)):
            summary = f"{end.called} restarted during the run, or its counters were cleared."
            return not_read(end.switch, summary, "Find out why from its log, then run again.", causes.COUNTERS_RESET)
        if full := end.port.counters.saturated:
            summary = f"{end} can count no more in {' and '.join(sorted(full))}, so new errors would go unseen."
            remedy = "Note the counts, clear them with `sudo perfquery -R LID PORT`, then run again."
            return not_read(end.switch, summary, remedy, causes.COUNTERS_FULL)
    return None


_OF_EVERY_CABLE = {
    causes.LINK_DOWN: "has no link",
    causes.WRONG_LINK_SPEED: "runs below the design's speed",
    causes.LINK_FLAP: "went down and came back",
    causes.MTU_SWITCH_BLACKHOLE: "has too low an MTU",
    causes.FEC_MISMATCH: "has another FEC than its far end",
    causes.BGP_DOWN: "has no BGP session",
}


def together(readings: Readings, problems: Mapping[Cable, Problem | None]) -> dict[Cable, Problem | None]:
    """Two cables in each other's place are one fault, and so is what all the cables of a switch have."""
    joined = dict(problems)
    astray = {(cable.upper.switch, cable.upper.name): cable for cable in problems if cable.meant}
    for one in astray.values():
        other = next((each for each in astray.values() if _fits(one, each) and _fits(each, one)), None)
        if other and joined[one] is problems[one] and joined[other] is problems[other]:
            summary = f"{one} and t{str(other)[1:]} are in each other's place."
            remedy = f"Exchange the plugs in {one.upper.place} and {other.upper.place}."
            joined[one] = joined[other] = fault(causes.CABLES_SWAPPED, [one.part, other.part], summary, remedy)
    by_switch = grouped((end.switch, (cable, end)) for cable in problems for end in cable.ends)
    leaves = {leaf.name for leaf in readings.fabric.topology.leaves}
    for name, own in sorted(by_switch.items(), key=lambda item: item[0] not in leaves):
        # Only the switches below can speak for one that is silent.
        known = [cable for cable, _ in own if cable.joined or cable.lower.switch in readings.switches]
        first = problems[known[0]] if known else None
        alike = first and all((each := problems[cable]) and each.cause == first.cause for cable in known)
        peers = {end.switch for cable in known for end in cable.ends} - {name}
        if first and alike and first.cause in _OF_EVERY_CABLE and len(peers) > 1:
            whole = _whole_switch(readings, own[0][1], first, len(own), is_leaf=name in leaves)
            joined |= {cable: whole for cable, _ in own}
    return joined


def _fits(cable: Cable, place: Cable) -> bool:
    """Whether another cable is plugged in where this one should be."""
    meant = cable.meant
    return bool(
        meant and cable != place and meant.switch == place.upper.switch and meant.name in (None, place.upper.name)
    )


def _whole_switch(readings: Readings, end: Plug, first: Problem, count: int, *, is_leaf: bool) -> Problem:
    if first.cause == causes.LINK_DOWN and end.switch not in readings.switches:
        summary = f"{end.called} is down: it does not answer, and none of its {count} cables has a link."
        return fault(causes.SWITCH_DOWN, [end.switch], summary, "Check its power, and then its console.", blocks=())
    summary = (
        f"Each of the {count} {'uplinks' if is_leaf else 'cables'} of {end.called} {_OF_EVERY_CABLE[first.cause]}."
    )
    part = Part.uplinks(end.switch) if is_leaf else end.switch
    remedy = f"Look at that switch first. {first.next}"
    return first.having(parts=(part,), summary=f"{summary} {first.summary}", next=remedy)
