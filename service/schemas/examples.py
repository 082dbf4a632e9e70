"""Inputs and examples, as clients send and read them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Self, cast

from pydantic import (
    BaseModel,
    Field,
    PlainValidator,
    WithJsonSchema,
    create_model,
    field_validator,
    model_validator,
)

from kshot.models.errors import InputError
from kshot.models.examples import Example, Input, Label
from kshot.models.modalities import MODALITIES
from kshot.models.modalities.base import Modality
from kshot.service.schemas import values
from kshot.service.schemas.base import Body, with_examples
from kshot.service.schemas.options import LabelOptions
from kshot.service.schemas.values import InvalidValueError

ONE_INPUT = f"needs exactly one of {', '.join(MODALITIES)}"


def input_field(modality: Modality) -> tuple[Any, None]:
    """Return the type and the default of the field that carries this kind of input."""
    reader = PlainValidator(values.validator(modality.from_json))
    return Annotated[object, reader, WithJsonSchema(modality.schema)] | None, None


INPUT_FIELDS: dict[str, Any] = {kind: input_field(each) for kind, each in MODALITIES.items()}
if TYPE_CHECKING:
    InputFields = Body
else:
    InputFields = create_model("InputFields", __base__=Body, **INPUT_FIELDS)


class OneInput(InputFields):
    """An input has exactly one of these fields."""

    @model_validator(mode="after")
    def is_complete(self) -> Self:
        if self.input_count != 1:
            raise InvalidValueError(ONE_INPUT)
        return self

    @property
    def input_count(self) -> int:
        return sum(getattr(self, kind) is not None for kind in MODALITIES)

    @property
    def kind(self) -> str:
        return next(kind for kind in MODALITIES if getattr(self, kind) is not None)

    @property
    def input(self) -> Input:
        return cast(Input, getattr(self, self.kind))


def check_kind(items: Sequence[OneInput], kind: str, taker: str, place: str) -> None:
    """Refuse items of another kind. Their values cannot show it, as all files are bytes."""
    for index, item in enumerate(items):
        if getattr(item, kind) is None and item.input_count:
            raise InputError(f"{taker} takes {kind}, not {item.kind}", f"{place}[{index}]")


class InputBody(OneInput):
    """A query has exactly one input."""

    id: values.LabelValue | None = Field(default=None, description="The prediction echoes it.")


class UnlabeledBody(OneInput):
    """An unlabelled example has exactly one input, and no answer."""

    id: values.Id | None = None

    @property
    def states_answer(self) -> bool:
        """Whether a label or a target was sent, even as null."""
        return not self.model_fields_set.isdisjoint(("label", "target"))

    def example(self) -> Example:
        return Example(self.input, id=self.id)


class UpsertBody(UnlabeledBody):
    """This adds or replaces an example. With a known `id`, the input or answer may be left out."""

    label: values.LabelValue | None = None
    target: values.Number | None = None

    @field_validator("label", "target", mode="before")
    @classmethod
    def read_blank_as_null(cls, value: Any) -> Any:
        return None if isinstance(value, str) and not value.strip() else value

    @model_validator(mode="after")
    def is_complete(self) -> Self:
        if self.input_count != 1 and (self.input_count or not (self.id and self.states_answer)):
            raise InvalidValueError(ONE_INPUT)
        if self.label is not None and self.target is not None:
            raise InvalidValueError("needs either a label or a target")
        return self

    def example(self) -> Example:
        return Example(self.input if self.input_count else "", self.label, self.target, self.id)


class ExampleBody(UpsertBody):
    """An example is an input with a label or a target. A null or blank one makes it unlabelled."""

    @model_validator(mode="after")
    def has_input_and_answer(self) -> Self:
        if not self.input_count:
            raise InvalidValueError(ONE_INPUT)
        if not self.states_answer:
            raise InvalidValueError("needs a label or a target; other inputs go in `unlabeled`")
        return self


class ExampleLists(Body):
    files_field = "support"

    support: list[ExampleBody] = Field(default=[], fail_fast=True)
    unlabeled: list[UnlabeledBody] = Field(
        default=[], fail_fast=True, description="Inputs that have no answer yet."
    )


class ExamplesBody(LabelOptions, ExampleLists):
    model_config = with_examples(
        {"support": [{"text": "I want my money back", "label": "billing"}]}
    )


class ExampleEditsBody(LabelOptions):
    """All of these changes make one version, or none of them is made."""

    model_config = with_examples(
        {"upsert": [{"id": "t-17", "label": "billing"}], "remove_labels": ["spam"]}
    )

    upsert: list[UpsertBody] = Field(default=[], fail_fast=True)
    remove: list[values.Id] = Field(default=[], fail_fast=True, description="IDs of examples.")
    remove_labels: list[values.LabelValue] = Field(
        default=[],
        fail_fast=True,
        description="These classes go with their examples, except those that are in `upsert`.",
    )


ExampleReply = create_model(
    "ExampleReply", id=str, **INPUT_FIELDS, label=(Label | None, None), target=(float | None, None)
)


class Suggestions(BaseModel):
    items: list[ExampleReply]  # type: ignore[valid-type]
