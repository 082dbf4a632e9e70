"""The bodies of a prediction request and its reply."""

from pydantic import BaseModel, Field

from kshot.models.examples import Label
from kshot.models.task_types.base import UNKNOWN_THRESHOLD
from kshot.service.schemas.base import Body, with_examples
from kshot.service.schemas.examples import InputBody
from kshot.service.schemas.values import Count


class QueriesBody(Body):
    model_config = with_examples({"inputs": [{"text": "where is my card?"}], "top_k": 2})
    files_field = "inputs"

    inputs: list[InputBody] = Field(min_length=1, fail_fast=True)
    top_k: Count | None = Field(default=None, description="How many scores; by default all.")
    version: Count | None = Field(default=None, description="By default the live one.")
    unknown_threshold: float = Field(default=UNKNOWN_THRESHOLD, ge=0, le=1)


class LabelScore(BaseModel):
    label: Label
    probability: float


class Prediction(BaseModel):
    id: str | int | None = Field(default=None, description="Present if the input had one.")
    unknown: bool
    novelty: float | None


class LabelPrediction(Prediction):
    label: Label
    confidence: float
    scores: list[LabelScore]


class TargetPrediction(Prediction):
    value: float
    stddev: float | None
    unknown: bool
    novelty: float | None


class PredictionsReply(BaseModel):
    task_id: str
    version: int
    warnings: list[str] = Field(
        default=[], description="Present if an older version answers because the newest failed."
    )
    predictions: list[LabelPrediction] | list[TargetPrediction]
