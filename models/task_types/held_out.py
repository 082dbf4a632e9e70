"""What a classification task's leave-one-out answers say about its answers to new inputs."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from kshot.models.examples import RANDOM_SAMPLE_STEP, Example, Json, Label
from kshot.models.task_types.acceptance import fit_threshold, min_answers
from kshot.models.task_types.base import MAX_LISTED, Z_95

SUSPECT_PROBABILITY = 0.8
"""An example is listed as mislabelled if another class gets this probability without it."""
RARE_CLASS_COUNT = 30
"""A class with under two examples may be as common as if every class had this many more."""


def wilson_interval(share: float, count: float) -> list[float]:
    """Return the 95% interval of a share that was observed in `count` trials."""
    pull = Z_95**2 / count
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return [round(max(centre - half, 0), 4), round(min(centre + half, 1), 4)]


def share_of(hits: Tensor) -> float:
    return round(float(hits.double().mean()), 4)


@dataclass(frozen=True)
class HeldOutAnswers:
    """The answer to each of n examples by the task without it. Tensors are [n]."""

    labels: Sequence[Label]
    examples: Sequence[Example]
    truth: Tensor
    confidence: Tensor
    guess: Tensor

    @cached_property
    def sizes(self) -> Tensor:
        """[N] the number of examples in each class."""
        return self.truth.bincount(minlength=len(self.labels))

    @cached_property
    def right(self) -> Tensor:
        return self.guess == self.truth

    @cached_property
    def alone(self) -> Tensor:
        """It is true for a class's only example, which was answered by the class's name alone."""
        return self.sizes[self.truth] == 1

    @cached_property
    def representative(self) -> Tensor:
        return torch.tensor([e.is_representative for e in self.examples], dtype=torch.bool)

    @cached_property
    def unmeasured(self) -> float:
        """Return the share of the inputs that may be of rare classes and go unmeasured.

        In a random sample, the examples of classes that have one or two stand for the inputs of
        classes that have none or one (Good-Turing), which leaves nothing unmeasured.
        """
        count, rare = len(self.truth), int((self.sizes < 2).sum())
        share = rare * RARE_CLASS_COUNT / (count + RARE_CLASS_COUNT * len(self.labels))
        return max(share - int((self.sizes[self.truth] <= 2).sum()) / max(count, 1), 0)

    def accuracy(self) -> Json:
        """Return the estimate, whose interval allows for any accuracy on the unmeasured share.

        Lone examples make it right for a random sample, but too low if the user chose one example
        for a class. So the interval's upper end is the higher of those with and without them.
        """
        right = self.right[self.representative]
        if self.alone.all() or not len(right):
            return {"accuracy": None, "interval": None, "held_out": 0}
        others = self.right[self.representative & ~self.alone]
        low, high = wilson_interval(share_of(right), len(right))
        high = max(high, wilson_interval(share_of(others), len(others))[1] if len(others) else 1)
        bounds = low * (1 - self.unmeasured), high + (1 - high) * self.unmeasured
        commonest = self.truth[self.representative].bincount().max()
        rare = (int(self.right[self.alone].sum()) + 0.5) / (int(self.alone.sum()) + 1)
        return {
            "accuracy": round(share_of(right) + self.unmeasured * (rare - share_of(right)), 4),
            "interval": [round(bound, 4) for bound in bounds],
            "held_out": len(right),
            "baseline": round(int(commonest) / len(right), 4),
        }

    def classes(self) -> list[Json]:
        scored = self.representative & ~self.alone
        counts, hits = (
            self.truth[rows].bincount(minlength=len(self.labels)).tolist()
            for rows in (scored, scored & self.right)
        )
        return [
            {"label": label, "examples": size, "accuracy": round(k / n, 4) if n else None}
            for label, size, k, n in zip(
                self.labels, self.sizes.tolist(), hits, counts, strict=True
            )
        ]

    def mistakes(self) -> Json:
        """Return the pairs of classes that are confused most, and the suspect examples."""
        labels, truth, guess = self.labels, self.truth.tolist(), self.guess.tolist()
        mistakes = [
            (float(self.confidence[row]), row, labels[truth[row]], labels[guess[row]])
            for row in (~self.alone & ~self.right).nonzero()[:, 0].tolist()
        ]
        pairs = Counter((label, other) for _, _, label, other in mistakes).most_common(MAX_LISTED)
        suspects = [
            {
                "example_id": self.examples[row].id,
                "label": a,
                "predicted": b,
                "confidence": round(p, 4),
            }
            for p, row, a, b in sorted(mistakes, reverse=True)[:MAX_LISTED]
            if p >= SUSPECT_PROBABILITY
        ]
        confused = [{"label": a, "predicted": b, "count": n} for (a, b), n in pairs]
        return {"confused": confused, "suspects": suspects}

    def acceptance(self, precision: float) -> Json:
        """Return the threshold for this precision, counting the unmeasured share as wrong.

        An answer of a class with no example is never accepted, so such answers are no evidence.
        """
        eligible = self.representative & (self.sizes[self.guess] > self.right.long())
        confidence, right = self.confidence[eligible], self.right[eligible]
        target = precision / max(1 - self.unmeasured, precision)
        threshold, lacking = fit_threshold(confidence.numpy(), right.numpy(), target)
        if threshold is not None:
            coverage = int((confidence >= threshold).sum()) / int(self.representative.sum())
            return {"threshold": threshold, "coverage": round(coverage, 4), "labels_needed": 0}
        # Only some labels become evidence, and a class needs two before it counts as measured.
        lacking = max(lacking, min_answers(precision) - len(right))
        labels_per_answer = (len(self.truth) + 1) / (int(self.representative.sum()) + 1)
        needed = math.ceil(lacking * min(labels_per_answer, RANDOM_SAMPLE_STEP))
        needed = max(needed, int((2 - self.sizes).clamp(min=0).sum()) if self.unmeasured else 0)
        return {"threshold": None, "coverage": 0.0, "labels_needed": needed}
