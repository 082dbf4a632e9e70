"""The base class of the learners that put a linear head on a network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.artifacts.card import Card
from kshot.models.encoders.base import Encoder
from kshot.models.episodes import Params, Support
from kshot.models.examples import Json
from kshot.models.learners.base import Learner
from kshot.models.networks import build_network, network_spec
from kshot.models.networks.base import Network, Normalizer
from kshot.models.networks.custom import ModuleNetwork
from kshot.models.task_types.base import Output

HEAD = ("head.weight", "head.bias")
PADDING_LOGIT = -1e4
MAX_VECTORIZED_VALUES = 10_000
"""Past this many input values in a task, a CPU was measured to gain nothing from `vmap`."""


@dataclass(frozen=True)
class NetworkState:
    weights: Params
    """The weights that differ from `theta`'s."""
    statistics: Params
    """The support set's batch norm statistics."""


State = TypeVar("State", bound=NetworkState)


@dataclass(frozen=True, kw_only=True)
class NetworkLearner(Learner[State]):
    network: Network
    has_head: bool = True
    """Without a head, the network's own outputs are the predictions."""

    state_class: ClassVar[type] = NetworkState
    family = "network"
    needs_head: ClassVar[bool] = True

    def initial(self) -> Params:
        """All new labels share row 0 of the head, so that their order can't matter."""
        if not self.has_head:
            return self.network.initial()
        rows = 1 + self.known_labels
        head = torch.zeros(rows, self.network.width), torch.zeros(rows)
        return self.network.initial() | dict(zip(HEAD, head, strict=True))

    def initial_head(self, theta: Params, support: Support) -> Params:
        """Return the task's head before adaptation: a weight [N, width] and a bias [N]."""
        if not self.has_head:
            return {}
        weight, bias = (theta[name][support.classes] for name in HEAD)
        return self.head(weight, bias, support)

    def head(self, weight: Tensor, bias: Tensor, support: Support) -> Params:
        if support.task_type.has_classes:
            bias = torch.where(support.y.sum(0) > 0, bias, PADDING_LOGIT)
        return dict(zip(HEAD, (weight, bias), strict=True))

    def embed(self, weights: Params, support: Support) -> tuple[Tensor, Params]:
        """Return the examples' features [n, width], and their batch norm statistics."""
        normalize = Normalizer(support.mask)
        return self.network(weights, support.x, normalize), normalize.statistics

    def statistics(self, weights: Params, support: Support) -> Params:
        return self.embed(weights, support)[1]

    def outputs(self, weights: Params, features: Tensor) -> Tensor:
        """Apply the head to `features` [n, width], in full precision."""
        if not self.has_head:
            return features
        weight, bias = (weights[name] for name in HEAD)
        with torch.autocast(features.device.type, enabled=False):
            return F.linear(features.to(bias.dtype), weight.to(bias.dtype), bias)

    def predict(self, theta: Params, phi: State, x: Tensor) -> Output:
        weights = theta | phi.weights
        features = self.network(weights, x, Normalizer(statistics=phi.statistics))
        return Output(self.outputs(weights, features))

    def vectorizes(self, tasks: Support) -> bool:
        return self.vectorizes_over(tasks.x[0])

    def vectorizes_over(self, x: Tensor) -> bool:
        """Say whether `vmap` pays for passes that each have the inputs `x` [n, ...]."""
        return self.network.vectorizes and (x.numel() <= MAX_VECTORIZED_VALUES or x.is_cuda)

    def in_training_mode(self) -> Self:
        if isinstance(self.network, ModuleNetwork):
            return replace(self, network=self.network.in_training_mode())
        return self

    @classmethod
    def network_spec(cls, encoder: Encoder, shape: Sequence[int], network: str | None) -> Json:
        return network_spec(network, encoder, shape)

    @classmethod
    def from_card(cls, card: Card) -> Self:
        network = build_network(card.network)
        return cls(network=network, known_labels=len(card.labels), **card.learner_settings)
