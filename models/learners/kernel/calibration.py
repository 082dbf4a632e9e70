"""Probabilities and standard deviations that the leave-one-out predictions bear out.

Each is a posterior under a meta-learned prior, which decides where there are few examples.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from kshot.models.episodes import Params

LOG_SCALE_GRID = (-3.0, 5.0, 33)
PRIOR_SHAPE = 3.0
"""The shape of the logit scale's Gamma prior, which lets a task with no signal reach chance."""
CHUNK_ROWS = 128
MIN_DISTANCE = 0.05
"""This is added to the usual squared distance between neighbours, which repeats can make 0."""


def log_scale_posterior(log_prior: Tensor, scores: Tensor, y: Tensor) -> Tensor:
    """Return the unnormalised log posterior on `LOG_SCALE_GRID`, given the labels `y` [n, N].

    The logit scale has a Gamma prior with the mean exp(`log_prior`). All classes count equally, so
    unequal classes count as fewer examples: their effective sample size.
    """
    grid = torch.linspace(*LOG_SCALE_GRID, device=y.device)
    weights = y / y.sum(0).clamp(min=1)
    weights = weights * weights.sum() / weights.square().sum().clamp(min=1e-12)
    posterior = PRIOR_SHAPE * (grid - (grid - log_prior).exp())
    chunks = (torch.split(each, CHUNK_ROWS) for each in (scores.detach(), weights))
    for rows, own in zip(*chunks, strict=True):
        log_probabilities = (grid.exp()[:, None, None] * rows).log_softmax(2)
        posterior = posterior + log_probabilities.flatten(1) @ own.flatten()
    return posterior


def fit_logit_scale(log_prior: Tensor, scores: Tensor, y: Tensor) -> Tensor:
    """Return the factor that turns leave-one-out `scores` [n, N] into logits for the labels `y`."""
    posterior = log_scale_posterior(log_prior, scores, y).softmax(0)
    return (posterior @ torch.linspace(*LOG_SCALE_GRID, device=y.device)).exp()


@dataclass(frozen=True)
class ErrorModel:
    """The variance of a predicted target, which grows with the distance to the nearest example."""

    variance: Tensor
    slope: Tensor

    @classmethod
    def fit(cls, theta: Params, residuals: Tensor, nearest: Tensor, spread: Tensor) -> "ErrorModel":
        """Fit standardised leave-one-out `residuals` [n, 1] and squared distances `nearest` [c]."""
        count, prior = theta["variance.log_prior"].exp()
        total = residuals.detach().square().sum() + count * prior
        variance = total / (len(residuals) + count) * spread.square()
        share = theta["variance.distance_share"].sigmoid()
        slope = variance * share / (nearest.mean() + MIN_DISTANCE)
        return cls(variance - slope * nearest.mean(), slope)

    def stddev(self, nearest: Tensor) -> Tensor:
        """Return the standard deviations [q], given the squared distances to the examples [q]."""
        return (self.variance + self.slope * nearest).sqrt()
