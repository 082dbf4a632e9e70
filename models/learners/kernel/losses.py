"""The terms of the meta-objective of `kernel-ridge`, each on the q queries of one episode."""

import torch
from torch import Tensor

from kshot.models.episodes import Episode, Support
from kshot.models.learners.kernel.novelty import FALSE_ALARM_RATE

ERROR_WEIGHT, ERROR_SHARPNESS = 5.0, 6.0
"""The weight of the smooth count of wrong labels, and the slope of its sigmoid."""
MIN_RELATIVE_ERROR = 0.02
"""This keeps tasks whose targets are almost free of noise from dominating."""
STDDEV_WEIGHT, DEGREES_OF_FREEDOM = 0.3, 8
"""The standard deviations learn from a Student's t likelihood, which outliers move little."""
QUANTILE_WEIGHT, RANKING_SHARPNESS = 20.0, 4.0


def labels(logits: Tensor, query: Support) -> Tensor:
    """Return the cross-entropy plus a smooth count of errors, averaged over the classes."""
    margins = (logits * query.y).sum(1) - logits.masked_fill(query.y > 0, -torch.inf).amax(1)
    scale = (margins[query.y.any(1)].square().mean() + 1e-8).sqrt()
    errors = (-ERROR_SHARPNESS * margins / scale).sigmoid() @ query.sample_weights()
    return (query.loss(logits) + ERROR_WEIGHT * errors) / query.y.any(0).sum()


def targets(values: Tensor, stddev: Tensor, episode: Episode) -> Tensor:
    """Return the logarithm of the relative error, plus the loss of the standard deviations."""
    squares = (values - episode.query.y)[:, 0].square()
    relative = squares.mean() / episode.support.y.var(correction=0).clamp(min=1e-12)
    tails = (squares.detach() / stddev.square() / DEGREES_OF_FREEDOM).log1p()
    likelihood = (DEGREES_OF_FREEDOM / 2 * tails + stddev.log()).mean()
    return (relative + MIN_RELATIVE_ERROR).log() / 2 + STDDEV_WEIGHT * likelihood


def novelty(values: Tensor, thresholds: Tensor, weights: Tensor) -> Tensor:
    """Return the thresholds' quantile loss, plus a smooth count of misranked pairs of queries.

    `values` [q] are in-distribution scores. The sample `weights` [q] are 0 for out-of-distribution
    queries, which should score lower than the others.
    """
    above, member = values.detach() - thresholds, weights > 0
    pinball = torch.maximum(FALSE_ALARM_RATE * above, (FALSE_ALARM_RATE - 1) * above)
    loss = QUANTILE_WEIGHT * pinball @ weights / weights.sum()
    if member.all():
        return loss
    gaps = (values[~member, None] - values[member]) / (values.std() + 1e-3)
    return loss + (RANKING_SHARPNESS * gaps).sigmoid().mean()
