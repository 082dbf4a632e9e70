"""The bodies of requests and replies."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from kshot.models.examples import Example, Input, Label
from kshot.models.inference.adapted_model import UNKNOWN_THRESHOLD
from kshot.service.schemas import values
from kshot.service.schemas.values import InvalidValueError
from kshot.store.database import Row

Item = TypeVar("Item")
Count = Annotated[int, Field(ge=1, le=2**31 - 1, strict=True)]


def shown(*examples: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": list(examples)})


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class InputBody(Body):
    """Exactly one of the three."""

    text: values.Text | None = None
    image: values.Image | None = None
    features: values.Features | None = None

    @model_validator(mode="after")
    def has_one_input(self) -> Self:
        if [self.text, self.image, self.features].count(None) != 2:
            raise InvalidValueError("needs exactly one of text, image and features")
        return self

    @property
    def input(self) -> Input:
        return next(part for part in (self.text, self.image, self.features) if part is not None)


class ExampleBody(InputBody):
    """An input with either a label or a target."""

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
    model_config = shown({"support": [{"text": "I want my money back", "label": "billing"}]})

    support: list[ExampleBody] = Field(fail_fast=True)
    descriptions: dict[values.Text, values.Description] = Field(
        default={}, description="What labels of a text task mean, where they are codes."
    )


class TaskBody(ExamplesBody):
    model_config = shown(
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
        default=None, description="By default `text`, `image` or `tabular`, by the kind of input."
    )
    ttl_seconds: values.Seconds | None = Field(
        default=None, description="Erase it after this long."
    )


class PatchBody(Body):
    model_config = shown({"labels": {"billing": "payments"}})

    labels: dict[values.Text, values.LabelValue] = Field(default={}, description="Old to new.")
    initialization: values.Reference | None = None
    ttl_seconds: values.Seconds | None = Field(default=None, description="From now; null for ever.")


class QueriesBody(Body):
    model_config = shown({"inputs": [{"text": "where is my card?"}], "top_k": 2})

    inputs: list[InputBody] = Field(min_length=1, fail_fast=True)
    top_k: Count | None = Field(default=None, description="How many scores; by default all.")
    version: Count | None = Field(default=None, description="By default the newest ready one.")
    unknown_threshold: float = Field(default=UNKNOWN_THRESHOLD, ge=0, le=1)


class Progress(BaseModel):
    stage: str
    done: int
    total: int


class TaskReply(BaseModel):
    id: str
    status: Literal["queued", "running", "ready", "failed"]
    version: int
    ready_version: int | None
    initialization: str
    kind: Literal["text", "image", "features"]
    labels: list[Label] | None
    columns: list[str] | None = Field(description="The keys of `features`, if they are objects.")
    descriptions: dict[str, str]
    example_count: int
    quality: dict[str, Any] | None = None
    responsibilities: list[float] | None = Field(
        default=None, description="A mixture's, by component."
    )
    strength: float | None = Field(
        default=None, description="Of a deep task's adapters; 0 is none."
    )
    progress: Progress | None = Field(default=None, description="While a deep task is running.")
    warnings: list[str]
    error: str | None = None
    created_at: datetime
    expires_at: datetime | None
    timings: dict[str, float] = {}

    @classmethod
    def of(cls, task: Row) -> "TaskReply":
        return cls(**task._asdict() | task.summary | (task.outcome or {}))


class ExampleReply(BaseModel):
    id: str
    text: str | None = None
    image: str | None = None
    features: list[Any] | dict[str, Any] | None = None
    label: Label | None = None
    target: float | None = None


class LabelScore(BaseModel):
    label: Label
    probability: float


class LabelPrediction(BaseModel):
    label: Label
    confidence: float
    unknown: bool
    novelty: float | None
    scores: list[LabelScore]


class TargetPrediction(BaseModel):
    value: float
    stddev: float | None


class PredictionsReply(BaseModel):
    task_id: str
    version: int
    predictions: list[LabelPrediction] | list[TargetPrediction]


class InitializationReply(BaseModel):
    """The card."""

    name: str
    version: str
    shared: bool
    kind: Literal["text", "image", "features"]
    answers: list[Literal["label", "target"]]
    encoder: dict[str, Any]
    network: dict[str, Any]
    learner: dict[str, Any]
    labels: list[Label]
    training: dict[str, Any]
    scores: dict[str, Any]


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next_cursor: str | None = None

    @classmethod
    def of(cls, rows: Sequence[Any], limit: int, reply: Callable[[Any], Item]) -> Self:
        """From up to one more row than `limit`, which shows that there is a next page."""
        following = str(rows[limit - 1].pk) if len(rows) > limit else None
        return cls(items=[reply(row) for row in rows[:limit]], next_cursor=following)
