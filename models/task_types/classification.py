"""Tasks whose answer is one of several labels."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.examples import Example, Json, Label, sorted_labels
from kshot.models.task_options import DEFAULT_OPTIONS, TaskOptions, class_shares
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

SUSPECT_PROBABILITY = 0.8
"""An example is listed as mislabelled if another class gets this probability without it."""


def wilson_interval(share: float, count: float) -> list[float]:
    """Return the 95% interval of a share that was observed in `count` trials."""
    pull = Z_95**2 / count
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return [round(max(centre - half, 0), 4), round(min(centre + half, 1), 4)]


@dataclass(frozen=True)
class Classification(TaskType):
    """Learners give class-balanced logits, to which this adds the log of each class's prior."""

    labels: Sequence[Label] = ()
    log_priors: Sequence[float] = ()
    """This is empty if all classes are equally likely."""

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
        return cls(labels, [*map(math.log, shares)] if len(set(shares)) > 1 else ())

    def probabilities(self, logits: Tensor) -> Tensor:
        """Return the posterior [q, N] from a learner's logits, which may have spare columns."""
        logits = logits[:, : len(self.labels)]
        if self.log_priors:
            logits = logits + logits.new_tensor(self.log_priors)
        return logits.softmax(1)

    def encode(self, examples: Sequence[Example]) -> Tensor:
        numbers: dict[Label | None, int] = {label: n for n, label in enumerate(self.labels)}
        return F.one_hot(torch.tensor([numbers[e.label] for e in examples]), len(numbers)).float()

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
        """A class's only example can't be left out, so it is not scored."""
        y, labels = self.encode(examples), self.labels
        sizes, truth = y.sum(0), y.argmax(1)
        confidence, guess = self.probabilities(loo_outputs).max(1)
        scored = sizes[truth] > 1
        recalls = ((guess == truth).to(y) @ y / sizes).tolist()
        classes = [
            {"label": label, "examples": int(n), "accuracy": round(recall, 4) if n > 1 else None}
            for label, n, recall in zip(labels, sizes.tolist(), recalls, strict=True)
        ]
        quality: Json = {"accuracy": None, "interval": None, "classes": classes}
        if count := int(scored.sum()):
            accuracy = int((guess == truth)[scored].sum()) / count
            quality["accuracy"] = round(accuracy, 4)
            quality["interval"] = wilson_interval(accuracy, count)
            quality["baseline"] = round(int(sizes.max()) / count, 4)  # Always the commonest class.
        mistakes = [
            (float(confidence[row]), row, labels[int(truth[row])], labels[int(guess[row])])
            for row in (scored & (guess != truth)).nonzero()[:, 0].tolist()
        ]
        pairs = Counter((label, other) for _, _, label, other in mistakes).most_common(MAX_LISTED)
        quality["confused"] = [{"label": a, "predicted": b, "count": n} for (a, b), n in pairs]
        quality["suspects"] = [
            {"example_id": examples[row].id, "label": a, "predicted": b, "confidence": round(p, 4)}
            for p, row, a, b in sorted(mistakes, reverse=True)[:MAX_LISTED]
            if p >= SUSPECT_PROBABILITY
        ]
        return quality

    def reply(
        self, output: Output, top_k: int | None = None, threshold: float = UNKNOWN_THRESHOLD
    ) -> list[Json]:
        probabilities = self.probabilities(output.values)
        ranked, order = (
            part[:, :top_k].tolist() for part in probabilities.sort(descending=True, stable=True)
        )
        novelties = as_list(output.novelty, len(ranked))
        return [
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


CLASSIFICATION = Classification()
"""The type of training episodes, whose classes are only numbers."""
