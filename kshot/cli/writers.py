"""Writing predictions as CSV or JSON Lines, in which users' text stays text."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from kshot.models.examples import Json

if TYPE_CHECKING:
    from kshot.models.data.reading.queries import Query

Results = Sequence[tuple["Query", Json]]
"""These are queries with their predictions."""

FIRST_FIELDS = ("label", "confidence", "unknown", "value", "stddev")
FORMULA = re.compile(r"\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
"""A spreadsheet runs text that starts like this, also with full-width signs."""
SIGNED_NUMBER = re.compile(r"[-+][\d.,]*([eE][-+]?\d+)?%?", re.ASCII)


def fields_of(results: Results, with_scores: bool) -> list[str]:
    """Return the fields that the first predictions have, which become the table's last columns."""
    found = dict.fromkeys(name for _, prediction in results for name in prediction)
    if found.keys() <= {"error"}:  # No row has shown the fields yet, so the usual ones are taken.
        found = dict.fromkeys([*FIRST_FIELDS, "novelty", "accept", "version"])
    left_out = {*FIRST_FIELDS, "error", *(() if with_scores else ["scores"])}
    first = [name for name in FIRST_FIELDS if name in found]
    return [*first, *(name for name in found if name not in left_out), "error"]


def cell_text(cell: Any) -> str:
    """Return a cell as text. An image that is stored in a table is left out, except its path."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, dict) and "bytes" in cell:
        return cell_text(cell.get("path"))
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return "" if cell is None or isinstance(cell, bytes) else str(cell)


def escape_formula(text: str) -> str:
    return f"'{text}" if FORMULA.match(text) and not SIGNED_NUMBER.fullmatch(text) else text


def delimited(rows: Sequence[Sequence[Any]], delimiter: str) -> str:
    lines = io.StringIO()
    escaped = ([escape_formula(cell_text(cell)) for cell in row] for row in rows)
    csv.writer(lines, delimiter=delimiter).writerows(escaped)
    return lines.getvalue()


def header_of(names: Sequence[str], fields: Sequence[str]) -> list[str]:
    """An input's column that has the name of a prediction's field gets the prefix `input_`."""

    def renamed(name: str) -> str:
        while name in fields or name in names:
            name = f"input_{name}"
        return name

    return [*(renamed(name) if name in fields else name for name in names), *fields]


def table_rows(results: Results, fields: Sequence[str]) -> list[list[Any]]:
    return [[*query.cells, *map(prediction.get, fields)] for query, prediction in results]


def as_record(query: "Query", prediction: Json) -> Json:
    """`input` is a text itself, and the place of any other input."""
    id = {} if query.id is None else {"id": query.id}
    shown = query.input if isinstance(query.input, str) else query.place
    return id | {"place": query.place, "input": shown} | prediction


def json_lines(results: Results) -> str:
    return "".join(json.dumps(as_record(*result)) + "\n" for result in results)
