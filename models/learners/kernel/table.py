"""The kernel on table rows of any width: it weighs each column by its likely relevance."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kshot.models.episodes import Params, Support
from kshot.models.learners.kernel.base import (
    TRAITS,
    HyperNetwork,
    evidence,
    sampled_rows,
    size_traits,
)

COLUMN = HyperNetwork("column", TRAITS + 6, ["relevance"])
FARTHEST = 1e3


@torch.no_grad()
def column_traits(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """[columns, 6] signs of each standardised column's use, and how linear the task is."""
    count, width = x.shape
    y = y - y.mean(0)
    y = y / (y.square().sum(1).mean().sqrt() + 1e-6)
    gram = x @ x.T / width
    log_noise, gain = evidence(gram, y)
    ridge = gram + (log_noise.exp() + 1e-3) * torch.eye(count, device=x.device)
    coefficients = (x.T @ torch.linalg.solve(ridge, y)).square().sum(1)
    bends = (x.abs() - x.abs().mean(0)) / (x.abs().std(0, correction=0) + 0.1)
    traits = [
        (x.T @ y).square().sum(1).div(count).log1p(),
        (bends.T @ y).square().sum(1).div(count).log1p(),
        (coefficients / (coefficients.mean() + 1e-12) + 0.02).log() / 2,
        x.pow(4).mean(0).clamp(min=1).log() / 2,
        (x.T @ x / count).square().sum(1).clamp(min=1).log() / 2,
        x.new_full((width,), width).clamp(max=100).log() / 2 - 1,
    ]
    return torch.stack(traits, 1), gain


@dataclass(frozen=True)
class TableKernel:
    def initial(self) -> Params:
        return COLUMN.initial()

    def fit(self, theta: Params, support: Support) -> Params:
        spread = support.x.std(0, correction=0)
        phi = {"centre": support.x.mean(0), "scale": torch.where(spread > 1e-6, 1 / spread, 0)}
        sample = support.rows(sampled_rows(support))
        x = (sample.x - phi["centre"]) * phi["scale"]
        columns, linear = column_traits(x, sample.y)
        varying = (phi["scale"] > 0).sum().clamp(min=1)
        _, curved = evidence((-torch.cdist(x, x).square() / varying).exp(), sample.y)
        measured = torch.stack([linear, 3 * (curved - linear)]).tanh() * 2
        traits = torch.cat([size_traits(support), measured])
        logits = COLUMN(theta, torch.cat([traits.expand(len(columns), -1), columns], 1))[
            "relevance"
        ]
        weights = (3 * logits - 1e4 * (phi["scale"] == 0)).softmax(0).add(1e-12).sqrt()
        return phi | {"traits": traits, "relevance": weights, "even": varying.rsqrt()}

    def features(self, phi: Params, x: Tensor) -> Tensor:
        return self.standardised(phi, x) * phi["relevance"]

    def plain(self, phi: Params, x: Tensor) -> Tensor:
        return self.standardised(phi, x) * phi["even"]

    def standardised(self, phi: Params, x: Tensor) -> Tensor:
        return ((x - phi["centre"]) * phi["scale"]).clamp(-FARTHEST, FARTHEST)
