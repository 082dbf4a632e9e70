"""MAML (Finn et al. 2017): phi <- phi - alpha * grad L_S(phi), from phi = theta.

Meta-training differentiates the query loss through those steps.
"""

from dataclasses import dataclass

from torch import Tensor
from torch.func import grad

from kshot.models.episodes import Params, Support
from kshot.models.learners.network import HEAD, NetworkLearner
from kshot.models.networks.base import FusedNormalizer, Normalizer


@dataclass(frozen=True, kw_only=True)
class MAML(NetworkLearner):
    steps: int = 1
    step_size: float = 0.01

    def adapt(self, theta: Params, support: Support) -> Params:
        phi = self.start(theta, support)
        statistics = None
        steps = self.steps
        if steps and self.starts_symmetric(support):
            features, statistics = self.embed(theta, support)
            phi = self.step_head(theta, phi, features, support)
            steps -= 1
        for step in range(steps):
            phi = self.body(theta) | phi
            phi = self.step(theta, phi, self.gradient(theta, phi, support, step))
            statistics = None
        return phi | (self.statistics(theta | phi, support) if statistics is None else statistics)

    def unadapted(self, theta: Params, support: Support, x: Tensor) -> Tensor:
        phi = self.start(theta, support) | self.statistics(theta, support)
        return self.predict(theta, phi, x).values

    def gradient(self, theta: Params, phi: Params, support: Support, step: int) -> Params:
        gradient: Params = grad(self.support_loss)(phi, support)
        return gradient

    def step(self, theta: Params, phi: Params, gradient: Params) -> Params:
        return {name: phi[name].add(gradient[name], alpha=-self.step_size) for name in phi}

    def support_loss(self, phi: Params, support: Support) -> Tensor:
        normalize = FusedNormalizer() if support.unpadded else Normalizer(support.mask)
        return support.loss(self.outputs(phi, self.network(phi, support.x, normalize)))

    def body(self, theta: Params) -> Params:
        """The network's weights among `theta`."""
        return {name: weight for name, weight in theta.items() if name not in HEAD}

    def starts_symmetric(self, support: Support) -> bool:
        """While all classes have the same head, the body's gradient is exactly zero."""
        return not support.regression and not self.known_labels

    def step_head(self, theta: Params, head: Params, features: Tensor, support: Support) -> Params:
        gradient = grad(lambda head: support.loss(self.outputs(head, features)))(head)
        return self.step(theta, head, gradient)
