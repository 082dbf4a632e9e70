"""A monotone transform of the targets, which turns multiplicative effects into additive ones."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

OUTLIER_GAP = 25
MAX_OUTLIER_SHARE = 0.02
MIN_OUTLIER_ROWS = 10
LINEAR_CURVATURE = 1e-4


def without_outliers(y: Tensor) -> Tensor:
    """Put the median in place of the few targets [n, 1] that lie far beyond all others."""
    deviations = (y - y.median()).abs()
    usual = (
        deviations[:, 0]
        .sort(descending=True)
        .values[math.ceil(MAX_OUTLIER_SHARE * len(y)) % len(y)]
    )
    wild = (deviations > OUTLIER_GAP * usual) & (usual > 0) & (len(y) >= MIN_OUTLIER_ROWS)
    return torch.where(wild, y.median(), y)


def is_mostly_tied(y: Tensor) -> bool:
    """Say whether the targets take two values, or mostly their least one.

    Such targets are far from Gaussian under any warp, and unwarping would bias their mean.
    """
    at_least, at_most = y == y.min(), y == y.max()
    two_valued = (at_least | at_most).all() and len(y) > 2
    return bool(two_valued or at_least.sum() > max(1, len(y) / 2))


@dataclass(frozen=True)
class Warp:
    """t = log(1 + κu) / κ, where u = (y - least) / unit. It is linear as κ nears 0."""

    least: Tensor
    unit: Tensor
    """The mean distance of the examples' targets from the least of them."""
    most: Tensor
    """The largest u among the examples."""
    curvature: Tensor

    @classmethod
    def of(cls, y: Tensor) -> "Warp":
        unit = (y - y.min()).mean()
        unit = torch.where(unit > 0, unit, 1)
        return cls(y.min(), unit, ((y.max() - y.min()) / unit).clamp(min=1), y.new_ones(()))

    def __call__(self, y: Tensor) -> Tensor:
        return (self.curvature * (y - self.least) / self.unit).log1p() / self.curvature

    def invert(self, t: Tensor) -> Tensor:
        """Return the targets. Past the largest example it goes on linearly, not exponentially."""
        top = (self.curvature * self.most).log1p() / self.curvature
        u = (self.curvature * t.minimum(top)).expm1() / self.curvature
        return self.least + self.unit * (u + (t - top).clamp(min=0) * self.most / top)

    def moments(self, t: Tensor, stddev: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and standard deviation of the target, by two-point quadrature."""
        above, below = self.invert(t + stddev), self.invert(t - stddev)
        return (above + below) / 2, (above - below) / 2

    def likelihood_gradient(self, y: Tensor, by_t: Tensor) -> Tensor:
        """Return the gradient [k] by log κ, from the one by the centred t [k, n, 1]."""
        bent = self.curvature * (y - self.least) / self.unit
        of_jacobian = bent / (1 + bent)
        of_t = (of_jacobian - bent.log1p()) / self.curvature
        gradient: Tensor = (by_t * (of_t - of_t.mean(1, keepdim=True)) + of_jacobian).sum((1, 2))
        return gradient
