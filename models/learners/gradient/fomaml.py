"""First-order MAML: inner gradients are constants, so the meta-gradient is grad L_Q(phi)."""

from dataclasses import dataclass

from kshot.models.episodes import Params
from kshot.models.learners.gradient.maml import MAML


@dataclass(frozen=True, kw_only=True)
class FirstOrderMAML(MAML):
    def step(self, theta: Params, phi: Params, gradient: Params) -> Params:
        return super().step(theta, phi, {name: part.detach() for name, part in gradient.items()})
