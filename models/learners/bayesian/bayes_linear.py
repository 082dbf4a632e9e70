"""Bayesian linear regression with a meta-learned prior, as in ALPaCA (Harrison et al. 2018).

A task's head is w = w₀ + Lu with u ~ N(0, I), on the network's features and a constant. w₀ is
what tasks share and L how they differ, so a column that never mattered can't distract a task.
The posterior of u has precision ΨᵀΛΨ + I, where Ψ = features · L and Λ is the noise's precision.
"""

from dataclasses import dataclass, replace
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.artifacts.card import Card
from kshot.models.episodes import Episode, Params, Support
from kshot.models.learners.base import Diagnostics, Learner
from kshot.models.learners.network import NetworkLearner, NetworkState
from kshot.models.networks.base import Normalizer
from kshot.models.task_types.base import Output
from kshot.models.training.config import TrainConfig

SHARED_DIRECTIONS = 8
"""L is diagonal, plus this many directions in which the features' weights vary together."""


@dataclass(frozen=True)
class BayesLinearState(NetworkState):
    mean: Tensor
    """[rank, N] the posterior mean of u."""
    covariance: Tensor | None = None
    """[rank, rank] the posterior covariance of u, for targets."""
    logit_scale: Tensor | None = None
    """The factor from outputs to logits, for labels."""
    loo_outputs: Tensor | None = None


@dataclass(frozen=True, kw_only=True)
class BayesLinear(NetworkLearner[BayesLinearState]):
    state_class = BayesLinearState
    cross_validates = True
    adapt_batch = Learner.adapt_each  # Padding would only make each solve larger.

    def initial(self) -> Params:
        width = self.network.width
        return super().initial() | {
            "prior.log_spread": F.pad(torch.full((width,), 0.3 * width**-0.5).log(), (0, 1)),
            "prior.directions": 0.1 * torch.randn(width + 1, SHARED_DIRECTIONS),
            "prior.log_noise": torch.tensor(-0.7),
            "prior.log_temperature": torch.tensor(1.5),
        }

    def basis(self, theta: Params, features: Tensor) -> Tensor:
        """Return Ψ [n, rank] for `features` [n, width]."""
        scaled = F.pad(features, (0, 1), value=1) * theta["prior.log_spread"].exp()
        return torch.cat([scaled, scaled @ theta["prior.directions"]], 1)

    def noise(self, theta: Params) -> Tensor:
        return (2 * theta["prior.log_noise"]).exp() + 1e-6

    def adapt(self, theta: Params, support: Support) -> BayesLinearState:
        features, statistics = self.embed(theta, support)
        head, basis = self.initial_head(theta, support), self.basis(theta, features).double()
        weights = support.sample_weights()
        weighted = basis.T * (weights * support.mask.sum() / weights.sum() / self.noise(theta))
        covariance = torch.linalg.inv(
            weighted @ basis + torch.eye(len(weighted), device=basis.device)
        )
        residuals = (support.y - self.outputs(head, features)).double()
        if not support.regression:
            residuals = residuals * (support.y.sum(0) > 0)
        mean = covariance @ (weighted @ residuals)
        leverage = (basis @ covariance * weighted.T).sum(1, keepdim=True)
        loo = (support.y - (residuals - basis @ mean) / (1 - leverage).clamp(min=1e-12)).to(weights)
        phi = BayesLinearState(head, statistics, mean.to(weights))
        if support.regression:
            return replace(phi, covariance=covariance.to(weights), loo_outputs=loo)
        logit_scale = theta["prior.log_temperature"].exp()
        return replace(phi, logit_scale=logit_scale, loo_outputs=loo * logit_scale)

    def predict(self, theta: Params, phi: BayesLinearState, x: Tensor) -> Output:
        features = self.network(theta, x, Normalizer(statistics=phi.statistics))
        basis = self.basis(theta, features)
        values = self.outputs(phi.weights, features) + basis @ phi.mean
        if phi.covariance is None:
            return Output(values * cast(Tensor, phi.logit_scale))
        variance = (basis @ phi.covariance * basis).sum(1).clamp(min=0)
        return Output(values, (variance + self.noise(theta)).sqrt())

    def diagnostics(self, phi: BayesLinearState) -> Diagnostics:
        return Diagnostics(phi.loo_outputs)

    def compact(self, phi: BayesLinearState) -> BayesLinearState:
        return replace(phi, loo_outputs=None)

    def unadapted(self, theta: Params, support: Support, x: Tensor) -> Tensor:
        features = self.network(theta, x, Normalizer(statistics=self.statistics(theta, support)))
        return self.outputs(self.initial_head(theta, support), features)

    def query_loss(self, theta: Params, episode: Episode) -> Tensor:
        """Return the queries' negative log-likelihood."""
        query = episode.query
        values, stddev, _ = self.predict(theta, self.adapt(theta, episode.support), query.x)
        return query.loss(values) if stddev is None else query.gaussian_nll(values, stddev)

    def default_config(self, card: Card) -> TrainConfig:
        shots = [3, 5, 10, 20] if card.answers == ["target"] else [1, 3, 5, 10]
        config = TrainConfig(2000, 8, [5], shots, queries=60, rate=0.01, scored_tasks=400)
        # A linear prior hardly overfits, so picking among many noisy validations would only hurt.
        linear = card.network["name"] == "linear"
        return replace(config, steps=1500, validations=2) if linear else config
