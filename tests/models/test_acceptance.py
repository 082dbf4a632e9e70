"""`quality` and the threshold of `accept`, against simulated answers whose truth is known."""

import numpy as np
import pytest
import torch

from kshot.models.examples import Example
from kshot.models.task_options import TaskOptions
from kshot.models.task_types.acceptance import RISK, fit_threshold
from kshot.models.task_types.base import Output
from kshot.models.task_types.classification import Classification


@pytest.mark.parametrize("count", [60, 1000])
@pytest.mark.parametrize(("low", "high"), [(0.5, 1.0), (0.89, 0.895), (0.8, 0.95)])
def test_a_threshold_misses_its_precision_on_at_most_one_task_in_ten(count, low, high):
    """An answer is right with a probability that rises evenly from `low` to `high`."""
    rng, misses, coverages = np.random.default_rng(0), 0, []
    for _ in range(300):
        confidence = rng.random(count, np.float32)
        right = rng.random(count) < low + (high - low) * confidence
        threshold, _ = fit_threshold(confidence, right, 0.9)
        if threshold is not None:
            misses += low + (high - low) * (1 + threshold) / 2 < 0.9
        coverages.append(0 if threshold is None else 1 - threshold)
    assert misses <= RISK * 300
    if (count, high) == (1000, 1):
        assert np.mean(coverages) > 0.15  # The best possible is 0.4.


def calibrated(sizes, classes=()):
    """Return a task whose held-out answers are all right, with its `quality`."""
    examples = [Example(f"{n} {i}", n) for n, size in enumerate(sizes) for i in range(size)]
    task = Classification.fit(examples, None, TaskOptions(classes=classes, target_precision=0.9))
    quality = task.quality(9 * task.encode(examples), examples)
    return task.calibrated(quality), quality


def test_too_little_evidence_accepts_nothing_and_says_how_much_is_lacking():
    sure = Output(torch.tensor([[20.0, 0], [20, 0], [1, 0]]), None, torch.tensor([0, 0.9, 0]))
    task, quality = calibrated([5, 5])
    assert (quality["threshold"], quality["coverage"], quality["labels_needed"]) == (None, 0, 12)
    assert [reply["accept"] for reply in task.reply(sure)] == [False] * 3
    task, quality = calibrated([11, 11])
    assert (quality["coverage"], quality["labels_needed"]) == (1, 0)
    assert [reply["accept"] for reply in task.reply(sure)] == [True, False, False]


def test_classes_without_examples_widen_the_interval_and_hold_acceptance_back():
    (_, measured), (_, partly) = calibrated([20, 20]), calibrated([20, 20], [2, 3])
    assert measured["interval"][0] > 0.9 and measured["threshold"]
    assert partly["interval"][0] < 0.7 and partly["threshold"] is None
    assert partly["labels_needed"] >= 2
