"""iputils' ping, to an address or to every IPv6 neighbour of a link."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.sim.network import KernelRoute, gateway, largest_packet, route
from orchestrator.sim.ports import Interface, RailPort
from orchestrator.sim.process import Exit, Process, installed
from orchestrator.topology.ip import Address

HEADERS_BYTES = {4: 28, 6: 48}
ALL_NODES = "ff02::1"
ARP_PATIENCE_S = 3.0
LINGER_S = 10.0
ROUND_TRIP_MS = 0.08


@dataclass(frozen=True)
class _Settings:
    flags: dict[str, str]
    size_bytes: int
    count: float
    interval_s: float
    linger_s: float
    deadline_s: float


class _Echo(NamedTuple):
    """What became of one request."""

    responders: tuple[str, ...] = ()
    local_error: str | None = None
    unresolved_at: Address | None = None
    """Our own address, which reports that ARP got no answer."""


@installed("ping")
async def ping(process: Process, args: list[str]) -> None:
    options, targets = process.options(args, "46nqLI:M:s:c:i:W:w:", status=2)
    flags = dict(options)
    if len(targets) != 1:
        process.fail("ping: usage error: Destination address required", status=2)
    if flags.get("-M", "do") not in ("do", "dont", "want"):
        process.fail(f"ping: invalid -M argument: {flags['-M']}", status=2)

    def number(flag: str, default: float, kind: Callable[[str], float]) -> float:
        try:
            value = kind(flags[flag]) if flag in flags else default
        except ValueError:
            value = -1
        return value if value >= 0 else process.fail(f"ping: invalid argument: '{flags[flag]}'")

    settings = _Settings(
        flags,
        int(number("-s", 56, int)),
        number("-c", math.inf, int) or process.fail("ping: invalid argument: '0': out of range"),
        number("-i", 1, float),
        number("-W", LINGER_S, float),
        number("-w", math.inf, int) or math.inf,
    )
    if settings.interval_s < 0.002 and not process.root:
        process.fail("ping: cannot flood; minimal interval allowed for user is 2ms", status=2)
    prepare = _to_all_nodes if targets[0].startswith(ALL_NODES) else _to_address
    await _exchange(process, settings, targets[0], prepare(process, settings, targets[0]))


def _to_all_nodes(process: Process, settings: _Settings, target: str) -> Callable[[], _Echo]:
    name = target.partition("%")[2] or settings.flags.get("-I", "")
    if "-4" in settings.flags:
        process.fail(f"ping: {target}: Address family for hostname not supported", status=2)
    own = process.host.interfaces.get(name) or process.host.addressable(name)
    own = own or process.fail(f"ping: {target}: Name or service not known", status=2)
    if settings.interval_s < 1 and not process.root:
        process.fail(f"ping: multicast ping with too short interval: {settings.interval_s * 1000:.0f}", status=2)
    process.say(f"PING {target}({ALL_NODES}%{name}) {settings.size_bytes} data bytes")

    scope = own.vrf if own.vrf and name == own.ip_name else name

    def echo() -> _Echo:
        if not (own.carrier and own.link_local_ready):
            return _Echo()
        # Every function behind a cage hears what comes in by it, and what its other half sends.
        cages = (each.halves if isinstance(each, RailPort) else [each] for each in own.segment.members.values())
        others = [each for cage in cages for each in cage if each is not own and each.link_local_ready]
        others = [each for each in others if largest_packet(own, each)]
        if name != own.name:
            others = [each for each in others if each.tag == own.tag and (own.far_end or own.tag == own.segment.vlan)]
        elif own.segment.switched and own.segment.vlan:
            others = []  # The switch drops what is untagged.
        for other in others:
            own.neighbours[other] = other.neighbours[own] = None
        # Without -L the node's own answer comes first, and satisfies -c 1 on a cable to nowhere.
        responders = others if "-L" in settings.flags else [own, *others]
        return _Echo(tuple(f"{each.link_local}%{scope}" for each in responders))

    return echo


def _way_out(process: Process, target: Address, bind: str | None) -> KernelRoute:
    host = process.host
    if bind and (interface := host.addressable(bind)):
        # Bound to a device, IPv4 takes any target to be on its link, and borrows an address if it must.
        usable = [each for each in interface.addresses if interface.answers_for(each.ip)]
        near = [each for each in usable if target in each.network]
        own = near or [each for each in usable if each.version == target.version]
        hop = gateway(interface, target)
        routable = interface.ip_up and (target.version == 4 or (own and (near or hop)))
        way = KernelRoute(interface, (own or host.management.addresses)[0].ip, hop is None) if routable else None
    elif bind is None:
        way = route(host, target)
    else:
        source = process.world.resolve(bind) or process.fail(f"ping: SO_BINDTODEVICE {bind}: No such device", status=2)
        if not host.holder(source):
            process.fail("ping: bind: Cannot assign requested address", status=2)
        way = route(host, target, source)
    return way or process.fail("ping: connect: Network is unreachable", status=2)


def _count(sender: Interface, receiver: Interface, packet_bytes: int) -> None:
    sender.counts["tx_packets"] += 1
    sender.counts["tx_bytes"] += packet_bytes + 14
    receiver.counts["rx_packets"] += 1
    receiver.counts["rx_bytes"] += packet_bytes + 14


def _to_address(process: Process, settings: _Settings, name: str) -> Callable[[], _Echo]:
    network, bind = process.world.network, settings.flags.get("-I")
    target = process.world.resolve(name) or process.fail(f"ping: {name}: Name or service not known", status=2)
    if f"-{10 - target.version}" in settings.flags:
        process.fail(f"ping: {name}: Address family for hostname not supported", status=2)
    way = _way_out(process, target, bind)
    egress, packet_bytes = way.interface, settings.size_bytes + HEADERS_BYTES[target.version]
    bound = bind == egress.ip_name
    origin = f"from {way.source} {bind if bound else ''}: " if bind else ""
    if target.version == 6:
        process.say(f"PING {name}({target}) {origin}{settings.size_bytes} data bytes")
    else:
        process.say(f"PING {name} ({target}) {origin}{settings.size_bytes}({packet_bytes}) bytes of data.")

    answered, mtu_is = _Echo((str(target),)), "mtu=" if target.version == 4 else "mtu: "

    def echo() -> _Echo:
        if (holder := process.host.holder(target)) and holder.vrf == egress.vrf:
            return answered
        if packet_bytes > egress.ip_mtu and settings.flags.get("-M") == "do":
            return _Echo(local_error=f"ping: local error: message too long, {mtu_is}{egress.ip_mtu}")
        if egress.running and target == egress.segment.gateway:
            return answered
        hearer = network.deliver(egress, target)
        if not hearer:
            return _Echo(unresolved_at=way.source if way.connected else None)
        # The receiver's MTU does not stop a large frame coming in. It only fragments the reply.
        if min(packet_bytes, egress.ip_mtu) > largest_packet(egress, hearer):
            return _Echo()
        _count(egress, hearer, packet_bytes)
        ingress = network.answer_arrives(hearer, target, way.source)
        if not ingress or (bound and ingress is not egress):
            return _Echo()
        _count(ingress.segment.members.get(hearer.host, hearer), ingress, packet_bytes)
        return answered

    return echo


async def _exchange(process: Process, settings: _Settings, target: str, echo: Callable[[], _Echo]) -> None:
    clock = process.world.clock
    started_s, timed = clock.now_s, settings.deadline_s < math.inf
    rng = process.world.rng(f"ping {process.host.name} {target}")
    times_ms: list[float] = []
    duplicates, errors, unresolved = 0, 0, []
    for sent in itertools.count(1):
        result, sending_s = echo(), clock.now_s - started_s
        if result.local_error:
            errors += 1
            process.warn(result.local_error)
        if result.unresolved_at:
            why = "Host Unreachable" if result.unresolved_at.version == 4 else "unreachable: Address unreachable"
            unresolved.append(f"From {result.unresolved_at} icmp_seq={sent} Destination {why}")
        if result.responders:
            times_ms.append(ROUND_TRIP_MS * rng.uniform(0.8, 1.4))
            # ping ends at the reply that completes its count, and never hears the others to that request.
            heard = result.responders[: 1 if len(times_ms) >= settings.count else None]
            duplicates += len(heard) - 1
            _show_replies(process, settings, heard, sent, times_ms[-1])
        # With a deadline, -c counts replies instead of requests.
        done = (len(times_ms) if timed else sent) >= settings.count
        if done or sending_s + settings.interval_s >= settings.deadline_s:
            break
        await clock.sleep(max(settings.interval_s, 0.001))
    if timed and len(times_ms) < settings.count:
        await clock.sleep(settings.deadline_s - sending_s)
    elif not times_ms:
        await clock.sleep(min(settings.linger_s, ARP_PATIENCE_S) if unresolved else settings.linger_s)
    if clock.now_s - started_s >= ARP_PATIENCE_S:
        errors += len(unresolved)
        _detail(process, settings, *unresolved)
    _summarise(process, target, sent, {"duplicates": duplicates, "errors": errors}, sending_s, times_ms)
    if not times_ms or (timed and len(times_ms) < settings.count < math.inf):
        raise Exit(1)


def _show_replies(process: Process, settings: _Settings, senders: tuple[str, ...], sequence: int, ms: float) -> None:
    start, end = f"{settings.size_bytes + 8} bytes from", f"icmp_seq={sequence} ttl=64 time={ms:.3f} ms"
    _detail(process, settings, *[f"{start} {sender}: {end}{' (DUP!)' * (n > 0)}" for n, sender in enumerate(senders)])


def _detail(process: Process, settings: _Settings, *lines: str) -> None:
    if "-q" not in settings.flags:
        process.say(*lines)


def _summarise(
    process: Process, target: str, sent: int, extras: dict[str, int], took_s: float, times_ms: list[float]
) -> None:
    received = len(times_ms)
    counts = f"{sent} packets transmitted, {received} received" + "".join(
        f", +{n} {name}" for name, n in extras.items() if n
    )
    loss = f"{100 * (sent - received) / sent:g}% packet loss, time {took_s * 1000:.0f}ms"
    process.say("", f"--- {target} ping statistics ---", f"{counts}, {loss}")
    if not times_ms:
        process.say("")
        return
    mean_ms = sum(times_ms) / received
    spread_ms = math.dist(times_ms, [mean_ms] * received) / math.sqrt(received)
    process.say(f"rtt min/avg/max/mdev = {min(times_ms):.3f}/{mean_ms:.3f}/{max(times_ms):.3f}/{spread_ms:.3f} ms")
