"""The columns of file format 1: scaled numbers, one-hot categories, and flags for nulls.

Tasks and initializations that kshot 0.1.0 stored keep them. New ones use `table.py`.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kshot.models.columns.layout import Layout
from kshot.models.columns.numbers import read_number
from kshot.models.errors import InputError
from kshot.models.examples import Cell, Row, check_number

MAX_CATEGORIES = 50
MAX_DEVIATIONS = 1e6
MAX_ENCODED_VALUES = 2**24


@dataclass(frozen=True)
class Scale:
    """This standardizes numbers of any size, in double precision."""

    mean: float = 0.0
    spread: float = 1.0

    @classmethod
    def fit(cls, values: Sequence[float]) -> "Scale":
        array = np.sort(np.asarray(values, dtype=np.float64))
        if array[0] == array[-1]:
            return cls(float(array[0]), abs(float(array[0])) or 1.0)
        return cls(float(array.mean()), float(array.std()) or 1.0)

    def apply(self, value: float) -> float:
        return max(-MAX_DEVIATIONS, min(MAX_DEVIATIONS, (value - self.mean) / self.spread))


@dataclass(frozen=True)
class Column:
    name: str
    scale: Scale | None = None
    """This is set if the column holds numbers."""
    categories: Sequence[str | None] = ()
    """These are its commonest strings, and `None` if it holds nulls."""

    @classmethod
    def fit(cls, name: str, cells: Sequence[Cell]) -> "Column":
        numbers = [float(cell) for cell in cells if isinstance(cell, int | float)]
        counts = Counter(cell for cell in cells if isinstance(cell, str))
        common = sorted(counts, key=lambda text: (-counts[text], text))[:MAX_CATEGORIES]
        nulls = [None] if None in cells else []
        return cls(name, Scale.fit(numbers) if numbers else None, (*common, *nulls))

    def encode(self, cell: Cell) -> list[float]:
        """A null stands at the mean, and a category not seen before matches none."""
        flags = [float(cell == category) for category in self.categories]
        if self.scale is None:
            return flags
        if isinstance(cell, str) and not any(isinstance(seen, str) for seen in self.categories):
            if (cell := read_number(cell, ".")) is None:
                raise InputError("this column takes numbers or null")
            check_number(cell)
        return [self.scale.apply(cell) if isinstance(cell, int | float) else 0.0, *flags]


@dataclass(frozen=True)
class Columns:
    columns: Sequence[Column]
    takes_lists: bool = True
    takes_objects: bool = True

    @classmethod
    def fit(cls, rows: Sequence[Row]) -> "Columns":
        layout = Layout.of(rows[0])
        by_column = zip(*map(layout.cells, rows), strict=True)
        columns = tuple(map(Column.fit, layout.names, by_column))
        if len(rows) * sum(len(column.categories) + 1 for column in columns) > MAX_ENCODED_VALUES:
            raise InputError("the table is too large for this initialization; move it to tabular")
        return cls(columns, layout.takes_lists, layout.takes_objects)

    @classmethod
    def like(cls, row: Row) -> "Columns":
        """Return columns that have the layout of `row`, and know nothing of its values."""
        layout = Layout.of(row)
        return cls([*map(Column, layout.names)], layout.takes_lists, layout.takes_objects)

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Columns":
        columns = tuple(
            Column(c["name"], Scale(**c["scale"]) if c["scale"] else None, tuple(c["categories"]))
            for c in value["columns"]
        )
        return cls(columns, value["takes_lists"], value["takes_objects"])

    @cached_property
    def layout(self) -> Layout:
        return Layout([c.name for c in self.columns], self.takes_lists, self.takes_objects)

    def encode(self, row: Row) -> list[float]:
        values = []
        for column, cell in zip(self.columns, self.layout.cells(row), strict=True):
            try:
                if isinstance(cell, int | float):
                    check_number(cell)
                values += column.encode(cell)
            except InputError as error:
                raise error.within(self.layout.place(row, column.name)) from None
        return values
