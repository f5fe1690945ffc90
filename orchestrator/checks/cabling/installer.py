"""An installer's spreadsheet, read as rows and matched to the fabric's ports."""

import codecs
import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from orchestrator.checks.cabling.labels import looks_like_a_date, short_name
from orchestrator.checks.cabling.schedule import Schedule, UplinkSchedule, Wanted, WantedUplink, partner
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.problems import BadValue, InputProblem, SpecError, quoted
from orchestrator.topology.model import Node, Port

MAX_BYTES = 16 * 2**20
_HEADER_WITHIN_ROWS = 50
_NEAR, _FAR = 0, 1

_SIDES = {
    **dict.fromkeys(("a", "from", "source", "src", "local", "near"), _NEAR),
    **dict.fromkeys(("b", "z", "to", "destination", "dest", "dst", "remote", "far", "peer"), _FAR),
}
_KINDS = {
    **dict.fromkeys(("node", "hostname", "host", "server", "compute", "tray"), _NEAR),
    **dict.fromkeys(("switch", "leaf", "tor", "sw"), _FAR),
}
_PORTS = {"port", "interface", "iface", "intf"}
_NODE_PORTS = {"nic", "hca", "adapter", "cage", "label", "device", "dev"}
_SERIALS = {"serial", "sn"}
_FILLERS = {"name", "number", "num", "no", "nr", "id", "end", "side", "rdma", "on", "of", "at", "the"}
_VOCABULARY = {*_SIDES, *_KINDS, *_PORTS, *_NODE_PORTS, *_SERIALS, *_FILLERS, "rail", "plane", "cable", "spine"}
_WORD = re.compile("|".join(sorted(_VOCABULARY, key=len, reverse=True)))
# Titles of columns that say nothing of where a cable goes.
_BESIDE_THE_POINT = re.compile(
    r"\b(?:rack|row|ru?|u|unit|room|hall|length|colou?r|type|speed|gbps|notes?|comments?|remarks?|status|date|"
    r"vendor|part|model|mac|ip|vlan)\b|^(?:#|no|nr|item|line|cable(?: (?:id|label|no|nr|number))?)$"
)
_BLANKS = ("-", "--", "n/a", "na", "tbd", "none", "null", "?")


@dataclass(frozen=True)
class RowEnd:
    name: str
    ports: tuple[str, ...]
    """Whatever the row says of its port: a device, a cage's label, a switch port."""


@dataclass(frozen=True)
class Row:
    number: int
    """As the spreadsheet numbers it."""
    ends: tuple[RowEnd, RowEnd]
    rail: str
    plane: str
    serial: str
    unread: tuple[tuple[str, str], ...] = ()
    """The title and the cell of each filled column that was not understood."""
    spine: RowEnd = RowEnd("", ())


@dataclass
class _Columns:
    names: tuple[list[int], list[int]] = field(default_factory=lambda: ([], []))
    ports: tuple[list[int], list[int]] = field(default_factory=lambda: ([], []))
    others: dict[str, int] = field(default_factory=dict)
    unknown: dict[int, str] = field(default_factory=dict)

    def row(self, number: int, cells: Sequence[str]) -> Row:
        def filled(columns: Sequence[int]) -> tuple[str, ...]:
            return tuple(cell for column in columns if column < len(cells) and (cell := _value(cells[column])))

        def first(columns: Sequence[int]) -> str:
            return next(iter(filled(columns)), "")

        near, far = (RowEnd(first(self.names[side]), filled(self.ports[side])) for side in (_NEAR, _FAR))
        others = ("rail", "plane", "serial", "spine", "spine port")
        rail, plane, serial, spine, port = (first([self.others[n]] if n in self.others else []) for n in others)
        unread = tuple((title, cell) for column, title in self.unknown.items() if (cell := first([column])))
        return Row(number, (near, far), rail, plane, serial, unread, RowEnd(spine, (port,) if port else ()))


