"""The panes that picture the fabric: its nodes by rail, the cables between nodes, and the switches."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import ClassVar, NamedTuple, get_args

from rich.cells import cell_len
from rich.text import Text
from textual.binding import Binding, BindingType

from orchestrator.lists import grouped
from orchestrator.record.results import amount
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.model import Node, Port
from orchestrator.topology.parts import Part
from orchestrator.tui import render
from orchestrator.tui.board import BLAMED, PROBLEMS, Board, cells
from orchestrator.tui.digest import CabledSwitch
from orchestrator.tui.panes import Item, Pane
from orchestrator.tui.render import STATES, sign
from orchestrator.views import blame, words
from orchestrator.views.terminal import text

_LONGEST_NAME = 16
_NARROWEST = 36


class Cells(Pane[Item]):
    """Each entry has several parts, which left and right choose from."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "column(-1)", show=False),
        Binding("right,l", "column(1)", show=False),
    ]
    column = 0

    def parts(self, item: Item) -> Sequence[str]:
        raise NotImplementedError

    @property
    def scope(self) -> str | None:
        return self.parts(self.selected)[self.column] if self.selected else None

    def cursor_in(self, item: Item) -> int | None:
        return self.column if self.has_focus and item is self.selected else None

    def marked(self, row: Text) -> Text:
        return row

    def action_column(self, by: int) -> None:
        if self.selected:
            self.column = max(min(self.column + by, len(self.parts(self.selected)) - 1), 0)
            self.action_move(0)


