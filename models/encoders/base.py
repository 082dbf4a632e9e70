"""The interface of an encoder: the fixed part of a model, which turns an input into a tensor."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from kshot.models.columns.inference import ColumnType
from kshot.models.errors import InputError
from kshot.models.examples import Input, Json, Label


@dataclass(frozen=True)
class Encoder(ABC):
    """Its fields are all that a card needs to rebuild it. Equal encoders give equal tensors."""

    name: ClassVar[str]
    kind: ClassVar[str]
    """The name of the modality that it reads."""
    pretrained: ClassVar[bool] = False
    """Pretrained encoders are costly, so their embeddings are worth storing."""

    @classmethod
    def from_settings(cls, settings: Json) -> Self:
        return cls(**settings)

    @property
    def spec(self) -> Json:
        return {"name": self.name, **asdict(self)}

    @cached_property
    def key(self) -> str:
        """Stored embeddings are filed under this digest."""
        return hashlib.sha256(json.dumps(self.spec, sort_keys=True).encode()).hexdigest()[:16]

    def with_types(self, column_types: Mapping[str, ColumnType]) -> Self:
        """Return the encoder for a task that chooses the types of these columns."""
        if column_types:
            raise InputError("this task's initialization has no column types", "column_types")
        return self

    def fit(self, inputs: Sequence[Input]) -> "Encoder":
        """Return the encoder for a task with these inputs. Most encoders serve every task."""
        return self

    def like(self, value: Input) -> "Encoder":
        """Return an encoder whose `check` accepts the inputs that can join `value` in a task."""
        return self

    def report(self, importance: Tensor | None) -> Json:
        """Return the fields that a task shows about how its inputs were read."""
        return {}

    def label_texts(self, labels: Sequence[Label], descriptions: Mapping[str, str]) -> list[str]:
        """Return what to encode as each label's name, or no texts if it can't read names.

        A label that says nothing about its class has an empty text.
        """
        return []

    def load(self, device: torch.device) -> None:  # noqa: B027 (most have nothing to load)
        """Fetch and load any weights now rather than on first use."""

    def size(self, value: Input) -> int:
        """Return the length of an input, as `cost` takes it."""
        return len(value)

    def cost(self, size: int) -> float:
        """Return the cost of encoding an input of this length, where a sentence costs 1."""
        return 0.25

    def chunks(self, sizes: Sequence[int], max_cost: float) -> list[slice]:
        """Split inputs of these lengths into runs of at most `max_cost`, or of one input."""
        starts, spent = [0], 0.0
        for index, cost in enumerate(map(self.cost, sizes)):
            if spent and spent + cost > max_cost:
                starts.append(index)
                spent = 0
            spent += cost
        return list(map(slice, starts, [*starts[1:], len(sizes)]))

    def check(self, value: Input) -> None:
        """Raise `InputError` if `prepare` would, as cheaply as possible."""
        self.prepare(value)

    @abstractmethod
    def prepare(self, value: Input) -> Any:
        """Do the work on one input that can fail through its fault. This needs no weights."""

    @abstractmethod
    def encode(self, prepared: Sequence[Any], device: torch.device) -> Tensor:
        """Return a tensor [n, ...] on the CPU. Each row depends on its own input alone."""
