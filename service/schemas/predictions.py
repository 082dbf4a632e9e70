"""The bodies of a prediction request and its reply."""

from typing import Annotated

from pydantic import BaseModel, Field

from kshot.models.examples import Label
from kshot.models.task_types.base import UNKNOWN_THRESHOLD
from kshot.service.schemas.base import Body, with_examples
from kshot.service.schemas.examples import InputBody

Count = Annotated[int, Field(ge=1, le=2**31 - 1, strict=True)]


class QueriesBody(Body):
    model_config = with_examples({"inputs": [{"text": "where is my card?"}], "top_k": 2})
    files_field = "inputs"

    inputs: list[InputBody] = Field(min_length=1, fail_fast=True)
    top_k: Count | None = Field(default=None, description="How many scores; by default all.")
    version: Count | None = Field(default=None, description="By default the newest ready one.")
    unknown_threshold: float = Field(default=UNKNOWN_THRESHOLD, ge=0, le=1)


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
    unknown: bool
    novelty: float | None


class PredictionsReply(BaseModel):
    task_id: str
    version: int
    predictions: list[LabelPrediction] | list[TargetPrediction]
