"""Reptile (Nichol et al. 2018): theta <- theta + epsilon * mean(phi - theta).

phi comes from a few minibatch steps on a task, and epsilon falls linearly to zero.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LinearLR, LRScheduler

from kshot.models.artifacts.card import Card
from kshot.models.episodes import Episode, Params
from kshot.models.examples import Answer, Json
from kshot.models.learners.gradient.maml import MAML
from kshot.models.learners.network import HEAD
from kshot.models.training.config import TrainConfig


@dataclass(frozen=True, kw_only=True)
class Reptile(MAML):
    minibatch: int = 10

    def loss(self, theta: Params, episode: Episode) -> Tensor:
        """Return |theta - phi|² / 2 with phi held constant. Its gradient is Reptile's step."""
        support = episode.support
        start = self.body(theta) | self.initial_head(theta, support)
        phi = {name: weight.detach() for name, weight in start.items()}
        for step in range(self.steps):
            rows = support.minibatch(step, self.minibatch)
            phi = self.step(theta, phi, self.gradient(theta, phi, rows, step))
        moved = [name for name in phi if name not in HEAD or not self.starts_symmetric(support)]
        return torch.stack([(start[name] - phi[name]).square().sum() for name in moved]).sum() / 2

    def optimizer(self, theta: Params, rate: float, steps: int) -> LRScheduler:
        return LinearLR(torch.optim.SGD(theta.values(), rate), 1.0, 0.0, steps)

    def default_config(self, card: Card) -> TrainConfig:
        return replace(super().default_config(card), rate=1.0)

    @classmethod
    def default_settings(cls, answer: Answer, chosen: Json, earlier: Json) -> Json:
        return super().default_settings(answer, chosen, earlier) | {"minibatch": cls.minibatch}
