"""The bodies of a prediction request and its reply."""

from pydantic import BaseModel, Field

from kshot.models.examples import Label
from kshot.models.task_types.base import UNKNOWN_THRESHOLD
from kshot.service.schemas.base import Body, with_examples
from kshot.service.schemas.examples import InputBody
from kshot.service.schemas.values import Count

MAX_NEIGHBORS = 20


class QueriesBody(Body):
    model_config = with_examples({"inputs": [{"text": "where is my card?"}], "top_k": 2})
    files_field = "inputs"

    inputs: list[InputBody] = Field(min_length=1, fail_fast=True)
    top_k: Count | None = Field(default=None, description="How many scores; by default all.")
    version: Count | None = Field(default=None, description="By default the live one.")
    unknown_threshold: float = Field(default=UNKNOWN_THRESHOLD, ge=0, le=1)
    explain: int = Field(
        default=0, ge=0, le=MAX_NEIGHBORS, strict=True, description="How many `neighbors` to list."
    )


class LabelScore(BaseModel):
    label: Label
    probability: float


class Neighbor(BaseModel):
    example_id: str
    label: Label | None = None
    target: float | None = None
    similarity: float


class Prediction(BaseModel):
    id: str | int | None = Field(default=None, description="Present if the input had one.")
    unknown: bool
    novelty: float | None
    neighbors: list[Neighbor] = Field(default=[], description="The nearest examples, on `explain`.")


class LabelPrediction(Prediction):
    label: Label
    confidence: float
    accept: bool | None = Field(default=None, description="Present with `target_precision`.")
    scores: list[LabelScore]


class TargetPrediction(Prediction):
    value: float
    stddev: float | None


class PredictionsReply(BaseModel):
    task_id: str
    version: int
    warnings: list[str] = Field(
        default=[], description="Present if an older version answers because the newest failed."
    )
    predictions: list[LabelPrediction] | list[TargetPrediction]
