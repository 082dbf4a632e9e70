"""The encoder of table rows, which reads each cell according to the type of its column."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from kshot.models.columns.inference import ColumnType, fit_columns
from kshot.models.columns.layout import Layout
from kshot.models.columns.types import COLUMNS, Column, TextColumn
from kshot.models.encoders import slots
from kshot.models.encoders.base import Encoder
from kshot.models.encoders.text import TextEncoder
from kshot.models.errors import InputError
from kshot.models.examples import Input, Json, Row

TEXT_ENCODER = TextEncoder(
    "sentence-transformers/all-MiniLM-L6-v2",
    "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    ["mean:6", "mean:4", "mean:0"],
)
"""Stored tasks rely on this encoder, so another one would need a field in `TableEncoder`."""
TEXT_WIDTH = 384
DENSE_TEXT_SCALE = 5
"""This brings an embedding's components nearer to the size of a standardized number."""
MAX_CATEGORIES = 1000
MAX_SHARED_CATEGORIES = 50_000
MAX_DENSE_CATEGORIES = 1000
"""A column keeps its commonest categories. All columns share one of the last two limits."""
MAX_SHORT_CELL = 20
CELLS_PER_CHARACTER = 8
"""Reading this many short cells takes as long as encoding one character of free text."""
MAX_LISTED_COLUMNS = 50


class PreparedRow(NamedTuple):
    values: NDArray[np.float32]
    """The slots of all columns that hold no text, with NaN where a value is missing."""
    texts: list[str]


