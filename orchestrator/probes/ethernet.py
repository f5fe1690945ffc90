"""Ethernet switches, over SSH. What to ask each operating system is in its module of `parsers`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from orchestrator.probes.answers import Answer, Obstacle, last_lines
from orchestrator.probes.nodes import Session
from orchestrator.record import causes
from orchestrator.record.results import fault
from orchestrator.transport.passwords import SWITCH_VARIABLE
from orchestrator.transport.requests import Show
from parsers import cumulus, eos, sonic, switch_queries
from parsers.switch import PortCounters, Switch, Topic
from parsers.switch_queries import Facts, Query
from parsers.text import NotThisTool

SYSTEMS = {"cumulus": cumulus.QUERIES, "eos": eos.QUERIES, "sonic": sonic.QUERIES}
DEADLINE_S = 120
_NOT_JUDGED: tuple[Topic, ...] = ("hostname", "model")


async def read(session: Session, name: str) -> Switch:
    """A command that fails costs only its own topics, which `Switch.unread` then has. Without its ports, it raises."""
    return _assembled(session, name, await _ask(session, name, _queries(session)))


async def neighbors(session: Session, name: str) -> Switch:
    """Its name, its ports and where they lead. The ports have the names by which their neighbours know them."""
    listing, *others = _queries(session)
    wanted = [query for query in others if {"neighbors", "hostname", "version"} & set(query.topics)]
    switch = _assembled(session, name, await _ask(session, name, [listing, *wanted]))
    if why := switch.unread.get("neighbors"):
        raise _unusable(session, name, why)
    return replace(switch, ports=tuple(replace(port, name=port.alias or port.name) for port in switch.ports))


async def counters(session: Session, name: str) -> Mapping[str, PortCounters]:
    """By port. Pauses, ECN marks and FEC's counts are left out where they cannot be had."""
    answers = await _ask(session, name, [query for query in _queries(session) if query.counts])
    for query, answer in answers.items():
        if isinstance(answer, str) and query.topics in ((), ("counters",)):
            raise _unusable(session, name, answer)
    return switch_queries.counters(each for each in answers.values() if isinstance(each, Facts))


def _queries(session: Session) -> Sequence[Query]:
    assert session.fabric.switch_login, "only switches with an `os` are read"
    return SYSTEMS[session.fabric.switch_login.os]


async def _ask(session: Session, name: str, queries: Sequence[Query]) -> dict[Query, Facts | str]:
    """What each answer says, or why it says nothing."""
    answers = await _ask_at_once(session, name, queries)
    for query in queries:
        if not (query.for_one_port and isinstance(answers[query], str)):
            continue
        totals = switch_queries.counters(each for each in answers.values() if isinstance(each, Facts))
        slow = [query.for_one_port(port) for port, own in totals.items() if own.rx_bytes]
        # One port is tried first, so that a second command that fails costs one call and not a hundred.
        for some in filter(None, (slow[:1], slow[1:])):
            said = await _ask_at_once(session, name, some)
            if why := next((each for each in said.values() if isinstance(each, str)), None):
                answers[query] = why
                break
            answers |= {query: Facts(), **said}
    return answers


async def _ask_at_once(session: Session, name: str, queries: Sequence[Query]) -> dict[Query, Facts | str]:
    shows = [Show((query.command,), DEADLINE_S, sudo=query.sudo) for query in queries]
    try:
        # Not through `session.ask`, whose batches put root's commands last. The slowest have to start first.
        answers = await session.nodes.run(name, shows, together=True)
    except Obstacle as obstacle:
        session.evidence += obstacle.evidence
        raise
    return {query: _facts(query, session.cite(answer)) for query, answer in zip(queries, answers, strict=True)}


def _facts(query: Query, answer: Answer) -> Facts | str:
    output = answer.output
    if any(words in answer.combined for words in query.means_none):
        return Facts(switch={"bgp": ()})
    if output.ending == "deadline":
        why = f"did not finish within {DEADLINE_S} s"
    elif output.ending == "no-root":
        why = f"was refused: {last_lines(output.stderr)}. Give the user sudo, and its password in {SWITCH_VARIABLE}"
    elif output.truncated:
        why = "printed more than railcheck keeps"
    elif not output.ok:
        why = f"failed: {answer.error_text}"
    else:
        try:
            return query.read(output.stdout)
        except NotThisTool:
            # EOS complains on standard output.
            complaint = output.stderr or output.stdout * output.stdout.lstrip().startswith("%")
            why = f"failed: {last_lines(complaint)}" if complaint else "printed nothing that railcheck can read"
    return f"`{answer.request}` on {answer.node} {why}."


def _assembled(session: Session, name: str, answers: Mapping[Query, Facts | str]) -> Switch:
    listing, *others = answers.values()
    if isinstance(listing, str):
        raise _unusable(session, name, listing)
    failed = ((topic, why) for query, why in answers.items() if isinstance(why, str) for topic in query.topics)
    unread = {topic: why for topic, why in failed if topic not in _NOT_JUDGED}
    switch = switch_queries.assemble(name, listing, (each for each in others if isinstance(each, Facts)), unread)
    uncounted = [port.name for port in switch.ports if port.up and not port.counters.errors]
    if uncounted and any("counters" in query.topics for query in answers):
        return replace(switch, unread={"counters": f"{name} gave no error counters for {uncounted[0]}.", **unread})
    return switch


def _unusable(session: Session, name: str, why: str) -> Obstacle:
    system = session.fabric.switch_login and session.fabric.switch_login.os
    remedy = f"Run the command there as the same user, and check that the switch runs {system}, as `switches.os` says."
    return Obstacle(fault(causes.TOOL_FAILED, (name,), why, remedy, "error"))