def read_rows(path: Path) -> list[Row]:
    """Raises SpecError."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise _refusal(path, None, f"it cannot be read: {error.strerror}", "Correct `schedule`") from None
    if len(data) > MAX_BYTES:
        raise _refusal(path, None, f"it is larger than {MAX_BYTES // 2**20} MiB", "Keep only the fabric's cables")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise _refusal(path, None, "it is UTF-16", "Save it as CSV UTF-8, or give Export-Csv `-Encoding utf8`")
    if not data.strip():
        raise _refusal(path, None, "it is empty", "Start from `railcheck cables --csv`")
    # Notes in another encoding do no harm, and a name that is damaged matches nothing.
    text = data.decode("utf-8-sig", errors="replace")
    for separator in ",;\t|":
        rows = _rows(path, text, separator)
        for _, cells in islice(rows, _HEADER_WITHIN_ROWS):
            if columns := _header(cells):
                return list(_under(columns, rows))
    cause = "no row names a column for the node, one for its port and one for the switch"
    raise _refusal(path, None, cause, "Save it as CSV UTF-8, with a header such as `node,device,switch,switch port`")


def _under(columns: _Columns, rows: Iterable[tuple[int, list[str]]]) -> Iterator[Row]:
    """A further table, such as that of the uplinks, has a header of its own."""
    for number, cells in rows:
        if len(cells) > 2 and not re.search(r"\d", "".join(cells)) and (header := _header(cells)):
            columns = header
        else:
            yield columns.row(number, cells)


def _refusal(path: Path, row: int | None, cause: str, remedy: str) -> SpecError:
    return SpecError([InputProblem(str(path), row, cause, remedy)])


def _rows(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    number = 0
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for number, cells in enumerate(reader, 1):
            if any(map(str.strip, cells)):
                yield number, cells
    except csv.Error as error:
        raise _refusal(path, number + 1, f"it is not CSV: {error}", "Look for a quote that is not closed") from None


def _value(cell: str) -> str:
    """Without the marks that keep a spreadsheet from changing it, or the decimals that one gives a whole number."""
    text = re.sub(r'^="(.*)"$', r"\1", " ".join(cell.split())).removeprefix("'")
    return "" if text.lower() in _BLANKS else re.sub(r"^(\d+)[.,]0+$", r"\1", text)


def _words(title: str) -> set[str]:
    """Empty for a column about something else, such as `switch rack`."""
    runs = re.findall(r"[^\W_]+", re.sub(r"\([^()]{2,}\)", "", title[:80].lower().replace("s/n", "sn")))
    words = [word for run in runs for word in _WORD.findall(run)]
    return set(words) - _FILLERS if "".join(words) == "".join(runs) else set()


def _header(cells: Sequence[str]) -> _Columns | None:
    columns, bare_ports = _Columns(), []
    for column, words in enumerate(map(_words, cells)):
        sides = {_SIDES[word] for word in words & _SIDES.keys()}
        kinds = {_KINDS[word] for word in words & _KINDS.keys()}
        side = max(sides or kinds, default=None)
        if words & _SERIALS:
            if words <= {*_SERIALS, "cable"}:
                columns.others.setdefault("serial", column)
        elif words in ({"rail"}, {"plane"}):
            columns.others.setdefault(words.pop(), column)
        elif not words or words & {"cable", "rail", "plane"}:
            continue
        elif "spine" in words:
            columns.others.setdefault("spine port" if words & _PORTS else "spine", column)
        elif side is None and words <= _PORTS:
            bare_ports.append(column)
        elif side is None:
            columns.ports[_NEAR].append(column)
        # The `source device` is a machine, and the `node device` is a NIC.
        elif words & _PORTS or words & (_NODE_PORTS - ({"device"} if sides or side == _FAR else set())):
            columns.ports[side].append(column)
        else:
            columns.names[side].append(column)
    if not (columns.names[_FAR] and (columns.names[_NEAR] or "spine" in columns.others)):
        return None
    for column in bare_ports:
        _place_bare_port(column, columns)
    known = {*columns.others.values(), *(column for group in (*columns.names, *columns.ports) for column in group)}
    titles = {column: title[:80] for column, title in enumerate(cells) if column not in known}
    columns.unknown = {n: _value(title) or f"column {n + 1}" for n, title in titles.items() if not _harmless(title)}
    return columns if any(columns.ports) or "rail" in columns.others else None


def _harmless(title: str) -> bool:
    """Whether a column is plainly about something else than a cable's port or its serial."""
    words, plain = _words(title), " ".join(re.findall(r"[^\W_]+|#", title.lower()))
    if words & _SERIALS and words & {*_KINDS, *_NODE_PORTS, "spine"}:
        return True
    return bool(_BESIDE_THE_POINT.search(plain)) and not re.search("port|interface|serial", plain)


