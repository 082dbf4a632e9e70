"""Inputs and examples, as clients send and read them."""

from typing import Any, Self

from pydantic import BaseModel, Field, model_validator

from kshot.models.examples import Example, Input, Label
from kshot.models.modalities import MODALITIES
from kshot.service.schemas import values
from kshot.service.schemas.base import Body, with_examples
from kshot.service.schemas.values import InvalidValueError


class InputBody(Body):
    """An input has exactly one of these fields."""

    text: values.Text | None = None
    image: values.Image | None = None
    features: values.Features | None = None

    @model_validator(mode="after")
    def has_one_input(self) -> Self:
        if [self.text, self.image, self.features].count(None) != 2:
            raise InvalidValueError("needs exactly one of text, image and features")
        return self

    @property
    def kind(self) -> str:
        return next(kind for kind in MODALITIES if getattr(self, kind) is not None)

    @property
    def input(self) -> Input:
        return next(part for part in (self.text, self.image, self.features) if part is not None)


class ExampleBody(InputBody):
    """An example is an input with either a label or a target."""

    label: values.LabelValue | None = None
    target: values.Number | None = None
    id: values.Id | None = None

    @model_validator(mode="after")
    def has_one_answer(self) -> Self:
        if (self.label is None) == (self.target is None):
            raise InvalidValueError("needs either a label or a target")
        return self

    def example(self) -> Example:
        return Example(self.input, self.label, self.target, self.id)


class ExamplesBody(Body):
    model_config = with_examples(
        {"support": [{"text": "I want my money back", "label": "billing"}]}
    )
    files_field = "support"

    support: list[ExampleBody] = Field(fail_fast=True)
    descriptions: dict[values.Text, values.Description] = Field(
        default={}, description="What the labels of a text task mean, if they are codes."
    )


class ExampleReply(BaseModel):
    id: str
    text: str | None = None
    image: str | None = None
    features: list[Any] | dict[str, Any] | None = None
    label: Label | None = None
    target: float | None = None
