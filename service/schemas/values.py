"""The field types of request bodies. Each gives one plain reason for refusing a value."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema

from kshot.models.artifacts.names import ID, NAME
from kshot.models.errors import InputError
from kshot.models.examples import Label, check_number, check_text
from kshot.models.modalities import MODALITIES

Value = TypeVar("Value")

MAX_NAME_LENGTH = 500
MAX_COUNT = 2**31 - 1
REFERENCE = rf"^{NAME}(@[0-9a-f]{{12}})?$"


class InvalidValueError(InputError, ValueError):
    """Pydantic collects only value errors, and adds the place of each."""


def validator(read: Callable[[Any], Value]) -> Callable[[Any], Value]:
    """Adapt a function that raises `InputError` to pydantic."""

    def validate(value: Any) -> Value:
        try:
            return read(value)
        except InputError as error:
            raise InvalidValueError(error.reason, error.place) from None

    return validate


def read_number(value: Any) -> float:
    if type(value) not in (int, float):
        raise InputError("must be a number")
    check_number(value)
    return float(value)


def read_label(value: Any) -> Label:
    if type(value) is int and abs(value) < 2**63:
        return value
    if isinstance(value, str) and value.strip() and len(value) <= MAX_NAME_LENGTH:
        return check_text(value)
    raise InputError(f"must be an integer, or a string of 1 to {MAX_NAME_LENGTH} characters")


Text = Annotated[str, AfterValidator(validator(check_text))]
Description = Annotated[str, Field(max_length=10_000), AfterValidator(validator(check_text))]
Seconds = Annotated[float, Field(gt=0, le=1e9, strict=True)]
Count = Annotated[int, Field(ge=1, le=MAX_COUNT, strict=True)]
Id = Annotated[str, Field(pattern=ID)]
Reference = Annotated[str, Field(pattern=REFERENCE)]
Number = Annotated[
    float, PlainValidator(validator(read_number)), WithJsonSchema({"type": "number"})
]
LabelValue = Annotated[
    Label,
    PlainValidator(validator(read_label)),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "integer"}]}),
]
Kind = Annotated[str, WithJsonSchema({"type": "string", "enum": [*MODALITIES]})]
