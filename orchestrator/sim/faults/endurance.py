"""Faults of storage, faults that take time or load to show, and a person who pulls a plug."""

from collections.abc import Callable, Sequence

from orchestrator.sim.faults.kind import NODE, PORT, Site, SwitchSite, amount, needs, reads, remaining_share, simulates
from orchestrator.sim.ports import RailPort
from orchestrator.sim.tools.storage import StorageClient, Volume
from orchestrator.sim.world import World

_TICK_S = 5.0
_THROTTLES_FROM_S, _THROTTLED_AT_S = 120.0, 360.0
"""Of load. Rest cools a transceiver as fast as load heats it."""
_SHORT_OF_ALARM_C = 2.0
_FLAP_S = 2.0
_AWAY_S = 180.0


def _follow_load(world: World, port: RailPort, react: Callable[[float], None], most_s: float) -> None:
    """Tell `react` again and again how long the port has been loaded, less how long it has rested."""

    def tick(loaded_s: float) -> None:
        loaded_s = min(max(loaded_s + (_TICK_S if port.open_contexts else -_TICK_S), 0), most_s)
        react(loaded_s)
        world.clock.after(_TICK_S, lambda: tick(loaded_s))

    world.clock.after(_TICK_S, lambda: tick(0))


def _plug(world: World, ports: Sequence[RailPort], *, plugged: bool) -> None:
    for port in ports:
        port.plugged = plugged
        world.network.retrain(port)
        for end in (*port.halves, port.far_end):
            if isinstance(end, RailPort):
                world.traffic.refresh(end)


def _decay(site: Site, port: RailPort) -> None:
    transceiver, loss = port.transceiver, 1 - remaining_share(site.value)
    cool_c, cool_share = transceiver.temperature_c, port.send_share

    def heat(loaded_s: float) -> None:
        transceiver.temperature_c = (
            cool_c + (transceiver.alarm_c - _SHORT_OF_ALARM_C - cool_c) * loaded_s / _THROTTLED_AT_S
        )
        throttled = max(loaded_s - _THROTTLES_FROM_S, 0) / (_THROTTLED_AT_S - _THROTTLES_FROM_S)
        port.send_share = cool_share * (1 - loss * throttled)
        site.world.traffic.refresh(port)

    _follow_load(site.world, port, heat, _THROTTLED_AT_S)


def _flap_after_s(text: str | None) -> float:
    return amount(text, 400, "s")


def _flap_late(site: Site, port: RailPort) -> None:
    world, after_s, flapped = site.world, _flap_after_s(site.value), False

    def flap(loaded_s: float) -> None:
        nonlocal flapped
        if loaded_s >= after_s and not flapped:
            flapped = True
            _plug(world, [port], plugged=False)
            world.clock.after(_FLAP_S, lambda: _plug(world, [port], plugged=True))

    _follow_load(world, port, flap, after_s)


def _stay_down(site: Site, port: RailPort) -> None:
    def poll() -> None:
        if port.admin_up:
            site.world.clock.after(1, poll)
        else:
            _plug(site.world, [port], plugged=False)

    site.world.clock.after(1, poll)


def _pull_after_s(text: str | None) -> float:
    return amount(text, 60, "s")


def _for_a_while(world: World, value: str | None, put: Callable[[bool], None]) -> None:
    world.clock.after(_pull_after_s(value), lambda: put(False))
    world.clock.after(_pull_after_s(value) + _AWAY_S, lambda: put(True))


def _pull_switch(site: SwitchSite) -> None:
    world = site.world

    def put(present: bool) -> None:
        site.switch.powered = present
        for cable in (*site.switch.uplinks, *site.switch.downlinks):
            cable.plugged, cable.link_downs = present, cable.link_downs + (not present)
            cable.lower.switch.reroute()
            world.traffic.refresh(cable.lower.switch)
        if site.uplinks is None:
            ports = [port for host in world.hosts.values() for port in host.ports if port.switch is site.switch]
            _plug(world, ports, plugged=present)

    _for_a_while(world, site.value, put)


@simulates("slow-storage@station-b=50%", NODE, reads(remaining_share), value="how much slower, in % (default: 50)")
def _slow_storage(site: Site) -> None:
    """The node reads and writes the shared file system slower."""
    site.host.state(StorageClient).share = remaining_share(site.value or "50")


@simulates("storage-shares-fabric@station-a:rail0", PORT)
def _share_fabric(site: Site) -> None:
    """The node reaches its storage through this compute port, or its first."""
    site.host.state(StorageClient).through = site.ports[0]


@simulates("storage-not-mounted@station-b", NODE)
def _unmount(site: Site) -> None:
    """The shared file system is not mounted, so its directory is on the node's own disk."""
    site.host.state(StorageClient).local = Volume("ext2/ext3", 10**12, 6.0)


@simulates(
    "thermal-decay@station-a:rail0=25%",
    PORT,
    reads(remaining_share),
    value="how much slower in the end, in % (default: 25)",
)
def _overheat(site: Site) -> None:
    """Under load the transceiver heats up. After two minutes the port sends slower, and after six it is slowest."""
    for port in site.ports:
        _decay(site, port)


@simulates("flap-under-load@station-a:rail1", PORT, reads(_flap_after_s), value="the seconds of load (default: 400)")
def _flap(site: Site) -> None:
    """The link drops once, for two seconds, when it has been loaded for long enough."""
    for port in site.ports:
        _flap_late(site, port)


@simulates(
    "link-stays-down@station-a:rail0",
    PORT,
    needs(lambda fabric: not fabric.infiniband, "an InfiniBand port is never switched off"),
)
def _never_retrain(site: Site) -> None:
    """Once the port has been switched off, its link does not train again."""
    for port in site.ports:
        _stay_down(site, port)


@simulates(
    "pulled@station-a:rail0=60s",
    ("NODE:railN", "SWITCH", "SPINE"),
    reads(_pull_after_s),
    value="the seconds from the start of the run (default: 60)",
    in_switch=_pull_switch,
)
def _pull_cable(site: Site) -> None:
    """Somebody pulls the cable or cuts the switch's power, as a drill by hand asks, and undoes it 3 minutes later."""
    _for_a_while(site.world, site.value, lambda present: _plug(site.world, site.ports, plugged=present))
