"""MAML (Finn et al. 2017): phi <- phi - alpha * grad L_S(phi), starting from phi = theta.

Meta-training differentiates the query loss through those steps.
"""

from dataclasses import dataclass

from torch import Tensor
from torch.func import grad

from kshot.models.episodes import Params, Support
from kshot.models.examples import Answer, Json
from kshot.models.learners.network import HEAD, NetworkLearner, NetworkState
from kshot.models.networks.base import FusedNormalizer, Normalizer


@dataclass(frozen=True, kw_only=True)
class MAML(NetworkLearner[NetworkState]):
    steps: int = 1
    step_size: float = 0.01

    needs_head = False

    def adapt(self, theta: Params, support: Support) -> NetworkState:
        phi, steps = self.initial_head(theta, support), self.steps
        if steps and self.starts_symmetric(support):
            features, statistics = self.embed(theta, support)
            phi, steps = self.step_head(theta, phi, features, support), steps - 1
            if not steps:
                return NetworkState(phi, statistics)
        for step in range(steps):
            phi = self.body(theta) | phi
            phi = self.step(theta, phi, self.gradient(theta, phi, support, step))
        return NetworkState(phi, self.statistics(theta | phi, support))

    def gradient(self, theta: Params, phi: Params, support: Support, step: int) -> Params:
        gradient: Params = grad(self.support_loss)(phi, support)
        return gradient

    def step(self, theta: Params, phi: Params, gradient: Params) -> Params:
        return {name: phi[name].add(gradient[name], alpha=-self.step_size) for name in phi}

    def support_loss(self, phi: Params, support: Support) -> Tensor:
        normalize = Normalizer(support.mask) if support.padded else FusedNormalizer()
        return support.loss(self.outputs(phi, self.network(phi, support.x, normalize)))

    def body(self, theta: Params) -> Params:
        """Return the network's weights among `theta`."""
        return {name: weight for name, weight in theta.items() if name not in HEAD}

    def starts_symmetric(self, support: Support) -> bool:
        """Say whether all classes start with the same head, which makes the body's gradient 0."""
        return self.has_head and support.task_type.has_classes and not self.known_labels

    def step_head(self, theta: Params, head: Params, features: Tensor, support: Support) -> Params:
        gradient = grad(lambda head: support.loss(self.outputs(head, features)))(head)
        return self.step(theta, head, gradient)

    def unadapted(self, theta: Params, support: Support, x: Tensor) -> Tensor:
        phi = NetworkState(self.initial_head(theta, support), self.statistics(theta, support))
        return self.predict(theta, phi, x).values

    @classmethod
    def default_settings(cls, answer: Answer, chosen: Json, earlier: Json) -> Json:
        if answer == "target":
            return {"steps": 5, "step_size": 0.01}
        return {"steps": 2, "step_size": 0.1}
