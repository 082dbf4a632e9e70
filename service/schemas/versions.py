"""The bodies that list a task's versions and compare them."""

from datetime import datetime
from typing import Self

from pydantic import BaseModel, Field, model_validator

from kshot.service.schemas import values
from kshot.service.schemas.base import Body, with_examples
from kshot.service.schemas.examples import ExampleBody
from kshot.service.schemas.reports import OrAnyJson, Quality
from kshot.service.schemas.values import InvalidValueError

MAX_COMPARED = 10


class VersionReply(BaseModel):
    version: int
    live: bool = Field(description="Whether it answers predictions that name no version.")
    created_at: datetime | None = Field(description="Null for a version that 0.1.0 stored.")
    expires_at: datetime | None = Field(
        description="It holds a removed example, so it is erased at this time unless it is pinned."
    )
    initialization: str
    example_count: int | None
    quality: OrAnyJson[Quality] | None


class EvaluationBody(Body):
    model_config = with_examples(
        {"examples": [{"text": "I want my money back", "label": "billing"}], "versions": [1, 2]}
    )
    files_field = "examples"

    examples: list[ExampleBody] = Field(min_length=1, fail_fast=True)
    versions: list[values.Count] | None = Field(
        default=None,
        min_length=1,
        max_length=MAX_COMPARED,
        description="By default the live version, and then the newest ready one if that differs.",
    )

    @model_validator(mode="after")
    def has_answers(self) -> Self:
        for index, example in enumerate(self.examples):
            if example.label is None and example.target is None:
                raise InvalidValueError("needs a label or a target", f"examples[{index}]")
        return self


class Evaluation(BaseModel):
    """Intervals are at 95%. Differences are from the first version, on the same examples."""

    version: int
    accuracy: float | None = None
    rmse: float | None = None
    interval: list[float] | None
    unseen: int | None = Field(
        default=None, description="How many examples have a label that the version lacks."
    )
    coverage: float | None = Field(default=None, description="The share that has `accept`.")
    precision: float | None = Field(default=None, description="The accuracy on that share.")
    difference: float | None = None
    difference_interval: list[float] | None = None
    fixed: int | None = Field(default=None, description="Right here, and wrong in the first.")
    broken: int | None = Field(default=None, description="Wrong here, and right in the first.")


class EvaluationReply(BaseModel):
    items: list[Evaluation]
