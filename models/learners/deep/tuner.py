"""The gradient steps on adapters: first-order Meta-SGD under ProtoMAML's head, which stays fixed.

A gradient's size differs far more between tasks than the right step does, so it is normalised.
"""

from dataclasses import dataclass

import torch

from kshot.models.episodes import Params, Support
from kshot.models.learners.gradient.meta_sgd import MetaSGD
from kshot.models.learners.gradient.proto_maml import ProtoMAML
from kshot.models.progress import Progress, silent


@dataclass(frozen=True, kw_only=True)
class Tuner(MetaSGD, ProtoMAML):
    minibatch: int = 64
    progress: Progress = silent

    def initial(self) -> Params:
        """Give each row of weights one step size, since meta-training sees few tasks."""
        return {
            name: weight[..., :1].clone() if name.startswith("alpha.") else weight
            for name, weight in super().initial().items()
        }

    @torch.no_grad()
    def initial_head(self, theta: Params, support: Support) -> Params:
        return super().initial_head(theta, support)

    def gradient(self, theta: Params, phi: Params, support: Support, step: int) -> Params:
        self.progress("tuning", step, self.steps)
        body = {name: phi[name].detach().requires_grad_() for name in self.body(theta)}
        with torch.enable_grad():
            loss = self.support_loss(phi | body, support.minibatch(step, self.minibatch))
        return {
            name: part / (part.square().mean((1, 2), keepdim=True).sqrt() + 1e-12)
            for name, part in zip(body, torch.autograd.grad(loss, list(body.values())), strict=True)
        }

    def statistics(self, weights: Params, support: Support) -> Params:
        return {}
