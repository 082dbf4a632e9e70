"""Table rows to numbers: scaled numbers, one-hot categories, and flags for nulls."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kshot.models.errors import InputError
from kshot.models.examples import Cell, Row, check_number

MAX_CATEGORIES = 50
MAX_DEVIATIONS = 1e6


@dataclass(frozen=True)
class Scale:
    """Takes numbers of any size to about -1..1. It works in double precision."""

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
    """Set if the column holds numbers."""
    categories: Sequence[str | None] = ()
    """Its commonest strings, and `None` if it holds nulls."""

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
            raise InputError("this column takes numbers or null")
        return [self.scale.apply(cell) if isinstance(cell, int | float) else 0.0, *flags]


@dataclass(frozen=True)
class Columns:
    columns: Sequence[Column]
    takes_lists: bool = True
    takes_objects: bool = True

    @classmethod
    def fit(cls, rows: Sequence[Row], ordered: bool = False) -> "Columns":
        """From rows of one layout. Objects have no order of their own unless `ordered`."""
        layout = cls.like(rows[0], ordered)
        by_column = zip(*map(layout.cells, rows), strict=True)
        columns = tuple(map(Column.fit, layout.names, by_column))
        return cls(columns, layout.takes_lists, layout.takes_objects)

    @classmethod
    def like(cls, row: Row, ordered: bool = False) -> "Columns":
        """Columns that know the layout of `row`, and nothing yet of its values."""
        if isinstance(row, list):
            return cls([Column(str(index)) for index in range(len(row))], takes_objects=False)
        return cls([Column(name) for name in (row if ordered else sorted(row))], ordered)

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Columns":
        columns = tuple(
            Column(c["name"], Scale(**c["scale"]) if c["scale"] else None, tuple(c["categories"]))
            for c in value["columns"]
        )
        return cls(columns, value["takes_lists"], value["takes_objects"])

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def cells(self, row: Row) -> list[Cell]:
        """The row's cells in column order."""
        if len(row) == len(self.columns):
            if isinstance(row, list) and self.takes_lists:
                return row
            if isinstance(row, dict) and self.takes_objects and row.keys() == set(self.names):
                return [row[column.name] for column in self.columns]
        shown = ", ".join(self.names[:30]) + (", …" if len(self.columns) > 30 else "")
        forms = [f"a list of {len(self.columns)} values"] * self.takes_lists
        forms += [f"an object with exactly the keys {shown}"] * self.takes_objects
        raise InputError(f"the task takes {' or '.join(forms)}; null marks a gap", "features")

    def encode(self, row: Row) -> list[float]:
        values = []
        for column, cell in zip(self.columns, self.cells(row), strict=True):
            try:
                if isinstance(cell, int | float):
                    check_number(cell, "")
                values += column.encode(cell)
            except InputError as error:
                place = f"[{self.columns.index(column)}]" if isinstance(row, list) else ""
                raise error.within("features" + (place or f".{column.name}")) from None
        return values
