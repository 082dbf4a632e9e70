"""ProtoMAML (Triantafillou et al. 2020): MAML from a head that starts at the prototypes."""

from dataclasses import dataclass

from kshot.models.episodes import Params, Support
from kshot.models.learners.gradient.maml import MAML
from kshot.models.learners.metric.protonet import prototype_head


@dataclass(frozen=True, kw_only=True)
class ProtoMAML(MAML):
    answers = ("label",)
    needs_head = True

    def initial(self) -> Params:
        return self.network.initial()

    def initial_head(self, theta: Params, support: Support) -> Params:
        return self.head(*prototype_head(self.embed(theta, support)[0], support), support)

    def starts_symmetric(self, support: Support) -> bool:
        return False
