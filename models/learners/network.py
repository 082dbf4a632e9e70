"""The base of the learners that put a linear head on a network."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.episodes import Params, Support
from kshot.models.learners.base import ABSENT, Learner, Output
from kshot.models.networks.base import Network, Normalizer

HEAD = ("head.weight", "head.bias")
# Measured: past this many input values in a task, a CPU gains nothing from batching tasks.
MAX_VECTORIZED_VALUES = 10_000


@dataclass(frozen=True, kw_only=True)
class NetworkLearner(Learner):
    """`phi` holds the weights that differ from `theta`'s, and the normalisation statistics."""

    network: Network

    def initial(self) -> Params:
        """Row 0 of the head is shared by all new labels, so their order can't matter."""
        rows = 1 + self.known_labels
        head = torch.zeros(rows, self.network.width), torch.zeros(rows)
        return self.network.initial() | dict(zip(HEAD, head, strict=True))

    def start(self, theta: Params, support: Support) -> Params:
        """The task's head before adaptation."""
        weight, bias = (theta[name][support.classes] for name in HEAD)
        return self.head(weight, bias, support)

    def head(self, weight: Tensor, bias: Tensor, support: Support) -> Params:
        if not support.regression:
            bias = torch.where(support.y.sum(0) > 0, bias, ABSENT)
        return dict(zip(HEAD, (weight, bias), strict=True))

    def embed(self, weights: Params, support: Support) -> tuple[Tensor, Params]:
        """The examples' features [n, width], and the statistics that they were normalised by."""
        normalize = Normalizer(support.mask)
        return self.network(weights, support.x, normalize), normalize.statistics

    def statistics(self, weights: Params, support: Support) -> Params:
        return self.embed(weights, support)[1]

    def outputs(self, weights: Params, features: Tensor) -> Tensor:
        weight, bias = (weights[name] for name in HEAD)
        with torch.autocast(features.device.type, enabled=False):
            return F.linear(features.to(bias.dtype), weight.to(bias.dtype), bias)

    def predict(self, theta: Params, phi: Params, x: Tensor) -> Output:
        weights = theta | phi
        return Output(self.outputs(weights, self.network(weights, x, Normalizer(statistics=phi))))

    def vectorizes(self, tasks: Support) -> bool:
        small = tasks.x[0].numel() <= MAX_VECTORIZED_VALUES
        return self.network.vectorizes and (small or tasks.x.is_cuda)
