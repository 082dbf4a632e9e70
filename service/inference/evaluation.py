"""Scoring versions' predictions on a user's test examples, and comparing them pair by pair."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kshot.models.examples import Example, Json
from kshot.models.task_types.base import Z_95
from kshot.models.task_types.held_out import wilson_interval

Floats = NDArray[np.float64]
RESAMPLES = 1000


def score_versions(examples: Sequence[Example], answers: Sequence[Sequence[Json]]) -> list[Json]:
    """Return each version's scores from its predictions. All are compared with the first."""
    if examples[0].answer == "target":
        targets = np.array([example.target for example in examples])
        values = np.array([[each["value"] for each in own] for own in answers], np.float64)
        return score_targets(values - targets)
    truth = [str(example.label) for example in examples]
    right = np.array([[str(each["label"]) for each in own] for own in answers], object) == truth
    return [
        score_labels(own, predictions) | (compare_labels(own, right[0]) if index else {})
        for index, (own, predictions) in enumerate(zip(right, answers, strict=True))
    ]


def score_labels(right: NDArray[np.bool_], predictions: Sequence[Json]) -> Json:
    accuracy = float(right.mean())
    scores = {"accuracy": round(accuracy, 4), "interval": wilson_interval(accuracy, len(right))}
    if "accept" in predictions[0]:
        accepted = np.array([each["accept"] for each in predictions])
        scores["coverage"] = round(float(accepted.mean()), 4)
        scores["precision"] = round(float(right[accepted].mean()), 4) if accepted.any() else None
    return scores


def compare_labels(right: NDArray[np.bool_], first: NDArray[np.bool_]) -> Json:
    """Return the paired difference in accuracy, with Bonett and Price's 95% interval.

    That is the Wald interval after one example is added to each kind of disagreement.
    """
    fixed, broken, count = int((right & ~first).sum()), int((first & ~right).sum()), len(right)
    gain, loss = (fixed + 1) / (count + 2), (broken + 1) / (count + 2)
    margin = Z_95 * math.sqrt((gain + loss - (gain - loss) ** 2) / (count + 2))
    bounds = np.clip([gain - loss - margin, gain - loss + margin], -1, 1)
    return {
        "difference": round((fixed - broken) / count, 4),
        "difference_interval": bounds.round(4).tolist(),
        "fixed": fixed,
        "broken": broken,
    }


def score_targets(errors: Floats) -> list[Json]:
    """Return the RMSEs of `errors` [versions, n], with intervals from a paired bootstrap."""
    squares, count, random = np.square(errors), errors.shape[1], np.random.default_rng(0)
    draws = (np.bincount(random.integers(count, size=count), None, count) for _ in range(RESAMPLES))
    resampled = np.sqrt(np.stack([squares @ weights for weights in draws], 1) / count)
    rmses = np.sqrt(squares.mean(1)).tolist()

    def interval(samples: Floats) -> list[float] | None:
        return [*map(float, np.quantile(samples, [0.025, 0.975]))] if count > 1 else None

    scores: list[Json] = []
    for rmse, samples in zip(rmses, resampled, strict=True):
        scores.append({"rmse": rmse, "interval": interval(samples)})
        if len(scores) > 1:
            scores[-1]["difference"] = rmse - rmses[0]
            scores[-1]["difference_interval"] = interval(samples - resampled[0])
    return scores
