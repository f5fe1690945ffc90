"""Judges what a switch has once: its RoCE settings and its BGP sessions. No I/O."""

from collections.abc import Collection, Iterator

from orchestrator.checks.base import passed
from orchestrator.checks.switches.cables import not_read
from orchestrator.diagnosis.rounds import not_covered
from orchestrator.lists import grouped, some
from orchestrator.record import causes
from orchestrator.record.results import Result, fault
from orchestrator.spec.fabric import Roce
from parsers.switch import Roce as SwitchRoce
from parsers.switch import Switch, Topic


def _has_demands(design: Roce) -> bool:
    return bool(design.pfc) or design.trust is not None


def judge_unread(design: Roce, name: str, switch: Switch, without: Collection[Topic]) -> Iterator[Result]:
    """A switch with no QoS may have nothing to say of it, which matters only where the design wants some."""
    missing = [topic for topic in switch.unread if topic not in without and (topic != "roce" or _has_demands(design))]
    line = f"`settings: {{switch: {{without: [{', '.join(sorted({*without, *missing}))}]}}}}`"
    for topic in missing:
        remedy = f"Run the command on the switch, as the same user. If its release lacks it, add {line}."
        problem = not_read(name, switch.unread[topic], remedy)
        yield Result.of(topic, problem.having(declinable="ber") if topic == "ber" else problem)


def judge_roce(design: Roce, name: str, switch: Switch, ports: Collection[str]) -> Iterator[Result]:
    """These ports against the design, which the `roce` check compares the nodes with."""
    by_port = {port.name: own for port in switch.ports if port.name in ports and (own := port.roce or switch.roce)}
    if not (by_port and _has_demands(design)):
        return
    called = switch.hostname or name
    wrong = grouped((what, port) for port, own in by_port.items() for what in _differences(design, own))
    if wrong:
        where = {what: f" on {some(own)}" * (len(own) < len(by_port)) for what, own in wrong.items()}
        summary = " ".join(f"{called}{where[what]} {what}." for what in wrong)
        remedy = "Set it up as the other switches are, or correct `roce` in the inventory."
        yield Result.of("roce", fault(causes.WRONG_ROCE_MODE, [name], summary, remedy, blocks=()))
    elif design.pfc and any(own.lossless is None and own.pfc_priorities is None for own in by_port.values()):
        yield Result.of("roce", not_read(name, f"{called} did not say whether it has PFC.", "Read the evidence."))
    elif any(own.ecn is False for own in by_port.values()):
        summary, remedy = f"{called} marks no RoCE traffic with ECN.", "Turn ECN on, unless nothing is to rely on it."
        yield Result.of("roce", fault(causes.WRONG_ROCE_MODE, [name], summary, remedy, "warn"))
    else:
        yield passed("roce", "as the nodes'")
        if design.trust == "dscp" and any(own.trusts_dscp is None for own in by_port.values()):
            summary = "The nodes mark RoCE traffic by DSCP, and some switch ports do not say whether they trust it."
            yield not_covered(
                "switch-trust", summary, "Set the trust of those ports. The default depends on the model."
            )


def _differences(design: Roce, own: SwitchRoce) -> Iterator[str]:
    """A switch may pause on more priorities than the nodes."""
    wanted, has = (", ".join(map(str, sorted(each or ()))) for each in (design.pfc, own.pfc_priorities))
    if design.pfc and (own.lossless is False or own.pfc_priorities == frozenset()):
        yield f"is lossy, and the nodes expect PFC on priority {wanted}"
    elif design.pfc and own.pfc_priorities and not own.pfc_priorities.issuperset(design.pfc):
        yield f"has PFC on priority {has}, and the nodes on {wanted}"
    if design.trust == "dscp" and own.trusts_dscp is False:
        yield "does not trust DSCP, by which the nodes mark RoCE traffic"


def judge_bgp(name: str, switch: Switch, faulty_cables: int) -> Iterator[Result]:
    """A session on a port is judged with its cable. One by address may be with anything, so it only warns."""
    if not switch.bgp:
        return
    down = [session.peer for session in switch.bgp if not (session.established or session.port)]
    if len(down) > faulty_cables:
        summary = f"{switch.hostname or name} has no BGP session with {some(down)}."
        remedy = "If that is a leaf or a spine, compare the two switches' BGP settings."
        yield Result.of("bgp", fault(causes.BGP_DOWN, [name], summary, remedy, "warn"))
    else:
        yield passed("bgp", f"{sum(each.established for each in switch.bgp)} of {len(switch.bgp)} sessions are up")
