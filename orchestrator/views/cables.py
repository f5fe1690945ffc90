"""The cables for whoever installs them: the plan, a spreadsheet, a live table, and plain lines for a pipe."""

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.table import Table
from rich.text import Text

from orchestrator.record import causes
from orchestrator.record.cables import WRONG, CabledPort, Cables, PortState
from orchestrator.record.results import amount
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.slurm import hostlist
from orchestrator.topology.model import Port
from orchestrator.views import terminal, words
from orchestrator.views.reports.table import csv_text
from orchestrator.views.words import device

_SUMMARIES_SHOWN = 2


def plan(cables: Cables) -> terminal.Lines:
    ports = {each.name: str(each.port) for each in cables.ports}
    yield terminal.text(f"Cables of {cables.fabric}, as planned, at {amount(cables.speed_gbps, 'Gb/s')}", "bold")
    rows = [(each.port.rail_name, ports[each.name], _planned_end(each, ports) or "no far end") for each in cables.ports]
    yield terminal.grid([("RAIL", "PORT", "SHOULD GO TO"), *rows])
    if cables.absent:
        yield terminal.text(words.absent(cables.absent), "yellow")
    yield terminal.text(
        "No node was contacted. Add --watch to follow the ports as you plug them in, or --csv for a sheet."
    )


def _named(end: str | None, switch_port: str | None, names: Mapping[str, str]) -> str | None:
    return names.get(end, end) + (f" port {switch_port}" if switch_port else "") if end else None


def _planned_end(each: CabledPort, names: Mapping[str, str]) -> str | None:
    return _named(each.planned_far_end, each.planned_switch_port, names)


def _cage(port: Port) -> str:
    """The planes of a rail may share a cage."""
    own = words.device(port) or port.rail_name
    return f"{port.node} {port.label or own}" + (f" {own}" if port.label and port.plane is not None else "")


def _seen_ports(cables: Cables) -> list[tuple[CabledPort, PortState]]:
    return [(each, each.seen) for each in cables.ports if each.seen]


def _urgency(seen_port: PortState) -> tuple[bool, ...]:
    """A sort key: problems first, and of those the ones that something can be done about."""
    return seen_port.state == "right", not seen_port.next, seen_port.state not in WRONG


def _state(seen_port: PortState) -> Text:
    word = "unreachable" if seen_port.cause == causes.NODE_UNREACHABLE else seen_port.state.replace("-", " ")
    if seen_port.state == "right":
        return Text(word, "green")
    return Text(word.upper(), "bold red" if seen_port.state in WRONG else "yellow")


def _speed(seen_port: PortState) -> str:
    return amount(seen_port.speed_gbps, "Gb/s") if seen_port.speed_gbps else "-"


def _far_end(each: CabledPort, seen_port: PortState, cages: Mapping[str, str]) -> str:
    seen, meant = _named(seen_port.far_end, seen_port.switch_port, cages), _planned_end(each, cages)
    if meant is None or (seen and seen_port.state != "wrong-cage") or seen_port.state == "right":
        return seen or meant or "-"
    return f"{seen}, not {meant}" if seen else f"? (plan: {meant})"


def _tally(cables: Cables) -> str:
    counts = Counter(_state(seen_port).plain.lower() for _, seen_port in _seen_ports(cables))
    right = f"{counts.pop('right', 0)} of {len(cables.ports)} ports right"
    absent = [f"absent: {hostlist(cables.absent)}"] if cables.absent else []
    return ", ".join([right, *(f"{count} {word}" for word, count in counts.items()), *absent])


def _advice(seen_ports: list[PortState]) -> Iterator[Text]:
    """One paragraph for each thing to do."""
    summaries: dict[tuple[str, str | None], dict[str, None]] = defaultdict(dict)
    for seen_port in seen_ports:
        if seen_port.summary:
            summaries[seen_port.next, seen_port.command][seen_port.summary] = None
    for (remedy, command), said in summaries.items():
        more = [f"({len(said) - _SUMMARIES_SHOWN} more like it.)"] if len(said) > _SUMMARIES_SHOWN else []
        lines = [terminal.text(" ".join([*list(said)[:_SUMMARIES_SHOWN], *more]))]
        lines += [terminal.text(f"Next: {remedy}", "bold")] if remedy else []
        lines += [terminal.text(f"  {command}", "bold")] if command else []
        yield Text("\n").join(lines)


class Screen:
    """One poll, cut to the terminal's size."""

    def __init__(self, cables: Cables, note: str = "") -> None:
        self._cables, self._note = cables, note

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        cables, rows = self._cables, _seen_ports(self._cables)
        by_need = sorted(rows, key=lambda row: _urgency(row[1]))
        heading = [
            terminal.text(f"{'SIMULATED ' if cables.simulated else ''}Cables of {cables.fabric}{self._note}", "bold"),
            terminal.text(_tally(cables)),
        ]

        def height(text: Text) -> int:
            return len(text.wrap(console, options.max_width))

        # Less the table's header, the count of hidden ports, and the cursor's line.
        room = options.size.height - sum(map(height, heading)) - 3
        few = options.size.height // 3
        kept_rows = (
            len(rows) if len(rows) <= few else min(few, sum(seen_port.state != "right" for _, seen_port in rows))
        )
        advice: list[Text] = []
        for paragraph in _advice([seen_port for _, seen_port in by_need]):
            if advice and room - height(paragraph) - 1 < kept_rows:
                break
            advice += [Text(), paragraph]
            room -= height(paragraph) + 1
        yield from heading
        shown = rows if len(rows) <= room + 1 else by_need[: max(room, 1)]
        yield self._table(shown)
        if len(shown) < len(rows):
            yield Text(f"... and {len(rows) - len(shown)} more; problems come first.", "dim")
        yield from advice

    def _table(self, rows: list[tuple[CabledPort, PortState]]) -> Table:
        cages = {each.name: _cage(each.port) for each in self._cables.ports}
        table = Table(box=None, pad_edge=False, expand=True)
        for title in ("PORT", "STATE", "SPEED"):
            table.add_column(title, no_wrap=True)
        table.add_column("FAR END", no_wrap=True, ratio=1)
        for each, seen_port in rows:
            far_end = terminal.text(_far_end(each, seen_port, cages))
            table.add_row(terminal.text(cages[each.name]), _state(seen_port), _speed(seen_port), far_end)
        return table


