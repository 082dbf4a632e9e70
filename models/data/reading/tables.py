"""Reading a whole table into columns."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from kshot.models.data.reading.cells import ColumnFormat, as_cell
from kshot.models.data.reading.formats import open_table
from kshot.models.data.reading.rows import UNNAMED, as_text
from kshot.models.errors import InputError
from kshot.models.examples import Cell


@dataclass(frozen=True)
class Table:
    columns: dict[str, list[Any]]
    delimiter: str = ""
    """This is set for a CSV file, all of whose cells are still the text that was typed."""

    @cached_property
    def formats(self) -> dict[str, ColumnFormat]:
        return {name: ColumnFormat().see(cells) for name, cells in self.columns.items()}

    def values(self, name: str, numeric: bool = False) -> list[Cell]:
        """Return a column's cells. Those of a `numeric` column are read as numbers one by one."""
        cells = self.columns[name]
        if not self.delimiter:
            return [as_cell(cell) for cell in cells]
        marks, values = {mark for each in self.formats.values() for mark in each.marks}, {}
        for text in dict.fromkeys(cells):
            try:
                values[text] = self.formats[name].read(text, marks, self.delimiter, numeric)
            except InputError as error:
                raise error.within(f"row {cells.index(text) + 1}, column {name}") from None
        return [values[text] for text in cells]


def read_table(path: Path, wanted: Collection[str]) -> Table:
    """Read every row, or raise at the first broken one. `wanted` is as for `open_table`."""
    source = open_table(path, wanted)
    columns: dict[str, list[Any]] = {name: [] for name in source.names}
    for row in source.rows():
        if row.is_filler:
            continue
        if row.problem:
            raise InputError(row.problem, f"line {row.line}")
        for column, cell in zip(columns.values(), row.cells, strict=True):
            column.append(cell)
    unused = [n for n in columns if n.startswith(UNNAMED) and not any(map(as_text, columns[n]))]
    return Table({n: cells for n, cells in columns.items() if n not in unused}, source.delimiter)
