"""Convolutional networks for small images [n, channels, side, side]."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from kshot.models.episodes import Params
from kshot.models.networks.base import Normalizer


def filters(sizes: Sequence[int]) -> Params:
    """Return the 3x3 filters and the shifts of successive layers with `sizes` channels."""
    weights = {}
    for layer, (inputs, outputs) in enumerate(pairwise(sizes)):
        weight = torch.nn.init.xavier_uniform_(torch.empty(outputs, inputs, 3, 3))
        weights[f"conv{layer}.weight"] = weight.permute(0, 2, 3, 1).contiguous()
        weights[f"conv{layer}.shift"] = torch.zeros(outputs)
    return weights


def convolve(x: Tensor, weight: Tensor, stride: int = 1) -> Tensor:
    """`weight` is [out, 3, 3, in]: channels last is the layout that processors run fastest."""
    return F.conv2d(x, weight.permute(0, 3, 1, 2), stride=stride, padding=1)


@dataclass(frozen=True)
class OmniglotNetwork:
    """The MAML paper's network: four strided convolutions, then the mean over positions."""

    shape: Sequence[int]
    width: int = 64
    vectorizes = True

    def initial(self) -> Params:
        return filters([self.shape[0], *[self.width] * 4])

    def __call__(self, weights: Params, x: Tensor, normalize: Normalizer) -> Tensor:
        for layer in ("conv0", "conv1", "conv2", "conv3"):
            x = normalize.watch(layer, x, convolve(x, weights[f"{layer}.weight"], stride=2))
            x = normalize(layer, x, None, weights[f"{layer}.shift"]).relu()
        return x.mean((2, 3))


@dataclass(frozen=True)
class MiniImageNetNetwork:
    """The MAML paper's network: four convolutions with max-pooling, then all positions."""

    shape: Sequence[int]
    channels: int = 32
    vectorizes = True

    @property
    def width(self) -> int:
        return self.channels * (self.shape[1] // 16) ** 2

    def initial(self) -> Params:
        return filters([self.shape[0], *[self.channels] * 4])

    def __call__(self, weights: Params, x: Tensor, normalize: Normalizer) -> Tensor:
        for layer in ("conv0", "conv1", "conv2", "conv3"):
            x = normalize.watch(layer, x, convolve(x, weights[f"{layer}.weight"]))
            x = F.max_pool2d(normalize(layer, x, None, weights[f"{layer}.shift"]), 2).relu()
        return x.flatten(1)


@dataclass(frozen=True)
class WideNetwork:
    """Five convolutions and a projection. It uses group norm, which needs no batch statistics."""

    shape: Sequence[int]
    width: int = 128
    vectorizes = False
    channels = (32, 64, 128, 128, 192)
    pooled = (0, 1, 3)

    def initial(self) -> Params:
        weights = filters([self.shape[0], *self.channels])
        for layer, channels in enumerate(self.channels):
            weights[f"conv{layer}.scale"] = torch.ones(channels)
        inputs = self.channels[-1] * (self.shape[1] // 8) ** 2
        return weights | {"projection": torch.randn(self.width, inputs) * 0.3 * inputs**-0.5}

    def __call__(self, weights: Params, x: Tensor, normalize: Normalizer) -> Tensor:
        for layer in range(len(self.channels)):
            x = normalize.watch(f"conv{layer}", x, convolve(x, weights[f"conv{layer}.weight"]))
            if layer in self.pooled:
                x = F.max_pool2d(x, 2)
            scale, shift = weights[f"conv{layer}.scale"], weights[f"conv{layer}.shift"]
            x = F.group_norm(x, 8, scale, shift).relu()
        return F.linear(x.flatten(1), weights["projection"])
