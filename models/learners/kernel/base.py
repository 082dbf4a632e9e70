"""The interface of a kernel's feature map, and the statistics of a support set."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from kshot.models.episodes import Params, Support

SAMPLE_ROWS = 192
"""The statistics of a task are measured on at most this many of its examples."""
MIN_SAMPLE_SHOTS = 6
MAX_CALIBRATION_ROWS = 2048
MIN_SPREAD = 0.01
"""Inputs whose mean squared distance is below this count as equal."""


@dataclass(frozen=True)
class FeatureMap:
    """One task's map from inputs to features. Each kernel says how it applies these."""

    centre: Tensor
    weights: Tensor
    """The factor of each view or column."""
    scale: Tensor | None = None
    """[columns] the inverse standard deviations of a table."""


class Kernel(Protocol):
    """A feature map for the Gaussian kernel that is fitted to each task without a search."""

    def initial(self) -> Params:
        """Return its meta-learned weights, and any of the learner's that start elsewhere for it."""

    def fit(self, theta: Params, support: Support) -> FeatureMap: ...

    def features(self, fitted: FeatureMap, x: Tensor) -> Tensor:
        """Return features [n, d] of about unit length, weighted by their use for the answers."""

    def unweighted(self, fitted: FeatureMap, x: Tensor) -> Tensor:
        """Return features [n, d'] that ignore the answers, in which novelty is measured."""


class TaskStatistics(NamedTuple):
    """Scalars that describe a support set. The meta-learned priors are linear in them."""

    inverse_shots: Tensor
    log_ways: Tensor
    """log(log(2N)) for N classes, because a logit must grow as log N to stand out among them."""
    log_spread: Tensor
    """The logarithm of the mean squared distance between two examples."""

    @classmethod
    def of(cls, unweighted: Tensor, y: Tensor) -> "TaskStatistics":
        count, ways = y.shape
        sizes = y.new_tensor([min(ways / count, 1), math.log(math.log(2 * ways))])
        spread = 2 * unweighted.var(0, correction=int(count > 1)).sum() + MIN_SPREAD
        return cls(sizes[0], sizes[1], spread.log())

    def linear(self, coefficients: Tensor, *others: Tensor) -> Tensor:
        """Return an intercept plus a weighted sum of these statistics and the `others`."""
        return coefficients[0] + coefficients[1:] @ torch.stack([*self, *others])


def rank_in_class(y: Tensor) -> Tensor:
    """Return [n] 0 for the first example of each class, 1 for the second, and so on."""
    classes, order = y.argmax(1).sort(stable=True)
    ranks = torch.arange(len(y), device=y.device) - torch.searchsorted(classes, classes)
    return ranks[order.argsort()]


def sample_rows(y: Tensor) -> Tensor:
    """Return the indices of a few rows, with several of each class that they include."""
    order = y.argmax(1).argsort(stable=True)
    shots = max(MIN_SAMPLE_SHOTS, SAMPLE_ROWS // y.shape[1])
    return order[rank_in_class(y)[order] < shots][:SAMPLE_ROWS]


def calibration_rows(y: Tensor) -> Tensor:
    """Return the indices of the examples to calibrate on. Large classes lose theirs first."""
    return rank_in_class(y).argsort(stable=True)[:MAX_CALIBRATION_ROWS]
