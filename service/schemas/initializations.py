"""The reply that describes an initialization."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field

from kshot.models.encoders import public_spec
from kshot.models.examples import Answer, Label
from kshot.service.schemas import values
from kshot.service.schemas.reports import OrAnyJson, Record, Scores


class Component(Record, total=False):
    """A network or a learner. Its other keys are its own options."""

    name: str


class EncoderCard(Component, total=False):
    """An encoder. Its other keys are its own options."""

    model: str
    """A pretrained encoder's name on Hugging Face."""
    revision: str | None


class TargetScale(Record, total=False):
    mean: float | None
    spread: float | None


class TrainingData(Record, total=False):
    name: str
    generated: bool
    rows: int
    digest: str


class TrainingRecord(Record, total=False):
    """This says how an initialization was trained. Its other keys are the training's options."""

    command: str
    credit: str
    data: list[TrainingData]
    seed: int
    steps: int
    steps_run: int
    validation_loss: list[list[float | None]]
    """Each item is a step and the loss at that step."""
    base: "TrainingRecord"
    """The record of the initialization that the training started from."""


class InitializationReply(BaseModel):
    """An initialization's card says what it takes, how it was trained and how well it scored."""

    name: str
    version: str
    shared: bool
    kind: values.Kind
    answers: list[Answer]
    encoder: Annotated[OrAnyJson[EncoderCard], BeforeValidator(public_spec)]
    network: OrAnyJson[Component]
    learner: OrAnyJson[Component]
    labels: list[Label]
    target_scale: OrAnyJson[TargetScale] | None = Field(
        default=None, description="This is null if each task's targets set their own scale."
    )
    training: OrAnyJson[TrainingRecord]
    scores: OrAnyJson[Scores]
