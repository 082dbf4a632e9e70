"""The bodies that start and describe a meta-training."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from kshot.models.artifacts.names import NAME
from kshot.service.schemas import values
from kshot.service.schemas.base import Body, Progress, Status, with_examples
from kshot.service.schemas.reports import OrAnyJson, Scores
from kshot.store.database import Row

MAX_TASKS = 10_000


class TrainingBody(Body):
    model_config = with_examples({"name": "tickets", "base": "text", "tasks": "all"})

    name: str = Field(pattern=f"^{NAME}$")
    base: values.Reference = Field(description="The initialization to start from and compare with.")
    learner: Annotated[str, Field(pattern=f"^{NAME}$")] | None = Field(
        default=None, description="By default the learner is chosen to suit the data."
    )
    tasks: (
        Literal["all"] | Annotated[list[values.Id], Field(min_length=1, max_length=MAX_TASKS)]
    ) = "all"
    steps: int | None = Field(default=None, ge=0, le=100_000, strict=True)


class TrainingReply(BaseModel):
    id: str
    name: str
    base: str
    status: Status
    progress: Progress | None = None
    initialization: str | None = Field(default=None, description="The result, as `name@version`.")
    promoted: bool | None = Field(
        default=None, description="Whether it beat its base, and so took the name."
    )
    scores: OrAnyJson[Scores] | None = None
    error: str | None = None
    created_at: datetime

    @classmethod
    def of(cls, row: Row) -> "TrainingReply":
        return cls(**row._asdict() | row.request | (row.outcome or {}))
