"""Undoing the way in which spreadsheets write cells. Column types are left to the service."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from kshot.models.columns.numbers import (
    LEADING_ZERO,
    NUMBER,
    decimal_marks,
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


def ends_in_total(columns: Iterable[list[str]]) -> bool:
    """Say whether the last row calls itself a total, and holds the sum of a column."""

    def adds_up(cells: list[str], mark: str) -> bool:
        *parts, last = (read_number(text, mark) or 0 for text in cells)
        return bool(last) and math.isclose(sum(parts), last, rel_tol=1e-3)

    columns = [cells for cells in columns if len(cells) > 2]
    says_so = any(TOTAL.fullmatch(cells[-1].strip()) for cells in columns)
    return says_so and any(adds_up(cells, mark) for cells in columns for mark in NUMBER)


def read_column(name: str, cells: list[str], table_marks: set[str], delimiter: str) -> list[Cell]:
    """Return numbers and booleans if the column holds nothing else, and otherwise its text.

    Only the whole file shows which mark is the decimal one, so numbers are read here. A column
    with codes such as 02134 stays as it was typed.
    """
    filled = {text.strip() for text in cells if not is_null(text)}
    plain = all(
        text.lower() in BOOLEANS
        or is_infinity(text)
        or any(read_number(text, mark) is not None for mark in NUMBER)
        for text in filled
    )
    has_codes = any(LEADING_ZERO.fullmatch(t) or LONG_INTEGER.fullmatch(t) for t in filled)
    if has_codes or not (filled and plain):
        return [text.strip() or None for text in cells]
    return read_numbers(name, cells, table_marks, delimiter)


def read_numbers(name: str, cells: list[str], table_marks: set[str], delimiter: str) -> list[Cell]:
    """Return the number, boolean or null that each cell spells. Other cells stay strings."""
    distinct = set(cells)
    marks = decimal_marks(distinct) or table_marks

    def read(text: str) -> Cell:
        readings = {mark: read_number(text, mark) for mark in NUMBER}
        numbers = {number for number in readings.values() if number is not None}
        if len(numbers) == 1:
            return numbers.pop()
        if numbers and (len(marks) == 1 or (delimiter == "," and "." in text)):
            return readings[min(marks) if len(marks) == 1 else "."]
        if not numbers and not is_infinity(text):
            return None if is_null(text) else BOOLEANS.get(text.strip().lower(), text.strip())
        place = f"row {cells.index(text) + 1}, column {name}"
        if not numbers:
            raise InputError("infinity can't be used; leave the cell empty", place)
        raise InputError(
            f"{text.strip()} could be {min(numbers):g} or {max(numbers):g}; "
            "save the table without thousands separators, with commas between its columns",
            place,
        )

    values = {text: read(text) for text in sorted(distinct)}
    return [values[text] for text in cells]


def read_labels(cells: list[Any]) -> list[Label | None]:
    """Return labels as typed, or `None` for a blank. Padding goes, unless it tells two apart."""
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
