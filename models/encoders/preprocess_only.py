"""The encoder for a learner that runs the pretrained model itself, with adapters in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kshot.models.encoders.base import Encoder
from kshot.models.encoders.pretrained import PretrainedEncoder
from kshot.models.episodes import pad
from kshot.models.examples import Input, Label


@dataclass(frozen=True)
class PreprocessOnly(Encoder):
    """Stops before the model, and returns pixels [n, side, side, 3] or token IDs [n, length]."""

    inner: PretrainedEncoder

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.inner.kind

    @property
    def spec(self) -> dict[str, Any]:
        return self.inner.spec | {"deferred": True}

    def label_texts(self, labels: Sequence[Label], descriptions: Mapping[str, str]) -> list[str]:
        return self.inner.label_texts(labels, descriptions)

    def load(self, device: torch.device) -> None:
        self.inner.load(device)

    def cost(self, size: int) -> float:
        return self.inner.cost(size)

    def check(self, value: Input) -> None:
        self.inner.check(value)

    def prepare(self, value: Input) -> Any:
        return self.inner.prepare(value)

    def encode(self, prepared: Sequence[Any], device: torch.device) -> Tensor:
        return pad([torch.from_numpy(each) for each in self.inner.model_inputs(prepared, device)])
