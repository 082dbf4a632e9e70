"""A task's options on the wire. Each field here has a namesake in `TaskOptions`."""

import json
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema

from kshot.models.columns.inference import ColumnType
from kshot.models.errors import InputError
from kshot.models.examples import check_text
from kshot.models.task_options import Priors
from kshot.models.task_types import TASK_TYPES
from kshot.service.schemas import values
from kshot.service.schemas.base import Body

MIN_SHARE, MAX_SHARE = 1e-12, 1e12
MAX_METADATA_BYTES = 4096
MAX_METADATA_DEPTH = 32


def read_priors(value: Any) -> Priors:
    if value == "observed" or value == "equal":
        return "equal" if value == "equal" else "observed"
    if not isinstance(value, dict):
        raise InputError('must be "observed", "equal", or an object of labels and their shares')
    for label, share in value.items():
        if type(share) not in (int, float) or not MIN_SHARE <= share <= MAX_SHARE:
            raise InputError("a share must be a positive number", label[:64])
    return {check_text(label): float(share) for label, share in value.items()} or "observed"


def read_type(value: str) -> str:
    if value not in TASK_TYPES:
        raise InputError(f"must be one of {', '.join(TASK_TYPES)}")
    return value


def read_metadata(value: Any) -> Any:
    """Return a copy of the value, since the lists of a request are emptied once it is parsed."""
    level = [value]
    for _ in range(MAX_METADATA_DEPTH):
        containers = [each for each in level if isinstance(each, list | dict)]
        level = [item for c in containers for item in (c.values() if isinstance(c, dict) else c)]
    if level:
        raise InputError(f"is nested more than {MAX_METADATA_DEPTH} levels deep")
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except ValueError:
        raise InputError("holds a number that is not finite") from None
    if (size := len(check_text(text).encode())) > MAX_METADATA_BYTES:
        raise InputError(f"{size:,} bytes are more than the limit of {MAX_METADATA_BYTES:,}")
    return json.loads(text)


SHARES_SCHEMA = {"type": "object", "additionalProperties": {"type": "number"}}
PriorsValue = Annotated[
    Literal["observed", "equal"] | dict[str, float],
    PlainValidator(values.validator(read_priors)),
    WithJsonSchema({"anyOf": [{"type": "string", "enum": ["observed", "equal"]}, SHARES_SCHEMA]}),
]
TypeName = Annotated[
    str,
    AfterValidator(values.validator(read_type)),
    WithJsonSchema({"type": "string", "enum": [*TASK_TYPES]}),
]
Metadata = Annotated[Any, AfterValidator(values.validator(read_metadata))]


class LabelOptions(Body):
    """These options name labels, so every request that can add a label takes them."""

    classes: Annotated[list[values.LabelValue], Field(fail_fast=True)] | None = Field(
        default=None, description="Labels that need no example."
    )
    descriptions: dict[values.Text, values.Description | None] | None = Field(
        default=None, description="What labels mean, for an initialization that reads their names."
    )
    priors: PriorsValue | None = Field(
        default=None,
        description="How common each class is. The default, `observed`, follows the examples.",
    )


class ModelOptions(LabelOptions):
    """A change to one of these makes a new version. Null restores an option's default."""

    type: TypeName | None = Field(default=None, description="By default the examples decide.")
    column_types: dict[values.Text, ColumnType | None] | None = Field(
        default=None, description="The types of a table's other columns are inferred."
    )
    target_precision: Annotated[float, Field(gt=0, lt=1, strict=True)] | None = Field(
        default=None, description="The share of answers with `accept` that must be right."
    )


class TaskSettings(Body):
    """These make no new version, and each stays as it is unless a request sends it."""

    ttl_seconds: values.Seconds | None = Field(
        default=None, description="The task is erased this long from now. Null keeps it for ever."
    )
    live_version: values.Count | None = Field(
        default=None, description="The version that answers. Null follows the newest ready one."
    )
    metadata: Metadata = Field(default=None, description="Your own JSON, of up to 4 kB.")
