"""The encoder of table rows in file format 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, cast

import torch
from torch import Tensor

from kshot.models.columns.layout import Layout
from kshot.models.encoders.base import Encoder
from kshot.models.encoders.columns import Columns
from kshot.models.examples import Input, Json, Row


@dataclass(frozen=True)
class RowEncoder(Encoder):
    columns: Columns | None = None
    """These were fixed by meta-training, or are `None` if each task brings its own."""

    name = "rows"
    kind = "features"

    @classmethod
    def from_settings(cls, settings: Json) -> Self:
        return cls(Columns.from_json(settings["columns"]) if settings["columns"] else None)

    @property
    def layout(self) -> Layout | None:
        return self.columns.layout if self.columns else None

    def fit(self, inputs: Sequence[Input]) -> "RowEncoder":
        return self if self.columns else RowEncoder(Columns.fit(cast(list[Row], inputs)))

    def like(self, value: Input) -> "RowEncoder":
        return self if self.columns else RowEncoder(Columns.like(cast(Row, value)))

    def prepare(self, value: Input) -> list[float]:
        assert self.columns is not None
        return self.columns.encode(cast(Row, value))

    def encode(self, prepared: Sequence[list[float]], device: torch.device) -> Tensor:
        return torch.tensor(prepared, dtype=torch.float32)
