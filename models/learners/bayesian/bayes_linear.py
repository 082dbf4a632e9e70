"""Bayesian linear regression with a meta-learned prior, as in ALPaCA (Harrison et al. 2018).

A task's head is w = w₀ + Lu with u ~ N(0, I), on the network's features and a constant. w₀ is
what tasks share and L how they differ, so a column that never mattered can't distract a task.
The posterior of u has precision ΨᵀΛΨ + I, where Ψ = features · L and Λ is the noise's precision.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.episodes import Episode, Params, Support
from kshot.models.learners.base import Learner, Output
from kshot.models.learners.network import NetworkLearner
from kshot.models.networks.base import Normalizer

SHARED_DIRECTIONS = 8
"""L is diagonal, but for this many directions in which features vary together."""


@dataclass(frozen=True, kw_only=True)
class BayesLinear(NetworkLearner):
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
        scaled = F.pad(features, (0, 1), value=1) * theta["prior.log_spread"].exp()
        return torch.cat([scaled, scaled @ theta["prior.directions"]], 1)

    def noise(self, theta: Params) -> Tensor:
        return (2 * theta["prior.log_noise"]).exp() + 1e-6

    def adapt(self, theta: Params, support: Support) -> Params:
        features, statistics = self.embed(theta, support)
        head, basis = self.start(theta, support), self.basis(theta, features).double()
        shares = support.sample_weights()
        weighted = basis.T * (shares * support.mask.sum() / shares.sum() / self.noise(theta))
        covariance = torch.linalg.inv(
            weighted @ basis + torch.eye(len(weighted), device=basis.device)
        )
        residuals = (support.y - self.outputs(head, features)).double()
        if not support.regression:
            residuals = residuals * (support.y.sum(0) > 0)
        mean = covariance @ (weighted @ residuals)
        leverage = (basis @ covariance * weighted.T).sum(1, keepdim=True)
        held_out = support.y - (residuals - basis @ mean) / (1 - leverage).clamp(min=1e-12)
        phi = head | statistics | {"mean": mean.to(support.y), "held_out": held_out.to(support.y)}
        if support.regression:
            return phi | {"covariance": covariance.to(support.y)}
        return phi | {"temperature": theta["prior.log_temperature"].exp()}

    def predict(self, theta: Params, phi: Params, x: Tensor) -> Output:
        features = self.network(theta, x, Normalizer(statistics=phi))
        basis = self.basis(theta, features)
        values = self.outputs(phi, features) + basis @ phi["mean"]
        if "temperature" in phi:
            return Output(values * phi["temperature"])
        doubt = (basis @ phi["covariance"] * basis).sum(1).clamp(min=0)
        return Output(values, (doubt + self.noise(theta)).sqrt())

    def unadapted(self, theta: Params, support: Support, x: Tensor) -> Tensor:
        phi = self.start(theta, support) | self.embed(theta, support)[1]
        return super().predict(theta, phi, x).values

    def query_loss(self, theta: Params, episode: Episode) -> Tensor:
        """The queries' negative log-likelihood."""
        query = episode.query
        values, stddev, _ = self.predict(theta, self.adapt(theta, episode.support), query.x)
        return query.loss(values) if stddev is None else query.gaussian_nll(values, stddev)