def changes(before: Cables | None, now: Cables) -> Iterator[str]:
    """A line for each port that is not as it was."""
    cages = {each.name: _cage(each.port) for each in now.ports}
    earlier = {each.name: each.seen for each in before.ports} if before else {}
    for each, seen_port in _seen_ports(now):
        if seen_port != earlier.get(each.name):
            seen = [_speed(seen_port), f"far end {_far_end(each, seen_port, cages)}"] if seen_port.speed_gbps else []
            state = ", ".join([_state(seen_port).plain, *seen])
            parts = ["SIMULATED" if now.simulated else "", f"{each.name} {state}.", seen_port.summary, seen_port.next]
            yield words.printable(" ".join(filter(None, [*parts, seen_port.command])))


class Display:
    """Follows a watch: live on a terminal, and plain lines in a pipe. It leaves the last poll behind."""

    def __init__(self, first: Cables, *, stderr: bool = False) -> None:
        self._console = terminal.console(stderr=stderr)
        self._first = first
        self._last: Cables | None = None
        self._when = ""
        self._live: Live | None = None

    def __enter__(self) -> "Display":
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        cables = self._last or self._first
        if self._live:
            self._live.stop()
            self._console.print(Screen(cables, self._when))
        else:
            self._say(f"{'SIMULATED ' if cables.simulated else ''}{_tally(cables)}.")
        if self._last is None:
            self._say("The watch ended before its first poll of the ports was complete.")

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Give the terminal to a prompt."""
        if self._live:
            self._live.stop()
        try:
            yield
        finally:
            self._start()

    def __call__(self, cables: Cables) -> None:
        before, self._last = self._last, cables
        # A node that hangs holds up a poll, and the time shows that the table is then old.
        self._when = time.strftime(", seen at %H:%M:%S")
        if self._live:
            self._live.update(self._screen(), refresh=True)
        else:
            for line in changes(before, cables):
                self._say(f"{time.strftime('%H:%M:%S')} {line}")

    def _screen(self) -> Screen:
        return Screen(self._last or self._first, f"{self._when}. Ctrl-C ends.")

    def _start(self) -> None:
        if self._console.is_terminal and not self._console.is_dumb_terminal:
            self._live = Live(
                self._screen(), console=self._console, transient=True, auto_refresh=False, redirect_stdout=False
            )
            self._live.start(refresh=True)

    def _say(self, line: str) -> None:
        print(line, file=self._console.file, flush=True)


_COLUMNS = (
    *("node", "rack", "unit", "rail", "plane", "device", "cage"),
    *("switch", "switch_port", "spine", "spine_port", "far_node", "far_port", "speed_gbps", "serial"),
)
_SheetRow = dict[str, object]


def sheet_csv(fabric: Fabric) -> str:
    """One row for each cable. `serial` is left for the installer."""
    fabric = fabric.as_designed
    return csv_text(
        _COLUMNS, ([row.get(name) for name in _COLUMNS] for row in (*_downlinks(fabric), *_uplinks(fabric)))
    )


def _sheet_speed(gbps: float) -> float:
    return int(gbps) if gbps == int(gbps) else gbps


def _downlinks(fabric: Fabric) -> Iterator[_SheetRow]:
    topology = fabric.topology
    racks, units = ({n.name: g.label for g in groups for n in g.nodes} for groups in (topology.racks, topology.units))
    for port in topology.plugs:
        near, far = topology.link(port).ends
        row: _SheetRow = {
            "node": port.node,
            "rack": racks.get(port.node),
            "unit": units.get(port.node),
            "rail": port.rail,
            "plane": None if fabric.halves else port.plane,
            "device": device(port),
            "cage": port.label,
            "speed_gbps": _sheet_speed(fabric.link_gbps),
        }
        if not far.ports:
            yield row | {"switch": far.device, "switch_port": far.label or far.number}
        elif port in near.ports:
            other = far.ports[0]
            yield row | {"far_node": other.node, "far_port": other.label or other.device or other.rail_name}


def _uplinks(fabric: Fabric) -> Iterator[_SheetRow]:
    """For a spine's own uplinks, `spine` is the core."""
    planes = {leaf.name: leaf.ports[0].plane for leaf in fabric.topology.leaves if not fabric.halves}
    for link in fabric.topology.uplinks():
        below, above = link.ends
        yield {
            "plane": planes.get(below.device),
            "switch": below.device,
            "switch_port": below.label or below.number,
            "spine": above.device,
            "spine_port": above.label or above.number,
            "speed_gbps": _sheet_speed(link.gbps),
        }
