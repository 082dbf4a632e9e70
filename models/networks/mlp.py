"""The multi-layer perceptron; by default the MAML paper's sinusoid network."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.episodes import Params
from kshot.models.networks.base import Normalizer


@dataclass(frozen=True)
class MLP:
    shape: Sequence[int]
    hidden: Sequence[int] = (40, 40)
    vectorizes = True

    @property
    def width(self) -> int:
        return self.hidden[-1] if self.hidden else torch.Size(self.shape).numel()

    def initial(self) -> Params:
        weights = {}
        sizes = [torch.Size(self.shape).numel(), *self.hidden]
        for layer, (inputs, outputs) in enumerate(pairwise(sizes)):
            bound = inputs**-0.5
            weights[f"dense{layer}.weight"] = torch.empty(outputs, inputs).uniform_(-bound, bound)
            weights[f"dense{layer}.bias"] = torch.empty(outputs).uniform_(-bound, bound)
        return weights

    def __call__(self, weights: Params, x: Tensor, normalize: Normalizer) -> Tensor:
        h = x.flatten(1)
        for layer in (f"dense{index}" for index in range(len(self.hidden))):
            outputs = F.linear(h, weights[f"{layer}.weight"], weights[f"{layer}.bias"])
            h = normalize.watch(layer, h, outputs).relu()
        return h
