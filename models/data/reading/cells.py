"""Undoing the way in which spreadsheets write cells. Column types are left to the service."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

from kshot.models.columns.numbers import (
    LEADING_ZERO,
    NUMBER,
    is_infinity,
    is_null,
    read_number,
)
from kshot.models.errors import InputError
from kshot.models.examples import Cell, Label, check_number

BOOLEANS = {"true": True, "false": False}
TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)
LONG_INTEGER = re.compile(r"\d{16,}")
"""A float would lose the last digits of such a code."""
MIN_SUMMED_ROWS = 2
CACHED_CELLS = 2**14


def says_total(cells: Iterable[str]) -> bool:
    return any(map(TOTAL.fullmatch, cells))


def adds_up_to(rows: Iterable[tuple[int, list[str]]]) -> int | None:
    """Return the number of the last row if it holds the sum of a column of the rows before it."""
    sums: dict[tuple[int, str], float] = defaultdict(float)
    last: dict[tuple[int, str], float] = {}
    count = line = 0
    for line, cells in rows:  # noqa: B007 (the last line is the result)
        for key, number in last.items():
            sums[key] += number
        last = {(i, mark): n for i, text in enumerate(cells) for mark, n in readings(text).items()}
        count += 1
    adds_up = any(n and math.isclose(sums[key], n, rel_tol=1e-3) for key, n in last.items())
    return line if adds_up and count > MIN_SUMMED_ROWS else None


@lru_cache(CACHED_CELLS)
def readings(text: str) -> dict[str, float]:
    """Return the number in a cell under each decimal mark that it can be read with."""
    return {mark: number for mark in NUMBER if (number := read_number(text, mark)) is not None}


@dataclass
class ColumnFormat:
    """This is how a CSV file writes a column, which only all of its cells together show."""

    marks: set[str] = field(default_factory=set)
    """Some cell proves each of these to be a decimal mark: `1,5` does, and `1,500` does not."""
    has_numbers: bool = False
    has_text: bool = False
    """A code such as 02134 counts as text, so that its column stays as it was typed."""

    def see(self, cells: Iterable[str]) -> Self:
        for text in {text.strip() for text in cells if not is_null(text)}:
            if len(found := readings(text)) == 1:
                self.marks.update(found)
            is_number = found or text.lower() in BOOLEANS or is_infinity(text)
            if is_number and not (LEADING_ZERO.fullmatch(text) or LONG_INTEGER.fullmatch(text)):
                self.has_numbers = True
            else:
                self.has_text = True
        return self

    def read(self, text: str, table_marks: set[str], delimiter: str, numeric: bool) -> Cell:
        """Return a cell as text, unless its column is `numeric` or holds no text.

        Only the whole file shows which mark is the decimal one, so numbers are read here.
        """
        text = text.strip()
        if not numeric and (self.has_text or not self.has_numbers):
            return text or None
        found, marks = readings(text), self.marks or table_marks
        if len(numbers := set(found.values())) == 1:
            return numbers.pop()
        if numbers and (len(marks) == 1 or (delimiter == "," and "." in text)):
            return found[min(marks) if len(marks) == 1 else "."]
        if numbers:
            raise InputError(
                f"{text} could be {min(numbers):g} or {max(numbers):g}; "
                "save the table without thousands separators, with commas between its columns"
            )
        if is_infinity(text):
            raise InputError("infinity can't be used; leave the cell empty")
        return None if is_null(text) else BOOLEANS.get(text.lower(), text)


def as_cell(value: Any) -> Cell:
    """Return a typed file's value as a cell."""
    if value is None or value != value:  # NaN is how data frames store a gap.
        return None
    if isinstance(value, str | bool):
        return value
    return float(value) if hasattr(value, "__float__") else str(value)


def read_labels(cells: list[Any], column: str) -> list[Label | None]:
    """Return labels as typed, or `None` for a blank. Padding goes, unless it tells two apart."""
    for number, cell in enumerate(cells, 1):
        if isinstance(cell, dict) or (isinstance(cell, list) and len(cell) > 1):
            raise InputError("a row can have only one label", f"row {number}, column {column}")
    cells = [next(iter(cell), None) if isinstance(cell, list) else cell for cell in cells]
    spellings = defaultdict(set)
    for cell in cells:
        spellings[str(cell).strip()].add(str(cell))

    def label(cell: Any) -> Label | None:
        if cell is None or cell != cell or not (text := str(cell)).strip():
            return None
        if type(cell) is int or (isinstance(cell, float) and cell.is_integer()):
            return int(cell)
        return text.strip() if len(spellings[text.strip()]) == 1 else text

    return [label(cell) for cell in cells]


def read_targets(cells: list[Cell], column: str) -> list[float | None]:
    """Return the targets, with `None` for a blank."""
    targets: list[float | None] = []
    for number, cell in enumerate(cells, 1):
        place = f"row {number}, column {column}"
        if isinstance(cell, str) and not is_null(cell) and (cell := read_number(cell, ".")) is None:
            raise InputError("a target must be a number; for classes, use `label_column`", place)
        if isinstance(cell, float | int):
            check_number(cell, place)
        targets.append(float(cell) if isinstance(cell, float | int) else None)
    return targets
