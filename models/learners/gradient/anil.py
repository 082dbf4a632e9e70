"""ANIL (Raghu et al. 2020): MAML whose inner steps move the head alone."""

from dataclasses import dataclass

from kshot.models.episodes import Params, Support
from kshot.models.learners.gradient.maml import MAML


@dataclass(frozen=True, kw_only=True)
class ANIL(MAML):
    def adapt(self, theta: Params, support: Support) -> Params:
        features, statistics = self.embed(theta, support)
        head = self.start(theta, support)
        for _ in range(self.steps):
            head = self.step_head(theta, head, features, support)
        return head | statistics
