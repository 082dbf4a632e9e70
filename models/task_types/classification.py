"""Tasks whose answer is one of several labels."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.examples import Example, Json, Label, sorted_labels
from kshot.models.task_options import DEFAULT_OPTIONS, TaskOptions, class_shares
from kshot.models.task_types.base import (
    UNKNOWN_THRESHOLD,
    Output,
    TaskType,
    as_list,
)
from kshot.models.task_types.held_out import HeldOutAnswers

if TYPE_CHECKING:
    from kshot.models.artifacts.card import Card


@dataclass(frozen=True)
class Classification(TaskType):
    """Learners give class-balanced logits, to which this adds the log of each class's prior."""

    labels: Sequence[Label] = ()
    log_priors: Sequence[float] = ()
    """This is empty if all classes are equally likely."""
    target_precision: float | None = None
    thresholds: Sequence[float | None] = ()
    """With a target precision, this is the least confidence to accept for each class, if any."""

    name = "classification"
    answer = "label"
    has_classes = True
    metric = "accuracy (%)"

    @property
    def classes(self) -> Sequence[Label]:
        return self.labels

    @classmethod
    def fit(
        cls,
        examples: Sequence[Example],
        card: "Card | None" = None,
        options: TaskOptions = DEFAULT_OPTIONS,
    ) -> Self:
        counts = Counter(e.label for e in examples if e.label is not None)
        labels = sorted_labels([*counts, *options.classes])
        shares = class_shares(options.priors, {label: counts[label] for label in labels}).values()
        log_priors = [*map(math.log, shares)] if len(set(shares)) > 1 else ()
        return cls(labels, log_priors, options.target_precision)

    def probabilities(self, logits: Tensor) -> Tensor:
        """Return the posterior [q, N] from a learner's logits, which may have spare columns."""
        logits = logits[:, : len(self.labels)]
        if self.log_priors:
            logits = logits + logits.new_tensor(self.log_priors)
        return logits.softmax(1)

    def numbers(self, examples: Sequence[Example]) -> Tensor:
        """Return the index [n] of each example's class."""
        numbers: dict[Label | None, int] = {label: n for n, label in enumerate(self.labels)}
        return torch.tensor([numbers[e.label] for e in examples], dtype=torch.long)

    def encode(self, examples: Sequence[Example]) -> Tensor:
        return F.one_hot(self.numbers(examples), len(self.labels)).float()

    def sample_weights(self, y: Tensor, mask: Tensor) -> Tensor:
        """The weights of each class add up to 1, so that all classes count equally."""
        return (y / y.sum(0).clamp(min=1)).sum(1)

    def loss(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        """Return the sum over classes of their mean cross-entropy.

        With K shots of each class, that is the MAML paper's sum over examples divided by K.
        """
        return -((y * outputs.log_softmax(-1)).sum(-1) * self.sample_weights(y, mask)).sum()

    def score(self, outputs: Tensor, y: Tensor) -> float:
        return 100 * float((outputs.argmax(1) == y.argmax(1)).float().mean())

    def gain(self, score: float, baseline: float) -> float:
        return score - baseline

    def quality(self, loo_outputs: Tensor, examples: Sequence[Example]) -> Json:
        truth, (confidence, guess) = self.numbers(examples), self.probabilities(loo_outputs).max(1)
        answers = HeldOutAnswers(self.labels, examples, truth, confidence, guess)
        quality = answers.accuracy() | {"classes": answers.classes()} | answers.mistakes()
        return quality | (
            answers.acceptance(self.target_precision) if self.target_precision else {}
        )

    def calibrated(self, quality: Json) -> Self:
        if not self.target_precision:
            return self
        thresholds = [quality["threshold"] if c["examples"] else None for c in quality["classes"]]
        return replace(self, thresholds=thresholds)

    def uncertainty(self, output: Output) -> Tensor:
        """It is one less the margin between the two likeliest classes."""
        best = self.probabilities(output.values).topk(2).values
        return best[:, 1] - best[:, 0] + 1

    def reply(
        self, output: Output, top_k: int | None = None, threshold: float = UNKNOWN_THRESHOLD
    ) -> list[Json]:
        probabilities = self.probabilities(output.values)
        ranked, order = (
            part[:, :top_k].tolist() for part in probabilities.sort(descending=True, stable=True)
        )
        novelties = as_list(output.novelty, len(ranked))
        replies: list[Json] = [
            {
                "label": self.labels[classes[0]],
                "confidence": shares[0],
                "unknown": novelty is not None and novelty > threshold,
                "novelty": novelty,
                "scores": [
                    {"label": self.labels[index], "probability": share}
                    for index, share in zip(classes, shares, strict=True)
                ],
            }
            for shares, classes, novelty in zip(ranked, order, novelties, strict=True)
        ]
        if self.thresholds:
            for reply, classes in zip(replies, order, strict=True):
                least = self.thresholds[classes[0]]
                confident = least is not None and reply["confidence"] >= least
                reply["accept"] = confident and not reply["unknown"]
        return replies


CLASSIFICATION = Classification()
"""The type of training episodes, whose classes are only numbers."""
