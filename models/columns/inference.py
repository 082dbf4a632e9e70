"""Inferring a column's type from its name and its cells. This is the one place that does so."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from kshot.models.columns import dates, numbers
from kshot.models.columns.types import (
    CategoryColumn,
    Column,
    DateColumn,
    NumberColumn,
    TextColumn,
    is_blank,
    spelling,
)
from kshot.models.errors import InputError
from kshot.models.examples import MAX_WARNINGS, Cell

ColumnType = Literal["number", "category", "date", "date-dmy", "date-mdy", "text", "ignore"]
"""`date-dmy` and `date-mdy` say how to read a date such as 03/04/2025."""

MAX_TEXT_COLUMNS = 4
MAX_DETAILED_DATES = 16
"""Texts and dates fill many slots, so only this many columns are read in full."""
SAMPLED_CELLS = 100
MIN_READABLE_SHARE = 0.8
"""A column holds numbers or dates if at least this share of its filled cells can be read so."""
MIN_READABLE_CELLS = 3
"""Beside this many such cells, one stray word is allowed too."""
MAX_MIXED_CATEGORIES = 10
"""A few numbers beside a word, as in 1, 2, 3 and `4+`, are categories."""
MIN_TEXT_WORDS = 3
MIN_TEXT_DISTINCT_SHARE = 0.5
MIN_SENTENCE_WORDS = 6
MIN_ID_ROWS = 20
"""With fewer rows, values can all differ by chance, and only the name reveals an identifier."""
MIN_ID_DISTINCT_SHARE = 0.95
MIN_COUNTER_DENSITY = 0.8
ID_NAME = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|unnamed \d+|index|idx|(row|record|serial|line)( ?(no|num|number))?"
    r"|index level \d+|(customer|account|order|invoice|ticket|case) (no|num|number)|"
)
DATE_NAME = re.compile(r"(.* )?(date|datetime|timestamp)( .*)?|.*ed (at|on)")
CODE_NAME = re.compile(r"(.* )?(zip|zipcode|postcode|code|sku)")
MEASURE_NAME = re.compile(
    r"(.* )?(year|month|week|day|hour|time|age|step|period|[txyz])s?( .*)?|\d+"
)
"""A column with such a name is a measurement even if it counts up by one. Lists have digits."""
WORD = re.compile(r"[\u0e00-\u0eff]{1,4}|[\u3040-\u9fff]{1,2}|[^\s\u0e00-\u0eff\u3040-\u9fff]+")
"""Thai, Lao, Chinese and Japanese have no spaces, so a few characters count as a word."""


def name_words(name: str) -> str:
    """Return `PassengerId` as `passenger id`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def infer_type(name: str, cells: Sequence[Cell]) -> ColumnType:
    filled = [cell for cell in cells if not is_blank(cell)]
    if not filled:
        return "category"
    distinct, words = set(filled), name_words(name)
    all_differ = len(distinct) >= MIN_ID_DISTINCT_SHARE * len(filled)
    sample = filled[:: len(filled) // SAMPLED_CELLS + 1]
    least = min(MIN_READABLE_SHARE * len(sample), max(len(sample) - 1, MIN_READABLE_CELLS))

    if not ID_NAME.fullmatch(words) and (
        sum(bool(dates.read_date(c, True) or dates.read_date(c, False)) for c in sample) >= least
    ):
        return "date"
    values = [number for cell in sample if (number := plain_number(cell)) is not None]
    is_numeric = len(values) == len(sample) or (
        len(values) >= least and len(distinct) > MAX_MIXED_CATEGORIES
    )
    is_code = any(
        isinstance(c, str) and numbers.LEADING_ZERO.fullmatch(c.strip()) for c in distinct
    )
    if is_numeric and DATE_NAME.fullmatch(words) and all(map(dates.is_timestamp, values)):
        return "date"
    if len(values) >= least and any(value % 1 for value in values):
        return "number"
    if ID_NAME.fullmatch(words):
        return "ignore" if all_differ else "category"
    if is_numeric and (
        MEASURE_NAME.fullmatch(words) if is_code else not CODE_NAME.fullmatch(words)
    ):
        is_dense = len(distinct) >= MIN_COUNTER_DENSITY * (max(values) - min(values) + 1)
        is_counter = all_differ and is_dense and len(filled) >= MIN_ID_ROWS
        return "ignore" if is_counter and not MEASURE_NAME.fullmatch(words) else "number"
    length = sum(len(WORD.findall(str(cell))) for cell in sample) / len(sample)
    varied = len(distinct) > max(2, MIN_TEXT_DISTINCT_SHARE * len(filled))
    if length >= MIN_SENTENCE_WORDS or (length >= MIN_TEXT_WORDS and varied and len(distinct) > 9):
        return "text" if varied or len(distinct) > MAX_MIXED_CATEGORIES else "category"
    return "ignore" if all_differ and len(filled) >= MIN_ID_ROWS else "category"


def plain_number(cell: Cell) -> float | None:
    """Return the number that a cell holds under either decimal mark. A boolean is no number."""
    if not isinstance(cell, str):
        return None if isinstance(cell, bool) else cell
    number = numbers.read_number(cell, ".")
    return numbers.read_number(cell, ",") if number is None else number


def fit_column(
    name: str, cells: Sequence[Cell], type: ColumnType, max_categories: int
) -> tuple[Column, list[str]]:
    """Return a column of the given type, and warnings about cells that it may misread."""
    if type in ("ignore", "text"):
        return TextColumn(name) if type == "text" else Column(name), []
    if type == "category":
        return CategoryColumn.fit(name, cells, max_categories), []
    warnings: list[str] = []
    column: Column
    if type == "number":
        column, unread = NumberColumn.fit(name, cells)
    else:
        day_first, unclear = dates.day_comes_first({c for c in cells if isinstance(c, str)})
        day_first = day_first if type == "date" else type == "date-dmy"
        column, unread = DateColumn.fit(name, cells, day_first)
        if unclear and type == "date":
            warnings.append(
                f"in the column {name}, day and month could be either way round; {unclear} is read "
                f"with the {'day' if day_first else 'month'} first. To settle it, give the column "
                "the type date-dmy or date-mdy, or write dates as YYYY-MM-DD"
            )
    if unread and all(is_blank(cell) for cell in set(cells).difference(unread)):
        raise InputError(f"no cell of this column is a {column.type}", f"column_types.{name}")
    if unread:
        warnings.append(
            f"in the column {name}, {len(unread)} of {len(cells)} cells are not a {column.type}, "
            f"such as {min(map(spelling, unread))[:40]!r}, and are read as null"
        )
    return column, warnings


def fit_columns(
    cells: Mapping[str, Sequence[Cell]],
    chosen: Mapping[str, ColumnType],
    max_categories: int,
    views: int = 1,
) -> tuple[list[Column], list[str]]:
    """Return the columns, of the `chosen` types or else inferred ones, and warnings about them.

    The column with the most text gets this many `views`, and any others one.
    """
    types = {name: chosen.get(name) or infer_type(name, own) for name, own in cells.items()}
    left_out = [name for name in types if types[name] == "ignore" and name not in chosen]
    if len(left_out) == len(types):  # The answers can only depend on these columns.
        types = {n: "category" if plain_number(cells[n][0]) is None else "number" for n in types}
        left_out = []
    if set(types.values()) == {"ignore"}:
        raise InputError("at least one column must be used", "column_types")
    warnings = []
    if left_out:
        warnings.append(
            f"these columns look like identifiers, and are left out: {listed(left_out)}. "
            "To use one, give it a type in `column_types`"
        )
    texts = [name for name in types if types[name] == "text"]
    texts.sort(key=lambda name: (name not in chosen, -sum(len(str(c)) for c in cells[name])))
    if surplus := texts[MAX_TEXT_COLUMNS:]:
        types.update(dict.fromkeys(surplus, "category"))
        warnings.append(
            f"at most {MAX_TEXT_COLUMNS} columns are read as free text, so these are read as "
            f"categories: {listed(surplus)}"
        )
    columns, dated = [], 0
    for name, type in types.items():
        column, own = fit_column(name, cells[name], type, max_categories)
        if isinstance(column, DateColumn) and (dated := dated + 1) > MAX_DETAILED_DATES:
            column = replace(column, seasonal=False, hourly=False)
        columns.append(TextColumn(name, views) if [name] == texts[:1] else column)
        warnings += own
    return columns, warnings[:MAX_WARNINGS]


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:MAX_WARNINGS]) + ", …" * (len(names) > MAX_WARNINGS)