class Grid(Cells[Node]):
    """The node's own cell comes first, and then its ports."""

    _name_width = 1
    _ports: Sequence[Port] = ()

    def parts(self, item: Node) -> list[str]:
        return cells(item)

    def fit_to(self, fabric: Fabric) -> None:
        self._name_width = min(max(cell_len(node.name) for node in fabric.nodes), _LONGEST_NAME)
        self._ports = fabric.nodes[0].ports
        self.column = min(self.column, len(self._ports))

    def width_within(self, most: int) -> int:
        cell, columns = self._layout(most - 2)
        return max(self._name_width + cell * len(columns) + 2, _NARROWEST)

    def update(self, board: Board, only_problems: bool) -> None:
        nodes = board.feed.fabric.nodes
        if only_problems:
            nodes = tuple(node for node in nodes if any(state in PROBLEMS for state in board.row_states(node)))
        self.follow(nodes, (n for name in board.blamed_devices for n, node in enumerate(nodes) if node.name == name))
        self.show(board, nodes, "Nodes by rail", "No node has a problem.")

    def _layout(self, width: int) -> tuple[int, range]:
        """A cell's width, and the columns that are in view."""
        room, columns = width - self._name_width, len(self._ports) + 1
        cell = next((cell for cell in (7, 6, 3) if cell * columns <= room), 2)
        count = min(max(room // cell, 1), columns)
        first = max(self.column - count + 1, 0)
        return cell, range(first, first + count)

    def header(self, width: int) -> list[Text]:
        cell, columns = self._layout(width)
        names = [_column_name(self._ports[column - 1] if column else None, cell) for column in columns]
        return [Text(" " * self._name_width + "".join(names), "dim")]

    def cache_key(self, item: Node) -> object:
        return item.name, self.board.row_states(item), self._layout(self.size.width - 2), self.cursor_in(item)

    def entry(self, item: Node, width: int) -> list[Text]:
        (cell, columns), states = self._layout(width), self.board.row_states(item)
        row, here = Text.assemble(render.fit(item.name, self._name_width)), self.cursor_in(item)
        pieces = []
        for column in columns:
            style = STATES[states[column]]
            shown = style.word.ljust(cell - 1) if cell > render.WORD_WIDTH else style.letter
            pieces += [(" " * (cell - len(shown)), style.colour), (shown, style.colour + " reverse" * (column == here))]
        # Alike neighbours become one piece, which is what makes a wide grid quick to draw.
        for colour, alike in groupby(pieces, key=lambda piece: piece[1]):
            row.append("".join(shown for shown, _ in alike), colour)
        return [row]


def _column_name(port: Port | None, cell: int) -> str:
    """Where there is room for only a number, a rail's stands over its first plane."""
    if cell > render.WORD_WIDTH:
        name = "node" if port is None else port.rail_name if port.plane is None else f"r{port.rail}.{port.plane}"
        return f" {name:<{cell - 1}}"
    return f"{'n' if port is None else '.' if port.plane else port.rail % 10 ** (cell - 1):>{cell}}"


class Cable(NamedTuple):
    left: Port
    right: Port
    traced: bool
    """Whether the run has seen that it joins these two. Otherwise it is as designed."""


def cables(board: Board) -> list[Cable]:
    """As they were found, and as designed where that has not been learned."""
    fabric = board.feed.fabric
    topology, ports = fabric.topology, {port.name: port for port in fabric.ports}
    order = {port: index for index, port in enumerate(fabric.ports)}
    seen = ((port, ports.get(board.record.facts.get(port.name, {}).get("far end", ""))) for port in topology.plugs)
    traced = {frozenset((port, topology.plug(far))) for port, far in seen if far}
    placed = {port for ends in traced for port in ends}
    designed = (frozenset(end.ports[0] for end in link.ends) for link in topology.links)
    pairs = [*traced, *(ends for ends in designed if not ends <= placed)]
    found = [
        Cable(min(ends, key=order.__getitem__), max(ends, key=order.__getitem__), ends in traced) for ends in pairs
    ]
    return sorted(found, key=lambda cable: (order[cable.left], order[cable.right]))


class Cables(Cells[Cable]):
    """Of a fabric without switches. The rate each way stands over and under each cable."""

    _all: Sequence[Cable] = ()

    def parts(self, item: Cable) -> list[str]:
        return [item.left.node, self._cage(item.left), self._cage(item.right), item.right.node]

    def _cage(self, plug: Port) -> str:
        whole = len(self.board.feed.fabric.topology.halves(plug)) == 1
        return plug.name if whole else Part.rail(plug.node, plug.rail)

    def update(self, board: Board, only_problems: bool) -> None:
        self.board, found = board, cables(board)
        self._all = self._all if found == self._all else found
        states = {cable: set(map(board.cell_state, self.parts(cable))) for cable in self._all}
        shown = [cable for cable in self._all if not only_problems or states[cable].intersection(PROBLEMS)]
        self.follow(shown, (n for n, cable in enumerate(shown) if states[cable].intersection(BLAMED)))
        self.show(board, shown, "Cables", "No cable has a problem.")

    def _gbps(self, source: Port, target: Port) -> float | None:
        halves = self.board.feed.fabric.topology.halves
        rates = [self.board.gbps(a.name, b.name) for a, b in zip(halves(source), halves(target), strict=False)]
        return None if None in rates else sum(filter(None, rates))

    def cache_key(self, item: Cable) -> object:
        rates = self._gbps(item.left, item.right), self._gbps(item.right, item.left)
        return item, rates, tuple(map(self.board.cell_state, self.parts(item))), self.board.digest, self.cursor_in(item)

    def entry(self, item: Cable, width: int) -> list[Text]:
        board, parts = self.board, self.parts(item)
        names = (item.left.node, *(end.label or f"rail{end.rail}" for end in item[:2]), item.right.node)

        def end(column: int) -> Text:
            name = text(
                names[column], ("bold" if column in (0, 3) else "") + " reverse" * (column == self.cursor_in(item))
            )
            name.truncate((width - 18) // 2, overflow="ellipsis")
            mark = sign(board.cell_state(parts[column]))
            return Text(" ").join((mark, name) if column < 2 else (name, mark))

        there, back = self._gbps(item.left, item.right), self._gbps(item.right, item.left)
        over = Text("" if there is None else f"{amount(there, 'Gb/s')} →")
        under = Text("" if back is None else f"← {amount(back, 'Gb/s')}")
        findings = [finding for part in parts[1:3] if (finding := board.finding_on(part))]
        designed = board.feed.fabric.topology.far_end(item.left)
        if designed and designed != item.right:
            under = text(f"should go to {designed.node} {designed.label or designed.rail_name}")
        colour = STATES[findings[0].status].colour if findings else "" if item.traced else "dim"
        label = text(f" {findings[0].cause} " if findings else "", colour)
        wire = Text.assemble(end(1), " "), Text.assemble(" ", end(2))
        return [
            _across(end(0), over, end(3), width),
            _across(wire[0], label, wire[1], width, Text("━" if item.traced else "┄", colour)),
            _across(Text(), under, Text(), width),
        ]


def _across(left: Text, middle: Text, right: Text, width: int, filler: Text | None = None) -> Text:
    """The middle is centred in the whole width, as far as the ends allow."""
    room = max(width - left.cell_len - right.cell_len, 1)
    middle.truncate(room, overflow="ellipsis")
    spare = room - middle.cell_len
    before = max(min((width - middle.cell_len) // 2 - left.cell_len, spare), 0)
    filler = filler or Text(" ")
    fill = [Text(filler.plain * count, filler.style) for count in (before, spare - before)]
    return Text.assemble(left, fill[0], middle, fill[1], right)


_MARKED_ONE_BY_ONE = 4
_FAULTY_SHOWN = 2


class Switches(Pane[CabledSwitch]):
    """A row for each switch, with a sign for each of its uplinks. One that a finding names gets a row of its own."""

    _name_width = 1

    @property
    def scope(self) -> str | None:
        return self.selected.switch.name if self.selected else None

    def update(self, board: Board, only_problems: bool) -> None:
        switches = board.digest.switches
        self._name_width = min(max((cell_len(each.switch.name) for each in switches), default=1), _LONGEST_NAME)
        faulty = [each for each in switches if each.switch.name in board.blamed_devices]
        shown = faulty if only_problems else switches
        self.follow(shown, (n for n, each in enumerate(shown) if each.switch.name in board.blamed_devices))
        self.show(board, shown, _caption(board), "No switch has a problem.")

    def same(self, one: CabledSwitch, other: CabledSwitch) -> bool:
        return one.switch.name == other.switch.name

    def cache_key(self, item: CabledSwitch) -> object:
        return item.switch.name, self.board.digest

    def entry(self, item: CabledSwitch, width: int) -> list[Text]:
        board, switch = self.board, item.switch
        colour = STATES[switch.state].colour if switch.state in BLAMED else ""
        row = Text(" ").join(
            [sign(self._state(switch.state)), render.fit(switch.name, self._name_width, colour), Text()]
        )
        by_far_end = grouped((each.upper, each) for each in item.up) or grouped(
            (each.lower, each) for each in item.down
        )
        arrow = "↑" if item.up else "↓"
        links = Text(" ").join(
            Text.assemble(text(arrow + far, "dim"), " ", self._signs(own)) for far, own in by_far_end.items()
        )
        if not by_far_end:
            leaf = next(leaf for leaf in board.feed.fabric.topology.leaves if leaf.name == switch.name)
            links = Text(words.count(leaf.downlinks, "cable") + " to nodes", "dim")
        elif row.cell_len + links.cell_len > width:
            far = (("spines", "cores") if item.up else ("", "leaves", "spines"))[switch.tier]
            links = Text.assemble((f"{arrow}{len(by_far_end)} {far} ", "dim"), self._signs(item.up or item.down))
        rows = [row + links]
        for part in (switch.name, Part.uplinks(switch.name)):
            if finding := board.digest.marks.get(part):
                said = finding.cause if part == switch.name else f"uplinks: {finding.cause}"
                rows.append(Text.assemble("  ", sign(finding.status), " ", text(said, STATES[finding.status].colour)))
        faulty = [each for each in item.up if each.state in BLAMED]
        rows += map(_faulty_uplink, faulty[:_FAULTY_SHOWN])
        if more := faulty[_FAULTY_SHOWN:]:
            rows.append(Text(f"    and {len(more)} more"))
        return rows

    def _state(self, state: blame.State) -> str:
        return "waiting" if state == "unread" and _still_to_read(self.board) else _SHOWN_AS.get(state, state)

    def _signs(self, uplinks: Sequence[blame.Uplink]) -> Text:
        if len(uplinks) <= _MARKED_ONE_BY_ONE:
            return Text().join(sign(self._state(each.state)) for each in uplinks)
        counts = _tally(each.state for each in uplinks)
        return Text(" ").join(sign(self._state(state), count) for state, count in counts)


_SHOWN_AS = {"idle": "untested"}


def _tally(states: Iterable[blame.State]) -> list[tuple[blame.State, int]]:
    return sorted(Counter(states).items(), key=lambda item: get_args(blame.State).index(item[0]))


def _faulty_uplink(uplink: blame.Uplink) -> Text:
    """By the switches' own names for its ports."""
    colour, seen = STATES[uplink.state].colour, uplink.seen.ends if uplink.seen else ()
    near, far = ((*(end.port or "" for end in seen), "", ""))[:2]
    upper = seen[1].switch if len(seen) > 1 else uplink.upper
    said = " ".join(filter(None, (uplink.link.part.piece, near, "━", upper, far)))
    return Text.assemble("  ", sign(uplink.state), " ", text(said, colour))


def _still_to_read(board: Board) -> bool:
    reading = (
        step for step in board.record.steps if "switches" in step.traits and step.number not in board.feed.idle_steps
    )
    return any(board.step_state(step) in ("waiting", "running") for step in reading)


def _caption(board: Board) -> str:
    switches = board.digest.switches
    read = sum(bool(each.switch.seen and each.switch.seen.read) for each in switches)
    if not read:
        return "Switches: not read" + " yet" * _still_to_read(board)
    return "Switches and uplinks" if read == len(switches) else f"Switches: {len(switches) - read} not read"
