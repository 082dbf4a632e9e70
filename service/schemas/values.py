"""The field types of request bodies. Each gives one plain reason for refusing a value."""

import base64
import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema

from kshot.models.artifacts.names import ID, NAME
from kshot.models.errors import InputError
from kshot.models.examples import Label, Row, check_number

MAX_NAME_LENGTH = 500
REFERENCE = rf"^{NAME}(@[0-9a-f]{{12}})?$"
TO_STANDARD = bytes.maketrans(b"-_", b"+/")
CELL = {"type": ["number", "string", "boolean", "null"]}


class InvalidValueError(InputError, ValueError):
    """Pydantic collects value errors, and adds their place."""


def check_text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidValueError("holds half of a surrogate pair, which is not text") from None
    return text


def read_number(value: Any) -> float:
    if type(value) not in (int, float):
        raise InvalidValueError("must be a number")
    try:
        check_number(value, "")
    except InputError as error:
        raise InvalidValueError(error.reason) from None
    return float(value)


def read_label(value: Any) -> Label:
    if type(value) is int and abs(value) < 2**63:
        return value
    if isinstance(value, str) and value.strip() and len(value) <= MAX_NAME_LENGTH:
        return check_text(value)
    raise InvalidValueError(f"must be an integer, or a string of 1 to {MAX_NAME_LENGTH} characters")


def read_image(value: Any) -> bytes:
    if isinstance(value, bytes):  # A form's file.
        return value
    if isinstance(value, str) and value.isascii():
        encoded = re.sub(r"(?i)^\s*data:[^,]*,", "", value, count=1).encode()
        digits = encoded.translate(TO_STANDARD, b" \t\r\n").rstrip(b"=")
        try:
            return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
        except ValueError:
            pass
    raise InvalidValueError("must be an image in base64 or a data: URI; URLs are not fetched")


def read_features(value: Any) -> Row:
    if not isinstance(value, list | dict) or not value:
        raise InvalidValueError("must be a list or an object, with at least one value")
    row = value.copy()
    for key, cell in value.items() if isinstance(value, dict) else enumerate(value):
        place = key[:64] if isinstance(key, str) else f"[{key}]"
        try:
            check_text(f"{key}{cell}")
            if isinstance(cell, list | dict) or len(f"{key}{cell}") > 20 * MAX_NAME_LENGTH:
                raise InvalidValueError("must be a number, a short string, a boolean or null")
            if type(cell) in (int, float):
                row[key] = read_number(cell)
        except InvalidValueError as error:
            raise InvalidValueError(error.reason, place) from None
    return row


Text = Annotated[str, AfterValidator(check_text)]
Description = Annotated[str, Field(max_length=10_000), AfterValidator(check_text)]
Seconds = Annotated[float, Field(gt=0, le=1e9, strict=True)]
Id = Annotated[str, Field(pattern=ID)]
Reference = Annotated[str, Field(pattern=REFERENCE)]
Number = Annotated[float, PlainValidator(read_number), WithJsonSchema({"type": "number"})]
LabelValue = Annotated[
    Label,
    PlainValidator(read_label),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "integer"}]}),
]
Image = Annotated[
    bytes,
    PlainValidator(read_image),
    WithJsonSchema({"type": "string", "description": "Base64, or a data: URI."}),
]
Features = Annotated[
    Row,
    PlainValidator(read_features),
    WithJsonSchema(
        {
            "anyOf": [
                {"type": "array", "items": CELL},
                {"type": "object", "additionalProperties": CELL},
            ]
        }
    ),
]
