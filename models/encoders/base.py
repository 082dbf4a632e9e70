"""What an encoder is: the fixed part of a model, from an input to a tensor."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor

from kshot.models.examples import Input, Kind


@dataclass(frozen=True)
class Encoder(ABC):
    """Its fields are all that a card needs to rebuild it. Equal encoders give equal tensors."""

    name: ClassVar[str]
    kind: ClassVar[Kind]
    pretrained: ClassVar[bool] = False
    """Pretrained encoders are costly, so their embeddings are worth storing."""

    @property
    def spec(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(self.spec, sort_keys=True).encode()).hexdigest()[:16]

    def load(self, device: torch.device) -> None:  # noqa: B027 (most have nothing to load)
        """Fetch and load any weights now rather than on first use."""

    def cost(self, size: int) -> float:
        """Of encoding and adapting to an input of this length. A sentence takes 1."""
        return 0.25

    def chunks(self, sizes: Sequence[int], most: float) -> list[slice]:
        """Runs of inputs with these lengths, each one input or at most this much effort."""
        starts, spent = [0], 0.0
        for index, cost in enumerate(map(self.cost, sizes)):
            if spent and spent + cost > most:
                starts.append(index)
                spent = 0
            spent += cost
        return list(map(slice, starts, [*starts[1:], len(sizes)]))

    def check(self, value: Input) -> None:
        """Raise `InputError` if `prepare` would, as cheaply as possible."""
        self.prepare(value)

    @abstractmethod
    def prepare(self, value: Input) -> Any:
        """The work on one input that can fail through its fault. It needs no weights."""

    @abstractmethod
    def encode(self, prepared: Sequence[Any], device: torch.device) -> Tensor:
        """[n, ...] on the CPU. Each row depends on its own input alone."""
