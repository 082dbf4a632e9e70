"""ANIL (Raghu et al. 2020): MAML in which the inner steps move only the head."""

from dataclasses import dataclass

from kshot.models.episodes import Params, Support
from kshot.models.learners.gradient.maml import MAML
from kshot.models.learners.network import NetworkState


@dataclass(frozen=True, kw_only=True)
class ANIL(MAML):
    needs_head = True

    def adapt(self, theta: Params, support: Support) -> NetworkState:
        features, statistics = self.embed(theta, support)
        head = self.initial_head(theta, support)
        for _ in range(self.steps):
            head = self.step_head(theta, head, features, support)
        return NetworkState(head, statistics)
