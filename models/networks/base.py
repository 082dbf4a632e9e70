"""The interface of a network, which is a pure function from weights and inputs to features."""

from typing import Protocol

import torch
from torch import Tensor

from kshot.models.episodes import Params

EPSILON = 1e-3


class Normalizer:
    """Batch normalisation whose statistics come from the support set.

    The first pass through a layer measures them on the rows where `mask` is 1. A normalizer
    that is given those `statistics` replays them, so one query never affects another.
    """

    def __init__(self, mask: Tensor | None = None, statistics: Params | None = None) -> None:
        self.mask = mask
        self.statistics = dict(statistics or {})

    def __call__(self, layer: str, h: Tensor, scale: Tensor | None, shift: Tensor) -> Tensor:
        """Normalise `h` [n, channels, ...] and apply the per-channel `scale` and `shift`."""
        mean, gain = f"{layer}.mean", f"{layer}.gain"
        per_channel = (-1,) + (1,) * (h.dim() - 2)
        if mean not in self.statistics:
            self.statistics[mean] = self._average(h)
            centred = h - self.statistics[mean].to(h.dtype).view(per_channel)
            self.statistics[gain] = (self._average(centred * centred) + EPSILON).rsqrt()
        slope = self.statistics[gain] if scale is None else self.statistics[gain] * scale
        offset = shift - self.statistics[mean] * slope
        return torch.addcmul(
            offset.to(h.dtype).view(per_channel), h, slope.to(h.dtype).view(per_channel)
        )

    def watch(self, layer: str, inputs: Tensor, outputs: Tensor) -> Tensor:
        """Networks pass each dense or convolutional layer through here, so K-FAC can record it."""
        return outputs

    def _average(self, h: Tensor) -> Tensor:
        rows = h.mean(tuple(range(2, h.dim()))) if h.dim() > 2 else h
        rows = rows.to(torch.promote_types(h.dtype, torch.float32))
        if self.mask is None:
            return rows.mean(0)
        return (rows * self.mask[:, None]).sum(0) / self.mask.sum()


class FusedNormalizer(Normalizer):
    """It normalises a support set without padding in one operation, and keeps no statistics."""

    def __call__(self, layer: str, h: Tensor, scale: Tensor | None, shift: Tensor) -> Tensor:
        scale = torch.ones_like(shift) if scale is None else scale  # Second derivatives need one.
        return torch.native_batch_norm(h, scale, shift, None, None, True, 0, EPSILON)[0]


class Network(Protocol):
    """The body of a model. The learner adds the head, whose size depends on the task."""

    def initial(self) -> Params:
        """Return fresh random weights."""

    def __call__(self, weights: Params, x: Tensor, normalize: Normalizer, /) -> Tensor:
        """Return the features [n, width] of the inputs `x` [n, ...]."""

    @property
    def width(self) -> int: ...

    @property
    def vectorizes(self) -> bool:
        """Whether `vmap` over tasks can be used on it."""
