"""The bodies that create, change and describe a task."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from kshot.models.examples import Label
from kshot.models.task_types import TASK_TYPES
from kshot.service.schemas import values
from kshot.service.schemas.base import Progress, Status, with_examples
from kshot.service.schemas.examples import ExampleLists, UnlabeledBody
from kshot.service.schemas.options import ModelOptions, TaskSettings
from kshot.service.schemas.reports import OrAnyJson, Quality, Timings
from kshot.store.database import Row
from kshot.store.tasks import stored_summary


class TaskBody(TaskSettings, ModelOptions, ExampleLists):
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


class PatchBody(TaskSettings, ModelOptions):
    model_config = with_examples({"labels": {"billing": "payments"}})

    labels: dict[values.Text, values.LabelValue] = Field(
        default={}, description="Maps each old label to its new one."
    )
    initialization: values.Reference | None = None
    unlabeled: list[UnlabeledBody] = Field(
        default=[], fail_fast=True, description="If sent, these replace the unlabelled examples."
    )


class TaskReply(BaseModel):
    id: str
    status: Status
    version: int
    ready_version: int | None = Field(description="The newest version that can answer.")
    live_version: int | None = Field(description="If set, it answers in place of that one.")
    initialization: str
    kind: values.Kind
    type: str = Field(json_schema_extra={"enum": [*TASK_TYPES]})
    labels: list[Label] | None
    columns: list[str] | None = Field(description="The keys of `features`, if they are objects.")
    classes: list[Label] = []
    descriptions: dict[str, str]
    priors: Literal["observed", "equal"] | dict[str, float] | None
    column_types: dict[str, str] = Field(
        default={}, description="Once the task is ready, this holds the inferred types too."
    )
    target_precision: float | None = None
    metadata: Any
    example_count: int = Field(description="This counts the examples that have an answer.")
    unlabeled_count: int = 0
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
        fields = task._asdict() | stored_summary(task) | (task.outcome or {})
        fields["warnings"] = fields["warnings"] + fields.get("input_warnings", [])
        fields["priors"] = fields["priors"] if fields["labels"] else None
        return cls(**fields)