def _place_bare_port(column: int, columns: _Columns) -> None:
    if columns.others.get("spine") == column - 1:
        columns.others.setdefault("spine port", column)
    else:
        columns.ports[_side_of(column, columns) if columns.names[_NEAR] else _FAR].append(column)


def _side_of(column: int, columns: _Columns) -> int:
    """A column called just `port` is of the end that has none yet, or else of the end on its left."""
    has = (bool(columns.ports[_NEAR]) or "rail" in columns.others, bool(columns.ports[_FAR]))
    if has[_NEAR] != has[_FAR]:
        return has.index(False)
    before = [(name, side) for side in (_NEAR, _FAR) for name in columns.names[side] if name < column]
    return max(before, default=(0, _NEAR))[1]


_PROBLEMS_SHOWN = 10
_ROWS_SEARCHED = 2000
_LONGEST_NAME = 255
_SERIAL = re.compile(r"[A-Za-z0-9-]{8,}")


def load(path: Path, fabric: Fabric) -> Schedule:
    """Every cable of the fabric needs a row. Rows about anything else are passed over. Raises SpecError."""
    matcher, problems = _Matcher(fabric), []
    for row in read_rows(path):
        try:
            matcher.take(row)
        except BadValue as bad:
            problems.append(InputProblem(str(path), row.number, bad.cause, bad.remedy))
    problems = problems or [InputProblem(str(path), *gap) for gap in islice(matcher.gaps(), _PROBLEMS_SHOWN + 1)]
    if len(problems) > _PROBLEMS_SHOWN:
        problems[_PROBLEMS_SHOWN:] = [InputProblem(str(path), None, "there are more problems", "Mend these first")]
    if problems:
        raise SpecError(problems)
    return matcher.with_unknown_columns()


def load_uplinks(path: Path, fabric: Fabric, schedule: Schedule) -> UplinkSchedule:
    """The rows that may be of the fabric's uplinks. Only the switches can say which are, so none is refused here."""
    nodes = {short_name(name) for node in fabric.as_designed.nodes for name in (node.name, node.host)}
    found = {}
    for row in read_rows(path):
        lower, upper = map(_socket, row.ends if row.ends[_NEAR].name else (row.ends[_FAR], row.spine))
        names = {short_name(end.name.partition(":")[0]) for end in (lower, upper) if end.name}
        if (lower.ports or upper.ports) and names and names.isdisjoint(nodes):
            near, far = (next(iter(end.ports), None) for end in (lower, upper))
            unread = (quoted(title) for title, cell in row.unread if not far and re.search(r"\d", cell))
            found[WantedUplink(lower.name, near or "", upper.name, far, row.serial or None, next(unread, None))] = names
    leaves = {short_name(name) for name in (*fabric.topology.switches, *(each.switch for each in schedule.values()))}
    beside = leaves.union(*(names for names in found.values() if not names.isdisjoint(leaves)))
    return tuple(row for row, names in found.items() if not names.isdisjoint(beside))


def _socket(end: RowEnd) -> RowEnd:
    """A switch and its port may share a cell."""
    both = None if end.ports else re.fullmatch(r"([\w.-]+): ?(\D*\d\S*)", end.name)
    return RowEnd(both[1], (both[2],)) if both else end


def _plain(text: str) -> str:
    return re.sub(r"[\s_-]", "", text.lower())


def _spellings(port: Port) -> set[str]:
    devices = (port.device, *(f"{port.device}{mark}{port.number}" for mark in (":", "/", " port ")))
    names = (*(devices if port.device else ()), port.label, f"rail{port.rail}", port.rail_name, port.name)
    return {_plain(name) for name in names if name}


def _number(cell: str, word: str) -> str:
    return re.sub(rf"^(?:{word}|{word[0]})?0*(?=\d)", "", _plain(cell))


