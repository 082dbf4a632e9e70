"""The encoder of table rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from kshot.models.encoders.base import Encoder
from kshot.models.encoders.columns import Columns
from kshot.models.examples import Input, Row


@dataclass(frozen=True)
class RowEncoder(Encoder):
    columns: Columns | None = None
    """Fixed by meta-training, or `None` where each task brings columns of its own."""

    name = "rows"
    kind = "features"

    def prepare(self, value: Input) -> list[float]:
        assert self.columns is not None
        return self.columns.encode(cast(Row, value))

    def encode(self, prepared: Sequence[list[float]], device: torch.device) -> Tensor:
        return torch.tensor(prepared, dtype=torch.float32)
