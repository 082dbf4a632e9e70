"""Reading CSV, JSON Lines and Parquet files as columns."""

import csv
import io
import json
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer

from kshot.models.columns.numbers import decimal_marks
from kshot.models.data.reading.cells import ends_in_total, read_column, read_numbers
from kshot.models.errors import InputError
from kshot.models.examples import Cell

DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 20
CODE_FENCE = "```"
"""A table that was copied from Markdown ends with this line."""
UNNAMED = "Unnamed: "
"""A column without a heading is named by its position, as pandas does."""


def plain(name: str) -> str:
    """Return a column's name in a form that ignores case and spacing."""
    return "_".join(name.casefold().split())


@dataclass(frozen=True)
class Table:
    columns: dict[str, list[Any]]
    delimiter: str = ""
    """This is set for a CSV file, all of whose cells are still the text that was typed."""

    def find(self, name: str) -> str | None:
        matches = [column for column in self.columns if plain(column) == plain(name)]
        return name if name in matches else next(iter(matches), None)

    @cached_property
    def marks(self) -> set[str]:
        return decimal_marks({cell for cells in self.columns.values() for cell in cells})

    def values(self, name: str, numeric: bool = False) -> list[Cell]:
        """Return a column's cells. Those of a `numeric` column are read as numbers one by one."""
        cells = self.columns[name]
        if self.delimiter:
            read = read_numbers if numeric else read_column
            return read(name, cells, self.marks, self.delimiter)
        return [as_cell(cell) for cell in cells]


def as_cell(value: Any) -> Cell:
    if value is None or value != value:  # NaN is how data frames store a gap.
        return None
    if isinstance(value, str | bool):
        return value
    return float(value) if hasattr(value, "__float__") else str(value)


def read_text(path: Path) -> str:
    match = charset_normalizer.from_path(
        path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1, preemptive_behaviour=False
    ).best()
    if match is None:
        raise InputError("the file is not text; save it as CSV in UTF-8")
    return unicodedata.normalize("NFC", str(match))


def read_table(path: Path, wanted: Collection[str]) -> Table:
    """Read a table by its suffix. A CSV file's header has at least one of the `wanted` names."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        import pyarrow.parquet

        try:
            return Table(pyarrow.parquet.read_table(path).to_pydict())
        except pyarrow.ArrowException as error:
            raise InputError(f"the Parquet file can't be read: {error}") from None
    if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError("workbooks are not read; save the sheet as CSV")
    if suffix in (".jsonl", ".ndjson", ".json"):
        return read_json_lines(read_text(path))
    return read_csv(read_text(path), {plain(name) for name in wanted})


def read_json_lines(text: str) -> Table:
    rows = []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except ValueError:
            row = None
        if not isinstance(row, dict):
            raise InputError("each line must be one JSON object", f"line {number}")
        features = row.pop("features", {})
        rows.append(row | (features if isinstance(features, dict) else dict(enumerate(features))))
    names = dict.fromkeys(name for row in rows for name in row)
    return Table({str(name): [row.get(name) for row in rows] for name in names})


def read_csv(text: str, wanted: set[str]) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))

    def reader(delimiter: str, strict: bool = False) -> Any:
        lines = io.StringIO(text, newline=None)
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)

    # The header is the row that names most wanted columns; that also settles the delimiter.
    named, _, line, delimiter = max(
        (
            (len(wanted & set(map(plain, row))), delimiter == ",", -line, delimiter)
            for delimiter in DELIMITERS
            for line, row in enumerate(islice(reader(delimiter), MAX_TITLE_ROWS))
        ),
        default=(0, False, 0, ","),
    )
    if not named:
        raise InputError(
            f"no header row names any of the columns {', '.join(sorted(wanted))}; "
            "options such as `text_column` and `label_column` name others"
        )
    rows = reader(delimiter, strict=True)
    try:
        header = [name.strip() for name in next(islice(rows, -line, None))]
        names = [name or f"{UNNAMED}{index}" for index, name in enumerate(header)]
        columns: dict[str, list[Any]] = {name: [] for name in names}
        if repeated := [name for name, n in Counter(names).items() if n > 1]:
            raise InputError(f"two columns are named {repeated[0]}")
        for row in rows:
            if "".join(row).strip() in ("", CODE_FENCE) or [cell.strip() for cell in row] == header:
                continue
            if "".join(row[len(header) :]).strip():
                raise InputError(
                    f"the row has more cells than the header; quote cells that hold {delimiter!r}",
                    f"line {rows.line_num}",
                )
            for name, cell in zip(names, row + [""] * len(header), strict=False):
                columns[name].append(cell)
    except csv.Error as error:
        raise InputError(f"a quote is out of place ({error})", f"line {rows.line_num}") from None
    columns = {k: cells for k, cells in columns.items() if k in header or "".join(cells).strip()}
    if ends_in_total(columns.values()):
        columns = {name: cells[:-1] for name, cells in columns.items()}
    return Table(columns, delimiter)
