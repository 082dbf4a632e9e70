"""The parts that the bodies of several resources share."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict

Item = TypeVar("Item")
Status = Literal["queued", "running", "ready", "failed"]


def with_examples(*examples: Any) -> ConfigDict:
    """Return a model configuration that shows these examples in the OpenAPI document."""
    return ConfigDict(json_schema_extra={"examples": list(examples)})


class Body(BaseModel):
    """A request body refuses fields that it does not know."""

    model_config = ConfigDict(extra="forbid")


class Progress(BaseModel):
    stage: str
    done: int
    total: int


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next_cursor: str | None = None

    @classmethod
    def of(cls, rows: Sequence[Any], limit: int, reply: Callable[[Any], Item]) -> Self:
        """Build a page. One more row than `limit` shows that there is a next page."""
        following = str(rows[limit - 1].pk) if len(rows) > limit else None
        return cls(items=[reply(row) for row in rows[:limit]], next_cursor=following)
