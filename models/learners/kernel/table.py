"""The kernel on table rows [n, columns] of any width."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kshot.models.episodes import Params, Support
from kshot.models.learners.kernel.base import FeatureMap, sample_rows

MAX_DEVIATIONS = 1e3
RIDGE = 0.3
"""The linear regression whose coefficients rank the columns has this much noise."""


@torch.no_grad()
def column_statistics(x: Tensor, y: Tensor) -> Tensor:
    """Return [3, columns] how much the standardised columns say of the answers.

    The rows measure a column's correlation, its absolute value's, and its linear coefficient.
    """
    y = y - y.mean(0)
    y = y / (y.norm() + 1e-6)
    system = x @ x.T / x.shape[1] + RIDGE * torch.eye(len(x), device=x.device)
    linear = (x.T @ torch.linalg.solve(system, y)).square().sum(1)
    folded = x.abs() / (x.abs().std(0, correction=0) + 0.1)
    correlations = [(columns.T @ y).square().sum(1) for columns in (x, folded)]
    return torch.stack([*correlations, linear / (linear.mean() + 1e-12)]).log1p()


@dataclass(frozen=True)
class TableKernel:
    """It standardises each column, and weighs it by its likely relevance."""

    def initial(self) -> Params:
        weights = {
            "table.relevance": [0.5, 0.1, 0.4],
            "ridge.log_gamma": -2.0,
            "ridge.log_noise": -1.0,
            "ridge.target_noise": [-1.0, 0.7],
            "ridge.class_size_exponent": 0.1,
            "logit_scale.prior": [0.7, 0.0, 0.9, -0.4, 0.0, 0.0],
            "variance.log_prior": [0.0, -0.8],
        }
        return {name: torch.tensor(value) for name, value in weights.items()}

    def fit(self, theta: Params, support: Support) -> FeatureMap:
        centre, spread = support.x.mean(0), support.x.std(0, correction=0)
        scale = torch.where(spread > 1e-6, 1 / spread, 0)
        sample = support.rows(sample_rows(support.y))
        logits = theta["table.relevance"] @ column_statistics((sample.x - centre) * scale, sample.y)
        logits = logits.masked_fill(scale == 0, -1e4)
        return FeatureMap(centre, (logits.log_softmax(0) / 2).exp(), scale)

    def features(self, fitted: FeatureMap, x: Tensor) -> Tensor:
        return self.standardised(fitted, x) * fitted.weights

    def unweighted(self, fitted: FeatureMap, x: Tensor) -> Tensor:
        assert fitted.scale is not None
        return self.standardised(fitted, x) * (fitted.scale > 0).sum().clamp(min=1).rsqrt()

    def standardised(self, fitted: FeatureMap, x: Tensor) -> Tensor:
        assert fitted.scale is not None
        return (x - fitted.centre).mul_(fitted.scale).clamp_(-MAX_DEVIATIONS, MAX_DEVIATIONS)