@dataclass(frozen=True)
class TableEncoder(Encoder):
    """Until it is fitted to a task or to a history of tasks, it has no layout and no columns."""

    dense: bool = False
    """Whether it gives networks plain vectors [n, width], in place of the form in `slots.py`."""
    layout: Layout | None = None
    columns: Sequence[Column] = ()
    column_types: Mapping[str, ColumnType] = field(default_factory=dict)
    """The types that the user chose. The others are inferred."""
    nullable: Sequence[str] = ()
    """In dense rows, each of these columns has a flag for null."""
    warnings: Sequence[str] = field(default=(), compare=False)
    """What fitting found. Warnings quote cells, so they are not part of the spec."""

    name = "table"
    kind = "features"

    @classmethod
    def from_settings(cls, settings: Json) -> Self:
        columns = [
            COLUMNS[column["type"]](**{key: column[key] for key in column.keys() - {"type"}})
            for column in settings["columns"]
        ]
        layout = settings["layout"] and Layout(**settings["layout"])
        return replace(cls(**settings), layout=layout, columns=columns)

    @property
    def spec(self) -> Json:
        layout = self.layout and {k: v for k, v in vars(self.layout).items() if k != "keys"}
        return {
            "name": self.name,
            "dense": self.dense,
            "layout": layout,
            "columns": [{"type": column.type, **vars(column)} for column in self.columns],
            "column_types": dict(self.column_types),
            "nullable": list(self.nullable),
        }

    def with_types(self, column_types: Mapping[str, ColumnType]) -> Self:
        if not self.columns:
            return replace(self, column_types=column_types)
        for name in column_types:
            if column_types[name] != self.echoed_types.get(name):
                reason = "the types of a trained initialization's columns can't be changed"
                raise InputError(reason, f"column_types.{name}")
        return self

    def like(self, value: Input, ordered: bool = False) -> Self:
        if self.layout:
            return self
        layout = Layout.of(cast(Row, value), ordered)
        if unknown := self.column_types.keys() - layout.keys:
            raise InputError("the rows have no such column", f"column_types.{min(unknown)}")
        return replace(self, layout=layout)

    def fit(self, inputs: Sequence[Input], ordered: bool = False) -> Self:
        if self.columns:
            return self
        layout = cast(Layout, self.like(inputs[0], ordered).layout)
        by_column = zip(*(layout.cells(cast(Row, row)) for row in inputs), strict=True)
        cells = dict(zip(layout.names, by_column, strict=True))
        shared = MAX_DENSE_CATEGORIES if self.dense else MAX_SHARED_CATEGORIES
        limit = min(MAX_CATEGORIES, max(2, shared // len(cells)))
        views = 1 if self.dense else len(TEXT_ENCODER.views)
        columns, warnings = fit_columns(cells, self.column_types, limit, views)
        layout = replace(layout, optional=[c.name for c in columns if c.type == "ignore"])
        nullable = [
            column.name
            for column in columns
            if self.dense
            and column.slots[:1] == [0]
            and any(math.isnan(column.read(cell)[0]) for cell in set(cells[column.name]))
        ]
        return replace(self, layout=layout, columns=columns, nullable=nullable, warnings=warnings)

    @cached_property
    def echoed_types(self) -> dict[str, str]:
        return {c.name: self.column_types.get(c.name, c.type) for c in self.columns}

    @cached_property
    def text_columns(self) -> dict[int, int]:
        """The number of views of each text column, by the column's index."""
        return {i: c.views for i, c in enumerate(self.columns) if isinstance(c, TextColumn)}

    @cached_property
    def slot_sizes(self) -> list[int]:
        return [size for column in self.columns for size in column.slots]

    def report(self, importance: Tensor | None) -> Json:
        """Give every column's type, and its share of the `importance` [slots] if there is one."""
        report: Json = {"column_types": self.echoed_types, "input_warnings": list(self.warnings)}
        if importance is None:
            return report
        owners = [index for index, column in enumerate(self.columns) for _ in column.slots]
        owners += [i for i, views in self.text_columns.items() for _ in range(views * TEXT_WIDTH)]
        shares = np.bincount(owners, importance.numpy(), len(self.columns))
        ranked = [
            {"name": self.columns[index].name, "importance": round(float(shares[index]), 4)}
            for index in np.argsort(-shares, kind="stable")[:MAX_LISTED_COLUMNS]
            if self.columns[index].type != "ignore"
        ]
        return report | {"quality": {"columns": ranked}}

    def load(self, device: torch.device) -> None:
        if self.text_columns:
            TEXT_ENCODER.load(device)

    def size(self, value: Input) -> int:
        """Count the characters of long cells, which may be free text, and the cells."""
        cells = value.values() if isinstance(value, dict) else value
        long = (len(c) for c in cells if isinstance(c, str) and len(c) > MAX_SHORT_CELL)
        return len(value) // CELLS_PER_CHARACTER + sum(long)

    def cost(self, size: int) -> float:
        return TEXT_ENCODER.cost(size) if size > MAX_SHORT_CELL else super().cost(size)

    def check(self, value: Input) -> None:
        """Until the columns are typed, any cell will do, and only the layout is checked."""
        if self.columns:
            self.prepare(value)
        else:
            cast(Layout, self.layout).cells(cast(Row, value))

    def prepare(self, value: Input) -> PreparedRow:
        layout, row = cast(Layout, self.layout), cast(Row, value)
        values: list[float] = []
        cells = layout.cells(row)
        for column, cell in zip(self.columns, cells, strict=True):
            try:
                values += column.read(cell)
            except InputError as error:
                raise error.within(layout.place(row, column.name)) from None
        texts = ["" if cells[i] is None else str(cells[i]).strip() for i in self.text_columns]
        return PreparedRow(np.array(values, np.float32), texts)

    def encode(self, prepared: Sequence[PreparedRow], device: torch.device) -> Tensor:
        parts = [torch.from_numpy(np.stack([row.values for row in prepared]))]
        kinds = [slots.CATEGORY if size else slots.NUMBER for size in self.slot_sizes]
        for number, views in enumerate(self.text_columns.values()):
            for view in embed([row.texts[number] for row in prepared], device).unbind(1)[:views]:
                kinds += [slots.TEXT + len(parts) - 1] * TEXT_WIDTH
                parts.append(view)
        x = slots.pack_rows(torch.cat(parts, 1), torch.tensor(kinds))
        return self.to_dense(x) if self.dense else x

    def to_dense(self, x: Tensor) -> Tensor:
        """Return numbers, one-hot categories, flags for nulls and embeddings as [n, width]."""
        values, missing, _ = slots.unpack_rows(x)
        parts, slot = [], 0
        for column in self.columns:
            if column.name in self.nullable:
                parts.append(missing[:, slot, None])
            for size in column.slots:
                own, known = values[:, slot], ~missing[:, slot, None]
                parts.append(F.one_hot(own.long(), size) * known if size else own[:, None])
                slot += 1
        return torch.cat([*parts, DENSE_TEXT_SCALE * values[:, slot:]], 1)


def embed(texts: Sequence[str], device: torch.device) -> Tensor:
    """Return the embeddings [n, views, TEXT_WIDTH], with NaN for an empty text."""
    distinct = {text: index for index, text in enumerate(sorted(set(texts) | {""}))}
    embeddings = torch.full((len(distinct), len(TEXT_ENCODER.views), TEXT_WIDTH), torch.nan)
    if filled := list(distinct)[1:]:
        prepared = [TEXT_ENCODER.prepare(text) for text in filled]
        embeddings[1:] = TEXT_ENCODER.encode(prepared, device)
    return embeddings[[distinct[text] for text in texts]]
