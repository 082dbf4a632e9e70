"""Out-of-distribution detection: how unlike the examples a query is.

A query's in-distribution score is compared with a threshold for its predicted class, which is a
low quantile of the scores that such queries get. A task with targets counts as one class.
In the shapes, n counts examples, c those that calibrate, q queries and N classes.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kshot.models.episodes import Params
from kshot.models.learners.kernel.base import TaskStatistics
from kshot.models.learners.kernel.ridge import squared_distances

FALSE_ALARM_RATE = 0.075
"""This share of the queries that do belong to a class should be flagged as unknown."""
SOFTNESS = 0.04
"""Novelty is the sigmoid of the distance to the threshold, in this unit."""
DISTANCE_OFFSET = 0.5
"""This is added to a squared distance before its logarithm is taken."""
FAR = 4.0
"""This stands for the squared distance from the only example of a task to the others.

A class with no example has this in each coordinate of its centre, which no query is near.
"""


def lead_of(scores: Tensor) -> Tensor:
    """Return [q] how far the best of each query's `scores` [q, N] lies above their mean."""
    return scores.amax(1) - scores.mean(1)


@dataclass(frozen=True)
class NoveltyDetector:
    examples: Tensor
    """[n, d] their unweighted features."""
    centres: Tensor
    """[N, d] the mean of each class."""
    unit: Tensor
    """Squared distances are divided by this, which removes the encoder's scale of similarities."""
    weights: Tensor
    """[3] for the nearest example, the nearest centre and the best class's score."""
    thresholds: Tensor | None = None
    """[N] a query whose in-distribution score is below that of its class is unknown."""
    by_score: Tensor | None = None
    """[N] true for a class with no example to be near, whose queries count by their score alone."""

    def nearest(self, x: Tensor) -> Tensor:
        """Return [q, 2] the squared distances from `x` to the nearest example and centre."""
        nearest = [
            squared_distances(x, each.float()).amin(1) for each in (self.examples, self.centres)
        ]
        return torch.stack(nearest, 1) / self.unit

    def loo_nearest(self, y: Tensor, rows: Tensor) -> Tensor:
        """Return `nearest` [c, 2] for the examples in `rows`, each left out. `y` is [n, N]."""
        x, sizes = self.examples[rows], y.sum(0)
        to_examples = squared_distances(x, self.examples).scatter_(1, rows[:, None], torch.inf)
        to_centres = squared_distances(x, self.centres)
        # Leaving an example out moves its class's mean away from it, by a known factor.
        to_own = torch.where(sizes > 1, to_centres * (sizes / (sizes - 1)) ** 2, torch.inf)
        to_centres = torch.where(y[rows] > 0, to_own, to_centres)
        nearest = torch.stack([to_examples.amin(1), to_centres.amin(1)], 1) / self.unit
        return nearest.nan_to_num(posinf=FAR)

    def in_distribution_score(self, nearest: Tensor, scores: Tensor) -> Tensor:
        """Return [q], which is high near an example, near a centre, and if a class scores well."""
        best = scores.detach().amax(1, keepdim=True).clamp(max=1) * (scores.shape[1] > 1)
        return torch.cat([-(nearest + DISTANCE_OFFSET).log(), best], 1) @ self.weights

    def margins(self, nearest: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return each query's in-distribution score [q] and its threshold [q]."""
        assert self.thresholds is not None
        values, predicted = self.in_distribution_score(nearest, scores), scores.argmax(1)
        if self.by_score is not None:
            values = torch.where(self.by_score[predicted], lead_of(scores), values)
        return values, self.thresholds[predicted]

    def novelty(self, nearest: Tensor, scores: Tensor) -> Tensor | None:
        """Return [q] from 0 to 1. It is above one half for a query that is unknown."""
        if self.thresholds is None:
            return None
        values, thresholds = self.margins(nearest, scores)
        return ((thresholds - values) / SOFTNESS).sigmoid()


def fit_detector(
    theta: Params, statistics: TaskStatistics, x: Tensor, y: Tensor, scores: Tensor, rows: Tensor
) -> tuple[NoveltyDetector, Tensor]:
    """Return a task's detector, and the leave-one-out distances [c, 2] of the examples in `rows`.

    `x` [n, d] holds unweighted features, and `y` and `scores` [n, N] classes and their scores.
    """
    sizes, weights = y.sum(0), theta["novelty.weights"].softmax(0)
    centres = torch.where(sizes[:, None] > 0, y.T @ x / sizes.clamp(min=1)[:, None], FAR)
    detector = NoveltyDetector(x, centres, statistics.log_spread.exp(), weights)
    nearest = detector.loo_nearest(y, rows)
    values = detector.in_distribution_score(nearest, scores[rows])
    thresholds = fit_thresholds(theta, statistics, values, y[rows], sizes)
    return replace(detector, thresholds=thresholds), nearest


def fit_thresholds(
    theta: Params, statistics: TaskStatistics, values: Tensor, y: Tensor, sizes: Tensor
) -> Tensor:
    """Return the thresholds [N] from the examples' leave-one-out in-distribution `values` [c].

    `y` [c, N] holds their classes, whose full sizes are `sizes` [N]. A low quantile of the values
    is shrunk towards a prior. A small class covers less of its region, and the quantile says
    little of a class that is smaller than the others, so both get a lower threshold.
    """
    coverage, imbalance = theta["novelty.size_penalties"]
    values, others = values.detach(), y @ sizes - 1
    prior = statistics.linear(theta["novelty.threshold_prior"], values.mean())
    adjusted = values[others > 0] + coverage * others[others > 0].rsqrt()
    count, prior_count = len(adjusted), theta["novelty.log_prior_count"].exp()
    measured = count * adjusted.quantile(FALSE_ALARM_RATE) if count else 0
    threshold, sizes = (measured + prior_count * prior) / (count + prior_count), sizes.clamp(min=1)
    inverse_sizes = 1 / sizes.clamp(min=2)
    underrepresented = inverse_sizes - (y @ inverse_sizes).mean()
    penalties: Tensor = coverage * sizes.rsqrt() + imbalance * underrepresented
    return threshold - penalties
