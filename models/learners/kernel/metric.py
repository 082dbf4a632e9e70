"""What one field's past tasks teach about embeddings: which directions tell its classes apart.

It damps the directions in which a class's examples vary and stretches those in which classes
do. That closed form carried over to new classes as well as a map trained by gradient at its best
step, and can't be trained past it.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.data.sampling.samplers import Rows
from kshot.models.episodes import Params

WITHIN = 0.35
BETWEEN = 0.15


def power(scatter: Tensor, share: float, exponent: float) -> Tensor:
    """Of each view's scatter [views, width, width], shrunk towards the identity."""
    values, vectors = torch.linalg.eigh(scatter.double())
    values = values.clamp(min=0) / (values.mean(1, keepdim=True) + 1e-12)
    root: Tensor = (vectors * (1 - share + share * values).pow(exponent)[:, None]) @ vectors.mT
    return root.float()


def fit_metric(x: Tensor, classes: Sequence[Rows]) -> Params:
    """From embeddings [n, views, width] and the rows of each class of each task."""
    within, means = torch.zeros(*x.shape[1:], x.shape[2]), []
    for rows in classes:
        members = x[rows].float().transpose(0, 1)
        means.append(members.mean(1, keepdim=True))
        within.baddbmm_((members - means[-1]).mT, members - means[-1])
    centres = torch.cat(means, 1)
    damping = power(within, WITHIN, -1 / 2)
    apart = (centres - centres.mean(1, keepdim=True)) @ damping
    return {
        "metric.centre": centres.mean(1),
        "metric.map": damping @ power(apart.mT @ apart, BETWEEN, 1 / 4),
    }


def mapped(theta: Params, x: Tensor) -> Tensor:
    """`x` itself where there is no metric. A row of zeros, which stands for no name, stays one."""
    if "metric.map" not in theta or x.dim() != 3:
        return x
    moved = (x - theta["metric.centre"].detach()).transpose(0, 1) @ theta["metric.map"].detach()
    return F.normalize(moved.transpose(0, 1), dim=-1) * x.any(-1, keepdim=True)
