"""A linear map of embeddings that is learned from one domain's past tasks.

It damps the directions in which a class's examples vary, and stretches those in which classes
differ. This closed form carries over to new classes as well as a map trained by gradient descent
at its best step, and it can't be overtrained.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.data.sampling.samplers import Rows
from kshot.models.episodes import Params

WITHIN_SHARE, BETWEEN_SHARE = 0.35, 0.15
"""The scatter matrices within and between classes count this much. The identity has the rest."""


def shrunk_power(scatter: Tensor, share: float, exponent: float) -> Tensor:
    """Return a power of each view's `scatter` [views, width, width], shrunk to the identity."""
    values, vectors = torch.linalg.eigh(scatter.double())
    values = values.clamp(min=0) / (values.mean(1, keepdim=True) + 1e-12)
    root: Tensor = (vectors * (1 - share + share * values).pow(exponent)[:, None]) @ vectors.mT
    return root.float()


def fit_metric(x: Tensor, classes: Sequence[Rows]) -> Params:
    """Return the map for embeddings `x` [n, views, width], given the rows of each class."""
    within, means = torch.zeros(*x.shape[1:], x.shape[2], device=x.device), []
    for rows in classes:
        members = x[rows].float().transpose(0, 1)
        means.append(members.mean(1, keepdim=True))
        within.baddbmm_((members - means[-1]).mT, members - means[-1])
    centres = torch.cat(means, 1)
    whitening = shrunk_power(within, WITHIN_SHARE, -1 / 2)
    between = (centres - centres.mean(1, keepdim=True)) @ whitening
    return {
        "metric.centre": centres.mean(1),
        "metric.map": whitening @ shrunk_power(between.mT @ between, BETWEEN_SHARE, 1 / 4),
    }


def apply_metric(theta: Params, x: Tensor) -> Tensor:
    """Map `x` [n, views, width] if there is a metric. A view of zeros, a missing name, stays so."""
    if "metric.map" not in theta:
        return x
    moved = (x - theta["metric.centre"].detach()).transpose(0, 1) @ theta["metric.map"].detach()
    return F.normalize(moved.transpose(0, 1), dim=-1) * x.any(-1, keepdim=True)
