"""The table of results that each of the nccl-tests prints."""

import re
from dataclasses import dataclass

from parsers.lines import INTEGER, NUMBER

HEADER = r"size\s++count\s++type\s.{0,60}?\b(?:cpu)?time\s.*"

_ROW_START = re.compile(rf"{INTEGER}\s++{INTEGER}\s++[A-Za-z]\w*+(?:\s|$)")
_NUMBER = re.compile(NUMBER)
_TIMES = ("time", "cputime")


@dataclass(frozen=True)
class Result:
    time_us: float
    algbw_gbytes_s: float
    busbw_gbytes_s: float
    wrong: int | None
    """How many values were wrong. None where they were not checked, and before 2.13, which gives `max_error`."""
    max_error: float | None = None


@dataclass(frozen=True)
class Row:
    size_bytes: int
    count: int
    data_type: str
    out_of_place: Result
    in_place: Result


class Table:
    """Collects rows. A row is printed in pieces, so another process's line can break it over several lines."""

    def __init__(self, header: str) -> None:
        columns = header.split()
        start = next(index for index, name in enumerate(columns) if name in _TIMES)
        self._has_root = "root" in columns[:start]
        # A timestamp is a date and a time under one heading.
        self._columns = columns[start:] + ["timestamp"] * columns.count("timestamp")
        self._pending: list[str] = []
        self._lost = 0
        self.rows: list[Row] = []

    @property
    def unreadable(self) -> int:
        """How many rows began and could not be read."""
        return self._lost + bool(self._pending)

    def read(self, line: str, is_tail: bool) -> None:
        words = line.split()
        if _ROW_START.match(line):
            self._lost += bool(self._pending)
            self._pending = words
        elif self._pending and words and words[0][0].isdigit() and _is_piece(words):
            self._pending += words
        else:
            return
        cells = self._result_cells()
        # No longer cell begins with either of these, so they show that a last line is whole.
        if len(cells) < len(self._columns) or (is_tail and words[-1] not in ("0", "N/A")):
            return
        row = self._row(cells) if len(cells) == len(self._columns) else None
        self._pending = []
        if row:
            self.rows.append(row)
        else:
            self._lost += 1

    def _result_cells(self) -> list[str]:
        cells = self._pending[3:]
        # Before 2.13, alltoall leaves its `redop` cell blank.
        if cells and cells[0][0].isalpha():
            cells = cells[1:]
        return cells[1:] if self._has_root else cells

    def _row(self, cells: list[str]) -> Row | None:
        groups: list[dict[str, str]] = []
        for column, cell in zip(self._columns, cells, strict=True):
            if column in _TIMES:
                groups.append({"time": cell})
            else:
                groups[-1][column] = cell
        results = [result for group in groups if (result := _result(group))]
        if not len(groups) == len(results) == 2:
            return None
        size, count, data_type = self._pending[:3]
        return Row(int(size), int(count), data_type, *results)


def _is_piece(words: list[str]) -> bool:
    return all(word == "N/A" or not word.strip("0123456789.e+-:") for word in words)


def _number(cell: str | None) -> float | None:
    return float(cell) if cell and _NUMBER.fullmatch(cell) else None


def _result(group: dict[str, str]) -> Result | None:
    time_us, algbw, busbw, wrong = (_number(group.get(name)) for name in ("time", "algbw", "busbw", "#wrong"))
    if time_us is None or algbw is None or busbw is None or (wrong is None and group.get("#wrong", "N/A") != "N/A"):
        return None
    return Result(time_us, algbw, busbw, None if wrong is None else int(wrong), _number(group.get("error")))