class _Matcher:
    def __init__(self, fabric: Fabric) -> None:
        self.schedule: dict[Port, Wanted] = {}
        self._fabric = fabric
        self._spellings = {port: _spellings(port) for port in fabric.ports}
        self._rows: dict[Port, int] = {}
        self._unread: dict[str, dict[Port, str]] = defaultdict(dict)
        self._sockets: dict[tuple[str, str], Port] = {}
        self._switches: dict[str, str] = {}
        self._strange: list[Row] = []
        self._strange_on: dict[str, list[Row]] = defaultdict(list)
        called: dict[str, set[str]] = defaultdict(set)
        for node in fabric.nodes:
            # A spreadsheet takes the zeros from a name such as 007.
            for name in (node.name.lower(), node.host.lower(), node.name.lstrip("0") if node.name.isdecimal() else ""):
                called[name].add(node.name)
                called[short_name(name)].add(node.name)
        self._nodes = {name: fabric.node(*nodes) for name, nodes in called.items() if name and len(nodes) == 1}
        self._nodes |= {node.name: node for node in fabric.nodes}

    def take(self, row: Row) -> None:
        near, far = row.ends if self._node(row.ends[0]) or not self._node(row.ends[1]) else row.ends[::-1]
        if not (node := self._node(near)):
            self._strange.append(row)
        elif not (port := self._port(node, near, row)):
            self._strange_on[node.name].append(row)
        elif self._fabric.topology.far_end(port):
            other = self._far_node(port, far)
            self._add(port, Wanted(other.name, serial=row.serial or None), row)
            self._add(other, Wanted(port.name, serial=row.serial or None), row)
        else:
            self._add(port, self._far_switch(port, _socket(far), row), row)

    def _node(self, end: RowEnd) -> Node | None:
        name = end.name.partition(":")[0]
        return self._nodes.get(name) or self._nodes.get(name.lower()) or self._nodes.get(short_name(name))

    def _port(self, node: Node, end: RowEnd, row: Row | None = None) -> Port | None:
        """The one port that everything in the row fits. A cell that names no port, such as a netdev, is no help."""
        cells = filter(None, (*end.ports, end.name.partition(":")[2]))
        fits = {quoted(cell): {p for p in node.ports if _plain(cell) in self._spellings[p]} for cell in cells}
        fits = {said: ports for said, ports in fits.items() if ports}
        if row and (rail := _number(row.rail, "rail"))[:1].isdecimal():
            named = {p for p in node.ports if f"rail{rail}" in (f"rail{p.rail}", p.rail_name)}
            fits[f"rail {quoted(row.rail)}"] = named
        if row and row.plane and fits:
            plane = _number(row.plane, "plane")
            fits[f"plane {quoted(row.plane)}"] = {p for p in node.ports if str(p.plane or 0) == plane}
        if not fits:
            return None
        found = {self._fabric.topology.plug(port) for port in set.intersection(*fits.values())}
        if len(found) == 1:
            return found.pop()
        said = " and ".join(fits)
        if found:
            raise BadValue(f"{said} fits {len(found)} ports of {node.name}", "Add a column for the device or the plane")
        raise BadValue(f"{node.name} has no port with {said}", f"Rails and planes count from 0: {_choices(node)}")

    def _far_node(self, port: Port, far: RowEnd) -> Port:
        meant, node = partner(self._fabric, port), self._node(far)
        if not node or node.name != meant.node or self._port(node, far) not in (meant, None):
            cause = f"it joins {port} to {quoted(' '.join((far.name, *far.ports)))}, and the design joins it to {meant}"
            raise BadValue(cause, "Correct the row, or describe the `switches` in the inventory")
        return meant

    def _far_switch(self, port: Port, far: RowEnd, row: Row) -> Wanted:
        if not far.name:
            raise BadValue(f"it gives no switch for {port}", "Fill it in. Merged cells are saved as empty ones")
        if self._node(far):
            raise BadValue(f"it joins {port} to the node {quoted(far.name)}", "Name the switch that it goes to")
        socket = next(iter(far.ports), None)
        for text in (far.name, socket or "", row.serial):
            if len(text) > _LONGEST_NAME or not text.isprintable() or "\ufffd" in text:
                raise BadValue(f"{quoted(text)} is not a name", "Retype it, and save the file as CSV UTF-8")
        if socket and looks_like_a_date(socket):
            cause = f"the switch port {quoted(socket)} is a date, as a spreadsheet makes of 1/12 or 1/12/1"
            raise BadValue(cause, "Format that column as text, and enter its ports again")
        if socket and not re.search(r"\d", socket):
            raise BadValue(f"the switch port {quoted(socket)} has no number", "Write it like 12, swp12 or Ethernet1/12")
        return Wanted(self._switches.setdefault(far.name.lower(), far.name), socket, row.serial or None)

    def _add(self, port: Port, wanted: Wanted, row: Row) -> None:
        first = self._rows.setdefault(port, row.number)
        for title, cell in row.unread:
            self._unread[title][port] = cell
        if self.schedule.setdefault(port, wanted) != wanted:
            raise BadValue(f"row {first} has another cable for {port}", "Keep one of the two rows")
        if wanted.port and (holder := self._sockets.setdefault((wanted.switch, _plain(wanted.port)), port)) != port:
            cause = f"row {self._rows[holder]} also has a cable to {wanted.switch} port {wanted.port}"
            raise BadValue(cause, "Give each leg of a breakout cable its own port, such as swp1s0 and swp1s1")

    def with_unknown_columns(self) -> Schedule:
        """Marks the cables that lack a switch port or a serial, and have a cell that could be one."""
        schedule = dict(self.schedule)
        for title, cells in self._unread.items():
            numbered = {port: cell for port, cell in cells.items() if re.search(r"\d", cell)}
            sockets = {(self.schedule[port].switch, cell) for port, cell in numbered.items()}
            serials = {cell for cell in numbered.values() if _SERIAL.fullmatch(cell)}
            # Each cable has its own, though a few may be mistyped, and both ends of a direct one are here.
            direct = any(map(self._fabric.topology.far_end, cells))
            as_ports = not direct and 2 * len(sockets) > len(cells)
            as_serials = (4 if direct else 2) * len(serials) > len(cells)
            for port in numbered:
                if (as_ports and not schedule[port].port) or (as_serials and not schedule[port].serial):
                    titles = ", ".join(filter(None, (schedule[port].unknown_column, quoted(title))))
                    schedule[port] = replace(schedule[port], unknown_column=titles)
        return schedule

    def gaps(self) -> Iterator[tuple[int | None, str, str]]:
        """The cables that have no row, each with the row that was probably meant for it."""
        missing: dict[str, list[Port]] = defaultdict(list)
        for port in self._fabric.topology.plugs:
            # Until a run has found a port's device and cage, a row that goes by those may yet be its own.
            unknown = not port.device or (self._fabric.cages and not port.label)
            if port not in self.schedule and not (unknown and self._strange_on.get(port.node)):
                missing[port.node].append(port)
        for name, ports in missing.items():
            node, lack = self._fabric.node(name), f"no row has the cable of {_some(ports)}"
            if rows := self._strange_on.get(name):
                own = next(end for end in rows[0].ends if self._node(end))
                cause = f"{lack}, and this row's port, {quoted(' '.join(own.ports))}, is none of that node's"
                yield rows[0].number, cause, f"Name it by rail, device or cage: {_choices(node)}"
            elif found := self._misnamed(node, ports):
                what = f"{quoted(found[1])} is not a node of the inventory" if found[1] else "this row has no node"
                yield found[0], f"{lack}, and {what}", f"Write {name} in each of its rows, or add them"
            else:
                yield None, lack, "Add a row for each cable; `railcheck cables --csv` lists them"

    def _misnamed(self, node: Node, ports: Sequence[Port]) -> tuple[int, str] | None:
        """Takes the first row of an unknown node that would fit one of these ports."""
        for row in self._strange[:_ROWS_SEARCHED]:
            for end in row.ends:
                try:
                    fits = self._port(node, end, row if end is row.ends[0] else None) in ports
                except BadValue:
                    continue
                if fits:
                    self._strange.remove(row)
                    return row.number, end.name
        return None


def _some(ports: Sequence[Port]) -> str:
    first = ports[0].name + f" ({ports[0].device})" * bool(ports[0].device)
    return first + (f" or {len(ports) - 1} more of its ports" if ports[1:] else "")


def _choices(node: Node) -> str:
    some = [
        " is ".join(filter(None, (p.rail_name, " in ".join(filter(None, (p.device, p.label)))))) for p in node.ports[:2]
    ]
    return ", ".join(some) + (", and so on" if node.ports[2:] else "")
