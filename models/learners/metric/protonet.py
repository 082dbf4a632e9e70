"""Prototypical networks (Snell et al. 2017): logits -|f(x) - c_k|², c_k the class's mean."""

from dataclasses import dataclass

from torch import Tensor

from kshot.models.episodes import Params, Support
from kshot.models.learners.network import NetworkLearner, NetworkState


def prototype_head(features: Tensor, support: Support) -> tuple[Tensor, Tensor]:
    """Return W = 2c [N, width] and b = -|c|² [N], which give the logits up to a shared term."""
    members = support.y * support.sample_weights()[:, None]
    prototypes = (members.T @ features.to(members.dtype)).to(members.dtype)
    return 2 * prototypes, -prototypes.square().sum(1)


@dataclass(frozen=True, kw_only=True)
class ProtoNet(NetworkLearner[NetworkState]):
    answers = ("label",)

    def initial(self) -> Params:
        return self.network.initial()

    def adapt(self, theta: Params, support: Support) -> NetworkState:
        features, statistics = self.embed(theta, support)
        return NetworkState(self.head(*prototype_head(features, support), support), statistics)
