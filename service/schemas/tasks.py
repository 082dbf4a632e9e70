"""The bodies that create, change and describe a task."""

from datetime import datetime

from pydantic import BaseModel, Field

from kshot.models.examples import Label
from kshot.service.schemas import values
from kshot.service.schemas.base import Body, Progress, Status, with_examples
from kshot.service.schemas.examples import ExamplesBody
from kshot.service.schemas.reports import OrAnyJson, Quality, Timings
from kshot.store.database import Row


class TaskBody(ExamplesBody):
    model_config = with_examples(
        {
            "support": [
                {"text": "my card never came", "label": "delivery"},
                {"text": "charged twice", "label": "billing"},
            ]
        },
        {
            "initialization": "sinusoid-maml",
            "support": [{"features": [-1], "target": -1.7}, {"features": [2], "target": 1.8}],
        },
    )

    initialization: values.Reference | None = Field(
        default=None, description="The default depends on the kind of input."
    )
    ttl_seconds: values.Seconds | None = Field(
        default=None,
        description="The task is erased this long from now. Null keeps it for ever. A PUT without "
        "this field leaves the expiry as it is.",
    )


class PatchBody(Body):
    model_config = with_examples({"labels": {"billing": "payments"}})

    labels: dict[values.Text, values.LabelValue] = Field(
        default={}, description="Maps each old label to its new one."
    )
    initialization: values.Reference | None = None
    ttl_seconds: values.Seconds | None = Field(
        default=None, description="The task is erased this long from now. Null keeps it for ever."
    )


class TaskReply(BaseModel):
    id: str
    status: Status
    version: int
    ready_version: int | None
    initialization: str
    kind: values.Kind
    labels: list[Label] | None
    columns: list[str] | None = Field(description="The keys of `features`, if they are objects.")
    descriptions: dict[str, str]
    example_count: int
    quality: OrAnyJson[Quality] | None = None
    responsibilities: list[float] | None = Field(
        default=None, description="How well each component of a mixture fits the task."
    )
    strength: float | None = Field(
        default=None, description="How far a deep task's adapters are applied; 0 is not at all."
    )
    progress: Progress | None = Field(default=None, description="Set while a deep task is running.")
    warnings: list[str]
    error: str | None = None
    created_at: datetime
    expires_at: datetime | None
    timings: OrAnyJson[Timings] = Field(default_factory=dict)

    @classmethod
    def of(cls, task: Row) -> "TaskReply":
        return cls(**task._asdict() | task.summary | (task.outcome or {}))
