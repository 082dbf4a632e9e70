"""Meta-SGD (Li et al. 2017): phi <- phi - alpha ⊙ grad L_S(phi), with alpha meta-learned."""

from dataclasses import dataclass

import torch

from kshot.models.episodes import Params
from kshot.models.learners.gradient.maml import MAML
from kshot.models.learners.network import HEAD


@dataclass(frozen=True, kw_only=True)
class MetaSGD(MAML):
    def initial(self) -> Params:
        """Each weight has its own alpha, except that the head's classes share theirs."""
        theta = super().initial()
        return theta | {
            f"alpha.{name}": torch.full_like(weight[:1] if name in HEAD else weight, self.step_size)
            for name, weight in theta.items()
        }

    def step(self, theta: Params, phi: Params, gradient: Params) -> Params:
        return phi | {name: phi[name] - theta[f"alpha.{name}"] * g for name, g in gradient.items()}

    def body(self, theta: Params) -> Params:
        return {name: w for name, w in super().body(theta).items() if f"alpha.{name}" in theta}
