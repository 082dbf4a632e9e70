"""The parts that the bodies of several resources share."""

from typing import Any, ClassVar, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

Item = TypeVar("Item")
Status = Literal["queued", "running", "ready", "failed"]


def with_examples(*examples: Any) -> ConfigDict:
    """Return a model configuration that shows these examples in the OpenAPI document."""
    return ConfigDict(json_schema_extra={"examples": list(examples)})


class Body(BaseModel):
    """A request body refuses fields that it does not know."""

    model_config = ConfigDict(extra="forbid")
    files_field: ClassVar[str | None] = None
    """If this is set, the body may be a multipart form, whose files fill this field."""


class Progress(BaseModel):
    stage: str
    done: int
    total: int


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next_cursor: str | None = None
