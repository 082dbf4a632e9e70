"""An initialization: a card with its meta-learned weights, ready to adapt."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kshot.models.artifacts import format1
from kshot.models.artifacts.card import Card, pack, unpack
from kshot.models.encoders import build_encoder
from kshot.models.encoders.base import Encoder
from kshot.models.episodes import Params, to_device
from kshot.models.errors import FormatError
from kshot.models.examples import Json, Label
from kshot.models.learners import learner_class
from kshot.models.learners.base import Learner
from kshot.models.modalities import MODALITIES
from kshot.models.modalities.base import Modality

CPU = torch.device("cpu")
SHIPPED = Path(__file__).with_name("shipped")


def shipped() -> dict[str, Path]:
    """Return the files of the initializations that come with kshot, by name."""
    return {path.stem: path for path in sorted(SHIPPED.glob("*.safetensors"))}


def load_shipped(name: str, device: torch.device = CPU) -> "Initialization":
    return Initialization.from_bytes(shipped()[name].read_bytes(), device)


def version_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def card_of(document: Json) -> Card:
    try:
        card = Card(**document["card"])
    except (KeyError, TypeError) as error:
        raise FormatError("the file has no initialization card") from error
    if card.kind not in MODALITIES:
        raise FormatError(f"the file takes {card.kind}, which this kshot does not know")
    return card


@dataclass(frozen=True, eq=False)
class Initialization:
    card: Card
    theta: Params
    device: torch.device = CPU
    version: str = ""
    """The hash of the file that it was read from, if any."""

    @classmethod
    def from_bytes(cls, content: bytes, device: torch.device = CPU) -> "Initialization":
        theta, document = unpack(content)
        if "task" in document:
            raise FormatError("the file is an exported task, not an initialization")
        return cls.from_parts(theta, document, device, version_of(content))

    @classmethod
    def from_parts(
        cls, theta: Params, document: Json, device: torch.device, version: str = ""
    ) -> "Initialization":
        card = card_of(document)
        if document["format"] == 1:
            card, theta = format1.convert_initialization(card, theta)
        return cls(card, to_device(theta, device), device, version)

    def to_bytes(self) -> bytes:
        return pack(self.theta, {"card": self.card.to_json()})

    @property
    def reference(self) -> str:
        """Its `name@version`."""
        return f"{self.card.name}@{self.version or version_of(self.to_bytes())}"

    @property
    def modality(self) -> Modality:
        return MODALITIES[self.card.kind]

    @cached_property
    def encoder(self) -> Encoder:
        return build_encoder(self.card.encoder, self.theta)

    @cached_property
    def learner(self) -> Learner[Any]:
        learner = learner_class(self.card.learner["name"]).from_card(self.card)
        return learner.with_encoder(self.encoder)

    def classes(self, labels: Sequence[Label]) -> Tensor:
        """Return each label's number [N] among the known ones, or 0. "1" and 1 are the same."""
        numbers = {str(label): number for number, label in enumerate(self.card.labels, 1)}
        return torch.tensor([numbers.get(str(label), 0) for label in labels])
