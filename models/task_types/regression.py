"""Tasks whose answer is a number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor

from kshot.models.examples import Example, Json
from kshot.models.task_options import DEFAULT_OPTIONS, TaskOptions
from kshot.models.task_types.base import (
    MAX_LISTED,
    UNKNOWN_THRESHOLD,
    Z_95,
    Output,
    TaskType,
    as_list,
)

if TYPE_CHECKING:
    from kshot.models.artifacts.card import Card

MAX_DEVIATIONS = 1e6
MEDIAN_TO_STDDEV = 1.48
"""This takes the median absolute error to the standard deviation, for Gaussian errors."""
SUSPECT_DEVIATIONS = 3.5
"""An example is listed as wrong if its leave-one-out error is this many deviations."""


def targets_of(examples: Sequence[Example]) -> Tensor:
    """Return the targets [n] in double precision."""
    return torch.tensor([example.target for example in examples], dtype=torch.float64)


@dataclass(frozen=True)
class Regression(TaskType):
    """Learners see standardised targets, (target - mean) / spread."""

    mean: float = 0.0
    spread: float = 1.0
    nonnegative: bool = False
    """Whether no example's target is below zero. No prediction is then below zero either."""

    name = "regression"
    answer = "target"
    has_classes = False
    metric = "mean squared error"

    @classmethod
    def fit(
        cls,
        examples: Sequence[Example],
        card: "Card | None" = None,
        options: TaskOptions = DEFAULT_OPTIONS,
    ) -> Self:
        if card and card.target_scale:
            return cls(**card.target_scale)
        targets = np.sort(targets_of(examples).numpy())
        least = float(targets[0])
        if least == targets[-1]:
            return cls(least, abs(least) or 1.0, least >= 0)
        return cls(float(targets.mean()), float(targets.std()) or 1.0, least >= 0)

    def encode(self, examples: Sequence[Example]) -> Tensor:
        standardised = (targets_of(examples)[:, None] - self.mean) / self.spread
        return standardised.clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS).float()

    def decode(self, values: Tensor) -> Tensor:
        """Return the targets [q] in the user's unit, from outputs [q, 1]."""
        targets = values[:, 0].double() * self.spread + self.mean
        return targets.clamp(min=0) if self.nonnegative else targets

    def sample_weights(self, y: Tensor, mask: Tensor) -> Tensor:
        return mask / mask.sum()

    def loss(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        """Return the mean squared error."""
        return ((outputs - y).square().sum(-1) * self.sample_weights(y, mask)).sum()

    def score(self, outputs: Tensor, y: Tensor) -> float:
        return float((outputs - y).square().mean()) * self.spread**2

    def gain(self, score: float, baseline: float) -> float:
        """The gain is relative, since tasks differ widely in the size of their errors."""
        return 100 * (baseline - score) / (max(baseline, score) or 1)

    def quality(self, loo_outputs: Tensor, examples: Sequence[Example]) -> Json:
        scored = torch.tensor([example.is_representative for example in examples])
        if scored.sum() < 2:
            return {"rmse": None, "interval": None, "held_out": 0, "suspects": []}
        targets, values = targets_of(examples), self.decode(loo_outputs)
        errors = (values - targets).abs()
        squares = (errors[scored] / self.spread).square()
        margin = Z_95 * squares.std() / math.sqrt(len(squares))
        bounds = (squares.mean() + torch.stack([-margin, 0 * margin, margin])).clamp(min=0)
        low, rmse, high = (bounds.sqrt() * self.spread).tolist()
        usual = MEDIAN_TO_STDDEV * errors.median() + 1e-3 * targets.std()
        suspects = [
            {
                "example_id": examples[row].id,
                "target": examples[row].target,
                "predicted": float(values[row]),
            }
            for row in errors.argsort(descending=True)[:MAX_LISTED].tolist()
            if errors[row] > SUSPECT_DEVIATIONS * usual
        ]
        # This is the leave-one-out error of always answering the mean.
        baseline = float(targets[scored].std(correction=0)) * len(squares) / (len(squares) - 1)
        estimate = {"rmse": rmse, "interval": [low, high], "held_out": len(squares)}
        return estimate | {"baseline": baseline, "suspects": suspects}

    def reply(
        self, output: Output, top_k: int | None = None, threshold: float = UNKNOWN_THRESHOLD
    ) -> list[Json]:
        values = self.decode(output.values).tolist()
        stddev = None if output.stddev is None else output.stddev.double() * self.spread
        rows = zip(
            values, *(as_list(p, len(values)) for p in (stddev, output.novelty)), strict=True
        )
        return [
            {
                "value": value,
                "stddev": stddev,
                "unknown": novelty is not None and novelty > threshold,
                "novelty": novelty,
            }
            for value, stddev, novelty in rows
        ]


REGRESSION = Regression()
"""The type of training episodes whose targets need no scaling."""
