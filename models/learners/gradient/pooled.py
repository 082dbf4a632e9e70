"""The papers' baseline: train one model on all tasks pooled, then fine-tune it."""

from dataclasses import dataclass

from torch import Tensor

from kshot.models.episodes import Episode, Params
from kshot.models.learners.gradient.maml import MAML


@dataclass(frozen=True, kw_only=True)
class Pooled(MAML):
    def loss(self, theta: Params, episode: Episode) -> Tensor:
        """This is ordinary supervised learning, so no adaptation happens in training."""
        return self.support_loss(theta | self.initial_head(theta, episode.query), episode.query)
