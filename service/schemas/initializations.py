"""The reply that describes an initialization."""

from typing import Any, Literal

from pydantic import BaseModel

from kshot.models.examples import Label


class InitializationReply(BaseModel):
    """An initialization's card says what it takes, how it was trained and how well it scored."""

    name: str
    version: str
    shared: bool
    kind: Literal["text", "image", "features"]
    answers: list[Literal["label", "target"]]
    encoder: dict[str, Any]
    network: dict[str, Any]
    learner: dict[str, Any]
    labels: list[Label]
    training: dict[str, Any]
    scores: dict[str, Any]
