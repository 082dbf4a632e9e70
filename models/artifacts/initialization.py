"""An initialization: a card with its meta-learned weights, ready to adapt."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from kshot.models.artifacts.card import Card, Json, pack, unpack
from kshot.models.encoders import build_encoder
from kshot.models.encoders.base import Encoder
from kshot.models.episodes import Params
from kshot.models.errors import FormatError
from kshot.models.examples import Label
from kshot.models.learners import build_learner
from kshot.models.learners.base import Learner

CPU = torch.device("cpu")
SHIPPED = Path(__file__).with_name("shipped")
DEFAULTS = {"text": "text", "image": "image", "features": "tabular"}
"""The initialization for each kind of input when a task names none."""


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.safetensors"))}


def version_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def card_of(document: Json) -> Card:
    try:
        return Card(**document["card"])
    except (KeyError, TypeError) as error:
        raise FormatError("the file has no initialization card") from error


@dataclass(frozen=True, eq=False)
class Initialization:
    card: Card
    theta: Params
    device: torch.device = CPU

    @classmethod
    def from_bytes(cls, content: bytes, device: torch.device = CPU) -> "Initialization":
        theta, document = unpack(content)
        if "task" in document:
            raise FormatError("the file is an exported task, not an initialization")
        return cls(card_of(document), {name: w.to(device) for name, w in theta.items()}, device)

    def to_bytes(self) -> bytes:
        return pack(self.theta, {"card": self.card.to_json()})

    @cached_property
    def encoder(self) -> Encoder:
        return build_encoder(self.card.encoder)

    @cached_property
    def learner(self) -> Learner:
        return build_learner(self.card)

    def classes(self, labels: Sequence[Label]) -> Tensor:
        """Each label's number among the known ones, or 0. A table's "1" is a client's 1."""
        numbers = {str(label): number for number, label in enumerate(self.card.labels, 1)}
        return torch.tensor([numbers.get(str(label), 0) for label in labels])
