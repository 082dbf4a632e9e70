"""Inputs and examples, as clients send and read them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Self, cast

from pydantic import Field, PlainValidator, WithJsonSchema, create_model, model_validator

from kshot.models.errors import InputError
from kshot.models.examples import Example, Input, Label
from kshot.models.modalities import MODALITIES
from kshot.models.modalities.base import Modality
from kshot.service.schemas import values
from kshot.service.schemas.base import Body, with_examples
from kshot.service.schemas.values import InvalidValueError


def input_field(modality: Modality) -> tuple[Any, None]:
    """Return the type and the default of the field that carries this kind of input."""
    reader = PlainValidator(values.validator(modality.from_json))
    return Annotated[object, reader, WithJsonSchema(modality.schema)] | None, None


INPUT_FIELDS: dict[str, Any] = {kind: input_field(each) for kind, each in MODALITIES.items()}
if TYPE_CHECKING:
    InputFields = Body
else:
    InputFields = create_model("InputFields", __base__=Body, **INPUT_FIELDS)


class InputBody(InputFields):
    """An input has exactly one of these fields."""

    @model_validator(mode="after")
    def has_one_input(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in MODALITIES) != 1:
            raise InvalidValueError(f"needs exactly one of {', '.join(MODALITIES)}")
        return self

    @property
    def kind(self) -> str:
        return next(kind for kind in MODALITIES if getattr(self, kind) is not None)

    @property
    def input(self) -> Input:
        return cast(Input, getattr(self, self.kind))


def check_kind(items: Sequence[InputBody], kind: str, taker: str, place: str) -> None:
    """Refuse items of another kind. Their values cannot show it, as all files are bytes."""
    for index, item in enumerate(items):
        if getattr(item, kind) is None:
            raise InputError(f"{taker} takes {kind}, not {item.kind}", f"{place}[{index}]")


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


ExampleReply = create_model(
    "ExampleReply", id=str, **INPUT_FIELDS, label=(Label | None, None), target=(float | None, None)
)
