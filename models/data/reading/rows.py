"""A table as rows that are read one at a time, and what CSV files and workbooks have in common."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from kshot.models.data.reading.cells import adds_up_to, says_total
from kshot.models.errors import InputError

MAX_TITLE_ROWS = 20
CODE_FENCE = "```"
"""A table that was copied from Markdown ends with this line."""
UNNAMED = "Unnamed: "
"""A column without a heading is named by its position, as pandas does."""
NUMBERS_ONLY = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
BLANK = "the row is blank"


class Row(NamedTuple):
    line: int
    cells: Sequence[Any]
    problem: str = ""
    """If this is set, it says why the row holds no input."""
    is_filler: bool = False
    """Such a row is part of the layout, as a blank row or a total is, and so it is no mistake."""
    missing: int = 0
    """The line ended this many cells early, and blank ones were added."""


@dataclass(frozen=True)
class RowSource:
    names: list[str]
    rows: Callable[[], Iterator[Row]]
    """Each call reads the file again. Every row has a cell for each name."""
    delimiter: str = ""
    """This is set for a CSV file, all of whose cells are still the text that was typed."""


def plain(name: str) -> str:
    """Return a column's name in a form that ignores case and spacing."""
    return "_".join(name.casefold().split())


def find_column(names: Collection[str], name: str) -> str | None:
    return name if name in names else next((n for n in names if plain(n) == plain(name)), None)


def as_text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


def header_rank(cells: Sequence[Any], wanted: Collection[str]) -> int:
    """The header is the row that names most of the `wanted` columns.

    If no name is known beforehand, it is the first row that is not blank.
    """
    names = {plain(as_text(cell)) for cell in cells} - {""}
    return len(names.intersection(map(plain, wanted))) if wanted else int(bool(names))


def no_header(wanted: Collection[str]) -> InputError:
    if not wanted:
        return InputError("the file is empty")
    return InputError(
        f"no header row names any of the columns {', '.join(sorted(set(map(plain, wanted))))}; "
        "options such as `text_column` and `label_column` name others"
    )


def under_header(
    heading: Sequence[Any], read: Callable[[], Iterable[Row]], delimiter: str = ""
) -> RowSource:
    """Return the table of the rows that `read` yields, in which an empty line has no cells."""
    header = [as_text(cell) for cell in heading]
    names = [name or f"{UNNAMED}{index}" for index, name in enumerate(header)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"two columns are named {repeated[0]}")
    if all(NUMBERS_ONLY.fullmatch(name) for name in header) and not "".join(header).isdecimal():
        raise InputError("the first row holds numbers, and not the names of the columns")
    padding = ["" if delimiter else None] * len(names)
    too_long = "the row has more cells than the header"
    too_long += f"; quote cells that hold {delimiter!r}" if delimiter else ""

    @cache
    def line_of_total() -> int | None:
        texts = ((row.line, [*map(as_text, row.cells)]) for row in read())
        return adds_up_to((line, cells) for line, cells in texts if "".join(cells).strip("`"))

    def checked(row: Row) -> Row:
        texts, cells = [*map(as_text, row.cells)], [*row.cells, *padding][: len(names)]
        if row.problem or any(texts[len(names) :]):
            return Row(row.line, cells, row.problem or too_long)
        if not any(texts):
            return Row(row.line, cells, BLANK, True)
        if texts == header:
            return Row(row.line, cells, "the row repeats the header", True)
        if says_total(texts) and row.line == line_of_total():
            return Row(row.line, cells, "the row is a total", True)
        return Row(row.line, cells, missing=max(0, len(names) - len(texts)) if delimiter else 0)

    def rows() -> Iterator[Row]:
        return map(checked, without_trailing_lines(read()))

    return RowSource(names, rows, delimiter)


def without_trailing_lines(rows: Iterable[Row]) -> Iterator[Row]:
    """Drop code fences, and the empty lines at the end of a file, since they are not rows."""
    empty = 0
    for row in rows:
        if not row.cells and not row.problem:
            empty += 1
        elif len(row.cells) != 1 or as_text(row.cells[0]) != CODE_FENCE:
            yield from (Row(line, ()) for line in range(row.line - empty, row.line))
            yield row
            empty = 0
